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


def _plus_parameter(dy: Array, partial: Formula | None, tangents: Any, *args: Any) -> Array:
    if partial is None or not present(tangents[-1]):
        return dy
    return dy + interop.unthunk(tangents[-1]) * partial(*args)


def _of_rest(dy: Array, partial: Formula | None, rest: tuple[Any, ...], *args: Any) -> list[Any]:
    if partial is None:
        return [ZeroTangent for _ in rest]
    return [Thunk(lambda: inner(partial(*args, *rest), dy))]


def define_rules(
    function: interop.Primitive[..., Any], derivative: Formula, partial: Formula | None = None
) -> tuple[Formula, Formula]:
    """Give `function(a, *rest)` array rules from `derivative(a, e, *rest)`, and return them.

    The `rest` is constant, unless it is one scalar and `partial(a, *rest)` the derivative in it.
    """

    @function.frule(host=False, lazy=True)
    def _forward(tangents: Any, a: Array, *rest: Any) -> Any:
        dy = derivative(a, dense(tangents[0], a), *rest) if present(tangents[0]) else 0
        return function(a, *rest), _plus_parameter(dy, partial, tangents, a, *rest)

    @function.rrule(host=False)
    def _reverse(a: Array, *rest: Any) -> Any:
        def pullback(dy: Array) -> Any:
            da = Thunk(lambda: pull_back(lambda e: derivative(a, e, *rest), dy))
            return da, *_of_rest(dy, partial, rest, a)

        return function(a, *rest), pullback

    return _forward, _reverse


def define_derivative_rules(
    derivative: interop.Primitive[..., Any], second: Formula, partial: Formula | None = None
) -> None:
    """The same for `derivative(a, e, *rest)`, which moves by `second(a, e, d, *rest)` along `d`."""

    @derivative.frule(host=False, lazy=True)
    def _forward(tangents: Any, a: Array, e: Array, *rest: Any) -> Any:
        dy = derivative(a, dense(tangents[1], e), *rest) if present(tangents[1]) else 0
        if present(tangents[0]):
            dy = dy + second(a, e, dense(tangents[0], a), *rest)
        return derivative(a, e, *rest), _plus_parameter(dy, partial, tangents, a, e, *rest)

    @derivative.rrule(host=False)
    def _reverse(a: Array, e: Array, *rest: Any) -> Any:
        def pullback(dy: Array) -> Any:
            da = Thunk(lambda: pull_back(lambda d: second(a, e, d, *rest), dy))
            de = Thunk(lambda: pull_back(lambda d: derivative(a, d, *rest), dy))
            return da, de, *_of_rest(dy, partial, rest, a, e)

        return derivative(a, e, *rest), pullback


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
def higher_derivative(value: Array, a: Array, *, why: str) -> Array:
    """Marks a `value` whose dependence on `a` is not written, so that needing it is an error."""
    return value + 0


@higher_derivative.rrule
def _refuse(value: Array, a: Array, *, why: str) -> Any:
    return higher_derivative(value, a, why=why), lambda dy: (dy, interop.not_implemented(why))
