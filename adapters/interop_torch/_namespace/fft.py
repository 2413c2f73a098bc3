"""The standard's Fourier transforms."""

from typing import Any

import array_api_compat.torch.fft as _fft
import torch
from array_api_compat.torch.fft import *  # noqa: F403

from ._promotion import Function as _Function
from ._promotion import floating as _floating
from ._promotion import unary as _unary


def _along_one_axis(name: str) -> _Function:
    own = getattr(torch.fft, name)

    def transform(x: Any, /, n: int | None = None, axis: int = -1, norm: Any = "backward") -> Any:
        return own(_floating(x), n, axis, norm)

    transform.__name__ = transform.__qualname__ = name
    return transform


# torch would transform integers in single precision.
fft, ifft, rfft, irfft, hfft, ihfft = map(
    _along_one_axis, ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft")
)
fftn, ifftn, rfftn, irfftn = (
    _unary(fn, _floating) for fn in (_fft.fftn, _fft.ifftn, _fft.rfftn, _fft.irfftn)
)


def fftfreq(n: int, /, d: float = 1.0, *, dtype: Any = None, device: Any = None) -> Any:
    return torch.fft.fftfreq(n, dtype=dtype or torch.float64, device=device) / d


def rfftfreq(n: int, /, d: float = 1.0, *, dtype: Any = None, device: Any = None) -> Any:
    return torch.fft.rfftfreq(n, dtype=dtype or torch.float64, device=device) / d
