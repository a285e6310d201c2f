"""Follows log κ(x, t u) − log κ(x, t v) as far in t as float64 can, and says where it is going."""

from collections.abc import Callable
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from .scale import Logs, Scale, Vectors

PerRay = Float[np.ndarray, " rays"]
LogsAt = Callable[[PerRay], Float[np.ndarray, "2 rays"]]

_DISTANCES = 2.0 ** np.arange(-8, 41)  # in lengths of the kernel
# Beyond this change in log κ, its rounding would hide the ratio.
_LARGEST_CHANGE = 1e8
_BISECTIONS = 12
_STEP = 2**0.25
_STEPS = 6
_ROUNDING = 64 * np.finfo(np.float64).eps

# Float64 ends at |log κ| = 708. Under a constant factor, a part of the kernel gets there first,
# and log κ has then changed by almost as much. A kernel that ends after a small change is at fault.
_END_OF_RANGE, _LARGE_CHANGE, _SMALL_CHANGE = 700, 600, 50

# If the steps of the log ratio go as tᵖ, it diverges for p ≥ 0. Close to 0, p proves nothing.
_DIVERGENT_POWER, _CONVERGENT_POWER = -0.02, -0.2
_CLEAR_POWER = 0.5
# The most that p may still move in one step, if it is near 0 and if it is clear of it.
_DRIFT, _CLEAR_DRIFT = 0.01, 0.05


class Fate(IntEnum):
    """What becomes of the ratio along one pair of rays."""

    UNKNOWN = 0
    DIVERGES = 1
    SETTLES = 2  # or keeps swinging
    VANISHES = 3  # The kernel is 0, and not by underflow.
    INVALID = 4  # The kernel is negative, NaN or infinite, and not by overflow.


class Followed(NamedTuple):
    """The `Fate` of each pair of rays, and the first t at which it could not be followed."""

    fates: Int[np.ndarray, " rays"]
    ends: PerRay


def follow(
    log: Callable[[Vectors, Vectors], Logs],
    x: Float[np.ndarray, "rays d"],
    directions: Float[np.ndarray, "2 rays d"],
    scale: Scale,
) -> Followed:
    """Follows the keys t u and t v, where `directions` holds u and v, with coordinates near 1."""

    def logs_at(t: PerRay) -> Float[np.ndarray, "2 rays"]:
        return log(x, t[:, None] * directions)

    with np.errstate(all="ignore"):  # Infinities and NaN are expected, and sorted out below.
        start = logs_at(np.zeros(len(x)))
        last, ends = _reach(logs_at, start, scale.length)
        inside, outside = logs_at(last), logs_at(ends)
        lost = ~np.isfinite(outside)
        change = abs(inside - start)
        in_range = abs(inside) < _END_OF_RANGE
        unexplained = lost & in_range & (change < _LARGE_CHANGE)
        at_fault = unexplained & (change < _SMALL_CHANGE)
        at_fault |= ~np.isfinite(start) & ~((start == -np.inf) & scale.may_underflow)

        times = last * _STEP ** np.arange(-_STEPS, 0)[:, None]
        fates = _trend(np.stack([logs_at(t) for t in times]), cut_short=lost.any(0))

    # While the query is the larger of the two, every smooth kernel seems to diverge.
    too_near = times[0] < 2 * np.sqrt(np.mean(np.square(x / scale.length), -1)) * scale.length
    fates[too_near | unexplained.any(0)] = Fate.UNKNOWN
    fates[at_fault.any(0)] = Fate.VANISHES
    fates[(at_fault & (outside != -np.inf)).any(0)] = Fate.INVALID
    return Followed(fates, ends)


def _reach(
    logs_at: LogsAt, start: Float[np.ndarray, "2 rays"], length: float
) -> tuple[PerRay, PerRay]:
    """Two close values of t: one up to which both rays can be followed, and one beyond."""

    def usable(t: PerRay) -> Bool[np.ndarray, " rays"]:
        return (abs(logs_at(t) - start) < _LARGEST_CHANGE).all(0)

    last, ends = np.zeros((2, start.shape[1]))
    going = np.isfinite(start).all(0)
    for t in length * _DISTANCES:
        ends[going] = t
        going &= usable(ends)
        last[going] = t
        if not going.any():
            break
    for _ in range(_BISECTIONS):
        middle = (last + ends) / 2
        good = usable(middle)
        last, ends = np.where(good, middle, last), np.where(good, ends, middle)
    return last, ends


def _trend(
    logs: Float[np.ndarray, "t 2 rays"], cut_short: Bool[np.ndarray, " rays"]
) -> Int[np.ndarray, " rays"]:
    """The fate that the last steps show. Only their proportions count, and not their size.

    A ray that overflow or underflow has `cut_short` may not have shown its end yet. It counts
    only if its steps follow a power of t, ever more closely.
    """
    gaps = logs[:, 0] - logs[:, 1]
    steps = np.diff(gaps, axis=0) * np.where(gaps[-1] < 0, -1, 1)
    noise = _ROUNDING * np.maximum(abs(logs).max((0, 1)), 1)
    flat = (abs(steps) <= noise).all(0)
    growing = (steps > noise).all(0)
    monotone = (steps > 0).all(0) | (steps < 0).all(0)

    powers = np.diff(np.log(abs(steps)), axis=0) / np.log(_STEP)
    power = powers.mean(0)
    drift = abs(np.diff(powers, axis=0))
    drift_noise = noise / abs(steps).min(0) / np.log(_STEP)
    allowed = np.where(powers.min(0) > _CLEAR_POWER, _CLEAR_DRIFT, _DRIFT)
    steady = monotone & (drift[-1] <= np.minimum(drift[-2], allowed) + drift_noise)

    diverges = growing & (power > _DIVERGENT_POWER) & (steady | ~cut_short)
    fades = power < _CONVERGENT_POWER
    settles = flat | np.where(cut_short, steady & fades, ~growing | fades)
    fates = np.select([diverges, settles], [Fate.DIVERGES, Fate.SETTLES], Fate.UNKNOWN)
    return np.where(np.isfinite(gaps).all(0), fates, Fate.UNKNOWN)
