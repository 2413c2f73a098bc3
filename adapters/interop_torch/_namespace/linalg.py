"""The standard's linear algebra extension.

The `_ex` functions of torch do not wait for the device to report a failure, so a singular or
indefinite matrix gives infinities or NaN, as on JAX. torch's forward rules for `solve`, `det` and
`slogdet` treat the LU factors as constants, so in forward mode those are computed in the open.
"""

# ruff: noqa: F401, F403  (what is imported here is part of the extension)
# mypy: disable-error-code="no-redef"

from typing import Any

import torch
from array_api_compat.torch.linalg import *
from torch import Tensor

from interop.adapter import formulas as _formulas
from interop_torch import _namespace as _xp

from . import _promotion, _transforms
from ._arrays import matmul, matrix_transpose, tensordot, vecdot
from ._decompositions import _diagonal, _from_lower, eig, eigh, eigvals, eigvalsh, svd, svdvals
from ._elementwise import real as _real
from ._promotion import Axes

outer = _promotion.binary(torch.outer)


def cholesky(x: Tensor, /, *, upper: bool = False) -> Any:
    lower, failed = torch.linalg.cholesky_ex(_from_lower(x))
    lower = lower * torch.where(failed != 0, torch.nan, 1).to(x.dtype)[..., None, None]
    return lower.mH.resolve_conj() if upper else lower


def inv(x: Any, /) -> Any:
    return torch.linalg.inv_ex(_promotion.floating(x)).inverse


def matrix_power(x: Tensor, n: int, /) -> Any:
    return torch.linalg.matrix_power(inv(x) if n < 0 else x, abs(n))


def pinv(x: Any, /, *, rtol: Any = None) -> Any:
    x = _promotion.floating(x)
    return _formulas.nan_slope_if_truncated(_xp, _pinv(x, rtol), x, x.detach(), rtol)


def _pinv(x: Tensor, rtol: Any) -> Any:
    if not x.is_complex():
        return torch.linalg.pinv(x, rtol=rtol)
    # Compiled, torch's complex pinv drops a conjugate. The real matrix of the same map has the same
    # singular values, each twice.
    rows, columns = x.shape[-2:]
    if rtol is None:
        rtol = max(int(rows), int(columns)) * torch.finfo(x.dtype).eps
    halves = torch.cat([x.real, -x.imag], -1), torch.cat([x.imag, x.real], -1)
    y = torch.linalg.pinv(torch.cat(halves, -2), rtol=rtol)
    return torch.complex(y[..., :columns, :rows], y[..., columns:, :rows])


def solve(x1: Any, x2: Any, /) -> Any:
    a, b = _promotion.promote(x1, x2, inexact=True)
    if b.ndim == 1:
        return solve(a, b[:, None])[..., 0]
    # With one axis fewer than `a`, torch may read `b` as a stack of vectors.
    a, b = a[(None,) * (b.ndim - a.ndim)], b[(None,) * (a.ndim - b.ndim)]
    if not _transforms.forward_mode():
        return torch.linalg.solve_ex(a, b).result
    return lu_solve(*lu_factor(a), b)


def lu_factor(a: Tensor, /) -> tuple[Tensor, Tensor]:
    lu, pivots, _ = torch.linalg.lu_factor_ex(a)
    return lu, pivots - 1


def lu_solve(lu: Tensor, pivots: Tensor, b: Tensor, /, *, adjoint: bool = False) -> Any:
    return torch.linalg.lu_solve(lu, pivots + 1, b, adjoint=adjoint)


def solve_triangular(a: Tensor, b: Tensor, /, *, upper: bool) -> Any:
    return torch.linalg.solve_triangular(a, b, upper=upper)


def slogdet(x: Any, /) -> Any:
    x = _promotion.floating(x)
    if not _transforms.forward_mode():
        return torch.linalg.slogdet(x)
    sign, size = torch.linalg.slogdet(x.detach())
    pivots = _diagonal(torch.linalg.lu_factor_ex(x).LU)
    # Zero, with the derivatives of the complex log det(x).
    change = torch.log1p(
        (pivots - pivots.detach()) / torch.where(pivots == 0, torch.nan, pivots.detach())
    )
    change = torch.where(sign == 0, 0, change.sum(-1))
    if x.is_complex():
        sign = sign * torch.exp(change - _real(change))
    return torch.return_types.linalg_slogdet((sign, size + _real(change)))  # type: ignore[attr-defined]


def _small_det(a: Tensor) -> Any:
    """The determinant as a polynomial, by expansion along the first row."""
    n = a.shape[-1]
    if n == 1:
        return a[..., 0, 0]
    minors = [torch.cat([a[..., 1:, :j], a[..., 1:, j + 1 :]], -1) for j in range(n)]
    terms = [(-1) ** j * a[..., 0, j] * _small_det(minor) for j, minor in enumerate(minors)]
    return sum(terms[1:], terms[0])


def det(x: Any, /) -> Any:
    x = _promotion.floating(x)
    # torch's derivative is zero at a singular matrix, or fails at third order.
    is_tracked = x.requires_grad or _transforms.forward_mode() or _transforms.functional()
    if x.shape[-1] == 0 or not is_tracked:
        return torch.linalg.det(x)
    value = torch.linalg.det(x.detach())
    small = x.shape[-1] <= 3
    smooth = _small_det(x) if small else _formulas.det_in_singular_basis(_xp, x, x.detach())
    return value + (smooth - smooth.detach())


def vector_norm(x: Any, /, *, axis: Axes = None, keepdims: bool = False, ord: float = 2) -> Any:
    x = _promotion.floating(x)
    if axis == ():
        x, axis, keepdims = x[None], 0, False
    if ord == 0:
        return torch.linalg.vector_norm(x, ord, axis, keepdims)
    # torch's own adds in order, and so loses digits. Its forward rule writes in place, which
    # reverse mode over it refuses. And it has no greatest element of an empty array.
    return _formulas.vector_norm(_xp, x, axis, keepdims, ord)


def matrix_norm(x: Any, /, *, keepdims: bool = False, ord: float | str = "fro") -> Any:
    return _formulas.matrix_norm(_xp, _promotion.floating(x), keepdims, ord)
