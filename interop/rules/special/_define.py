"""One statement makes a function of SciPy's a primitive, with its rule and its example."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

import interop
from interop import Array, Example
from interop.rules.special._derivatives import Limit, differentiate, name_parameters, partials_of
from interop.rules.special._kernels.arrays import Kernel, Vector, Wrt, corrected
from interop.rules.special._kernels.formulas import Formula, Formulas

Function = interop.Primitive[..., Any]
# The first and second derivative in the last argument, at points where a formula has only a limit.
Ends = Mapping[float, tuple[float, float]]

INF = np.inf
FLAT: Ends = {-INF: (0, 0), INF: (0, 0)}


def define(
    function: Callable[..., Any],
    arguments: str,
    kernel: Kernel,
    *limits: Limit,
    ends: Ends | None = None,
    at: Sequence[Any] = (),
    needs_value: bool = False,
    **options: Any,
) -> Function:
    """`function`, with the derivatives that `kernel` gives. `options` are those of `partials_of`.

    `at` is the example, for a function that does not take the usual one. If the kernel
    `needs_value`, a value in single precision is computed again.
    """
    primitive = _with_example(function, at or _usual_point(arguments, limits))
    redo = primitive if needs_value else None
    differentiate(primitive, arguments, _bounded(kernel, ends), *limits, redo=redo, **options)
    return primitive


def closed_form(
    function: Callable[..., Any],
    arguments: str,
    *limits: Limit,
    ends: Ends | None = None,
    at: Sequence[Any] = (),
    **formulas: Formula,
) -> Function:
    """`function`, with the first and second derivatives that these `Formulas` give."""
    kernel = Formulas(arguments, **formulas)
    limits = (*limits, second_order(arguments))
    return define(
        function, arguments, kernel, *limits, ends=ends, at=at, needs_value=kernel.needs_value()
    )


def several(function: np.ufunc, argument: str, *outputs: tuple[Kernel, Ends]) -> Function:
    """A function of one argument, with a kernel and its ends for each output."""
    primitive = _with_example(function, _usual_point(argument, ()))
    rows = [
        partials_of(primitive.__name__, argument, _bounded(*output), second_order(argument))
        for output in outputs
    ]

    def rule(ys: Sequence[Array], x: Array) -> tuple[Any, ...]:
        return tuple(row(y, x) for row, y in zip(rows, ys))

    name_parameters(rule, ["value", argument])
    primitive.partials(rule, host=False)
    return primitive


def alias(function: np.ufunc, name: str) -> Function:
    """A primitive for a second name of a ufunc, by which errors, reports and pickles know it."""
    primitive = interop.primitive(function)
    primitive.__name__ = primitive.__qualname__ = name
    return primitive


def standing_for(
    like: Callable[..., Any], function: Callable[..., Any], **options: Any
) -> Function:
    """`function` as a primitive with the name of one of SciPy's."""
    function.__name__ = function.__qualname__ = like.__name__
    function.__doc__ = f"As `scipy.special.{like.__name__}`."
    return interop.primitive(function, host=True, elementwise=True, **options)


def spec_like(*args: Any) -> interop.Spec:
    """Of an elementwise result. A Python number takes the precision of the arrays beside it."""
    arrays = [np.asarray(x) if isinstance(x, list | tuple) else x for x in args]
    shape = np.broadcast_shapes(*(getattr(x, "shape", ()) for x in arrays))
    return interop.Spec(shape, np.result_type(*(getattr(x, "dtype", x) for x in arrays)))


def mended(
    like: np.ufunc, arguments: str, is_doubtful: Kernel, method: Kernel, usual: Kernel | None = None
) -> Function:
    """A ufunc, or the `usual` way to call it, in double precision. Where the arguments are finite
    and its value `is_doubtful`, `method` gives that. Both take the value and the arguments."""

    def needs_method(y: Vector, *args: Vector) -> Vector:
        doubtful: Vector = is_doubtful(y, *args)
        return doubtful & np.isfinite(sum(args)) if np.any(doubtful) else doubtful

    def value(*args: Array) -> Array:
        return corrected(usual or threaded, needs_method, method, *args)

    threaded = interop.primitive(like)
    name_parameters(value, arguments.split())
    return standing_for(like, value)


def second_order(arguments: str) -> Limit:
    return Limit(arguments, 2, "its closed forms go up to second order")


def integer(arguments: str) -> Limit:
    return Limit(arguments, 0, "it is an integer")


def in_double(function: Callable[..., Any], *args: Any) -> Any:
    """`function(*args)` computed in double precision, and rounded to that of the arguments."""
    return corrected(function, lambda *_: np.array(False), function, *args)


def require_real(function: str, **arguments: Any) -> None:
    for name, value in arguments.items():
        if np.iscomplexobj(value):
            raise TypeError(f"{function} is for real input, but '{name}' is complex")


def _bounded(kernel: Kernel, ends: Ends | None) -> Kernel:
    """`kernel`, with its limits at the `ends`, and NaN wherever the function is."""

    def bounded(y: Vector, *args: Vector, wrt: Wrt) -> Vector:
        result = kernel(y, *args, wrt=wrt)
        if ends and wrt[0] == len(args) - 1 and not np.isfinite(result).all():
            for end, limits in ends.items():
                result = np.where(args[-1] == end, limits[len(wrt) - 1], result)
        outside = np.isnan(y)
        return np.where(outside, np.nan, result) if outside.any() else result

    return bounded


def _usual_point(arguments: str, limits: Sequence[Limit]) -> list[Any]:
    """Rising integers where there is no derivative, and else distinct numbers between 0 and 1."""
    fixed = [name for limit in limits if not limit.order for name in limit.arguments.split()]
    names = enumerate(arguments.split())
    return [3 + 2 * i if name in fixed else 0.75 - 0.15 * i for i, name in names]


def _with_example(function: Callable[..., Any], point: Sequence[Any]) -> Function:
    primitive = function if isinstance(function, interop.Primitive) else interop.primitive(function)
    primitive.examples(
        lambda rng: [
            Example(*(x * rng.uniform(0.95, 1.05, 2) if type(x) is float else x for x in point))
        ]
    )
    return primitive
