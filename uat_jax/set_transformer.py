"""The Set Transformer (Lee et al., arXiv 1810.00825), with Γ as its attention."""

import jax
import jax.numpy as jnp
from flax import nnx

from .arrays import initial_weights, require_positive
from .attention import MeasureAttention
from .errors import ArgumentError
from .integral import Sharded
from .layers.feedforward import Affine
from .maps import Outputs, Points, Times, push_forward, resolve_queries
from .measure import Measure


class SetBlock(nnx.Module):
    """F ⋄ Γ with F = Id + ReLU ∘ affine: their SAB at the atoms, and their PMA at a seed."""

    def __init__(self, width: int, heads: int, method: str | Sharded, *, rngs: nnx.Rngs) -> None:
        size = width // heads
        self.attention = MeasureAttention(width, heads, size, size, method=method, rngs=rngs)
        self.affine = Affine(width, width, rngs=rngs)

    def __call__(self, mu: Measure, x: Points | None = None, t: Times | None = None) -> Outputs:
        y = self.attention(mu, x, t)
        return y + jax.nn.relu(self.affine(y))


class SetTransformer(nnx.Module):
    """An affine lift, `depth` blocks, attention pooling, and an affine read-out.

    Pooling is one more block, asked at a learned query, the seed. With times, the seed is asked at
    each query's time, and so pools μ_t.

    Args:
        d, d_out: The dimensions of a token and of the output.
        depth: The number of blocks before the pooling.
        width: The dimension of the tokens between the blocks, which the heads share out.
        heads: The number of heads of each block.
        reads_query: Whether to add the lifted query to the seed. The published network does not,
            and is a function of the context alone.
        method: The method of `attend`.
        rngs: Draws the initial weights.

    Example:
        >>> import jax
        >>> from flax import nnx
        >>> from uat_jax import Measure, SetTransformer
        >>> model = SetTransformer(1, 3, depth=1, width=8, heads=2, rngs=nnx.Rngs(0))
        >>> y = jax.jit(model)(Measure([[0.1], [0.7]]))
        >>> y.shape
        (2, 3)
        >>> print((y[0] == y[1]).all())  # Every query gets the same answer.
        True
    """

    def __init__(
        self,
        d: int,
        d_out: int,
        depth: int = 2,
        *,
        width: int = 64,
        heads: int = 4,
        reads_query: bool = False,
        method: str | Sharded = "auto",
        rngs: nnx.Rngs,
    ) -> None:
        require_positive(d=d, d_out=d_out, depth=depth, width=width, heads=heads)
        if width % heads:
            raise ArgumentError(
                f"{heads} heads cannot share a width of {width}. Make it a multiple of {heads}."
            )
        self.d, self.d_out, self.reads_query = d, d_out, reads_query
        self.lift = Affine(d, width, rngs=rngs)
        self.blocks = nnx.List([SetBlock(width, heads, method, rngs=rngs) for _ in range(depth)])
        self.seed = nnx.Param(initial_weights(rngs.params(), (1, width), width))
        self.pooling = SetBlock(width, heads, method, rngs=rngs)
        self.readout = Affine(width, d_out, rngs=rngs)

    def __call__(self, mu: Measure, x: Points | None = None, t: Times | None = None) -> Outputs:
        x, t = resolve_queries(mu, x, t, self.d)
        mu = mu.replace(points=self.lift(mu.rescaled().points))
        for block in self.blocks:
            mu = push_forward(block, mu)
        seeds = self.seed[...]
        if self.reads_query:
            seeds = seeds + self.lift(x)
        elif t is not None:  # Without times, one answer serves every query.
            seeds = jnp.broadcast_to(seeds, (len(x), seeds.shape[1]))
        return jnp.broadcast_to(self.readout(self.pooling(mu, seeds, t)), (len(x), self.d_out))
