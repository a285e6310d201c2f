"""What the targets share."""

from abc import ABC, abstractmethod

from jax import Array
from jaxtyping import Float

from ..maps import Outputs, Points, Times, causal
from ..measure import Measure


class Target(ABC):
    """A map defined on unmasked contexts, and through μ_t on masked ones.

    Attributes:
        breaks, linear_time: As in `uat_jax.capabilities.Capabilities`.
    """

    breaks: tuple[str, ...] = ()
    linear_time: bool = False

    @abstractmethod
    def unmasked(self, mu: Measure, x: Float[Array, "m d"]) -> Outputs:
        """Λ(μ, x), where μ has no times and weights that sum to 1."""

    def __call__(self, mu: Measure, x: Points | None = None, t: Times | None = None) -> Outputs:
        return causal(self.unmasked)(mu, x, t)
