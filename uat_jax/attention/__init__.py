"""Attention layers on measures."""

from .elementary import gamma, laplace_transform
from .softmax import MeasureAttention

__all__ = ["MeasureAttention", "gamma", "laplace_transform"]
