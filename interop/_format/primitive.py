"""A function, and the rules and examples attached to it."""

from __future__ import annotations

import copy
import functools
import inspect
import sys
import weakref
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from types import FrameType, MethodType
from typing import (
    TYPE_CHECKING,
    Any,
    ClassVar,
    Generic,
    ParamSpec,
    Self,
    TypedDict,
    TypeVar,
    Unpack,
    cast,
    overload,
)

import numpy as np
from numpy.typing import DTypeLike

from interop._base.backend import private_copy
from interop._base.discovery import engine_names, loaded, owner_name
from interop._base.errors import RuleError
from interop._format.contract import Contract
from interop._format.examples import Example
from interop._format.methods import as_function, bound, is_method
from interop._format.pickling import (
    FORMAT_VERSION,
    copies_code_of,
    globals_of,
    lookup,
    migrations,
    name_in,
)
from interop._format.precedence import (
    Choice,
    Kind,
    Rule,
    as_names,
    exclusion,
    source_location,
    with_rule,
)
from interop._format.signature import Signature
from interop._format.ufuncs import is_ufunc, without_scipy_dispatch
from interop._state import reading
from interop._state.contents import Contents
from interop._state.hidden import before_host_code
from interop._state.origins import is_stateless, native_base
from interop._values.arguments import subclass_advice
from interop._values.dispatch import find_engine
from interop._values.tangents import describe
from interop._values.trees import flatten, unflatten

P = ParamSpec("P")
R = TypeVar("R", covariant=True)
T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])

_LEADING = {"rrule": "", "frule": "tangents", "partials": "y"}


instances: weakref.WeakValueDictionary[int, Primitive[..., Any]] = weakref.WeakValueDictionary()
"""Every primitive, by its id."""


ufunc_runner: ContextVar[Callable[[np.ufunc, Any], Any] | None] = ContextVar(
    "interop.ufunc_runner", default=None
)
"""While host code computes a value for an engine, what runs a ufunc on that engine's threads."""


class PrimitiveOptions(TypedDict, total=False):
    host: bool | None
    elementwise: bool | None
    signature: str | None
    out: Callable[..., Any] | None
    dtype: DTypeLike | None
    nan_on: type[Exception] | Iterable[type[Exception]]
    batched: bool | str | Iterable[str]
    static: str | Iterable[str]
    accuracy: float | None
    differentiable: bool


class RuleOptions(TypedDict, total=False):
    host: bool | None
    when: Callable[..., Any] | None
    engines: str | Iterable[str] | None
    tags: str | Iterable[str]
    lazy: bool
    replace: bool


class ReverseOptions(RuleOptions, total=False):
    surrogate: bool
    needs: bool


