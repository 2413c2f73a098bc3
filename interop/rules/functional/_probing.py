"""Finding out, from calls on little or no data, whether `f` may be given its arrays in pieces."""

import contextlib
import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn, ParamSpec, TypeVar

import numpy as np
from array_api_compat import device
from numpy.lib.mixins import NDArrayOperatorsMixin

import interop
from interop import Array
from interop.adapter import Closure, closure_over, flatten

from .._callbacks import is_inexact

P = ParamSpec("P")
T = TypeVar("T")
Elementwise = Callable[..., Array]

_SAMPLE = 64

_ELEMENTWISE = frozenset(
    [n for n, u in vars(np).items() if isinstance(u, np.ufunc) and u.nout == 1 and not u.signature]
    + ["where", "clip", "clamp", "sigmoid", "relu", "softplus", "erf", "erfc", "lgamma", "rsqrt"]
)
_BOOLEAN = ("greater", "less", "equal", "not_equal", "logical", "bitwise")


class _StandIn(NDArrayOperatorsMixin):
    """Takes an array's place in a call of `f`. It counts elementwise operations, and refuses all
    else, even to tell its shape: so what `f` does to it, `f` may do to a piece of the array."""

    def __init__(self, log: list[str], sample: Array) -> None:
        self._log, self._sample = log, sample

    def _apply(self, name: str, operands: Sequence[Any], options: Any) -> Any:
        if name not in _ELEMENTWISE or "out" in options or (name, len(operands)) == ("where", 1):
            return NotImplemented
        self._log.append(name)
        if all(getattr(x, "shape", None) != self._sample.shape for x in operands):
            return self
        # Beside a real array made from the sample, the result is one too, with any values.
        return self._sample == 0 if name.startswith(_BOOLEAN) else self._sample * 1.0

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **options: Any) -> Any:
        return self._apply(ufunc.__name__ if method == "__call__" else method, operands, options)

    def __array_function__(self, fn: Any, types: Any, operands: Any, options: Any) -> Any:
        return self._apply(fn.__name__, operands, options)

    @classmethod
    def __torch_function__(cls, fn: Any, types: Any, operands: Any = (), options: Any = ()) -> Any:
        first = next((x for x in operands if type(x) is cls), None)
        return (
            NotImplemented if first is None else first._apply(fn.__name__, operands, options or ())
        )

    def __getattr__(self, name: str) -> Any:
        if name not in _ELEMENTWISE:
            raise AttributeError(name)
        return lambda *operands, **options: self._apply(name, (self, *operands), options)

    def _refuse(self, *args: Any, **options: Any) -> NoReturn:
        raise TypeError("a stand-in has no values")

    __array__ = __bool__ = _refuse


@dataclass(frozen=True)
class _Opened:
    """A function of `x` and of some arrays that it had captured. It is a tree of the others."""

    closed: Closure
    """With None for each captured array that is now an argument."""

    def __call__(self, x: Array, *others: Array) -> Array:
        given = iter(others)
        captured = [next(given) if a is None else a for a in self.closed.captured]
        return replace(self.closed, captured=captured)(x)


def with_operands(f: Elementwise, x: Array) -> tuple[Elementwise, list[Array]]:
    """`f` as a function also of the captured arrays that it only broadcasts against `x`, and those.

    Their shapes prove nothing: a table may have the length of `x`, and `target.mean()` needs all of
    `target`. Unless `f` accepts stand-ins for them all, it is returned as it is.
    """

    def fits(a: Array) -> bool:
        pairs = zip(a.shape[::-1], x.shape[::-1])
        return a.ndim <= x.ndim and math.prod(a.shape) > 1 and all(m in (1, n) for m, n in pairs)

    def is_numpy_operand(a: Any) -> bool:
        """Not if the engine would convert it, and then compute with it in another precision."""
        if type(a) is not np.ndarray or not isinstance(x.dtype, np.dtype):
            return False
        return fits(a) and (a.dtype == x.dtype or not interop.engine_of(x).fuses)

    engines = {id(leaf) for leaf in flatten(interop.closure(f))[0] if hasattr(leaf, "shape")}
    closed = closure_over(f, lambda value: id(value) in engines or is_numpy_operand(value))
    others = [a for a in closed.captured if fits(a)]
    if not others:
        return f, []
    opened = _Opened(replace(closed, captured=[None if fits(a) else a for a in closed.captured]))
    return (opened, others) if _accepts_stand_ins(opened, x, len(others)) else (f, [])


