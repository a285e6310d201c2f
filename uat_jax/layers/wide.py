"""One wide layer: the model of Theorem 2.4 of Furuya, de Hoop and Peyré, arXiv 2609.35055."""

import jax.numpy as jnp
from flax import nnx
from jax import Array
from jaxtyping import Float

from ..arrays import require_positive
from ..attention.mixer import normal, project, queries_and_keys
from ..integral import attend
from ..maps import Outputs, Points, Times, resolve_queries
from ..measure import Measure
from .feedforward import MLP


class WideBlock(nnx.Module):
    """One layer of scalar heads, each with a coordinate of its own, and then one MLP.

    The paper lifts a token x to (x, 1, 0, …, 0), and head r writes the r-th of the zeros. Weights
    that could only meet those zeros are left out, so the parameters grow linearly in the heads.
    Its x is (z, i/n): wrap the model in `WithTime` to append the time.

    Args:
        d, d_out: The dimensions of a token and of the output.
        heads: The number of heads, H.
        mlp_dim: The units of the MLP's one hidden layer.
        activation: "relu", as in the paper, or "silu", "gelu" or "tanh".
        rngs: Draws the initial weights.

    Example:
        >>> import jax
        >>> from flax import nnx
        >>> from uat_jax import Measure, WideBlock, WithTime
        >>> model = WithTime(WideBlock(d=2, d_out=1, heads=8, rngs=nnx.Rngs(0)))
        >>> jax.jit(model)(Measure([[0.1], [0.7]], times=[0.5, 1.0])).shape
        (2, 1)
    """

    def __init__(
        self,
        d: int,
        d_out: int,
        heads: int = 8,
        *,
        mlp_dim: int = 32,
        activation: str = "relu",
        rngs: nnx.Rngs,
    ) -> None:
        require_positive(d=d, d_out=d_out, heads=heads, mlp_dim=mlp_dim)
        self.d, self.d_out = d, d_out
        self.query, self.key = queries_and_keys(d + 1, heads, 1, rngs)
        self.value = normal(rngs, (heads, 1, d + 1), d + 1)
        # The MLP's bias stands for the coordinate that is 1.
        self.mlp = MLP((d + heads, mlp_dim, d_out), activation, rngs=rngs)

    def __call__(self, mu: Measure, x: Points | None = None, t: Times | None = None) -> Outputs:
        x, t = resolve_queries(mu, x, t, self.d)
        mu = mu.rescaled()
        k, v = (project(matrix, _with_one(mu.points)) for matrix in (self.key, self.value))
        averages = attend(project(self.query, _with_one(x)), k, v, mu.weights, t, mu.times)
        return self.mlp(jnp.concatenate([x, averages[..., 0]], 1))


def _with_one(x: Float[Array, "m d"]) -> Float[Array, "m d+1"]:
    return jnp.pad(x, ((0, 0), (0, 1)), constant_values=1)
