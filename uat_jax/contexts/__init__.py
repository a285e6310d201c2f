"""Random contexts in Ω = [−1, 1]^d. A sampler is a function `(key, n) -> Measure`."""

from .finite import Pool
from .generated import FAMILIES, Generated, Sampler, truncate

__all__ = ["FAMILIES", "Generated", "Pool", "Sampler", "truncate"]
