"""The kernels κ of Cheng, Lin, Shen and Li. They hold no array, so they are static and hashable."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Real

from ..arrays import einsum, require_positive
from ..errors import ArgumentError
from ..integral import attend
from ..measure import Measure
from . import factored, pairwise

Vector = Float[Array, " k"]
Scalar = Float[Array, ""]
Heads = Float[Array, "tokens H size"]
QueryTimes = Real[Array, " m"] | None


class InvalidKernel(ArgumentError):
    """A function that cannot serve as a kernel."""


class Kernel(ABC):
    """A non-negative function of a query and a key, given by its logarithm."""

    @property
    def analytic(self) -> bool | None:
        """Whether κ is real analytic; None if that is not known, as for a user's subclass."""
        return type(self).__module__ == __name__ or None

    @abstractmethod
    def log(self, x: Vector, y: Vector) -> Scalar:
        """log κ(x, y)."""

    def __call__(self, x: Vector, y: Vector) -> Scalar:
        return jnp.exp(self.log(x, y))

    def average(self, q: Heads, k: Heads, v: Heads, mu: Measure, t: QueryTimes) -> Heads:
        """∫ κ(q, k) v dμ_t / ∫ κ(q, k) dμ_t. Kernels that know a faster way override it."""
        return pairwise.for_each_query(
            lambda q, weights: pairwise.average(self.log, q, k, v, weights), q, mu, t
        )


@dataclass(frozen=True)
class Softmax(Kernel):
    """exp(⟨x, y⟩/√k), the kernel of Γ."""

    def log(self, x: Vector, y: Vector) -> Scalar:
        return (x * y).sum() * len(x) ** -0.5

    def average(self, q: Heads, k: Heads, v: Heads, mu: Measure, t: QueryTimes) -> Heads:
        return attend(q, k, v, mu.weights, t, mu.times)


@dataclass(frozen=True)
class RBF(Kernel):
    """exp(−γ‖x − y‖²)."""

    gamma: float = 0.5

    def __post_init__(self) -> None:
        require_positive(gamma=self.gamma)

    def log(self, x: Vector, y: Vector) -> Scalar:
        return -self.gamma * ((x - y) ** 2).sum()

    def average(self, q: Heads, k: Heads, v: Heads, mu: Measure, t: QueryTimes) -> Heads:
        # ‖q‖² cancels. −‖k‖² is one more coordinate, since as a weight it would underflow.
        q = jnp.concatenate([2 * q, jnp.ones_like(q[..., :1])], -1)
        k = jnp.concatenate([k, -(k**2).sum(-1, keepdims=True)], -1)
        return attend(self.gamma * q.shape[2] ** 0.5 * q, k, v, mu.weights, t, mu.times)


class FeatureKernel(Kernel):
    """φ(x)ᵀφ(y) with non-negative features, which takes linear time and memory."""

    @abstractmethod
    def log_features(self, x: Vector) -> Float[Array, " r"]:
        """log φ(x)."""

    def log(self, x: Vector, y: Vector) -> Scalar:
        exponents = self.log_features(x) + self.log_features(y)
        shift = pairwise.finite_shift(exponents.max())
        return shift + pairwise.safe_log(jnp.exp(exponents - shift).sum())

    def average(self, q: Heads, k: Heads, v: Heads, mu: Measure, t: QueryTimes) -> Heads:
        features = jax.vmap(jax.vmap(self.log_features))
        return factored.average(features, q, k, v, mu, t)


@dataclass(frozen=True)
class Performer(FeatureKernel):
    """φ(x)ᵣ = exp(⟨ωᵣ, x⟩ − ‖x‖²/2), with independent Gaussian ωᵣ that `seed` fixes."""

    features: int = 16
    seed: int = 0

    def __post_init__(self) -> None:
        require_positive(features=self.features)

    def frequencies(self, key_dim: int) -> Float[np.ndarray, "r k"]:
        """ω, the same numbers in float32 and float64."""
        # RandomState's stream is frozen, so a checkpoint means the same under any NumPy.
        rng = np.random.RandomState(self.seed)
        return rng.standard_normal((self.features, key_dim)).astype(np.float32)

    def log_features(self, x: Vector) -> Float[Array, " r"]:
        omega = jnp.asarray(self.frequencies(len(x)), x.dtype)
        return einsum("rk,k->r", omega, x) - (x**2).sum() / 2


@dataclass(frozen=True)
class ExpSum(FeatureKernel):
    """exp⟨w, x + y⟩, with w = (1, …, 1)/√k: K absorbs any other w, and the query cancels."""

    def log_features(self, x: Vector) -> Float[Array, " 1"]:
        return x.sum(keepdims=True) * len(x) ** -0.5


@dataclass(frozen=True)
class ReLU(FeatureKernel):
    """⟨relu x, relu y⟩: linear attention. A query whose kernel is 0 at every key gets 0."""

    analytic: ClassVar[bool] = False

    def log_features(self, x: Vector) -> Float[Array, " k"]:
        return pairwise.safe_log(jax.nn.relu(x))


