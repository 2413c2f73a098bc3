"""Solvers that run on the host, one matrix at a time, and give NaN where they fail.

Array code then makes that an error, since only it can tell whether the call is compiled or mapped.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

import interop
from interop import Array, Spec

from .._callbacks import nan_for
from ._arguments import LinAlgError


def spec_of(x: Any) -> Spec:
    return Spec(x.shape, x.dtype)


def is_finite(*arrays: Array) -> bool:
    return all(np.isfinite(x).all() for x in arrays)


@np.errstate(all="ignore")
def each_matrix(solver: Callable[..., Array | None], out: Spec, *stacks: Array) -> Array:
    """`solver` on each matrix of the stacks, in double precision. Its None is NaN."""
    result, batch = np.empty(out.shape, out.dtype), stacks[0].shape[:-2]
    stacks = tuple(np.broadcast_to(x, (*batch, *x.shape[-2:])) for x in stacks)
    double = np.result_type(out.dtype, np.float64)
    for index in np.ndindex(*batch) if result.size else ():
        solution = solver(*(np.asarray(x[index], double) for x in stacks))
        result[index] = nan_for(result) if solution is None else solution
    return result


def require_solved(x: Array, given: tuple[Array, ...], message: str) -> Array:
    """Raise for a NaN solution of finite matrices, if values are known.

    Infinity or NaN that was given passes through, as loss scaling expects of a gradient.
    """
    xp = interop.namespace(x)
    failed = xp.any(xp.isnan(x[..., :1, :1]), axis=(-2, -1))
    if interop.concrete(xp.any(failed)):
        for matrices in given:
            failed = failed & xp.all(xp.isfinite(matrices), axis=(-2, -1))
        if interop.concrete(xp.any(failed)):
            raise LinAlgError(message)
    return x
