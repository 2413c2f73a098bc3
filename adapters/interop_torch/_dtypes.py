"""The dtypes that torch and NumPy share."""

from typing import Any

import numpy as np
import torch

_SHARED = (
    *("bool", "uint8", "uint16", "uint32", "uint64", "int8", "int16", "int32", "int64"),
    *("float16", "float32", "float64", "complex64", "complex128"),
)
TORCH_DTYPES: dict[np.dtype[Any], torch.dtype] = {np.dtype(n): getattr(torch, n) for n in _SHARED}
WIDENED = {torch.bfloat16: torch.float32, torch.complex32: torch.complex64}
NUMPY_DTYPES = {dtype: numpy for numpy, dtype in TORCH_DTYPES.items()}
NUMPY_DTYPES |= {narrow: NUMPY_DTYPES[wide] for narrow, wide in WIDENED.items()}
REAL_DTYPES = {d: d.to_real() for d in (torch.complex32, torch.complex64, torch.complex128)}
