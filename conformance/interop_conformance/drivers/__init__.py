"""How the checks drive an engine: through its public transforms, as a user would.

A driver is an entry point in the group `interop.drivers`, under its engine's name.
"""

from __future__ import annotations

import functools
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from importlib.metadata import EntryPoint, entry_points
from typing import Any, TypeAlias

from interop import Array, RuleError, UnsupportedError
from interop.adapter import (
    engine_names,
    importing_engine,
    installed_engines,
    load_engine,
    require_engine,
)
from interop_conformance.errors import UsageError

Arrays: TypeAlias = Sequence[Array]
# The checks hand a driver only functions from a list of arrays to a list of arrays.
Flat: TypeAlias = Callable[[Arrays], Arrays]


class Driver(ABC):
    """One engine's transforms. Those that it lacks raise `UnsupportedError`."""

    name: str
    # Pieces of the messages with which the engine says that hand-written glue lacks a mode.
    refusals: tuple[str, ...] = ()
    # Whether a slice or a transpose is a view, which code may mistake for a contiguous array.
    has_strides = True
    # Whether it has derivatives of complex outputs, and in complex arguments.
    differentiates_complex = True

    @abstractmethod
    def array(self, value: Array) -> Array:
        """A copy of a NumPy array, as the engine's."""

    @abstractmethod
    def numpy(self, array: Array) -> Array:
        """A copy of the engine's array, as NumPy's."""

    @abstractmethod
    def is_array(self, value: Any) -> bool: ...

    @abstractmethod
    def vjp(self, fn: Flat, primals: Arrays) -> tuple[Arrays, Flat]:
        """The outputs and the pullback, which is the adjoint and can be called many times."""

    @abstractmethod
    def jvp(self, fn: Flat, primals: Arrays, tangents: Arrays) -> tuple[Arrays, Arrays]:
        """The outputs and their tangents."""

    def array_code(self, fn: Callable[..., Any]) -> Callable[..., Any]:
        """`fn`, which uses `interop.namespace`, as a function of the engine's arrays."""
        return fn

    def for_nesting(self, *transforms: str) -> Driver:
        """The driver whose transforms can be applied to one another, outermost first."""
        return self

    def vmap(self, fn: Flat, mapped: Sequence[bool]) -> Flat:
        """`fn`, mapped over the first axis of the `mapped` inputs."""
        raise UnsupportedError(f"{self.name} has no vmap")

    def compile(self, fn: Callable[..., Any], *, whole: bool, optimize: bool) -> Any:
        """`fn`, a function of any arguments, compiled if the engine compiles below its gradient.

        With `whole`, falling back to eager mode is an error.
        """
        return fn

    def jit(self, fn: Flat) -> Flat:
        """`fn`, compiled if the engine compiles above its gradient."""
        raise UnsupportedError(f"{self.name} has no compiler")

    def staged(self, fn: Flat) -> Flat:
        """`fn`, which can be traced, in whichever form is quickest to run once or twice."""
        return fn

    def session(self) -> AbstractContextManager[Any]:
        """Allow double precision and differentiation, and put global state back afterwards."""
        return nullcontext()

    def warm_up(self, checks: Sequence[str]) -> None:  # noqa: B027
        """Set up a process that only checks, and import what no rule should be timed for."""

    def owns(self, fn: Any) -> bool:
        """Whether `fn` is plainly this engine's glue."""
        return False

    def is_layer(self, value: Any) -> bool:
        """Whether `value` is an object whose methods take only this engine's arrays."""
        return False

    def unwrap(self, fn: Any) -> tuple[Any, Any]:
        """What to call for this glue, and the Python function that defines it."""
        return fn, fn


@functools.cache
def _entry_points() -> dict[str, EntryPoint]:
    return {point.name: point for point in entry_points(group="interop.drivers")}


@functools.cache
def load_driver(name: str) -> Driver:
    if name not in _entry_points():
        raise UsageError(f"the engine {name} has no entry point in the group interop.drivers")
    try:
        load_engine(name)
        with importing_engine(name):
            driver: Driver = _entry_points()[name].load()
    except (RuleError, ImportError) as error:
        raise UsageError(str(error)) from error
    return driver


def owner_of(fn: Any) -> str | None:
    """The engine whose glue `fn` is. It is imported by now, if there is one."""
    for name in filter(sys.modules.get, _entry_points()):
        with suppress(UsageError):  # An engine that cannot be used is reported where it is chosen.
            if load_driver(name).owns(fn):
                return name
    return None


def choose_engines(names: Iterable[str] | str | None) -> tuple[str, ...]:
    """The engines named, or all installed ones of supported versions. None of them is imported."""
    if names is None:
        if not (installed := installed_engines()):
            raise UsageError(
                'no engine is installed: in a checkout of interop, pip install ".[all]", or one of '
                + ", ".join(f"[{name}]" for name in engine_names())
            )
        return usable_engines(installed, _require_supported, are_named=False)
    chosen = tuple(dict.fromkeys([names] if isinstance(names, str) else names))
    for name in chosen:
        if name not in engine_names():
            raise UsageError(f"there is no engine {name!r}: choose from {engine_names()}")
        _require_supported(name)
    return chosen


def _require_supported(name: str) -> None:
    try:
        require_engine(name)
    except ImportError as error:
        raise UsageError(str(error)) from None


def usable_engines(
    names: Sequence[str], load: Callable[[str], object], *, are_named: bool
) -> tuple[str, ...]:
    """Those of `names` for which `load` raises no `UsageError`. Each of the others is reported.

    One that the user has named is an error, and so is the lack of any.
    """
    reasons = {}
    for name in names:
        try:
            load(name)
        except UsageError as error:
            reasons[name] = str(error)
    if reasons and (are_named or len(reasons) == len(names)):
        raise UsageError("\n".join(reasons.values()))
    for name, reason in reasons.items():
        # Not a warning, which a project's filters may turn into a failure.
        print(f"interop leaves out {name}: {reason}", file=sys.stderr)
    return tuple(name for name in names if name not in reasons)
