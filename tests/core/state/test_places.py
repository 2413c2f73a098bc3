"""A setting that is edited between two calls gives the right value or an error, in every mode."""

import ctypes
import functools
import types

import numpy as np
import pytest

import interop
import places
from engines import NAMES, assert_close, each, grad, load, to_numpy

X = np.array([0.3, 0.7, 1.1])
CHANGED = "random, or reads state that changed"
CASES = [(name, "eager") for name in NAMES] + [("jax", "compiled")]
CASES += [pytest.param("torch", mode, marks=pytest.mark.slow) for mode in ("compiled", "exported")]


def in_each_mode(test):
    test = pytest.mark.parametrize("host_rule", [False, True])(test)
    return pytest.mark.parametrize(("name", "mode"), CASES)(test)


def exported(engine, fn):
    class Module(engine.torch.nn.Module):
        def forward(self, x):
            return fn(x)

    return engine.torch.export.export(Module(), (engine.array(X),)).module()


def slope(name, mode, place, host_rule):
    engine = load(name)
    scale, total = places.scaled_twice(place, host_rule)
    if mode == "exported":
        total = exported(engine, total)
    elif mode == "compiled" and name == "jax":
        total = engine.compile(total)
    elif mode == "compiled":
        total = functools.partial(total, call=engine.compile(lambda x: scale(x)))
    return to_numpy(grad(engine, total)(engine.array(X)))


@in_each_mode
@pytest.mark.parametrize("place", places.COPIED.values(), ids=places.COPIED)
def test_a_setting_that_can_be_copied(name, mode, place, host_rule):
    assert_close(slope(name, mode, place, host_rule), np.full(3, 5.0))


@in_each_mode
@pytest.mark.parametrize("place", places.HIDDEN.values(), ids=places.HIDDEN)
def test_a_setting_that_cannot(name, mode, place, host_rule):
    with pytest.raises(Exception, match=CHANGED):
        slope(name, mode, place, host_rule)


@in_each_mode
def test_a_setting_of_an_installed_package(name, mode, host_rule):
    if (name, mode, host_rule) == ("torch", "compiled", False):  # As Dynamo does, it looks inside.
        assert_close(slope(name, mode, places.in_a_package, host_rule), np.full(3, 5.0))
    else:
        with pytest.raises(Exception, match=CHANGED):
            slope(name, mode, places.in_a_package, host_rule)


@in_each_mode
@pytest.mark.parametrize("wrapper", ["Partial", "custom_jvp"])
def test_a_setting_behind_a_wrapper_of_jax(name, mode, host_rule, wrapper):
    jax = pytest.importorskip("jax")

    def place():
        settings = places.Settings()
        read = functools.partial(lambda s: s.k, settings)
        if wrapper == "Partial":
            return jax.tree_util.Partial(read), places.setter(settings)
        read = jax.custom_jvp(lambda: settings.k)
        read.defjvp(lambda *_: None)
        return lambda: float(read()), places.setter(settings)

    assert_close(slope(name, mode, place, host_rule), np.full(3, 5.0))


@each()
@pytest.mark.parametrize("kind", [name for name in places.COPIED if "memo" in name])
def test_a_pullback_on_old_settings_leaves_nothing_of_them_in_a_memo(engine, kind):
    read, write = places.COPIED[kind]()
    scale = interop.primitive(lambda x: 2 * x, host=True)
    scale.rrule(lambda x: (2 * x, lambda dy: read() * dy))
    write(2.0)
    _, pullback = engine.vjp(scale, engine.array(X))
    write(3.0)
    assert_close(pullback(engine.array(X)), 2 * X)
    assert read() == 3


class Scratch(places.Owner):
    def __init__(self):
        self.k, self.forward, self.backward, self.info = 2.0, np.zeros(3), np.zeros(3), {}

    @functools.cached_property
    def one(self):
        return 1.0

    def solve(self, x):
        np.multiply(self.k, x, out=self.forward)
        self.info.update(largest=self.forward.max())
        return self.forward * x * (self.info["largest"] < np.inf)

    def adjoint(self, dy):
        np.multiply(dy, self.forward, out=self.backward)
        return 2 * self.one * self.backward


@pytest.mark.parametrize(("name", "mode"), CASES[len(NAMES) :])
def test_what_other_calls_write_in_an_object_that_cannot_be_copied_is_no_edit(name, mode):
    engine, solver = load(name), Scratch()
    square = interop.primitive(lambda x: solver.solve(x), host=True, out=lambda x: x)
    square.rrule(lambda x: (solver.solve(x), lambda dy: solver.adjoint(dy)))
    f = exported(engine, square) if mode == "exported" else engine.compile(lambda x: square(x))
    for x in X, 2 * X, 3 * X:
        assert_close(grad(engine, square)(engine.array(x)), 4 * x)
        assert_close(f(engine.array(x)), 2 * x * x)
        assert_close(grad(engine, f)(engine.array(x)), 4 * x)
    solver.k = 3.0
    if (name, mode) == ("torch", "compiled"):
        assert_close(f(engine.array(X)), 3 * X * X)
    else:
        with pytest.raises(Exception, match=CHANGED):
            to_numpy(f(engine.array(X)))


@pytest.mark.parametrize(("name", "mode"), CASES[len(NAMES) :])
@pytest.mark.parametrize("by", ["solver", "primitive"])
def test_a_reference_solve_before_each_run_is_no_edit(name, mode, by):
    engine, solver = load(name), Scratch()
    square = interop.primitive(lambda x: solver.solve(x), host=True, out=lambda x: x)
    f = exported(engine, square) if mode == "exported" else engine.compile(lambda x: square(x))
    for x in X, 2 * X, 3 * X:
        expected = solver.solve(x) if by == "solver" else square(x)
        assert_close(f(engine.array(x)), expected)


