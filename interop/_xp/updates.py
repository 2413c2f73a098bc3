"""array-api-extra's `at` in array code.

`at`, and so `pad` and `create_diagonal`, write in place, which not every transform can follow. It
has no hook for a namespace, so this overlays `at._op`, the private method behind every update.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeAlias

from interop._base.discovery import running_name
from interop._base.overlay import Overlay
from interop._base.spec import Array

Applies: TypeAlias = Callable[[Array, Array, Any], bool]
Replaced: TypeAlias = Callable[[Array, Any, Array], Array]

_redirected: dict[str | None, tuple[Applies, Replaced]] = {}


def redirect_updates(engine: str, applies: Applies, replaced: Replaced) -> Overlay:
    """An overlay for `engine`: `at` updates by `replaced(x, key, new)` if `applies(x, y, xp)`."""
    _redirected[engine] = applies, replaced
    return _overlay()


@functools.cache
def _overlay() -> Overlay:
    import array_api_extra

    return Overlay(array_api_extra.at, {"_op": _redirecting})


def _redirecting(in_place: Callable[..., Array]) -> Callable[..., Array]:
    def update(
        self: Any, kind: Any, inplace: Any, combine: Any, y: Any, /, copy: Any, xp: Any
    ) -> Array:
        x, key = self._x, self._idx
        if copy is not False and (engine := running_name()) in _redirected:
            applies, replaced = _redirected[engine]
            if applies(x, y, xp):
                return replaced(x, key, y if combine is None else combine(x[key], y))
        return in_place(self, kind, inplace, combine, y, copy=copy, xp=xp)

    return update
