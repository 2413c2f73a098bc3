"""A ufunc on a large input, split over threads. Other host code may not be safe to run so."""

from __future__ import annotations

import contextlib
import contextvars
import itertools
import math
import os
import sys
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from interop._format.ufuncs import is_parallel

_MIN_SIZE = 2048
_MIN_SECONDS = 1e-3
"""Work that takes less than this gains nothing from starting threads."""

_pace: dict[str, float] = {}
"""By name, the seconds for each element that a ufunc last took. It only ever steers the split."""


def thread_limit() -> int:
    """The cores that this process may use, or OMP_NUM_THREADS if that is fewer."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    setting = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return max(1, min(cores or 1, int(setting) if setting.isdigit() else sys.maxsize))


def run_ufunc(ufunc: np.ufunc, args: Sequence[Any], allowed: Callable[[], int]) -> Any:
    """`ufunc(*args)`, on up to `allowed()` threads if that is safe and the work is long enough."""
    large = any(type(a) is np.ndarray and a.size >= _MIN_SIZE for a in args)
    if not (large and len(args) == ufunc.nin and all(map(_is_bare_numbers, args))):
        return ufunc(*args)
    whole = np.broadcast(*args)
    if whole.size and whole.size * _pace.get(ufunc.__name__, math.inf) >= _MIN_SECONDS:
        threads = min(allowed(), thread_limit())
        calls_python = all("O" in loop for loop in ufunc.types)  # As one from np.frompyfunc does.
        if threads > 1 and not (calls_python or is_parallel(ufunc) or is_strict()):
            return _split(ufunc, args, whole.shape, threads)
    return _timed(ufunc, args)


def _is_bare_numbers(value: Any) -> bool:
    """Whether this is numbers, of a type that has no say in what a ufunc does."""
    if type(value) is np.ndarray or isinstance(value, np.generic):
        return value.dtype.kind in "buifc"
    return type(value) in (bool, int, float, complex)


def _timed(ufunc: np.ufunc, args: Sequence[Any]) -> Any:
    began = time.perf_counter()
    y = ufunc(*args)
    if size := np.size(y[0] if ufunc.nout > 1 else y):
        _pace[ufunc.__name__] = (time.perf_counter() - began) / size
    return y


def _split(ufunc: np.ufunc, args: Sequence[Any], shape: tuple[int, ...], threads: int) -> Any:
    """A first slice gives the results' dtypes, and tells whether the rest is worth threads."""
    length = max(shape)
    leading = (slice(None),) * shape.index(length)
    full = [np.broadcast_to(a, shape) if np.ndim(a) else a for a in args]

    def part(arrays: Sequence[Any], start: int, stop: int) -> tuple[Any, ...]:
        return tuple(a[(*leading, slice(start, stop))] if np.ndim(a) else a for a in arrays)

    head = -(-length // 64)
    first = _timed(ufunc, part(full, 0, head))
    firsts = first if ufunc.nout > 1 else (first,)
    results = tuple(np.empty(shape, y.dtype) for y in firsts)
    for target, y in zip(part(results, 0, head), firsts):
        target[...] = y

    def fill(start: int, stop: int) -> None:
        ufunc(*part(full, start, stop), out=part(results, start, stop))

    if math.prod(shape) * _pace[ufunc.__name__] >= _MIN_SECONDS:
        _share(fill, head, length, threads)
    else:
        fill(head, length)
    return results if ufunc.nout > 1 else results[0]


def _share(fill: Callable[[int, int], None], start: int, stop: int, threads: int) -> None:
    # Several slices a thread, since the cost of a special function varies with its input.
    count = 4 * threads
    edges = [start + (stop - start) * index // count for index in range(count + 1)]
    slices = iter(list(itertools.pairwise(edges)))

    errors: list[BaseException] = []

    def work() -> None:
        try:
            for each in slices:
                fill(*each)
        except BaseException as error:
            errors.append(error)

    # Not an executor, which takes no work once the main thread has ended.
    helpers = []
    with contextlib.suppress(RuntimeError):  # Python may start no thread then either.
        for _ in range(threads - 1):
            # The context carries np.errstate.
            helper = threading.Thread(target=contextvars.copy_context().run, args=(work,))
            helper.start()
            helpers.append(helper)
    work()
    for helper in helpers:
        helper.join()
    if errors:
        raise errors[0]


def is_strict() -> bool:
    """Whether SciPy's special functions are set to report errors, which holds for one thread."""
    special = sys.modules.get("scipy.special")
    settings = special.geterr() if special else {}
    return any(action != "ignore" for error, action in settings.items() if error != "memory")
