"""torch's functions in terms of primitives that follow NumPy's signatures.

Each translation takes the primitive and then torch's own arguments. It passes on only the options
that are not at their default, so a primitive needs only those that its callers use.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, linalg, special

Call = Callable[..., Any]
return_types: Any = torch.return_types  # Its stubs lack the linalg ones.

TRANSLATIONS: dict[Call, tuple[Call, tuple[Call, ...]]] = {}
"""For each of torch's functions, its translation and every spelling of that function."""


def _translates(*spellings: Call) -> Callable[[Call], Call]:
    def add(translation: Call) -> Call:
        TRANSLATIONS.update(dict.fromkeys(spellings, (translation, spellings)))
        return translation

    return add


def _options(**pairs: tuple[Any, Any]) -> dict[str, Any]:
    return {name: value for name, (value, default) in pairs.items() if value != default}


def _hermitian(a: Tensor) -> Tensor:
    """`a`, with the derivative of its Hermitian part, which is the one that torch gives."""
    part = (a + a.mH) / 2
    return a.detach() + (part - part.detach())


def _axis(dim: Any) -> Any:
    return (tuple(dim) or None) if isinstance(dim, list | tuple) else dim


def _as(x: Tensor, dtype: torch.dtype | None) -> Tensor:
    return x if dtype is None else x.to(dtype)


def _unary(f: Call, input: Tensor | None = None, *, A: Tensor | None = None) -> Any:
    return f(A if input is None else input)


_translates(linalg.det, torch.det, Tensor.det)(_unary)
_translates(linalg.matrix_exp, torch.matrix_exp, Tensor.matrix_exp)(_unary)
_translates(torch.sinc, special.sinc, Tensor.sinc)(_unary)
_translates(torch.expm1, special.expm1, Tensor.expm1)(_unary)


def _binary(f: Call, input: Any, other: Any) -> Any:
    return f(input, other)


_translates(torch.logaddexp, Tensor.logaddexp)(_binary)
_translates(torch.xlogy, special.xlogy, Tensor.xlogy)(_binary)


@_translates(torch.pow, Tensor.pow, Tensor.__pow__)
def _pow(f: Call, input: Any, exponent: Any) -> Any:
    return f(input, exponent)


@_translates(linalg.slogdet, torch.slogdet, Tensor.slogdet)
def _slogdet(f: Call, A: Tensor) -> Any:
    return return_types.linalg_slogdet(tuple(f(A)))


@_translates(linalg.solve)
def _solve(f: Call, A: Tensor, B: Tensor, *, left: bool = True) -> Any:
    if not left:
        return f(A.mT, B.mT).mT
    return f(A, B[..., None])[..., 0] if B.ndim > 1 and B.shape == A.shape[:-1] else f(A, B)


@_translates(linalg.lstsq)
def _lstsq(f: Call, input: Tensor, b: Tensor, rcond: Any = None, *, driver: Any = None) -> Any:
    vectors = b.ndim > 1 and b.shape == input.shape[:-1]
    driver = driver or ("gelsy" if input.is_cpu else "gels")
    rcond = 0.0 if driver == "gels" else rcond  # That one takes the rank to be full.
    x, residuals, rank, values = f(
        input, b[..., None] if vectors else b, **_options(rcond=(rcond, None))
    )
    # What each of torch's drivers leaves empty.
    empty = values.new_empty(0)
    return return_types.linalg_lstsq((
        x[..., 0] if vectors else x,
        empty if driver == "gelsy" or not residuals.numel() else residuals,
        rank.new_empty(0) if driver == "gels" else rank,
        values if driver in ("gelsd", "gelss") else empty,
    ))  # fmt: skip


@_translates(linalg.pinv)
def _pinv(
    f: Call, input: Tensor, rcond: Any = None, hermitian: bool = False, *, rtol: Any = None
) -> Any:
    cutoff = _options(rcond=(rtol if rcond is None else rcond, None))
    return f(_hermitian(input), hermitian=True, **cutoff) if hermitian else f(input, **cutoff)


@_translates(linalg.cholesky)
def _cholesky(f: Call, input: Tensor, *, upper: bool = False) -> Any:
    return f(_hermitian(input), **_options(upper=(upper, False)))


