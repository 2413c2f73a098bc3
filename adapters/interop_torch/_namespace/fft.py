"""The standard's Fourier transforms."""

import array_api_compat.torch.fft as _fft
import torch
from array_api_compat.torch.fft import *  # noqa: F403

from ._creation import _double_by_default
from ._promotion import floating as _floating
from ._promotion import unary as _unary

# torch would transform integers in single precision.
fft, ifft, rfft, irfft, hfft, ihfft = (
    _unary(fn, _floating)
    for fn in (
        torch.fft.fft,
        torch.fft.ifft,
        torch.fft.rfft,
        torch.fft.irfft,
        torch.fft.hfft,
        torch.fft.ihfft,
    )
)
fftn, ifftn, rfftn, irfftn = (
    _unary(fn, _floating) for fn in (_fft.fftn, _fft.ifftn, _fft.rfftn, _fft.irfftn)
)
fftfreq = _double_by_default(torch.fft.fftfreq)
rfftfreq = _double_by_default(torch.fft.rfftfreq)
