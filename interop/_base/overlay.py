"""Attributes of another package's class that are replaced only while array code runs."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping
from typing import Any


class Overlay:
    """Replacements for attributes of `owner`. Between calls, the class is as its author left it.

    Each is made from the attribute that it hides, or from None. Other threads see it too, so it
    must defer to that attribute unless `running_name()` is its engine's.
    """

    def __init__(self, owner: type, replacements: Mapping[str, Callable[[Any], Any]]) -> None:
        self._owner, self._replacements = owner, replacements
        self._hidden: dict[str, Any] = {}
        self._users = 0
        self._lock = threading.RLock()

    def enter(self) -> None:
        with self._lock:
            self._users += 1
            if self._users > 1:
                return
            for name, replace in self._replacements.items():
                self._hidden[name] = hidden = vars(self._owner).get(name)
                setattr(self._owner, name, replace(hidden))

    def leave(self) -> None:
        with self._lock:
            self._users -= 1
            if self._users:
                return
            for name, hidden in self._hidden.items():
                if hidden is None:
                    delattr(self._owner, name)
                else:
                    setattr(self._owner, name, hidden)
