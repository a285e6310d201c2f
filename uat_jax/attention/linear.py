"""Attention without a softmax, and its use for regression in context."""

import jax.numpy as jnp
from flax import nnx
from jax import Array
from jaxtyping import Float

from ..arrays import divide
from ..errors import ArgumentError
from ..maps import Outputs, Points, Times, resolve_queries
from ..measure import Measure
from . import factored
from .mixer import HeadedMixer, project, queries_and_keys


class LinearAttention(HeadedMixer):
    """x + Σₕ Wₕ ∫ ⟨Qₕx, Kₕy⟩ Vₕy dμ(y), over μ_t if μ has times."""

    analytic = True

    def __init__(
        self, d: int, heads: int = 1, key_dim: int = 1, value_dim: int = 1, *, rngs: nnx.Rngs
    ) -> None:
        self.query, self.key = queries_and_keys(d, heads, key_dim, rngs)
        super().__init__(d, heads, value_dim, rngs=rngs)

    def head_outputs(
        self, mu: Measure, x: Points | None, t: Times | None
    ) -> Float[Array, "m H dv"]:
        x, t = resolve_queries(mu, x, t, self.d)
        mu = mu.rescaled()
        k, v = project(self.key, mu.points), project(self.value, mu.points)
        weights = mu.weights[:, None, None]
        totals = factored.product(project(self.query, x), weights * k, v, mu.times, t)
        if t is None:
            return totals
        masses = factored.product(
            jnp.ones((len(x), 1, 1), weights.dtype), weights, jnp.ones_like(weights), mu.times, t
        )
        return divide(totals, masses)


class LinearRegressor(nnx.Module):
    """One full-rank layer of `LinearAttention` that predicts a token's last d_out coordinates.

    The query's own last coordinate, its label, is set to 0 first.
    """

    def __init__(self, d: int, d_out: int, heads: int = 1, *, rngs: nnx.Rngs) -> None:
        if d < 2 or not 0 < d_out <= d:
            raise ArgumentError(
                "Linear attention needs tokens (a, y) of dimension 2 or more, and at most as many "
                f"outputs, got d = {d} and d_out = {d_out}. Raise the tokens' dimension."
            )
        self.d_out = d_out
        self.attention = LinearAttention(d, heads, d, d, rngs=rngs)

    def __call__(self, mu: Measure, x: Points | None = None, t: Times | None = None) -> Outputs:
        x, t = resolve_queries(mu, x, t)
        return self.attention.displacement(mu, x.at[:, -1].set(0), t)[:, -self.d_out :]
