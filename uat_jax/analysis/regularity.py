"""The constants of Lip_C^σ, the space–time contexts of Theorem 2."""

from itertools import pairwise
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ..arrays import divide, einsum, require_positive
from ..errors import ArgumentError
from ..measure import Measure


class Regularity(NamedTuple):
    """The Lipschitz constant C of t ↦ μ(· | t) in W₂, and the share σ of the mass at time 0."""

    C: float
    sigma: float


def regularity(mu: Measure, bins: int | None = None) -> Regularity:
    """The least C and the largest σ with μ in Lip_C^σ, over the times that hold mass.

    With one token at each time, C is the fastest jump between neighbours, and grows with n. To
    estimate the C of the process that they sample, pool the tokens into `bins` equal spans of time,
    each placed at its mean time. Sampling noise then adds about W₂(μ_n, μ) × bins.
    """
    from ..transport.exact import solve  # POT takes seconds to import.

    if mu.times is None or mu.points.ndim != 2 or not np.any(mu.weights):
        raise ArgumentError(
            "regularity takes one context with mass and times: Measure(..., times=)."
        )
    present = np.asarray(mu.weights) > 0
    points, weights, times = (
        np.asarray(a, np.float64)[present] for a in (mu.points, mu.weights, mu.times)
    )
    labels = times
    if bins is not None:
        require_positive(bins=bins)
        labels = np.minimum((times - times.min()) / (np.ptp(times) or 1) * bins // 1, bins - 1)
    order = np.argsort(labels, kind="stable")
    slices = np.split(order, np.flatnonzero(np.diff(labels[order])) + 1)
    # Neighbours suffice, by the triangle inequality.
    speeds = [
        solve(points[a], weights[a], points[b], weights[b], 2, 10**8)[0]
        / (np.average(times[b], weights=weights[b]) - np.average(times[a], weights=weights[a]))
        for a, b in pairwise(slices)
    ]
    sigma = weights[times == 0].sum() / weights.sum()
    return Regularity(float(max(speeds, default=0)), float(sigma))


def slow_down(mu: Measure, C: float) -> Measure:
    """A context that is C-Lipschitz on [0, 1], whose times have the order and ties of mu's.

    The times are spaced for an even speed, and the atoms drawn towards their mean if that is too
    fast. Distances come from the coupling that sorts the first coordinate: it is optimal on a
    line, and an upper bound otherwise.
    """
    assert mu.times is not None
    weights, times, present = mu.probabilities, mu.times, mu.weights > 0
    together = times[:, None] == times[None]
    shares = divide(weights, (together * weights[None]).sum(1))
    rank = jnp.argsort(jnp.argsort(mu.points[:, 0]))
    high = ((together & (rank[None] <= rank[:, None])) * shares[None]).sum(1)
    low = high - shares
    plan = jnp.minimum(high[:, None], high[None]) - jnp.maximum(low[:, None], low[None])
    before = jnp.where(present[None] & (times[None] < times[:, None]), times[None], -jnp.inf).max(1)
    plan = jnp.where(times[None] == before[:, None], jnp.maximum(plan, 0), 0)
    cost = (plan * ((mu.points[:, None] - mu.points[None]) ** 2).sum(-1)).sum(1)

    # The way to each time from the one before, on one atom of that time. 1e-6 covers rounding.
    leads = present & (before > -jnp.inf)
    leads &= ~(together & present[None] & (rank[None] < rank[:, None])).any(1)
    steps = jnp.where(leads, jnp.sqrt((together * cost[None]).sum(1) + 1e-6), 0)
    steps = jnp.where(leads, steps + 0.01 * steps.sum() / mu.n, 0)  # keeps the times distinct
    length = steps.sum()
    travelled = ((times[None] <= times[:, None]) * steps[None]).sum(1)
    clock = jax.lax.stop_gradient(divide(travelled, travelled.max()))

    centre = einsum("n,nd->d", weights, mu.points)[None]
    shrunk = jnp.clip(centre + divide(jnp.asarray(C), length) * (mu.points - centre), -1, 1)
    return mu.replace(points=jnp.where(length > C, shrunk, mu.points), times=clock)
