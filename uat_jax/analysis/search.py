"""The worst case: a search for the context and query at which two maps differ most."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Bool, Float, PRNGKeyArray

from ..arrays import require_positive
from ..errors import ArgumentError
from ..maps import InContextMap
from ..measure import Measure
from .slopes import value_and_slope
from .space import Coordinates, Probe, SearchSpace, Smooth

_SCREENING = 15  # the percentage of the steps that only draws random contexts
_FIRST_RATE, _LAST_RATE, _LOGIT_RATE = 0.15, 0.002, 4
_SELECTIONS = 60, 75, 90  # in percent of the steps
_ADAM = optax.scale_by_adam(0.6, 0.9, eps=1e-20)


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


class State(NamedTuple):
    """Each start's best place so far, its present one, the gradient there, and Adam's moments."""

    best: Found
    here: Found
    slope: Smooth
    moments: Any


class Proposal(NamedTuple):
    """Each start's next place, whether a gradient step leads there, and the moments after it."""

    z: Coordinates
    climbs: Bool[Array, " starts"]
    moments: Any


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
    method, evaluate = Search(space, starts, steps, select), jax.vmap(evaluator(f, g, space))

    def step(state: State, i: Array) -> tuple[State, None]:
        proposal = method.propose(state, key, i)
        return method.accept(state, proposal, evaluate(proposal.z), i), None

    return jax.lax.scan(step, method.begin(key, initial), jnp.arange(steps))[0].best


@dataclass(frozen=True)
class Search:
    """The steps of `search`. They never call the maps, so one compilation serves any."""

    space: SearchSpace
    starts: int
    steps: int | Array
    select: bool = True

    def begin(self, key: PRNGKeyArray, initial: Coordinates | None = None) -> State:
        space, starts = self.space, self.starts
        drawn = jax.vmap(space.draw)(space.noise(jax.random.fold_in(key, 0), starts))
        initial = space.extremes() if initial is None else initial
        z = jax.tree.map(lambda *parts: jnp.concatenate(parts)[:starts], initial, drawn)
        start = Found(jnp.full(starts, -jnp.inf, z.times.dtype), z, jax.vmap(space.decode)(z)[0])
        slope = jax.tree.map(jnp.zeros_like, z.smooth)
        return State(start, start, slope, jax.vmap(_ADAM.init)(z.smooth))

    def propose(self, state: State, key: PRNGKeyArray, i: ArrayLike) -> Proposal:
        """Where each start asks the maps in step i. One call serves every kind of step."""
        space, i, screening = self.space, jnp.asarray(i), _SCREENING * self.steps // 100
        progress = jnp.maximum(i - screening, 0) / (self.steps - screening)
        rate = _FIRST_RATE * (_LAST_RATE / _FIRST_RATE) ** progress

        def of_start(state: State, noise: Array) -> Proposal:
            here, slope = state.here.z, state.slope
            direction, moments = _ADAM.update(slope, state.moments)
            smooth = Smooth(
                here.smooth.points + rate * direction.points,
                here.smooth.logits + _LOGIT_RATE * rate * direction.logits,
            )
            climbs = (i > screening) & (i % 3 > 0) & (slope.points.any() | slope.logits.any())
            z = _choose(i > screening, space.mutate(here, noise), space.draw(noise))
            z = _choose(climbs, here._replace(smooth=space.project(smooth)), z)
            moments = _choose(climbs, moments, state.moments)
            return Proposal(_choose(i == 0, here, z), climbs, moments)

        return jax.vmap(of_start)(state, space.noise(jax.random.fold_in(key, i + 1), self.starts))

    def accept(
        self, state: State, proposal: Proposal, answer: tuple[Found, Smooth], i: ArrayLike
    ) -> State:
        """The state after step i, given what `evaluator` says of the proposal."""

        def of_start(state: State, proposal: Proposal, there: Found, slope: Smooth) -> State:
            moves = (proposal.climbs & (there.error >= 0)) | (there.error >= state.here.error)
            here, slope = _choose(moves, (there, slope), (state.here, state.slope))
            best = _choose(there.error >= state.best.error, there, state.best)
            return State(best, here, slope, proposal.moments)

        state = jax.vmap(of_start)(state, proposal, *answer)
        if not self.select:
            return state
        is_due = jnp.isin(i, jnp.array([self.steps * share // 100 for share in _SELECTIONS]))
        rows = jnp.argsort(-state.best.error)[jnp.arange(self.starts) // 2]
        chosen = jax.tree.map(lambda leaf: leaf[rows], state._replace(here=state.best))
        return _choose(is_due, chosen, state)


def evaluator(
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
