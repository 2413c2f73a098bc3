"""What an adapter and its driver build on. Rule authors need nothing from here.

An engine that puts work off, or compiles it, needs `interop.adapter.staging` too.
"""

from interop._api import tape as tracing
from interop._api.delegation import DelegatingEngine
from interop._api.engine import Engine, load_engine
from interop._api.modes import linearize, push
from interop._api.register import primitives_in, registration
from interop._api.source import Linearization, Source
from interop._base.backend import Like, Node
from interop._base.discovery import engine_names, installed_engines
from interop._base.support import importing_engine, require_engine
from interop._call.call import Call
from interop._call.engine import Flat
from interop._call.plan import Plan
from interop._host.jobs import HostJob
from interop._modes.pullback import Pullback
from interop._values.masks import pick, place, present
from interop._values.trees import flatten, unflatten
from interop._xp import formulas, lapack

__all__ = [
    "Call",
    "DelegatingEngine",
    "Engine",
    "Flat",
    "HostJob",
    "Like",
    "Linearization",
    "Node",
    "Plan",
    "Pullback",
    "Source",
    "engine_names",
    "flatten",
    "formulas",
    "importing_engine",
    "installed_engines",
    "lapack",
    "linearize",
    "load_engine",
    "pick",
    "place",
    "present",
    "primitives_in",
    "push",
    "registration",
    "require_engine",
    "tracing",
    "unflatten",
]
