"""A tree of arrays as one real vector.

A complex array becomes its two parts. Then a function need not be holomorphic, and the dot product
of two vectors is `Re<a, b>`, the one in which a pullback is the adjoint.
"""

import math
import numbers
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from array_api_compat import device, is_jax_array

import interop
from interop import Array
from interop.tree import flatten, leaf_paths, unflatten

from .._callbacks import is_inexact, with_captured
from .failure import require
from .keys import WithKeys, put_keys, take_keys


def _is_number(leaf: Any) -> bool:
    return (hasattr(leaf, "dtype") and hasattr(leaf, "shape")) or isinstance(leaf, numbers.Number)


def _numbers(tree: Any) -> dict[str, Any]:
    leaves, structure = flatten(tree)
    return {path: v for path, v in zip(leaf_paths(structure), leaves) if _is_number(v)}


def _shapes(tree: Any) -> dict[str, tuple[int, ...]]:
    return {path: tuple(getattr(v, "shape", ())) for path, v in _numbers(tree).items()}


def _real(xp: Any, dtype: Any) -> Any:
    return xp.float32 if dtype == xp.complex64 else xp.float64 if dtype == xp.complex128 else dtype


def _underflow(info: Any) -> float:
    """What underflow may lose. Subnormals may be flushed, but float16's are normal in float32."""
    normal = float(info.smallest_normal)
    return min(normal, max(normal * float(info.eps), float(np.finfo(np.float32).smallest_normal)))


def _cast(xp: Any, x: Any, dtype: Any) -> Array:
    return x if x.dtype == dtype else xp.astype(x, dtype)


def _copy(x: Array) -> Array:
    return x if is_jax_array(x) else x * 1


class Packing:
    """The structure, shapes and dtypes of a tree of floating arrays, without the arrays.

    `source` names, for messages, the function whose results are packed.
    """

    def __init__(self, tree: Any, source: str) -> None:
        xp = interop.namespace(tree)
        leaves, self.structure = flatten(tree)
        self.source = source
        self.places = [place for place, leaf in enumerate(leaves) if _is_number(leaf)]
        self.static = [None if _is_number(leaf) else leaf for leaf in leaves]
        self.shapes = {path: tuple(map(int, shape)) for path, shape in _shapes(tree).items()}
        self.dtypes = [leaves[place].dtype for place in self.places]
        reals = [_real(xp, dtype) for dtype in self.dtypes]
        self.is_complex = [real != dtype for real, dtype in zip(reals, self.dtypes)]
        self.dtype = xp.result_type(*reals)
        self.eps = max(float(xp.finfo(real).eps) for real in reals)
        self.tiny = max(_underflow(xp.finfo(real)) for real in reals)
        sizes = map(math.prod, self.shapes.values())
        self.size = sum(size * (1 + double) for size, double in zip(sizes, self.is_complex))
        # The usual state, one real array, is packed at every call of a function in a loop.
        self.bare_shape = self.shapes.get("") if self.is_complex == [False] else None

    def arrays(self, tree: Any) -> list[Any]:
        """The numbers in a tree like this one, whose dicts may be in another order."""
        leaves, structure = flatten(tree)
        if structure == self.structure:
            found = [leaves[place] for place in self.places]
            if [getattr(v, "shape", None) for v in found] == list(self.shapes.values()):
                return found
        if _shapes(tree) != self.shapes:
            raise interop.RuleError(
                f"{self.source} returned {_describe(_shapes(tree))}, but the state is "
                f"{_describe(self.shapes)}. Give both the same tree and shapes."
            )
        by_path = _numbers(tree)
        return [by_path[path] for path in self.shapes]

    def pack(self, tree: Any, like: Array) -> Array:
        """The vector for `tree`, on the device of `like`."""
        is_alike = type(tree) is type(like) and tree.dtype == self.dtype
        if is_alike and tree.shape == self.bare_shape:
            return tree if tree.ndim == 1 else interop.namespace(like).reshape(tree, (-1,))
        xp, parts = interop.namespace(like), []
        for leaf, is_complex, dtype in zip(self.arrays(tree), self.is_complex, self.dtypes):
            kind = getattr(leaf, "dtype", type(leaf))
            if not is_complex and kind is not dtype and "complex" in str(kind):
                raise interop.RuleError(
                    f"{self.source} returned complex numbers, after real ones at its first call. "
                    "Make it complex everywhere, as by adding 0j."
                )
            if type(leaf) is not type(like) and isinstance(leaf, np.ndarray | numbers.Number):
                leaf = xp.asarray(leaf, dtype=dtype, device=device(like))
            flat = _cast(xp, leaf if leaf.ndim == 1 else xp.reshape(leaf, (-1,)), dtype)
            parts += [xp.real(flat), xp.imag(flat)] if is_complex else [flat]
        parts = [_cast(xp, part, self.dtype) for part in parts]
        return parts[0] if len(parts) == 1 else xp.concat(parts)

    def unpack(self, vector: Array) -> Any:
        """The tree for `vector`, whose leading axes go to each leaf."""
        if vector.shape == self.bare_shape and vector.dtype == self.dtype:
            return vector
        xp, leaves, start = interop.namespace(vector), list(self.static), 0
        entries = zip(self.places, self.shapes.values(), self.is_complex, self.dtypes)
        for place, shape, is_complex, dtype in entries:
            size = math.prod(shape)
            part = vector if size == self.size else vector[..., start : start + size]
            if is_complex:
                part = part + 1j * vector[..., start + size : start + 2 * size]
            if len(shape) != 1:
                part = xp.reshape(part, (*vector.shape[:-1], *shape))
            leaves[place] = _cast(xp, part, dtype)
            start += size * (1 + is_complex)
        return unflatten(self.structure, leaves)


