"""In-context maps: the calling convention, push-forward, ⋄ and the causal version of a map."""

from collections.abc import Callable, Iterable
from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float, Int, Real

from .arrays import as_float, as_times
from .errors import ArgumentError
from .measure import Measure

Points = Float[ArrayLike, "m d"]
Times = Real[ArrayLike, " m"]
Outputs = Float[Array, "m d_out"]
UnmaskedMap = Callable[[Measure, Float[Array, "m d"]], Outputs]

# Pairs of a query and an atom that a map written for one query at a time may hold at once.
_PAIRS_AT_ONCE = 2**14


class InContextMap(Protocol):
    """Λ(μ, x, t). Layers, transformers, targets and baselines are all called this way.

    `f(mu)` answers at mu's own atoms and times, `f(mu, x)` at queries that see all of mu, and
    `f(mu, x, t)` at queries that see the atoms up to their times.

    Args:
        mu: The context.
        x: The queries, [m, d].
        t: The queries' times, [m], if the context has times.

    Returns:
        One output for each query, [m, d_out].

    Example:
        >>> from uat_jax import InContextMap, Measure, targets
        >>> center: InContextMap = targets.Center()  # the query minus the mean
        >>> mu = Measure([[0.0], [4.0]], times=[0, 1])
        >>> center(mu).tolist()
        [[0.0], [2.0]]
        >>> center(mu, [[1.0]]).tolist()
        [[-1.0]]
        >>> center(mu, [[1.0]], [0]).tolist()
        [[1.0]]
    """

    def __call__(
        self, mu: Measure, x: Points | None = None, t: Times | None = None, /
    ) -> Outputs: ...


def resolve_queries(
    mu: Measure, x: Points | None, t: Times | None, d: int | None = None
) -> tuple[Float[Array, "m d"], Real[Array, " m"] | None]:
    """Checks a map's arguments and fills in x and t. The times are None if mu has none.

    `d` is the dimension that the map takes, if it takes only one.
    """
    if not isinstance(mu, Measure):
        raise TypeError(f"The context must be a Measure, got {type(mu).__name__}: wrap it in one.")
    if mu.points.ndim != 2:
        raise ArgumentError(
            f"Got a batch of contexts {mu.points.shape}: call the map under jax.vmap."
        )
    if d is not None and mu.d != d:
        raise ArgumentError(
            f"This map takes tokens of dimension {d}, but the context's have {mu.d}."
        )
    points = mu.points if x is None else as_float(x)
    if points.ndim != 2 or points.shape[1] != mu.d:
        raise ArgumentError(f"The queries must have the shape [m, {mu.d}], got {points.shape}.")
    if mu.times is None:
        if t is not None:
            raise ArgumentError(
                "Got query times for a context without times: give the Measure times."
            )
        return points, None
    if t is None:
        last = jnp.where(mu.weights > 0, mu.times, mu.times.min()).max()  # Padding has no say.
        return points, mu.times if x is None else jnp.full(len(points), last)
    times = as_times(mu.times, t)[1]
    if times.shape not in ((), (len(points),)):
        raise ArgumentError(f"t must have one time per query, ({len(points)},), got {times.shape}.")
    return points, jnp.broadcast_to(times, len(points))


def push_forward(f: InContextMap, mu: Measure) -> Measure:
    """f(μ, ·)♯μ: every atom moves to its image, and keeps its weight and time.

    Args:
        f: An in-context map.
        mu: The context, whose atoms are also the queries.

    Returns:
        The measure of the images.

    Example:
        >>> from uat_jax import Measure, push_forward, targets
        >>> nu = push_forward(targets.Center(), Measure([[0.0], [4.0]], weights=[3, 1]))
        >>> nu.points.tolist(), nu.probabilities.tolist()
        ([[-1.0], [3.0]], [0.75, 0.25])
    """
    return mu.replace(points=f(mu))


def apply_in_turn(
    maps: Iterable[InContextMap], mu: Measure, x: Points | None = None, t: Times | None = None
) -> Outputs:
    """(… ⋄ f₂ ⋄ f₁)(μ, x, t) for the maps f₁, f₂, … (Eq. 10 and 13)."""
    *first, last = maps
    if x is None and t is None:  # The queries are the atoms, so one pass moves both.
        for f in first:
            mu = push_forward(f, mu)
        return last(mu)
    x, t = resolve_queries(mu, x, t)
    mu = mu.rescaled()
    for f in first:
        mu, x = push_forward(f, mu), f(mu, x, t)
    return last(mu, x, t)


class Composition(nnx.Module):
    """The result of `compose`. It is a module, so that the maps' parameters can be trained."""

    def __init__(self, maps: Iterable[InContextMap]) -> None:
        self.maps = nnx.List(maps)

    def __call__(self, mu: Measure, x: Points | None = None, t: Times | None = None) -> Outputs:
        return apply_in_turn(self.maps, mu, x, t)


def compose(*maps: InContextMap) -> Composition:
    """`compose(g, f)` is g ⋄ f: f moves the query and the context, then g acts on both.

    Args:
        *maps: One or more in-context maps. The last one acts first.

    Returns:
        An in-context map. It is a module, so the maps' parameters can be trained.

    Example:
        >>> from uat_jax import Measure, compose, targets, tokenwise
        >>> square, mu = tokenwise(lambda x: x**2), Measure([[0.0], [4.0]])
        >>> compose(targets.Center(), square)(mu).tolist()
        [[-8.0], [8.0]]
        >>> compose(square, targets.Center())(mu).tolist()
        [[4.0], [4.0]]
    """
    if not maps:
        raise ArgumentError("compose needs at least one map.")
    return Composition(reversed(maps))


