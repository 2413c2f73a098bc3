"""A function argument together with the arrays that it has captured."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from interop._closures import Lifted, lift_captured
from interop._discovery import owner_name
from interop._spec import Array


@dataclass(frozen=True, eq=False)
class Closure:
    """A function as a tree, whose leaves are the arrays that it uses without being passed them."""

    code: Lifted
    captured: list[Array]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.code.restore(self.captured)(*args, **kwargs)


def closure(fn: Callable[..., Any]) -> Callable[..., Any]:
    """`fn` as a callable tree of the engine's arrays that it has captured.

    Passed to a primitive, those arrays are then arguments like any other, and
    `rrule_via_ad(lambda fn, x: fn(x), fn, x)` gives the rule its entry for `fn`. They are found in
    closures, defaults, the globals of `fn`'s own module, partials and the attributes of ordinary
    objects, a torch module's parameters among them. With none to be found, this is `fn` itself.
    """
    if isinstance(fn, Closure):
        return fn
    code, captured = lift_captured(fn, lambda value: owner_name(type(value)) is not None)
    return Closure(code, captured) if captured else fn
