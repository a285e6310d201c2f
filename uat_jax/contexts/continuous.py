"""Contexts of infinitely many tokens, with samples of them and quadrature rules for them."""

from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, PRNGKeyArray

from ..arrays import default_float, require_positive
from ..errors import ArgumentError
from ..maps import InContextMap, Outputs, Points
from ..measure import Measure

MAX_NODES = 2**22


@dataclass(frozen=True)
class Continuous:
    """The law of `transform(z, t)`, for z uniform on [−1, 1]^d or standard normal.

    Attributes:
        transform: From z [n, d] and t [n] to the tokens [n, d]. Quadrature converges fast where
            it is smooth. Without times, t is 0.
        d: The dimension.
        base: "uniform" or "normal".
        sigma: If not None, the context has times: 0 with this mass, else uniform on (0, 1].
    """

    transform: Callable[[Float[Array, "n d"], Float[Array, " n"]], Float[Array, "n d"]]
    d: int
    base: str = "uniform"
    sigma: float | None = None

    def __post_init__(self) -> None:
        require_positive(d=self.d)
        if self.base not in ("uniform", "normal"):
            raise ArgumentError(f'base must be "uniform" or "normal", got {self.base!r}.')
        if self.sigma is not None and not 0 <= self.sigma < 1:
            raise ArgumentError(f"sigma must lie in [0, 1), got {self.sigma}.")

    def sample(self, key: PRNGKeyArray, n: int) -> Measure:
        """n independent tokens."""
        u = jax.random.uniform(key, (n, self.d + 1), default_float())
        z = jnp.maximum(2 * u[:, 1:] - 1, jnp.finfo(u.dtype).eps - 1)
        z = z if self.base == "uniform" else 2**0.5 * jax.lax.erf_inv(z)
        if self.sigma is None:
            return Measure(self.transform(z, 0 * u[:, 0]))
        times = jnp.maximum(u[:, 0] - self.sigma, 0) / (1 - self.sigma)
        return Measure(self.transform(z, times), times=times)

    def quadrature(self, order: int, slices: int = 64, t: float = 1) -> Measure:
        """Gauss's rule of order^d atoms. With times, one at 0 and at each of `slices` midpoints.

        Those midpoints fill (0, t], and a quarter as many fill the time after t.
        """
        require_positive(order=order, slices=slices)
        times, masses = self._clock(slices, t)
        if (count := order**self.d * len(times)) > MAX_NODES:
            raise ArgumentError(
                f"A quadrature of order {order} in dimension {self.d} has {count:.3g} atoms, and "
                f"the limit is {MAX_NODES:,}. Lower the order or the slices, or use `sample`."
            )
        rules = {"uniform": np.polynomial.legendre.leggauss}
        line = rules.get(self.base, np.polynomial.hermite_e.hermegauss)(order)
        grid = np.indices([order] * self.d).reshape(self.d, -1).T
        z, weights = line[0][grid], (line[1] / line[1].sum())[grid].prod(1)
        z, times = np.tile(z, (len(times), 1)), times.repeat(len(z))
        points = self.transform(*(jnp.asarray(a, default_float()) for a in (z, times)))
        weights = np.outer(masses, weights).ravel()
        return Measure(points, weights, None if self.sigma is None else times)

    def apply(
        self, f: InContextMap, x: Points, t: float = 1, *, order: int = 24, slices: int = 64
    ) -> Outputs:
        """f(μ, x), or f(μ, x, t) at one time t, by quadrature.

        A token sees its whole slice of time, which errs by 1/slices. So the results of two rules
        are extrapolated (Richardson), which leaves 1/slices².
        """
        if self.sigma is None:
            return f(self.quadrature(order), x)
        if slices % 8:
            raise ArgumentError(f"slices must be a multiple of 8, got {slices}.")
        fine, coarse = (self.quadrature(order, s, t) for s in (slices, slices // 2))
        # Padding to one size lets f be compiled only once.
        both = jax.tree.map(lambda *a: jnp.stack(a), fine, coarse.padded(fine.n))
        y = jax.lax.map(lambda mu: f(mu, x, jnp.full(len(jnp.asarray(x)), t)), both)
        return 2 * y[0] - y[1]

    def _clock(self, slices: int, t: float) -> tuple[np.ndarray, np.ndarray]:
        if self.sigma is None:
            return np.zeros(1), np.ones(1)
        if not 0 < t <= 1:
            raise ArgumentError(f"t must lie in (0, 1], got {t}.")
        later = np.linspace(t, 1, -(-slices // 4) + 1)[1:] if t < 1 else np.zeros(0)
        edges = np.r_[np.linspace(0, t, slices + 1), later]
        masses = (1 - self.sigma) * np.diff(edges)
        return np.r_[0, (edges[1:] + edges[:-1]) / 2], np.r_[self.sigma, masses]


def smooth(key: PRNGKeyArray, d: int, sigma: float | None = None) -> Continuous:
    """A random density on a box in Ω, peaked or with two modes. With times, the box moves."""
    u = jax.random.uniform(key, (5, 1, d), default_float())
    radii = 0.15 + 0.85 * u[:2]
    centres, warp = (1 - radii) * (2 * u[2:4] - 1), 2 * u[4] - 1

    def transform(z: Array, t: Array) -> Array:
        centre, radius = (a[0] + t[:, None] * (a[1] - a[0]) for a in (centres, radii))
        return centre + radius * (z + warp * jnp.sin(jnp.pi * z) / jnp.pi)

    return Continuous(transform, d, "uniform", sigma)