@_translates(linalg.qr)
def _qr(f: Call, A: Tensor, mode: str = "reduced") -> Any:
    result = f(A, **_options(mode=(mode, "reduced")))
    return return_types.linalg_qr((A.new_empty(0), result) if mode == "r" else tuple(result))


@_translates(linalg.eig)
def _eig(f: Call, input: Tensor) -> Any:
    return return_types.linalg_eig(tuple(f(input)))


@_translates(linalg.eigh)
def _eigh(f: Call, input: Tensor, UPLO: str = "L") -> Any:
    return return_types.linalg_eigh(tuple(f(_hermitian(input), **_options(UPLO=(UPLO, "L")))))


@_translates(linalg.eigvalsh)
def _eigvalsh(f: Call, input: Tensor, UPLO: str = "L") -> Any:
    result = f(_hermitian(input), **_options(UPLO=(UPLO, "L")))
    return result if isinstance(result, Tensor) else result[0]


@_translates(linalg.svd)
def _svd(f: Call, A: Tensor, full_matrices: bool = True, *, driver: Any = None) -> Any:
    return return_types.linalg_svd(tuple(f(A, **_options(full_matrices=(full_matrices, True)))))


@_translates(linalg.svdvals)
def _svdvals(f: Call, A: Tensor, *, driver: Any = None) -> Any:
    return f(A, compute_uv=False)


@_translates(linalg.norm)
def _norm(
    f: Call,
    input: Tensor,
    ord: Any = None,
    dim: Any = None,
    keepdim: bool = False,
    dtype: Any = None,
) -> Any:
    options = _options(ord=(ord, None), axis=(_axis(dim), None), keepdims=(keepdim, False))
    return f(_as(input, dtype), **options)


@_translates(linalg.matrix_norm)
def _matrix_norm(
    f: Call,
    input: Tensor,
    ord: Any = "fro",
    dim: Any = (-2, -1),
    keepdim: bool = False,
    dtype: Any = None,
) -> Any:
    return _norm(f, input, ord, dim, keepdim, dtype)


@_translates(linalg.vector_norm)
def _vector_norm(
    f: Call, x: Tensor, ord: Any = 2, dim: Any = None, keepdim: bool = False, dtype: Any = None
) -> Any:
    """NumPy would take the norm over two axes as a matrix's, so they are first made one."""
    chosen = [dim] if isinstance(dim, int) else dim or range(x.ndim)
    axes = [axis % x.ndim for axis in chosen] if x.ndim else []
    others = [axis for axis in range(x.ndim) if axis not in axes]
    sizes = [x.shape[axis] for axis in others], math.prod(x.shape[axis] for axis in axes)
    rows = x.permute(others + axes).reshape(*sizes[0], sizes[1])
    result = _norm(f, rows, None if ord == 2 else ord, -1 if others else None, False, dtype)
    kept = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
    return result.reshape(kept) if keepdim else result


@_translates(torch.norm, Tensor.norm)
def _legacy_norm(
    f: Call,
    input: Tensor,
    p: Any = "fro",
    dim: Any = None,
    keepdim: bool = False,
    dtype: Any = None,
) -> Any:
    if p == "nuc":
        return _norm(f, input, p, dim, keepdim, dtype)
    return _vector_norm(f, input, 2 if p in ("fro", None) else p, dim, keepdim, dtype)


@_translates(torch.logsumexp, special.logsumexp, Tensor.logsumexp)
def _logsumexp(f: Call, input: Tensor, dim: Any, keepdim: bool = False) -> Any:
    return f(input, _axis(dim), **_options(keepdims=(keepdim, False)))


@_translates(torch.prod, Tensor.prod)
def _prod(f: Call, input: Tensor, dim: Any = None, keepdim: bool = False, dtype: Any = None) -> Any:
    return f(_as(input, dtype), **_options(axis=(dim, None), keepdims=(keepdim, False)))


@_translates(torch.cumprod, Tensor.cumprod)
def _cumprod(f: Call, input: Tensor, dim: int, dtype: Any = None) -> Any:
    return f(_as(input, dtype), dim) if input.ndim else f(_as(input, dtype)[None], 0)[0]
