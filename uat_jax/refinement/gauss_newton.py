"""Stochastic Gauss–Newton with momentum, for any sum of squares.

With θ the parameters, r the N residuals of a batch, J their Jacobian and v the last step, the next
step minimises

    ‖r + J Δ‖² / N + λ ‖Δ − momentum · v + weight_decay · θ‖².

Without the decay, this is the update of SPRING (Goldshlager, Abrahamsen and Lin, arXiv 2401.10190).
Its linear system has the size of the batch, so a step's cost is linear in the number of parameters.

The damping λ is a multiple of the mean squared residual. Steps therefore stay long as the error
falls, and the error of a batch stays far above what the parameters can reach, until the end of the
schedule shortens them. A rule that accepts only steps that help, as in Levenberg–Marquardt, ends
much higher on transformers.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree
from jax.scipy.linalg import cho_factor, cho_solve
from jaxtyping import Bool, Float

from ..arrays import default_float, einsum, require_positive
from ..errors import ArgumentError

# (parameters, one example) ↦ its residuals, in an array of any shape.
Residual = Callable[[Any, Any], Array]

_ANNEALING = 0.8  # the share of the schedule over which the steps shrink to 0
# Of a Gram matrix's diagonal, by its float type. Less damping could make it indefinite.
_ROUNDING = {"float64": 1e-14, "float32": 2e-6}


class Pace(NamedTuple):
    """How boldly Gauss–Newton steps.

    Attributes:
        damping: λ, as a multiple of the mean squared residual. Raise it if the residuals cannot
            become small.
        momentum: The share of the last step that the next one starts from.
        longest_step: The largest norm of a step, in units of the parameters.
        weight_decay: The share by which a step shrinks the parameters, in the directions that its
            batch cannot see. Without it, a model may come to amplify float32's rounding.
        marquardt: If given, each parameter's λ grows by this multiple of the mean square of its
            column of J, and a step's norm is weighted likewise. It suits parameters whose effects
            differ by orders of magnitude, as compiled weights do.
    """

    damping: Float[Array, ""] | float = 0.05
    momentum: Float[Array, ""] | float = 0.9
    longest_step: Float[Array, ""] | float = 0.15
    weight_decay: Float[Array, ""] | float = 0.0
    marquardt: Float[Array, ""] | float | None = None


class State(NamedTuple):
    """The parameters as one vector, the last step, and a running mean of the squared residuals."""

    position: Float[Array, " parameters"]
    velocity: Float[Array, " parameters"]
    mean_square: Float[Array, ""]

    @classmethod
    def at(cls, position: Float[Array, " parameters"]) -> "State":
        return cls(position, jnp.zeros_like(position), jnp.zeros((), position.dtype))


def least_squares(
    residual: Residual,
    params: Any,
    examples: Any,
    *,
    steps: int = 1000,
    pace: Pace | None = None,
    seed: int = 0,
) -> Any:
    """Steps towards the least mean of `residual(params, example) ** 2`. Needs float64.

    There is no test of convergence. The default pace suits parameters and residuals of size 1 or
    less, as in a network: scale other problems to that. An example that is not finite at the start
    is left out. A step that would make another one so is shortened.

    Args:
        residual: A function of the parameters and one example, which `jax.grad` can go through.
            It may be complex, and then its modulus counts.
        params: Where to start: a pytree of real arrays. Integers are taken as floats.
        examples: A pytree whose leading axis is the examples, all used at every step. Or a
            function of a random key that draws such a batch, of about 128 residuals.
        steps: The length of the schedule. All are taken.
        pace: How boldly to step.
        seed: Fixes the keys that `examples` gets, if it is a function.

    Returns:
        The last iterate, in the structure of `params`.

    Example:
        >>> import jax
        >>> import jax.numpy as jnp
        >>> from uat_jax.refinement import least_squares
        >>> with jax.enable_x64(True):
        ...     x = jnp.linspace(0, 1, 9)
        ...     residual = lambda rate, xy: jnp.exp(rate * xy[0]) - xy[1]
        ...     print(f"{least_squares(residual, 0.0, (x, 2**x), steps=200):.10f}")  # log 2
        0.6931471806
    """
    require_float64()
    require_positive(steps=steps)
    if any(jnp.iscomplexobj(leaf) for leaf in jax.tree.leaves(params)):
        raise ArgumentError("The parameters must be real. Give real and imaginary parts apart.")
    position, unravel = ravel_pytree(jax.tree.map(lambda a: jnp.asarray(a, jnp.float64), params))

    def real_residual(params: Any, example: Any) -> Array:
        values = jnp.asarray(residual(params, example))
        return jnp.stack([values.real, values.imag]) if jnp.iscomplexobj(values) else values

    def batch_of(i: Array | int) -> Any:
        if callable(examples):
            return examples(jax.random.fold_in(jax.random.key(seed), i))
        return examples

    def finite(position: Array, batch: Any) -> Bool[Array, "examples ..."]:
        return jnp.isfinite(jax.vmap(partial(real_residual, unravel(position)))(batch))

    def advance(i: Array, before: State) -> State:
        batch = batch_of(i)
        r, jacobian = linearize(real_residual, unravel(before.position), batch)
        after = step(before, r.ravel(), jacobian, pace or Pace(), i / steps)
        was_finite = finite(before.position, batch)

        # Where every residual is NaN, every example would count as fitted.
        def loses_an_example(velocity: Array) -> Bool[Array, ""]:
            is_finite = finite(before.position + velocity, batch)
            return (was_finite & ~is_finite).any() & velocity.any()

        velocity = jax.lax.while_loop(loses_an_example, lambda v: v / 2, after.velocity)
        return after._replace(position=before.position + velocity, velocity=velocity)

    can_start = finite(position, batch_of(0)).any()
    if not isinstance(can_start, jax.core.Tracer) and not can_start:
        raise ArgumentError("No residual is finite at the start. Start from other parameters.")
    end = jax.lax.fori_loop(0, steps, advance, State.at(position))
    return unravel(jnp.where(can_start, end.position, jnp.nan))


def linearize(
    residual: Residual, params: Any, batch: Any, at_once: int | None = None
) -> tuple[Float[Array, "examples m"], Float[Array, "examples*m parameters"]]:
    """The residuals and their Jacobian. One whose value or gradient is not finite counts as fitted.

    `at_once` is the most examples to differentiate together, which bounds the memory.
    """
    of_example = partial(_linearize, residual, params)
    if at_once is None or at_once >= len(jax.tree.leaves(batch)[0]):
        residuals, jacobian = jax.vmap(of_example)(batch)
    else:
        residuals, jacobian = jax.lax.map(of_example, batch, batch_size=at_once)
    return residuals, jacobian.reshape(residuals.size, -1)


def step(
    state: State,
    r: Float[Array, " n"],
    jacobian: Float[Array, "n parameters"],
    pace: Pace,
    progress: Float[Array, ""] | float,
    precondition: Callable[[Array], Array] = lambda gradient: gradient,
) -> State:
    """One step, from the residuals r at `state.position`.

    Args:
        progress: How far the schedule has come, from 0 up to 1.
        precondition: A linear map that takes a gradient into the coordinates, and the float type,
            in which the step is damped.
    """
    now = (r**2).mean()
    mean_square = jnp.where(state.mean_square > 0, (state.mean_square + now) / 2, now)
    rate = jnp.minimum((1 - progress) / _ANNEALING, 1)
    damping = len(r) * pace.damping * mean_square / rate**4
    # The decay must fade faster than the fit does, or the last weights would be too small.
    coasting = pace.momentum * state.velocity - pace.weight_decay * rate**8 * state.position
    ahead = r + einsum("np,p->n", jacobian, coasting)
    units: Array | float = 1.0
    if pace.marquardt is not None:
        stiffness = pace.marquardt * (jacobian**2).mean(0) / (pace.damping * mean_square)
        units = jax.lax.rsqrt(1 + stiffness)

    def scale(gradient: Array) -> Array:
        return precondition(units * gradient)

    scaled = jax.vmap(scale)(jacobian)
    solution = _damped_solution(scaled, ahead.astype(scaled.dtype), damping.astype(scaled.dtype))
    velocity = coasting - rate * jax.linear_transpose(scale, coasting)(solution)[0]
    length = jnp.linalg.norm(velocity / units)
    velocity *= jnp.where(length > pace.longest_step, pace.longest_step / length, 1)
    velocity = jnp.where(jnp.isfinite(length), velocity, 0)
    return State(state.position + velocity, velocity, mean_square)


def _linearize(
    residual: Residual, params: Any, example: Any
) -> tuple[Float[Array, " residuals"], Float[Array, "residuals parameters"]]:
    values, pullback = jax.vjp(lambda params: jnp.ravel(residual(params, example)), params)
    directions = jnp.eye(len(values), dtype=values.dtype)
    jacobian = jax.vmap(lambda direction: ravel_pytree(pullback(direction))[0])(directions)
    is_finite = jnp.isfinite(values + jacobian.sum(1))
    values = jnp.where(is_finite, values, 0).astype(jacobian.dtype)
    return values, jnp.where(is_finite[:, None], jacobian, 0)


def _damped_solution(
    jacobian: Float[Array, "n p"], r: Float[Array, " n"], damping: Float[Array, ""]
) -> Float[Array, " p"]:
    """(JᵀJ + damping)⁻¹ Jᵀr, which is Jᵀ(JJᵀ + damping)⁻¹ r: by the smaller of the two systems."""

    def solve(gram: Array, right: Array) -> Array:
        shift = damping + _ROUNDING[gram.dtype.name] * jnp.diag(gram)
        return cho_solve(cho_factor(gram + jnp.diag(shift)), right)

    n, p = jacobian.shape
    if p < n:
        return solve(einsum("np,nq->pq", jacobian, jacobian), einsum("np,n->p", jacobian, r))
    return einsum("np,n->p", jacobian, solve(_gram(jacobian), r))


def _gram(rows: Float[Array, "n p"]) -> Float[Array, "n n"]:
    """JJᵀ, which is most of a step's work. It is symmetric, so one quarter need not be computed."""
    top, bottom = rows[: len(rows) // 2], rows[len(rows) // 2 :]
    corner, lower = einsum("np,mp->nm", top, top), einsum("np,mp->nm", bottom, rows)
    return jnp.vstack([jnp.hstack([corner, lower[:, : len(top)].T]), lower])


def in_float64(tree: Any) -> Any:
    """The tree with its floats widened. JAX must have float64 enabled."""

    def widen(leaf: Any) -> Array:
        array = jnp.asarray(leaf)
        return array.astype(jnp.float64) if jnp.issubdtype(array.dtype, jnp.floating) else array

    return jax.tree.map(widen, tree)


def require_float64() -> None:
    if default_float() != jnp.float64:
        raise ArgumentError(
            "Gauss–Newton squares the Jacobian's condition number, so it needs float64. Call it "
            "inside `with jax.enable_x64(True):`."
        )
