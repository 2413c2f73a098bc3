"""Compiled kernels in a compiled program, with no Python in between. Numba is loaded on demand."""

from __future__ import annotations

import functools
import importlib
import platform
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from interop import Primitive, Spec
from interop.adapter import HostJob
from interop.adapter.staging import ValueJob, is_parallel, is_strict, is_ufunc
from interop_jax._native import _ufuncs, _xla
from interop_jax._native._work import UnfitError, Work

if TYPE_CHECKING:
    from interop_jax._native._launch import Launch

__all__ = ["Launch", "UnfitError", "launch", "require_kernel"]


@functools.cache
def _obstacle() -> str | None:
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        return "native calls are known to work only on Linux on x86-64"
    if name := _xla.misfit(_xla.shipped_header()):
        return f"this jaxlib's {name} is not known"
    try:
        numba = importlib.import_module("numba")
    except ImportError as error:
        return f"native calls need Numba, which is the extra `native` ({error})"
    return "Numba's compiler is turned off" if numba.config.DISABLE_JIT else None


def require_kernel(primitive: Primitive[..., Any]) -> None:
    """Raise unless some calls of this host code can be native."""
    fn = primitive.fn
    if not (is_ufunc(fn) or type(fn).__module__ == "numba.core.registry"):
        raise UnfitError("it is neither a ufunc nor a Numba function")
    if is_parallel(fn):
        raise UnfitError("it starts threads of its own")
    if reason := _obstacle():
        raise UnfitError(reason)


def launch(job: HostJob, operands: Sequence[Spec]) -> Launch:
    """The job as a native call. It raises `UnfitError` if only the callback will do."""
    call, fn = job.call, job.call.primitive.fn
    if type(job) is not ValueJob:
        raise UnfitError("it is a host rule")
    require_kernel(call.primitive)
    if call.constants:
        raise UnfitError("an argument is a large constant, which the callback does not copy")
    if (state := call.state(fn)) is not None and state.may_hide_state:
        raise UnfitError(
            "it reaches state that interop cannot read, and that is not an interop.constant"
        )
    if is_ufunc(fn) and (is_strict() or not {"ignore", "warn"}.issuperset(np.geterr().values())):
        raise UnfitError("errstate asks for errors to be reported")
    work = Work(job, operands)

    from interop_jax._native import _launch, _numba

    make = _numba.of_ufunc if is_ufunc(fn) else _numba.of_function
    try:
        return _launch.Launch(work, (_ufuncs.kernel if isinstance(fn, np.ufunc) else make)(work))
    except UnfitError:
        raise
    except Exception as error:  # If the call is at fault, the callback will say how.
        raise UnfitError(
            f"no loop could be made for these arguments ({type(error).__name__})"
        ) from error
