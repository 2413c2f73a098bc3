"""Binding primitives to one engine."""

from __future__ import annotations

import functools
import importlib
import pkgutil
from collections.abc import Callable, Iterable
from types import ModuleType, SimpleNamespace
from typing import Any, Generic, Protocol, TypeAlias, cast

from interop._api.barrier import barrier
from interop._api.engine import Engine, load_engine
from interop._base.discovery import loaded, owner_name
from interop._base.errors import RuleError
from interop._format.primitive import P, Primitive, R
from interop._values.trees import flatten, leaf_paths, unflatten

Wrt: TypeAlias = Iterable[str | int] | str | int | None


class Registered(Generic[P, R]):
    """A primitive as a function of one engine, which also takes NumPy arrays."""

    def __init__(self, engine: str, primitive: Primitive[P, R], wrt: Wrt) -> None:
        if not isinstance(primitive, Primitive):
            raise RuleError(
                f"register takes a primitive, not {primitive!r}: "
                "wrap the function with interop.primitive first"
            )
        functools.update_wrapper(self, primitive, updated=())
        self.engine, self.primitive = load_engine(engine).name, primitive
        names = [wrt] if isinstance(wrt, str | int) else wrt
        position = primitive.signature.position
        self.wrt = None if names is None else tuple(position(name, "wrt=") for name in names)

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        engine = cast(Engine, loaded[self.engine])
        if self.wrt is None:
            return engine.call(self.primitive, args, kwargs)  # type: ignore[no-any-return]
        bound, keywords = self.primitive.signature.bind(args, kwargs)
        guarded = [a if i in self.wrt else self._guard(i, a) for i, a in enumerate(bound)]
        return engine.call(self.primitive, tuple(guarded), keywords)  # type: ignore[no-any-return]

    def _guard(self, position: int, argument: Any) -> Any:
        leaves, structure = flatten(argument)
        engine, signature = loaded[self.engine], self.primitive.signature
        for index, path in enumerate(leaf_paths(structure)):
            leaf = leaves[index]
            if owner_name(type(leaf)) == self.engine and engine.may_be_tracked(leaf):
                leaves[index] = barrier(
                    leaf,
                    function=signature.function,
                    argument=signature.name(position) + path,
                    why="it is not among the wrt= given to register",
                )
        return unflatten(structure, leaves)

    def __reduce__(self) -> tuple[Any, ...]:
        return Registered, (self.engine, self.primitive, self.wrt)

    def __repr__(self) -> str:
        return f"<{self.engine} function for {self.primitive!r}>"


def primitives_in(module: ModuleType | str) -> dict[str, Primitive[..., Any]]:
    """The public primitives of a module by name, with those of its submodules if it is a package.

    `__all__`, where there is one, says what is public.
    """
    if isinstance(module, str):
        module = importlib.import_module(module)
    if not isinstance(module, ModuleType):
        raise RuleError(f"expected a module or its name, not {module!r}")
    listed = getattr(module, "__all__", None)
    names = [name for name in vars(module) if name[0] != "_"] if listed is None else listed
    values = {name: getattr(module, name, None) for name in names}
    found = {name: value for name, value in values.items() if isinstance(value, Primitive)}
    for child in pkgutil.iter_modules(getattr(module, "__path__", ())):
        if child.name.startswith("_") or (
            listed is not None and found and child.name not in listed
        ):
            continue
        for name, value in primitives_in(f"{module.__name__}.{child.name}").items():
            if found.setdefault(name, value) is not value:
                raise RuleError(
                    f"{module.__name__} has two primitives called {name}, from "
                    f"{found[name].__module__} and {value.__module__}: name one module at a time"
                )
    return found


class _Register(Protocol):
    def __call__(self, f: Primitive[P, R], /, *, wrt: Wrt = None) -> Registered[P, R]: ...


def registration(
    engine: Engine,
) -> tuple[_Register, Callable[[ModuleType | str], SimpleNamespace]]:
    """An adapter's `register` and `register_all`."""
    loaded[engine.name] = engine

    def register(f: Primitive[P, R], /, *, wrt: Wrt = None) -> Registered[P, R]:
        """The engine's native function for the primitive `f`. It accepts NumPy input too.

        `wrt` names or numbers the differentiable arguments; differentiating another is an error.
        """
        return Registered(engine.name, f, wrt)

    def register_all(module: ModuleType | str) -> SimpleNamespace:
        """Register every primitive of a module or package; they are the result's attributes."""
        return SimpleNamespace(**{name: register(f) for name, f in primitives_in(module).items()})

    return register, register_all
