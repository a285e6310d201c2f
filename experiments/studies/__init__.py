"""Studies: what each experiment measures and draws beyond the standard errors."""

from ..jobs.job import Findings, Study

__all__ = ["Findings", "Study"]
