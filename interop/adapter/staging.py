"""For an engine that puts derivatives off, maps them or compiles them, as torch and JAX do."""

from interop._api.loops import LOOP_HAS_NO_DERIVATIVE
from interop._api.source import CapturedError
from interop._base.backend import PROBE, private_copy
from interop._base.discovery import dynamo_constant, running, running_name
from interop._base.fingerprint import fingerprint
from interop._base.overlay import Overlay
from interop._call.call import calling
from interop._call.constants import is_declared_constant
from interop._call.repeating import if_repeated, if_same_value
from interop._format.primitive import instances
from interop._format.ufuncs import is_parallel, is_ufunc
from interop._host import tokens
from interop._host.batching import with_batch_first
from interop._host.copies import owned
from interop._host.jobs import LinearizeJob, PullJob, ValueJob
from interop._host.outputs import conform, is_taken_for_real, refuse_undeclared_complex
from interop._host.rows import Rows
from interop._host.threads import is_strict, run_ufunc
from interop._modes.reverse import by_running_again
from interop._modes.transposing import being_transposed, pull_back, push_forward, transposing
from interop._state.baked import Baked
from interop._state.closures import Closure, closure_over, is_equivalent, lift_captured
from interop._state.compiled import CompiledSnapshot
from interop._state.frames import frames_of, recast
from interop._state.residuals import Lifted
from interop._state.reversible import Reversible
from interop._state.snapshot import Snapshot
from interop._state.usage import Usage
from interop._values.layout import Layout
from interop._values.trees import unflatten_result
from interop._xp.updates import redirect_updates

__all__ = [
    "LOOP_HAS_NO_DERIVATIVE",
    "PROBE",
    "Baked",
    "CapturedError",
    "Closure",
    "CompiledSnapshot",
    "Layout",
    "Lifted",
    "LinearizeJob",
    "Overlay",
    "PullJob",
    "Reversible",
    "Rows",
    "Snapshot",
    "Usage",
    "ValueJob",
    "being_transposed",
    "by_running_again",
    "calling",
    "closure_over",
    "conform",
    "dynamo_constant",
    "fingerprint",
    "frames_of",
    "if_repeated",
    "if_same_value",
    "instances",
    "is_declared_constant",
    "is_equivalent",
    "is_parallel",
    "is_strict",
    "is_taken_for_real",
    "is_ufunc",
    "lift_captured",
    "owned",
    "private_copy",
    "pull_back",
    "push_forward",
    "recast",
    "redirect_updates",
    "refuse_undeclared_complex",
    "run_ufunc",
    "running",
    "running_name",
    "tokens",
    "transposing",
    "unflatten_result",
    "with_batch_first",
]
