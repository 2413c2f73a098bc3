"""The tangents that are not arrays, and the sum of two tangents."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Final

from interop._base.errors import RuleError
from interop._values.trees import (
    children_like,
    derived_names,
    field_names,
    is_assembled,
    join,
    split,
)


class Thunk:
    """A deferred tangent: `fn` is called at most once, and never for an untracked argument."""

    __slots__ = ("fn", "value")

    def __init__(self, fn: Callable[[], Any]) -> None:
        if not callable(fn):
            raise RuleError("Thunk takes a function of no arguments: write Thunk(lambda: ...)")
        self.fn: Callable[[], Any] | None = fn
        self.value: Any = None

    def __repr__(self) -> str:
        return f"Thunk({self.fn or self.value!r})"


def unthunk(tangent: Any) -> Any:
    """The value of a `Thunk`; any other tangent as it is."""
    while type(tangent) is Thunk:
        if tangent.fn is not None:
            tangent.value, tangent.fn = tangent.fn(), None
        tangent = tangent.value
    return tangent


class _ZeroTangent:
    """The derivative is zero. There is one such object, so test for it with `is`."""

    __slots__ = ()

    def __call__(self) -> _ZeroTangent:
        """`ZeroTangent()`, as ChainRules.jl spells it, is the same object."""
        return self

    def __repr__(self) -> str:
        return "ZeroTangent"

    def __reduce__(self) -> str:
        return "ZeroTangent"


ZeroTangent: Final = _ZeroTangent()


class NotImplementedTangent:
    """There is no derivative here, for a stated reason."""

    __slots__ = ("why",)

    def __init__(self, why: str) -> None:
        self.why = why

    def __repr__(self) -> str:
        return f"not_implemented({self.why!r})"


def not_implemented(why: str) -> NotImplementedTangent:
    """A tangent that is harmless until the engine needs it, and then an error that gives `why`."""
    return NotImplementedTangent(why)


def is_missing(tangent: Any) -> bool:
    return tangent is None or type(tangent) is NotImplementedTangent


_DERIVED = not_implemented(
    "__post_init__ has set this attribute of a tangent as if that were a value, so give the "
    "tangent as a dict by field"
)


def as_meant(tangent: Any) -> Any:
    """`unthunk(tangent)`, without what the constructor of a dataclass has derived from it.

    A field with `init=False` may have been assigned since, so it cannot be taken for zero.
    """
    tangent = unthunk(tangent)
    parts = split(tangent) if hasattr(tangent, "__dataclass_fields__") else None
    if parts is None or is_assembled(tangent) or not (derived := derived_names(parts[0])):
        return tangent
    (family, kind, _), children = parts
    fields = field_names(kind)
    given = [_DERIVED if name in derived else child for name, child in zip(fields, children)]
    return join((family, kind, fields), given)


def absent_from(tangent: Any) -> Any:
    """What a tangent in forward mode is where it is silent. Unlike a cotangent, it has no total
    that would leave a derived attribute at zero."""
    return _DERIVED if hasattr(tangent, "__dataclass_fields__") else ZeroTangent


def accumulate(a: Any, b: Any) -> Any:
    """The sum of two tangent trees.

    `ZeroTangent`, an empty container and a missing key count as zero. A sum with a `Thunk` is a
    `Thunk`, and a sum with a missing derivative is missing. Neither argument is changed.
    """
    if a is ZeroTangent or b is ZeroTangent:
        return b if a is ZeroTangent else a
    if is_missing(a) or is_missing(b):
        return b if (a is None and is_missing(b)) or not is_missing(a) else a
    if type(a) is Thunk or type(b) is Thunk:
        return Thunk(lambda: accumulate(unthunk(a), unthunk(b)))
    a, b = as_meant(a), as_meant(b)
    left, right = split(a), split(b)
    if left is None and right is None:
        return a + b
    if left is not None and not left[1]:
        return b
    if right is not None and not right[1]:
        return a
    if isinstance(a, dict) and isinstance(b, dict):
        keys = {**a, **b}
        return {key: accumulate(a.get(key, ZeroTangent), b.get(key, ZeroTangent)) for key in keys}
    for parts, other in ((left, b), (right, a)):
        if parts and (others := children_like(parts[0], len(parts[1]), other, ZeroTangent)):
            return join(parts[0], list(map(accumulate, parts[1], others)))
    raise RuleError(
        f"accumulate cannot add {describe(a)} and {describe(b)}: give two tangents of one value"
    )


def describe(value: Any) -> str:
    """A few words on the outermost level of `value`, for an error message."""
    if isinstance(value, dict):
        return f"a dict with keys {list(value)}"
    if isinstance(value, tuple | list):
        return f"a {type(value).__name__} of {len(value)}"
    if hasattr(value, "shape") and hasattr(value, "dtype"):
        return f"an array of shape {tuple(value.shape)}"
    name = type(value).__name__
    return "None" if value is None else f"{'an' if name[0] in 'aeiouAEIOU' else 'a'} {name}"
