"""Targets that read the context convolved with a Gaussian."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from ..arrays import einsum, require_positive
from ..maps import Outputs
from ..measure import Measure
from .base import Target


@dataclass(frozen=True)
class SmoothedCDF(Target):
    """∫ Φ((x − y) / bandwidth) dμ(y) per coordinate: the marginal CDFs of μ ∗ N(0, bandwidth²)."""

    bandwidth: float = 0.25

    def __post_init__(self) -> None:
        require_positive(bandwidth=self.bandwidth)

    def unmasked(self, mu: Measure, x: Float[Array, "m d"]) -> Outputs:
        steps = jax.scipy.special.ndtr((x[:, None] - mu.points[None]) / self.bandwidth)
        return einsum("mnd,n->md", steps, mu.weights)


@dataclass(frozen=True)
class Score(Target):
    """∇ log (μ ∗ N(0, bandwidth² I))(x), the score that a diffusion model learns."""

    bandwidth: float = 0.5

    def __post_init__(self) -> None:
        require_positive(bandwidth=self.bandwidth)

    def unmasked(self, mu: Measure, x: Float[Array, "m d"]) -> Outputs:
        offsets = mu.points[None] - x[:, None]
        present = mu.weights[None] > 0
        logits = jnp.log(jnp.where(present, mu.weights[None], 1))
        logits -= (offsets**2).sum(-1) / (2 * self.bandwidth**2)
        posterior = jax.nn.softmax(logits, where=present)
        return einsum("mn,mnd->md", posterior, offsets) / self.bandwidth**2
