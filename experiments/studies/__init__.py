"""Studies: what an experiment measures of a trained model, beyond the standard errors."""

from .base import Findings, Study

__all__ = ["Findings", "Study"]
