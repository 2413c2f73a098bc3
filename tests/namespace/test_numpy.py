"""The namespace of plain NumPy arrays has the standard, and what the engines' namespaces add."""

import array_api_compat.numpy as reference
import numpy as np
import pytest

import interop
from namespace.cases import CASES
from namespace.engines import assert_same

xp = interop.namespace(np.ones(1))


@pytest.mark.parametrize("case", CASES, ids=str)
def test_values_are_array_api_compats(case):
    point = case.draw()
    assert_same(case.function(xp)(*point), case.function(reference)(*point))


def test_python_numbers():
    results = [xp.sign(-2), xp.clip(3, 0, 1), xp.floor(1.5), xp.ceil(1.5), xp.trunc(-1.5)]
    assert_same(results, [-1, 1, 1.0, 2.0, -1.0])


def test_lu_and_triangular_solves():
    a, b = np.array([[1.0, 2.0], [3.0, 4.0]]), np.array([[1.0], [5.0]])
    np.testing.assert_allclose(a @ xp.linalg.lu_solve(*xp.linalg.lu_factor(a), b), b)
    np.testing.assert_allclose(np.triu(a) @ xp.linalg.solve_triangular(a, b, upper=True), b)


def test_float_bounds_promote_integers_as_on_the_engines():
    x = np.arange(3)
    np.testing.assert_array_equal(interop.namespace(x).clip(x, 0.5, 1.5), [0.5, 1, 1.5])
