"""What Numba lacks for working on C's memory. An address is an int64."""

from __future__ import annotations

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

_WORD = ir.IntType(64)


def c_function(name: str, count: int, result: Any = types.int64) -> Any:
    """A function of the C library or of Python's, which takes `count` words."""
    return types.ExternalFunction(name, result(*[types.int64] * count))


memcmp = c_function("memcmp", 3, types.int32)


@intrinsic
def at(_: Any, address: Any, dtype: Any) -> Any:
    """The record of this dtype at an address."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.inttoptr(values[0], context.get_value_type(dtype.dtype))

    return dtype.dtype(types.int64, dtype), emit


@intrinsic
def words(_: Any, address: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.inttoptr(values[0], _WORD.as_pointer())

    return types.CPointer(types.int64)(types.int64), emit


@intrinsic
def view(_: Any, address: Any, row: Any, shape: Any, dtype: Any) -> Any:
    """One of the C-contiguous arrays of this shape that follow each other from an address."""
    kind = types.Array(dtype.dtype, len(shape), "C")

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        item, sizes = context.get_data_type(kind.dtype), cgutils.unpack_tuple(builder, values[2])
        itemsize, count, strides = _WORD(context.get_abi_sizeof(item)), _WORD(1), []
        for size in reversed(sizes):
            strides.append(builder.mul(count, itemsize))
            count = builder.mul(count, size)
        data = builder.gep(
            builder.inttoptr(values[0], item.as_pointer()), [builder.mul(values[1], count)]
        )
        array = context.make_array(kind)(context, builder)
        context.populate_array(
            array, data=data, shape=sizes, strides=strides[::-1], itemsize=itemsize, meminfo=None
        )
        return array._getvalue()

    return kind(types.int64, types.int64, types.UniTuple(types.int64, len(shape)), dtype), emit


@intrinsic
def stack(_: Any, count: Any) -> Any:
    """The address of `count` words, which last until the function returns."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.ptrtoint(builder.alloca(_WORD, values[0]), _WORD)

    return types.int64(types.int64), emit


@intrinsic
def fetch_add(_: Any, address: Any, amount: Any) -> Any:
    """Add to a word that threads share, and give what it was."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        word = builder.inttoptr(values[0], _WORD.as_pointer())
        return builder.atomic_rmw("add", word, values[1], "acq_rel")

    return types.int64(types.int64, types.int64), emit


@intrinsic
def call(_: Any, address: Any, arguments: Any) -> Any:
    """Call a C function of words. The caller narrows the result if that is an int."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = ir.FunctionType(_WORD, [_WORD] * len(arguments)).as_pointer()
        return builder.call(
            builder.inttoptr(values[0], kind), cgutils.unpack_tuple(builder, values[1])
        )

    return types.int64(types.int64, types.UniTuple(types.int64, len(arguments))), emit


@intrinsic
def as_variable(_: Any, value: Any) -> Any:
    """A constant, with the type that Python would pass it as. Numba compiles anew for a literal."""
    return value(value), lambda context, builder, signature, values: values[0]


def compiled_function(result: Any) -> Any:
    """What Numba has compiled for a ufunc, whose own loop would lose its exceptions."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        context.add_linking_libs([result.library])
        arguments = zip(
            cgutils.unpack_tuple(builder, values[0]), signature.args[0], result.signature.args
        )
        cast = [context.cast(builder, *each) for each in arguments]
        return context.call_internal(builder, result.fndesc, result.signature, cast)

    return intrinsic(lambda _, arguments: (result.signature.return_type(arguments), emit))
