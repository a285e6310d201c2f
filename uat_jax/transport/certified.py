"""W_p of two weighted clouds in float64 NumPy, with a proof that it is the optimum.

The simplex method resolves costs only down to about 1e-13 of the largest. With an outlier or a
large p, the costs that matter lie below that, and it calls a poor plan optimal. So its word is not
taken: its plan gives an upper bound, its potentials give a lower bound, and the two must meet.

Everything is measured as a distance, since its p-th power can overflow or underflow.
"""

import heapq
import math
import warnings

import numpy as np
import ot
from jaxtyping import Float, Int
from scipy.spatial.distance import cdist

Points = Float[np.ndarray, "atoms d"]
Masses = Float[np.ndarray, " atoms"]
Pairs = Float[np.ndarray, "n m"]

_TOLERANCE = 1e-7  # of the gap between the bounds, relative to W_p
_MOST_SOLVES = 40
_EPS = float(np.finfo(np.float64).eps)


def solve(
    x: Points, a: Masses, y: Points, b: Masses, p: float, max_iterations: int
) -> tuple[float, bool]:
    """W_p and whether it is proved. A value that is not proved is an upper bound."""
    x, a, y, b = x[a > 0], a[a > 0], y[b > 0], b[b > 0]
    if not (len(a) and len(b) and all(np.isfinite(array).all() for array in (x, a, y, b))):
        return np.nan, False
    # A power of two rounds nothing, and this one leaves the most room for squared distances.
    exponent = 490 - math.frexp(max(np.abs(x).max(), np.abs(y).max()))[1]
    x, y = np.ldexp(x, exponent), np.ldexp(y, exponent)
    if x.shape[1] == 1:
        value, proved = _on_a_line(x[:, 0], a, y[:, 0], b, p), True
    else:
        value, proved = _in_space(cdist(x, y), _normalize(a), _normalize(b), p, max_iterations)
    return float(np.ldexp(value, -exponent)), proved


def _normalize(weights: Masses) -> Masses:
    weights = weights / weights.max()
    return weights / math.fsum(weights.tolist())


def _norm(lengths: Float[np.ndarray, " k"], masses: Float[np.ndarray, " k"], p: float) -> float:
    """(Σ masses · lengths^p)^{1/p}, for any p."""
    lengths, masses = lengths[masses > 0], masses[masses > 0]
    longest = lengths.max(initial=0)
    if longest == 0:
        return 0.0
    return float(longest * (masses * (lengths / longest) ** p).sum() ** (1 / p))


def _on_a_line(
    x: Float[np.ndarray, " n"], a: Masses, y: Float[np.ndarray, " m"], b: Masses, p: float
) -> float:
    """The cost of the monotone plan, which is optimal.

    The weights are summed as integers. In floats, their rounding would pass for mass that has to
    cross a gap, however wide.
    """
    x_order, y_order = np.argsort(x), np.argsort(y)
    x, a, y, b = x[x_order], a[x_order], y[y_order], b[y_order]
    if np.array_equal(a, b):
        return _norm(np.abs(x - y), _normalize(a), p)
    if np.ptp(a) == np.ptp(b) == 0:
        a_levels, b_levels = np.arange(1, len(a) + 1), np.arange(1, len(b) + 1)
    else:
        a_levels, b_levels = _as_integers(a).cumsum(), _as_integers(b).cumsum()
    levels = np.concatenate([a_levels * b_levels[-1], b_levels * a_levels[-1]])
    order = np.argsort(levels, kind="stable")
    masses = (np.diff(levels[order], prepend=0) / levels[-1]).astype(float)
    ends_an_x = order < len(x)
    i = np.minimum(ends_an_x.cumsum() - ends_an_x, len(x) - 1)
    j = np.minimum((~ends_an_x).cumsum() - ~ends_an_x, len(y) - 1)
    return _norm(np.abs(x[i] - y[j]), masses, p)


def _as_integers(weights: Masses) -> np.ndarray:
    """Python's integers, of any length, in exactly the weights' proportions."""
    fractions, exponents = np.frexp(weights)
    digits = np.ldexp(fractions, 53).astype(np.int64)
    return digits.astype(object) << (exponents - exponents.min()).astype(object)


