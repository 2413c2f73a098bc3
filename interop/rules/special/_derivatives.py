"""How a kernel becomes a rule of every order that it supports.

Each derivative of a function is one more host primitive, whose partials are the next derivatives.
So the engine never differentiates a formula, which would cancel in just the places where the
kernels take care not to.
"""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import interop
from interop import Array, Thunk
from interop.rules.special._kernels.arrays import Kernel, Slope, Wrt, evaluate


class Limit(NamedTuple):
    """At most `order` differentiations in these arguments, counted together."""

    arguments: str
    order: int
    why: str


def differentiate(
    function: interop.Primitive[..., Any], *args: Any, **options: Any
) -> Callable[..., tuple[Any, ...]]:
    """Give `function` the rule that `partials_of` makes of the other arguments, and return it."""
    return function.partials(partials_of(function.__name__, *args, **options), host=False)


def partials_of(
    name: str,
    arguments: str,
    kernel: Kernel,
    *limits: Limit,
    slope: Slope | None = None,
    argument: int = -1,
    redo: Callable[..., Any] | None = None,
) -> Callable[..., tuple[Any, ...]]:
    """The rule for one output of a function: `(y, *args) -> partials`.

    `arguments` are the names, with spaces between. `slope` is in the one at position `argument`.
    For it, `kernel` and `redo`, see `evaluate`.
    """
    names = arguments.split()
    slopes: dict[Wrt, Slope | None] = {(argument % len(names),): slope}

    def compute(*args: Any, wrt: Wrt) -> Array:
        return evaluate(kernel, args[-1], *args[:-1], wrt=wrt, slope=slopes.get(wrt), redo=redo)

    def partial(args: Sequence[Array], y: Array, wrt: Wrt) -> Any:
        for limit in limits:
            if sum(names[i] in limit.arguments.split() for i in wrt) > limit.order:
                return interop.not_implemented(limit.why)
        # The value only saves the kernel work: the derivative is a function of the arguments.
        return Thunk(lambda: derivative(*args, interop.stop_gradient(y), wrt=tuple(sorted(wrt))))

    def first(y: Array, *args: Array) -> tuple[Any, ...]:
        return tuple(partial(args, y, (i,)) for i in range(len(names)))

    def further(_: Array, *args: Array, wrt: Wrt) -> tuple[Any, ...]:
        partials = (partial(args[:-1], args[-1], (*wrt, i)) for i in range(len(names)))
        return *partials, interop.ZeroTangent

    compute.__name__ = compute.__qualname__ = f"{name}_derivative"
    name_parameters(compute, [*names, "value"])
    name_parameters(first, ["value", *names])
    derivative = interop.primitive(compute, host=True, elementwise=True)
    derivative.partials(further, host=False)
    return first


def name_parameters(fn: Any, names: Sequence[str]) -> None:
    """These are the names that errors use, and by which callers may pass the arguments."""
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    fn.__signature__ = inspect.Signature([inspect.Parameter(name, kind) for name in names])
