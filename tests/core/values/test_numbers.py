"""A number becomes a 0-d array, in which `+=` would reach every other name for it."""

import numpy as np
import pytest

import interop
from engines import COMPILING, FUNCTIONAL, NAMES, assert_close, each

EDITS = r"edits .* in place|overwrote argument"
X = np.array([2.0, 3.0])
HOST = [{"host": True, "elementwise": True}, {"signature": "(),()->()"}]


def elapsed(x, t0):
    t = t0
    for _ in range(3):
        t += 0.5
    return x * (t - t0)


def with_rule(fn, slope, **options):
    f = interop.primitive(fn, **options)
    f.rrule(lambda x, t0: (f(x, t0), lambda dy: (slope * dy, None)))
    return f


@each(sorted({*NAMES, *FUNCTIONAL}))
@pytest.mark.parametrize("options", HOST, ids=["elementwise", "signature"])
def test_host_code_that_steps_from_a_number(engine, options):
    f, x = with_rule(elapsed, 1.5, **options), engine.array(X)
    with pytest.raises(interop.RuleError, match=EDITS):
        engine.vjp(lambda x: f(x, 1.0), x)
    if engine.name != "autograd":  # Its constants are NumPy's, so the call is a plain one.
        with pytest.raises(interop.RuleError, match="edits argument 't0'"):
            f(x, 1.0)


@each(COMPILING)
@pytest.mark.parametrize("options", HOST, ids=["elementwise", "signature"])
def test_host_code_may_edit_a_number_that_has_no_other_name(engine, options):
    def by_operator(x, scale):
        scale *= 2
        return scale * x

    def by_index(x, scale):
        scale[...] = 2 * scale
        return scale * x

    for fn in by_operator, by_index:
        f = interop.primitive(fn, **options)
        assert_close(engine.compile(lambda x, f=f: f(x, 1.5))(engine.array(X)), 3 * X)


@each(sorted({*NAMES, *FUNCTIONAL}))
@pytest.mark.parametrize("has_rule", [False, True])
def test_array_code_that_steps_from_a_number(engine, has_rule):
    f, x = with_rule(elapsed, 1.5) if has_rule else interop.primitive(elapsed), engine.array(X)
    if engine.name == "torch" or (engine.name == "autograd" and has_rule):
        with pytest.raises(interop.RuleError, match=EDITS):
            engine.vjp(lambda x: f(x, 1.0), x)
    else:
        assert_close(engine.vjp(lambda x: f(x, 1.0), x)[0], 1.5 * X)


@each(["torch"])
@pytest.mark.parametrize("has_rule", [False, True])
def test_the_same_untracked_mapped_and_compiled(engine, has_rule):
    f, x = with_rule(elapsed, 1.5) if has_rule else interop.primitive(elapsed), engine.array(X)
    for transform in (lambda fn: fn), engine.vmap, engine.compile, engine.compiled_grad:
        with pytest.raises(Exception, match="edits argument 't0'"):
            transform(lambda x: f(x, 1.0))(x)


@interop.primitive
def six_times(x):
    def body(state):
        k, t, total = state
        count, start = k, t
        k += 1
        t += 0.5
        return k, t, total + 2 * (t - start) * count * x

    return interop.while_loop(lambda state: state[0] < 4, body, (0, 0.0, 0 * x))[2]


six_times.rrule(lambda x: (six_times(x), lambda dy: 6 * dy))


@each()
def test_a_loop_that_steps_its_numbers(engine):
    x = engine.array(X)
    assert_close(engine.vjp(six_times, x)[0], 6 * X)
    if engine.name in COMPILING:
        for transform in engine.vmap, engine.compile:
            assert_close(transform(lambda x: six_times(x))(x), 6 * X)
