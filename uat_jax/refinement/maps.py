"""Gauss–Newton on an in-context map."""

from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from flax import nnx
from jax import Array
from jax.flatten_util import ravel_pytree
from jaxtyping import Float, PRNGKeyArray

from ..arrays import require_positive
from ..contexts import Sampler
from ..maps import InContextMap
from ..measure import Measure
from .gauss_newton import Pace, State, in_float64, require_float64, step

Model = TypeVar("Model", bound=nnx.Module)

_VALIDATION_CONTEXTS = 256
_VALIDATE_EVERY = 100  # steps


def refine(
    model: Model,
    target: InContextMap,
    sample: Sampler,
    *,
    key: PRNGKeyArray,
    n: int = 8,
    steps: int = 2000,
    batch_size: int = 128,
    pace: Pace | None = None,
) -> Model:
    """A copy of the model, fitted to the target by Gauss–Newton steps. Needs float64.

    Each step fits one atom, drawn by its mass, of each of `batch_size` new contexts. The result is
    the iterate with the least error on other contexts, which may be the model as it came.

    Args:
        model: An in-context map that is an NNX module. Its `nnx.Param`s are fitted.
        target: The in-context map to fit.
        sample: Draws a context, as `sample(key, n)`.
        key: Fixes the contexts.
        n: The atoms of a context. A step's cost grows with it.
        steps: The length of the schedule.
        batch_size: The contexts of a step.
        pace: How boldly to step.

    Returns:
        The refined model, with parameters in float64.

    Example:
        >>> import jax
        >>> from flax import nnx
        >>> from uat_jax import Measure, MeasureTransformer, contexts, refine, targets
        >>> with jax.enable_x64(True):
        ...     model = MeasureTransformer(1, 1, depth=1, mlp_dim=4, rngs=nnx.Rngs(0))
        ...     center, sample = targets.Center(), contexts.Generated()
        ...     model = refine(model, center, sample, key=jax.random.key(0), n=4, steps=300)
        ...     print(jax.jit(model)(Measure([[-0.5], [0.25]])).round(3).tolist())
        [[-0.375], [0.375]]
    """
    require_float64()
    require_positive(n=n, steps=steps, batch_size=batch_size)
    graph, params, *rest = nnx.split(model, nnx.Param, ...)
    position, unravel = ravel_pytree(in_float64(params))
    fitting_key, validation_key = jax.random.split(key)

    def errors(params: Any, mu: Measure) -> Float[Array, "n d_out"]:
        differences = nnx.merge(graph, params, *rest, copy=True)(mu) - target(mu)
        return jnp.where(mu.weights[:, None] > 0, differences, 0)

    def residual(params: Any, key: PRNGKeyArray) -> Float[Array, " d_out"]:
        context_key, atom_key = jax.random.split(key)
        mu = sample(context_key, n)
        return errors(params, mu)[jax.random.choice(atom_key, mu.n, p=mu.probabilities)]

    def validate(position: Array) -> Float[Array, ""]:
        def square(key: PRNGKeyArray) -> Array:
            mu = sample(key, n)
            return (mu.probabilities * (errors(unravel(position), mu) ** 2).sum(1)).sum()

        return jax.vmap(square)(jax.random.split(validation_key, _VALIDATION_CONTEXTS)).mean()

    def advance(i: Array, state: State) -> State:
        keys = jax.random.split(jax.random.fold_in(fitting_key, i), batch_size)
        return step(residual, unravel, state, keys, pace or Pace(), i / steps)[0]

    def validate_and_advance(state: State, first: Array) -> tuple[State, tuple[Array, Array]]:
        last = jnp.minimum(first + _VALIDATE_EVERY, steps)
        after = jax.lax.fori_loop(first, last, advance, state)
        return after, (state.position, validate(state.position))

    # The last round takes no step, and validates the last iterate.
    firsts = jnp.arange(0, steps + _VALIDATE_EVERY, _VALIDATE_EVERY)
    positions, squares = jax.lax.scan(validate_and_advance, State.at(position), firsts)[1]
    best = jnp.argmin(jnp.where(jnp.isnan(squares), jnp.inf, squares))
    return nnx.merge(graph, unravel(positions[best]), *rest, copy=True)
