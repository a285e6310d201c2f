"""A transformer as the target."""

from dataclasses import dataclass

import jax
from flax import nnx
from jax import Array
from jaxtyping import Float

from ..arrays import require_positive
from ..maps import Outputs
from ..measure import Measure
from ..transformer import MeasureTransformer
from .base import Target


@dataclass(frozen=True)
class RandomTransformer(Target):
    """A frozen theorem-size transformer from ℝ^d to ℝ^d, whose weights the seed fixes.

    `gain` multiplies the queries and the output of each attention layer: at a gain of 1, a
    random transformer hardly reads its context. The causal version is the unmasked network on
    μ_t, which from depth 2 on is not the same network with masks.
    """

    depth: int = 2
    gain: float = 3.0
    seed: int = 0

    def __post_init__(self) -> None:
        require_positive(depth=self.depth, gain=self.gain)

    def network(self, d: int) -> MeasureTransformer:
        """The frozen network for tokens of dimension d."""
        # Draw the weights at once even under jit, since compiling the generator takes seconds.
        with jax.ensure_compile_time_eval():
            model = MeasureTransformer(d, d, self.depth, rngs=nnx.Rngs(self.seed))
            for block in model.blocks:
                for matrix in (block.attention.query, block.attention.out):
                    matrix[...] = self.gain * matrix[...]
        return model

    def unmasked(self, mu: Measure, x: Float[Array, "m d"]) -> Outputs:
        return self.network(mu.d)(mu, x)
