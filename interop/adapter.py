"""What adapters and tools build on. Rule authors need nothing from here."""

from interop import _formulas as formulas
from interop import _lapack as lapack
from interop import _tracing as tracing
from interop._arrays import NUMPY, PROBE, Like, private_copy
from interop._call import Call
from interop._captured import Closure, closure_over, lift_captured
from interop._closures import Lifted, lift, lift_cells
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
from interop._host.pullbacks import Kept
from interop._layout import Layout
from interop._loops import LOOP_HAS_NO_DERIVATIVE
from interop._modes import (
    Pullback,
    linearize,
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
from interop._rules import Rule
from interop._trees import Node, Structure, flatten, leaf_paths, unflatten
from interop._written import pull, run_rrule

__all__ = [
    "LOOP_HAS_NO_DERIVATIVE",
    "NUMPY",
    "PROBE",
    "Call",
    "Closure",
    "Engine",
    "Flat",
    "HostJob",
    "Kept",
    "Layout",
    "Lifted",
    "Like",
    "LinearizeJob",
    "Node",
    "PullJob",
    "Pullback",
    "Registered",
    "Rule",
    "Structure",
    "closure_over",
    "engine_names",
    "flatten",
    "folded",
    "formulas",
    "installed_engines",
    "instances",
    "lapack",
    "leaf_paths",
    "lift",
    "lift_captured",
    "lift_cells",
    "linearize",
    "load_engine",
    "pick",
    "place",
    "present",
    "primitives_in",
    "private_copy",
    "pull",
    "pull_back",
    "push",
    "push_forward",
    "registration",
    "require_engine",
    "run_rrule",
    "running_name",
    "tokens",
    "trace_elementwise",
    "tracing",
    "transposing",
    "unflatten",
]
