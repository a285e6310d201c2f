"""Attention on a measure with another kernel than the exponential."""

import jax.numpy as jnp
from flax import nnx
from jax import Array
from jaxtyping import Float

from ..arrays import divide, einsum, require_positive
from ..maps import Points, Times, resolve_queries
from ..masking import shielded
from ..measure import Measure
from . import factored, pairwise
from .kernels import RBF, KernelLike, checked
from .mixer import HeadedMixer, normal, project, queries_and_keys


class KernelAttention(HeadedMixer):
    """x + Σₕ Wₕ ∫ κ(Qₕx, Kₕy) Vₕy dμ(y) / ∫ κ(Qₕx, Kₕy) dμ(y), over μ_t if μ has times.

    Args:
        kernel: One of `kernels`, or a function of two vectors of size `key_dim`.
    """

    def __init__(
        self,
        d: int,
        heads: int = 1,
        key_dim: int = 1,
        value_dim: int = 1,
        *,
        kernel: KernelLike,
        rngs: nnx.Rngs,
    ) -> None:
        self.query, self.key = queries_and_keys(d, heads, key_dim, rngs)
        super().__init__(d, heads, value_dim, rngs=rngs)
        self.kernel = checked(kernel, key_dim)
        self.analytic = self.kernel.analytic

    def head_outputs(
        self, mu: Measure, x: Points | None, t: Times | None
    ) -> Float[Array, "m H dv"]:
        x, t = resolve_queries(mu, x, t, self.d)
        mu = mu.rescaled()
        k, v = project(self.key, mu.points), project(self.value, mu.points)
        return self.kernel.average(project(self.query, x), k, v, mu, t)


class SkyFormer(HeadedMixer):
    """x + Σₕ Wₕ ∫ κ(Qₕx, Kₕy) Vₕy dμ(y), with κ = exp(−‖· − ·‖²/2) and no denominator.

    Args:
        landmarks: None for the exact kernel. A number r gives Nyström's approximation
            κ(q, Z) (κ(Z, Z) + ridge · I)⁻¹ κ(Z, k), in linear time. The points Z, [H, r, k], are
            learned, since points drawn from the tokens would break the laws.
        ridge: Keeps κ(Z, Z) invertible when landmarks meet.
    """

    analytic = True

    def __init__(
        self,
        d: int,
        heads: int = 1,
        key_dim: int = 1,
        value_dim: int = 1,
        *,
        landmarks: int | None = None,
        ridge: float = 1e-3,
        rngs: nnx.Rngs,
    ) -> None:
        require_positive(landmarks=1 if landmarks is None else landmarks, ridge=ridge)
        self.query, self.key = queries_and_keys(d, heads, key_dim, rngs)
        super().__init__(d, heads, value_dim, rngs=rngs)
        self.ridge = ridge
        self.landmarks = None if landmarks is None else normal(rngs, (heads, landmarks, key_dim), 1)

    def head_outputs(
        self, mu: Measure, x: Points | None, t: Times | None
    ) -> Float[Array, "m H dv"]:
        x, t = resolve_queries(mu, x, t, self.d)
        mu = mu.rescaled()
        q = project(self.query, x)
        k, v = project(self.key, mu.points), project(self.value, mu.points)

        def exact(q: Array, k: Array, v: Array) -> Array:
            return pairwise.for_each_query(
                lambda q, weights: pairwise.integral(RBF(0.5).log, q, k, v, weights), q, mu, t
            )

        if self.landmarks is None:
            return shielded(exact, q, k, v, t, mu.times)

        z = self.landmarks[...]
        gram = _gaussian(z.swapaxes(0, 1), z).swapaxes(0, 1)
        inverse = jnp.linalg.inv(gram + self.ridge * jnp.eye(z.shape[1], dtype=z.dtype)[None])
        left = einsum("mhr,hrs->mhs", _gaussian(q, z), inverse)
        right = mu.weights[:, None, None] * _gaussian(k, z)
        totals = factored.product(left, right, v, mu.times, t)
        if t is None or mu.times is None:
            return totals
        order = jnp.argsort(mu.times)
        masses = jnp.cumulative_sum(mu.weights[order], include_initial=True)
        return divide(totals, masses[jnp.searchsorted(mu.times[order], t, "right"), None, None])


def _gaussian(x: Float[Array, "m H k"], z: Float[Array, "H r k"]) -> Float[Array, "m H r"]:
    squares = (x**2).sum(-1)[..., None] + (z**2).sum(-1)[None]
    return jnp.exp(einsum("mhk,hrk->mhr", x, z) - squares / 2)
