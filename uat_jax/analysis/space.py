"""The contexts and queries that a worst-case search ranges over, in free coordinates."""

import math
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, PRNGKeyArray

from ..arrays import default_float, divide, require_positive
from ..errors import ArgumentError
from ..maps import InContextMap, Outputs
from ..measure import Measure
from .regularity import slow_down

_LIGHTEST = -25.0  # the logarithm of an atom's least weight, beside the heaviest
_MARGIN = 1 + 1e-5  # keeps a constraint true after rounding


class Probe(NamedTuple):
    """A context and one query."""

    mu: Measure
    x: Float[Array, "1 d"]
    t: Float[Array, "1"] | None

    def answer(self, f: InContextMap) -> Outputs:
        return f(self.mu, self.x) if self.t is None else f(self.mu, self.x, self.t)


class Smooth(NamedTuple):
    """The coordinates that have gradients. Row 0 of `points` is the query."""

    points: Float[Array, "n+1 d"]
    logits: Float[Array, " n"]


class Coordinates(NamedTuple):
    """A point of the search. Entry 0 of `times` is the query's."""

    smooth: Smooth
    present: Bool[Array, " n"]
    times: Float[Array, " n+1"]


@dataclass(frozen=True)
class SearchSpace:
    """Contexts of at most n atoms in [−1, 1]^d with a query each; see `worst_case`.

    The first atom is always present. With `queries="atoms"`, it is the query, and
    `light_queries` is the share of the draws in which it has next to no weight.
    """

    d: int
    n: int
    masked: bool = False
    queries: str = "domain"
    sigma: float | None = None
    C: float | None = None
    heavy_query: bool = True
    light_queries: Array | float = 0.0

    def __post_init__(self) -> None:
        require_positive(d=self.d, n=self.n)
        if self.queries not in ("domain", "atoms"):
            raise ArgumentError(f'queries must be "domain" or "atoms", got {self.queries!r}.')
        if not self.masked and (self.sigma is not None or self.C is not None):
            raise ArgumentError("sigma and C restrict contexts with times: pass masked=True.")
        if not (0 <= (self.sigma or 0) <= 1 and 0 <= (self.C or 0) < math.inf):
            raise ArgumentError(f"sigma must lie in [0, 1] and C in [0, ∞), got {self}.")

    def noise(self, key: PRNGKeyArray, count: int) -> Float[Array, "count n+4 2*d+8"]:
        """All that `draw` and `mutate` need, at once: the generator is slow to compile."""
        return jax.random.uniform(key, (count, self.n + 4, 2 * self.d + 8), default_float())

    def extremes(self) -> Coordinates:
        """A batch: Diracs at opposite corners and at the centre, two far atoms, all corners."""
        rows, dtype = jnp.arange(self.n + 1)[:, None], default_float()
        far = jnp.broadcast_to(1 - 2 * (rows % 2), (self.n + 1, self.d))
        corners = 2 * (rows >> (jnp.arange(self.d)[None] % 30) & 1) - 1
        points = jnp.stack([far, -far, far * (rows == 0), far, -far, corners]).astype(dtype)
        counts = jnp.array([1, 1, 1, 2, 2, min(2**self.d, self.n)])
        return Coordinates(
            Smooth(points, jnp.zeros((6, self.n), dtype)),
            rows[None, :-1, 0] < counts[:, None],
            jnp.zeros((6, self.n + 1), dtype),
        )

    def encode(self, probe: Probe) -> Coordinates:
        """The coordinates of a concrete probe. With `queries="atoms"`, its query must be an atom.

        Points beyond the cube are clipped to it, and times beyond [0, 1] give way to their ranks.
        """
        mu, x, t = jax.tree.map(lambda leaf: np.asarray(leaf, np.float64), probe)
        atoms = np.flatnonzero(mu.weights > 0)
        if len(atoms) > self.n:
            raise ArgumentError(f"The context has {len(atoms)} atoms, and the space only {self.n}.")
        times = np.zeros(mu.n + 1) if t is None else np.concatenate([t, mu.times])
        if self.queries == "atoms":
            is_query = (mu.points[atoms] == x).all(1) & (times[1:][atoms] == times[0])
            atoms = atoms[np.argsort(~is_query, kind="stable")]
        rows = np.resize(atoms, self.n)  # The spare rows are absent copies.
        times = times[[0, *(rows + 1)]]
        if times.min() < 0 or times.max() > 1:
            ranks = np.unique(times, return_inverse=True)[1]
            times = ranks / ranks.max(initial=1)
        dtype = default_float()
        smooth = Smooth(
            jnp.asarray(np.concatenate([x, mu.points[rows]]), dtype),
            jnp.asarray(np.log(mu.weights[rows]), dtype),
        )
        present = jnp.arange(self.n) < len(atoms)
        return Coordinates(self.project(smooth), present, jnp.asarray(times, dtype))

    def draw(self, noise: Float[Array, "n+4 2*d+8"]) -> Coordinates:
        """A random context: few atoms or many, tight or wide, inside or at the corners."""
        d, style, centre, u = self.d, noise[0], 2 * noise[1:2, : self.d] - 1, noise[3:]
        anywhere = 2 * u[:, :d] - 1
        cloud = centre + 2 * 0.01 ** style[0] * anywhere
        cloud = jnp.where(style[1] < 0.5, anywhere, cloud).at[0].set(anywhere[0])
        points = jnp.where(u[:, -1:] < 2 * style[2] - 0.8, jnp.sign(anywhere), cloud)
        logits = -16 * jnp.maximum(2 * style[3] - 0.8, 0) ** 2 * u[1:, -2]
        present = jnp.arange(self.n) + 1 <= (self.n + 1) ** style[4]
        ticks = jnp.ceil((2 * self.n) ** style[5])
        times = jnp.floor(u[:, -3] * ticks) / jnp.maximum(ticks - 1, 1)
        times = times.at[0].set(jnp.minimum(2 * style[6], 1))
        z = Coordinates(Smooth(points, logits), present, times)
        if self.queries == "atoms":
            is_light = style[7] < self.light_queries
            z = jax.tree.map(partial(jnp.where, is_light), _with_light_query(z), z)
        return z._replace(smooth=self.project(z.smooth))

    def mutate(self, z: Coordinates, noise: Float[Array, "n+4 2*d+8"]) -> Coordinates:
        """One random move, of the kinds that no gradient makes."""
        d, choice, u = self.d, noise[2], noise[3:]
        fresh, rows = self.draw(noise), jnp.arange(self.n + 1)
        (points, logits), times = z.smooth, z.times
        # Two rows, each the query's or a present atom's, and a row that is free if any is.
        live = jnp.concatenate([jnp.ones(1, bool), z.present])
        i, j = (jnp.argmax(jnp.where(live, u[:, column], -1)) for column in (-4, -5))
        free = jnp.argmin(live.at[self.n].set(False))
        swap = jnp.where(rows == i, j, jnp.where(rows == j, i, rows))

        def only(row: Array, new: Array, old: Array) -> Array:
            return jnp.where((rows == row).reshape(-1, *[1] * (old.ndim - 1)), new, old)

        step = 1e-3 ** choice[1]
        shaken = Smooth(
            points + step * (2 * u[:, d : 2 * d] - 1), logits + 4 * step * (2 * u[1:, -6] - 1)
        )
        added = Smooth(
            only(free, fresh.smooth.points, points),
            jnp.where(rows[1:] == free, -8 * choice[1], logits),
        )
        moves = [
            z._replace(smooth=shaken),
            z._replace(smooth=shaken._replace(points=only(i, shaken.points, points))),
            z._replace(smooth=Smooth(only(i, fresh.smooth.points, points), logits)),
            z._replace(smooth=Smooth(points[swap], logits)),
            z._replace(present=z.present & ((rows[1:] != i) | (i == 1))),
            Coordinates(added, z.present | (rows[1:] == free), only(free, fresh.times, times)),
        ]
        if self.masked:
            moves += [
                z._replace(times=only(i, times[j], times)),
                z._replace(times=only(i, jnp.clip(1.5 * choice[1] - 0.25, 0, 1), times)),
                z._replace(times=times[swap]),
            ]
        kind = (choice[0] * len(moves)).astype(int)
        z = jax.tree.map(lambda *options: jnp.stack(options)[kind], *moves)
        return z._replace(smooth=self.project(z.smooth))

    def project(self, smooth: Smooth) -> Smooth:
        logits = jnp.maximum(smooth.logits - smooth.logits.max(), _LIGHTEST)
        return Smooth(jnp.clip(smooth.points, -1, 1), logits)

    def decode(self, z: Coordinates) -> tuple[Probe, Bool[Array, ""]]:
        """The probe at z, and whether it meets the constraints, which can contradict each other."""
        at_atom = self.queries == "atoms"
        mu = Measure(z.smooth.points[1:], jnp.where(z.present, jnp.exp(z.smooth.logits), 0))
        times, t = z.times[1:], z.times[1 if at_atom else 0]
        if not self.masked:
            times, t = 0 * times, 0 * t
        first = jnp.where(z.present, times, 1).min()
        t = jnp.maximum(t, first)
        if self.sigma is not None:
            times, t = (jnp.where(s <= first, 0, s) for s in (times, t))

        weights, feasible = self._weights(mu.probabilities, times, t)
        mu, x = mu.replace(weights=weights, times=times), z.smooth.points[:1]
        if self.C is not None:
            mu = slow_down(mu, self.C)
            t = jnp.where(z.present & (times <= t), jnp.asarray(mu.times), 0).max()
        x = mu.points[:1] if at_atom else x
        return (Probe(mu, x, t[None]) if self.masked else Probe(mu.spatial(), x, None)), feasible

    def _weights(self, weights: Array, times: Array, t: Array) -> tuple[Array, Bool[Array, ""]]:
        """Gives time 0 its share of the mass, and a queried atom its share of what it sees."""
        sigma, others = self.sigma or 0, (times <= t) & (jnp.arange(self.n) > 0)
        share = 1 / max(self.n - 1, 1) if self.queries == "atoms" and self.heavy_query else 0
        # Add the bound instead of clipping to it, so that the atom's logit keeps a gradient.
        weights = weights.at[0].add(_MARGIN * share * (weights * others).sum())
        for _ in range(0 if not sigma else 8 if share else 1):
            weights = weights.at[0].max(_MARGIN**2 * share * (weights * others).sum())
            early, late = (weights * (times == 0)).sum(), (weights * (times > 0)).sum()
            room = divide(early * (1 - sigma), _MARGIN * sigma * late)
            weights = jnp.where(times > 0, jnp.minimum(room, 1) * weights, weights)
        feasible = weights[0] >= share * (weights * others).sum()
        return weights / weights.sum(), feasible & ((weights[0] > 0) | (share == 0))


def _with_light_query(z: Coordinates) -> Coordinates:
    """The query of the domain as one more atom, so light that the context stays as it was."""
    (points, logits), times = z.smooth, z.times
    smooth = Smooth(points.at[1].set(points[0]), logits.at[0].set(logits.max() + _LIGHTEST))
    return Coordinates(smooth, jnp.roll(z.present, 1).at[0].set(True), times.at[1].set(times[0]))
