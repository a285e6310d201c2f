"""What the token mixers share: the interface of Γ, and the contract of a fixed length."""

from abc import abstractmethod
from collections.abc import Callable
from functools import partial
from inspect import isclass, signature
from typing import Any, Protocol

import jax.numpy as jnp
from flax import nnx
from jax import Array
from jaxtyping import Float

from ..arrays import concrete, einsum, initial_weights, require_positive
from ..errors import ArgumentError
from ..maps import Outputs, Points, Times, resolve_queries
from ..measure import Measure

POSITIONAL_BREAKS = ("order", "padding", "splitting", "queries", "atoms")


class Mixer(Protocol):
    """An NNX module Id + g that can stand in for Γ."""

    d: int

    def displacement(self, mu: Measure, x: Points | None = None, t: Times | None = None) -> Outputs:
        """g(μ, x, t)."""

    def __call__(self, mu: Measure, x: Points | None = None, t: Times | None = None) -> Outputs: ...


# Called as factory(d, heads, key_dim, value_dim, rngs=rngs), with layer=i if it names `layer`.
MixerFactory = Callable[..., Mixer]


def build_mixer(factory: MixerFactory, *sizes: int, layer: int, **settings: Any) -> Mixer:
    """The mixer of one layer, counted from 0."""
    if isinstance(factory, nnx.Module) or not callable(factory):
        raise TypeError(
            "A mixer is given by what builds it, since each layer needs weights of its own. "
            "Pass its class, or functools.partial(TheClass, **settings)."
        )
    inner: Any = factory
    while isinstance(inner, partial):
        inner = inner.func
    # NNX's metaclass hides a class's own signature.
    if "layer" in signature(inner.__init__ if isclass(inner) else inner).parameters:
        settings["layer"] = layer
    return factory(*sizes, **settings)


def normal(rngs: nnx.Rngs, shape: tuple[int, ...], fan_in: int) -> nnx.Param:
    return nnx.Param(initial_weights(rngs.params(), shape, fan_in))


def project(matrix: nnx.Param, x: Float[Array, "m d"]) -> Float[Array, "m H k"]:
    return einsum("hkd,md->mhk", matrix[...], x)


class HeadedMixer(nnx.Module):
    """x + Σₕ Wₕ · headₕ(μ, x), with `value` [H, dv, d] and `out` [H, d, dv] as in Γ.

    Attributes:
        breaks: The names in `laws.LAWS` that the family breaks by design.
        analytic: Whether it is analytic in its parameters; None if that is not known.
    """

    breaks: tuple[str, ...] = ()
    analytic: bool | None = None

    def __init__(self, d: int, heads: int, value_dim: int, *, rngs: nnx.Rngs) -> None:
        require_positive(d=d, heads=heads, value_dim=value_dim)
        self.d = d
        self.value = normal(rngs, (heads, value_dim, d), d)
        self.out = normal(rngs, (heads, d, value_dim), heads * value_dim)

    def __call__(self, mu: Measure, x: Points | None = None, t: Times | None = None) -> Outputs:
        return resolve_queries(mu, x, t)[0] + self.displacement(mu, x, t)

    def displacement(self, mu: Measure, x: Points | None = None, t: Times | None = None) -> Outputs:
        """The layer minus the identity."""
        return einsum("hdv,mhv->md", self.out[...], self.head_outputs(mu, x, t))

    @abstractmethod
    def head_outputs(
        self, mu: Measure, x: Points | None, t: Times | None
    ) -> Float[Array, "m H dv"]: ...


def queries_and_keys(
    d: int, heads: int, key_dim: int, rngs: nnx.Rngs
) -> tuple[nnx.Param, nnx.Param]:
    """Q and K, [H, k, d], drawn first as in Γ, so that one seed starts every family alike."""
    require_positive(d=d, heads=heads, key_dim=key_dim)
    return normal(rngs, (heads, key_dim, d), d), normal(rngs, (heads, key_dim, d), d)


class PositionalMixer(HeadedMixer):
    """A mixer of exactly `n` tokens, whose order is their position. Times are a causal mask."""

    breaks = POSITIONAL_BREAKS
    n: int

    def head_outputs(
        self, mu: Measure, x: Points | None, t: Times | None
    ) -> Float[Array, "n H dv"]:
        resolve_queries(mu, x, t, self.d)
        check_sequence(type(self).__name__, self.n, mu, x, t)
        return nan_unless_even(mu, self.mix(mu))

    @abstractmethod
    def mix(self, mu: Measure) -> Float[Array, "n H dv"]: ...


def check_sequence(name: str, n: int, mu: Measure, x: Points | None, t: Times | None) -> None:
    """Refuses a call that has no meaning for a map of n positions."""
    if x is not None or t is not None:
        raise ArgumentError(
            f"{name} depends on position, and a free query has none. Call it as f(mu), "
            "which answers at the context's own tokens."
        )
    if mu.n != n:
        raise ArgumentError(
            f"{name} was built for {n} tokens, but got {mu.n}. Build it for that length, or use "
            "a kernel family, which takes any."
        )
    weights = concrete(mu.weights)
    if weights is not None and not ((weights == weights[0]) & (weights > 0)).all():
        raise ArgumentError(
            f"{name} takes a sequence, whose tokens weigh the same, but got uneven weights or "
            "padding. Leave the weights out, or use a kernel family."
        )


def nan_unless_even(mu: Measure, outputs: Array) -> Array:
    """Traced weights cannot be refused, so uneven ones give NaN and not a plausible number."""
    even = jnp.all((mu.weights == mu.weights[0]) & (mu.weights > 0))
    return outputs * jnp.where(even, 1, jnp.nan).astype(outputs.dtype)
