"""Figures. They read tables and never models, so they can be drawn again without training."""

from .canvas import Canvas
from .errors import Comparison, error_exhibits
from .exhibits import Exhibit, publish

__all__ = ["Canvas", "Comparison", "Exhibit", "error_exhibits", "publish"]
