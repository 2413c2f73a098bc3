"""Ways for a value to get from a call to its derivative, other than by the rule's own closure."""

import collections
import contextvars
import dataclasses
import functools
import sqlite3
import subprocess
import sys
import types
import typing

import numpy as np
import pytest
import scipy.io
import scipy.sparse

import interop
from engines import COMPILING, assert_close, derivative, each, grad, to_numpy
from interop import RuleError

X = np.array([0.3, 0.7, 1.1])
CHANGED = "random, or reads state that changed"


def in_a_database(path):
    db = sqlite3.connect(":memory:")
    db.execute("create table t(v)")

    def write(v):
        db.execute("delete from t")
        db.execute("insert into t values(?)", (v.tobytes(),))

    return write, lambda: np.frombuffer(db.execute("select v from t").fetchone()[0])


FILES = {
    "matlab": lambda path: (
        lambda v: scipy.io.savemat(path, {"v": v}),
        lambda: scipy.io.loadmat(path)["v"][0],
    ),
    "sparse": lambda path: (
        lambda v: scipy.sparse.save_npz(path, scipy.sparse.csr_array(v[None])),
        lambda: scipy.sparse.load_npz(path).toarray()[0],
    ),
    "mapped": lambda path: (lambda v: v.tofile(path), lambda: np.array(np.memmap(path, float))),
    "database": in_a_database,
}


@each()
@pytest.mark.parametrize("kind", FILES)
def test_a_slope_that_is_left_in_a_file(engine, kind, tmp_path):
    write, read = FILES[kind](str(tmp_path / "slope.npz"))
    square = interop.primitive(lambda x: x**2, host=True)
    square.rrule(lambda x: (write(2 * x) or x**2, lambda dy: dy * read()))
    assert_close(grad(engine, lambda x: square(square(x)))(engine.array(X)), 4 * X**3)


def by_a_loop(engine, read, write):
    scale = interop.primitive(lambda x: x * read(), host=True)
    scale.rrule(lambda x: (x * read(), lambda dy: dy * read()))

    def total(x):
        return sum(write(k) or scale(x) for k in (1.0, 2.0, 3.0))

    return grad(engine, total)(engine.array(X))


@each()
def test_the_keywords_of_a_partial(engine):
    read = functools.partial(lambda k: k)
    assert_close(by_a_loop(engine, read, lambda k: read.keywords.update(k=k)), np.full(3, 6.0))


@each()
def test_the_order_of_a_dict(engine):
    recent = collections.OrderedDict.fromkeys([1.0, 2.0, 3.0])
    found = by_a_loop(engine, lambda: next(reversed(recent)), recent.move_to_end)
    assert_close(found, np.full(3, 6.0))


def _bodies(settings):
    class Named(typing.NamedTuple):
        mass: object

        def weight(self):
            return self.mass * settings.gravity

    @dataclasses.dataclass
    class Plain:
        mass: object
        weight = Named.weight

    @dataclasses.dataclass
    class Registered:
        mass: object
        weight = Named.weight

    pytest.importorskip("jax").tree_util.register_dataclass(Registered)
    return {kind.__name__: kind for kind in (Named, Plain, Registered)}


@pytest.mark.parametrize("host", [False, True])
@pytest.mark.parametrize("kind", ["Named", "Plain", "Registered"])
@each()
def test_a_method_of_a_tree(engine, kind, host):
    settings = types.SimpleNamespace()
    body = _bodies(settings)[kind](1.0)
    energy = interop.primitive(lambda b, h: b.weight() * h * h, host=host, out=lambda b, h: h)
    energy.rrule(lambda b, h: (energy(b, h), lambda dy: (None, 2 * dy * h * b.weight())))

    def total(h):
        return sum(energy(body, h) for settings.gravity in (1.0, 10.0))

    assert_close(grad(engine, total)(engine.array(X)), 22 * X)
    if engine.name == "jax":
        assert_close(engine.compile(total)(engine.array(X)), 11 * X**2)
        assert_close(grad(engine, engine.compile(total))(engine.array(X)), 22 * X)


