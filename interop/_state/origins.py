"""Whose code a function or a class is, which decides how far interop looks into it."""

from __future__ import annotations

import dis
import functools
import importlib.util
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import (
    BuiltinFunctionType,
    CodeType,
    FunctionType,
    MethodDescriptorType,
    ModuleType,
    WrapperDescriptorType,
)
from typing import Any

from interop._base.discovery import engine_names

_NUMERICAL = {"numpy", "scipy", "numba", "jaxlib", "ml_dtypes"}
_NUMERICAL |= {"array_api_compat", "array_api_extra"}
_HEAP_TYPE = 1 << 9


def package(module: object) -> str:
    return str(module).partition(".")[0]


@functools.cache
def _stateless_packages() -> frozenset[str]:
    engines = engine_names()
    ours = ["interop", "interop_conformance", *(f"interop_{name}" for name in engines)]
    standard = sys.stdlib_module_names - {"ctypes", "_ctypes"}
    testing = ["pytest", "_pytest"]  # It rewrites each `assert` in a test to call it.
    return frozenset({*standard, *_NUMERICAL, *engines, *ours, *testing})


@functools.lru_cache(4096)
def is_stateless(module: object) -> bool:
    """Whether a module's functions keep nothing between calls that a derivative could need."""
    name = package(module)
    return name in _stateless_packages() and not _hides_a_standard_module(name)


def home_of(code: FunctionType | type) -> str:
    """The module in which it was written, or "" if that is unknown.

    Its `__module__` may be another: a wrapper takes that of what it wraps, and a class that is made
    by a call, as by `make_dataclass`, that of the standard library's factory.
    """
    module = code.__module__
    if isinstance(code, FunctionType):
        return str(code.__globals__.get("__name__", module))
    is_made = module in ("abc", "types") and code not in vars(sys.modules[module]).values()
    return "" if is_made and native_base(code) is not code else module


def _hides_a_standard_module(name: str) -> bool:
    """As a user's own `wave.py` does."""
    if name not in sys.stdlib_module_names:
        return False
    module = sys.modules.get(name)
    spec = getattr(module, "__spec__", None) if module else importlib.util.find_spec(name)
    file = Path(str(spec and spec.origin))
    return file.suffix == ".py" and not file.is_relative_to(Path(dis.__file__).parent)


@functools.lru_cache(4096)
def is_engine_internal(module: object) -> bool:
    return "._" in str(module) and package(module) in engine_names()


def is_installed(namespace: Mapping[str, Any]) -> bool:
    """Whether a module's globals are those of an installed package, or of compiled code."""
    file = str(namespace.get("__file__"))
    return "site-packages" in file or "dist-packages" in file or is_compiled_module(namespace)


def is_compiled_module(namespace: Mapping[str, Any]) -> bool:
    return str(namespace.get("__file__")).endswith((".so", ".pyd"))


def native_base(kind: type) -> type:
    """The first class in `kind`'s ancestry that is written in C, and so lays out its instances."""

    def is_native(base: type) -> bool:
        return not base.__flags__ & _HEAP_TYPE or any(
            isinstance(member, WrapperDescriptorType | MethodDescriptorType)
            and member.__objclass__ is base
            for member in vars(base).values()
        )

    return next(filter(is_native, kind.__mro__))


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    """Those of `code`, and of each function defined in it."""
    yield from (i for i in dis.get_instructions(code) if i.opname != "EXTENDED_ARG")
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)


@functools.lru_cache(4096)
def names_in(code: CodeType, *operations: str) -> frozenset[str]:
    """The names on which `code`, or a function defined in it, does one of these operations."""
    return frozenset(i.argval for i in _instructions(code) if i.opname in operations)


@functools.lru_cache(4096)
def imports_of(code: CodeType) -> frozenset[str]:
    """The modules that `code` may import as it runs, whether or not they are loaded yet."""
    steps, found = list(_instructions(code)), set()
    # The count of leading dots is loaded two instructions before the import.
    for dots, step in zip(steps, steps[2:]):
        if step.opname == "IMPORT_NAME":
            home = _package_of(code).rsplit(".", dots.argval - 1)[0] if dots.argval else ""
            found.add(f"{home}.{step.argval}".strip("."))
    return frozenset(found)


def _package_of(code: CodeType) -> str:
    modules = [vars(module) for module in list(sys.modules.values()) if type(module) is ModuleType]
    homes = (m["__package__"] for m in modules if m.get("__file__") == code.co_filename)
    return next(homes, None) or ""


def finds_by_text(variables: frozenset[str], names: frozenset[str]) -> bool:
    """Whether code that uses these names can reach a global or a module that it does not name."""
    is_dynamic = not variables.isdisjoint(("globals", "eval", "exec", "__import__"))
    return is_dynamic or "import_module" in names or names >= {"sys", "modules"}


def origin_of(value: Any, *, is_compiled: bool) -> str:
    """The name of a module, or of the one that a function, a class or a compiled object is from."""
    if isinstance(value, ModuleType):
        return str(vars(value).get("__name__"))
    is_code = is_compiled or isinstance(value, FunctionType | BuiltinFunctionType | type)
    return str(getattr(value if is_code else type(value), "__module__", None))


@functools.lru_cache(4096)
def draws(module: str) -> bool:
    """Whether a module gives other numbers at each call."""
    return f"{module}.".startswith(("random.", "secrets.", "time.", "numpy.random."))


@functools.lru_cache(4096)
def is_outside(module: str) -> bool:
    """Whether one of the stateless packages' modules is there to reach files or other processes."""
    return f"{module}.".startswith(tuple(f"{name}." for name in _OUTSIDE))


_OUTSIDE = [
    *("bz2", "configparser", "dbm", "fileinput", "gzip", "http", "linecache", "lzma", "mmap"),
    *("multiprocessing.connection", "shelve", "socket", "sqlite3", "subprocess", "tarfile"),
    *("urllib", "xmlrpc", "zipfile", "scipy.io", "scipy.sparse._matrix_io"),
]


def reads_files(names: frozenset[str]) -> bool:
    """Whether code that uses these names may find state in a file or in another process."""
    return not names.isdisjoint(_FILE_READERS) or any(
        name in names and not names.isdisjoint(owners) for name, owners in _READERS_OF.items()
    )


_FILE_READERS = [
    *("open", "popen", "read_text", "read_bytes", "load_npz", "from_file"),
    *("loadtxt", "genfromtxt", "fromfile", "fromregex", "memmap", "open_memmap"),
]
_READERS_OF = {
    "load": ("np", "numpy", "jnp", "pickle", "torch"),
    "io": ("scipy", "sp"),
    "read": ("os",),
}
"""Names that are as common elsewhere, and so count only beside that of a module."""
