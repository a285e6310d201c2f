"""Samplers that cover P(Ω) broadly, from Diracs to spread-out clouds."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, PRNGKeyArray

from ..arrays import einsum, require_positive
from ..measure import Measure

Sampler = Callable[[PRNGKeyArray, int], Measure]
Cloud = Float[Array, "n d"]


def uniform(key: PRNGKeyArray, n: int, d: int) -> Cloud:
    """Uniform points in a random box, which is often the whole cube."""
    box_key, point_key = jax.random.split(key)
    low, high = jnp.clip(jax.random.uniform(box_key, (2, 1, d), minval=-3, maxval=3), -1, 1)
    high = jnp.where(low == high, -low, high)
    return low + (high - low) * jax.random.uniform(point_key, (n, d))


def mixture(key: PRNGKeyArray, n: int, d: int) -> Cloud:
    """tanh of a mixture of three Gaussians, with deviations from 0.05 to 1.5."""
    centres, noise = _clusters(key, n, d, 0.05, 1.5)
    return jnp.tanh(1.5 * centres + noise)


def atomic(key: PRNGKeyArray, n: int, d: int) -> Cloud:
    """Up to three tight clusters, with deviations from 0.001 to 0.1, often on the boundary."""
    centres, noise = _clusters(key, n, d, 0.001, 0.1)
    return jnp.clip(jnp.clip(1.3 * centres, -1, 1) + noise, -1, 1)


def linear(key: PRNGKeyArray, n: int, d: int) -> Cloud:
    """Regression data: the last coordinate is a random linear function of the others, noisy."""
    point_key, slope_key = jax.random.split(key)
    points = jax.random.uniform(point_key, (n, d), minval=-1, maxval=1)
    slope = jax.random.normal(slope_key, (d - 1,)) / (2 * math.sqrt(max(d - 1, 1)))
    labels = einsum("nd,d->n", points[:, :-1], slope) + 0.1 * points[:, -1]
    return points.at[:, -1].set(jnp.clip(labels, -1, 1))


FAMILIES = {"mixture": mixture, "uniform": uniform, "atomic": atomic, "linear": linear}


def _clusters(key: PRNGKeyArray, n: int, d: int, low: float, high: float) -> tuple[Cloud, Cloud]:
    """Each point's centre, one of three in Ω, and its Gaussian offset from it."""
    shape_key, label_key, noise_key = jax.random.split(key, 3)
    u = jax.random.uniform(shape_key, (3, 2 * d + 1))
    centres, scales = 2 * u[:, :d] - 1, low * (high / low) ** u[:, d:-1]
    # Cubes make the shares uneven, so that one cluster often stands alone or with outliers.
    shares = jnp.cumsum(u[:, -1] ** 3)
    labels = (shares[-1] * jax.random.uniform(label_key, (n, 1)) > shares[None, :-1]).sum(-1)
    return centres[labels], scales[labels] * jax.random.normal(noise_key, (n, d))


@dataclass(frozen=True)
class Generated:
    """A sampler that draws each context from one of `families`, at random.

    A masked context samples a space–time measure of Lip_C^σ. Each token starts in one random
    cloud and moves in a straight line towards another at a speed of at most C, so t ↦ μ(· | t) is
    C-Lipschitz in W₂; it is recorded at its own time. The times are evenly spaced in [0, 1].

    Args:
        dim: The dimension d.
        masked: Whether the contexts have times.
        families: Names from `FAMILIES`.
        unevenness: Half the contexts have equal weights. The others have log-normal ones, with a
            deviation of the logarithm up to this.
        drift: The Lipschitz constant C.
        sigma: The least mass σ at time 0, where the first ⌈σn⌉ tokens lie, and at least one.
    """

    dim: int = 1
    masked: bool = False
    families: Sequence[str] = ("mixture", "uniform", "atomic")
    unevenness: float = 1.5
    drift: float = 2.0
    sigma: float = 0.03

    def __post_init__(self) -> None:
        require_positive(dim=self.dim)
        object.__setattr__(self, "families", tuple(self.families))
        if not self.families or not set(self.families) <= set(FAMILIES):
            raise ValueError(f"families must be among {list(FAMILIES)}, got {list(self.families)}.")
        if not (self.unevenness >= 0 and self.drift >= 0 and 0 <= self.sigma < 1):
            raise ValueError("unevenness and drift must be 0 or more, and sigma in [0, 1).")

    def __call__(self, key: PRNGKeyArray, n: int) -> Measure:
        cloud_key, weight_key, shape_key = jax.random.split(key, 3)
        spread, speed = jax.random.uniform(shape_key, (2,))
        spread = self.unevenness * jnp.maximum(2 * spread - 1, 0)
        weights = jax.nn.softmax(spread * jax.random.normal(weight_key, (n,)))
        if not self.masked:
            return Measure(self._cloud(cloud_key, n), weights)

        start, end = jax.vmap(self._cloud, (0, None))(jax.random.split(cloud_key), n)
        first = max(1, math.ceil(self.sigma * n))
        times = jnp.maximum(jnp.arange(n) - (first - 1), 0) / max(n - first, 1)
        # A quarter of the contexts stand still, and a quarter go as far as C allows.
        reach = self.drift / jnp.maximum(jnp.linalg.norm(end - start, axis=1), 1e-9)
        progress = times * jnp.minimum(reach, 1) * jnp.clip(2 * speed - 0.5, 0, 1)
        points = jnp.clip(start + progress[:, None] * (end - start), -1, 1)
        if first < n:
            early, late = weights[:first].sum(), weights[first:].sum()
            mass = jnp.maximum(early, self.sigma)
            rest = jnp.minimum(late, 1 - self.sigma)
            weights *= jnp.where(times == 0, mass / early, rest / late)
        return Measure(points, weights, times)

    def _cloud(self, key: PRNGKeyArray, n: int) -> Cloud:
        choice_key, key = jax.random.split(key)
        clouds = jnp.stack([FAMILIES[name](key, n, self.dim) for name in self.families])
        return clouds[jax.random.randint(choice_key, (), 0, len(self.families))]


def truncate(key: PRNGKeyArray, mu: Measure, smallest: int) -> Measure:
    """Mixes the sizes: half the time, keeps only the first k atoms, for k uniform from `smallest`.

    The others become padding, so that contexts of all sizes share one batch.
    """
    smallest = min(smallest, mu.n)
    k = jax.random.randint(key, (), smallest, 2 * mu.n - smallest + 1)
    return mu.replace(weights=jnp.where(jnp.arange(mu.n) < k, mu.weights, 0)).normalized()
