"""Means and covariances of what each query sees, by cumulative sums where there are times."""

import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float, Real

from .arrays import divide, einsum
from .masking import finite_part, nan_where, sees
from .measure import Measure


def sees_mass(mu: Measure, t: Real[Array, " m"] | None) -> Bool[Array, "#m"]:
    """Whether μ_t is not empty. Without times the leading axis has length 1, here and below."""
    present = mu.weights > 0
    if t is None or mu.times is None:
        return present.any()[None]
    return present.any() & (t >= jnp.where(present, mu.times, mu.times.max()).min())


def mean(mu: Measure, t: Real[Array, " m"] | None) -> Float[Array, "#m d"]:
    """The mean of μ_t, or 0 where it is empty."""
    mu = _for_queries(mu, t)
    if t is None:
        return einsum("n,nd->d", mu.weights, mu.points)[None]
    if mu.times is not None and mu.n <= 64:  # One product is faster than sorting so few.
        seen = jnp.where(mu.times[None] <= t[:, None], mu.weights[None], 0)
        shares = divide(seen, seen.sum(1, keepdims=True))
        means = einsum("mn,nd->md", shares, finite_part(mu.points))
        return nan_where(sees(~jnp.isfinite(mu.points), t, mu.times), means)
    mu, count = in_order(mu, t)
    return _running_mean(mu)[1][count]


def mean_and_covariance(
    mu: Measure, t: Real[Array, " m"] | None, diagonal: bool = False
) -> tuple[Float[Array, "#m d"], Float[Array, "#m d *d"]]:
    """The mean and the covariance of μ_t, or only the variances if `diagonal`."""
    mu = _for_queries(mu, t)
    axes = "i" if diagonal else "ij"
    if t is None:
        centre = mean(mu, None)
        offsets = mu.points - centre
        return centre, einsum(f"n,ni,n{axes[-1]}->{axes}", mu.weights, offsets, offsets)[None]
    mu, count = in_order(mu, t)
    mass, means = _running_mean(mu)
    # Welford's update: a sum of non-negative terms, where E[y²] − E[y]² would cancel.
    offsets = mu.points - means[:-1]
    shares = mu.weights * divide(mass[:-1], mass[1:])
    scatter = prefix_sums(einsum(f"n,ni,n{axes[-1]}->n{axes}", shares, offsets, offsets))
    return means[count], divide(scatter, mass.reshape(-1, *[1] * len(axes)))[count]


def in_order(mu: Measure, t: Real[Array, " m"]) -> tuple[Measure, Array]:
    """The atoms in order of time, and how many of them each query sees."""
    assert mu.times is not None
    order = jnp.argsort(mu.times)
    count = jnp.searchsorted(mu.times[order], t, side="right")
    return mu.replace(points=mu.points[order], weights=mu.weights[order], times=None), count


def _for_queries(mu: Measure, t: Real[Array, " m"] | None) -> Measure:
    return mu.spatial().normalized() if t is None else mu.rescaled()


def _running_mean(mu: Measure) -> tuple[Float[Array, " n+1"], Float[Array, "n+1 d"]]:
    mass = prefix_sums(mu.weights)
    return mass, divide(prefix_sums(mu.weights[:, None] * mu.points), mass[:, None])


def prefix_sums(terms: Float[Array, "n ..."]) -> Float[Array, "n+1 ..."]:
    return jnp.cumulative_sum(terms, axis=0, include_initial=True)