class Setting:
    k = 0.0


def _in_a_static_field(kind, setting):
    """A tree with no leaves but a number, and a function that finds `setting` in it."""
    tree_util = pytest.importorskip("jax").tree_util
    if kind == "key":
        return {setting: 1.0}, lambda tree: next(iter(tree))
    if kind == "Partial":
        return tree_util.Partial(lambda w, *, v: setting, 1.0, v=1.0), lambda tree: tree()
    if kind == "equinox":
        eqx = pytest.importorskip("equinox")

        class Module(eqx.Module):
            w: float
            held: Setting = eqx.field(static=True)

        return Module(1.0, setting), lambda tree: tree.held

    @tree_util.register_dataclass
    @dataclasses.dataclass
    class Registered:
        w: float
        held: Setting = dataclasses.field(metadata={"static": True})

    return Registered(1.0, setting), lambda tree: tree.held


@pytest.mark.parametrize("host", [False, True])
@pytest.mark.parametrize("kind", ["key", "Partial", "equinox", "dataclass"])
@each()
def test_an_object_that_a_tree_holds_apart_from_its_leaves(engine, kind, host):
    setting = Setting()
    tree, find = _in_a_static_field(kind, setting)
    square = interop.primitive(lambda t, x: find(t).k * x * x, host=host, out=lambda t, x: x)
    square.rrule(lambda t, x: (square(t, x), lambda dy: (None, 2 * dy * x * find(t).k)))

    def total(x):
        return sum(square(tree, x) for setting.k in (2.0, 3.0))

    assert_close(grad(engine, total)(engine.array(X)), 10 * X)
    if engine.name == "jax":
        assert_close(engine.compile(total)(engine.array(X)), 5 * X**2)
        assert_close(engine.compile(grad(engine, total))(engine.array(X)), 10 * X)
        assert_close(grad(engine, engine.compile(total))(engine.array(X)), 10 * X)


@each(COMPILING)
def test_what_no_code_uses_of_a_trees_class_is_no_edit(engine):
    @dataclasses.dataclass
    class Counted:
        k: object
        made = 0

        def __post_init__(self):
            Counted.made += 1

    clock = types.SimpleNamespace(t=0.0)

    @interop.primitive(host=True, out=lambda p, x: x)
    def step(p, x):
        clock.t += 1
        return p.k * x * clock.t

    step.rrule(lambda p, x: (step(p, x), lambda dy: (None, p.k * dy)), host=False)
    given = Counted(2.0)
    f = engine.compile(lambda x: step(given, x))
    for t in range(1, 11):
        assert_close(f(engine.array(X)), Counted(2.0).k * X * t)


@each()
def test_an_attribute_that_a_subclass_comes_to_hide(engine):
    class Base:
        k = 1.0

    class Fluid(Base):
        pass

    fluid = Fluid()
    found = by_a_loop(engine, lambda: fluid.k, lambda k: setattr(Fluid, "k", k) if k > 1 else None)
    assert_close(found, np.full(3, 6.0))


@each(COMPILING)
def test_a_cache_that_is_cleared_with_its_setting(engine):
    settings = types.SimpleNamespace()
    factor = functools.cache(lambda: settings.k)
    scale = interop.primitive(lambda x: factor() * x, host=True, elementwise=True)
    scale.rrule(lambda x: (scale(x), lambda dy: scale(dy)), host=False)

    def loop(f, x):
        return sum(factor.cache_clear() or f(x) for settings.k in (2.0, 3.0))

    if engine.name == "jax":
        total = engine.compile(lambda x: loop(scale, x))
    else:
        total = functools.partial(loop, engine.compile(lambda x: scale(x)))
    assert_close(grad(engine, total)(engine.array(X)), np.full(3, 5.0))


@each(["jax"])
def test_a_stepper_whose_setting_changes_while_it_is_traced(engine):
    clock = types.SimpleNamespace(t=0.0)

    @interop.primitive(host=True, elementwise=True)
    def step(x):
        clock.t += 1
        return clock.k * x * clock.t

    f = engine.compile(lambda x: sum(step(x) for clock.k in (2.0, 3.0)))
    with pytest.raises(Exception, match=CHANGED):
        to_numpy(f(engine.array(X)))