def _describe(shapes: dict[str, tuple[int, ...]]) -> str:
    if list(shapes) == [""]:
        return f"an array of shape {shapes['']}"
    return "a tree with " + (
        ", ".join(f"{p} of shape {s}" for p, s in shapes.items()) or "no array"
    )


@dataclass(frozen=True)
class _Objects:
    """Parameters with an object among them that holds arrays, as a torch module does."""

    rest: Any
    lend: Callable[[Callable[[dict[int, Any]], Any]], Any]
    """Calls a function on the objects, by their places among the leaves."""


def _opened(params: Any) -> Any:
    """`params`, as a tree whose leaves include the arrays inside its objects."""
    leaves, structure = flatten(params)
    objects = {i: leaf for i, leaf in enumerate(leaves) if not _is_number(leaf)}
    lend = interop.closure(lambda use: use(objects))
    if not any(map(is_inexact, flatten(lend)[0])):
        return params
    rest = [None if i in objects else leaf for i, leaf in enumerate(leaves)]
    return _Objects(unflatten(structure, rest), lend)


def _with_numbers(params: Any) -> Any:
    """Any float may have been one of Python's. An array of integers was not, and may be a count."""
    leaves, structure = flatten(params)
    places = [at for at, x in enumerate(leaves) if getattr(x, "ndim", 1) == 0 and is_inexact(x)]
    for at in places:
        leaves[at] = interop.as_numbers(leaves[at])
    return unflatten(structure, leaves) if places else params


def _applied(fn: Callable[..., Any], *args: Any, params: Any) -> Any:
    """`fn(*args, params)`, for what `_opened` gave."""
    args = tuple(map(interop.as_numbers, args))
    if type(params) is not _Objects:
        return fn(*args, _with_numbers(params))
    leaves, structure = flatten(_with_numbers(params.rest))

    def use(objects: dict[int, Any]) -> Any:
        return fn(*args, unflatten(structure, [objects.get(i, v) for i, v in enumerate(leaves)]))

    return params.lend(use)


@dataclass(frozen=True)
class Field:
    """A user's `fn(state, *between, params)` as a function of vectors, and as a tree whose leaves
    are all the arrays that it depends on."""

    fn: Callable[..., Any]
    params: Any
    domain: Packing
    range: Packing

    def __call__(self, x: Array, *between: Array) -> Array:
        return interop.call_with_inner_ad(self._on_copies, x, *between)

    def state(self, vector: Array) -> Any:
        """The tree that the user gets for `vector`, with any keys that the first state had."""
        keys = self.fn.keys if type(self.fn) is WithKeys else {}
        return put_keys(self.domain.unpack(vector), keys, vector.shape[:-1])

    def _on_copies(self, x: Array, *between: Array) -> Array:
        """`fn` may edit its arguments, and may return the same buffer every time."""
        state = self.domain.unpack(_copy(x))
        image = _applied(self.fn, state, *map(_copy, between), params=self.params)
        return _copy(self.range.pack(image, x))


@dataclass(frozen=True)
class Bound:
    """A user's `fn(x, params)` as a function of the array `x`, and as a tree like a `Field`."""

    fn: Callable[..., Any]
    params: Any

    def __call__(self, x: Array) -> Array:
        return interop.call_with_inner_ad(self.tree, x)

    def tree(self, x: Array) -> Any:
        """The result, which need not be one array. `fn` may edit `x` and reuse its own buffers."""
        leaves, structure = flatten(_floating(_applied(self.fn, _copy(x), params=self.params), x))
        return unflatten(structure, [_copy(v) if _is_number(v) else v for v in leaves])


