"""What array code can ask of the running engine."""

import gc

import numpy as np
import pytest

import interop
from engines import COMPILING, MODES, assert_close, derivative, each, each_mode, grad
from interop import RuleError, ZeroTangent

X = np.array([0.3, 0.7, 1.1])


def _cube_times(p, power):
    return {"y": p["x"] ** power * p["w"], "count": 3}


def _via_ad(kind, stop=interop.stop_gradient):
    @interop.primitive
    def f(fn, p, power):
        return stop(fn(p, power))

    if kind == "rrule":

        @f.rrule
        def _(fn, p, power):
            y, pullback = interop.rrule_via_ad(fn, p, power)
            return y, lambda dy: (None, *pullback(dy))

    elif kind == "in the pullback":

        @f.rrule
        def _(fn, p, power):
            return f(fn, p, power), lambda dy: (None, *interop.rrule_via_ad(fn, p, power)[1](dy))

    else:
        f.frule(lambda ts, fn, p, power: interop.frule_via_ad(ts[1:], fn, p, power))
    return f


@each()
@pytest.mark.parametrize("kind", ["rrule", "in the pullback", "frule"])
@pytest.mark.parametrize("w", [2.0, 2 + 1j])
@pytest.mark.slow
def test_rules_that_call_back_into_the_engine(engine, kind, w):
    f = _via_ad(kind)

    def real(x):
        return engine.np.real(f(_cube_times, {"x": x * w, "w": x}, 3)["y"] * w)

    x, scale = engine.array(X), np.real(w**4)
    for inner in MODES.values():
        assert_close(inner(engine, real)(x), 4 * scale * X**3)
        for outer in MODES.values():
            assert_close(outer(engine, inner(engine, real))(x), 12 * scale * X**2)
    if engine.name in COMPILING:
        assert_close(engine.compiled_grad(real)(x), 4 * scale * X**3)
        assert_close(engine.vmap(grad(engine, real))(x), 4 * scale * X**3)


@each()
def test_a_rule_that_calls_back_runs_once(engine):
    f = _via_ad("rrule")
    with interop.record() as ran:
        grad(engine, lambda x: f(_cube_times, {"x": x, "w": x}, 3)["y"])(engine.array(X))
    assert len(ran) == 1


@each()
@each_mode
def test_via_ad_does_not_hide_a_captured_parameter(engine, mode):
    for kind in ("rrule", "frule"):
        f = _via_ad(kind, stop=lambda y: y)
        with pytest.raises(RuleError):
            mode(engine, lambda w, f=f: f(lambda x, power: x**power * w, w, 2))(engine.array(X))


@each()
def test_inside_a_rule_the_engine_is_known(engine):
    seen = []
    f = interop.primitive(lambda x: x * 2)

    @f.rrule
    def _(x):
        def pullback(dy):
            seen.append((interop.engine_of().name, interop.namespace(X)))
            _, pull = interop.rrule_via_ad(lambda a, b, n: (a * a, b * 0, n), X, X, np.arange(3))
            seen.append(pull((dy, ZeroTangent, None)))
            seen.append(interop.frule_via_ad((ZeroTangent,), lambda a: a * a, X)[1])
            return 2 * dy

        return f(x), pullback

    grad(engine, f)(engine.array(X))
    assert seen[0] == (engine.name, engine.adapter.engine.xp)
    assert_close((seen[1][:2], seen[2]), ((2 * X, 0 * X), 0 * X))
    assert seen[1][2] is ZeroTangent
    assert interop.engine_of(X).name == "numpy"


@each()
def test_host_code_runs_on_numpy_even_inside_an_array_rule(engine):
    inner = interop.primitive(lambda x: x + (interop.engine_of(x).name == "numpy"), host=True)
    outer = interop.primitive(lambda x: inner(x))
    assert_close(engine.adapter.register(outer)(X), X + 1)


def newton_sqrt(a):
    xp = interop.namespace(a)

    def step(state):
        return {"root": (state["root"] + a / state["root"]) / 2, "turns": state["turns"] + 1}

    state = {"root": xp.ones_like(a), "turns": 0}
    return interop.while_loop(lambda s: xp.max(abs(s["root"] ** 2 - a)) > 1e-13, step, state)


sqrt = interop.primitive(lambda a: newton_sqrt(a)["root"])
sqrt.partials(lambda y, a: 0.5 / y)


