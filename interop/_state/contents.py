"""What one object holds directly, and how to make another like it. Its own methods never run."""

from __future__ import annotations

import enum
import functools
import gc
import inspect
import operator
import sys
import types
import weakref
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Collection, Sequence
from types import CellType, FunctionType, SimpleNamespace
from typing import Any, NamedTuple, Self, TypeAlias, cast

import numpy as np

from interop._base.backend import Backend
from interop._base.discovery import engine_names, loaded, opener_name, owner_name
from interop._state.origins import (
    is_engine_internal,
    is_outside,
    is_stateless,
    names_in,
    native_base,
    package,
)
from interop._values.trees import join, split

ABSENT = object()


def are_identical(these: Sequence[Any], those: Sequence[Any]) -> bool:
    return len(these) == len(those) and all(map(operator.is_, these, those))


class Contents:
    """The parts of an object that cannot be edited. `make` builds one from other parts."""

    parts: Sequence[Any]

    def __init__(self, make: Callable[..., Any], parts: Sequence[Any]) -> None:
        self.make, self.parts = make, parts
        self.needs = len(parts)
        """How many of the first parts `make` takes."""

    def holding(self, parts: Sequence[Any]) -> Self:
        """This reading with other parts."""
        other = object.__new__(type(self))
        other.__dict__ = {**self.__dict__, "parts": parts}
        return other


class Editable(Contents):
    """The parts of an object at one moment. `make` gives a blank, so that copies can form cycles.

    After the parts that `make` takes come the attributes called `names`, and then any items.
    """

    names: tuple[Any, ...]

    def again(self, value: Any) -> Self:
        """The same reading of `value`, as it is now."""
        return type(self)(value)  # type: ignore[call-arg]

    def is_current(self, value: Any) -> bool:
        now = self.again(value)
        return self.names == now.names and are_identical(self.parts, now.parts)

    def entries(self) -> dict[Any, Any]:
        """The parts that can be assigned, by the keys that `put` takes."""
        return dict(zip(self.names, self.parts[self.needs :]))

    def fill(self, blank: Any, parts: Sequence[Any]) -> None:
        for name, part in zip(self.names, parts[self.needs :]):
            self.put(blank, name, part)

    def put(self, value: Any, key: Any, part: Any) -> None:
        if part is ABSENT:
            delattr(value, key)
        else:
            setattr(value, key, part)


class Cell(Editable):
    """A variable of a closure."""

    def __init__(self, cell: CellType) -> None:
        self.make, self.needs = CellType, 0
        try:
            self.names, self.parts = ("cell_contents",), (cell.cell_contents,)
        except ValueError:  # Not assigned yet.
            self.names, self.parts = (), ()


class Scope(Editable):
    """Some of the globals of a module."""

    def __init__(self, namespace: dict[str, Any], names: Collection[str]) -> None:
        self.make, self.needs = namespace.copy, 0
        self.names = (*names,)
        self.parts = [namespace.get(name, ABSENT) for name in self.names]

    def is_current(self, value: Any) -> bool:
        for name, part in zip(self.names, self.parts):  # noqa: SIM110 (quicker, on every call)
            if value.get(name, ABSENT) is not part:
                return False
        return True

    def again(self, value: Any) -> Self:
        return type(self)(value, self.names)

    def put(self, value: Any, key: Any, part: Any) -> None:
        if part is ABSENT:
            value.pop(key, None)
        else:
            value[key] = part


class Class(Editable):
    """A copy is a subclass, so that its instances still pass for the original's."""

    def __init__(self, kind: type) -> None:
        members: dict[str, Any] = {
            name: member
            for name, member in vars(kind).items()
            if not name.startswith(("__", "_abc_")) or type(member) is FunctionType
        }

        def make(*bases: type) -> type:
            copy = _subclass(kind, *bases)
            for name in vars(kind).keys() - known:  # Since added, and hiding what it inherited.
                for base in reversed(kind.__mro__[1:]):
                    if name in vars(base):
                        setattr(copy, name, vars(base)[name])
            return copy

        known = set(vars(kind))
        self.make, self.needs = make, len(kind.__bases__)
        self.names = tuple(members)
        self.parts = (*kind.__bases__, *members.values())


class TreeClass:
    """Stands for the class of a container in a tree, of which only the `Members` are state."""

    def __init__(self, kind: type) -> None:
        self.kind = kind


class Members(Editable):
    """Some attributes of a class, wherever it inherits them from."""

    def __init__(self, value: TreeClass, names: Collection[str]) -> None:
        kind = value.kind
        self.make, self.needs = lambda: TreeClass(_subclass(kind)), 0
        self.names = (*names,)
        self.parts = [inspect.getattr_static(kind, name, ABSENT) for name in self.names]

    def again(self, value: Any) -> Self:
        return type(self)(value, self.names)

    def put(self, value: Any, key: Any, part: Any) -> None:
        super().put(value.kind, key, part)


def _subclass(kind: type, *bases: type) -> type:
    copied = [base for base in bases if base not in kind.__bases__]
    # As the first base, this keeps the copy from its ancestors' hooks.
    quiet = type("Copy", (), {"__slots__": (), "__init_subclass__": lambda cls: None})
    body = {"__slots__": (), "__module__": kind.__module__}
    return types.new_class(
        kind.__name__, (quiet, kind, *copied), exec_body=lambda ns: ns.update(body)
    )


