"""What the rules of functions that take functions have in common."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import interop
from interop import Array, Thunk, ZeroTangent
from interop.tree import flatten, unflatten

Places = tuple[int, ...]
"""Some leaves of a tree, by their positions in `flatten`."""


@interop.primitive
def _converted(*trees: Any) -> Any:
    return trees


def with_captured(function: str, name: str, fn: Any, *trees: Any) -> Any:
    """`fn` as a tree of the arrays that it has captured, then `trees`, all on one engine.

    The engine may show only now: a tracked parameter may be all that is not NumPy.
    """
    if not callable(fn):
        raise interop.RuleError(
            f"{function}: argument '{name}' is a {type(fn).__name__}. Pass a function."
        )
    return _converted(interop.closure(fn), *trees)


def is_inexact(leaf: Any) -> bool:
    """Whether a leaf is an array of real or complex numbers."""
    if not (hasattr(leaf, "shape") and hasattr(leaf, "dtype")) or isinstance(leaf, np.integer):
        return False
    try:
        return bool(interop.namespace(leaf).isdtype(leaf.dtype, _INEXACT))
    except TypeError:  # A random key has a dtype of no kind.
        return False


_INEXACT = ("real floating", "complex floating")


def nan_for(x: Any) -> Any:
    """The NaN with which to fill an array like `x`. A plain one would leave 0 for `.imag`."""
    if "complex" not in str(x.dtype):
        return np.nan
    # torch writes a constant into its graphs as Python prints it, and `nan+nanj` is no expression.
    return interop.namespace(x).full((), np.nan, dtype=x.dtype) * 1j


def is_present(tangent: Any) -> bool:
    """Whether any leaf of a lazy rule's tangent is an array."""
    return any(is_inexact(interop.unthunk(leaf)) for leaf in flatten(tangent)[0])


def inexact_places(tree: Any) -> Places:
    return tuple(place for place, leaf in enumerate(flatten(tree)[0]) if is_inexact(leaf))


def linearized(
    fn: Callable[..., Any], args: tuple[Any, ...], places: Places
) -> tuple[Any, Callable[[Any], Sequence[Array]]]:
    """`rrule_via_ad` for only some leaves of `args`. The pullback gives a cotangent for each."""
    if places == (0,) and hasattr(args[0], "dtype"):
        return interop.rrule_via_ad(lambda x: fn(x, *args[1:]), args[0])
    leaves, structure = flatten(args)

    def restricted(*arrays: Array) -> Any:
        given = dict(zip(places, arrays))
        return fn(*unflatten(structure, [given.get(i, leaf) for i, leaf in enumerate(leaves)]))

    return interop.rrule_via_ad(restricted, *[leaves[place] for place in places])


def lazy_cotangent(
    tree: Any, pull: Callable[[Places], Sequence[Array]], *, separately: int = 1
) -> Any:
    """A cotangent of `tree`, in thunks. `pull(places)` computes those of some leaves.

    A rule is not told which leaves are tracked, so one call of `pull` serves them all, unless there
    are at most `separately`. If that fails on a leaf that has no derivative, perhaps a constant,
    each leaf that is needed gets a call of its own.
    """
    leaves, structure = flatten(tree)
    places = inexact_places(tree)

    @functools.cache
    def together() -> dict[int, Array]:
        try:
            return dict(zip(places, pull(places))) if len(places) > separately else {}
        except interop.NoDerivativeError:
            return {}

    def entry(place: int) -> Thunk:
        return Thunk(lambda: together()[place] if together() else pull((place,))[0])

    entries = [entry(place) if place in places else ZeroTangent for place in range(len(leaves))]
    return unflatten(structure, entries)
