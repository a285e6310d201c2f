"""Samplers that cover P(Ω) broadly, from Diracs to spread-out clouds.

A family turns uniform numbers into a cloud: `shape` chooses a measure, and each row of `noise`
draws one point from it. A context then needs one call of the generator, which is slow to compile.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float, PRNGKeyArray

from ..arrays import einsum, require_positive
from ..errors import ArgumentError
from ..measure import Measure

Sampler = Callable[[PRNGKeyArray, int], Measure]
Cloud = Float[Array, "n d"]
Shape = Float[Array, "3 2*d+1"]
Noise = Float[Array, "n d+1"]


def uniform(shape: Shape, noise: Noise) -> Cloud:
    """Uniform points in a random box, which is often the whole cube."""
    d = noise.shape[1] - 1
    low, high = jnp.clip(6 * shape[:2, None, :d] - 3, -1, 1)
    high = jnp.where(low == high, -low, high)
    return low + (high - low) * noise[:, :d]


def mixture(shape: Shape, noise: Noise) -> Cloud:
    """tanh of a mixture of three Gaussians, with deviations from 0.05 to 1.5."""
    centres, offsets = _clusters(shape, noise, 0.05, 1.5)
    return jnp.tanh(1.5 * centres + offsets)


def atomic(shape: Shape, noise: Noise) -> Cloud:
    """Up to three tight clusters, with deviations from 0.001 to 0.1, often on the boundary."""
    centres, offsets = _clusters(shape, noise, 0.001, 0.1)
    return jnp.clip(jnp.clip(2 * centres, -1, 1) + offsets, -1, 1)


def linear(shape: Shape, noise: Noise) -> Cloud:
    """Regression data: the last coordinate is a random linear function of the others, noisy."""
    points, d = 2 * noise[:, :-1] - 1, noise.shape[1] - 1
    slope = _normal(shape[0, : d - 1]) / (2 * math.sqrt(max(d - 1, 1)))
    labels = einsum("nd,d->n", points[:, :-1], slope) + 0.1 * points[:, -1]
    return points.at[:, -1].set(jnp.clip(labels, -1, 1))


FAMILIES = {"mixture": mixture, "uniform": uniform, "atomic": atomic, "linear": linear}


def _normal(u: Float[Array, "..."]) -> Float[Array, "..."]:
    return math.sqrt(2) * jax.lax.erf_inv(jnp.maximum(2 * u - 1, 1e-7 - 1))


def _clusters(shape: Shape, noise: Noise, low: float, high: float) -> tuple[Cloud, Cloud]:
    """Each point's centre, one of three in Ω, and its Gaussian offset from it."""
    d = noise.shape[1] - 1
    centres, scales = 2 * shape[:, :d] - 1, low * (high / low) ** shape[:, d:-1]
    # Cubes make the shares uneven, so that one cluster often stands alone or with outliers.
    shares = jnp.cumsum(shape[:, -1] ** 3)
    labels = (shares[-1] * noise[:, d:] > shares[None, :-1]).sum(-1)
    return centres[labels], scales[labels] * _normal(noise[:, :d])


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
            raise ArgumentError(
                f"families must be among {list(FAMILIES)}, got {list(self.families)}."
            )
        if not (0 <= self.unevenness <= 8 and self.drift >= 0 and 0 <= self.sigma < 1):
            raise ArgumentError(
                "unevenness must lie in [0, 8], drift in [0, ∞) and sigma in [0, 1)."
            )

    def __call__(self, key: PRNGKeyArray, n: int) -> Measure:
        # For the cloud where the tokens start, and the one that they move towards.
        # The tokens come last, so that one key gives the same measure whatever n is.
        u = jax.random.uniform(key, (4 + n, 2, 2 * self.dim + 1)).swapaxes(0, 1)
        (family, spread, speed), shape, noise = u[:, 0, :3].T, u[:, 1:4], u[:, 4:]
        start, end = jax.vmap(self._cloud)(family, shape, noise[..., : self.dim + 1])
        deviation = self.unevenness * jnp.maximum(2 * spread[0] - 1, 0)
        weights = jax.nn.softmax(deviation * _normal(noise[0, :, -1]))
        if not self.masked:
            return Measure(start, weights)

        first = max(1, math.ceil(self.sigma * n))
        times = jnp.maximum(jnp.arange(n) - (first - 1), 0) / max(n - first, 1)
        # A quarter of the contexts stand still, and a quarter go as far as C allows.
        reach = self.drift / jnp.maximum(jnp.linalg.norm(end - start, axis=1), 1e-9)
        progress = times * jnp.minimum(reach, 1) * jnp.clip(2 * speed[0] - 0.5, 0, 1)
        points = jnp.clip(start + progress[:, None] * (end - start), -1, 1)
        if first < n:
            early, late = weights[:first].sum(), weights[first:].sum()
            mass = jnp.maximum(early, self.sigma)
            rest = jnp.minimum(late, 1 - self.sigma)
            weights *= jnp.where(times == 0, mass / early, rest / late)
        return Measure(points, weights, times)

    def _cloud(self, family: Float[Array, ""], shape: Shape, noise: Noise) -> Cloud:
        clouds = jnp.stack([FAMILIES[name](shape, noise) for name in self.families])
        return clouds[(family * len(self.families)).astype(int)]


def bouncing(
    key: PRNGKeyArray, d: int, particles: int, slices: int, speed: ArrayLike, sigma: ArrayLike
) -> Measure:
    """Particles that fly at one speed and bounce off the walls, seen at evenly spaced times.

    Time 0 has the mass sigma, so the context lies in Lip_C^σ for C = speed.
    """
    u = 2 * jax.random.uniform(key, (2, particles, d)) - 1
    velocity = speed * u[1] / jnp.maximum(jnp.linalg.norm(u[1], axis=1, keepdims=True), 1e-9)
    times = jnp.linspace(0, 1, slices)
    points = jnp.abs((u[0][None] + times[:, None, None] * velocity[None] - 1) % 4 - 2) - 1
    masses = jnp.where(times == 0, sigma, (1 - jnp.asarray(sigma)) / (slices - 1))
    return Measure(points.reshape(-1, d), masses.repeat(particles), times.repeat(particles))


def truncate(key: PRNGKeyArray, mu: Measure, smallest: int) -> Measure:
    """Mixes the sizes: half the time, keeps only the first k atoms, for k uniform from `smallest`.

    The others become padding, so that contexts of all sizes share one batch.
    """
    smallest = min(smallest, mu.n)
    k = jax.random.uniform(key, minval=smallest, maxval=2 * mu.n - smallest + 1)
    return mu.replace(weights=jnp.where(jnp.arange(mu.n) + 1 <= k, mu.weights, 0)).normalized()
