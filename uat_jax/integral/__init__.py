"""The attention integral, and the methods that compute it."""

from .attend import attend

__all__ = ["attend"]
