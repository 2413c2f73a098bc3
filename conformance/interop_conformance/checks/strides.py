"""Arrays that are not contiguous, against the same numbers in arrays that are."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from interop import Array
from interop_conformance.checks.programs import Program
from interop_conformance.checks.trial import Trial
from interop_conformance.checks.value import require_plain_value
from interop_conformance.problem import is_array

# From a NumPy array and a function that copies one into a library, to that library's view.
Layout = Callable[[Array, Callable[[Array], Array]], Array]


def _strided(x: Array, copy: Callable[[Array], Array]) -> Array:
    # Code that reads the gaps finds numbers of the same sign, or an index that is valid.
    gaps = 0.75 * x if x.dtype.kind in "fc" else np.zeros_like(x)
    return copy(np.stack([x, gaps], axis=-1))[..., 0]


def _transposed(x: Array, copy: Callable[[Array], Array]) -> Array:
    return copy(np.ascontiguousarray(x.mT)).mT if x.ndim > 1 else copy(x)


def layouts(trial: Trial) -> dict[str, Layout]:
    """Those that make a difference to the example's arrays."""
    arrays = filter(is_array, [*trial.problem.leaves, *trial.problem.returned])
    rank = max((array.ndim for array in arrays), default=0)
    return dict([("strided", _strided), ("transposed", _transposed)][:rank])


def compare_plain_layout(trial: Trial, name: str, layout: Layout) -> None:
    """What a caller with only NumPy arrays gets."""
    problem = trial.problem
    leaves = [
        layout(x, np.array) if is_array(x) and x.ndim and i not in problem.static else x
        for i, x in enumerate(problem.arguments(problem.x, wide=False))
    ]
    outputs = problem.aligned(problem.apply(leaves, static=problem.keywords()))
    got = trial.outputs.pack([outputs[i] for i in problem.floats])
    require_plain_value(trial, got, f"the value on {name} NumPy arrays")


def compare_layout(program: Program, name: str, layout: Layout) -> None:
    trial, driver = program.trial, program.trial.driver

    def view(x: Any) -> Any:
        return layout(driver.numpy(x), driver.array) if driver.is_array(x) and np.ndim(x) else x

    static = trial.problem.static
    constants = [x if i in static else view(x) for i, x in enumerate(trial.constants())]
    arguments = program.arguments(trial.problem.x)
    got = program.driven_by(driver, program.function(None, constants))([*map(view, arguments)])
    program.require_eager(got, arguments, f"on {name} arrays differs from that on contiguous ones")
