"""Ordinary differential equations, with adaptive steps in the solution and in its derivatives."""

from .._solving import ConvergenceError
from ._odeint import odeint

__all__ = ["ConvergenceError", "odeint"]
