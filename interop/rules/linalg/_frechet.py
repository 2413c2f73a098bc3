"""Rules of every order for a function of a square matrix, from its Frechet derivative.

For a matrix function f, the form `tr(G L(A, E))` is symmetric in E and G, where L is the Frechet
derivative. So the adjoint of L is `G -> L(A, G^H)^H`: one routine, with one set of intermediates,
serves both modes. The second derivative `tr(G L2(A, E, D))` is symmetric in all three likewise.
"""

from collections.abc import Callable
from typing import Any

import interop
from interop import Array, Thunk, ZeroTangent

from ._matrices import adjoint, conj, dense, present, unit_of

Linear = Callable[[Array], Array]
Formula = Callable[..., Array]


def pull_back(derivative: Linear, cotangent: Array) -> Array:
    return adjoint(derivative(adjoint(cotangent)))


def inner(x: Array, y: Array) -> Array:
    return interop.namespace(x, y).sum(conj(x) * y)


def define_rules(
    function: interop.Primitive[..., Any],
    derivative: interop.Primitive[..., Any],
    second: Formula,
    in_parameter: tuple[Formula, Formula] | tuple[None, None] = (None, None),
) -> tuple[Formula, Formula]:
    """Give array rules to `function(a, *rest)` and to `derivative(a, e, *rest)`.

    Both are primitives. `second(a, e, d, *rest)` is the derivative of the latter along `d`. The
    `rest` is constant, unless it is one scalar and `in_parameter` gives both derivatives in it.
    Returns the forward and reverse rules of `function`.
    """

    def add_parameter(dy: Array, which: int, tangents: Any, *args: Any) -> Array:
        partial = in_parameter[which]
        if partial is None or not present(tangents[-1]):
            return dy
        return dy + interop.unthunk(tangents[-1]) * partial(*args)

    def of_rest(dy: Array, which: int, rest: tuple[Any, ...], *args: Any) -> list[Any]:
        partial = in_parameter[which]
        if partial is None:
            return [ZeroTangent for _ in rest]
        return [Thunk(lambda: inner(partial(*args, *rest), dy))]

    @function.frule(host=False, lazy=True)
    def _forward(tangents: Any, a: Array, *rest: Any) -> Any:
        dy = derivative(a, dense(tangents[0], a), *rest) if present(tangents[0]) else 0
        return function(a, *rest), add_parameter(dy, 0, tangents, a, *rest)

    @function.rrule(host=False)
    def _reverse(a: Array, *rest: Any) -> Any:
        def pullback(dy: Array) -> Any:
            da = Thunk(lambda: pull_back(lambda e: derivative(a, e, *rest), dy))
            return da, *of_rest(dy, 0, rest, a)

        return function(a, *rest), pullback

    @derivative.frule(host=False, lazy=True)
    def _derivative_forward(tangents: Any, a: Array, e: Array, *rest: Any) -> Any:
        dy = derivative(a, dense(tangents[1], e), *rest) if present(tangents[1]) else 0
        if present(tangents[0]):
            dy = dy + second(a, e, dense(tangents[0], a), *rest)
        return derivative(a, e, *rest), add_parameter(dy, 1, tangents, a, e, *rest)

    @derivative.rrule(host=False)
    def _derivative_reverse(a: Array, e: Array, *rest: Any) -> Any:
        def pullback(dy: Array) -> Any:
            da = Thunk(lambda: pull_back(lambda d: second(a, e, d, *rest), dy))
            de = Thunk(lambda: pull_back(lambda d: derivative(a, d, *rest), dy))
            return da, de, *of_rest(dy, 1, rest, a, e)

        return derivative(a, e, *rest), pullback

    return _forward, _reverse


def second_by_blocks(
    derivative: Callable[[Array, Array], Array], a: Array, e: Array, d: Array, unit: Array
) -> Array:
    """`f([[A, E], [0, A]])` holds `L(A, E)` in its corner, so its derivative holds `L2(A, E, D)`.

    E is first brought to the size `unit`, at which it neither swamps A nor vanishes beside it.
    """
    xp, n = interop.namespace(a, e, d), a.shape[-1]

    def blocks(repeated: Array, corner: Array) -> Array:
        top = xp.concat([repeated, corner], axis=-1)
        return xp.concat([top, xp.concat([xp.zeros_like(repeated), repeated], axis=-1)], axis=-2)

    size = unit_of(e)
    whole = derivative(blocks(a, e / size * unit), blocks(d, xp.zeros_like(d)))
    return whole[..., :n, n:] * (size / unit)


@interop.primitive
def second_derivative(value: Array, a: Array, *, of: str) -> Array:
    """Marks a `value` that was made from constant factors of `a`, so third order is an error."""
    return value + 0


@second_derivative.rrule
def _no_third_order(value: Array, a: Array, *, of: str) -> Any:
    refusal = interop.not_implemented(f"{of} has derivatives up to second order")
    return second_derivative(value, a, of=of), lambda dy: (dy, refusal)
