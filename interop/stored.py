"""The names by which users' files refer to interop.

A pickle or an exported program names a module and something in it, and has to open in every later
release. So nothing that can be stored goes by the private module that defines it. What users hold
but never have to name is exported here, only so that files can.
"""

import sys

from interop._api.barrier import barrier
from interop._api.explain import Explanation, Verdict
from interop._api.register import Registered
from interop._foreign.foreign import Crossing, Foreign
from interop._format.opt_out import OptOut
from interop._format.pickling import lookup
from interop._format.precedence import Rule
from interop._format.primitive import Method
from interop._format.record import RuleRun
from interop._values.tangents import NotImplementedTangent, ZeroTangent

__all__ = [
    "Crossing",
    "Explanation",
    "Foreign",
    "Method",
    "NotImplementedTangent",
    "OptOut",
    "Registered",
    "Rule",
    "RuleRun",
    "Verdict",
    "barrier",
    "lookup",
]


def _publish(module: str) -> None:
    """Make `module` the home of what it exports, which is what pickle writes."""
    exports = vars(sys.modules[module])
    for name in exports["__all__"]:
        value = exports[name]
        if value is ZeroTangent:  # It has no attributes of its own.
            value = type(value)
        if getattr(value, "__module__", "").startswith("interop._"):
            value.__module__ = module


_publish("interop")
_publish("interop.tree")
_publish(__name__)
