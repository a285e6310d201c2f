"""Least squares by modified Gram–Schmidt, on columns of any scale and rank, under jit and vmap.

Each column is compared with its own rounding error. A threshold relative to the largest singular
value would drop a small column, and keep the rounding of one that was centred from far away.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float, Int

from ..arrays import einsum


class Regression(NamedTuple):
    """The p columns and the labels, each fitted by the columns that are the `pivots` so far.

    Attributes:
        residuals: What is left of the columns, and then of the labels. A pivot stays as it was
            when it was taken, so the pivots' residuals are orthogonal.
        combinations: The coefficients of the columns in each residual.
        scales: What each column was divided by, to keep its squares in range.
        noise: For each column, the norm below which it is rounding.
    """

    residuals: Float[Array, "n p+o"]
    combinations: Float[Array, "p p+o"]
    pivots: Bool[Array, " p"]
    scales: Float[Array, " p"]
    noise: Float[Array, " p"]

    @classmethod
    def of(
        cls, x: Float[Array, "n p"], y: Float[Array, "n o"], rounding: Float[Array, " p"]
    ) -> "Regression":
        """The start, with no pivots. `rounding` bounds the norm of each column's error."""
        p, eps = x.shape[1], float(jnp.finfo(x.dtype).eps)
        largest = jax.lax.stop_gradient(jnp.abs(x).max(0))
        scales = jnp.where(largest > 0, largest, 1)
        x = x / scales[None]
        # The arithmetic adds errors of its own. None grows with n, so padding changes no rank.
        noise = p**0.5 * rounding + 10 * p * eps * scales * jnp.linalg.norm(x, axis=0)
        combinations = jnp.eye(p, p + y.shape[1], dtype=x.dtype) / scales[:, None]
        residuals, pivots = jnp.concatenate([x, y], 1), jnp.zeros(p, bool)
        return cls(residuals, combinations, pivots, scales, jax.lax.stop_gradient(noise))

    @property
    def coefficients(self) -> Float[Array, "p o"]:
        """The labels' fit by the pivots, with 0 for the other columns."""
        return -self.combinations[:, len(self.pivots) :]

    @property
    def squares(self) -> Float[Array, " p"]:
        return (self.residuals[:, : len(self.pivots)] ** 2).sum(0)

    @property
    def independent(self) -> Bool[Array, " p"]:
        """The other columns of which the pivots leave more than rounding."""
        errors = self.noise[:, None] * self.combinations[:, : len(self.pivots)]
        return ~self.pivots & (self.squares > (errors**2).sum(0))

    def pivot(self, column: Int[Array, ""], others: Bool[Array, " p"]) -> "Regression":
        """Takes the column's direction out of the `others` and the labels."""
        chosen = jnp.arange(self.residuals.shape[1]) == column
        direction, combination = (
            jnp.where(chosen[None], a, 0).sum(1, keepdims=True) for a in self[:2]
        )
        square = (direction**2).sum()
        moves = jnp.pad(others, (0, len(chosen) - len(others)), constant_values=True) & ~chosen
        residuals, combinations = self[:2]
        for _ in range(2):  # The second pass removes the rounding of the first one's long sums.
            shares = (direction * residuals).sum(0) / jnp.where(square > 0, square, 1)
            shares = jnp.where(moves, shares, 0)[None]
            residuals = residuals - direction * shares
            combinations = combinations - combination * shares
        pivots = self.pivots | chosen[: len(others)]
        return self._replace(residuals=residuals, combinations=combinations, pivots=pivots)

    def on(self, allowed: Bool[Array, " p"]) -> "Regression":
        """Takes pivots among the allowed columns, until the rest of them are dependent."""

        def advance(_: Array, fit: Regression) -> Regression:
            # The largest goes first, and a column is left alone once it is dependent. So a large
            # column's rounding is never fitted by a small column, with a huge coefficient.
            candidates = allowed & fit.independent
            sizes = jnp.sqrt(jax.lax.stop_gradient(fit.squares)) * fit.scales
            largest = jnp.where(candidates, sizes, -1).argmax()
            return fit.pivot(jnp.where(candidates.any(), largest, -1), candidates)

        return jax.lax.fori_loop(0, min(len(self.residuals), len(allowed)), advance, self)


def least_norm(start: Regression) -> Float[Array, "p o"]:
    """The coefficients of least norm among those that fit the labels best."""
    p = len(start.pivots)
    fit = start.on(jnp.ones(p, bool))
    # Each dependent column gives a combination that is 0 on the data. Project those out.
    null = jnp.where(fit.pivots[None], 0, fit.combinations[:, :p] * fit.scales[None])
    gram = einsum("pi,pj->ij", null, null) + jnp.diag(fit.pivots.astype(null.dtype))
    along = jnp.linalg.solve(gram, einsum("pi,po->io", null, fit.coefficients))
    return fit.coefficients - einsum("pi,io->po", null, along)
