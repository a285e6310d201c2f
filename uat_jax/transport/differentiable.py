"""Sinkhorn and sliced distances from ott-jax, made safe for weights, padding and scale."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float, PRNGKeyArray
from ott.geometry.costs import EuclideanP
from ott.geometry.geometry import Geometry
from ott.problems.linear.linear_problem import LinearProblem
from ott.solvers.linear.acceleration import Momentum
from ott.solvers.linear.sinkhorn import Sinkhorn
from ott.tools.sliced import sliced_wasserstein

from ..arrays import divide, einsum
from ..measure import Measure

Scalar = Float[Array, ""]
Potentials = tuple[Float[Array, " n"], Float[Array, " m"]]


class _Problem(NamedTuple):
    cost: Float[Array, "n m"]
    a: Float[Array, " n"]
    b: Float[Array, " m"]


@partial(jax.jit, static_argnums=(2, 3))
def sinkhorn(
    mu: Measure, nu: Measure, p: float, max_iterations: int
) -> tuple[Scalar, Bool[Array, ""]]:
    """W_p from the Sinkhorn divergence, and whether every solve converged.

    The divergence is biased by about ε/2, so no fixed ε suits both near and far clouds. ε starts
    large and shrinks, each solve starting from the last, until it is small beside the estimate.
    """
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
        return epsilon / 2, [found for found, _ in solved], converged

    zeros = [(jnp.zeros_like(problem.a), jnp.zeros_like(problem.b)) for problem in fixed]
    first = 2 ** jnp.ceil(jnp.log2(jnp.maximum(fixed[0].cost.max(), 2)))
    epsilon, potentials, converged = jax.lax.while_loop(
        unfinished, refine, (first, zeros, jnp.asarray(True))
    )
    # The potentials maximise the dual, so holding them fixed gives its gradient (Danskin).
    return radius * _root(shift + _divergence(problems, potentials, epsilon), p), converged


@partial(jax.jit, static_argnums=(2, 3))
def sliced(mu: Measure, nu: Measure, p: float, directions: int, key: PRNGKeyArray) -> Scalar:
    """(mean over random directions θ of W_p(θ♯μ, θ♯ν)^p)^{1/p}."""
    mu, nu, _, radius = _standardize(mu, nu, separately=False)
    theta = jax.random.normal(key, (directions if mu.d > 1 else 1, mu.d), radius.dtype)
    theta /= jnp.linalg.norm(theta, axis=1, keepdims=True)
    cost, _ = sliced_wasserstein(
        mu.points,
        nu.points,
        mu.weights,
        nu.weights,
        cost_fn=_Power(p),
        proj_fn=lambda points: einsum("nd,kd->nk", points, theta),
    )
    return radius * _root(cost, p)


@jax.tree_util.register_pytree_node_class
class _Power(EuclideanP):
    """‖z‖^p, with a gradient at 0."""

    def h(self, z: Float[Array, " d"]) -> Scalar:
        return _root((z**2).sum(), 2 / self.p)


def _standardize(
    mu: Measure, nu: Measure, separately: bool
) -> tuple[Measure, Measure, Scalar, Scalar]:
    """Both clouds centred and divided by their joint radius, then the shift and that radius.

    With `separately`, each cloud loses its own mean, and the shift is the squared distance between
    the means, which W₂² splits off exactly.
    """
    dtype = jnp.result_type(mu.points, mu.weights, nu.points, nu.weights)
    clouds = [_without_padding(jax.tree.map(lambda a: a.astype(dtype), m)) for m in (mu, nu)]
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


def _without_padding(mu: Measure) -> Measure:
    """Padding as a negligible mass on a real atom: ott-jax mishandles weights of exactly 0."""
    weights = mu.probabilities
    points = jnp.where(weights[:, None] > 0, mu.points, mu.points[jnp.argmax(weights)][None])
    return mu.replace(points=points, weights=jnp.where(weights > 1e-18, weights, 1e-18))


def _root(value: Array, p: float) -> Array:
    """value^{1/p}, and 0 with a gradient of 0 from 0 down."""
    return jnp.where(value <= 0, 0, jnp.where(value <= 0, 1, value) ** (1 / p))


def _cost(x: Float[Array, "n d"], y: Float[Array, "m d"], p: float) -> Float[Array, "n m"]:
    return _root(((x[:, None] - y[None]) ** 2).sum(-1), 2 / p)


def _solve(
    problem: _Problem, start: Potentials, epsilon: Scalar, max_iterations: int, symmetric: bool
) -> tuple[Potentials, Bool[Array, ""]]:
    solver = Sinkhorn(
        threshold=1e-3,
        inner_iterations=min(10, max_iterations),
        max_iterations=max_iterations,
        parallel_dual_updates=symmetric,
        momentum=Momentum(start=0, value=0.5) if symmetric else None,
    )
    # ott-jax's potentials include ε log(weights). Ours do not, so they carry over to the next ε.
    log_a, log_b = epsilon * jnp.log(problem.a), epsilon * jnp.log(problem.b)
    found = solver(
        LinearProblem(Geometry(problem.cost, epsilon=epsilon), problem.a, problem.b),
        init=(start[0] + log_a, start[1] + log_b),
    )
    return (found.f - log_a, found.g - log_b), found.converged


def _divergence(problems: list[_Problem], potentials: list[Potentials], epsilon: Scalar) -> Scalar:
    def dual(problem: _Problem, g: Float[Array, " m"]) -> Scalar:
        logits = (g[None] - problem.cost) / epsilon + jnp.log(problem.b)[None]
        f = -epsilon * jax.nn.logsumexp(logits, axis=1)
        return (problem.a * f).sum() + (problem.b * g).sum()

    cross, left, right = (dual(pr, g) for pr, (_, g) in zip(problems, potentials, strict=True))
    value = cross - (left + right) / 2
    # The p-th root would blow a rounding error up into a visible distance.
    return jnp.where(value < 4 * jnp.finfo(value.dtype).eps, 0, value)
