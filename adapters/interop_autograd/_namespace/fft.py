"""The standard's Fourier transforms.

The DFT matrix is symmetric, so each transpose is a transform in the same direction with the same
norm. Transforms over several axes are built from those over one.
"""

from collections.abc import Sequence
from typing import Any

import array_api_compat.numpy.fft as _numpy
import numpy as np

from . import _define
from ._define import Array, Function
from ._manipulation import _along, concat

fftfreq = _numpy.fftfreq
rfftfreq = _numpy.rfftfreq
fftshift: Function = _define.linear(np.fft.fftshift, lambda g, x, axes=None: ifftshift(g, axes))
ifftshift: Function = _define.linear(np.fft.ifftshift, lambda g, x, axes=None: fftshift(g, axes))


def __getattr__(name: str) -> Any:
    return _define.outside_standard(_numpy, name)


def _resize(g: Array, length: int, axis: int) -> Array:
    """Crop or pad with zeros, to undo what `n` did to the input."""
    shape = list(g.shape)
    shape[axis] = length - shape[axis]
    if shape[axis] > 0:
        return concat([g, np.zeros(shape, g.dtype)], axis=axis)
    return g[_along(axis, slice(length))] if shape[axis] else g


def _to_spectrum(fn: Function, full: Function) -> Function:
    """A transform whose result is that of `full`, or the first half of it."""

    def transpose(
        g: Array, x: Array, n: int | None = None, axis: int = -1, norm: str = "backward"
    ) -> Array:
        return _resize(full(g, n=n or x.shape[axis], axis=axis, norm=norm), x.shape[axis], axis)

    return _define.linear(fn, transpose)


def _from_half_spectrum(fn: Function, half: Function) -> Function:
    """A real transform in which each frequency but 0 and n/2 stands for its mirror image too."""

    def transpose(
        g: Array, x: Array, n: int | None = None, axis: int = -1, norm: str = "backward"
    ) -> Array:
        n = g.shape[axis]
        counts = np.where(2 * np.arange(n // 2 + 1) % n == 0, 1, 2).astype(g.dtype)
        counts = counts.reshape((-1,) + (1,) * (x.ndim - 1 - axis % x.ndim))
        return _resize(counts * half(g, axis=axis, norm=norm), x.shape[axis], axis)

    return _define.linear(fn, transpose)


fft: Function = _to_spectrum(_numpy.fft, lambda g, **options: fft(g, **options))
ifft: Function = _to_spectrum(_numpy.ifft, lambda g, **options: ifft(g, **options))
rfft = _to_spectrum(_numpy.rfft, fft)
ihfft = _to_spectrum(_numpy.ihfft, ifft)
irfft = _from_half_spectrum(_numpy.irfft, ihfft)
hfft = _from_half_spectrum(_numpy.hfft, rfft)


def _over_axes(plain: Function, last: Function, others: Function) -> Function:
    """Apply `last` to the last of the axes and `others` to the rest."""

    def transform(
        x: Array,
        /,
        *,
        s: Sequence[int] | None = None,
        axes: Sequence[int] | None = None,
        norm: str = "backward",
    ) -> Array:
        if axes is None:
            axes = range(-(x.ndim if s is None else len(s)), 0)
        sizes = [None] * len(axes) if s is None else s
        steps = list(zip([others] * (len(axes) - 1) + [last], sizes, axes, strict=True))
        # The real side of a real transform comes first going in, and last coming out.
        for step, n, axis in steps if last is irfft else reversed(steps):
            x = step(x, n=x.shape[axis] if n == -1 else n, axis=axis, norm=norm)
        return x

    return _define.composite(plain)(transform)


fftn = _over_axes(_numpy.fftn, fft, fft)
ifftn = _over_axes(_numpy.ifftn, ifft, ifft)
rfftn = _over_axes(_numpy.rfftn, rfft, fft)
irfftn = _over_axes(_numpy.irfftn, irfft, ifft)
