"""Two ways in which a public function gets its rules from those of private primitives."""

from collections.abc import Callable
from typing import Any

import interop
from interop import Array, ZeroTangent


def to_factored(
    function: interop.Primitive[..., Any],
    factorize: Callable[[Array], tuple[Array, Any]],
    forward: Callable[..., Any],
    reverse: Callable[..., Any],
) -> None:
    """The rules of `function(a)` are `forward` and `reverse`, which take `factorize(a)`."""

    @function.frule(lazy=True)
    def _forward(tangents: Any, a: Array) -> Any:
        return forward((*tangents, ZeroTangent), *factorize(a))

    @function.rrule
    def _reverse(a: Array) -> Any:
        y, pullback = reverse(*factorize(a))
        return y, lambda dy: pullback(dy)[:1]


def by_chain_rule(function: interop.Primitive[..., Any], composed: Callable[..., Any]) -> None:
    """The engine chains the rules of the primitives in `composed(a, *options)`.

    That equals `function`, whose own code uses no private rule, so that `opt_out` leaves none.
    """

    def of_matrix(*options: Any, **keywords: Any) -> Callable[[Array], Any]:
        return lambda a: composed(a, *options, **keywords)

    @function.frule(lazy=True)
    def _forward(tangents: Any, a: Array, *options: Any, **keywords: Any) -> Any:
        return interop.frule_via_ad(tangents[:1], of_matrix(*options, **keywords), a)

    @function.rrule
    def _reverse(a: Array, *options: Any, **keywords: Any) -> Any:
        y, pullback = interop.rrule_via_ad(of_matrix(*options, **keywords), a)
        return y, lambda dy: (*pullback(dy), *(None for _ in options))