@each(["autograd", "torch"])
def test_an_attribute_of_an_array(engine):
    field = engine.array(X) if engine.name == "torch" else X.view(type("Field", (np.ndarray,), {}))
    with pytest.raises(RuleError, match=CHANGED):
        by_a_loop(engine, lambda: field.dx, lambda k: setattr(field, "dx", k))


def _store(state, x):
    state.buffer[:] = x


WRITTEN = {
    "in place": (_store, lambda s: s.buffer[0]),
    "integer": (lambda s, x: setattr(s, "at", int(np.argmax(x))), lambda s: s.at),
    "tuple": (lambda s, x: vars(s).update(pair=(x[0], x[1])), lambda s: s.pair[0]),
    "log": (lambda s, x: s.log.append(x[0]), lambda s: s.log[-1]),
    "within a tuple": (lambda s, x: np.copyto(s.held[0], x), lambda s: s.held[0][0]),
}


@each(COMPILING)
@pytest.mark.parametrize("kind", WRITTEN)
def test_a_compiled_array_rule_that_reads_what_its_function_stored(engine, kind):
    """The gradient alone has no use for the function's value."""
    write, read = WRITTEN[kind]
    state = types.SimpleNamespace(buffer=0 * X, at=0, pair=(0.0, 0.0), log=[0.0], held=(0 * X,))
    f = interop.primitive(lambda x: write(state, x) or x, host=True, out=lambda x: x)
    f.rrule(lambda x: (f(x), lambda dy: dy * float(read(state))), host=False)
    with pytest.raises(Exception, match="host code writes"):
        to_numpy(engine.compiled_grad(f)(engine.array(X)))


class Simulator:
    def __init__(self):
        self.last, self.buffer = None, np.zeros(3)

    def solve(self, x):
        self.last = x
        return x**2

    def solve_in_place(self, x):
        np.multiply(x, 1, out=self.buffer)
        return x**2


def _as_two_primitives(in_place, is_wrapped):
    """The forward solve leaves its state for the adjoint, and array code joins the two."""
    sim, host = Simulator(), interop.primitive(host=True, out=lambda x: x)
    if in_place:
        solve, adjoint = host(lambda x: sim.solve_in_place(x)), host(lambda dy: 2 * sim.buffer * dy)
    else:
        solve, adjoint = host(lambda x: sim.solve(x)), host(lambda dy: 2 * sim.last * dy)
    square = interop.primitive(lambda x: solve(x)) if is_wrapped else solve
    square.rrule(lambda x: (square(x), lambda dy: adjoint(dy)), host=False)
    return lambda x: square(x) + square(2 * x)


@each()
@pytest.mark.parametrize("is_wrapped", [False, True])
@pytest.mark.parametrize("in_place", [False, True])
def test_a_solve_and_its_adjoint_as_two_primitives(engine, in_place, is_wrapped):
    make = functools.partial(_as_two_primitives, in_place, is_wrapped)
    assert_close(grad(engine, make())(engine.array(X)), 10 * X)
    if engine.name in COMPILING:
        with pytest.raises(Exception, match="host code writes"):
            to_numpy(engine.compiled_grad(make())(engine.array(X)))
        with pytest.raises(RuleError, match="host code writes"):
            engine.vmap(grad(engine, make()))(engine.array(np.stack([X, 2 * X])))


class Freed(Simulator):
    def adjoint(self, dy):
        dx = 2 * self.last * dy
        self.last = None
        return dx


class Looped(Simulator):
    solve = Simulator.solve_in_place

    def adjoint(self, dy):
        dx = np.empty(3)
        for i in range(3):
            dx[i] = 2 * self.buffer[i] * dy[i]
        return dx


class Accumulated(Simulator):
    def solve(self, x):
        self.buffer *= 0
        self.buffer += x
        return x**2

    def adjoint(self, dy):
        return 2 * self.buffer * dy


