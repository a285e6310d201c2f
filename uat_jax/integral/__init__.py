"""The attention integral, and the methods that compute it."""

from .attend import attend
from .sharded import Sharded

__all__ = ["Sharded", "attend"]