@dataclass(frozen=True)
class Polynomial(Kernel):
    """p(x − y) times another kernel, with p(z) = Σᵢ coefficients[i] · ‖z‖²ⁱ."""

    coefficients: Sequence[float] = (1.0, 1.0)
    base: Kernel = RBF()

    def __post_init__(self) -> None:
        coefficients = tuple(map(float, self.coefficients))
        if not coefficients or not coefficients[0] > 0 or not all(c >= 0 for c in coefficients):
            raise ArgumentError(
                "The polynomial must be positive: give a first coefficient above 0 and no "
                f"negative one, got {coefficients}."
            )
        object.__setattr__(self, "coefficients", coefficients)
        object.__setattr__(self, "base", as_kernel(self.base))

    @property
    def analytic(self) -> bool | None:
        return self.base.analytic

    def log(self, x: Vector, y: Vector) -> Scalar:
        square, value = ((x - y) ** 2).sum(), jnp.zeros((), x.dtype)
        for coefficient in reversed(self.coefficients):
            value = value * square + coefficient
        return jnp.log(value) + self.base.log(x, y)


@dataclass(frozen=True)
class Custom(Kernel):
    """The user's `function(x, y)` of one query and one key, written with `jax.numpy`.

    Args:
        function: Gives one number, κ(x, y) ≥ 0.
        is_log: Whether it gives log κ instead, which cannot overflow.
        analytic: Whether κ is real analytic, if the user knows.
    """

    function: Callable[[Vector, Vector], Scalar]
    is_log: bool = False
    analytic: bool | None = None

    def log(self, x: Vector, y: Vector) -> Scalar:
        try:
            value = jnp.asarray(self.function(x, y))
        except (jax.errors.TracerArrayConversionError, jax.errors.ConcretizationTypeError) as error:
            raise InvalidKernel(
                "JAX cannot trace the kernel. Use jax.numpy in place of numpy and math, and "
                "jnp.where in place of if."
            ) from error
        if value.size != 1:
            raise InvalidKernel(
                f"A kernel takes two vectors and gives one number, but got the shape "
                f"{value.shape}. Sum over the coordinates."
            )
        value = value.reshape(()).astype(jnp.result_type(x, y))
        return value if self.is_log else pairwise.safe_log(value)


KernelLike = Kernel | Callable[[Vector, Vector], Scalar]


def as_kernel(kernel: KernelLike) -> Kernel:
    if not callable(kernel) or isinstance(kernel, type):
        raise TypeError(
            f"A kernel is a function of two vectors, or an instance such as RBF(), got {kernel!r}."
        )
    return kernel if isinstance(kernel, Kernel) else Custom(kernel)


def innermost(kernel: Kernel) -> Kernel:
    """The kernel without its polynomial factors."""
    while isinstance(kernel, Polynomial):
        kernel = kernel.base
    return kernel


def checked(kernel: KernelLike, key_dim: int) -> Kernel:
    """`kernel` as a `Kernel`. One that is not the library's is tried on a few hundred pairs."""
    kernel = as_kernel(kernel)
    if type(part := innermost(kernel)) not in (Softmax, RBF, Performer, ExpSum, ReLU):
        _try_pairs(part, key_dim)
    return kernel


@lru_cache(maxsize=64)
def _try_pairs(kernel: Kernel, key_dim: int) -> None:
    x, y = trial_pairs(key_dim)
    with jax.ensure_compile_time_eval():  # Models are also built under `eval_shape`.
        require_valid(kernel, x, y, np.asarray(jax.jit(jax.vmap(kernel.log))(x, y)))


def trial_pairs(key_dim: int) -> Float[np.ndarray, "2 256 k"]:
    """Queries and keys with norms from 0 to about 2."""
    rng = np.random.default_rng(0)
    pairs = rng.normal(size=(2, 256, key_dim)) * np.linspace(0, 2, 256)[:, None] / key_dim**0.5
    pairs[1, ::8] = pairs[0, ::8]  # Equal vectors, and two zeros, are where a norm or ratio fails.
    return pairs


def require_valid(
    kernel: Kernel,
    x: Float[np.ndarray, "pairs k"],
    y: Float[np.ndarray, "pairs k"],
    logs: Float[np.ndarray, " pairs"],
) -> None:
    """Refuses a kernel if one of its `logs` at these pairs is NaN or +∞."""
    invalid = np.isnan(logs) | (logs == np.inf)
    if invalid.any():
        raise invalid_value(kernel, x[invalid.argmax()], y[invalid.argmax()])


def invalid_value(kernel: Kernel, x: np.ndarray, y: np.ndarray) -> InvalidKernel:
    """The error for a pair at which log κ is NaN or +∞."""
    inner = innermost(kernel)
    function = inner.function if isinstance(inner, Custom) else kernel
    value = np.asarray(function(jnp.asarray(x), jnp.asarray(y))).item()
    if value < 0:
        fault, remedy = f"negative, {value:.3g},", "Square it, or take its exponential."
    elif value == np.inf:
        fault = "infinite"
        remedy = (
            "If it overflows, write log κ as a function, and define the kernel as "
            "uat_jax.attention.kernels.Custom(that function, is_log=True)."
        )
    else:
        fault, remedy = "NaN", "Guard its divisions, roots and logarithms with a small constant."
    return InvalidKernel(
        f"The kernel is {fault} at x = {rounded(x)}, y = {rounded(y)}, but an attention weight "
        f"must be a finite number, 0 or more. {remedy}"
    )


def rounded(vector: Float[np.ndarray, " k"]) -> list[float]:
    """A vector for a message: four significant digits, whatever its scale."""
    return [float(f"{entry:.4g}") for entry in vector]
