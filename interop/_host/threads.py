"""A ufunc on a large input, split over threads. Other host code may not be safe to run so."""

from __future__ import annotations

import contextvars
import itertools
import os
import sys
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

MIN_SIZE = 2048
_MIN_SECONDS = 1e-3
"""Work that takes less than this gains nothing from starting threads."""


def thread_limit() -> int:
    """The cores that this process may use, or OMP_NUM_THREADS if that is fewer."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    setting = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return max(1, min(cores or 1, int(setting) if setting.isdigit() else sys.maxsize))


def run_ufunc(ufunc: np.ufunc, args: Sequence[Any], threads: int) -> Any:
    """`ufunc(*args)`. A first slice is timed, which tells whether the rest is worth splitting."""
    shape = np.broadcast_shapes(*map(np.shape, args))
    calls_python = all("O" in loop for loop in ufunc.types)  # As one from np.frompyfunc does.
    if threads < 2 or calls_python or _is_strict():
        return ufunc(*args)
    axis = int(np.argmax(shape))
    length = shape[axis]
    full = [np.broadcast_to(a, shape) if np.ndim(a) else a for a in args]

    def part(arrays: Sequence[Any], start: int, stop: int) -> tuple[Any, ...]:
        index = (slice(None),) * axis + (slice(start, stop),)
        return tuple(a[index] if np.ndim(a) else a for a in arrays)

    head, began = -(-length // 64), time.perf_counter()
    first = ufunc(*part(full, 0, head))
    worthwhile = (time.perf_counter() - began) * length / head >= _MIN_SECONDS
    firsts = first if ufunc.nout > 1 else (first,)
    results = tuple(np.empty(shape, y.dtype) for y in firsts)
    for target, y in zip(part(results, 0, head), firsts):
        target[...] = y

    def fill(start: int, stop: int) -> None:
        ufunc(*part(full, start, stop), out=part(results, start, stop))

    if worthwhile:
        from concurrent.futures import ThreadPoolExecutor

        # Several slices a thread, since the cost of a special function varies with its input.
        edges = np.linspace(head, length, 4 * threads + 1).astype(int)
        with ThreadPoolExecutor(threads) as pool:
            # The context carries np.errstate.
            runs = [
                pool.submit(contextvars.copy_context().run, fill, *e)
                for e in itertools.pairwise(edges)
            ]
        for run in runs:
            run.result()
    else:
        fill(head, length)
    return results if ufunc.nout > 1 else results[0]


def _is_strict() -> bool:
    """Whether SciPy's special functions are set to report errors, which holds for one thread."""
    special = sys.modules.get("scipy.special")
    settings = special.geterr() if special else {}
    return any(action != "ignore" for error, action in settings.items() if error != "memory")
