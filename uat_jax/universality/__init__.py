"""The sufficient conditions for universality of Cheng, Lin, Shen and Li, as checks.

Example:
    >>> import jax.numpy as jnp
    >>> from uat_jax import universality
    >>> universality.check_feedforward(jnp.tanh).met
    True
    >>> universality.check_feedforward(lambda x: 2 * x).met  # An affine activation is not enough.
    False
"""

from .distinguish import DistinguishabilityReport, check_distinguishability
from .equivariance import EquivarianceReport, check_equivariance, check_map_equivariance
from .feedforward import FeedForwardReport, check_feedforward
from .groups import Group
from .kernel import KernelReport, check_kernel
from .pattern import PatternReport, check_pattern
from .stacks import symmetry_group
from .verdicts import Verdict, Witness

__all__ = [
    "DistinguishabilityReport",
    "EquivarianceReport",
    "FeedForwardReport",
    "Group",
    "KernelReport",
    "PatternReport",
    "Verdict",
    "Witness",
    "check_distinguishability",
    "check_equivariance",
    "check_feedforward",
    "check_kernel",
    "check_map_equivariance",
    "check_pattern",
    "symmetry_group",
]
