"""Host pullbacks on their way from a compiled forward pass to its backward pass.

XLA copies a token's values and not its owner, so something must keep the pullback alive in
between, and nothing says when a backward pass will never come.
"""

from __future__ import annotations

import threading
from collections import OrderedDict

import numpy as np

from interop import Array
from interop.adapter.staging import tokens

_OVERHEAD = 2000
"""About the bytes of interop's own objects around a pullback."""


class ClosureCache:
    """The latest pullbacks, within a limit on their number and one on their estimated size.

    A pullback that was dropped is made again, by running its rule in the backward pass.
    """

    def __init__(self, max_entries: int, max_bytes: int) -> None:
        self.max_entries, self.max_bytes = max_entries, max_bytes
        self.nbytes = 0
        self._entries: OrderedDict[bytes, tuple[Array, int]] = OrderedDict()
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self._entries)

    def keep(self, token: Array, size: int, is_awaited: bool = False) -> None:
        """One that `is_awaited` by its own program, as in a scan, is limited by size alone."""
        with self._lock:
            self._entries[tokens.name_of(token)] = token, size
            self.nbytes += size
            # The latest stays whatever its size: it has only just been in memory anyway.
            while ((count := len(self._entries)) > self.max_entries and not is_awaited) or (
                count > 1 and self.nbytes + count * _OVERHEAD > self.max_bytes
            ):
                self.nbytes -= self._entries.popitem(last=False)[1][1]

    def release(self, token: Array) -> None:
        """Drop the pullbacks that a token, or a batch of them, names."""
        rows = [token] if token.ndim == 1 else np.unique(token.reshape(-1, 3)[:, :2], axis=0)
        with self._lock:
            for row in rows:
                self.nbytes -= self._entries.pop(tokens.name_of(row), (None, 0))[1]

    def clear(self) -> None:
        with self._lock:
            self._entries.clear()
            self.nbytes = 0


closure_cache = ClosureCache(max_entries=64, max_bytes=2**30)