class Instance(Editable):
    """An object of a Python class. Its first part is that class."""

    base: Any = object

    def __init__(self, value: Any) -> None:
        state: Any = None if type(value) in _CONTAINERS else object.__getstate__(value)
        attributes, slots = state if type(state) is tuple else (state or {}, {})
        if slots:  # A subclass may hide one behind a constant, or compute it anew each time.
            kind = type(value)
            slots = {k: v for k, v in slots.items() if inspect.ismemberdescriptor(getattr(kind, k))}
        if attributes and vars(value) is value:  # A dict whose keys are its attributes.
            attributes, slots = {}, {"__dict__": value}
        elif isinstance(value, defaultdict):
            slots = {"default_factory": value.default_factory, **slots}
        attributes = attributes or {}
        self.make, self.needs, self.slots = self.base.__new__, 1, tuple(slots)
        self.names = (*attributes, *slots)
        self.parts = (type(value), *attributes.values(), *slots.values(), *self.read_items(value))

    def read_items(self, value: Any) -> Sequence[Any]:
        return ()

    def items(self, parts: Sequence[Any]) -> Sequence[Any]:
        return parts[1 + len(self.names) :]

    def put(self, value: Any, key: Any, part: Any) -> None:
        if part is ABSENT:
            object.__delattr__(value, key)
        elif key in self.slots or not hasattr(value, "__dict__"):
            object.__setattr__(value, key, part)
        else:
            vars(value)[key] = part


class Namespace(Instance):
    base = SimpleNamespace


class Dict(Instance):
    """Its items are its keys and then its values. As an entry, a key is in a tuple of one."""

    base: Any = dict

    def read_items(self, value: Any) -> Sequence[Any]:
        return *self.base.keys(value), *self.base.values(value)

    @property
    def is_empty(self) -> bool:
        return not self.items(self.parts)

    def _pairs(self, parts: Sequence[Any]) -> dict[Any, Any]:
        items = self.items(parts)
        return {(key,): item for key, item in zip(items, items[len(items) // 2 :])}

    def entries(self) -> dict[Any, Any]:
        return super().entries() | self._pairs(self.parts)

    def fill(self, blank: Any, parts: Sequence[Any]) -> None:
        super().fill(blank, parts)
        for (key,), item in self._pairs(parts).items():
            self.base.__setitem__(blank, key, item)

    def put(self, value: Any, key: Any, part: Any) -> None:
        if type(key) is not tuple:
            super().put(value, key, part)
        elif part is ABSENT:
            self.base.pop(value, key[0], None)
        else:
            self.base.__setitem__(value, key[0], part)


class Ordered(Dict):
    base = OrderedDict


class Items(tuple[Any, ...]):
    """All the items of a list, a deque or a set, as one entry."""


class List(Instance):
    base: Any = list

    def read_items(self, value: Any) -> Sequence[Any]:
        return tuple(self.base.__iter__(value))

    def entries(self) -> dict[Any, Any]:
        return super().entries() | {Items: Items(self.items(self.parts))}

    def fill(self, blank: Any, parts: Sequence[Any]) -> None:
        super().fill(blank, parts)
        self.put(blank, Items, self.items(parts))

    def put(self, value: Any, key: Any, part: Any) -> None:
        if key is Items:
            self.put_items(value, part)
        else:
            super().put(value, key, part)

    def put_items(self, value: Any, items: Sequence[Any]) -> None:
        self.base.__init__(value, items)


class Set(List):
    base = set


class Deque(List):
    base = deque

    def __init__(self, value: Any) -> None:
        super().__init__(value)
        self.maxlen = value.maxlen

    def put_items(self, value: Any, items: Sequence[Any]) -> None:
        deque.__init__(value, items, self.maxlen)


_CONTAINERS: dict[type, type[Instance]] = {
    dict: Dict,
    defaultdict: Dict,
    OrderedDict: Ordered,
    list: List,
    set: Set,
    deque: Deque,
}


class Globals(NamedTuple):
    """The globals that a function names; with no names, whichever any code may look up."""

    namespace: dict[str, Any]
    names: frozenset[str] | None


def globals_of(fn: FunctionType) -> Globals:
    return Globals(fn.__globals__, names_in(fn.__code__, "LOAD_GLOBAL", "STORE_GLOBAL"))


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
    code = Unread(fn.__code__) if is_stateless(module) else fn.__code__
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


class Unread:
    """Holds a value where no walk will find it."""

    __slots__ = ("value",)

    def __init__(self, value: Any) -> None:
        self.value = value


class Sealed(Unread):
    """The same for a pullback that holds arrays, which an engine must then keep whole."""

    __slots__ = ()

    def __call__(self, cotangent: Any) -> Any:
        return self.value(cotangent)


def _unwrapped(value: Any) -> Any:
    return value.value if type(value) is Unread else value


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


Reader: TypeAlias = Callable[[Any], Contents | Kind] | Kind

INERT_TYPES = frozenset({type(None), bool, int, str, bytes, range, type(...), object, Unread})

readers: dict[type, Reader] = {
    **dict.fromkeys(INERT_TYPES, Kind.INERT),
    **dict.fromkeys([float, complex], Kind.NUMBER),
    **_CONTAINERS,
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
    own = [value for value in values if not is_stateless(type(value).__module__)]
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
        return plain if is_stateless(kind.__module__) else functools.partial(_read_atom, plain)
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
    reader: Any = {object: Instance, SimpleNamespace: Namespace, **_CONTAINERS}.get(base)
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