class WithTime(nnx.Module):
    """f on tokens that have their time as one more coordinate, or 0 if there are no times.

    Attention alone knows only the order of the times.

    Attributes:
        f: An in-context map on tokens of dimension d + 1.

    Example:
        >>> from uat_jax import Measure, WithTime, tokenwise
        >>> identity = WithTime(tokenwise(lambda x: x))
        >>> identity(Measure([[7.0], [8.0]], times=[0.0, 0.5])).tolist()
        [[7.0, 0.0], [8.0, 0.5]]
    """

    def __init__(self, f: InContextMap) -> None:
        self.f = nnx.data(f)

    @property
    def breaks(self) -> tuple[str, ...]:
        return ("clock", *getattr(self.f, "breaks", ()))

    def __call__(self, mu: Measure, x: Points | None = None, t: Times | None = None) -> Outputs:
        def extended(points: Array, times: Array | None) -> Array:
            times = jnp.zeros(len(points)) if times is None else times
            return jnp.column_stack([points, times.astype(points.dtype)])

        context = mu.replace(points=extended(mu.points, mu.times))
        if x is None and t is None:
            return self.f(context)
        x, t = resolve_queries(mu, x, t)
        return self.f(context, extended(x, t), t)


def tokenwise(function: Callable[[Float[Array, "m d"]], Outputs]) -> InContextMap:
    """The in-context map that ignores its context and applies `function` to the queries.

    Args:
        function: Maps the queries, [m, d], to their outputs, [m, d_out].

    Returns:
        An in-context map.

    Example:
        >>> from uat_jax import Measure, tokenwise
        >>> double = tokenwise(lambda x: 2 * x)
        >>> double(Measure([[1.0], [3.0]])).tolist()
        [[2.0], [6.0]]
    """

    def f(mu: Measure, x: Points | None = None, t: Times | None = None) -> Outputs:
        return function(resolve_queries(mu, x, t)[0])

    return f


def causal(unmasked: UnmaskedMap) -> InContextMap:
    """Extends `unmasked(mu, x)` to contexts with times, as Λ(μ, x, t) = unmasked(μ_t, x).

    `unmasked` always gets weights that sum to 1, and no times. Atoms later than t reach it as
    padding. A query that sees no mass gets 0. With times, it is evaluated once per query.

    Args:
        unmasked: A function of a context and its queries, [m, d], that returns [m, d_out].

    Returns:
        An in-context map.

    Example:
        >>> from uat_jax import Measure, causal
        >>> center = causal(lambda mu, x: x - mu.weights @ mu.points)
        >>> center(Measure([[2.0], [4.0]])).tolist()
        [[-1.0], [1.0]]
        >>> center(Measure([[2.0], [4.0]], times=[0, 1])).tolist()  # The first sees only itself.
        [[0.0], [1.0]]
    """

    def on_probability(mu: Measure, x: Float[Array, "m d"]) -> Outputs:
        # Stand in for an empty measure, on which the map may divide 0 by 0.
        seen = jnp.any(mu.weights > 0)
        mu = mu.replace(weights=jnp.where(seen, mu.weights, 1 / mu.n), times=None)
        return jnp.where(seen, unmasked(mu, x), 0)

    def f(mu: Measure, x: Points | None = None, t: Times | None = None) -> Outputs:
        x, t = resolve_queries(mu, x, t)
        if t is None:
            return on_probability(mu.normalized(), x)
        return jax.lax.map(
            lambda query: on_probability(mu.until(query[1]), query[0][None])[0],
            (x, t),
            batch_size=max(1, min(len(x), _PAIRS_AT_ONCE // mu.n)),
        )

    return f


class Example(NamedTuple):
    """A context, its queries, the target's answers, and each query's share of the error.

    The queries are the points `x` at the times `t`, or else the context's `atoms`, or else all of
    its atoms. Any leading axes are a batch.
    """

    mu: Measure
    y: Float[Array, "m d_out"]
    share: Float[Array, " m"]
    x: Float[Array, "m d"] | None = None
    t: Real[Array, " m"] | None = None
    atoms: Int[Array, " m"] | None = None

    def answer(self, f: InContextMap) -> Float[Array, "m d_out"]:
        """What a map gives at the queries."""
        if self.x is not None:
            return f(self.mu, self.x, self.t)
        return f(self.mu) if self.atoms is None else f(self.mu)[self.atoms]

    def errors(self, answers: Float[ArrayLike, "m d_out"]) -> Float[np.ndarray, " m"]:
        """‖answer − y‖ at each query, in float64, and 0 at padding."""
        differences = np.asarray(answers, np.float64) - np.asarray(self.y, np.float64)
        return np.where(np.asarray(self.share) > 0, np.linalg.norm(differences, axis=-1), 0)

    def at(self, rows: Int[Array, " k"]) -> "Example":
        """The example with only these of its queries, in equal shares."""
        share = jnp.full(len(rows), 1 / len(rows), self.share.dtype)
        if self.x is None:
            atoms = rows if self.atoms is None else self.atoms[rows]
            return Example(self.mu, self.y[rows], share, atoms=atoms)
        t = None if self.t is None else self.t[rows]
        return Example(self.mu, self.y[rows], share, self.x[rows], t)


def at_all_atoms(target: InContextMap, mu: Measure) -> Example:
    """The example that asks about every atom, each with its share of the mass."""
    share = mu.probabilities
    # The target need not be defined at padding.
    return Example(mu, jnp.where(share[:, None] > 0, target(mu), 0), share)
