"""FINUFFT's type 1 and type 2 transforms, differentiable in the points and in the coefficients.

Each rule is array code that calls the other transform, so there is every mode and every order.
Run this file to locate point sources from their Fourier modes, on each engine.
"""

import math
from collections.abc import Iterator
from typing import Any

import finufft
import numpy as np

import interop
from interop import Array, Example, Spec, Thunk

EPS = 1e-12
interop.constant(finufft)  # Each call makes its own plan, so no rule need run again.


def _modes_out(points: Array, strengths: Array, *, shape: tuple[int, ...], **_: Any) -> Spec:
    if points.shape != (len(shape), strengths.shape[-1]):
        raise ValueError(f"nufft1: give points the shape {len(shape), strengths.shape[-1]}")
    dtype = np.result_type(points.dtype, strengths.dtype, np.complex64)
    return Spec((*strengths.shape[:-1], *shape), dtype)


def _values_out(points: Array, modes: Array, **_: Any) -> Spec:
    if points.ndim != 2 or points.shape[0] > modes.ndim:
        raise ValueError("nufft2: give points the shape (d, m), for the last d axes of modes")
    dtype = np.result_type(points.dtype, modes.dtype, np.complex64)
    return Spec((*modes.shape[: -points.shape[0]], points.shape[1]), dtype)


@interop.primitive(host=True, out=_modes_out, batched="strengths", accuracy=EPS)
def nufft1(
    points: Array, strengths: Array, *, shape: tuple[int, ...], sign: int = 1, eps: float = EPS
) -> Array:
    """f[..., k] = sum_j strengths[..., j] exp(sign i k . points[:, j]), on a grid of `shape`."""
    return _run(1, points, strengths, shape, sign, eps, _modes_out(points, strengths, shape=shape))


@interop.primitive(host=True, out=_values_out, batched="modes", accuracy=EPS)
def nufft2(points: Array, modes: Array, *, sign: int = -1, eps: float = EPS) -> Array:
    """c[..., j] = sum_k modes[..., k] exp(sign i k . points[:, j])."""
    return _run(
        2, points, modes, modes.shape[-len(points) :], sign, eps, _values_out(points, modes)
    )


def _run(
    kind: int, points: Array, data: Array, shape: Any, sign: int, eps: float, out: Spec
) -> Array:
    if not np.isfinite(points).all() or sign not in (1, -1):  # FINUFFT indexes memory by point.
        raise ValueError(f"nufft{kind}: give finite points, and a sign of 1 or -1")
    if not data.size or not math.prod(out.shape):
        return np.zeros(out.shape, out.dtype)
    rows = data.reshape(-1, *(shape if kind == 2 else points.shape[1:]))
    # Come as near to `eps` as the precision allows, where FINUFFT would refuse single precision.
    eps, lenient = max(eps, 8 * np.finfo(out.dtype).eps), {"allow_tol_too_small": 1, "showwarn": 0}
    plan = finufft.Plan(kind, shape, len(rows), eps, sign, out.dtype, **lenient)
    plan.setpts(*np.ascontiguousarray(points, np.finfo(out.dtype).dtype))
    return plan.execute(np.ascontiguousarray(rows, out.dtype)).reshape(out.shape)


def _slopes(points: Array, modes: Array, sign: int, eps: float) -> Array:
    """The gradient of `nufft2` at each point, (..., d, m): the transform of sign i k modes."""
    xp, d = interop.namespace(points, modes), points.shape[0]
    axes = [xp.arange(n, dtype=points.dtype) - n // 2 for n in modes.shape[-d:]]
    k = xp.stack(xp.meshgrid(*axes, indexing="ij"))
    return sign * 1j * nufft2(points, k * xp.expand_dims(modes, axis=-d - 1), sign=sign, eps=eps)


@nufft1.rrule(host=False)
def _(points: Array, strengths: Array, *, shape: tuple[int, ...], sign: int, eps: float) -> Any:
    xp = interop.namespace(points, strengths)
    return nufft1(points, strengths, shape=shape, sign=sign, eps=eps), lambda df: (
        Thunk(lambda: xp.conj(strengths)[..., None, :] * _slopes(points, df, -sign, eps)),
        Thunk(lambda: nufft2(points, df, sign=-sign, eps=eps)),
    )


@nufft2.rrule(host=False)
def _(points: Array, modes: Array, *, sign: int, eps: float) -> Any:
    xp, shape = interop.namespace(points, modes), tuple(modes.shape[-points.shape[0] :])
    return nufft2(points, modes, sign=sign, eps=eps), lambda dc: (
        Thunk(lambda: dc[..., None, :] * xp.conj(_slopes(points, modes, sign, eps))),
        Thunk(lambda: nufft1(points, dc, shape=shape, sign=-sign, eps=eps)),
    )


# ---- Inputs for `interop check` ----


def _complex(rng: np.random.Generator, *shape: int) -> Array:
    return rng.normal(size=shape) + 1j * rng.normal(size=shape)


@nufft1.examples
def _(rng: np.random.Generator) -> Iterator[Example]:
    yield Example(rng.uniform(-3, 3, (2, 5)), _complex(rng, 3, 5), shape=(4, 3))
    yield Example(rng.uniform(-3, 3, (1, 5)), rng.normal(size=5), shape=(6,), sign=-1)


@nufft2.examples
def _(rng: np.random.Generator) -> Iterator[Example]:
    yield Example(rng.uniform(-3, 3, (3, 5)), _complex(rng, 2, 4, 3, 2))


# ---- The task ----


def main() -> None:
    """Find where six sources are, and their strengths in two channels, from 16 x 16 modes."""
    from _fitting import fit

    rng = np.random.default_rng(0)
    points, strengths = rng.uniform(-3, 3, (2, 6)), rng.uniform(1, 2, (2, 6))
    measured = nufft1(points, strengths, shape=(16, 16))

    def misfit(points: Array, strengths: Array, measured: Array) -> Array:
        xp = interop.namespace(points, strengths)
        residual = nufft1(points, strengths, shape=(16, 16)) - measured
        return xp.mean(xp.real(residual * xp.conj(residual)))

    start = points + rng.uniform(-0.1, 0.1, points.shape), np.ones_like(strengths)
    for engine, (found, _) in fit(misfit, start, measured):
        print(f"{engine}: the sources are located to {abs(found - points).max():.0e}")


if __name__ == "__main__":
    main()