class Taped:
    def __init__(self):
        self.tape = []

    def solve(self, x):
        self.tape.append(x)
        return x**2

    def adjoint(self, dy):
        return 2 * self.tape[-1] * dy


class Popped(Taped):
    def adjoint(self, dy):
        return 2 * self.tape.pop() * dy


def _joined(sim):
    host = interop.primitive(host=True, out=lambda x: x)
    solve, adjoint = host(lambda x: sim.solve(x)), host(lambda dy: sim.adjoint(dy))
    solve.rrule(lambda x: (solve(x), lambda dy: adjoint(dy)), host=False)
    return lambda x: solve(x) + solve(2 * x)


@each()
@pytest.mark.parametrize("kind", [Freed, Looped, Accumulated, Taped, Popped])
def test_an_adjoint_that_writes_too(engine, kind):
    assert_close(grad(engine, _joined(kind()))(engine.array(X)), 10 * X)
    if engine.name in COMPILING:
        with pytest.raises(Exception, match="host code writes"):
            to_numpy(engine.compiled_grad(_joined(kind()))(engine.array(X)))
        with pytest.raises(RuleError, match="host code writes"):
            engine.vmap(grad(engine, _joined(kind())))(engine.array(np.stack([X, 2 * X])))


class Factored:
    factor = None

    def factored(self):
        if self.factor is None:
            self.factor = np.full(3, 2.0)
        return self.factor

    def solve(self, x):
        return self.factored() * x

    def adjoint(self, dy):
        if self.factor is None:
            self.factor = np.full(3, 2.0)
        return self.factor * dy


class Overwritten(Simulator):
    def solve(self, x):
        self.buffer[:] = self.last = x
        return self.buffer + self.last

    def adjoint(self, dy):
        self.last = dy
        self.buffer[...] = dy
        return self.buffer + self.last


class WithItsOwnWorkspace(Simulator):
    def __init__(self):
        super().__init__()
        self.work = np.zeros(3)

    def solve(self, x):
        return 2 * np.sqrt(self.solve_in_place(x))

    def adjoint(self, dy):
        work = self.work
        work[:] = dy
        return 2 * work


@each(COMPILING)
@pytest.mark.parametrize("kind", [Factored, Overwritten, WithItsOwnWorkspace])
def test_an_adjoint_that_makes_what_it_reads(engine, kind):
    assert_close(engine.compiled_grad(_joined(kind()))(engine.array(X)), np.full(3, 6.0))
    mapped = engine.vmap(grad(engine, _joined(kind())))
    assert_close(mapped(engine.array(np.stack([X, 2 * X]))), np.full((2, 3), 6.0))


@each(COMPILING)
def test_two_primitives_that_each_use_one_workspace(engine):
    sim, host = Simulator(), interop.primitive(host=True, out=lambda x: x)
    double = host(lambda x: 2 * (sim.solve_in_place(x) * 0 + sim.buffer))
    adjoint = host(lambda dy: 2 * (sim.solve_in_place(dy) * 0 + sim.buffer))
    double.rrule(lambda x: (double(x), lambda dy: adjoint(dy)), host=False)
    f, rows = lambda x: double(x) * double(x), np.stack([X, 2 * X])
    assert_close(engine.compiled_grad(f)(engine.array(X)), 8 * X)
    assert_close(engine.vmap(grad(engine, f))(engine.array(rows)), 8 * rows)


@each(COMPILING)
@pytest.mark.parametrize("kind", ["workspace", "same name", "count"])
def test_two_primitives_between_which_nothing_passes(engine, kind):
    sim, host = Simulator(), interop.primitive(host=True, out=lambda x: x)
    sim.calls, sim.is_verbose = 0, False

    def forward(x):
        sim.calls += 1
        return 2 * np.sqrt(sim.solve(x) + 0 * sim.solve_in_place(x))

    def by_name(dy):
        result = types.SimpleNamespace(last=dy, buffer=sim)
        return result.last + types.SimpleNamespace(last=dy).last

    adjoints = {
        "workspace": lambda dy: np.multiply(2, dy, out=sim.buffer).copy(),
        "same name": by_name,
        "count": lambda dy: print(sim.calls) if sim.is_verbose else 2 * dy,
    }
    double, adjoint = host(forward), host(adjoints[kind])
    double.rrule(lambda x: (double(x), lambda dy: adjoint(dy)), host=False)
    f, rows = lambda x: double(x) * double(x), np.stack([X, 2 * X])
    assert_close(engine.compiled_grad(f)(engine.array(X)), 8 * X)
    assert_close(engine.vmap(grad(engine, f))(engine.array(rows)), 8 * rows)


