"""Sums of products of γ (Proposition 1), and fitting them to a target."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, PRNGKeyArray, Real

from ..arrays import default_float, einsum, require_positive
from ..integral import attend
from ..maps import Outputs, Points, Times, resolve_queries
from ..measure import Measure

# This keeps the factors of order 1, where the transformer's product is accurate.
_PENALTY = 1e-6


class SumOfProducts(NamedTuple):
    """The in-context map Σ_i Π_j γ_ij, of N terms with T factors, for each of d' outputs.

    Each γ has its own a, b, c and v; see `gamma`.
    """

    a: Float[Array, "N T d_out d"]
    b: Float[Array, "N T d_out"]
    c: Float[Array, "N T d_out"]
    v: Float[Array, "N T d_out"]

    @classmethod
    def random(
        cls, key: PRNGKeyArray, d: int, d_out: int, terms: int, factors: int
    ) -> "SumOfProducts":
        require_positive(d=d, d_out=d_out, terms=terms, factors=factors)
        z = jax.random.normal(key, (terms, factors, d_out, d + 3), jnp.float32)
        z = z.astype(default_float())
        return cls(0.5 * z[..., :d] / d**0.5, 0.5 * z[..., -3], 2 * z[..., -2], z[..., -1])

    def __call__(self, mu: Measure, x: Points | None = None, t: Times | None = None) -> Outputs:
        return self.factors(mu, x, t).prod(2).sum(1)

    def factors(
        self, mu: Measure, x: Points | None = None, t: Times | None = None, method: str = "auto"
    ) -> Float[Array, "m N T d_out"]:
        """Every γ, each as one scalar head."""
        x, t = resolve_queries(mu, x, t, self.a.shape[-1])
        a, (b, c, v) = self.a.reshape(-1, mu.d), (p.reshape(1, -1, 1) for p in self[1:])
        u_x, u_y = (einsum("nd,hd->nh", z, a)[..., None] + b for z in (x, mu.rescaled().points))
        gammas = u_x + v * attend(c * u_x, u_y, u_y, mu.weights, t, mu.times, method)
        return gammas.reshape(len(x), *self.b.shape)


@partial(jax.jit, static_argnames="steps")
def fit_products(
    start: SumOfProducts,
    mu: Measure,
    x: Float[Array, "batch m d"],
    t: Real[Array, "batch m"] | None,
    y: Float[Array, "batch m d_out"],
    share: Float[Array, "batch m"],
    steps: int = 100,
) -> tuple[SumOfProducts, Float[Array, ""]]:
    """Least squares by Levenberg–Marquardt, and the relative RMSE that it leaves.

    Args:
        start: The first guess, which sets the numbers of terms and factors.
        mu, x, t, y: A batch of contexts, their queries and the target's answers.
        share: Each query's weight in the error.
        steps: The steps to try. One that does not help is taken back.
    """
    terms, factors, d_out, d = start.a.shape
    y = jnp.where(share[..., None] > 0, y, 0)
    root = jnp.sqrt(share / (share[..., None] * y**2).sum())[..., None]

    def unpack(theta: Float[Array, "N T d_out d+3"]) -> SumOfProducts:
        return SumOfProducts(theta[..., :d], *jnp.unstack(theta[..., d:], axis=-1))

    def linearise(theta: Array) -> tuple[Array, Array, Array]:
        """For each output, which is a problem of its own: ‖r‖², Jᵀr and JᵀJ."""

        def gammas(shift: Float[Array, " d+3"]) -> Array:
            f = unpack(theta + shift[None, None, None])
            return jax.vmap(partial(f.factors, method="dense"))(mu, x, t)

        # Each γ reads only its own parameters, so one shift of them all gives every derivative.
        zero = jnp.zeros(d + 3, theta.dtype)
        values, slopes = gammas(zero), jax.jacfwd(gammas)(zero)
        others = [values.at[:, :, :, j].set(1).prod(3) for j in range(factors)]
        jacobian = (jnp.stack(others, 3) * root[..., None, None])[..., None] * slopes
        jacobian = jnp.moveaxis(jacobian, 4, 0).reshape(d_out, share.size, -1)
        r = (root * (values.prod(3).sum(2) - y)).reshape(-1, d_out)
        gram = einsum("oip,oiq->opq", jacobian, jacobian)
        return (r**2).sum(0), einsum("oip,io->op", jacobian, r), gram

    def flat(theta: Array) -> Float[Array, "d_out parameters"]:
        return jnp.moveaxis(theta, 2, 0).reshape(d_out, -1)

    def unflat(rows: Array) -> Array:
        return jnp.moveaxis(rows.reshape(d_out, terms, factors, d + 3), 0, 2)

    def step(state: Any, _: None) -> tuple[Any, None]:
        trial, damping, kept = state
        square, gradient, gram = linearise(unflat(trial))
        tried = square + _PENALTY * (trial**2).sum(1), square, trial, gradient, gram
        better = tried[0] < kept[0]
        kept = jax.tree.map(jax.vmap(jnp.where), (better,) * 5, tried, kept)
        damping = jnp.clip(jnp.where(better, damping / 3, damping * 4), 1e-7, 1e3)
        *_rest, theta, gradient, gram = kept
        ridge = (damping + _PENALTY)[:, None, None] * jnp.eye(theta.shape[1], dtype=theta.dtype)[
            None
        ]
        move = jnp.linalg.solve(gram + ridge, (gradient + _PENALTY * theta)[..., None])[..., 0]
        return (theta - move, damping, kept), None

    theta = flat(jnp.concatenate([start.a, jnp.stack(start[1:], -1)], -1))
    worst, zeros = jnp.full(d_out, jnp.inf, theta.dtype), jnp.zeros_like(theta)
    kept = worst, worst, theta, zeros, zeros[..., None] * zeros[:, None]
    state = theta, jnp.ones(d_out, theta.dtype), kept
    kept = jax.lax.scan(step, state, length=steps)[0][2]
    return unpack(unflat(kept[2])), jnp.sqrt(kept[1].sum())
