"""Transformers on measures, and the maps that they approximate."""

from . import contexts, targets
from .attention import MeasureAttention, gamma, laplace_transform
from .baselines import ContextFreeMLP, DeepSets
from .integral import attend
from .maps import InContextMap, causal, compose, push_forward, tokenwise
from .measure import Measure, stack
from .transformer import MeasureTransformer
