"""A number becomes a 0-d array, in which `+=` would reach every other name for it."""

import copy

import numpy as np
import pytest

import interop
from engines import COMPILING, FUNCTIONAL, NAMES, assert_close, each, grad
from interop.rules.implicit import root
from interop.rules.integrate import quad
from interop.rules.ode import odeint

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
    eager = (lambda fn: fn), engine.torch.inference_mode(), engine.vmap, engine.torch.func.hessian
    for transform in *eager, engine.compile, engine.compiled_grad:
        with pytest.raises(Exception, match="edits argument 't0'"):
            transform(lambda x: f(x, 1.0))(x)


@interop.primitive
def six_times(x):
    def body(state):
        k, t, total = state
        count = k
        k += 1
        t += 0.25
        start = t
        t += 0.5
        assert interop.concrete(k) is None or f"{copy.deepcopy(k):d}".isdigit()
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


@each(["torch", "torch.func", "autograd"])
def test_a_pullback_that_steps_from_a_number(engine):
    f = interop.primitive(lambda x, t0: 1.5 * x)
    f.rrule(lambda x, t0: (f(x, t0), lambda dy: (elapsed(dy, t0), None)))
    with pytest.raises(interop.RuleError, match=EDITS):
        grad(engine, lambda x: f(x, 1.0))(engine.array(X))


def test_a_failure_that_only_the_edit_causes():
    def checked(x, t0):
        if elapsed(1, t0) == 0:
            raise ValueError("no time has passed")
        return x

    with pytest.raises(interop.RuleError, match="edits argument 't0'"):
        interop.primitive(checked, signature="(),()->()", nan_on=ValueError)(X, 1.0)


def halved(value):
    half = value
    half *= 0.5
    return half + value


SOLVERS = {
    "time": (lambda a: quad(lambda t, a: a * halved(t), 0.0, 1.0, a), 0.75 * 2),
    "parameter": (lambda a: quad(lambda t, p: p[0] * halved(p[1]), 0.0, 1.0, (a, 4.0)), 6 * 2),
    "unknown": (lambda a: root(lambda x, a: halved(x) - a, 0.5, a), 2 / 1.5),
    "state": (
        lambda a: odeint(lambda y, t, a: [a * halved(y[0]) / 8], [1.0], [0, 1], a)[0][-1],
        np.exp(3 / 8),
    ),
}


@each(["torch", "autograd"])
@pytest.mark.parametrize("case", SOLVERS)
def test_a_solvers_function_that_steps_from_a_number(engine, case):
    solve, expected = SOLVERS[case]
    slope = expected * (3 / 16 if case == "state" else 1 / 2)
    assert_close(solve(engine.array(2.0)), expected, rtol=1e-7)
    assert_close(grad(engine, solve)(engine.array(2.0)), slope, rtol=1e-7)


@each(["torch"])
def test_what_is_no_number_may_be_edited(engine):
    torch, x = engine.torch, engine.array(X)
    counts = []

    def decay(y, t, p):
        counts.append(int(p["calls"]))
        p["calls"] += 1
        return -p["rate"] * y

    odeint(decay, x, [0, 0.1], {"rate": 1.0, "calls": torch.tensor(0)})
    assert counts == list(range(len(counts)))
    with torch.inference_mode():
        interop.primitive(lambda x, n: x + n.add_(1))(x, calls := torch.tensor(0))
    assert calls == 1

    norm = interop.primitive(lambda x: x.norm())

    @norm.rrule
    def _(x):
        size = x.norm()
        return norm(x), lambda dy: dy * x / size.clamp_(min=1e-12)

    assert_close(grad(engine, norm)(x), X / np.linalg.norm(X))
