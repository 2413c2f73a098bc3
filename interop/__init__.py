"""Write a derivative once, and use it in torch, JAX and autograd."""

from interop import tree
from interop._api import on_numpy as _on_numpy  # noqa: F401
from interop._api.branching import concrete, with_fallback
from interop._api.elementwise import trace_elementwise
from interop._api.explain import explain
from interop._api.loops import while_loop
from interop._api.running import as_numbers, call_with_inner_ad, engine_of, namespace
from interop._api.via_ad import frule_via_ad, rrule_via_ad
from interop._base.array_type import ArrayT
from interop._base.errors import NoDerivativeError, RuleError, UnsupportedError
from interop._base.spec import Array, Spec
from interop._call.constants import constant
from interop._foreign.foreign import foreign
from interop._format.examples import Example
from interop._format.opt_out import opt_out
from interop._format.primitive import Primitive, primitive
from interop._format.record import record
from interop._state.closures import closure
from interop._values.arguments import stop_gradient
from interop._values.tangents import Thunk, ZeroTangent, accumulate, not_implemented, unthunk

__version__ = "0.1.0"

__all__ = [
    "Array",
    "ArrayT",
    "Example",
    "NoDerivativeError",
    "Primitive",
    "RuleError",
    "Spec",
    "Thunk",
    "UnsupportedError",
    "ZeroTangent",
    "accumulate",
    "as_numbers",
    "call_with_inner_ad",
    "closure",
    "concrete",
    "constant",
    "engine_of",
    "explain",
    "foreign",
    "frule_via_ad",
    "namespace",
    "not_implemented",
    "opt_out",
    "primitive",
    "record",
    "rrule_via_ad",
    "stop_gradient",
    "trace_elementwise",
    "tree",
    "unthunk",
    "while_loop",
    "with_fallback",
]

from interop import _migrations, stored  # noqa: F401  They read the names above.
