"""Contexts as measures: weighted atoms, with times if the context is masked."""

from collections.abc import Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike, DTypeLike
from jaxtyping import Bool, Float, Real

from .arrays import as_float, as_times, as_weights, concrete, divide, underflows
from .errors import ArgumentError

_FIELDS = ("points", "weights", "times")


@jax.tree_util.register_pytree_with_keys_class
class Measure:
    """The probability measure proportional to Σᵢ weights[i] · δ(points[i]).

    Args:
        points: The atoms, [n, d]. Leading axes make a batch, to be used under `jax.vmap`.
        weights: Non-negative masses, [n], with any sum; uniform by default. An atom of weight 0
            is padding, and changes nothing. A weight that is too small for the points' precision
            is refused, unless it is negligible to every query that sees it.
        times: The atoms' times, [n], in any order and possibly tied. Maps are masked exactly when
            there are times.

    Example:
        >>> from uat_jax import Measure
        >>> mu = Measure([[0.1], [0.7], [-0.4]], weights=[1, 1, 2], times=[0, 1, 2])
        >>> mu.n, mu.d
        (3, 1)
        >>> mu.probabilities.tolist()
        [0.25, 0.25, 0.5]
        >>> mu.until(1).probabilities.tolist()
        [0.5, 0.5, 0.0]
    """

    points: Float[Array, "*batch n d"]
    weights: Float[Array, "*batch n"]
    times: Real[Array, "*batch n"] | None

    def __init__(
        self,
        points: Float[ArrayLike, "*batch n d"],
        weights: Float[ArrayLike, "*batch n"] | None = None,
        times: Real[ArrayLike, "*batch n"] | None = None,
    ) -> None:
        self.points = as_float(points)
        if self.points.ndim < 2 or 0 in self.points.shape:
            raise ArgumentError(
                f"points must have the shape [n, d] with n, d >= 1, got {self.points.shape}. "
                "For numbers on a line, pass points[:, None]."
            )
        if (host := concrete(points)) is not None and not np.isfinite(host).all():
            raise ArgumentError(
                f"points{np.argwhere(~np.isfinite(host))[0].tolist()} is not finite. "
                "To pad a context, use any finite point with a weight of 0."
            )
        shape = self.points.shape[:-1]
        dtype = jnp.promote_types(self.points.dtype, jnp.float32)
        self.weights = (
            jnp.full(shape, 1 / self.n, dtype) if weights is None else as_weights(weights, dtype)
        )
        self.times = None if times is None else as_times(times)[0]
        for name, array in (("weights", self.weights), ("times", self.times)):
            if array is not None and array.shape != shape:
                raise ArgumentError(
                    f"{name} must have one entry per atom, the shape {shape}, got {array.shape}."
                )
        if weights is not None and (host := concrete(weights)) is not None:
            kept = _keeps_visible_mass(host, dtype, self.times)
            if isinstance(kept, jax.core.Tracer):
                # Traced times cannot be refused, so they give NaN and not a plausible number.
                self.points = jnp.where(kept[..., None, None], self.points, jnp.nan)
            elif not kept.all():
                raise _lost_mass(dtype)

    @property
    def n(self) -> int:
        """The number of atoms, padding included."""
        return self.points.shape[-2]

    @property
    def d(self) -> int:
        """The dimension of the atoms."""
        return self.points.shape[-1]

    @property
    def probabilities(self) -> Float[Array, "*batch n"]:
        """The weights divided by their sum; all 0 if there is no mass."""
        weights = jnp.where(self.weights > 0, self.weights, 0)
        # Dividing by the largest first keeps the sum, and its square in gradients, in range.
        weights = divide(weights, jax.lax.stop_gradient(weights.max(-1, keepdims=True)))
        return divide(weights, weights.sum(-1, keepdims=True))

    def replace(self, **fields: Array | None) -> Self:
        """A copy with other `points`, `weights` or `times`, which are not checked."""
        if unknown := set(fields) - set(_FIELDS):
            raise TypeError(f"A Measure has points, weights and times, but no {unknown.pop()}.")
        return self.tree_unflatten(None, [fields.get(f, getattr(self, f)) for f in _FIELDS])

    def normalized(self) -> Self:
        """The same measure with weights that sum to 1, and its padding moved to the origin.

        Integrals against the result are plain weighted sums: no 0 · ∞ can arise in them.
        Concrete weights are refused if the division rounds away what an early query sees.
        """
        weights, times = concrete(self.weights), concrete(self.times)
        if self.times is not None and weights is not None and times is not None:
            weights = weights.astype(np.float64)
            total = weights.sum(-1, keepdims=True)
            shares = weights / np.where(total > 0, total, 1)
            if not _keeps_visible_mass(shares, self.weights.dtype, times).all():
                raise _lost_mass(self.weights.dtype)
        return self._normalized()

    def rescaled(self) -> Self:
        """`normalized` for maps that read only the weights' ratios. It loses no early mass.

        Where the first mass is a vanishing share of the whole, the weights do not sum to 1: the
        first and the largest are put equally far below and above 1.
        """
        mu = self._normalized()
        if self.times is None:
            return mu
        present = self.weights > 0
        weights = jnp.where(present, self.weights, 0)
        start = jnp.where(present, self.times, self.times.max()).min(-1, keepdims=True)
        first = jnp.where(self.times == start, weights, 0).max(-1, keepdims=True)
        first, largest = jax.lax.stop_gradient((first, weights.max(-1, keepdims=True)))
        vanishing = first < largest * float(jnp.finfo(mu.weights.dtype).tiny) ** 0.5
        middle = jnp.where(vanishing, jnp.exp((jnp.log(first) + jnp.log(largest)) / 2), 1)
        return mu.replace(weights=jnp.where(vanishing, weights / middle, mu.weights))

    def _normalized(self) -> Self:
        points = jnp.where(self.weights[..., None] > 0, self.points, 0)
        return self.replace(points=points, weights=self.probabilities)

    def until(self, t: Real[ArrayLike, ""]) -> Self:
        """The masked measure μ_t (Eq. 19): the atoms up to and at time t, normalised.

        Later atoms become padding. `.spatial()` of the result is what an unmasked map takes.
        """
        if self.times is None:
            raise ArgumentError(
                "This measure has no times. Build it as Measure(points, times=...)."
            )
        times, t = as_times(self.times, t)
        return self.replace(weights=jnp.where(times <= t, self.weights, 0))._normalized()

    def spatial(self) -> Self:
        """The marginal in space: the same atoms without their times."""
        return self.replace(times=None)

    def padded(self, n: int) -> Self:
        """The same measure with n atoms, the new ones of weight 0."""
        if n < self.n:
            raise ArgumentError(f"Cannot pad {self.n} atoms to {n}: pass n >= {self.n}.")
        width = [(0, 0)] * (self.weights.ndim - 1) + [(0, n - self.n)]
        return self.replace(
            points=jnp.pad(self.points, [*width, (0, 0)]),
            weights=jnp.pad(self.weights, width),
            times=None if self.times is None else jnp.pad(self.times, width, mode="edge"),
        )

    def __repr__(self) -> str:
        return f"Measure(points={self.points!r}, weights={self.weights!r}, times={self.times!r})"

    def tree_flatten_with_keys(self) -> tuple[list[tuple[Any, Any]], None]:
        return [(jax.tree_util.GetAttrKey(f), getattr(self, f)) for f in _FIELDS], None

    @classmethod
    def tree_unflatten(cls, _: None, leaves: Sequence[Any]) -> Self:
        # Gradients and vmap's axes come through here too, so nothing may be checked.
        mu = object.__new__(cls)
        mu.points, mu.weights, mu.times = leaves
        return mu