def _in_space(
    distances: Pairs, a: Masses, b: Masses, p: float, max_iterations: int
) -> tuple[float, bool]:
    """Solves with the distances capped, and bisects for a cap at which the bounds meet.

    Capping lowers the optimum, so the lower bound stays valid. A cap is too low if the plan uses a
    capped pair, and otherwise too high to resolve the costs that matter.
    """
    farthest = float(distances.max())
    # No atom travels less than to its nearest neighbour.
    lower = max(_norm(distances.min(1), a, p), _norm(distances.min(0), b, p))
    upper = _norm(distances.diagonal(), a, p) if np.array_equal(a, b) else farthest

    def proved() -> bool:
        return upper - lower <= _TOLERANCE * upper

    too_low = lower or float(distances.min(where=distances > 0, initial=farthest))
    cap = too_high = farthest
    for _ in range(_MOST_SOLVES):
        if proved():
            break
        cost = np.minimum(distances, cap)
        cost /= cap
        cost **= p
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "numItermax")  # reported as not converged instead
            plan, log = ot.emd(a, b, cost, numItermax=max_iterations, log=True)
        rows, columns = np.nonzero(plan)
        flows, stranded = _flows(rows, columns, a, b)
        lengths = distances[rows, columns]
        upper = min(upper, _norm(np.append(lengths, farthest), np.append(flows, stranded), p))
        if log["result_code"] != 1:
            break
        lower = max(lower, cap * _dual_bound(cost, a, b, log["u"]) ** (1 / p))
        if (lengths[flows > 0] > cap).any():
            too_low = cap
        else:
            too_high = cap
        if p * math.log(too_high / too_low) < 1:  # Any cap in between gives much the same costs.
            break
        cap = math.sqrt(too_low) * math.sqrt(too_high)
    return upper, proved()


def _dual_bound(cost: Pairs, a: Masses, b: Masses, u: Float[np.ndarray, " n"]) -> float:
    """A lower bound on the cost of every plan, from any potential u, less its own rounding."""
    v = (cost - u[:, None]).min(0)  # so that u + v <= cost
    terms = np.concatenate([a * u, b * v])
    return max(math.fsum(terms.tolist()) - 4 * _EPS * float(np.abs(terms).sum()), 0.0)


def _flows(
    rows: Int[np.ndarray, " links"], columns: Int[np.ndarray, " links"], a: Masses, b: Masses
) -> tuple[Float[np.ndarray, " links"], float]:
    """The flows along a plan's links that give it the marginals a and b, and the mass left over.

    The solver's own flows hold its rounding errors, which a long link magnifies. The links form a
    forest, so the flows follow from the weights, leaf by leaf. Masses that balance to within the
    rounding of the weights that make them up count as equal.
    """
    weights = np.concatenate([a, b]).tolist()
    remaining, rounding = list(weights), [2 * _EPS * weight for weight in weights]
    links: list[dict[int, int]] = [{} for _ in weights]
    for link, (i, j) in enumerate(zip(rows.tolist(), (columns + len(a)).tolist(), strict=True)):
        links[i][j] = links[j][i] = link

    flows = np.zeros(len(rows))
    # Lightest first, so that rounding ends up on the heaviest atom of each tree.
    leaves = sorted((weight, atom) for atom, weight in enumerate(weights) if len(links[atom]) == 1)
    while leaves:
        _, leaf = heapq.heappop(leaves)
        if not links[leaf]:
            continue
        parent, link = links[leaf].popitem()
        del links[parent][leaf]
        if remaining[leaf] > rounding[leaf]:
            flows[link] = remaining[leaf]
            remaining[parent] -= remaining[leaf]
            rounding[parent] += rounding[leaf] + _EPS * abs(remaining[parent])
            remaining[leaf] = 0.0
        if len(links[parent]) == 1:
            heapq.heappush(leaves, (weights[parent], parent))
    left_over = np.abs(remaining)
    return flows, float(left_over[left_over > rounding].sum())
