"""Eigenvalue and singular value decompositions whose derivatives nest and map.

torch's forward rules divide by the zero gap on the diagonal and then overwrite it, which is NaN
when differentiated, and its complex pullbacks compare values, which vmap refuses.
"""

from typing import Any

import torch
from torch import Tensor

from interop.adapter import formulas

from . import _transforms
from ._promotion import Function


def _eye(a: Tensor) -> Tensor:
    return torch.eye(a.shape[-1], dtype=torch.bool, device=a.device)


def _diagonal(a: Tensor) -> Tensor:
    return a.diagonal(dim1=-2, dim2=-1)


def _from_lower(x: Tensor) -> Tensor:
    """The Hermitian matrix in the lower triangle. torch reads that, but differentiates both."""
    if not _transforms.may_differentiate(x):
        return x
    return torch.where(_eye(x), x.real.to(x.dtype), x.tril() + x.tril().mH)


def _over_gaps(a: Tensor, values: Tensor) -> Tensor:
    """`a[i, j] / (values[j] - values[i])` off the diagonal, and 0 on it."""
    gaps = values[..., None, :] - values[..., :, None]
    return torch.where(_eye(a), 0, a / torch.where(_eye(a), 1, gaps))


def _factorization(
    decompose: Function, pushforward: Function, pullback: Function, *, always: bool = False
) -> Function:
    """`decompose`, with rules in terms of its factors. An unused factor's cotangent is `None`."""

    class Factorization(torch.autograd.Function):
        @staticmethod
        def forward(a: Tensor) -> Any:
            return tuple(decompose(a))

        @staticmethod
        def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
            ctx.set_materialize_grads(False)
            ctx.save_for_backward(*output)
            ctx.save_for_forward(*output)

        @staticmethod
        def backward(ctx: Any, *cotangents: Tensor | None) -> Any:
            if all(g is None for g in cotangents):
                return None
            return pullback(*cotangents, *ctx.saved_tensors)

        @staticmethod
        def vmap(info: Any, in_dims: Any, a: Tensor) -> Any:
            factors = tuple(factorize(a.movedim(in_dims[0], 0)))
            return factors, (0,) * len(factors)

    class WithForwardMode(Factorization):
        @staticmethod
        def jvp(ctx: Any, t: Tensor) -> Any:
            with _transforms.resume_forward_mode():
                return pushforward(t, *ctx.saved_tensors)

    def factorize(a: Tensor) -> Any:
        if _transforms.forward_mode():  # Only then, as Dynamo refuses a Function with a jvp.
            return WithForwardMode.apply(a)  # type: ignore[no-untyped-call]
        if always or a.is_complex():
            return Factorization.apply(a)  # type: ignore[no-untyped-call]
        return decompose(a)

    return factorize


