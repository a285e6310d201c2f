"""Transformers on measures, and the maps that they approximate."""

from . import contexts, targets
from .attention import MeasureAttention, gamma, laplace_transform
from .baselines import ContextFreeMLP, DeepSets
from .integral import Sharded, attend
from .laws import law_violations
from .maps import InContextMap, causal, compose, push_forward, tokenwise
from .measure import Measure, stack
from .transformer import MeasureTransformer
from .transport import Distance, wasserstein

__all__ = [
    "ContextFreeMLP",
    "DeepSets",
    "Distance",
    "InContextMap",
    "Measure",
    "MeasureAttention",
    "MeasureTransformer",
    "Sharded",
    "attend",
    "causal",
    "compose",
    "contexts",
    "gamma",
    "laplace_transform",
    "law_violations",
    "push_forward",
    "stack",
    "targets",
    "tokenwise",
    "wasserstein",
]
