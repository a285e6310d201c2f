"""Attention with a bias term: Σⱼ a · α(W xⱼ − b), Eq. 21 of Cheng, Lin, Shen and Li.

The formula is reconstructed from a description of the paper. Here W is each head's `value`, and
the matrices `out` take the place of a.
"""

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array
from jaxtyping import Bool, Float

from ..errors import ArgumentError
from ..layers.feedforward import ACTIVATIONS
from ..maps import Points, Times, resolve_queries
from ..measure import Measure
from ..moments import mean
from .mixer import HeadedMixer, PositionalMixer, normal, project
from .patterns import PatternLike, of_layer


class _Biased(HeadedMixer):
    def __init__(
        self, d: int, heads: int, value_dim: int, activation: str, *, rngs: nnx.Rngs
    ) -> None:
        if activation not in ACTIVATIONS:
            raise ArgumentError(
                f"Unknown activation {activation!r}. Choose from {', '.join(ACTIVATIONS)}."
            )
        super().__init__(d, heads, value_dim, rngs=rngs)
        self.bias = normal(rngs, (heads, value_dim), 1)
        self.activation, self.analytic = activation, activation != "relu"

    def terms(self, y: Float[Array, "n d"]) -> Float[Array, "n H dv"]:
        return ACTIVATIONS[self.activation](project(self.value, y) - self.bias[...][None])


class BiasAttention(_Biased):
    """x + Σₕ Wₕ ∫ α(Vₕy − bₕ) dμ(y), over μ_t if μ has times. It takes linear time.

    At a fixed length, Wₕ absorbs the factor between this mean and the paper's sum. It has no keys,
    and takes `key_dim` only to be built like every other mixer.

    Args:
        activation: α, which is "tanh", "silu", "gelu" or "relu".

    Example:
        >>> from flax import nnx
        >>> from uat_jax import Measure
        >>> from uat_jax.attention import BiasAttention
        >>> moves = BiasAttention(d=1, rngs=nnx.Rngs(0)).displacement(Measure([[0.1], [0.7]]))
        >>> print(moves[0] == moves[1])  # Every token gains the same vector.
        [ True]
    """

    def __init__(
        self,
        d: int,
        heads: int = 1,
        key_dim: int = 1,
        value_dim: int = 1,
        *,
        activation: str = "tanh",
        rngs: nnx.Rngs,
    ) -> None:
        super().__init__(d, heads, value_dim, activation, rngs=rngs)

    def head_outputs(
        self, mu: Measure, x: Points | None, t: Times | None
    ) -> Float[Array, "m H dv"]:
        x, t = resolve_queries(mu, x, t, self.d)
        mu = mu.rescaled()
        terms = self.terms(mu.points)
        means = mean(mu.replace(points=terms.reshape(mu.n, -1)), t)
        return jnp.broadcast_to(means.reshape(-1, *terms.shape[1:]), (len(x), *terms.shape[1:]))


class SparseBiasAttention(_Biased, PositionalMixer):
    """xᵢ + Σₕ Wₕ Σⱼ α(Vₕxⱼ − bₕ), over the tokens j that i reads.

    Args:
        pattern, layer: As for `SparseAttention`.
        activation: As for `BiasAttention`.

    Example:
        >>> from flax import nnx
        >>> from uat_jax import Measure
        >>> from uat_jax.attention import SparseBiasAttention
        >>> layer = SparseBiasAttention(d=1, pattern=[[0, 0], [1, 1]], rngs=nnx.Rngs(0))
        >>> layer(Measure([[2.0], [3.0]]))[0].tolist()  # The first token reads none.
        [2.0]
    """

    def __init__(
        self,
        d: int,
        heads: int = 1,
        key_dim: int = 1,
        value_dim: int = 1,
        *,
        pattern: PatternLike,
        activation: str = "tanh",
        layer: int | None = None,
        rngs: nnx.Rngs,
    ) -> None:
        super().__init__(d, heads, value_dim, activation, rngs=rngs)
        self.patterns, self.pattern = of_layer(pattern, layer)
        self.n = self.pattern.n

    @property
    def mask(self) -> Bool[np.ndarray, "n n"]:
        return self.pattern.mask

    def mix(self, mu: Measure) -> Float[Array, "n H dv"]:
        readers, sources = self.pattern.links
        terms = self.terms(mu.points)
        sent = terms[sources]
        if mu.times is not None:
            sent = jnp.where((mu.times[sources] <= mu.times[readers])[:, None, None], sent, 0)
        return jnp.zeros_like(terms).at[readers].add(sent, indices_are_sorted=True)