class Primitive(Generic[P, R]):
    """A function that every engine differentiates by the rules attached to it.

    Made by `interop.primitive`. On NumPy arrays it is the function itself.
    """

    __name__: str
    __qualname__: str

    under_contract: ClassVar[Callable[[Any, Any, Any], Any]]
    """How a NumPy caller's arguments reach a kernel that has a contract: `_api.on_numpy`."""
    broadcasts = False
    """Whether its code and rules take any batch axes, and broadcast them as NumPy would. `vmap`
    then applies it to the whole batch, and a shared argument has one gradient."""
    traced_out: Callable[..., Any] | None = None
    """An `out=` that is costly, and so is asked only by a compiler."""
    varies: Callable[[], bool] = staticmethod(lambda: False)
    """Whether its host code is known to draw, or to step, inside another engine."""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        """As a plain object, it would seem to change state whenever it filled a cache."""
        super().__init_subclass__(**kwargs)
        reading.readers[cls] = lambda primitive: _read(primitive)  # Which is defined later.

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        self = super().__new__(cls)
        instances[id(self)] = self
        return self

    def __init__(
        self,
        fn: Callable[P, R],
        site: FrameType,
        *,
        host: bool | None = None,
        elementwise: bool | None = None,
        signature: str | None = None,
        out: Callable[..., Any] | None = None,
        dtype: DTypeLike | None = None,
        nan_on: type[Exception] | Iterable[type[Exception]] = (),
        batched: bool | str | Iterable[str] = False,
        static: str | Iterable[str] = (),
        accuracy: float | None = None,
        differentiable: bool = True,
    ) -> None:
        if not callable(fn):
            raise RuleError(f"interop.primitive takes a function, not {fn!r}")
        fn = without_scipy_dispatch(fn)
        self.__name__ = self.__qualname__ = type(getattr(fn, "func", fn)).__name__
        functools.update_wrapper(self, getattr(fn, "func", fn), updated=())
        if isinstance(fn, np.ufunc):  # SciPy's have no qualified name.
            self.__qualname__ = self.__name__
        self.__wrapped__ = self.fn = fn
        self.__module__ = site.f_globals.get("__name__", "__main__")
        self.location = source_location(fn) or f"{site.f_code.co_filename}:{site.f_lineno}"
        self.ufunc = fn if isinstance(fn, np.ufunc) and fn.signature is None else None
        implied = getattr(fn, "signature", None) if is_ufunc(fn) else None
        self.is_gufunc = implied is not None
        if signature is None and host is not False:
            signature = implied
        self.host = (is_ufunc(fn) or signature is not None) if host is None else host
        self.elementwise = (
            is_ufunc(fn) and not (implied or signature) if elementwise is None else elementwise
        )
        self.contract = None
        if signature is not None or dtype is not None or nan_on != ():
            self.contract = Contract(self.__name__, signature, dtype, nan_on)
        self.signature = Signature(fn, self.__name__)
        self.out = None if out is None else self.signature.adapt(out, "out=")
        self.batched = (
            batched if isinstance(batched, bool) else self._positions(batched, "batched=")
        )
        self.static = self._positions(static, "static=")
        if self.contract is not None:
            self.contract.check(self.host, self.elementwise, out is not None)
        self.accuracy = accuracy
        self.differentiable = differentiable
        self.rules: tuple[Rule, ...] = ()
        self.replaced: tuple[tuple[str, str], ...] = ()
        """The latest replacements of one rule by another, in words."""
        self.compiled_by: set[str] = set()
        """The engines that may hold compiled code with today's rules in it."""
        self.choices: dict[str, Choice] = {}
        """By engine, where the choice does not depend on the arguments."""
        self._examples: dict[str, Callable[[np.random.Generator], Iterable[Example]]] = {}

    def _positions(self, names: str | Iterable[str], option: str) -> frozenset[int]:
        return frozenset(self.signature.position(name, option) for name in as_names(names))

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        name = owner_name(type(args[0])) if args else None
        engine: Any = loaded[name] if name else find_engine(args, kwargs)
        if engine is None:
            return self._on_numpy(args, kwargs)  # type: ignore[no-any-return]
        return engine.call(self, args, kwargs)  # type: ignore[no-any-return]

    if TYPE_CHECKING:  # A type checker cannot tell which primitives are a `Method`.

        @overload
        def __get__(self, instance: None, owner: type | None = None) -> Self: ...
        @overload
        def __get__(self, instance: object, owner: type | None = None) -> Primitive[..., R]: ...
        def __get__(self, instance: object, owner: type | None = None) -> Any: ...

    def _on_numpy(self, args: Any, kwargs: Any) -> Any:
        if self.ufunc is None:
            before_host_code()
        if self.contract is not None and self.host and not (self.is_gufunc and "out" in kwargs):
            return self.under_contract(args, kwargs)
        if self.ufunc is not None:
            if kwargs:
                args, kwargs = self.signature.bind(args, kwargs)
            if not kwargs and (run := ufunc_runner.get()):
                return run(self.ufunc, args)
        else:
            if "numpy.ma" in sys.modules and is_stateless(self.__module__):
                self._refuse_masks((*args, *kwargs.values()))
            if self.host:
                args, kwargs = self._for_host_code(args, kwargs)
        y = self.fn(*args, **kwargs)
        # An engine may show only in the result, if a static argument holds its arrays.
        if self.rules and not self.host and (engine := find_engine((y,), {})):
            return cast(Any, engine).refuse_bypass(self, args, kwargs, y)
        return y

    def _refuse_masks(self, values: Any) -> None:
        """The library's formulas would use what lies under a mask."""
        for value in values:
            for item in value if type(value) is list else (value,):
                if isinstance(item, np.ma.MaskedArray):
                    raise RuleError(f"an argument of {self.__name__} is {subclass_advice(item)}")

    def _for_host_code(self, args: Any, kwargs: Any) -> Any:
        """Host code may read memory in order, so a NumPy caller's arrays are made contiguous."""

        def contiguous(position: int, tree: Any) -> Any:
            leaves, structure = flatten(tree)
            if position in self.static or not any(map(_is_strided, leaves)):
                return tree
            return unflatten(structure, [private_copy(x) if _is_strided(x) else x for x in leaves])

        names = self.signature.names
        return [contiguous(position, tree) for position, tree in enumerate(args)], {
            name: contiguous(names.index(name), tree) if name in names else tree
            for name, tree in kwargs.items()
        }

    @property
    def traced_code(self) -> list[Callable[..., Any]]:
        """What a compiler runs only once, as it traces."""
        return [rule.run for rule in self.rules if not rule.host] + [self.fn] * (not self.host)

    @property
    def is_like_a_ufunc(self) -> bool:
        """The library's special functions are, where they correct SciPy's values."""
        is_ours = is_stateless(self.__module__)
        return self.host and self.elementwise and (is_ours or is_ufunc(self.fn))

    @overload
    def rrule(self, fn: F, /, **options: Unpack[ReverseOptions]) -> F: ...
    @overload
    def rrule(self, /, **options: Unpack[ReverseOptions]) -> Callable[[F], F]: ...
    def rrule(self, fn: Any = None, /, **options: Unpack[ReverseOptions]) -> Any:
        """Attach a reverse rule: `(*args, **kw) -> (y, pullback)`.

        `pullback(dy)` returns a tuple with an entry for each positional parameter. Every kind of
        rule takes these options:

        Args:
            host: Whether the rule is host code. The default is the primitive's.
            when: A predicate, called as the function is with a `Spec` for each array.
            engines: The names of the only engines that may use the rule.
            tags: Names by which `opt_out` can refer to the rule.
            lazy: Pass absent tangents as `ZeroTangent`, not as zeros.
            replace: Replace a rule that another module gave for the same mode.
            surrogate: For an rrule alone: its pullback is not the derivative, by intent, and need
                not be linear. No other mode is derived from it.
            needs: For an rrule alone: it takes first a tuple like the positional arguments, with
                True for each array whose gradient may be asked for, and False for other leaves.
        """
        return self._decorator("rrule", fn, options)

    @overload
    def frule(self, fn: F, /, **options: Unpack[RuleOptions]) -> F: ...
    @overload
    def frule(self, /, **options: Unpack[RuleOptions]) -> Callable[[F], F]: ...
    def frule(self, fn: Any = None, /, **options: Unpack[RuleOptions]) -> Any:
        """Attach a forward rule: `(tangents, *args, **kw) -> (y, dy)`.

        `tangents` is a tuple with an entry for each positional parameter.
        """
        return self._decorator("frule", fn, options)

    @overload
    def partials(self, fn: F, /, **options: Unpack[RuleOptions]) -> F: ...
    @overload
    def partials(self, /, **options: Unpack[RuleOptions]) -> Callable[[F], F]: ...
    def partials(self, fn: Any = None, /, **options: Unpack[RuleOptions]) -> Any:
        """Attach an elementwise function's partial derivatives: `(y, *args, **kw) -> partials`.

        There is one for each argument, and a row of them for each output. They give both modes.
        """
        return self._decorator("partials", fn, options)

    def finite_differences(self) -> Self:
        """Have host code take by central differences whatever its rules lack, to second order.

        That is a mode with no rule, or an argument to which a host rule gives no derivative. The
        steps suit each argument's scale and `accuracy=`. Returns the primitive.
        """
        if not self.host:
            raise RuleError(
                f"{self.__name__} is array code, which engines differentiate exactly: "
                "finite_differences() is for a primitive with host=True"
            )
        self._attach("differences", sys._getframe(1), self.fn, replace=True)
        return self

    def _decorator(self, kind: Kind, fn: Any, options: RuleOptions) -> Any:
        known = ReverseOptions if kind == "rrule" else RuleOptions
        _refuse_unknown(f"the {kind} of {self.__name__}", options, known)
        attach = functools.partial(self._attach, kind, sys._getframe(2), **options)
        return attach if fn is None else attach(fn)

    def _attach(
        self,
        kind: Kind,
        site: FrameType,
        fn: F,
        *,
        host: bool | None = None,
        when: Callable[..., Any] | None = None,
        engines: str | Iterable[str] | None = None,
        tags: str | Iterable[str] = (),
        lazy: bool = False,
        replace: bool = False,
        surrogate: bool = False,
        needs: bool = False,
    ) -> F:
        if not self.differentiable:
            raise RuleError(
                f"{self.__name__} has differentiable=False, so its {kind} would never run: "
                "remove one of the two"
            )
        is_written = kind != "differences"
        leading = "needs" if needs else _LEADING.get(kind, "")
        here = f"{site.f_code.co_filename}:{site.f_lineno}"
        rule = Rule(
            kind=kind,
            fn=fn,
            run=self.signature.adapt(fn, kind, leading) if is_written else fn,
            host=self.host if host is None else host,
            lazy=lazy,
            when=None if when is None else self.signature.adapt(when, "when="),
            engines=None if engines is None else self._known_engines(engines),
            tags=as_names(tags),
            module=site.f_globals.get("__name__", "__main__"),
            location=(is_written and source_location(fn)) or here,
            surrogate=bool(surrogate),
            needs=bool(needs),
        )
        before, self.rules = self.rules, with_rule(self.rules, rule, replace, self.__name__)
        gone = [old for old in before if rule.supersedes(old) and old.location != rule.location]
        self.replaced = (*self.replaced, *((repr(old), repr(rule)) for old in gone))[-4:]
        self.rules_changed()
        return fn

    def _known_engines(self, engines: str | Iterable[str]) -> frozenset[str]:
        names = as_names(engines)
        if not names or not names <= set(engine_names()):
            raise RuleError(
                f"engines= of a rule for {self.__name__} is {sorted(names)}: "
                f"choose from {engine_names()}"
            )
        return names

    def rules_changed(self) -> None:
        """Forget every choice of rule made so far, in compiled code too."""
        self.choices = {}
        while self.compiled_by:
            loaded[self.compiled_by.pop()].clear_caches()

    def choose(self, engine: str, specs: Callable[[], tuple[Any, Any]]) -> Choice:
        """The rules that serve a call. `specs` gives its arguments, as `when=` takes them."""
        choices = self.choices  # Should the rules change meanwhile, this is a discarded dict.
        if engine in choices:
            return choices[engine]
        rules = [rule for rule in self.rules if not exclusion(self, rule, engine)]
        if all(rule.when is None for rule in rules):
            return choices.setdefault(engine, Choice(rules))
        args, kwargs = specs()
        return Choice([rule for rule in rules if rule.when is None or rule.when(*args, **kwargs)])

    def examples(self, fn: F, /) -> F:
        """Attach the inputs that conformance checks: a function of a NumPy `Generator` that
        yields each `Example`. A later function from the same module replaces the earlier one."""
        if not callable(fn):
            raise self._bad_examples(f"are {describe(fn)}")
        self._examples[sys._getframe(1).f_globals.get("__name__", "__main__")] = fn
        return fn

    def make_examples(self, rng: np.random.Generator) -> list[Example]:
        """The primitive's examples, drawn with `rng`."""
        examples: list[Example] = []
        for source in self._examples.values():
            if not inspect.signature(source).parameters:
                raise self._bad_examples("come from a function with no parameter")
            if not isinstance(drawn := source(rng), Iterable):
                raise self._bad_examples(f"come from a function that returned {describe(drawn)}")
            examples += drawn
        for example in examples:
            if not isinstance(example, Example):
                raise self._bad_examples(f"hold {describe(example)}")
        return examples

    def _bad_examples(self, what: str) -> RuleError:
        return RuleError(
            f"the examples of {self.__name__} {what}: write a function of rng, and in it "
            "yield interop.Example(*args, **kwargs)"
        )

    def __repr__(self) -> str:
        return f"<primitive {self.__module__}.{self.__qualname__}>"

    @property
    def public_module(self) -> str:
        """The module that a file names. A private one may move, so it gives way to the package
        that exports the primitive."""
        package = self.__module__.partition("._")[0]
        if globals_of(package).get(self.__name__) is self:
            return package
        return self.__module__

    def __reduce_ex__(self, protocol: Any) -> Any:
        """By name where its module has one for it, as functions are pickled; else by value."""
        module = self.public_module
        name = name_in(module, self)
        if name is not None and not copies_code_of(module, sys._getframe(1)):
            return lookup, (module, name)
        return super().__reduce_ex__(2)  # Older protocols would go around `__new__`.

    def __getstate__(self) -> dict[str, Any]:
        """Plain data, with no class of ours in it."""
        state = dict(vars(self), format_version=FORMAT_VERSION)
        del state["choices"], state["compiled_by"]
        state["contract"] = self.contract and self.contract.options()
        state["signature"] = vars(self.signature)
        state["rules"] = [rule._asdict() for rule in self.rules]
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        version = state.pop("format_version", 1)
        if version > FORMAT_VERSION:
            raise RuleError(f"a later release pickled {state['__name__']}: upgrade interop")
        for old in range(version, FORMAT_VERSION):
            migrations[old](state)
        vars(self).update(state, choices={}, compiled_by=set())
        self.contract = state["contract"] and Contract(self.__name__, **state["contract"])
        # The function is not inspected again: it may belong to an object that is still loading.
        self.signature = Signature.__new__(Signature)
        vars(self.signature).update(state["signature"])
        self.rules = tuple(Rule(**fields) for fields in state["rules"])

    def __deepcopy__(self, memo: dict[int, Any]) -> Primitive[P, R]:
        """A function is its own copy, unless it is bound to an object, as a module's method is."""
        is_bound = any(map(_is_bound, (self.fn, *(rule.fn for rule in self.rules))))
        if not is_bound or name_in(self.public_module, self) is not None:
            return self
        memo[id(self)] = twin = Primitive.__new__(type(self))
        twin.__setstate__(copy.deepcopy(self.__getstate__(), memo))
        return twin