@dataclasses.dataclass
class Cache:
    slope: object = None


@each()
@pytest.mark.parametrize("host", [False, True])
def test_a_function_that_stores_in_a_tree_argument(engine, host):
    @interop.primitive(host=host, out=lambda cache, x: x)
    def square(cache, x):
        cache.slope = 2 * x
        return x**2

    square.rrule(lambda c, x: (square(c, x), lambda dy: (None, dy * c.slope)), host=False)
    cache = Cache(np.zeros(3))
    for differentiate in engine.grad, *[engine.compiled_grad] * (engine.name in COMPILING):
        with pytest.raises(Exception, match=r"assigns to 'cache\.slope'"):
            to_numpy(differentiate(lambda x: square(cache, x))(engine.array(X)))


@each()
def test_a_host_rule_shares_its_tree_with_the_function(engine):
    @interop.primitive(host=True)
    def square(cache, x):
        cache.slope = 2 * x
        return x**2

    square.rrule(lambda c, x: (square(c, x), lambda dy: (None, dy * c.slope)))
    cache = Cache()
    assert_close(grad(engine, lambda x: square(cache, square(cache, x)))(engine.array(X)), 4 * X**3)


def noisy_gain(host):
    rng = np.random.default_rng(0)
    f = interop.primitive(lambda x: x * rng.normal(), host=host, elementwise=True)

    @f.rrule
    def _(x):
        k = rng.normal()
        return x * k, lambda dy: dy * k

    return f


@each(["jax"])
@pytest.mark.parametrize("compiled", [False, True])
def test_a_checkpoint_of_jax_does_not_draw_again(engine, compiled):
    f = noisy_gain(host=True)
    both = engine.jax.value_and_grad(engine.jax.checkpoint(lambda x: f(x) ** 2))
    y, slope = (engine.jax.jit(both) if compiled else both)(1.0)
    assert_close(slope, 2 * y)


@each(["torch"])
@pytest.mark.parametrize("host", [False, True])
@pytest.mark.parametrize("how", ["plain", "reentrant", "compiled"])
def test_a_checkpoint_of_torch_that_would_draw_again(engine, host, how):
    from torch.utils.checkpoint import checkpoint

    f, x = noisy_gain(host), engine.array(X).requires_grad_()

    def loss(x):
        return checkpoint(lambda x: f(x) ** 2, x, use_reentrant=how == "reentrant").sum()

    if how == "compiled":
        engine.torch.compiler.reset()
        loss = engine.torch.compile(loss, backend="aot_eager")
    with pytest.raises(RuleError, match=CHANGED):
        loss(x).backward()


def _stepping():
    clock = types.SimpleNamespace(t=0.0)

    def advance():
        clock.t += 1
        return clock.t

    step = interop.primitive(lambda x: x * advance(), host=True, elementwise=True)
    step.rrule(lambda x: (lambda t: (x * t, lambda dy: dy * t))(advance()))
    return lambda x: step(step(x))


@each(["jax"])
@pytest.mark.parametrize("compiled", [False, True])
def test_a_checkpoint_of_jax_does_not_step_again(engine, compiled):
    both = engine.jax.value_and_grad(engine.jax.checkpoint(_stepping()))
    both = engine.jax.jit(both) if compiled else both
    assert_close([both(1.0), both(1.0)], [(2.0, 2.0), (12.0, 12.0)])