@each()
def test_a_loop_inside_a_primitive(engine):
    a = engine.array(X)
    assert_close(derivative(engine, grad(engine, sqrt))(a), -0.25 * X**-1.5)
    if engine.name in COMPILING:
        assert_close(engine.compiled_grad(sqrt)(a), 0.5 * X**-0.5)
        assert_close(engine.compiled_grad(engine.vmap(sqrt))(a), 0.5 * X**-0.5)


@each(COMPILING)
def test_each_row_of_a_batch_loops_as_long_as_it_needs(engine):
    a = np.array([1.0, 2.0, 400.0])
    turns = interop.primitive(lambda a: newton_sqrt(a)["turns"])
    expected = np.array([newton_sqrt(value)["turns"] for value in a])
    assert len(set(expected)) == 3
    for f in (engine.vmap(turns), engine.compile(engine.vmap(turns))):
        assert_close(f(engine.array(a)), expected)


@each(COMPILING)
def test_a_body_that_counts_in_place(engine):
    def halved(state):
        y, turns = state
        turns += 1
        return y / 2, turns

    turns = interop.primitive(lambda x: interop.while_loop(lambda s: s[0] > 1, halved, (x, 0))[1])
    for f in (engine.vmap(turns), engine.compile(engine.vmap(turns))):
        assert_close(f(engine.array(np.array([1.0, 6, 20]))), np.array([0, 3, 5]))


@each()
@pytest.mark.parametrize(
    ("start", "turn", "message"),
    [
        (None, lambda x, _: x, r"state\[1\] from None"),
        ("start", lambda x, _: "done", r"state\[1\] from 'start'"),
        ([], lambda x, past: [*past, x], "same tree"),
    ],
)
def test_what_is_no_array_cannot_change_in_a_loop(engine, start, turn, message):
    @interop.primitive
    def f(x):
        return interop.while_loop(
            lambda s: s[0] < 2, lambda s: (s[0] + 1, turn(x, s[1])), (0, start)
        )

    with pytest.raises(RuleError, match=message):
        engine.adapter.register(f)(X)


@each()
@each_mode
def test_the_loop_itself_has_no_derivative(engine, mode):
    bare = interop.primitive(lambda a: newton_sqrt(a)["root"])
    with pytest.raises(RuleError, match=r"while_loop.*write a rule"):
        mode(engine, bare)(engine.array(X))
    if engine.name in COMPILING:
        with pytest.raises(Exception, match=r"while_loop.*write a rule"):
            engine.compiled_grad(bare)(engine.array(X))


@each()
def test_a_flag_in_the_state_of_a_loop_changes(engine):
    @interop.primitive
    def turns(x):
        body = lambda s: (x[0] < 0, s[1] + 1)  # noqa: E731
        return interop.while_loop(lambda s: s[0] & (s[1] < 9), body, (x[0] > 0, 0))[1]

    assert engine.adapter.register(turns)(X) == 1


@each()
def test_a_loop_must_keep_the_type_of_its_state(engine):
    for body, message in [
        (lambda s: (s[0] + 0.5, s[1]), r"state\[0\] from .*int.* into .*float"),
        (lambda s: (s[0] + 1, s[1][:2]), r"state\[1\] .*\(3,\) into .*\(2,\)"),
        (lambda s: s[0], "same tree"),
    ]:
        f = interop.primitive(lambda x, b=body: interop.while_loop(lambda s: s[0] < 1, b, (0, x)))
        with pytest.raises(RuleError, match=message):
            engine.adapter.register(f)(X)


@each()
@pytest.mark.parametrize("scale", [1e-160, 1e160])
def test_the_namespace_finds_eigenvalues_at_extreme_scales(engine, scale):
    eigvals = interop.primitive(lambda a: interop.namespace(a).linalg.eigvals(a))
    values = engine.adapter.register(eigvals)(scale * np.array([[1.0, 1], [0, 2]]))
    assert_close(values, scale * np.array([1, 2]))


@pytest.mark.slow
@each(["jax"])
def test_an_eager_loop_keeps_no_compiled_code(engine):
    def programs_after_a_call():
        assert_close(engine.vmap(grad(engine, sqrt))(engine.array(X)), 0.5 * X**-0.5)
        assert_close(sqrt(engine.array(X)), X**0.5)
        gc.collect()
        return len(engine.jax.devices()[0].client.live_executables())

    assert programs_after_a_call() >= programs_after_a_call()


@each()
def test_a_tangent_has_the_dtype_of_its_value(engine):
    x = engine.array(np.float32(1))
    pushed = interop.primitive(lambda x: interop.frule_via_ad((x,), lambda x: 2.0 * x - x, x))
    y, dy = engine.adapter.register(pushed)(x)
    assert y.dtype == dy.dtype == x.dtype
