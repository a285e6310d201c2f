"""Contexts in Ω = [−1, 1]^d. A sampler is a function `(key, n) -> Measure`."""

from .continuous import Continuous, smooth
from .finite import Pool
from .gaussian import Gaussian
from .generated import FAMILIES, Generated, Sampler, bouncing, truncate

__all__ = [
    "FAMILIES",
    "Continuous",
    "Gaussian",
    "Generated",
    "Pool",
    "Sampler",
    "bouncing",
    "smooth",
    "truncate",
]
