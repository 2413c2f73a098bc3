"""The Array API on autograd: NumPy's values, with derivatives in both modes to any order.

The derivatives belong to this package's own primitives; those of `autograd.numpy` are untouched.
"""

# ruff: noqa: F401, F403  (every import here is part of the namespace)

from typing import Any

import array_api_compat.numpy as _numpy
from numpy import (
    bool,
    complex64,
    complex128,
    e,
    float32,
    float64,
    inf,
    int8,
    int16,
    int32,
    int64,
    nan,
    newaxis,
    pi,
    uint8,
    uint16,
    uint32,
    uint64,
)

from . import _define, fft, linalg
from ._creation import *
from ._elementwise import *
from ._manipulation import *
from ._products import *
from ._reductions import *

__array_api_version__ = "2025.12"


class __array_namespace_info__(_numpy.__array_namespace_info__):  # type: ignore[misc, name-defined]
    def capabilities(self) -> dict[str, Any]:
        # Libraries that ask then select with `where`, as they do on the other engines.
        return {**super().capabilities(), "boolean indexing": False, "data-dependent shapes": False}


def __getattr__(name: str) -> Any:
    return _define.outside_standard(_numpy, name)
