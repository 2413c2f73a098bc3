"""Which engine is running array code in this thread."""

from __future__ import annotations

from collections.abc import Sequence
from contextvars import ContextVar, Token
from typing import TypeAlias

from interop._base.backend import Backend
from interop._base.overlay import Overlay

_Mark: TypeAlias = "tuple[Token[Backend | None], Sequence[Overlay]]"


class Running:
    """A context variable for the engine, whose overlays are in place while it is set."""

    def __init__(self) -> None:
        self._engine: ContextVar[Backend | None] = ContextVar("interop.running", default=None)
        self.get = self._engine.get

    def set(self, engine: Backend | None) -> _Mark:
        overlays = () if engine is None else engine.overlays
        for overlay in overlays:
            overlay.enter()
        return self._engine.set(engine), overlays

    def reset(self, mark: _Mark) -> None:
        token, overlays = mark
        self._engine.reset(token)
        for overlay in overlays:
            overlay.leave()
