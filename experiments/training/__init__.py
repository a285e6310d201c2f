"""Trains one model on one problem, and measures its errors."""
