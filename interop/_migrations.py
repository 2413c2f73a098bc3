"""Opening what earlier releases stored. `tests/data/stored` has files of every format.

Format 1 named private modules. Those that are gone stand here, with what a file can ask of them.
The library's have not moved: one that does needs a line here.
"""

import sys
from types import ModuleType
from typing import Any

import interop
from interop import stored
from interop._format.pickling import migrations


class _Signature:
    """Takes the attributes of a signature in format 1."""


def _stand_in(module: str, *public: str, **others: Any) -> None:
    sys.modules[module] = stand_in = ModuleType(module)
    vars(stand_in).update({name: getattr(interop, name) for name in public}, **others)


_stand_in("interop._captured", "closure")
_stand_in("interop._errors", "NoDerivativeError", "RuleError", "UnsupportedError")
_stand_in("interop._examples", "Example")
_stand_in("interop._explain", "explain", Explanation=stored.Explanation, Verdict=stored.Verdict)
_stand_in("interop._loops", "while_loop")
_stand_in("interop._opt_out", "opt_out", OptOut=stored.OptOut)
_stand_in("interop._primitive", "Primitive", "primitive", _lookup=stored.lookup)
_stand_in("interop._record", "record", RuleRun=stored.RuleRun)
_stand_in("interop._register", Registered=stored.Registered, barrier=stored.barrier)
_stand_in("interop._rules", Rule=stored.Rule)
_stand_in("interop._running", "engine_of", "namespace", "stop_gradient")
_stand_in("interop._signature", Signature=_Signature)
_stand_in("interop._spec", "Spec")
_stand_in(
    "interop._tangents",
    *("Thunk", "ZeroTangent", "accumulate", "not_implemented", "unthunk"),
    NotImplementedTangent=stored.NotImplementedTangent,
)
_stand_in("interop._via_ad", "frule_via_ad", "rrule_via_ad")


def _to_plain_data(state: dict[str, Any]) -> None:
    """In format 1, a primitive pickled by value held our objects, and its caches."""
    del state["is_plain"], state["choices"], state["compiled_by"]
    if state["__qualname__"] == "ufunc":
        state["__qualname__"] = state["__name__"]
    state["signature"] = vars(state["signature"])
    state["rules"] = [rule._asdict() for rule in state["rules"]]


def _without_contracts(state: dict[str, Any]) -> None:
    """Format 2 had no contracts, so a gufunc implied no signature."""
    state.update(is_gufunc=False, contract=None)


migrations[1] = _to_plain_data
migrations[2] = _without_contracts
