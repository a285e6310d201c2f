"""Means and covariances of what each query sees, by cumulative sums where there are times."""

import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float, Real

from .arrays import divide, einsum
from .masking import finite_part, nan_where, sees
from .measure import Measure

# Up to so many atoms, a masked product is faster than a sort. Its gradient also has no scatter,
# which a GPU runs one entry at a time when it must be deterministic.
_SHORT = 64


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
    if mu.n <= _SHORT:
        return _nan_if_seen(mu, t, einsum("mn,nd->md", _shares(mu, t), finite_part(mu.points)))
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
    if mu.n <= _SHORT:
        points, shares = finite_part(mu.points), _shares(mu, t)
        means = einsum("mn,nd->md", shares, points)
        # An unseen atom may be so far away that its square overflows.
        offsets = jnp.where(shares[:, :, None] > 0, points[None] - means[:, None], 0)
        offsets = _nan_if_seen(mu, t, offsets.swapaxes(0, 1))
        covariances = einsum(f"mn,nmi,nm{axes[-1]}->m{axes}", shares, offsets, offsets)
        return _nan_if_seen(mu, t, means), covariances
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
    # With unique indices, the gradient's scatter stays parallel on a deterministic GPU.
    points, weights = (a.at[order].get(unique_indices=True) for a in (mu.points, mu.weights))
    return mu.replace(points=points, weights=weights, times=None), count


def _shares(mu: Measure, t: Real[Array, " m"]) -> Float[Array, "m n"]:
    """The weights of each μ_t."""
    assert mu.times is not None
    seen = jnp.where(mu.times[None] <= t[:, None], mu.weights[None], 0)
    return divide(seen, seen.sum(1, keepdims=True))


def _nan_if_seen(
    mu: Measure, t: Real[Array, " m"], values: Float[Array, "*atoms m d"]
) -> Float[Array, "*atoms m d"]:
    """The values, with NaN for each coordinate in which a query sees one that is not finite."""
    assert mu.times is not None
    seen = sees(~jnp.isfinite(mu.points), t, mu.times)
    return nan_where(jnp.broadcast_to(seen, values.shape), values)


def _for_queries(mu: Measure, t: Real[Array, " m"] | None) -> Measure:
    return mu.spatial().normalized() if t is None else mu.rescaled()


def _running_mean(mu: Measure) -> tuple[Float[Array, " n+1"], Float[Array, "n+1 d"]]:
    mass = prefix_sums(mu.weights)
    return mass, divide(prefix_sums(mu.weights[:, None] * mu.points), mass[:, None])


def prefix_sums(terms: Float[Array, "n ..."]) -> Float[Array, "n+1 ..."]:
    return jnp.cumulative_sum(terms, axis=0, include_initial=True)
