"""Second order by differences of the first, for host code that has opted in.

With J the Jacobian at x, the pullback `J* c` and the tangent `J t` become primitives of their own.
Both have the derivative `H(c, t) = d/ds J(x + s t)* c` in x, since the Hessian of `<c, f>` is
symmetric. So each mode of each takes differences along one direction, and not along every axis.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

from interop._base.spec import Array
from interop._call.binding import bind
from interop._call.call import Call
from interop._format.precedence import Rule
from interop._format.primitive import primitive
from interop._host import kernels, outputs
from interop._host.differences import along
from interop._state.constants import constant
from interop._values.masks import pick, place, present
from interop._values.tangents import Thunk, unthunk


def pulled(
    call: Call, xs: list[Array], cotangents: list[Array], needs: Sequence[bool]
) -> list[Array]:
    """The cotangents of the operands in `needs`, as arrays that the engine can differentiate."""
    first, given = _FirstOrder(call), present(cotangents)

    def pull(xs: list[Array], cs: list[Array]) -> list[Array]:
        return pick(first.pull(xs, place(cs, given), needs), needs)

    def adjoint(xs: list[Array], cs: list[Array], us: list[Array]) -> tuple[Any, Any]:
        tangents = place(us, needs)
        in_cs = Thunk(lambda: pick(first.push(xs, tangents), given))
        return first.curvature(xs, place(cs, given), tangents), in_cs

    return first.apply(
        pull,
        adjoint,
        lambda xs: pick(xs, needs),
        xs,
        pick(cotangents, given),
        _order(first.reverse),
    )


def pushed(call: Call, xs: list[Array], ys: list[Array], tangents: list[Array]) -> list[Array]:
    """The tangents of the inexact outputs, as arrays that the engine can differentiate."""
    first, given = _FirstOrder(call), present(tangents)
    inexact = list(map(call.engine.is_inexact, ys))

    def push(xs: list[Array], ts: list[Array]) -> list[Array]:
        return pick(first.push(xs, place(ts, given)), inexact)

    def adjoint(xs: list[Array], ts: list[Array], cs: list[Array]) -> tuple[Any, Any]:
        cotangents = place(cs, inexact)
        in_ts = Thunk(lambda: pick(first.pull(xs, cotangents, given), given))
        return first.curvature(xs, cotangents, place(ts, given)), in_ts

    def out(xs: list[Array]) -> list[Array]:
        return pick(outputs.declared(call, xs), inexact)

    return first.apply(
        push,
        adjoint,
        out if outputs.is_declared(call) else None,
        xs,
        pick(tangents, given),
        _order(first.forward),
    )


def _order(rule: Rule) -> int:
    """How many differences deep the differences of what `rule` gives are."""
    return 2 if rule.kind == "differences" else 1


class _FirstOrder:
    """A call's two modes on NumPy arrays."""

    def __init__(self, call: Call) -> None:
        reverse, forward = call.choice.reverse, call.choice.forward
        assert reverse is not None
        assert forward is not None
        self.call, self.reverse, self.forward = call, reverse, forward
        constant(self)  # The call watches its own state.

    def pull(self, xs: list[Array], cotangents: list[Array], needs: Sequence[bool]) -> list[Array]:
        return kernels.linearize(self.call, self.reverse, xs)[1].pull(cotangents, needs)

    def push(self, xs: list[Array], tangents: list[Array]) -> list[Array]:
        return kernels.push(self.call, self.forward, xs, tangents, None)[1]

    def curvature(self, xs: list[Array], cotangents: list[Array], tangents: list[Array]) -> Any:
        """H(c, t), with a thunk for each operand."""

        order = _order(self.reverse)

        def entry(index: int) -> Array:
            def pull(xs: list[Array]) -> list[Array]:
                return [self.pull(xs, cotangents, [at == index for at in range(len(xs))])[index]]

            return along(self.call, pull, xs, pull(xs), tangents, order=order)[0]

        return [Thunk(functools.partial(entry, index)) for index in range(len(xs))]

    def apply(
        self,
        linear: Callable[[list[Array], list[Array]], list[Array]],
        adjoint: Callable[[list[Array], list[Array], list[Array]], tuple[Any, Any]],
        out: Callable[[list[Array]], list[Array]] | None,
        xs: list[Array],
        vectors: list[Array],
        order: int,
    ) -> list[Array]:
        """`linear(xs, vectors)` as a primitive. `adjoint` gives its entries for both lists."""
        call, count = self.call, len(xs)

        def fn(*arrays: Array) -> list[Array]:
            return linear(list(arrays[:count]), list(arrays[count:]))

        def rrule(*arrays: Array) -> Any:
            def pullback(dys: list[Array]) -> Any:
                in_xs, in_vectors = adjoint(list(arrays[:count]), list(arrays[count:]), dys)
                pairs = range(len(arrays) - count)
                return *in_xs, *(Thunk(lambda i=i: unthunk(in_vectors)[i]) for i in pairs)  # type: ignore[misc]

            return fn(*arrays), pullback

        def frule(tangents: tuple[Array, ...], *arrays: Array) -> Any:
            xs, vectors, ys = list(arrays[:count]), list(arrays[count:]), fn(*arrays)
            dys = along(call, lambda xs: linear(xs, vectors), xs, ys, tangents[:count], order=order)
            if any(tangent.any() for tangent in tangents[count:]):
                dys = list(map(operator.add, dys, linear(xs, list(tangents[count:]))))
            return ys, dys

        contract = call.primitive.contract
        derivative = primitive(
            fn,
            host=True,
            out=out and (lambda *specs: out(list(specs[:count]))),
            dtype=contract.dtype if contract else None,
            accuracy=call.primitive.accuracy,
        )
        derivative.rrule(rrule)
        derivative.frule(frule)
        plan, operands = bind(derivative, call.engine, [*xs, *vectors], {})
        return call.engine.apply(Call(plan, call.engine, call.name), operands)
