"""Transformers on measures, and the maps that they approximate."""

from . import (
    analysis,
    contexts,
    equal_size,
    estimators,
    pretrained,
    published,
    refinement,
    targets,
    universality,
)
from .analysis import worst_case
from .attention import MeasureAttention, gamma, laplace_transform
from .baselines import ContextFreeMLP, DeepSets, PooledMLP
from .integral import Sharded, attend
from .labels import hide_labels
from .laws import causality_violations, law_violations
from .layers.wide import WideBlock
from .maps import InContextMap, WithTime, causal, compose, push_forward, tokenwise
from .measure import Measure, stack
from .refinement import refine
from .set_transformer import SetTransformer
from .transformer import MeasureTransformer
from .transport import Distance, wasserstein
from .universality import check_pattern

__all__ = [
    "ContextFreeMLP",
    "DeepSets",
    "Distance",
    "InContextMap",
    "Measure",
    "MeasureAttention",
    "MeasureTransformer",
    "PooledMLP",
    "SetTransformer",
    "Sharded",
    "WideBlock",
    "WithTime",
    "analysis",
    "attend",
    "causal",
    "causality_violations",
    "check_pattern",
    "compose",
    "contexts",
    "equal_size",
    "estimators",
    "gamma",
    "hide_labels",
    "laplace_transform",
    "law_violations",
    "pretrained",
    "published",
    "push_forward",
    "refine",
    "refinement",
    "stack",
    "targets",
    "tokenwise",
    "universality",
    "wasserstein",
    "worst_case",
]
