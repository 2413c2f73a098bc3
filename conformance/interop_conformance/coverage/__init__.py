"""`interop coverage`: which engine differentiates which of NumPy's and SciPy's functions."""

from __future__ import annotations

import importlib
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from interop.adapter import primitives_in
from interop_conformance.coverage.natives import native
from interop_conformance.coverage.samples import samples_for
from interop_conformance.coverage.trying import ABSENT, Support, try_engine
from interop_conformance.drivers import Driver

# Each module, and the library modules whose functions stand for its own of the same name.
_MODULES = {
    "numpy": ("stable", "basic"),
    "numpy.linalg": ("linalg", "stable"),
    "numpy.fft": (),
    "numpy.polynomial.legendre": ("polynomial",),
    "numpy.polynomial.chebyshev": ("polynomial",),
    "scipy.special": ("special", "stable"),
    "scipy.linalg": ("linalg", "stable"),
    "scipy.fft": (),
    "scipy.signal": (),
    "scipy.sparse.linalg": ("sparse",),
}
# These touch files or settings, write to their arguments, or return uninitialized memory.
_UNSAFE = re.compile(r"save|load|file|print|^set[a-z]+$|_set_|^from|^gen|info|test|show|^put|empty")


class Row(NamedTuple):
    function: str
    engines: dict[str, Support]
    rule: str | None
    """The library's primitive for it."""

    @property
    def is_complete(self) -> bool:
        return all(support == ("yes", "yes") for support in self.engines.values())


def survey(drivers: Sequence[Driver], keyword: str = "") -> Iterator[Row]:
    """A row for each function that the library, or one of these engines, differentiates."""
    for module, name, fn, rule in _functions(keyword):
        natives = {driver.name: native(driver.name, module, name) for driver in drivers}
        if rule is None and not any(natives.values()):
            continue
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            support = {d.name: _support(d, natives[d.name], fn, module) for d in drivers}
        if rule is not None or any(each.any_derivative for each in support.values()):
            yield Row(f"{module}.{name}", support, rule)


def _support(driver: Driver, own: Any, fn: Callable[..., Any], module: str) -> Support:
    """What the engine has for `own`, its version of `fn`."""
    if own is None:
        return ABSENT
    if getattr(fn, "__name__", "") == "lstsq":
        own, fn = _solution(own), _solution(fn)
    with driver.session():
        return try_engine(driver, own, samples_for(fn, module))


def _solution(lstsq: Callable[..., Any]) -> Callable[..., Any]:
    """Each library returns other things beside it."""
    return lambda *args: lstsq(*args)[0]


def _functions(keyword: str) -> Iterator[tuple[str, str, Callable[..., Any], str | None]]:
    for module, families in _MODULES.items():
        library = {
            name: f"{family}.{name}"
            for family in reversed(families)
            for name in primitives_in(f"interop.rules.{family}")
        }
        source = importlib.import_module(module)
        for name in sorted(set(source.__all__)):
            if keyword in f"{module}.{name}" and not _UNSAFE.search(name):
                fn = getattr(source, name, None)
                if callable(fn) and not isinstance(fn, type):
                    yield module, name, fn, library.get(name)
