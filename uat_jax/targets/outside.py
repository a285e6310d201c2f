"""Targets outside the theorems. Each names the laws that it `breaks`, and so has a floor."""

from dataclasses import dataclass

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from ..arrays import require_positive
from ..errors import ArgumentError
from ..maps import Outputs, Points, Times, resolve_queries
from ..measure import Measure
from ..moments import mean
from .base import Target


@dataclass(frozen=True)
class TokenCount(Target):
    """The number of visible atoms that have mass, divided by `scale`."""

    scale: float = 32
    breaks = ("splitting",)

    def __post_init__(self) -> None:
        require_positive(scale=self.scale)

    def unmasked(self, mu: Measure, x: Float[Array, "m d"]) -> Outputs:
        return jnp.full((len(x), 1), (mu.weights > 0).sum() / self.scale, x.dtype)


@dataclass(frozen=True)
class MeanTime:
    """The mean time of μ_t. It is causal and identifiable, and still out of reach."""

    breaks = ("clock",)
    linear_time = True

    def __call__(self, mu: Measure, x: Points | None = None, t: Times | None = None) -> Outputs:
        x, t = resolve_queries(mu, x, t)
        if mu.times is None:
            raise ArgumentError("The mean time needs a context with times: set masked=true.")
        return mean(mu.replace(points=mu.times[:, None].astype(x.dtype)), t)


@dataclass(frozen=True)
class LookAhead:
    """x − mean μ, where the mean is over the whole context, its future included."""

    breaks = ("future",)
    linear_time = True

    def __call__(self, mu: Measure, x: Points | None = None, t: Times | None = None) -> Outputs:
        return resolve_queries(mu, x, t)[0] - mean(mu, None)


@dataclass(frozen=True)
class Split:
    """x + 1 and x − 1 in turn. Two tokens at 0 make it send δ₀ to ½(δ₋₁ + δ₁)."""

    breaks = ("queries",)
    linear_time = True

    def __call__(self, mu: Measure, x: Points | None = None, t: Times | None = None) -> Outputs:
        x = resolve_queries(mu, x, t)[0]
        return x + (1 - 2 * (jnp.arange(len(x))[:, None] % 2)).astype(x.dtype)
