"""A mixture-of-experts feed-forward layer."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from flax import nnx
from jax import Array
from jaxtyping import Float

from ..arrays import einsum, require_positive
from ..errors import ArgumentError
from .feedforward import MLP, Affine


class MixtureOfExperts(nnx.Module):
    """x ↦ Σₑ softmax(gate(x))ₑ · MLPₑ(x). Every expert is evaluated at every token.

    Args:
        sizes, activation: Those of each `MLP`.
        experts: How many there are.
        active: How many of the largest gates a token keeps; all by default. Fewer make the layer
            discontinuous. The kept gates are not renormalised, so that even one gets a gradient.
    """

    def __init__(
        self,
        sizes: Sequence[int],
        activation: str,
        experts: int,
        active: int | None = None,
        *,
        rngs: nnx.Rngs,
    ) -> None:
        self.active = experts if active is None else active
        require_positive(experts=experts, active_experts=self.active)
        if self.active > experts:
            raise ArgumentError(f"At most all {experts} experts can be active, got {active}.")
        self.experts = nnx.List([MLP(sizes, activation, rngs=rngs) for _ in range(experts)])
        self.gate = Affine(sizes[0], experts, rngs=rngs)

    def __call__(self, x: Float[Array, "m d_in"]) -> Float[Array, "m d_out"]:
        gates = jax.nn.softmax(self.gate(x))
        if self.active < len(self.experts):
            kept = jax.lax.top_k(gates, self.active)[1]
            gates *= jax.nn.one_hot(kept, len(self.experts), dtype=gates.dtype).sum(1)
        return einsum("me,emo->mo", gates, jnp.stack([expert(x) for expert in self.experts]))
