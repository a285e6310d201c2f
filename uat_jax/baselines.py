"""Simpler networks, called like a transformer."""

import jax.numpy as jnp
from flax import nnx

from .arrays import require_positive
from .feedforward import MLP
from .maps import Outputs, Points, Times, resolve_queries
from .measure import Measure
from .moments import mean


class ContextFreeMLP(nnx.Module):
    """An MLP of the query alone. Its error is the share of a target that needs the context."""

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
    """ρ(x, ∫ φ dμ_t): mean pooling of learned features (Zaheer et al., arXiv 1703.06114)."""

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
        pooled = mean(mu.replace(points=self.phi(mu.normalized().points)), t)
        pooled = jnp.broadcast_to(pooled, (len(x), pooled.shape[1]))
        return self.rho(jnp.concatenate([x, pooled], axis=1))
