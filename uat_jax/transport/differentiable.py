"""The Sinkhorn distance from ott-jax, made safe for weights, padding and scale."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float, PRNGKeyArray
from ott.geometry.geometry import Geometry
from ott.problems.linear.linear_problem import LinearProblem
from ott.solvers.linear.acceleration import Momentum
from ott.solvers.linear.sinkhorn import Sinkhorn

from ..arrays import divide, einsum
from ..measure import Measure
from .clouds import Scalar, coincide, root, without_padding
from .sliced import sliced_with_check

_THRESHOLD = 1e-3  # the share of the mass that a solve may leave misplaced

Potentials = tuple[Float[Array, " n"], Float[Array, " m"]]


class _Problem(NamedTuple):
    cost: Float[Array, "n m"]
    a: Float[Array, " n"]
    b: Float[Array, " m"]


@partial(jax.jit, static_argnums=(2, 3))
def sinkhorn(
    mu: Measure, nu: Measure, p: float, max_iterations: int
) -> tuple[Scalar, Bool[Array, ""]]:
    """W_p from the Sinkhorn divergence, and whether it can be trusted to 5%.

    The divergence is biased by about ε/2, so no fixed ε suits both near and far clouds. ε starts
    large and shrinks, each solve starting from the last, until it is small beside the estimate.
    Rounding sets a least ε, so a distance that is too small beside the clouds is not resolved.
    """
    same = coincide(mu, nu)
    mu, nu, shift, radius = _standardize(mu, nu, separately=p == 2)
    pairs = (mu, nu), (mu, mu), (nu, nu)
    problems = [_Problem(_cost(x.points, y.points, p), x.weights, y.weights) for x, y in pairs]
    fixed, fixed_shift = jax.lax.stop_gradient((problems, shift))
    smallest = 2e-4 if shift.dtype == jnp.float32 else 2e-5

    def unfinished(state: tuple[Scalar, list[Potentials], Array]) -> Array:
        epsilon, potentials, _ = state
        estimate = fixed_shift + _divergence(fixed, potentials, epsilon)
        return epsilon > jnp.clip(min(0.008 * p**2, 0.04) * estimate, smallest, 1)

    def refine(
        state: tuple[Scalar, list[Potentials], Array],
    ) -> tuple[Scalar, list[Potentials], Array]:
        epsilon, potentials, converged = state
        solved = [
            _solve(problem, start, epsilon / 2, max_iterations, symmetric=i > 0)
            for i, (problem, start) in enumerate(zip(fixed, potentials, strict=True))
        ]
        converged &= jnp.stack([ok for _, ok in solved]).all()
        return epsilon / 2, [solution for solution, _ in solved], converged

    zeros = [(jnp.zeros_like(problem.a), jnp.zeros_like(problem.b)) for problem in fixed]
    largest = fixed[0].cost.max()
    first = 2 ** jnp.ceil(jnp.log2(jnp.maximum(largest, 2)))
    # Halving an infinite ε would never end. From 0 nothing is solved, and the value is NaN.
    first = jnp.where(jnp.isfinite(first), first, 0)
    epsilon, potentials, converged = jax.lax.while_loop(
        unfinished, refine, (first, zeros, jnp.asarray(True))
    )
    # The potentials maximise the dual, so holding them fixed gives its gradient (Danskin).
    power = shift + _divergence(problems, potentials, epsilon)

    estimate = jax.lax.stop_gradient(power)
    allowed = (1 - 0.95**p) * estimate  # 5% of the distance, as an error in its power
    size = sum(
        (problem.a * jnp.abs(f)).sum() + (problem.b * jnp.abs(g)).sum()
        for problem, (f, g) in zip(fixed, potentials, strict=True)
    )
    # The bias, taken at twice its usual size, and the rounding of the potentials.
    error = epsilon + jnp.finfo(epsilon.dtype).eps * size
    converged &= error <= allowed
    # The stricter solve is skipped where it cannot change the verdict.
    in_doubt = converged & (error + _THRESHOLD * largest > allowed)
    epsilons = jnp.where(in_doubt, first, epsilon), epsilon
    shortfall = _shortfall(fixed[0], potentials[0], epsilons, estimate, max_iterations)
    # It stops short too, so what it finds is counted twice.
    converged &= ~in_doubt | (error + 2 * jnp.maximum(shortfall, 0) <= allowed)
    return jnp.where(same, 0, radius * root(power, p)), same | converged


def sliced(mu: Measure, nu: Measure, p: float, directions: int, key: PRNGKeyArray) -> Scalar:
    """The sliced distance alone, without the check of its rounding."""
    return sliced_with_check(mu, nu, p, directions, key)[0]


def _shortfall(
    problem: _Problem,
    potentials: Potentials,
    epsilons: tuple[Scalar, Scalar],
    estimate: Scalar,
    max_iterations: int,
) -> Scalar:
    """How much a stricter solve, from the first ε to the last, raises the dual.

    A solve stops with `_THRESHOLD` of the mass misplaced, which counts if that mass has far to go,
    as between two clusters. A journey is settled while ε is near its cost, so the threshold here is
    the tighter the larger ε is beside the estimate. If this solve fails, the result is infinite.
    """
    first, last = epsilons

    def unfinished(state: tuple[Scalar, Potentials, Array]) -> Array:
        epsilon, _, converged = state
        return converged & (epsilon > last)

    def refine(state: tuple[Scalar, Potentials, Array]) -> tuple[Scalar, Potentials, Array]:
        epsilon, start, _ = state
        floor = 20 * jnp.finfo(epsilon.dtype).eps
        threshold = jnp.clip(4 * _THRESHOLD * estimate / epsilon, floor, _THRESHOLD)
        return epsilon / 2, *_solve(problem, start, epsilon / 2, max_iterations, False, threshold)

    zeros = jax.tree.map(jnp.zeros_like, potentials)
    _, stricter, converged = jax.lax.while_loop(
        unfinished, refine, (first, zeros, jnp.asarray(True))
    )
    gain = _dual(problem, stricter[1], last) - _dual(problem, potentials[1], last)
    return jnp.where(converged, gain, jnp.inf)


def _standardize(
    mu: Measure, nu: Measure, separately: bool
) -> tuple[Measure, Measure, Scalar, Scalar]:
    """Both clouds centred and divided by their joint radius, then the shift and that radius.

    With `separately`, each cloud loses its own mean, and the shift is the squared distance between
    the means, which W₂² splits off exactly.
    """
    # ott-jax mishandles weights of exactly 0.
    clouds = [
        cloud.replace(weights=jnp.where(cloud.weights > 1e-18, cloud.weights, 1e-18))
        for cloud in without_padding(mu, nu)
    ]
    # Subtracting an atom first removes a large common offset without rounding.
    origin = clouds[0].points[jnp.argmax(clouds[0].weights)][None]
    points = [m.points - origin for m in clouds]
    extent = jax.lax.stop_gradient(jnp.maximum(*(jnp.abs(x).max() for x in points)))
    points = [divide(x, extent) for x in points]
    means = [einsum("n,nd->d", m.weights, x)[None] for m, x in zip(clouds, points, strict=True)]
    centres = means if separately else [(means[0] + means[1]) / 2] * 2
    points = [x - centre for x, centre in zip(points, centres, strict=True)]
    shift = ((centres[0] - centres[1]) ** 2).sum()
    spread = sum((m.weights * (x**2).sum(1)).sum() for m, x in zip(clouds, points, strict=True))
    square = spread / 2 + shift / 4
    radius = jnp.sqrt(jnp.where(square > 0, square, 1))
    mu, nu = (m.replace(points=x / radius) for m, x in zip(clouds, points, strict=True))
    return mu, nu, shift / radius**2, radius * extent


def _cost(x: Float[Array, "n d"], y: Float[Array, "m d"], p: float) -> Float[Array, "n m"]:
    return root(((x[:, None] - y[None]) ** 2).sum(-1), 2 / p)


def _solve(
    problem: _Problem,
    start: Potentials,
    epsilon: Scalar,
    max_iterations: int,
    symmetric: bool,
    threshold: Scalar | float = _THRESHOLD,
) -> tuple[Potentials, Bool[Array, ""]]:
    solver = Sinkhorn(
        threshold=threshold,
        inner_iterations=min(10, max_iterations),
        max_iterations=max_iterations,
        parallel_dual_updates=symmetric,
        momentum=Momentum(start=0, value=0.5) if symmetric else None,
    )
    # ott-jax's potentials include ε log(weights). Ours do not, so they carry over to the next ε.
    log_a, log_b = epsilon * jnp.log(problem.a), epsilon * jnp.log(problem.b)
    solution = solver(
        LinearProblem(Geometry(problem.cost, epsilon=epsilon), problem.a, problem.b),
        init=(start[0] + log_a, start[1] + log_b),
    )
    return (solution.f - log_a, solution.g - log_b), solution.converged


def _dual(problem: _Problem, g: Float[Array, " m"], epsilon: Scalar) -> Scalar:
    logits = (g[None] - problem.cost) / epsilon + jnp.log(problem.b)[None]
    f = -epsilon * jax.nn.logsumexp(logits, axis=1)
    return (problem.a * f).sum() + (problem.b * g).sum()


def _divergence(problems: list[_Problem], potentials: list[Potentials], epsilon: Scalar) -> Scalar:
    cross, left, right = (
        _dual(problem, g, epsilon) for problem, (_, g) in zip(problems, potentials, strict=True)
    )
    value = cross - (left + right) / 2
    # The p-th root would blow a rounding error up into a visible distance.
    return jnp.where(value < 4 * jnp.finfo(value.dtype).eps, 0, value)