def _eigh_pushforward(t: Tensor, w: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
    p = v.mH @ t @ v
    return _diagonal(p).real.clone(), v @ _over_gaps(p, w)


def _eigh_pullback(dw: Tensor | None, dv: Tensor | None, w: Tensor, v: Tensor) -> Any:
    left: Any = 0 if dw is None else v * dw[..., None, :]
    return (left if dv is None else left + v @ _over_gaps(v.mH @ dv, w)) @ v.mH


_eigh = _factorization(torch.linalg.eigh, _eigh_pushforward, _eigh_pullback)


def eigh(x: Tensor, /) -> Any:
    return torch.return_types.linalg_eigh(_eigh(_from_lower(x)))  # type: ignore[attr-defined]


def eigvalsh(x: Tensor, /) -> Any:
    if _transforms.forward_mode() or (x.requires_grad and x.is_complex()):
        return eigh(x).eigenvalues
    return torch.linalg.eigvalsh(_from_lower(x))


def _eig_pushforward(t: Tensor, w: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
    p = torch.linalg.inv_ex(v).inverse @ t.to(v.dtype) @ v
    dv = v @ _over_gaps(p, w)
    return _diagonal(p).clone(), dv - v * _diagonal(v.mH @ dv)[..., None, :]  # Unit columns.


def _eig_pullback(dw: Tensor | None, dv: Tensor | None, w: Tensor, v: Tensor) -> Tensor:
    inner = 0 if dw is None else torch.diag_embed(dw)
    if dv is not None:
        inner = inner + _over_gaps(v.mH @ (dv - v * _diagonal(v.mH @ dv)[..., None, :]), w.conj())
    return torch.linalg.inv_ex(v).inverse.mH @ inner @ v.mH  # type: ignore[no-any-return]


_eig = _factorization(torch.linalg.eig, _eig_pushforward, _eig_pullback)
# The rules work in complex numbers, but LAPACK's real routine is faster and exact on pairs.
_real_eig = _factorization(lambda a: torch.linalg.eig(a.real), _eig_pushforward, _eig_pullback)


def eig(x: Tensor, /) -> Any:
    if not _transforms.may_differentiate(x):
        return torch.linalg.eig(x)
    decompose = _eig if x.is_complex() else _real_eig
    complex_x = x.to(torch.promote_types(x.dtype, torch.complex64))
    return torch.return_types.linalg_eig(decompose(complex_x))  # type: ignore[attr-defined]


def eigvals(x: Tensor, /) -> Any:
    return eig(x).eigenvalues


def _over_square_gaps(a: Tensor, s: Tensor) -> Tensor:
    """`a[i, j] / (s[j]**2 - s[i]**2)` off the diagonal, in two steps that do not overflow."""
    return _over_gaps(a / torch.where(_eye(a), 1, s[..., None, :] + s[..., None]), s)


def _phase_and_outside(moved: Tensor, p: Tensor, u: Tensor, s: Tensor) -> Any:
    """The part of the map between `t @ v` and `du` that is its own adjoint, with `p = u^H moved`.

    `u` takes half of the change of phase against `v`, and all of a change outside its span.
    """
    part: Any = moved - u @ p if u.shape[-2] > u.shape[-1] else None
    if u.is_complex():
        phase = u * (0.5j * _diagonal(p).imag)[..., None, :]
        part = phase if part is None else part + phase
    return 0 if part is None else part / s[..., None, :]


def _svd_pushforward(t: Tensor, u: Tensor, s: Tensor, vh: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    def side(moved: Tensor, u: Tensor) -> Any:
        p = u.mH @ moved
        scaled = p * s[..., None, :]
        return u @ _over_square_gaps(scaled + scaled.mH, s) + _phase_and_outside(moved, p, u, s)

    ds = _diagonal(u.mH @ t @ vh.mH).real.clone()
    return side(t @ vh.mH, u), ds, side(t.mH @ u, vh.mH).mH.resolve_conj()


def _svd_pullback(du: Any, ds: Any, dvh: Any, u: Tensor, s: Tensor, vh: Tensor) -> Any:
    def side(du: Tensor, u: Tensor) -> Any:
        p = u.mH @ du
        return u @ _over_square_gaps(p - p.mH, s) * s[..., None, :] + _phase_and_outside(
            du, p, u, s
        )

    terms = [] if ds is None else [(u * ds[..., None, :]) @ vh]
    terms += [] if du is None else [side(du, u) @ vh]
    terms += [] if dvh is None else [u @ side(dvh.mH, vh.mH).mH]
    return sum(terms[1:], terms[0])


def _refuse_full(*args: Any) -> Any:
    raise formulas.undetermined_vectors("svd", "full_matrices=False")


_svd = _factorization(
    lambda a: torch.linalg.svd(a, full_matrices=False), _svd_pushforward, _svd_pullback
)
_full_svd = _factorization(torch.linalg.svd, _refuse_full, _refuse_full, always=True)


def svd(x: Tensor, /, *, full_matrices: bool = True) -> Any:
    decompose = _full_svd if full_matrices and x.shape[-2] != x.shape[-1] else _svd
    return torch.return_types.linalg_svd(decompose(x))  # type: ignore[attr-defined]


def svdvals(x: Tensor, /) -> Any:
    if _transforms.forward_mode() or (x.requires_grad and x.is_complex()):
        return _svd(x)[1]
    return torch.linalg.svdvals(x)