@each(["torch"])
def test_a_checkpoint_of_torch_that_would_step_again(engine):
    from torch.utils.checkpoint import checkpoint

    y = checkpoint(_stepping(), engine.array(X).requires_grad_(), use_reentrant=False)
    with pytest.raises(RuleError, match=CHANGED):
        y.sum().backward()


@each(COMPILING)
def test_a_checkpoint_of_host_code_that_draws_from_torch(engine):
    torch = pytest.importorskip("torch")
    from torch.utils.checkpoint import checkpoint

    def noisy(x):
        gain = torch.rand(3, dtype=torch.float64).numpy()
        return x * gain, lambda dy: dy * gain

    f = interop.primitive(lambda x: noisy(x)[0], signature="(n)->(n)")
    f.rrule(noisy)
    if engine.name == "jax":
        g = engine.jax.checkpoint(lambda x: f(x) ** 2)
    else:
        g = engine.compile(lambda x: checkpoint(lambda x: f(x) ** 2, x, use_reentrant=False))
    y, pullback = engine.vjp(g, engine.array(X))
    assert_close(pullback(engine.array(X)), 2 * to_numpy(y))


@each(["jax"])
def test_compiled_forward_mode_of_small_noise_on_a_large_value(engine):
    rng = np.random.default_rng(0)
    f = interop.primitive(lambda x: 300 + x * rng.normal(size=3), signature="(n)->(n)")

    @f.frule
    def _(tangents, x):
        noise = rng.normal(size=3)
        return 300 + x * noise, tangents[0] * noise

    assert np.isnan(engine.compile(derivative(engine, f))(engine.array(np.float32(X)))).all()


@each(["jax"])
@pytest.mark.parametrize("host", [False, True])
@pytest.mark.parametrize("stage", ["scan", "jit", "checkpoint"])
def test_a_loop_in_traced_code_that_has_captured_the_argument(engine, host, stage):
    jax, settings = engine.jax, {}
    f = interop.primitive(lambda x: settings["k"] * x**2, host=host, elementwise=True)
    f.partials(lambda y, x: 2 * settings["k"] * x, host=host)

    def loss(x):
        def terms():
            return sum(settings.update(k=k) or f(x) for k in (1.0, 2.0, 3.0))

        if stage == "scan":
            return jax.lax.scan(lambda total, _: (total + terms(), None), 0.0, length=1)[0]
        return getattr(jax, stage)(terms)()

    assert_close(jax.value_and_grad(loss)(1.0), (6.0, 12.0))
    assert_close(jax.vmap(loss)(np.ones(2)), np.full(2, 6.0))


def _popping(tape):
    def pullback(dy):
        while tape:
            dy = dy * tape.pop()
        return dy

    return pullback


def _iterating(tape):
    remaining = reversed(tape)
    return lambda dy: functools.reduce(lambda dy, slope: dy * slope, remaining, dy)


@each()
@pytest.mark.parametrize("host", [False, True])
@pytest.mark.parametrize("adjoint", [_popping, _iterating])
def test_a_pullback_that_uses_up_its_tape(engine, host, adjoint):
    f = interop.primitive(lambda x: x**4, host=host)
    f.rrule(lambda x: (f(x), adjoint([2 * x, 2 * x**2])))
    _, pullback = engine.vjp(f, engine.array(X))
    for _ in range(3):
        assert_close(pullback(engine.array(X)), 4 * X**4)


@each(["jax"])
def test_a_context_variable_that_is_set_while_tracing(engine):
    gain = contextvars.ContextVar("gain", default=1.0)
    f = interop.primitive(lambda x: gain.get() * x, host=True, elementwise=True)

    def scoped(x):
        mark = gain.set(3.0)
        y = f(x)
        gain.reset(mark)
        return y

    with pytest.raises(Exception, match=CHANGED):
        to_numpy(engine.compile(scoped)(X))


