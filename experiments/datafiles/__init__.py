"""Readers of users' contexts: tables, .npz and .npy."""

from .layout import TableOptions
from .read import read_contexts
from .tokens import Tokens

__all__ = ["TableOptions", "Tokens", "read_contexts"]
