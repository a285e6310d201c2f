"""Wide and narrow models with a given number of parameters, to compare width with depth.

Example:
    >>> from flax import nnx
    >>> from uat_jax import equal_size
    >>> wide = equal_size.wide(2, 1, parameters=1000, heads=8, rngs=nnx.Rngs(0))
    >>> narrow = equal_size.narrow(2, 1, parameters=1000, depth=4, rngs=nnx.Rngs(0))
    >>> equal_size.count(wide), equal_size.count(narrow)
    (997, 1001)
"""

from collections.abc import Callable

import jax
from flax import nnx

from .errors import ArgumentError
from .layers.wide import WideBlock
from .transformer import MeasureTransformer


def wide(
    d: int, d_out: int, parameters: int, heads: int, *, activation: str = "relu", rngs: nnx.Rngs
) -> WideBlock:
    """One layer of many scalar heads, with the MLP that brings it nearest to `parameters`.

    Args:
        d, d_out, heads, activation, rngs: As for `WideBlock`.
        parameters: The number of weights to aim at.
    """

    def build(mlp_dim: int, rngs: nnx.Rngs) -> WideBlock:
        return WideBlock(d, d_out, heads, mlp_dim=mlp_dim, activation=activation, rngs=rngs)

    return build(_hidden_units(build, parameters), rngs)


def narrow(
    d: int, d_out: int, parameters: int, depth: int, *, activation: str = "relu", rngs: nnx.Rngs
) -> MeasureTransformer:
    """Many layers of the theorems' size, with the MLPs that bring it nearest to `parameters`.

    Args:
        d, d_out, depth, activation, rngs: As for `MeasureTransformer`.
        parameters: The number of weights to aim at.
    """

    def build(mlp_dim: int, rngs: nnx.Rngs) -> MeasureTransformer:
        return MeasureTransformer(
            d, d_out, depth, mlp_dim=mlp_dim, activation=activation, rngs=rngs
        )

    return build(_hidden_units(build, parameters), rngs)


def count(model: nnx.Module) -> int:
    """The number of a model's weights."""
    return sum(leaf.size for leaf in jax.tree.leaves(nnx.state(model)))


def _hidden_units(build: Callable[[int, nnx.Rngs], nnx.Module], parameters: int) -> int:
    def size(mlp_dim: int) -> int:
        return count(nnx.eval_shape(lambda: build(mlp_dim, nnx.Rngs(0))))

    least = size(1)
    if parameters < least:
        raise ArgumentError(
            f"With one hidden unit this model already has {least} parameters, and {parameters} "
            "were asked for. Raise parameters, or take fewer heads or layers."
        )
    return 1 + round((parameters - least) / (size(2) - least))  # Each unit adds as many.
