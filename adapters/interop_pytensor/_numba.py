"""PyTensor's Numba backend: a node calls back into Python.

PyTensor's own fallback does too, but it warns, and has Numba pickle the call with all it holds.
"""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable
from typing import Any

import numba
from pytensor.graph import Apply
from pytensor.link.numba.dispatch.basic import get_numba_type, numba_funcify, numba_njit

from interop import Array
from interop_pytensor._op import Operation

_callbacks: weakref.WeakValueDictionary[int, Callable[..., Any]] = weakref.WeakValueDictionary()
_keys = itertools.count()


def _call_back(key: int, inputs: tuple[Array, ...]) -> Any:
    return _callbacks[key](inputs)


@numba_funcify.register(Operation)  # type: ignore[untyped-decorator]
def _(op: Operation, node: Apply, **kwargs: Any) -> Any:
    def callback(inputs: tuple[Array, ...]) -> Any:
        cells: list[list[Array]] = [[None] for _ in node.outputs]
        op.perform(node, inputs, cells)
        return tuple([y for (y,) in cells]) if len(cells) > 1 else cells[0][0]

    key = next(_keys)
    _callbacks[key] = callback
    kinds = [get_numba_type(y.type) for y in node.outputs]
    result_type = kinds[0]
    if len(kinds) > 1:
        result_type = numba.types.Tuple(kinds)

    @numba_njit  # type: ignore[untyped-decorator]
    def operation(*inputs: Array) -> Any:
        with numba.objmode(result=result_type):
            result = _call_back(key, inputs)
        return result

    operation.callback = callback  # It lives as long as the compiled function.
    return operation
