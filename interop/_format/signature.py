"""Which arguments of a primitive are positional, and what they are called."""

from __future__ import annotations

import functools
import inspect
import re
from collections.abc import Callable
from inspect import Parameter
from typing import Any

import numpy as np

from interop._base.errors import RuleError
from interop._format.ufuncs import is_ufunc

_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
_EXTRA = re.compile(r"y|out\w*|value|result|ts?|tangents?|dx")
"""What people call the output or the tangents, which a rule takes first."""
_LEAVE_OUT = ", or make the primitive of a function that takes only the arguments that you use"


def _parameters(fn: Callable[..., Any]) -> list[Parameter] | None:
    try:
        return list(inspect.signature(fn).parameters.values())
    except (TypeError, ValueError):  # Some compiled functions have no signature.
        return None


class Signature:
    """The parameters of a function, in a form that is quick to bind and that compilers can read."""

    def __init__(self, fn: Callable[..., Any], function: str) -> None:
        self.function = function
        parameters = _parameters(fn) if not isinstance(fn, np.ufunc) else None
        inputs: int | None = getattr(fn, "nin", None) if is_ufunc(fn) else None
        if parameters is not None and inputs is not None:  # Numba's kernel takes its outputs too.
            parameters = parameters[:inputs]
        self.anonymous = parameters is None
        self.names = tuple(p.name for p in parameters or () if p.kind in _POSITIONAL)
        self.variadic = parameters is None or any(p.kind is p.VAR_POSITIONAL for p in parameters)
        if parameters is None and inputs is not None:
            self.names, self.variadic = tuple(f"x{i + 1}" for i in range(inputs)), False
        optional = [p for p in parameters or () if p.default is not p.empty]
        self.defaults = {p.name: p.default for p in optional if p.kind in _POSITIONAL}
        self._keyword_defaults = {p.name: p.default for p in optional if p.kind is p.KEYWORD_ONLY}
        self.arity = len(self.names)

    def bind(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Every positional argument in order, defaults included, and the remaining keywords."""
        if len(args) > self.arity and not self.variadic:
            raise TypeError(
                f"{self.function}() takes {self.arity} positional arguments, not {len(args)}"
            )
        for name in self.names[: len(args)]:
            if name in kwargs:
                raise TypeError(f"{self.function}() got multiple values for argument '{name}'")
        rest = []
        for name in self.names[len(args) :]:
            if name not in kwargs and name not in self.defaults:
                raise TypeError(f"{self.function}() is missing the argument '{name}'")
            rest.append(kwargs[name] if name in kwargs else self.defaults[name])
        return (*args, *rest), {k: v for k, v in kwargs.items() if k not in self.names}

    def name(self, position: int) -> str:
        return self.names[position] if position < self.arity else f"#{position}"

    def label(self, path: str) -> str:
        """`params['w']` for the path `[0]['w']` into the positional arguments."""
        position, _, rest = path[1:].partition("]")
        return self.name(int(position)) + rest

    def position(self, argument: str | int, option: str) -> int:
        """The position of an argument that `option` names or numbers."""
        if argument in self.names:
            return self.names.index(argument)
        if isinstance(argument, int):
            if -self.arity <= argument < 0 and not self.variadic:
                return argument + self.arity
            if argument >= 0 and (argument < self.arity or self.variadic):
                return argument
        raise RuleError(
            f"{option} names {argument!r}, which is not a positional argument of "
            f"{self.function}: choose from {list(self.names)}"
        )

    def adapt(self, fn: Callable[..., Any], role: str, leading: str = "") -> Callable[..., Any]:
        """`fn`, a rule or an option, checked to take these arguments and given their defaults."""
        if not callable(fn):
            raise RuleError(f"the {role} of {self.function} must be a function, not {fn!r}")
        parameters = _parameters(fn)
        if parameters is None:
            return fn
        expected = [leading + "_" * (leading in self.names)] * bool(leading) + list(self.names)
        positional = [p for p in parameters if p.kind in _POSITIONAL]
        spare = positional[len(expected) :]
        kinds = {p.kind for p in parameters}
        too_few = len(positional) < len(expected) and Parameter.VAR_POSITIONAL not in kinds
        required = [p for p in spare if p.default is p.empty]
        too_many = not self.variadic and required and not self._are_keywords(required)
        taken = [p.name for p in positional]
        if too_few or too_many or self._are_misordered(taken, leading):
            raise RuleError(
                f"the {role} of {self.function} takes ({', '.join(taken)}): "
                f"write it to take ({', '.join(expected)})"
                + _LEAVE_OUT
                * bool(too_few and self.defaults)
            )
        if self.anonymous and role in ("rrule", "frule", "partials"):
            self._adopt([p.name for p in positional[bool(leading) :] if p.default is p.empty])
        accepted = {p.name for p in parameters if p.kind is p.KEYWORD_ONLY or p in spare}
        defaults = {
            name: value
            for name, value in self._keyword_defaults.items()
            if name in accepted or Parameter.VAR_KEYWORD in kinds
        }
        return functools.partial(fn, **defaults) if defaults else fn

    def _are_misordered(self, taken: list[str], leading: str) -> bool:
        """Whether a rule has the function's names in another order, or its extra one last."""
        own = taken[bool(leading) :][: self.arity]
        if set(own) == set(self.names):
            return tuple(own) != self.names
        first, rest = taken[: self.arity], taken[self.arity :]
        return bool(
            leading and rest and set(first) == set(self.names) and _EXTRA.fullmatch(rest[0])
        )

    def _are_keywords(self, parameters: list[Parameter]) -> bool:
        return all(p.name in self._keyword_defaults for p in parameters)

    def _adopt(self, names: list[str]) -> None:
        """A ufunc's arguments have no names of their own, so its first rule gives them."""
        if len(names) == self.arity or (self.variadic and names):
            self.names, self.arity, self.anonymous = tuple(names), len(names), False
