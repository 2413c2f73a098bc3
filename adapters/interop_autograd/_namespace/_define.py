"""Ways to turn a NumPy function into an autograd function with both modes, to any order.

autograd pairs a cotangent with a tangent as `Re(sum(g * t))`, with no conjugate, so a pullback here
is the plain transpose of the pushforward. Every rule is written in functions of this package, which
is what lets it be differentiated again.
"""

import functools
from collections.abc import Callable, Iterable
from typing import Any

import array_api_compat.numpy
import numpy as np
from autograd.builtins import SequenceBox
from autograd.extend import primitive

from interop import RuleError
from interop.adapter import formulas
from interop_autograd._internals import box_types, defjvp_argnums, defvjp_argnums, getval, make_vjp

compat: Any = array_api_compat.numpy  # A type checker cannot see the names that it copies in.

Array = Any
Function = Callable[..., Any]
Axes = int | tuple[int, ...] | None


def untracked(x: Any) -> Any:
    """The value of `x` beneath every level of tracking."""
    return getval(x)


def any_tracked(values: Iterable[Any]) -> bool:
    """Whether autograd tracks any of `values`, looking inside lists and tuples."""
    for value in values:
        kind = type(value)
        if kind in box_types or ((kind is list or kind is tuple) and any_tracked(value)):
            return True
    return False


def is_sequence(x: Any) -> bool:
    return isinstance(x, list | tuple | SequenceBox)


def value_of(x: Array) -> Any:
    """`x` as a plain NumPy array, for its shape and dtype or to compare."""
    return np.asarray(untracked(x))


def is_complex(x: Array) -> bool:
    return bool(value_of(x).dtype.kind == "c")


def project(tangent: Array, like: Array) -> Array:
    """Broadcast or sum `tangent` to the shape of `like`, and cast it to that dtype."""
    have, want = value_of(tangent), value_of(like)
    if have.shape == want.shape and have.dtype == want.dtype:
        return tangent
    return _refit(tangent, want.shape, want.dtype)


def differentiable(fn: Function, *rules: tuple[Function, Function | None] | None) -> Function:
    """`fn`, with a `(pushforward, pullback)` for each positional argument that has a derivative.

    Each is called as `rule(tangent, y, *args, **kwargs)` and its result is projected, so it need
    not broadcast, sum or cast. A pullback of `None` is found by transposing the pushforward.
    """
    return variadic(fn, lambda position: rules[position] if position < len(rules) else None)


def variadic(
    fn: Function, rules_for: Callable[[int], tuple[Function, Function | None] | None]
) -> Function:
    """As `differentiable`, for any number of arguments."""

    # autograd keys its ufunc dispatch on the function given to `primitive`: passing a ufunc itself
    # would replace autograd.numpy's wrapper of it.
    @primitive  # type: ignore[untyped-decorator]
    @functools.wraps(fn, assigned=("__name__", "__doc__"), updated=())
    def traced(*args: Any, **kwargs: Any) -> Array:
        return fn(*args, **kwargs)

    def rules_of(position: int) -> tuple[Function, Function | None]:
        rules = rules_for(position)
        if rules is None:
            raise no_derivative(f"argument {position} of {fn.__name__}")
        return rules

    def forward(positions: Any, tangents: Any, y: Array, args: Any, kwargs: Any) -> Array:
        terms = [rules_of(i)[0](t, y, *args, **kwargs) for i, t in zip(positions, tangents)]
        return project(sum(terms[1:], terms[0]), y)

    def pull(position: int, g: Array, y: Array, args: Any, kwargs: Any) -> Array:
        pushforward, pullback = rules_of(position)
        if pullback is not None:
            return project(pullback(g, y, *args, **kwargs), args[position])
        zero = np.zeros_like(value_of(args[position]))
        transposed, _ = make_vjp(lambda t: project(pushforward(t, y, *args, **kwargs), y), zero)
        return transposed(g)

    def reverse(positions: Any, y: Array, args: Any, kwargs: Any) -> Function:
        return lambda g: [pull(i, g, y, args, kwargs) for i in positions]

    defjvp_argnums(traced, forward)
    defvjp_argnums(traced, reverse)
    return _with_plain_path(fn, traced)