@each(["jax"])
def test_a_solve_of_constants_while_tracing_is_no_edit(engine):
    solver = Scratch()
    square = interop.primitive(lambda x: solver.solve(x), host=True, out=lambda x: x)
    assert_close(engine.compile(lambda x: square(x) - square(2 * X))(X), -6 * X * X)


@each()
@pytest.mark.parametrize("edit", ["step", "k"])
def test_a_pullback_that_works_in_place_and_keeps_notes(engine, edit):
    model, notes, total = types.SimpleNamespace(k=2.0, step=0), {"largest": 0.0}, np.zeros(3)
    square = interop.primitive(lambda x: model.k * x * x, host=True)

    @square.rrule
    def _(x):
        slope = 2 * x

        def pullback(dy):
            np.multiply(slope, model.k * dy, out=slope)
            total[:] += slope
            notes["largest"] = float(slope.max())
            return slope

        return square(x), pullback

    _, pullback = engine.vjp(square, engine.array(X))
    setattr(model, edit, 8)
    assert_close(pullback(engine.array(np.ones(3))), 4 * X)
    assert_close((total, notes["largest"]), (4 * X, 4.4))


@each()
def test_a_pullback_that_returns_its_own_array_and_writes_to_an_edited_object(engine):
    model = types.SimpleNamespace(k=2.0)
    square = interop.primitive(lambda x: model.k * x * x, host=True)

    @square.rrule
    def _(x):
        slope = 2 * x

        def pullback(dy):
            model.last = dy.sum()
            return np.multiply(slope, model.k * dy, out=slope)

        return square(x), pullback

    found = grad(engine, lambda x: sum(square(x) for model.k in (2.0, 8.0)))(engine.array(X))
    assert_close(found, 20 * X)


@each(["jax"])
def test_a_slot_that_a_subclass_hides(engine):
    class Number:
        __slots__ = ("digits", "sign")

    class Two(Number):
        __slots__ = ()
        digits, sign = property(lambda self: [2.0]), 1

    two, settings = Two(), places.Settings()
    f = interop.primitive(lambda x: two.digits[0] * settings.k * x, host=True, elementwise=True)
    assert_close(engine.compile(lambda x: sum(f(x) for settings.k in (2.0, 3.0)))(X), 10 * X)


@each(["jax"])
def test_compiled_memory_that_an_array_rule_has_read(engine):
    k = ctypes.c_double(2.0)
    scale = interop.primitive(lambda x: k.value * x, host=True, elementwise=True)
    scale.rrule(lambda x: (scale(x), lambda dy: k.value * dy), host=False)
    both = engine.jax.jit(engine.jax.value_and_grad(scale))
    assert_close(both(1.0), (2.0, 2.0))
    k.value = 3.0
    with pytest.raises(Exception, match=CHANGED):
        to_numpy(both(1.0))


@each(["jax"])
def test_compiled_code_that_writes_to_the_original_of_a_copied_array(engine):
    settings, result = places.Settings(), np.zeros(3)
    address = result.ctypes.data

    @interop.primitive(host=True, out=lambda x: x)
    def scale(x):
        y = settings.k * x
        ctypes.memmove(address, y.ctypes.data, y.nbytes)
        return result.copy()

    with pytest.raises(Exception, match="points into an array"):
        to_numpy(engine.compile(lambda x: sum(scale(x) for settings.k in (2.0, 3.0)))(X))


@each(["torch"])
@pytest.mark.parametrize("record", ["export", "symbolic_trace"])
def test_a_recorded_stepper(engine, record):
    clock = types.SimpleNamespace(t=0.0, k=2.0)

    @interop.primitive(host=True, out=lambda x: x)
    def step(x):
        clock.t += 1
        return clock.k * clock.t * x

    if record == "export":
        f = exported(engine, step)
    else:
        f = engine.torch.fx.symbolic_trace(lambda x: step(x))
    for t in 1, 2, 3:
        assert_close(f(engine.array(X)), 2 * t * X)
        clock.epoch = t  # It does not read this.
    clock.k = 3.0
    with pytest.raises(interop.RuleError, match=CHANGED):
        f(engine.array(X))


@each()
def test_an_object_that_a_constant_knows_keeps_its_identity_beside_an_edit(engine):
    settings, steel = places.Settings(), types.SimpleNamespace(options={"scale": 1.0})
    stiffness = interop.constant([(steel, 2.0)])

    def pullback(dy):
        gain = np.empty(1)
        gain[0] = next((k for material, k in stiffness if material is steel), 100.0)
        return gain * steel.options["scale"] * settings.k * dy

    scale = interop.primitive(lambda x: 2 * settings.k * x, host=True)
    scale.rrule(lambda x: (scale(x), pullback))
    found = grad(engine, lambda x: sum(scale(x) for settings.k in (2.0, 3.0)))(engine.array(X))
    assert_close(found, np.full(3, 10.0))


@each(["jax"])
def test_an_eager_checkpoint_keeps_a_count_beside_an_edit(engine):
    sim = types.SimpleNamespace(calls=0)

    @interop.primitive(host=True, out=lambda x: x)
    def scale(x):
        sim.calls += 1
        return sim.k * x

    f = engine.jax.checkpoint(lambda x: sum(scale(x) for sim.k in (1.0, 2.0, 3.0)))
    assert_close(f(engine.array(X)), 6 * X)
    assert sim.calls == 3
