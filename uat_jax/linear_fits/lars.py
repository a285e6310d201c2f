"""The Lasso by least-angle regression (Efron et al., arXiv math/0406456), under jit and vmap.

While the signs s of the coefficients stay the same, these are the least-squares fit by the active
columns X, less penalty · (XᵀX)⁻¹ s. Each kink is found from that formula, and not by a step from
the last one, whose penalty may be many orders of magnitude larger.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float, Int

from ..arrays import einsum
from .gram_schmidt import Regression

# The path usually has little more than one kink for each coordinate.
_MOST_KINKS_PER_COORDINATE = 20


def lasso(start: Regression, penalty: float) -> Float[Array, " p"]:
    """The w that minimises ½ ‖y − Xw‖² + penalty · ‖w‖₁, for one column of labels y."""
    signs = _signs(jax.lax.stop_gradient(start), penalty)
    fit = start.on(signs != 0)
    return fit.coefficients[:, 0] - penalty * _shrinkage(fit, signs)


def _shrinkage(fit: Regression, signs: Float[Array, " p"]) -> Float[Array, " p"]:
    """(XᵀX)⁻¹ s on the pivots, and 0 elsewhere."""
    basis = jnp.where(fit.pivots[None], fit.combinations[:, :-1], 0)
    along = einsum("p,pk->k", signs, basis) / jnp.where(fit.pivots, fit.squares, 1)
    return einsum("pk,k->p", basis, along)


class _Path(NamedTuple):
    """The signs after some kinks, at each of which a coefficient leaves 0 or returns to it."""

    fit: Regression
    signs: Float[Array, " p"]
    kinks: Int[Array, ""]
    has_ended: Bool[Array, ""]


def _next_kinks(fit: Regression, signs: Float[Array, " p"]) -> Float[Array, "3 p"]:
    """The penalties at which each coordinate would take the sign −1, 0 and 1. 0 means never."""
    # An inactive column's correlation with the residual is `correlations` + penalty · `slopes`.
    correlations = fit.scales * (fit.residuals[:, :-1] * fit.residuals[:, -1:]).sum(0)
    slopes = -fit.scales * einsum("p,pk->k", signs, fit.combinations[:, :-1])

    def entry(sign: int) -> Float[Array, " p"]:
        gain = 1 - sign * slopes
        return jnp.where(fit.independent & (gain > 0), sign * correlations / gain, 0)

    shrinkage = _shrinkage(fit, signs)
    exits = jnp.where(signs * shrinkage < 0, fit.coefficients[:, 0] / shrinkage, 0)
    return jnp.stack([entry(-1), exits, entry(1)])


def _signs(start: Regression, penalty: float) -> Float[Array, " p"]:
    """Lowers the penalty from where all coefficients are 0. Gives NaN if the path does not end."""

    def pending(path: _Path) -> Bool[Array, " p"]:
        return (path.signs != 0) & ~path.fit.pivots

    def past_next_kink(path: _Path) -> _Path:
        kinks = _next_kinks(path.fit, path.signs)
        row, coordinate = jnp.unravel_index(kinks.argmax(), kinks.shape)
        has_ended = ~(kinks.max() > penalty)
        changes = (jnp.arange(len(path.signs)) == coordinate) & ~has_ended
        signs = jnp.where(changes, row.astype(path.signs.dtype) - 1, path.signs)
        # A pivot cannot be undone, so after an exit the active columns are taken again.
        fit = jax.tree.map(lambda a, b: jnp.where(row == 1, a, b), start, path.fit)
        return _Path(fit, signs, path.kinks + 1, has_ended)

    def advance(path: _Path) -> _Path:
        # One pivot a turn, since under vmap an inner loop would wait for the slowest context.
        column = jnp.where(pending(path).any(), pending(path).argmax(), -1)
        path = path._replace(fit=path.fit.pivot(column, ~path.fit.pivots))
        return jax.lax.cond(pending(path).any(), lambda path: path, past_next_kink, path)

    def goes_on(path: _Path) -> Bool[Array, ""]:
        return ~path.has_ended & (path.kinks < _MOST_KINKS_PER_COORDINATE * len(path.signs))

    first = _Path(start, jnp.zeros_like(start.scales), jnp.array(0), jnp.array(False))
    end = jax.lax.while_loop(goes_on, advance, first)
    return jnp.where(end.has_ended, end.signs, jnp.nan)