def test_a_module_with_the_name_of_a_standard_one(tmp_path):
    (tmp_path / "wave.py").write_text(
        "import interop\n"
        "step = interop.primitive(lambda x: k * x)\n"
        "step.rrule(lambda x: (step(x), lambda dy: k * dy))\n"
    )
    program = "import autograd, wave; print(autograd.grad(lambda x: sum(wave.step(x) "
    program += "for k in (1.0, 2.0) if not setattr(wave, 'k', k)))(1.0))"
    command = [sys.executable, "-c", program]
    assert float(subprocess.check_output(command, cwd=tmp_path)) == 3


class Model:
    """Its cache is an object of its own, which its setter empties."""

    def __init__(self):
        self.cache = {}

    def set(self, k):
        self.k = k
        self.cache.clear()

    def factor(self):
        return self.cache.setdefault("factor", self.k)


def _linear(read, host=True):
    scale = interop.primitive(lambda x: read() * x, host=host, elementwise=True)
    scale.rrule(lambda x: (scale(x), lambda dy: scale(dy)), host=False)
    scale.frule(lambda dx, x: (scale(x), scale(dx[0])), host=False)
    return scale


@each(COMPILING)
@pytest.mark.parametrize("is_warm", [False, True])
def test_a_dict_that_is_cleared_with_its_setting(engine, is_warm):
    model = Model()
    scale = _linear(model.factor)

    def total(f, x):
        y = 0
        for k in 2.0, 3.0:
            model.set(k)
            y = y + (model.factor() * 0 if is_warm else 0) + f(x)
        return y

    if engine.name == "jax":
        f = engine.compile(functools.partial(total, scale))
    else:
        f = functools.partial(total, engine.compile(lambda x: scale(x)))
    for _ in range(2):
        assert_close(grad(engine, f)(engine.array(X)), np.full(3, 5.0))
        assert_close(f(engine.array(X)), 5 * X)


@each()
def test_a_pullback_on_old_settings_leaves_nothing_of_them_in_a_cache(engine):
    model = Model()
    scale = interop.primitive(lambda x: model.k * x, host=True)
    scale.rrule(lambda x: (model.k * x, lambda dy: model.factor() * dy))

    def f(x):
        model.set(2.0)
        y = scale(x)
        model.set(3.0)
        return y

    assert_close(grad(engine, f)(engine.array(X)), np.full(3, 2.0))
    assert model.factor() == 3.0


@each(["torch"])
def test_a_compiled_backward_pass_finds_what_its_forward_pass_left(engine):
    sim = types.SimpleNamespace(k=2.0, x=None)

    def forward(x):
        sim.x = x
        return sim.k * x**2

    square = interop.primitive(forward, host=True, out=lambda x: x)
    adjoint = interop.primitive(lambda dy: 2 * sim.k * sim.x * dy, host=True, out=lambda dy: dy)
    square.rrule(lambda x: (square(x), lambda dy: adjoint(dy)), host=False)
    compiled = engine.compile(lambda x: square(x))

    def f(x):
        sim.k = 2.0
        y = compiled(x)
        sim.k = 3.0
        return y

    for x in X, 2 * X:
        assert_close(grad(engine, f)(engine.array(x)), 4 * x)


@pytest.mark.parametrize("host", [False, True])
@each()
def test_a_primitive_that_an_frule_applies_to_a_tangent(engine, host):
    setting = Setting()
    scale = _linear(lambda: setting.k, host)
    outer = interop.primitive(lambda x: scale(x))
    outer.frule(lambda dx, x: (scale(x), scale(dx[0])))

    def total(x):
        return sum(outer(x) for setting.k in (2.0, 3.0))

    x = engine.array(X)
    assert_close(grad(engine, total)(x), np.full(3, 5.0))
    if engine.name == "jax":
        assert_close(pytest.importorskip("jax").linearize(total, x)[1](x), 5 * X)


@each(["jax"])
def test_a_marker_keeps_its_identity_beside_an_edit(engine):
    settings = types.SimpleNamespace(offset=dataclasses.MISSING)
    scale = _linear(lambda: settings.k if settings.offset is dataclasses.MISSING else 0.0)
    total = engine.compile(lambda x: sum(scale(x) for settings.k in (2.0, 3.0)))
    assert_close(total(engine.array(X)), 5 * X)