def _none_if_it_fails(probe: Callable[P, T]) -> Callable[P, T | None]:
    """If `f` fails on the real arrays too, the caller sees that error."""

    @functools.wraps(probe)
    def tried(*args: P.args, **kwargs: P.kwargs) -> T | None:
        with contextlib.suppress(Exception), np.errstate(all="ignore"):
            return probe(*args, **kwargs)
        return None

    return tried


@_none_if_it_fails
def _accepts_stand_ins(f: Elementwise, x: Array, count: int) -> bool:
    sample = _sample(x, x.shape)
    y = interop.stop_gradient(f)(sample, *[_StandIn([], sample) for _ in range(count)])
    return bool(y.shape == sample.shape)


@_none_if_it_fails
def count_operations(f: Elementwise, arrays: Sequence[Array]) -> int | None:
    """How many arrays `f` computes, if stand-ins can follow it to the end."""
    log: list[str] = []
    sample = _sample(arrays[0], arrays[0].shape)
    y = interop.stop_gradient(f)(*[_StandIn(log, sample) for _ in arrays])
    return len(log) if type(y) is _StandIn else None


@_none_if_it_fails
def is_elementwise(f: Elementwise, arrays: Sequence[Array]) -> Array | None:
    """Whether `f` gives the same on samples of the arrays as on their parts. None if shapes rule
    that out, as when `f` broadcasts against an array that it still holds.

    The arrays' own values may hide a mixing, by being constant or masked, and other values may be
    outside the domain of `f`. So both are tried.
    """
    xp, f, shape = interop.namespace(arrays), interop.stop_gradient(f), arrays[0].shape
    own = [_sample(a, shape) for a in arrays]
    irregular = [_irregular_like(sample, seed) for seed, sample in enumerate(own)]
    flags = []
    # A vectorized kernel may round otherwise than its scalar tail, which shows where terms cancel.
    for samples, noise in ((own, 4), (irregular, 0)):
        whole = _applied(f, samples)
        eps, sizes = xp.finfo(whole.dtype).eps, xp.where(xp.isfinite(whole), xp.abs(whole), 0)
        parts = [_applied(f, [s[..., cut] for s in samples]) for cut in (slice(1), slice(1, None))]
        others = [xp.concat(parts, axis=-1)]
        for axis in range(len(shape) - 1):
            turned = _applied(f, [xp.moveaxis(s, -1, axis) for s in samples])
            others.append(xp.moveaxis(turned, axis, -1))
        differences = xp.abs(xp.stack(others) - whole)
        flags.append(xp.any(differences > eps**0.5 * xp.max(sizes) + noise * eps))
    return ~(flags[0] | flags[1])


def _applied(f: Elementwise, samples: Sequence[Array]) -> Array:
    y = f(*samples)
    if not (is_inexact(y) and y.shape == samples[0].shape):
        raise ValueError("f does not keep the shape")
    return y


def _irregular_like(sample: Array, seed: int) -> Array:
    """Values between 0.1 and 0.9; for integers 1 or 2, and for a mask mostly true."""
    xp, values = interop.namespace(sample), np.random.default_rng(seed).random(sample.shape)
    if is_inexact(sample):
        values = 0.1 + 0.8 * values
    else:
        values = values < 0.8 if xp.isdtype(sample.dtype, "bool") else 1 + (values < 0.5)
    return xp.asarray(values, dtype=sample.dtype, device=device(sample))


def _sample(x: Array, shape: tuple[int, ...]) -> Array:
    """Elements from all over `x`, broadcast to `shape`, along the last of as many axes."""
    xp = interop.namespace(x)
    per_axis = max(2, round(_SAMPLE ** (1 / sum(size > 1 for size in shape))))
    strides = tuple(slice(None, None, -(-size // per_axis)) for size in shape)
    grid = xp.broadcast_to(interop.stop_gradient(x), shape)[strides]
    return xp.reshape(grid, (1,) * (len(shape) - 1) + (-1,))
