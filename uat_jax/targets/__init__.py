"""Continuous in-context maps to approximate. On a context with times, each acts on μ_t."""

from .base import Target
from .entropic import EntropicMap
from .moments import Center, Ridge, Standardize, Whiten
from .smoothed import Score, SmoothedCDF
from .teacher import RandomTransformer

__all__ = [
    "Center",
    "EntropicMap",
    "RandomTransformer",
    "Ridge",
    "Score",
    "SmoothedCDF",
    "Standardize",
    "Target",
    "Whiten",
]