def _keeps_visible_mass(
    weights: Float[np.ndarray, "*batch n"], dtype: DTypeLike, times: Array | np.ndarray | None
) -> Bool[np.ndarray | Array, "*batch"]:
    """Whether the weights that underflow in `dtype` are negligible to every query.

    They are if an atom that outweighs them all beyond rounding comes no later than any of them.
    """
    lost = underflows(weights, dtype)
    if not lost.any():
        return np.ones(weights.shape[:-1], bool)
    largest_lost = np.where(lost, weights, 0).max(-1, keepdims=True).astype(np.float64)
    heavy = weights > largest_lost / float(jnp.finfo(dtype).eps)
    kept = heavy.any(-1) | ~lost.any(-1)
    if times is None:
        return kept
    xp: Any = jnp if isinstance(times, jax.core.Tracer) else np
    order = xp.asarray(times)
    first_heavy, first_lost = (xp.where(m, order, order.max()).min(-1) for m in (heavy, lost))
    return kept & (first_heavy <= first_lost)


def _lost_mass(dtype: DTypeLike) -> ArgumentError:
    return ArgumentError(
        f"Some weights round to 0 in {np.dtype(dtype)}, and a query sees little or no other mass. "
        f"Keep them, and their shares of the sum, above {jnp.finfo(dtype).tiny:.0e}: rescale them, "
        "set the smallest to 0 to leave those atoms out, or use float64 under jax_enable_x64."
    )


def stack(measures: Sequence[Measure]) -> Measure:
    """A batch of measures for `jax.vmap`, each padded to the size of the largest.

    Args:
        measures: One or more measures of one dimension, all with times or all without.

    Returns:
        A measure whose arrays have a leading axis, with one entry for each of the measures.

    Example:
        >>> from uat_jax import Measure, stack
        >>> batch = stack([Measure([[1.0]]), Measure([[2.0], [4.0]])])
        >>> batch.points.shape
        (2, 2, 1)
        >>> batch.weights.tolist()
        [[1.0, 0.0], [0.5, 0.5]]
    """
    if len({(mu.d, mu.times is None) for mu in measures}) != 1:
        raise ArgumentError("Stack one or more measures of one dimension, all with times or none.")
    padded = [mu.padded(max(mu.n for mu in measures)) for mu in measures]
    times = [mu.times for mu in padded if mu.times is not None]
    return padded[0].replace(
        points=jnp.stack([mu.points for mu in padded]),
        weights=jnp.stack([mu.weights for mu in padded]),
        times=jnp.stack(as_times(*times)) if times else None,
    )
