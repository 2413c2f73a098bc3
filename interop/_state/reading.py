"""How each type of object is read: into its `Contents`, or as a `Kind` of value that has none."""

from __future__ import annotations

import enum
import functools
import gc
import sys
import types
import weakref
from collections.abc import Callable
from types import CellType, FunctionType, SimpleNamespace
from typing import Any, TypeAlias, cast

import numpy as np

from interop._base.backend import Backend
from interop._base.discovery import engine_names, loaded, opener_name, owner_name
from interop._state.contents import (
    CONTAINERS,
    Cell,
    Contents,
    Globals,
    Instance,
    Namespace,
    Sealed,
    TreeClass,
    Unread,
    globals_of,
)
from interop._state.origins import (
    home_of,
    is_engine_internal,
    is_outside,
    is_stateless,
    native_base,
    package,
)
from interop._values.trees import join, split


class Kind(enum.Enum):
    """A value that has no `Contents`."""

    INERT = enum.auto()
    """Nothing in it can change a derivative."""
    NUMBER = enum.auto()
    RANDOM = enum.auto()
    """A generator's state is never put back: what is drawn again is compared."""
    ARRAY = enum.auto()
    CLASS = enum.auto()
    TREE_CLASS = enum.auto()
    ENGINE_TREE = enum.auto()
    MODULE = enum.auto()
    CODE = enum.auto()
    GLOBALS = enum.auto()
    COMPILED = enum.auto()
    """A function that is not written in Python."""
    OPAQUE = enum.auto()
    """An object whose memory cannot be read."""


def _read_function(fn: FunctionType) -> Contents:
    name, qualname, module = fn.__name__, fn.__qualname__, fn.__module__
    cells: list[Any] = list(fn.__closure__ or ())
    if "__class__" in fn.__code__.co_freevars:  # `super()` must go on seeing the true class.
        at = fn.__code__.co_freevars.index("__class__")
        cells[at] = Unread(cells[at])

    def make(code: Any, scope: Any, defaults: Any, keywords: Any, own: Any, *cells: Any) -> Any:
        closure = tuple(map(_unwrapped, cells))
        copy = FunctionType(_unwrapped(code), scope.namespace, name, defaults, closure)
        copy.__kwdefaults__, copy.__qualname__, copy.__module__ = keywords, qualname, module
        if own is not None:
            copy.__dict__ = own
        return copy

    own = vars(fn) or None
    code = Unread(fn.__code__) if is_stateless(home_of(fn)) else fn.__code__
    return Contents(make, (code, globals_of(fn), fn.__defaults__, fn.__kwdefaults__, own, *cells))


def _read_partial(fn: Any) -> Contents:
    kind = type(fn)

    def make(func: Any, keywords: dict[str, Any], *args: Any) -> Any:
        copy = kind(func)
        copy.__setstate__((func, args, keywords, None))  # This keeps the very dict, to be filled.
        return copy

    return Contents(make, (fn.func, fn.keywords, *fn.args))


def _read_builtin(fn: Any) -> Contents | Kind:
    """A compiled function, or a compiled method and its object."""
    if getattr(fn, "__module__", None) is not None:
        return Kind.COMPILED
    name = fn.__name__
    return Contents(lambda owner: getattr(owner, name), (fn.__self__,))


def _read_numbas(value: Any) -> Contents | Kind:
    """A Numba function keeps only such state as its source reaches, and a copy would be no use."""
    if hasattr(value, "__wrapped__"):
        return Contents(lambda source: value, (value.__wrapped__,))
    return Kind.INERT if type(value).__module__.startswith("numba.core.types") else Kind.OPAQUE


def _read_tuple(value: Any) -> Contents:
    (family, kind, keys), items = split(value)  # type: ignore[misc]
    return Contents(lambda kind, *parts: join((family, kind, keys), list(parts)), (kind, *items))


def _unwrapped(value: Any) -> Any:
    return value.value if type(value) is Unread else value


Reader: TypeAlias = Callable[[Any], Contents | Kind] | Kind

INERT_TYPES = frozenset({type(None), bool, int, str, bytes, range, type(...), object, Unread})

readers: dict[type, Reader] = {
    **dict.fromkeys(INERT_TYPES, Kind.INERT),
    **dict.fromkeys([float, complex], Kind.NUMBER),
    **CONTAINERS,
    Sealed: Kind.OPAQUE,
    np.ndarray: Kind.ARRAY,
    # One that `np.frompyfunc` made hides a Python function.
    np.ufunc: lambda fn: Kind.OPAQUE if fn.__name__.endswith("(vectorized)") else Kind.INERT,
    type: Kind.CLASS,
    TreeClass: Kind.TREE_CLASS,
    types.ModuleType: Kind.MODULE,
    types.CodeType: Kind.CODE,
    Globals: Kind.GLOBALS,
    CellType: Cell,
    FunctionType: _read_function,
    tuple: lambda value: Contents(lambda *parts: parts, value),
    frozenset: lambda value: Contents(lambda *parts: frozenset(parts), tuple(value)),
    slice: lambda value: Contents(slice, (value.start, value.stop, value.step)),
    functools.partial: _read_partial,
    types.MethodType: lambda value: Contents(types.MethodType, (value.__func__, value.__self__)),
    types.BuiltinFunctionType: _read_builtin,
    types.MethodWrapperType: _read_builtin,
    types.MappingProxyType: lambda value: Contents(types.MappingProxyType, gc.get_referents(value)),
    staticmethod: lambda value: Contents(staticmethod, (value.__func__,)),
    classmethod: lambda value: Contents(classmethod, (value.__func__,)),
    property: lambda value: Contents(property, (value.fget, value.fset, value.fdel)),
}
"""By exact type. interop adds those of its own types that are not read as any object is."""

