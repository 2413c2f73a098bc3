"""A rule that is written in the namespace differentiates again on every engine."""

import numpy as np
import pytest

import interop
from engines import FUNCTIONAL, each
from namespace.engines import derivatives_at_zero, differentiated


@interop.primitive
def log_det(a):
    return interop.namespace(a).linalg.slogdet(interop.stop_gradient(a)).logabsdet


@log_det.rrule
def _(a):
    xp = interop.namespace(a)
    identity = xp.eye(a.shape[-1], dtype=a.dtype)
    return log_det(a), lambda dy: dy[..., None, None] * xp.linalg.solve(a.mT, identity)


@pytest.mark.parametrize("modes", ["r", "f", "rr", "rf", "ff", "rfr"])
@each(FUNCTIONAL)
def test_higher_orders_of_a_rule(engine, modes):
    a, step = np.random.default_rng(0).normal(size=(2, 3, 3)) + 3 * np.eye(3)
    expected = derivatives_at_zero(lambda s: np.linalg.slogdet(a + s * step).logabsdet)
    a, step, zero = map(engine.array, (a, step, np.array(0.0)))
    found = engine.staged(differentiated(engine, lambda s: log_det(a + s * step), modes))(zero)
    assert float(found) == pytest.approx(expected[len(modes) - 1], rel=1e-6)