class Method(Primitive[P, R]):
    """A primitive that binds `self`.

    No other has `__get__`, since torch 2.11 cannot compile an attribute of an object that has it.
    """

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self.function = as_function(self)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else bound(self.function, instance)

    def __getstate__(self) -> dict[str, Any]:
        return {name: part for name, part in super().__getstate__().items() if name != "function"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self.function = as_function(self)


def _is_bound(fn: Any) -> bool:
    return isinstance(fn, MethodType | functools.partial) or native_base(type(fn)) is object


def _is_strided(leaf: Any) -> bool:
    is_array = type(leaf) in (np.ndarray, np.memmap)
    return is_array and not (leaf.flags.c_contiguous and leaf.dtype.isnative)


def _read(primitive: Primitive[..., Any]) -> Contents | reading.Kind:
    """A primitive leads to what its function and its rules do."""
    if is_stateless(primitive.__module__):
        return reading.Kind.INERT
    rules = primitive.rules

    def make(fn: Any, *runs: Any) -> Primitive[..., Any]:
        twin = Primitive.__new__(type(primitive))
        vars(twin).update(vars(primitive), fn=fn, choices={}, compiled_by=set())
        twin.rules = tuple(rule._replace(run=run) for rule, run in zip(rules, runs))
        if isinstance(twin, Method):
            twin.function = as_function(twin)
        return twin

    return Contents(make, (primitive.fn, *(rule.run for rule in rules)))


reading.readers[Primitive] = _read


def _refuse_unknown(what: str, options: Iterable[str], known: Any) -> None:
    if unknown := set(options) - known.__optional_keys__:
        raise RuleError(
            f"{what} has no option {min(unknown)}=: choose from {sorted(known.__optional_keys__)}"
        )


@overload
def primitive(fn: np.ufunc, /, **options: Unpack[PrimitiveOptions]) -> Primitive[..., Any]: ...
@overload
def primitive(fn: Callable[P, T], /, **options: Unpack[PrimitiveOptions]) -> Primitive[P, T]: ...
@overload
def primitive(
    **options: Unpack[PrimitiveOptions],
) -> Callable[[Callable[P, T]], Primitive[P, T]]: ...
def primitive(fn: Any = None, /, **options: Unpack[PrimitiveOptions]) -> Any:
    """Make `fn` a function to which rules can be attached. Use it as a decorator or call it.

    Args:
        host: `fn` takes and returns NumPy arrays, and is not array code. Implied for a ufunc,
            and by `signature`.
        elementwise: The arguments broadcast, which gives the output's shape, dtype and batching.
            Implied for a ufunc.
        signature: The core shapes of the array arguments and the outputs, such as "(n),(n)->()".
            Leading axes broadcast, and host code and host rules get one row at a time, or with
            `batched` all the rows along one axis. Implied for a gufunc.
        out: Called as `fn` is, with a `Spec` for each array; returns the output's `Spec`s.
            Compiled host code needs this, `elementwise` or `signature`.
        dtype: The precision that host code and host rules get. Results have the caller's.
        nan_on: Exceptions of host code that make the outputs and derivatives of that row NaN.
        batched: True, or the names of the arguments on which host code takes a leading batch axis.
        static: The names of positional arguments that arrive as they were given, even as floats.
        accuracy: The relative error of `fn` itself, if it is approximate.
        differentiable: False makes the outputs constants.
    """
    _refuse_unknown("interop.primitive", options, PrimitiveOptions)
    site = sys._getframe(1)

    def make(fn: Any) -> Primitive[..., Any]:
        return (Method if is_method(fn) else Primitive)(fn, site, **options)

    return make if fn is None else make(fn)