engine_array_types: set[type] = set()
_inferred: weakref.WeakKeyDictionary[type, Reader] = weakref.WeakKeyDictionary()


def reader_for(kind: type) -> Reader:
    reader = readers.get(kind) or _inferred.get(kind)
    if reader is None:
        reader = _infer_reader(kind)
        # Programs can make classes without end, but not classes of arrays.
        (readers if reader is Kind.ARRAY else _inferred)[kind] = reader
        if reader is Kind.ARRAY and not issubclass(kind, np.ndarray):
            engine_array_types.add(kind)
    return reader


def _read_atom(kind: Kind, *values: Any) -> Kind:
    """A number, a string or a member of an enum cannot be copied with attributes of its own."""
    own = [value for value in values if not is_stateless(home_of(type(value)))]
    return Kind.OPAQUE if any(map(has_attributes, own)) else kind


def has_attributes(value: Any) -> bool:
    """Whether it has been given public attributes of its own."""
    own = getattr(value, "__dict__", None)
    return own is not None and len(own) > 0 and any(name[0] != "_" for name in own)


def _infer_reader(kind: type) -> Reader:
    if owner_name(kind) or issubclass(kind, np.ndarray):
        return Kind.ARRAY
    if issubclass(kind, np.void):  # A row of a structured array is a view of it.
        return Kind.OPAQUE
    if issubclass(kind, float | complex | np.generic | int | str | bytes | enum.Enum):
        plain = Kind.NUMBER if issubclass(kind, float | complex | np.generic) else Kind.INERT
        return plain if is_stateless(home_of(kind)) else functools.partial(_read_atom, plain)
    if issubclass(kind, enum.EnumType):
        return lambda members: _read_atom(Kind.INERT, *members)
    if issubclass(kind, _imported(_GENERATORS)):
        return Kind.RANDOM
    if issubclass(kind, _inert_bases()):
        return Kind.INERT
    if issubclass(kind, type):
        return Kind.CLASS
    if issubclass(kind, types.ModuleType):
        return Kind.MODULE
    if issubclass(kind, tuple):
        return _read_tuple
    if package(kind.__module__) in engine_names() and opener_name(kind):
        return Kind.ENGINE_TREE
    if package(kind.__module__) == "numba":
        return _read_numbas
    base = native_base(kind)
    if base is functools.partial:
        return _read_partial
    reader: Any = {object: Instance, SimpleNamespace: Namespace, **CONTAINERS}.get(base)
    if reader is not None:
        # A copy would free what the original owns.
        return Kind.OPAQUE if hasattr(kind, "__del__") else cast(Reader, reader)
    if issubclass(base, (*_imported(_MEMORY), *weakref.ProxyTypes)):
        return Kind.OPAQUE
    if any("__call__" in vars(each) for each in base.__mro__):
        return Kind.COMPILED
    # A class written in C may not say where it is from.
    is_known = is_stateless(base.__module__) and base.__module__ != "builtins"
    is_known = is_known and package(base.__module__) not in engine_names()
    if hasattr(base, "__next__") or is_outside(base.__module__):
        return Kind.OPAQUE
    is_fixed = hasattr(base, "__get__") or base.__name__ == "SuperLU"
    return Kind.INERT if is_known or is_fixed else Kind.OPAQUE


_GENERATORS = {
    "random": ["Random"],
    "numpy.random": ["Generator", "RandomState", "BitGenerator"],
    "torch": ["Generator"],
}
_MEMORY = {
    "array": ["array"],
    "contextvars": ["ContextVar"],
    "io": ["BufferedIOBase", "RawIOBase"],
    "mmap": ["mmap"],
    "numpy": ["flatiter"],
    "threading": ["local"],
    "weakref": ["ref"],
}
"""The objects of stateless packages in which a simulator could keep its state."""
_SERVICES = {
    "concurrent.futures": ["Executor"],
    "io": ["TextIOBase"],
    "logging": ["Logger"],
}


def _imported(classes: dict[str, list[str]]) -> tuple[type, ...]:
    """A class has no instances until its module is imported, and to import them all takes long."""
    modules = [(sys.modules.get(module), names) for module, names in classes.items()]
    return tuple(getattr(module, name) for module, names in modules if module for name in names)


def _inert_bases() -> tuple[type, ...]:
    descriptions: Any = np.dtype, np.finfo, np.iinfo
    engines = [kind for engine in loaded.values() for kind in engine.inert_types]
    return *descriptions, *_imported(_SERVICES), Backend, *engines


def is_engines_own(value: Any) -> bool:
    """Whether this is machinery of an engine, such as a traced program, and not a network, or a
    wrapper that runs its function at each call, as `jax.custom_jvp` does."""
    kind = type(value)
    if not is_engine_internal(kind.__module__) or owner_name(kind) or hasattr(kind, "forward"):
        return False
    if reader_for(kind) is Kind.RANDOM:
        return False
    return not (callable(value) and "fun" in getattr(value, "__dict__", ()))
