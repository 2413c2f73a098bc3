"""An engine that builds a graph of calls, and has another engine compute them."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, NoReturn

from interop._api.engine import Engine
from interop._base.errors import UnsupportedError
from interop._base.spec import Array, Spec
from interop._call.binding import take_operands
from interop._call.call import Call
from interop._call.plan import Plan
from interop._format.primitive import Primitive
from interop._host.jobs import ValueJob
from interop._values.layout import Layout


class DelegatingEngine(Engine):
    """An engine whose arrays have no values and no Array API, so array code cannot run on them.

    Its `call` makes a node of the engine's graph. When that runs, it applies the primitive, or a
    derivative of it, on another `Engine`.
    """

    has_forward_mode = True
    fuses = False

    @abstractmethod
    def call(self, primitive: Primitive[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
        """`primitive(*args, **kwargs)` as a node."""

    def operands(
        self, primitive: Primitive[..., Any], args: Sequence[Any], kwargs: dict[str, Any]
    ) -> tuple[Plan, list[Array]]:
        """As `bind`, but it chooses no rule, since `when=` may ask for sizes."""
        return take_operands(primitive, self, tuple(args), kwargs)

    def declared(self, plan: Plan, inputs: Sequence[Spec]) -> tuple[Layout, list[Spec]]:
        """The tree of a call's outputs and their specs, from the primitive's options alone."""
        call = Call(plan, self)
        specs = ValueJob(call).specs(inputs)
        assert call.output is not None
        return call.output, specs

    def is_compiling(self) -> bool:
        return True

    def read(self, x: Array) -> None:
        return None

    def _runs_no_array_code(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise UnsupportedError(
            f"array code cannot run on {self.name} variables themselves. Wrap the function that "
            "was given them in interop.primitive, which needs no rule. If it is a primitive, and "
            "only a function that it takes has captured them, call it as "
            f"interop_{self.name}.register(primitive)."
        )

    xp = property(_runs_no_array_code)
    apply = run_host = vjp = jvp = while_loop = _runs_no_array_code

    def diagnose(self, error: Exception, host: bool) -> None:
        return None
