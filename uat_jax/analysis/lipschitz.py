"""A search for the local Lipschitz constant of a map in the Wasserstein distance."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial
from jaxtyping import Float, PRNGKeyArray

from ..arrays import divide, require_positive
from ..errors import ArgumentError
from ..maps import InContextMap
from ..measure import Measure
from ..transport import wasserstein
from .slopes import value_and_slope
from .space import Probe


class Steepest(NamedTuple):
    """‖f(ν, x) − f(μ, x)‖ is `constant` × `distance`, with the exact W₂ as the distance."""

    constant: float
    distance: float
    nu: Measure
    x: Float[Array, "1 d"]


def in_space_time(mu: Measure) -> Measure:
    """μ on Ω × [0, 1], with the time as a coordinate. A masked map sees more than μ's marginal."""
    if mu.times is None:
        return mu
    times = mu.times[..., None].astype(mu.points.dtype)
    return mu.replace(points=jnp.concatenate([mu.points, times], -1), times=None)


def local_lipschitz(
    f: InContextMap,
    mu: Measure,
    *,
    key: PRNGKeyArray,
    radius: float = 0.2,
    starts: int = 8,
    steps: int = 40,
) -> Steepest:
    """A lower bound on the largest ‖f(ν, x) − f(μ, x)‖ / W₂(ν, μ), for ν within `radius` of μ.

    Gradient ascent moves ν's atoms and the query, with the gradient of W₂ from ott-jax's Sinkhorn.
    The ratio of every step is then taken with the exact distance. ν keeps μ's weights and times.
    With times, the query sees all of it, and the distance is in space and time. A map without a
    gradient is searched at random.

    Args:
        f: A map that `jax.jit` can trace. As a `jax.tree_util.Partial`, it is compiled only once
            for all its parameters.
        mu: One concrete context in Ω.
        radius: The search aims at half of it, and goes no nearer than a tenth, where rounding would
            pass for a slope. Sinkhorn's gradient needs it to be at least about 0.1.
    """
    from ..transport.exact import solve  # POT takes seconds to import.

    require_positive(radius=radius, starts=starts, steps=steps)
    # Wrap f anew on each call, since jit would not notice that a module's weights have changed.
    f = f if isinstance(f, Partial) else Partial(partial(f))
    mu = mu.normalized()
    rng = np.random.default_rng(np.asarray(jax.random.key_data(key)))
    weights, fixed = np.asarray(mu.weights, float), np.asarray(in_space_time(mu).points, float)

    points, x = fixed[None, :, : mu.d].repeat(starts, 0), rng.uniform(-1, 1, (starts, 1, mu.d))
    points += rng.uniform(-radius, radius, points.shape) / mu.d**0.5
    best = Steepest(0.0, 0.0, mu, jnp.asarray(x[0]))
    for i in range(steps):
        points, x = (np.clip(a, -1, 1).astype(mu.points.dtype) for a in (points, x))
        changes, (slope, x_slope) = jax.tree.map(np.asarray, _changes(f, mu, points, x))
        if not np.isfinite(changes).all():
            raise ArgumentError("The map is not finite at a context near mu.")
        for moved, query, change in zip(points, x, changes.tolist(), strict=True):
            cloud = np.column_stack([moved, fixed[:, mu.d :]])
            distance = solve(fixed, weights, cloud, weights, 2, 10**8)[0]
            if radius / 10 <= distance <= radius and change >= best.constant * distance:
                nu = mu.replace(points=jnp.asarray(moved))
                best = Steepest(change / distance, distance, nu, jnp.asarray(query))

        rate = 0.05 ** (i / steps)
        if slope.any():
            # The gradient for the Wasserstein metric, in steps of a set length.
            slope = divide(slope - _penalty_slope(mu, points, radius), mu.weights[None, :, None])
            lengths = np.sqrt((weights[:, None] * np.square(slope)).sum((1, 2), keepdims=True))
            points = points + 0.3 * radius * rate * np.asarray(slope) / (lengths + 1e-30)
            x = x + 0.3 * rate * np.sign(x_slope)
        else:
            points = np.asarray(best.nu.points) + radius * rate * rng.uniform(-1, 1, points.shape)
            x = np.asarray(best.x) + rate * rng.uniform(-1, 1, x.shape)
            if not best.constant:  # A map that jumps most often does so at an atom.
                atom = rng.choice(mu.n, 1, p=weights / weights.sum())
                x = (points + fixed[None, :, : mu.d])[:, atom] / 2
    if not best.distance:
        raise ArgumentError(f"The search found no context within {radius} of mu. Raise steps.")
    return best


@jax.jit
def _changes(f: Partial, mu: Measure, points: Array, x: Array) -> tuple[Array, tuple[Array, Array]]:
    """The change of the output for each start, and the gradient of its logarithm."""
    t = None if mu.times is None else mu.times.max()[None]

    def square(points: Array, x: Array) -> Array:
        pair = jnp.stack([mu.points, points])
        y = jax.vmap(lambda points: Probe(mu.replace(points=points), x, t).answer(f))(pair)
        return ((y[0] - y[1]) ** 2).sum()

    def logarithm(moved: tuple[Array, Array]) -> tuple[Array, Array]:
        squares = jax.vmap(square)(*moved)
        return jnp.log(squares + 1e-30).sum() / 2, jnp.sqrt(squares)

    (_, changes), slopes = value_and_slope(logarithm, (points, x))
    return changes, jax.tree.map(jnp.nan_to_num, slopes)


@jax.jit
def _penalty_slope(mu: Measure, points: Array, radius: float) -> Array:
    """The gradient of log W₂, and of a pull towards half the radius."""

    def penalty(points: Array) -> Array:
        pair = in_space_time(mu), in_space_time(mu.replace(points=points))
        distance = wasserstein(*pair, method="sinkhorn", max_iterations=100).value
        size = jnp.log(jnp.maximum(distance / radius, 1e-3) * 2)
        return size + size**2

    return jax.vmap(jax.grad(penalty))(points)
