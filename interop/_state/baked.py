"""The state that traced code takes as fixed, and that host code therefore must not write."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from interop._state.exterior import MEMORY
from interop._state.graph import Change
from interop._state.usage import Usage


class Baked:
    """Of the array `code` of a primitive, as it is called with `statics`.

    A compiler or `vmap` runs host code in an order of its own, or not at all. So what one host
    primitive stores for another to read, as a forward solve does for its adjoint, counts too.
    """

    def __init__(self, primitive: Any, code: Sequence[Any], statics: Sequence[Any]) -> None:
        home = primitive.__module__
        traced = Usage(code, statics, home)
        hosts = {id(p): p.fn for p in [*[primitive] * primitive.host, *traced.host_primitives]}
        self.by_array_code = traced.entries()
        self.in_compiled_objects: dict[Change, str] = {
            (id(x), entry): ""
            for x in traced.opaque_objects
            if (named := [name for name in dir(x) if f".{name}" in traced.names.read])
            for entry in [*named, MEMORY]
        }
        self.by_host_code: dict[Change, str] = {}
        self._writers = [Usage([fn], statics, home) for fn in hosts.values()] if code else []
        if len(hosts) > 1 and primitive.rules:
            # With the code, which may hand it objects.
            each = [Usage([fn, *code], statics, home) for fn in hosts.values()]
            counts = [usage.counts for usage in self._writers]
            stored = frozenset().union(*(usage.names.stored for usage in each)).difference(*counts)
            is_filled = any(usage.names.filling for usage in each)
            for usage in each:
                unwritten = usage.names.held - usage.names.made
                # One that writes into arrays itself may only be using a workspace.
                takes_arrays = is_filled and not (usage.names.refilling or usage.has_compiled_code)
                self.by_host_code |= {
                    (key, entry): name
                    for (key, entry), name in usage.entries_called(unwritten).items()
                    if name in stored or (takes_arrays and entry is None)
                }

    @property
    def entries(self) -> dict[Change, str]:
        return self.by_array_code | self.in_compiled_objects | self.by_host_code

    def may_be_written(self, has_trees: bool) -> bool:
        """If the call `has_trees`, any store may be into one of them."""
        return bool(self.by_host_code) or any(
            usage.may_write(self.by_array_code) or (has_trees and usage.names.stored)
            for usage in self._writers
        )
