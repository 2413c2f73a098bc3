"""The Array API on plain NumPy arrays: array-api-compat's, and what the engines add to it."""

# ruff: noqa: F403  (each import is part of the namespace)
# mypy: disable-error-code="no-redef"

from importlib import import_module as _import_module
from typing import Any

import array_api_compat.numpy
import numpy as np
from array_api_compat.numpy import *

from interop._xp import formulas as _formulas

_compat: Any = array_api_compat.numpy  # A type checker cannot see the names that it copies in.

# `from . import linalg` would find the one that array-api-compat has just put here.
linalg = _import_module(".linalg", __name__)

# array-api-compat's own versions of these refuse a Python number.
ceil, floor, sign, trunc = np.ceil, np.floor, np.sign, np.trunc
sum = _formulas.in_double(np.add.reduce)


def clip(x: Any, /, min: Any = None, max: Any = None) -> Any:
    x = np.asarray(x)
    return (_compat.clip if x.dtype.kind == "f" else np.clip)(x, min, max)
