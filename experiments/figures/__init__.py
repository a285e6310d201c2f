"""Figures. They read tables and never models, so they can be drawn again without training."""

from .errors import Comparison, draw

__all__ = ["Comparison", "draw"]
