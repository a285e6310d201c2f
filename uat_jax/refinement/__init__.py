"""Gauss–Newton steps, which go far below the error at which first-order training stops.

Example:
    >>> from uat_jax import refinement
    >>> refinement.Pace(damping=10.0).momentum
    0.9
"""

from .gauss_newton import Pace, least_squares
from .maps import refine
from .starts import grow, spread

__all__ = ["Pace", "grow", "least_squares", "refine", "spread"]
