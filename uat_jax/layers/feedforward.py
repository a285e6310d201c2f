"""Token-wise networks."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import jax
from flax import nnx
from jax import Array
from jaxtyping import Float

from ..arrays import default_float, einsum, initial_weights
from ..errors import ArgumentError

ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "silu": jax.nn.silu,
    "relu": jax.nn.relu,
    "gelu": jax.nn.gelu,
    "tanh": jax.nn.tanh,
}


class Affine(nnx.Module):
    """x ↦ x · kernel + bias, in JAX's default float type and at full precision."""

    def __init__(self, d_in: int, d_out: int, *, rngs: nnx.Rngs) -> None:
        self.kernel = nnx.Param(initial_weights(rngs.params(), (d_in, d_out), d_in))
        self.bias = nnx.Param(jax.numpy.zeros(d_out, default_float()))

    def __call__(self, x: Float[Array, "m d_in"]) -> Float[Array, "m d_out"]:
        return einsum("mi,io->mo", x, self.kernel[...]) + self.bias[...][None]


class MLP(nnx.Module):
    """Affine maps between the given sizes, with the activation between them."""

    def __init__(self, sizes: Sequence[int], activation: str, *, rngs: nnx.Rngs) -> None:
        if activation not in ACTIVATIONS:
            raise ArgumentError(
                f"Unknown activation {activation!r}. Choose from {', '.join(ACTIVATIONS)}."
            )
        self.activation = activation
        self.layers = nnx.List([Affine(a, b, rngs=rngs) for a, b in pairwise(sizes)])

    def __call__(self, x: Float[Array, "m d_in"]) -> Float[Array, "m d_out"]:
        *hidden, last = self.layers
        for layer in hidden:
            x = ACTIVATIONS[self.activation](layer(x))
        return last(x)
