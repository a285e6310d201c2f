"""Bounds on a compiled model's error over all contexts. docs/depth.md has the argument.

Functions on Ω are bounded from their values on a Chebyshev grid, and from how well polynomials of a
lower degree approximate them.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float
from scipy.fft import dct

from ..arrays import default_float
from ..errors import ArgumentError
from ..maps import InContextMap
from ..measure import Measure
from ..transformer import MeasureTransformer
from . import layout
from .factorization import Values, silu_derivatives
from .kernels import Kernel, Points, chebyshev_nodes, product_grid
from .layout import Layer, Weights

MOST_DIMENSIONS = 2
# By the dimension: the degrees that are tried, and the grid's nodes for each degree.
_DEGREES = {1: (32, 64, 128, 256, 512, 1024), 2: (16, 24, 32, 40, 48, 56)}
_OVERSAMPLING = {1: 4, 2: 2}
_NEGLIGIBLE = 0.05  # A finer grid is tried while its gaps may hide this share of the error.
_PAIRS_AT_ONCE = 2**22

# SiLU's poles are at ±πi. It is bounded where |Im z| ≤ _STRIP, and its derivatives, by Cauchy's
# estimate, where _RADIUS is left to that edge.
_STRIP, _RADIUS = 2.8, 0.3
_SILU_SLOPE, _SILU_DIP, _SILU_FOURTH_DERIVATIVE = 1.1, 0.28, 0.5  # Each is a bound on the line.
# What is assumed of the arithmetic, in roundings: of SiLU, and of a head's or the target's average.
_SILU_ROUNDINGS, _AVERAGE_ROUNDINGS = 8, 256


class Bound(NamedTuple):
    """The largest ‖model − target‖ over all contexts and queries lies between these two.

    Attributes:
        assumption: What `upper` assumes of the target. It is empty if the target's class declares
            its kernel's smoothness, and with it that it is linear.
    """

    lower: float
    upper: float
    assumption: str


def certify(model: MeasureTransformer, target: InContextMap, d: int = 1) -> Bound:
    """Bounds the error over every context in Ω, masked or not, and every query that sees mass.

    It works from the weights, and counts the rounding of their float type. A model in float64
    keeps its bound only where `jax_enable_x64` is set.

    Args:
        model: From `compile_kernel`. Its weights may have changed, as long as they keep its layout.
        target: An in-context map that is linear in μ.
        d: The dimension of the tokens: 1 or 2.

    Raises:
        ValueError: If the target is not linear in μ, or the model cannot be bounded.

    Example:
        >>> import jax
        >>> from uat_jax import analysis, targets
        >>> with jax.enable_x64(True):
        ...     cdf = targets.SmoothedCDF()
        ...     bound = analysis.certify(analysis.compile_kernel(cdf, d=1, depth=12), cdf, d=1)
        >>> print(bound.lower <= bound.upper < 1e-4)
        True
    """
    if d > MOST_DIMENSIONS:
        raise ArgumentError(
            f"certify needs a fine grid on Ω × Ω, so d can be at most {MOST_DIMENSIONS}, got {d}. "
            "worst_case gives a lower bound in any dimension."
        )
    kernel = Kernel(target, d)
    weights = layout.read(model, d, kernel.d_out)
    if weights.dtype == np.float64 and default_float() != np.float64:
        raise ArgumentError(
            "This model is in float64, but would now compute in float32, with a far larger error. "
            "Set jax_enable_x64 wherever you certify or call it."
        )
    declared = _declared_error(target, d)
    polynomial_error = declared or (lambda degree: _sampled_error(kernel, degree))

    # A coarse grid says how large the error is, and so how fine the grid must be.
    coarse = _expanded(weights, _Grid(d, _DEGREES[d][0]))
    rough = coarse.largest_gaps(kernel)[0]
    for degree in _DEGREES[d]:
        if coarse.polynomial_error(degree) + polynomial_error(degree) < _NEGLIGIBLE * rough:
            break
    grid = _Grid(d, degree)
    expansion, unresolved = _expanded(weights, grid), polynomial_error(degree)
    gap, size, x, y = expansion.largest_gaps(kernel)
    upper = grid.supremum(gap, expansion.polynomial_error(degree) + unresolved, 2 * d)
    upper += expansion.departure + _AVERAGE_ROUNDINGS * expansion.rounding * size
    if not math.isfinite(upper):
        raise ArgumentError(
            "certify cannot bound this model, since its weights are too large or the kernel is "
            "too sharp. worst_case gives a lower bound."
        )

    with jax.enable_x64(weights.dtype == np.float64):
        answers = jax.jit(jax.vmap(lambda x, y: model(Measure(y[None]), x[None])[0]))(x, y)
    truth = np.stack([kernel(*pair[:, None])[0, :, 0] for pair in np.stack([x, y], 1)])
    lower = np.linalg.norm(np.asarray(answers) - truth, axis=1).max()
    if not lower <= upper:
        raise ArgumentError(
            f"certify cannot bound this model, since it errs by {lower:.2g} where its weights "
            f"allow {upper:.2g}. It needs the layers of compile_kernel, at full precision."
        )
    assumption = (
        f"the target is linear in μ, and along each coordinate its kernel is within "
        f"{unresolved:.1e} of a polynomial of degree {degree}, as it is on sampled lines"
    )
    return Bound(float(lower), float(upper), "" if declared else assumption)


class _Grid:
    """Chebyshev nodes in Ω, enough of them to bound polynomials of `degree` in each coordinate."""

    def __init__(self, d: int, degree: int) -> None:
        self.d, self.degree = d, degree
        self.points = product_grid(chebyshev_nodes(_OVERSAMPLING[d] * degree), d)
        # No such polynomial exceeds its largest value at the nodes by more (Ehlich and Zeller).
        self._factor = 1 / math.cos(math.pi / (2 * _OVERSAMPLING[d]))

    def supremum(self, largest: Any, polynomial_error: Any, axes: int) -> Any:
        """A bound on a function from its `largest` size at the nodes, one axis after another."""
        for _ in range(axes):
            largest = self._factor * (largest + polynomial_error) + polynomial_error
        return largest


class _Function(NamedTuple):
    """Functions of x: their values on the grid, and bounds on Ω and near it.

    Attributes:
        near: A bound where one coordinate lies in the Bernstein ellipse of half-height `height`.
    """

    values: Float[np.ndarray, "points k"]
    supremum: Float[np.ndarray, " k"]
    near: Float[np.ndarray, " k"]
    height: float

    def polynomial_error(self, degree: int) -> Float[np.ndarray, " k"]:
        return _ellipse_error(self.near, self.height, degree)


class _Expansion:
    """The model, expanded in its heads' averages.

    Its part that is linear in μ has the kernel Σ ψ(x) φ(y), where the first φ is 1.

    Attributes:
        departure: A bound on all the rest, rounding included.
        rounding: The model's unit of rounding, together with that of this computation.
    """

    def __init__(self, weights: Weights, grid: _Grid) -> None:
        self._grid, heads = grid, len(weights.readout) - 1
        self.rounding = rounding = float(np.finfo(weights.dtype).eps + np.finfo(float).eps) / 2
        self._units: dict[bytes, list[Values]] = {}
        u, w, readout = slice(heads), slice(heads, None), weights.readout[:-1]
        # Each term's ψ, as it is added to w, and its φ, where None stands for 1.
        self._terms: list[tuple[_Function, _Function | None]] = []
        self._readout, self._offset = readout, weights.readout[-1]

        lift = self._affine(weights.lift)
        features, sums = _part(lift, u), _part(lift, w)
        self._terms.append((sums, None))
        # How far u may be from `features`, what is left in p, how far w may be off, and its size
        u_error, p_left = (grid.d + 1) * rounding * features.near, np.zeros(heads)
        w_error, w_size = (grid.d + 1) * rounding * sums.near, sums.supremum
        for layer in weights.layers:
            mixing, u_size = np.abs(layer.mixing), features.supremum + u_error
            p_error = mixing @ (u_error + _AVERAGE_ROUNDINGS * rounding * u_size) + p_left
            p_size = mixing @ features.supremum + p_error
            constant, errors = (
                self._order(layer, 0),
                self._remainder(layer, p_size, weights.mlp_dim),
            )
            self._terms.append((_part(constant, w), None))
            w_size = w_size + constant.supremum[w]
            for head in range(heads):
                linear = self._order(layer, 1, head)
                self._terms.append((_part(linear, w), _mixed(features, layer.mixing[head])))
                errors[u] += linear.supremum[u] * p_size[head]
                errors[w] += linear.supremum[w] * p_error[head]
                w_size = w_size + linear.supremum[w] * p_size[head]
                for order in (2, 3):
                    errors += self._order(layer, order, head).supremum * p_size[head] ** order
            # The two units that clear a register are each at most its size, and SiLU's dip.
            clearing = (weights.mlp_dim + _SILU_ROUNDINGS + 4) * rounding
            u_error = errors[u] + clearing * (2 * u_size + 1 + constant.supremum[u])
            p_left = clearing * (2 * p_size + 1)
            w_error = w_error + errors[w] + rounding * (w_size + w_error + errors[w])
            features = _part(constant, u)
        # The read-out rounds, and so does the sum of all the terms on the grid.
        sums_rounding = (len(self._terms) + heads) * rounding
        outputs = (w_error + sums_rounding * (w_size + w_error)) @ np.abs(readout)
        self.departure = float(np.linalg.norm(outputs + sums_rounding * np.abs(self._offset)))

    def polynomial_error(self, degree: int) -> float:
        """That of the linear part's kernel, along any one coordinate of x or of y."""
        along_x = along_y = np.zeros(len(self._readout))
        for psi, phi in self._terms:
            along_x = along_x + psi.polynomial_error(degree) * (phi.supremum if phi else 1)
            along_y = along_y + psi.supremum * (phi.polynomial_error(degree) if phi else 0)
        return float(np.linalg.norm(np.maximum(along_x, along_y) @ np.abs(self._readout)))

    def largest_gaps(self, kernel: Kernel) -> tuple[float, float, Points, Points]:
        """On the grid: the linear part's largest error, the kernel's size, and some bad (x, y)."""
        points = self._grid.points
        alone = sum(psi.values for psi, phi in self._terms if phi is None)
        psi = np.stack([alone, *(psi.values for psi, phi in self._terms if phi)], 1) @ self._readout
        psi[:, 0] += self._offset
        phi = np.hstack([np.ones((len(points), 1)), *(phi.values for _, phi in self._terms if phi)])
        pieces = 16 * math.ceil(len(points) ** 2 / _PAIRS_AT_ONCE / 16)
        found, size = [], 0.0
        for rows in np.array_split(np.arange(len(points)), pieces):
            truth = kernel(points[rows], points)
            ours = psi[rows].swapaxes(1, 2).reshape(-1, phi.shape[1]) @ phi.T
            squares = ((ours.reshape(truth.shape) - truth) ** 2).sum(1)
            row, column = np.unravel_index(squares.argmax(), squares.shape)
            found.append((squares[row, column] ** 0.5, rows[row], column))
            size = max(size, np.abs(truth).max() * kernel.d_out**0.5)
        gaps, x, y = map(np.array, zip(*found, strict=True))
        return gaps.max(), size, points[x], points[y]

    def _affine(self, matrix: Float[np.ndarray, "d+1 k"]) -> _Function:
        sizes = np.abs(matrix).sum(0)
        # Within the ellipse of half-height 2, a coordinate is at most √5.
        return _Function(self._grid.points @ matrix[:-1] + matrix[-1], sizes, 5**0.5 * sizes, 2)

    def _order(self, layer: Layer, order: int, head: int = 0) -> _Function:
        """The MLP's Taylor coefficient of that order in one entry of p, at p = 0."""
        grid, key = self._grid, layer.slopes.tobytes() + layer.shifts.tobytes()
        if key not in self._units:  # A compiled model's layers all have the same ridges.
            self._units = {key: list(silu_derivatives(grid.points @ layer.slopes.T + layer.shifts))}
        writes = layer.writes * layer.gains[:, head, None] ** order
        bias = layer.bias * (order == 0)
        values = self._units[key][order] @ writes / math.factorial(order) + bias

        height = (_STRIP - _RADIUS) / np.abs(layer.slopes).max(initial=1)
        reach = np.abs(layer.slopes).sum(1) * math.hypot(1, height) + np.abs(layer.shifts) + _STRIP
        near = reach @ np.abs(writes) / math.sin(_STRIP) / _RADIUS**order + np.abs(bias)
        error = _ellipse_error(near, height, grid.degree)
        largest = np.abs(values).max(0) + (len(writes) + 16) * np.finfo(float).eps * near
        return _Function(values, grid.supremum(largest, error, grid.d), near, height)

    def _remainder(self, layer: Layer, p_size: Values, mlp_dim: int) -> Values:
        """A bound on what the MLP adds beyond the third order, and on its rounding."""
        moves, spans = np.abs(layer.gains) @ p_size, np.abs(layer.slopes).sum(1)
        sizes = np.maximum(spans + layer.shifts + moves, _SILU_DIP)
        inputs = (self._grid.d + 3) * _SILU_SLOPE * (spans + np.abs(layer.shifts) + moves)
        rounded = self.rounding * (inputs + (mlp_dim + _SILU_ROUNDINGS + 2) * sizes)
        beyond = _SILU_FOURTH_DERIVATIVE * moves**4 / 24
        return (beyond + rounded) @ np.abs(layer.writes) + 2 * self.rounding * np.abs(layer.bias)


