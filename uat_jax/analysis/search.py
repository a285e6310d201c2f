"""The worst case: a search for the context and query at which two maps differ most."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jaxtyping import Bool, Float, PRNGKeyArray

from ..arrays import require_positive
from ..errors import ArgumentError
from ..maps import InContextMap
from ..measure import Measure
from .slopes import value_and_slope
from .space import Coordinates, Probe, SearchSpace, Smooth

_SCREENING = 0.15  # the share of the steps that only draws random contexts
_FIRST_RATE, _LAST_RATE, _LOGIT_RATE = 0.15, 0.002, 4


class Witness(NamedTuple):
    """Where two maps are `error` apart, which is then a lower bound on their sup distance."""

    error: Float[Array, ""]
    mu: Measure
    x: Float[Array, "1 d"]
    t: Float[Array, "1"] | None


class Found(NamedTuple):
    """A place in the search and the error there. Leading axes are the starts."""

    error: Float[Array, "*starts"]
    z: Coordinates
    probe: Probe


def worst_case(
    f: InContextMap,
    g: InContextMap,
    *,
    d: int,
    n: int = 32,
    key: PRNGKeyArray,
    masked: bool = False,
    queries: str = "domain",
    sigma: float | None = None,
    C: float | None = None,
    starts: int = 128,
    steps: int = 400,
    heavy_query: bool = True,
) -> Witness:
    """The largest ‖f − g‖ that a search finds, over contexts in [−1, 1]^d and their queries.

    Each start begins at the best of some random contexts, or at an extreme one. It then takes turns
    between gradient steps in the positions, the weights and the query, and random moves that are
    kept if they help: of atoms, of their number, and of the order and ties of their times. Maps
    that have no gradient get random moves only. If a map is not finite at a context that the search
    meets, that context is the witness.

    Args:
        f, g: Maps that `jax.jit` can trace, called as `f(mu, x)`, or `f(mu, x, t)` if masked.
        d, n: The dimension, and the most atoms in a context.
        key: Fixes the search.
        masked: Whether contexts have times, in [0, 1]. The query always sees some mass.
        queries: "domain" for anywhere in the cube, or "atoms" for an atom, at its own time.
        sigma, C: Keep to contexts with that much mass at time 0, and that are C-Lipschitz.
        starts, steps: The search evaluates both maps starts × steps times.
        heavy_query: Whether a queried atom must hold at least 1/n of the mass that it sees, as
            each of n equal tokens does. If false, it may have any weight above 0.

    Returns:
        A `Witness`: the largest error, and the context, query and time at which it occurs.

    Example:
        >>> import jax
        >>> from uat_jax import targets, worst_case
        >>> center, identity = targets.Center(), lambda mu, x: x
        >>> witness = worst_case(center, identity, d=2, n=2, key=jax.random.key(0), steps=20)
        >>> print(f"{witness.error:.3f}")  # They differ by the mean, which is √2 in a corner.
        1.414
    """
    space = SearchSpace(d, n, masked, queries, sigma, C, heavy_query)
    require_positive(starts=starts, steps=steps)

    def run(key: PRNGKeyArray) -> Probe:
        return strongest(search(f, g, space, key, starts, steps)).probe

    try:
        probe = jax.jit(run)(key)
    except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
        raise TypeError(
            "worst_case runs both maps under jax.jit, and one cannot be traced. Write it with "
            "jax.numpy and jnp.where, or wrap it in jax.pure_callback."
        ) from error
    return Witness(jnp.linalg.norm(probe.answer(f) - probe.answer(g)), *probe)


def strongest(found: Found) -> Found:
    """The start with the largest error."""
    return jax.tree.map(lambda leaf: leaf[jnp.argmax(found.error)], found)


def search(
    f: InContextMap,
    g: InContextMap,
    space: SearchSpace,
    key: PRNGKeyArray,
    starts: int,
    steps: int,
    initial: Coordinates | None = None,
    select: bool = True,
) -> Found:
    """The best that each start finds. It can be traced, with the maps' parameters as arguments.

    Args:
        initial: A batch of first starts. By default they are the extreme contexts.
        select: Whether the better starts replace the worse ones near the end. Without that, the
            results are less sharp and more varied.
    """
    evaluate, adam = _evaluator(f, g, space), optax.scale_by_adam(0.6, 0.9, eps=1e-20)
    screening = int(_SCREENING * steps)

    def step_one_start(i: Array, noise: Array, state: tuple[Found, Found, Smooth, Any]) -> Any:
        best, here, slope, moments = state
        progress = jnp.maximum(i - screening, 0) / (steps - screening)
        rate = _FIRST_RATE * (_LAST_RATE / _FIRST_RATE) ** progress
        direction, new_moments = adam.update(slope, moments)
        smooth = Smooth(
            here.z.smooth.points + rate * direction.points,
            here.z.smooth.logits + _LOGIT_RATE * rate * direction.logits,
        )
        climbs = (i > screening) & (i % 3 > 0) & (slope.points.any() | slope.logits.any())
        z = _choose(i > screening, space.mutate(here.z, noise), space.draw(noise))
        z = _choose(climbs, here.z._replace(smooth=space.project(smooth)), z)
        # One call of the maps serves every kind of step, so they are compiled once.
        there, new_slope = evaluate(_choose(i == 0, here.z, z))
        moves = (climbs & (there.error >= 0)) | (there.error >= here.error)
        here, slope = _choose(moves, (there, new_slope), (here, slope))
        best = _choose(there.error >= best.error, there, best)
        return best, here, slope, _choose(climbs, new_moments, moments)

    def step(state: Any, i: Array) -> tuple[Any, None]:
        noise = space.noise(jax.random.fold_in(key, i + 1), starts)
        best, here, *rest = jax.vmap(step_one_start, (None, 0, 0))(i, noise, state)
        if select:
            due = (i == steps * 6 // 10) | (i == steps * 75 // 100) | (i == steps * 9 // 10)
            rows = jnp.argsort(-best.error)[jnp.arange(starts) // 2]
            chosen = jax.tree.map(lambda leaf: leaf[rows], (best, best, *rest))
            return _choose(due, chosen, (best, here, *rest)), None
        return (best, here, *rest), None

    drawn = jax.vmap(space.draw)(space.noise(jax.random.fold_in(key, 0), starts))
    initial = space.extremes() if initial is None else initial
    z = jax.tree.map(lambda *parts: jnp.concatenate(parts)[:starts], initial, drawn)
    start = Found(jnp.full(starts, -jnp.inf, z.times.dtype), z, jax.vmap(space.decode)(z)[0])
    state = start, start, jax.tree.map(jnp.zeros_like, z.smooth), jax.vmap(adam.init)(z.smooth)
    return jax.lax.scan(step, state, jnp.arange(steps))[0][0]


def _evaluator(
    f: InContextMap, g: InContextMap, space: SearchSpace
) -> Callable[[Coordinates], tuple[Found, Smooth]]:
    """z ↦ the error there, and its gradient, which is 0 where the maps have none."""

    def square(smooth: Smooth, z: Coordinates) -> tuple[Array, tuple[Probe, Array]]:
        probe, feasible = space.decode(z._replace(smooth=smooth))
        a, b = jnp.asarray(probe.answer(f)), jnp.asarray(probe.answer(g))
        if a.shape != b.shape or a.ndim != 2 or len(a) != 1:
            raise ArgumentError(
                f"For one query, both maps must return [1, d_out]; got {a.shape} and {b.shape}."
            )
        return ((a.astype(z.times.dtype) - b) ** 2).sum(), (probe, feasible)

    def evaluate(z: Coordinates) -> tuple[Found, Smooth]:
        (value, (probe, feasible)), slope = value_and_slope(partial(square, z=z), z.smooth)
        error = jnp.where(jnp.isfinite(value), jnp.sqrt(value), jnp.inf).astype(z.times.dtype)
        slope = jax.tree.map(lambda a: jnp.where(jnp.abs(a) < 1e18, a, 0), slope)
        return Found(jnp.where(feasible, error, -1), z, probe), slope

    return evaluate


def _choose(condition: Bool[Array, ""], a: Any, b: Any) -> Any:
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), a, b)
