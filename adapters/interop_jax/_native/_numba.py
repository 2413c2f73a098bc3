"""A Numba function as a kernel. Its loop is generated, since Numba needs every type spelt out."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numba
import numpy as np
from numba import types
from numba.np.numpy_support import as_dtype

from interop_jax._native import _memory, _ufuncs
from interop_jax._native._work import Kernel, Part, UnfitError, Work

_UNSAFE = {
    "numba_parallel_for": "it starts threads of its own",
    "PyObject_Call": "it calls Python",
    "_random_state": "it draws random numbers, of which each thread has its own",
}
"""By a symbol in compiled code, why that code must run on one thread at a time."""

_loops: dict[Any, Any] = {}
"""Numba never frees machine code, so there is nothing to gain by dropping these."""


class _Source:
    """The text of a loop over `parts`, whose core sizes are read as it runs."""

    def __init__(self, parts: list[Part]) -> None:
        self.parts, self.statics = parts, dict[str, Any]()
        self.before, self.each_row, self.after = list[str](), list[str](), list[str]()
        self.before += [f"data{i} = words(data)[{i}]" for i in range(len(parts))]
        self._cores, counter = [], itertools.count(1)
        for part in parts:
            places = [next(counter) for _ in part.core]
            self.before += [f"size{place} = words(sizes)[{place}]" for place in places]
            self._cores.append([f"size{place}" for place in places])

    def array(self, index: int, leading: Sequence[str] = ()) -> str:
        """A row of one part, or several if the axes in `leading` say so."""
        part, shape = self.parts[index], "".join(f"{n}, " for n in (*leading, *self._cores[index]))
        row, dtype = "row" if part.varies else "0", part.working.type.__name__
        return f"view(data{index}, {row}, ({shape}), np.{dtype})"

    def watch(self, index: int) -> None:
        """Have all the rows read one copy of an input, and fail if they write to it."""
        sizes = ["rows" if self.parts[index].varies else "1", *self._cores[index]]
        size = " * ".join([*sizes, str(self.parts[index].working.itemsize)])
        given, copy = f"given{index}", f"copy{index}"
        self.before += [
            f"{given} = view(data{index}, 0, ({size},), np.uint8)",
            f"{copy} = {given}.copy()",
            f"data{index} = np.int64({copy}.ctypes.data)",
        ]
        self.after.append(
            f"if memcmp({given}.ctypes.data, {copy}.ctypes.data, {copy}.size): return -1"
        )

    def static(self, value: Any) -> str:
        name = f"static{len(self.statics)}"
        self.statics[name] = value
        return f"as_variable({name})"

    def kernel(self, key: Any, fn: Callable[[], Any], count: int, turns: str = "rows") -> Kernel:
        """Compiled, with `count` inputs, around the function that `key` stands for."""
        lines = [
            "def loop(context, data, sizes, steps, auxdata):",
            *(f"  {line}" for line in ("rows = words(sizes)[0]", *self.before)),
            "  try:",
            f"    for row in range({turns}):",
            *(f"      {line}" for line in self.each_row),
            "  except Exception:",
            "    return -1",
            *(f"  {line}" for line in (*self.after, "return 0")),
        ]
        key = key, *lines, *map(repr, self.statics.values())
        if key not in _loops:
            scope = {**vars(_memory), **self.statics, "np": np, "fn": fn()}
            exec("\n".join(lines), scope)
            _loops[key] = numba.cfunc(types.int32(*[types.int64] * 5))(scope["loop"])
        loop = _loops[key]
        code = loop.inspect_llvm()
        for symbol, reason in _UNSAFE.items():
            if symbol in code:
                raise UnfitError(reason)
        sizes = [size for part in self.parts for size in part.core]
        return Kernel((loop.address, 0, 0), self.parts[:count], self.parts[count:], sizes, [], loop)


def of_ufunc(work: Work) -> Kernel:
    """For `numba.vectorize` and `numba.guvectorize`."""
    fn: Any = work.call.primitive.fn
    inputs, outputs, _ = _ufuncs.resolve(work)
    source, fills = _Source(inputs + outputs), hasattr(fn, "gufunc_builder")
    dispatcher = fn.gufunc_builder.nb_func if fills else fn._dispatcher
    wanted = [numba.from_dtype(part.working) for part in source.parts]
    for result in dispatcher.overloads.values():
        kinds = [*result.signature.args, *[result.signature.return_type] * (not fills)]
        if not result.objectmode and [getattr(kind, "dtype", kind) for kind in kinds] == wanted:
            break
    else:
        raise UnfitError("it calls Python")
    values = []
    for index, (part, kind) in enumerate(zip(source.parts, kinds)):
        is_array = isinstance(kind, types.Array)
        value = source.array(index, ["1"] * (is_array and not part.core))
        if not is_array:
            value += "[()]"
        elif index < len(inputs):
            source.watch(index)
        values.append(value)
    target = "" if fills else f"{values.pop()} = "
    source.each_row.append(f"{target}fn(({', '.join(values)},))")
    return source.kernel(result.entry_point, lambda: _memory.compiled_function(result), len(inputs))


def of_function(work: Work) -> Kernel:
    """For `numba.njit`. It gets copies, of the ranks that the callback would give it."""
    call, fn = work.call, work.call.primitive.fn
    is_whole = all(stacked or not part.varies for part, stacked in zip(work.inputs, work.stacked))
    axes = _leading_axes(work, "rows" if is_whole else "1")
    inputs = [
        dataclasses.replace(part, leading=work.loop) if leading else part
        for part, leading in zip(work.inputs, axes)
    ]
    samples = [np.empty((1,) * (len(a) + len(p.core)), p.working) for p, a in zip(inputs, axes)]
    compiled = _overload(fn, *call.plan.arguments(samples))
    returned = types.unliteral(compiled.signature.return_type)
    is_tuple = isinstance(returned, types.BaseTuple)
    kinds = list(returned) if is_tuple else [returned]
    outputs = work.returning([as_dtype(getattr(kind, "dtype", kind)) for kind in kinds], is_tuple)
    source = _Source(inputs + outputs)

    def spelt(value: Any) -> str:
        if type(value) is Part and isinstance(index := value.source, int):
            return f"{source.array(index, axes[index])}.copy()"
        if type(value) is tuple:
            return f"({''.join(f'{spelt(item)}, ' for item in value)})"
        if value is None or isinstance(value, int | float | complex | str | np.number | np.bool_):
            return source.static(value)
        raise UnfitError(f"it is given a {type(value).__name__}")

    args, kwargs = call.plan.arguments(inputs)
    arguments = [*map(spelt, args), *(f"{name}={spelt(value)}" for name, value in kwargs.items())]
    source.each_row.append(f"result = fn({', '.join(arguments)})")
    for index, kind in enumerate(kinds):
        y = f"result[{index}]" if is_tuple else "result"
        y = y if isinstance(kind, types.Array) else f"np.asarray({y})"
        source.each_row += [
            f"y{index}, out{index} = {y}, {source.array(len(inputs) + index, max(axes, key=len))}",
            f"if y{index}.shape != out{index}.shape: return -1",
            f"for at in np.ndindex(y{index}.shape): out{index}[at] = y{index}[at]",
        ]
    return source.kernel(compiled.entry_point, lambda: fn, len(inputs), "1" if is_whole else "rows")


def _leading_axes(work: Work, rows: str) -> list[list[str]]:
    """For each operand, the sizes before its core shape, when the code gets `rows` at once."""
    ranks = [1] * len(work.inputs)
    if work.call.primitive.elementwise:
        ranks = [spec.ndim for spec in work.operands]
        if work.depth:
            ranks = [1 + max(ranks)] * len(ranks)
    return [
        ["1"] * (rank - 1) + [rows] if stacked and rank else []
        for rank, stacked in zip(ranks, work.stacked)
    ]


def _overload(fn: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    named = {name: numba.typeof(value) for name, value in kwargs.items()}
    signature = numba.typeof(fn).get_call_type(fn.typingctx, list(map(numba.typeof, args)), named)
    if signature is None:
        raise UnfitError("it has no signature for these arguments")
    return fn.overloads[signature.args]
