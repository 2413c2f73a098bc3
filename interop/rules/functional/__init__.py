"""Reductions over a function, whose rules ask the running engine for that function's derivative."""

from ._sum_map import sum_map

__all__ = ["sum_map"]
