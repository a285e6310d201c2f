"""Wasserstein distances between measures."""

from .distance import Distance, wasserstein

__all__ = ["Distance", "wasserstein"]