def _expanded(weights: Weights, grid: _Grid) -> _Expansion:
    with np.errstate(over="ignore", invalid="ignore"):  # Too coarse a grid bounds nothing.
        return _Expansion(weights, grid)


def _part(function: _Function, columns: slice) -> _Function:
    values, supremum, near, height = function
    return _Function(values[:, columns], supremum[columns], near[columns], height)


def _mixed(function: _Function, shares: Float[np.ndarray, " k"]) -> _Function:
    values, supremum, near, height = function
    sizes = np.abs(shares)[None]
    return _Function(values @ shares[:, None], sizes @ supremum, sizes @ near, height)


def _ellipse_error(bound: Any, height: Any, degree: int) -> Any:
    """How near a polynomial comes to a function that is so bounded in a Bernstein ellipse."""
    radius = height + np.hypot(1, height)
    return 2 * bound * radius**-degree / (radius - 1)


def _declared_error(target: InContextMap, d: int) -> Callable[[int], float] | None:
    """By the degree, how near a polynomial comes to the kernel along any one coordinate."""
    # A subclass may compute another kernel than the one that its parent declares.
    declares = vars(type(target))
    if "third_derivative_bound" in declares:
        bound = (math.pi / 2) ** 3 * target.third_derivative_bound  # type: ignore[attr-defined]
        return lambda degree: bound / (degree**3 - degree)  # Jackson's theorem
    if "strip_bound" in declares:
        heights = np.geomspace(1e-3, 3, 200)
        with np.errstate(over="ignore"):
            bounds = target.strip_bound(heights, d)  # type: ignore[attr-defined]
        finite = np.isfinite(bounds)
        bounds, heights = bounds[finite], heights[finite]
        return lambda degree: float(_ellipse_error(bounds, heights, degree).min(initial=np.inf))
    return None


def _sampled_error(kernel: Kernel, degree: int) -> float:
    """Twice the sum of the Chebyshev coefficients beyond the degree, on the worst of some lines."""
    rng, nodes, d = np.random.default_rng(0), chebyshev_nodes(8 * degree), kernel.d
    others, tails = rng.uniform(-1, 1, (64, d)), []
    for axis in np.repeat(np.arange(d), 1 if d == 1 else 8):
        line = np.tile(rng.uniform(-1, 1, d), (len(nodes), 1))
        line[:, axis] = nodes
        for values in (kernel(line, others), kernel(others, line).T):
            coefficients = np.linalg.norm(dct(values, axis=0), axis=1) / len(nodes)
            tails.append(coefficients[degree + 1 :].sum(0).max())
    return 2 * float(max(tails))
