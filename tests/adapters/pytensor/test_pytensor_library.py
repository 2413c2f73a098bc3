"""The checker on PyTensor, and the library's functions whose examples it would pass over."""

import numpy as np
import pytensor.tensor as pt
import pytest

import interop
import interop_conformance
from interop.adapter import primitives_in
from interop.rules import integrate, linalg
from interop.tree import flatten, unflatten

LIBRARY = primitives_in("interop.rules")
COMPLEX_OUTPUT = {"eig", "wofz"}
DERIVATIVES = ["vjp", "jvp", "second"]


def real_part(example):
    leaves, structure = flatten(example.args)
    leaves = [leaf.real.copy() if np.iscomplexobj(leaf) else leaf for leaf in leaves]
    example.args = unflatten(structure, leaves)
    return example


def is_real(example):
    return not any(np.iscomplexobj(leaf) for leaf in flatten(example.args)[0])


def examples(name):
    return LIBRARY[name].make_examples(np.random.default_rng(0))


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", [n for n in LIBRARY if n not in COMPLEX_OUTPUT and not any(map(is_real, examples(n)))]
)
def test_a_function_with_only_complex_examples(name):
    example = real_part(examples(name)[0])
    report = interop_conformance.check(
        LIBRARY[name], example, engines="pytensor", checks=DERIVATIVES, require=DERIVATIVES
    )
    assert {result.status for result in report.results} == {"pass"}, report


def test_complex_derivatives_are_unsupported_and_no_failure():
    report = interop_conformance.check(linalg.det, np.eye(2) + 1j, engines="pytensor")
    statuses = {result.check: result.status for result in report.results}
    assert {statuses.pop(check) for check in DERIVATIVES} == {"unsupported"}
    assert set(statuses.values()) == {"pass"}


def test_the_checker_finds_a_wrong_rule():
    sin = interop.primitive(np.sin)
    sin.partials(lambda y, x: 1.001 * np.cos(x), host=False)
    report = interop_conformance.check(sin, np.ones(2), engines="pytensor", checks=["vjp", "jvp"])
    assert [result.status for result in report.results] == ["fail", "fail"]


def test_limits_of_quad_that_float32_would_round():
    p = pt.scalar(dtype="float32")
    y = integrate.quad(lambda t, p: p, 1e6 + 0.01, 1e6 + 0.05, p)
    np.testing.assert_allclose(y.eval({p: np.float32(2)}, mode="FAST_COMPILE"), 0.08, rtol=1e-6)
