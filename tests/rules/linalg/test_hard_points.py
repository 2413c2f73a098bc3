"""Every mode, and every pair of modes, against mpmath at the points where formulas fail."""

import pytest

import engines
from rules.linalg.hard_points import POINTS, errors

TOLERANCE = {1: 1e-12, 2: 1e-9}


def cases():
    """The formulas are the same on every engine, so JAX, which compiles each, takes a sample."""
    first_of_each = {point.function: index for index, point in reversed(list(enumerate(POINTS)))}
    for name in engines.NAMES:
        for index, point in enumerate(POINTS):
            if name != "jax" or index in first_of_each.values():
                marks = () if name == "autograd" else pytest.mark.slow
                yield pytest.param(name, index, id=f"{name}-{point}", marks=marks)


@pytest.mark.parametrize(("engine", "index"), list(cases()), indirect=["engine"])
def test_derivatives(engine, index):
    for order in range(1, POINTS[index].order + 1):
        found = errors(engine, index, order)
        assert all(error < TOLERANCE[order] for error in found.values()), found