def bound_between(
    function: str, fn: Callable[..., Any], params: Any, **ends: Any
) -> tuple[Bound, list[Array]]:
    """The argument `f` with its parameters, and the ends of its interval as real arrays."""
    for name, end in ends.items():
        is_real = isinstance(end, numbers.Real)
        if hasattr(end, "dtype") and not is_real:
            is_real = not interop.namespace(end).isdtype(end.dtype, "complex floating")
        if not is_real:
            raise interop.RuleError(
                f"{function}: argument '{name}' is {end!r}. Pass a real number or array."
            )
    fn, params, arrays = with_captured(function, "f", fn, _opened(params), list(ends.values()))
    lower, upper = _floating(arrays, (fn, params))
    if not all(is_inexact(end) or isinstance(end, float) for end in arrays):
        lower = require_whole(lower, upper, lower, f"{function}: the ends of the interval")
    return Bound(fn, params), [lower, upper]


def require_whole(first: Array, last: Array, x: Array, subject: str) -> Array:
    """`x`, unless the integers that became `first` and `last` were rounded by much of their gap."""
    xp, (first, last) = interop.namespace(first, last), interop.stop_gradient((first, last))
    eps = float(xp.finfo(xp.result_type(first, last)).eps)
    error = eps * xp.minimum(xp.abs(first), xp.abs(last))
    message = (
        f"{subject} are integers that {first.dtype} would round. Measure them from a nearer "
        "origin, or use float64."
    )
    is_lost = (error > 1) & (error > eps**0.5 * xp.abs(last - first))
    return require(~xp.any(is_lost), x, message, interop.RuleError)


def flat_problem(
    function: str,
    name: str,
    fn: Callable[..., Any],
    state: Any,
    params: Any,
    *between: Array,
    any_range: bool = False,
) -> tuple[Field, Array]:
    """A field and its first state, for a `fn` that returns a tree like `state`.

    The state takes the dtypes that `fn` leads it to, as it would in a plain loop. With `any_range`,
    `fn` may return another tree, of as many numbers.
    """
    fn, state, params, between = with_captured(function, name, fn, state, _opened(params), between)
    source = f"{function}: argument '{name}'"
    state, keys = take_keys(state)
    if keys:
        fn = WithKeys(fn, keys, source)
    if not _numbers(state):
        raise interop.RuleError(f"{function}: the state is {state!r}. Pass arrays or numbers.")
    state = _floating(state, (fn, params))
    xp, constant = interop.namespace(state), interop.stop_gradient
    while True:
        domain = Packing(state, source)
        arrays = domain.arrays(state)
        x = domain.pack(state, arrays[0])
        times = [_copy(_cast(xp, constant(t), domain.dtype)) for t in between]
        trial = domain.unpack(_copy(constant(x)))
        image = _applied(constant(fn), trial, *times, params=constant(params))
        if any_range and _numbers(image) and _shapes(image) != domain.shapes:
            other = Packing(_floating(image, state), source)
            if (other.size, other.dtype) == (domain.size, domain.dtype):
                return Field(fn, params, domain, other), x
        dtypes = [
            xp.result_type(x, y) if is_inexact(y) or isinstance(y, complex) else x.dtype
            for x, y in zip(arrays, domain.arrays(image))
        ]
        if dtypes == domain.dtypes:
            return Field(fn, params, domain, domain), x
        leaves = list(domain.static)
        for place, x, dtype in zip(domain.places, arrays, dtypes):
            leaves[place] = _cast(xp, x, dtype)
        state = unflatten(domain.structure, leaves)


def _floating(tree: Any, beside: Any) -> Any:
    """`tree`, its integers and Python numbers made arrays in the precision of the other arrays."""
    xp = interop.namespace(tree, beside)
    others = [leaf for leaf in flatten((tree, beside))[0] if is_inexact(leaf)] or [xp.asarray(0.0)]
    precision = _real(xp, xp.result_type(*others))

    def convert(leaf: Any) -> Any:
        if is_inexact(leaf) or not _is_number(leaf):
            return leaf
        dtype = xp.result_type(precision, xp.complex64) if isinstance(leaf, complex) else precision
        return xp.asarray(leaf, dtype=dtype, device=device(others[0]))

    leaves, structure = flatten(tree)
    return unflatten(structure, [convert(leaf) for leaf in leaves])
