"""Side-by-side measurement, shared by the benchmarks."""

import gc
import time

import numpy as np

from interop.tree import flatten


def to_numpy(tree):
    """The arrays of a result, which also waits for an engine that runs ahead."""
    leaves = [leaf for leaf in flatten(tree)[0] if leaf is not None]
    return [np.asarray(x.numpy(force=True) if hasattr(x, "numpy") else x) for x in leaves]


def require_equal(ours, theirs, rtol=1e-8):
    ours, theirs = to_numpy(ours), to_numpy(theirs)
    for a, b in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(a, b, rtol=rtol, atol=rtol * np.abs(b).max(initial=0))


def side_by_side(*functions, rtol=1e-8, seconds=1.0, rounds=3):
    """The best seconds per call of each function, over interleaved rounds.

    Each takes no arguments and waits for its result. All results are first checked against the
    first one's, unless `rtol` is None. There are at least `rounds` rounds, and more until
    `seconds` have passed.
    """
    results = [function() for function in functions]  # This also compiles.
    for result in results[1:] if rtol is not None else ():
        require_equal(results[0], result, rtol)
    del results
    best = [_seconds(function, 1) for function in functions]
    repeats = [max(1, int(0.005 / each)) for each in best]
    deadline, done = time.perf_counter() + seconds, 1
    while done < rounds or time.perf_counter() < deadline:
        best = [min(b, _seconds(f, n)) for b, f, n in zip(best, functions, repeats)]
        done += 1
    return best


def _seconds(function, repeats):
    gc.disable()
    try:
        start = time.perf_counter()
        for _ in range(repeats):
            function()
        return (time.perf_counter() - start) / repeats
    finally:
        gc.enable()


def duration(seconds):
    for unit, size in (("s", 1), ("ms", 1e-3)):
        if seconds >= size:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds / 1e-6:.3g} µs"


def print_table(header, rows):
    """A Markdown table, a row at a time as `rows` yields them."""
    for row in (header, ["---"] * len(header)):
        print("|", " | ".join(row), "|")
    for row in rows:
        print("|", " | ".join(map(str, row)), "|", flush=True)