def _with_plain_path(fn: Function, traced: Function) -> Function:
    """Skip autograd's dispatch when nothing is tracked, as at first order inside a rule."""

    @functools.wraps(fn, assigned=("__name__", "__doc__"), updated=())
    def dispatch(*args: Any, **kwargs: Any) -> Array:
        for arg in args:
            if type(arg) in box_types:
                return traced(*args, **kwargs)
        return fn(*args, **kwargs)

    return dispatch


def linear(fn: Function, transpose: Function) -> Function:
    """`fn`, linear in its first argument, given `transpose(g, *args, **kwargs)`."""

    def pushforward(t: Array, y: Array, x: Array, /, *args: Any, **kwargs: Any) -> Array:
        return function(project(t, x), *args, **kwargs)

    def pullback(g: Array, y: Array, x: Array, /, *args: Any, **kwargs: Any) -> Array:
        return transpose(g, value_of(x), *args, **kwargs)

    function = differentiable(fn, (pushforward, pullback))
    return function


def projection(fn: Function) -> Function:
    """A copy, cast or broadcast: projecting the cotangent is all that its transpose does."""
    return linear(fn, lambda g, *args, **kwargs: g)


def composite(plain: Function) -> Callable[[Function], Function]:
    """Use the decorated function for tracked arguments, and NumPy's `plain` for all others."""

    def decorate(tracked: Function) -> Function:
        @functools.wraps(tracked)
        def dispatch(*args: Any, **kwargs: Any) -> Any:
            if any_tracked(args) or (kwargs and any_tracked(kwargs.values())):
                return tracked(*args, **kwargs)
            return plain(*args, **kwargs)

        return dispatch

    return decorate


def constant(fn: Function) -> Function:
    """`fn`, whose result does not vary smoothly with its arguments."""

    @functools.wraps(fn, assigned=("__name__", "__doc__"), updated=())
    def on_values(*args: Any, **kwargs: Any) -> Any:
        return fn(*map(untracked, args), **{key: untracked(v) for key, v in kwargs.items()})

    return on_values


def left_out(fn: Function, name: str) -> Function:
    """`fn` on plain arrays, and an error on tracked ones."""

    def refuse(*args: Any, **kwargs: Any) -> Any:
        raise no_derivative(name)

    refuse.__name__ = name
    return composite(fn)(refuse)


def no_derivative(what: str) -> RuleError:
    return RuleError(
        f"interop.namespace has no derivative for {what} on autograd. Write it with the "
        "differentiable functions of the Array API standard, or wrap the input in "
        "interop.stop_gradient if it is a constant."
    )


def outside_standard(module: Any, name: str) -> Any:
    """NumPy's own `name`, for a module `__getattr__`: its functions refuse tracked arrays."""
    if name.startswith("_") or not hasattr(module, name):
        raise AttributeError(f"interop.namespace has no {name!r}: it is not in the Array API")
    found = getattr(module, name)
    return left_out(found, name) if callable(found) and not isinstance(found, type) else found


_sum = formulas.in_double(np.add.reduce)


@projection
def _refit(x: Array, shape: tuple[int, ...], dtype: Any) -> Array:
    x = np.asarray(x)
    if dtype.kind != "c":
        x = x.real
    extra = x.ndim - len(shape)
    padded = (1,) * extra + shape if extra > 0 else shape[-extra:]
    summed = tuple(i for i, size in enumerate(padded) if size == 1 and x.shape[i] != 1)
    if summed:
        x = _sum(x, summed, keepdims=True)
    # A new array, since this may be the gradient that the user gets and then edits in place.
    result = np.empty(shape, dtype)
    result[...] = x
    return result
