"""Write a derivative once, and use it in torch, JAX and autograd."""

from interop._errors import NoDerivativeError, RuleError, UnsupportedError
from interop._examples import Example
from interop._explain import explain
from interop._loops import while_loop
from interop._opt_out import opt_out
from interop._primitive import Primitive, primitive
from interop._record import record
from interop._running import engine_of, namespace, stop_gradient
from interop._spec import Array, Spec
from interop._state.closures import closure
from interop._state.constants import constant
from interop._tangents import Thunk, ZeroTangent, accumulate, not_implemented, unthunk
from interop._via_ad import frule_via_ad, rrule_via_ad

__all__ = [
    "Array",
    "Example",
    "NoDerivativeError",
    "Primitive",
    "RuleError",
    "Spec",
    "Thunk",
    "UnsupportedError",
    "ZeroTangent",
    "accumulate",
    "closure",
    "constant",
    "engine_of",
    "explain",
    "frule_via_ad",
    "namespace",
    "not_implemented",
    "opt_out",
    "primitive",
    "record",
    "rrule_via_ad",
    "stop_gradient",
    "unthunk",
    "while_loop",
]
