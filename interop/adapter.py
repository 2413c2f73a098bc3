"""What adapters and tools build on. Rule authors need nothing from here."""

from interop import _formulas as formulas
from interop import _lapack as lapack
from interop import _tracing as tracing
from interop._arrays import NUMPY, PROBE, Like, private_copy
from interop._call import Call
from interop._discovery import (
    engine_names,
    folded,
    installed_engines,
    load_engine,
    require_engine,
    running_name,
)
from interop._elementwise import trace_elementwise
from interop._engine import Engine, Flat
from interop._host import tokens
from interop._host.jobs import HostJob, LinearizeJob, PullJob
from interop._host.outputs import refuse_undeclared_complex
from interop._layout import Layout
from interop._loops import LOOP_HAS_NO_DERIVATIVE
from interop._modes import (
    Pullback,
    being_transposed,
    linearize,
    of_the_same_value,
    pick,
    place,
    present,
    pull_back,
    push,
    push_forward,
    transposing,
)
from interop._primitive import instances
from interop._register import Registered, primitives_in, registration
from interop._running import run_sealed
from interop._state.closures import Closure, closure_over, is_equivalent, lift_captured
from interop._state.compiled import CompiledSnapshot
from interop._state.residuals import Lifted
from interop._state.snapshot import Snapshot
from interop._state.templates import Template
from interop._trees import Node, Structure, flatten, leaf_paths, unflatten

__all__ = [
    "LOOP_HAS_NO_DERIVATIVE",
    "NUMPY",
    "PROBE",
    "Call",
    "Closure",
    "CompiledSnapshot",
    "Engine",
    "Flat",
    "HostJob",
    "Layout",
    "Lifted",
    "Like",
    "LinearizeJob",
    "Node",
    "PullJob",
    "Pullback",
    "Registered",
    "Snapshot",
    "Structure",
    "Template",
    "being_transposed",
    "closure_over",
    "engine_names",
    "flatten",
    "folded",
    "formulas",
    "installed_engines",
    "instances",
    "is_equivalent",
    "lapack",
    "leaf_paths",
    "lift_captured",
    "linearize",
    "load_engine",
    "of_the_same_value",
    "pick",
    "place",
    "present",
    "primitives_in",
    "private_copy",
    "pull_back",
    "push",
    "push_forward",
    "refuse_undeclared_complex",
    "registration",
    "require_engine",
    "run_sealed",
    "running_name",
    "tokens",
    "trace_elementwise",
    "tracing",
    "transposing",
    "unflatten",
]
