"""Simpler networks, called like a transformer."""

from typing import Literal

import jax.numpy as jnp
from flax import nnx

from .arrays import require_positive
from .errors import ArgumentError
from .layers.feedforward import MLP
from .layers.pooling import POOLINGS
from .maps import Outputs, Points, Times, resolve_queries
from .measure import Measure
from .moments import mean


class ContextFreeMLP(nnx.Module):
    """An MLP of the query alone. Its error is the share of a target that needs the context.

    Args:
        d, d_out: The dimensions of a token and of the output.
        hidden_dim, hidden_layers: The width and the number of the hidden layers.
        activation: "silu", "relu", "gelu" or "tanh".
        rngs: Draws the initial weights.

    Example:
        >>> from flax import nnx
        >>> from uat_jax import ContextFreeMLP, Measure
        >>> model = ContextFreeMLP(1, 1, rngs=nnx.Rngs(0))
        >>> first, second = Measure([[-1.0]]), Measure([[1.0]])
        >>> print(model(first, [[0.5]]) == model(second, [[0.5]]))  # The context is ignored.
        [[ True]]
    """

    def __init__(
        self,
        d: int,
        d_out: int,
        *,
        hidden_dim: int = 32,
        hidden_layers: int = 2,
        activation: str = "silu",
        rngs: nnx.Rngs,
    ) -> None:
        require_positive(d=d, d_out=d_out, hidden_dim=hidden_dim, hidden_layers=hidden_layers)
        self.d = d
        self.mlp = MLP([d, *[hidden_dim] * hidden_layers, d_out], activation, rngs=rngs)

    def __call__(self, mu: Measure, x: Points | None = None, t: Times | None = None) -> Outputs:
        return self.mlp(resolve_queries(mu, x, t, self.d)[0])


class DeepSets(nnx.Module):
    """ρ(x, ∫ φ dμ_t): mean pooling of learned features (Zaheer et al., arXiv 1703.06114).

    Args:
        d, d_out: The dimensions of a token and of the output.
        hidden_dim, hidden_layers: The width and the number of the hidden layers of φ and of ρ.
        activation: "silu", "relu", "gelu" or "tanh".
        rngs: Draws the initial weights.

    Example:
        >>> import jax.numpy as jnp
        >>> from flax import nnx
        >>> from uat_jax import DeepSets, Measure
        >>> model = DeepSets(1, 1, rngs=nnx.Rngs(0))
        >>> repeated = Measure([[0.0], [1.0], [1.0]])
        >>> weighted = Measure([[0.0], [1.0]], weights=[1, 2])
        >>> print(jnp.allclose(model(repeated, [[0.5]]), model(weighted, [[0.5]]), atol=1e-6))
        True
    """

    def __init__(
        self,
        d: int,
        d_out: int,
        *,
        hidden_dim: int = 32,
        hidden_layers: int = 2,
        activation: str = "silu",
        rngs: nnx.Rngs,
    ) -> None:
        require_positive(d=d, d_out=d_out, hidden_dim=hidden_dim, hidden_layers=hidden_layers)
        hidden = [hidden_dim] * hidden_layers
        self.d = d
        self.phi = MLP([d, *hidden], activation, rngs=rngs)
        self.rho = MLP([d + hidden_dim, *hidden, d_out], activation, rngs=rngs)

    def __call__(self, mu: Measure, x: Points | None = None, t: Times | None = None) -> Outputs:
        x, t = resolve_queries(mu, x, t, self.d)
        pooled = mean(mu.replace(points=self.phi(mu.rescaled().points)), t)
        pooled = jnp.broadcast_to(pooled, (len(x), pooled.shape[1]))
        return self.rho(jnp.concatenate([x, pooled], axis=1))


class PooledMLP(nnx.Module):
    """ρ(pool φ♯μ_t), whatever the query: the baselines of Lee et al. (arXiv 1810.00825).

    φ has `hidden_layers` hidden layers and ρ has one. The sum counts atoms, so it changes when one
    is split. The maximum obeys every law, and is not continuous in μ.

    Args:
        d, d_out: The dimensions of a token and of the output.
        pooling: "mean", "sum" or "max".
        hidden_dim, hidden_layers: The width and the number of the hidden layers of φ.
        activation: "silu", "relu", "gelu" or "tanh".
        rngs: Draws the initial weights.

    Example:
        >>> import jax.numpy as jnp
        >>> from flax import nnx
        >>> from uat_jax import Measure, PooledMLP
        >>> model = PooledMLP(1, 1, pooling="max", rngs=nnx.Rngs(0))
        >>> even, uneven = Measure([[0.0], [1.0]]), Measure([[0.0], [1.0]], weights=[1, 1000])
        >>> print(jnp.allclose(model(even), model(uneven)))  # The maximum sees only the support.
        True
    """

    def __init__(
        self,
        d: int,
        d_out: int,
        *,
        pooling: Literal["mean", "sum", "max"],
        hidden_dim: int = 64,
        hidden_layers: int = 3,
        activation: str = "relu",
        rngs: nnx.Rngs,
    ) -> None:
        require_positive(d=d, d_out=d_out, hidden_dim=hidden_dim, hidden_layers=hidden_layers)
        if pooling not in POOLINGS:
            raise ArgumentError(f"Unknown pooling {pooling!r}. Choose from {', '.join(POOLINGS)}.")
        self.d, self.pooling = d, pooling
        self.phi = MLP([d, *[hidden_dim] * (hidden_layers + 1)], activation, rngs=rngs)
        self.rho = MLP([hidden_dim, hidden_dim, d_out], activation, rngs=rngs)

    @property
    def breaks(self) -> tuple[str, ...]:
        """The names in `laws.LAWS` that the pooling breaks by design."""
        return ("splitting",) if self.pooling == "sum" else ()

    def __call__(self, mu: Measure, x: Points | None = None, t: Times | None = None) -> Outputs:
        x, t = resolve_queries(mu, x, t, self.d)
        features = mu.replace(points=self.phi(mu.rescaled().points))
        y = self.rho(POOLINGS[self.pooling](features, t))
        return jnp.broadcast_to(y, (len(x), y.shape[1]))
