"""Definite integrals, whose derivatives are integrals with their own control of error."""

from .._solving import ConvergenceError
from ._quad import quad

__all__ = ["ConvergenceError", "quad"]
