"""Simulators that keep their last forward state, and other state that a rule reads."""

import array
import copy
import ctypes
import enum
import functools
import inspect
import tracemalloc
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse
import scipy.sparse.linalg

import interop
from engines import COMPILING, assert_close, derivative, each, grad, to_numpy
from interop import RuleError

X = np.array([0.3, 0.7, 1.1])
CHANGED = "random, or reads state that changed"


class InPlace:
    def __init__(self, size):
        self.slope, self.solves, self.adjoints = np.zeros(size), 0, 0

    def store(self, slope):
        self.slope[...] = slope

    def load(self):
        return self.slope

    def solve(self, x):
        self.solves += 1
        self.store(np.cos(x))
        return np.sin(x)

    def adjoint(self, dy):
        self.adjoints += 1
        return dy * self.load()


class Rebinding(InPlace):
    def store(self, slope):
        self.slope = slope


class InTheClass(InPlace):
    def store(self, slope):
        InTheClass.last = slope

    def load(self):
        return InTheClass.last


class InAGlobal(InPlace):
    def store(self, slope):
        global LAST
        LAST = slope

    def load(self):
        return LAST


class Destructive(InPlace):
    """Its adjoint works in the memory of its state, through a view."""

    def __init__(self, size):
        super().__init__(size)
        self.view = self.slope[::-1]

    def adjoint(self, dy):
        self.slope *= dy
        return self.view[::-1].copy()


class InABuffer(InPlace):
    def __init__(self, size):
        super().__init__(0)
        self.memory = array.array("d", bytes(8 * size))

    def store(self, slope):
        np.frombuffer(self.memory)[...] = slope

    def load(self):
        return np.frombuffer(self.memory)


_C_MEMORY = []


class BehindAnAddress(InPlace):
    """Python sees only an integer, and compiled functions."""

    def __init__(self, size):
        super().__init__(0)
        _C_MEMORY.append(memory := (ctypes.c_double * size)())
        self.address, self.size = ctypes.addressof(memory), size

    def store(self, slope):
        ctypes.memmove(self.address, slope.ctypes.data, 8 * self.size)

    def load(self):
        return np.frombuffer(ctypes.string_at(self.address, 8 * self.size))


class PointingAtItsArray(InPlace):
    """Compiled code writes what Python reads."""

    def __init__(self, size):
        super().__init__(size)
        self.pointer = self.slope.ctypes.data_as(ctypes.POINTER(ctypes.c_double))

    def store(self, slope):
        ctypes.memmove(self.pointer, slope.ctypes.data, slope.nbytes)


SOLVERS = [InPlace, Rebinding, InTheClass, InAGlobal, Destructive]
SOLVERS += [InABuffer, BehindAnAddress, PointingAtItsArray]


def as_argument(solver):
    sin = interop.primitive(lambda x, *, s: s.solve(x), host=True, out=lambda x, *, s: x)
    sin.rrule(lambda x, *, s: (s.solve(x), s.adjoint))
    return lambda x: sin(x, s=solver)


def as_captured(solver):
    sin = interop.primitive(lambda x: solver.solve(x), host=True, out=lambda x: x)
    sin.rrule(lambda x: (solver.solve(x), lambda dy: solver.adjoint(dy)))
    return sin


def by_partials(solver):
    sin = interop.primitive(lambda x, *, s: s.solve(x), host=True, out=lambda x, *, s: x)
    sin.partials(lambda y, x, *, s: s.load())
    return lambda x: sin(x, s=solver)


def twice(sin):
    return lambda x: sin(x) + sin(2 * x)


def slope_of_twice(x):
    return np.cos(x) + 2 * np.cos(2 * x)


@each()
@pytest.mark.parametrize("use", [as_argument, as_captured, by_partials])
@pytest.mark.parametrize("solver", SOLVERS)
def test_a_solver_that_is_used_twice(engine, use, solver):
    f, x = twice(use(solver(3))), engine.array(X)
    assert_close(grad(engine, f)(x), slope_of_twice(X))
    if engine.name in COMPILING:
        rows = np.stack([X, 3 * X])
        assert_close(engine.vmap(grad(engine, f))(engine.array(rows)), slope_of_twice(rows))
    if engine.name == "jax" or (engine.name == "torch" and use is as_argument):
        gradient = engine.compiled_grad(f)
        for scale in (1, 2):
            assert_close(gradient(scale * x), slope_of_twice(scale * X))


@each()
@pytest.mark.parametrize("solver", [InPlace, InABuffer])
def test_a_large_solver(engine, solver):
    x = np.linspace(0, 1, 200_000)
    assert_close(
        grad(engine, twice(as_argument(solver(x.size))))(engine.array(x)), slope_of_twice(x)
    )


@each(["jax"])
@pytest.mark.parametrize("solver", [InPlace, BehindAnAddress])
@pytest.mark.parametrize("length", [5, 80], ids=["cached", "past the cache"])
def test_a_solver_in_a_scan(engine, solver, length):
    def chain(sin):
        return lambda x: engine.jax.lax.scan(lambda x, _: (sin(x), None), x, length=length)[0]

    ours = engine.compiled_grad(chain(as_argument(solver(3))))
    assert_close(ours(X), grad(engine, chain(engine.np.sin))(X))


@each()
def test_a_solver_of_array_code(engine):
    state = types.SimpleNamespace()
    sin = interop.primitive(lambda x, *, s: interop.stop_gradient(interop.namespace(x).sin(x)))

    @sin.rrule
    def _(x, *, s):
        y = sin(x, s=s)
        s.slope = interop.namespace(x).cos(x)
        return y, lambda dy: dy * s.slope

    f, x = twice(lambda x: sin(x, s=state)), engine.array(X)
    assert_close(grad(engine, f)(x), slope_of_twice(X))
    assert_close(grad(engine, grad(engine, f))(x), -np.sin(X) - 4 * np.sin(2 * X))
    if engine.name == "jax":
        assert_close(grad(engine, engine.compile(f))(x), slope_of_twice(X))


@each(COMPILING)
@pytest.mark.parametrize("solver", [InPlace, Rebinding])
def test_an_array_rule_that_reads_what_host_code_wrote(engine, solver):
    sin, s = interop.primitive(lambda x, *, s: s.solve(x), host=True, elementwise=True), solver(3)
    sin.partials(lambda y, x, *, s: s.load(), host=False)
    f, x = twice(lambda x: sin(x, s=s)), engine.array(X)
    assert_close(grad(engine, f)(x), slope_of_twice(X))
    with pytest.raises(Exception, match="host code writes 'slope'"):
        to_numpy(engine.compiled_grad(lambda x: f(x) ** 2)(3 * x))


@each()
def test_what_a_pullback_writes_is_kept(engine):
    solver, seen, total = InPlace(3), [], np.zeros(3)
    sin = interop.primitive(np.sin)

    @sin.rrule
    def _(x):
        def pullback(dy):
            seen.append(len(dy))
            total[...] += dy
            solver.sum += float(dy.sum())
            return solver.adjoint(dy)

        return solver.solve(x), pullback

    solver.sum = 0.0
    assert_close(grad(engine, twice(sin))(engine.array(X)), slope_of_twice(X))
    assert (solver.solves, solver.sum, seen, total.tolist()) == (2, 6, [3, 3], [2, 2, 2])


class Lazy:
    """It factorizes at first use, and its setter drops the factors."""

    def set(self, k):
        self.k, self.factors = k, {}

    def solve(self, x):
        return x * self.factors.setdefault("plain", 1 / self.k)

    def adjoint(self, dy):
        return dy * self.factors.setdefault("transposed", 1 / self.k)


@each()
def test_a_cache_of_old_state_never_reaches_the_caller(engine):
    solver = Lazy()
    solve, x = as_argument(solver), engine.array(X)

    def chain(x):
        for k in (2.0, 5.0):
            solver.set(k)
            x = solve(x)
        return x

    for gradient in [
        grad(engine, chain),
        *([engine.compiled_grad(chain)] if engine.name == "jax" else []),
    ]:
        assert_close((gradient(x), gradient(x)), (np.full(3, 0.1),) * 2)
        assert_close(grad(engine, solve)(x), np.full(3, 0.2))


@each()
def test_every_row_of_a_jacobian_gets_the_state_of_its_call(engine):
    _, pullback = engine.vjp(twice(as_captured(BehindAnAddress(3))), engine.array(X))
    for row in np.eye(3):
        assert_close(pullback(engine.array(row)), row * slope_of_twice(X))


@each()
def test_compiled_state_that_is_overwritten_outside_any_primitive(engine):
    class Destroying(BehindAnAddress):
        def adjoint(self, dy):
            slope = self.load()
            self.store(0 * slope)
            return dy * slope

    solver = Destroying(3)
    _, pullback = engine.vjp(as_captured(solver), engine.array(X))
    solver.solve(2 * X)
    for _ in range(2):
        assert_close(pullback(engine.array(X)), X * np.cos(X))


@each()
@pytest.mark.slow
def test_a_numba_kernel_costs_no_second_run(engine):
    numba, ran = pytest.importorskip("numba"), []

    @numba.njit
    def product(a, b):
        c = np.empty_like(a)
        for i in numba.prange(a.size):
            c[i] = a[i] * b[i]
        return c

    f = interop.primitive(lambda x: product(x, x), host=True)
    f.rrule(lambda x: (ran.append(1) or product(x, x), lambda dy: 2 * product(x, dy)))
    assert_close(grad(engine, twice(f))(engine.array(X)), 10 * X)
    assert len(ran) == 2


@each()
def test_state_in_a_file(engine, tmp_path):
    class InAFile(InPlace):
        def store(self, slope):
            np.save(tmp_path / "slope.npy", slope)

        def load(self):
            return np.load(tmp_path / "slope.npy")

    assert_close(grad(engine, twice(as_argument(InAFile(3))))(engine.array(X)), slope_of_twice(X))


@each()
def test_a_class_with_hooks_whose_attribute_changes(engine):
    class Registered:
        def __init_subclass__(cls, *, name):
            cls.name = name

    class Counted(InPlace, Registered, name="counted"):
        total = 0

        def solve(self, x):
            Counted.total += 1
            return super().solve(x)

    assert_close(grad(engine, twice(as_argument(Counted(3))))(engine.array(X)), slope_of_twice(X))


@each(["torch"])
def test_a_tensor_that_is_written_past_its_version_counter(engine):
    class InATensor(InPlace):
        def store(self, slope):
            self.slope.numpy()[...] = slope

        def load(self):
            return self.slope.numpy()

    solver = InATensor(3)
    solver.slope = engine.array(X)
    assert_close(grad(engine, twice(as_argument(solver)))(engine.array(X)), slope_of_twice(X))


@each(["jax"])
def test_host_code_whose_threads_run_another_compiled_primitive(engine):
    inner = engine.compile(as_captured(InPlace(())))

    def sines(x):
        with ThreadPoolExecutor(1) as pool:
            return np.array(list(pool.map(lambda v: float(inner(v)), x)))

    outer = interop.primitive(sines, host=True, out=lambda x: x)
    assert_close(engine.compile(outer)(X), np.sin(X))


class Config:
    k = 0.0


settings = types.ModuleType("settings")
K, TABLE = 0.0, np.zeros(1)


def _chain():
    head = tail = types.SimpleNamespace()
    for _ in range(2000):
        tail.next = tail = types.SimpleNamespace()
    return head


def _last(node):
    while hasattr(node, "next"):
        node = node.next
    return node


DEEP, MANY = _chain(), [[0.0] for _ in range(1000)]
# How to read a number that is no argument, and how to change it.
PLACES = {
    "global": (lambda: K, lambda k: globals().update(K=k)),
    "class": (lambda: Config.k, lambda k: setattr(Config, "k", k)),
    "instance's class": (lambda c=Config(): c.k, lambda k: setattr(Config, "k", k)),  # noqa: B008
    "module": (lambda: settings.k, lambda k: setattr(settings, "k", k)),
    "array": (lambda: TABLE[0], TABLE.fill),
    "deep": (lambda: _last(DEEP).k, lambda k: setattr(_last(DEEP), "k", k)),
    "many": (lambda: MANY[-1][0], lambda k: MANY[-1].insert(0, k)),
}


@each()
@pytest.mark.parametrize("kind", ["rrule", "frule", "partials", "host"])
@pytest.mark.parametrize("place", PLACES)
def test_state_that_a_loop_changes(engine, kind, place):
    """At zero, the value is the same whatever the state."""
    read, write = PLACES[place]
    f = interop.primitive(lambda x: x * float(read()), host=kind == "host", elementwise=True)
    if kind == "partials":
        f.partials(lambda y, x: float(read()))
    elif kind == "frule":
        f.frule(lambda t, x: (f(x), t[0] * float(read())))
    else:
        f.rrule(lambda x: (f(x), f))

    def total(x):
        result = 0
        for k in (1.0, 10.0):
            write(k)
            result = result + f(x)
        return result

    x = engine.array(0 * X)
    assert_close(grad(engine, total)(x), np.full(3, 11.0))
    if engine.name == "jax" and place in ("global", "class"):
        assert_close(engine.compile(total)(X), 11 * X)
        assert_close(grad(engine, engine.compile(total))(x), np.full(3, 11.0))


def product():
    f = interop.primitive(lambda x, *, a: a @ x, host=True, out=lambda x, *, a: x)
    f.rrule(lambda x, *, a: (a @ x, lambda dy: a.T @ dy))
    return f


@each()
def test_a_large_static_that_a_loop_edits(engine):
    f, a = product(), scipy.sparse.eye_array(140_000, format="csr")

    def chain(x):
        for a.data[:] in (2.0, 3.0):
            x = f(x, a=a)
        return x

    ones = np.ones(140_000)
    assert_close(grad(engine, chain)(engine.array(ones)), 6 * ones)


@each()
def test_compiled_memory_that_the_caller_edits(engine):
    f, k = interop.primitive(lambda x, *, k: x * k.value, host=True), ctypes.c_double(2)
    f.rrule(lambda x, *, k: (x * k.value, lambda dy: dy * k.value))
    _, pullback = engine.vjp(lambda x: f(x, k=k), engine.array(X))
    k.value = 3
    with pytest.raises(RuleError, match=CHANGED):
        pullback(engine.array(X))

    def chain(x):
        for k.value in (2.0, 3.0):
            x = g(x, k=k)
        return x

    if engine.name == "jax":
        g = interop.primitive(f.fn, host=True, elementwise=True)
        with pytest.raises(Exception, match=CHANGED):
            to_numpy(engine.compile(chain)(X))


@each()
def test_a_setting_that_is_edited_beside_compiled_memory(engine):
    options = {"one": ctypes.c_double(1), "k": 2.0}
    f = interop.primitive(lambda x, *, o: x * o["one"].value * o["k"], host=True)
    f.rrule(lambda x, *, o: (f(x, o=o), lambda dy: f(dy, o=o)))
    _, pullback = engine.vjp(lambda x: f(x, o=options), engine.array(0 * X))
    options["k"] = 5.0
    assert_close(pullback(engine.array(X)), 2 * X)


@each(["jax"])
@pytest.mark.parametrize("host_rule", [False, True])
def test_an_edit_after_compiling(engine, host_rule):
    options = types.SimpleNamespace(k=2.0, step=0, calls=0)

    @interop.primitive(host=True, out=lambda x, *, o: x)
    def f(x, *, o):
        o.calls += 1
        return x * o.k

    f.partials(lambda y, x, *, o: o.k, host=host_rule)
    step = engine.jax.jit(engine.jax.value_and_grad(lambda x: f(x, o=options)))
    for options.step in range(3):
        assert_close(step(1.5), (3.0, 2.0))
    assert options.calls >= 3
    options.k = 3.0
    with pytest.raises(Exception, match=CHANGED):
        engine.jax.block_until_ready(step(1.5))


@each()
@pytest.mark.parametrize("how", ["read-only", "reshaped", "declared"])
def test_constant_data_is_not_copied(engine, how):
    a = np.ones(10**6).reshape(1000, 1000) if how == "reshaped" else np.ones((1000, 1000))
    if how == "declared":
        interop.constant(a)
    else:
        a.setflags(write=False)
    f = product()
    gradient, x = grad(engine, lambda x: f(x, a=a)), engine.array(np.ones(1000))
    gradient(x)
    tracemalloc.start()
    result = gradient(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_close(result, np.full(1000, 1000.0))
    assert peak < a.nbytes / 10


@each()
@pytest.mark.parametrize(("declared", "runs"), [(False, 4), (True, 2)])
def test_a_constant_compiled_object_costs_no_second_run(engine, declared, runs):
    half, ran = ctypes.c_double(0.5), []
    f = interop.primitive(lambda x, *, k: x * k.value, host=True)
    f.rrule(lambda x, *, k: (ran.append(1) or x * k.value, lambda dy: dy * k.value))
    if declared:
        assert interop.constant(half) is half
    assert_close(grad(engine, twice(lambda x: f(x, k=half)))(engine.array(X)), np.full(3, 1.5))
    assert len(ran) == runs


@each()
def test_a_factorization_or_a_pullbacks_own_compiled_object_costs_no_second_run(engine):
    ran, lu = [], scipy.sparse.linalg.splu(scipy.sparse.eye_array(3, format="csc"))
    f = interop.primitive(lambda x: x / 2, host=True)

    @f.rrule
    def _(x):
        ran.append(1)
        half = array.array("d", [0.5])
        return x * half[0], lambda dy: lu.solve(dy * half[0], "T")

    assert_close(grad(engine, twice(f))(engine.array(X)), np.full(3, 1.5))
    assert len(ran) == 2


def noisy(host, kind="rrule"):
    """x**2 times a random number."""
    rng = np.random.default_rng(0)
    f = interop.primitive(lambda x: x * x * rng.uniform(1, 9), host=host, elementwise=True)

    def rrule(x):
        z = rng.uniform(1, 9)
        return x * x * z, lambda dy: 2 * dy * x * z

    def frule(t, x):
        z = rng.uniform(1, 9)
        return x * x * z, 2 * t[0] * x * z

    for name in kind.split():
        getattr(f, name)({"rrule": rrule, "frule": frule}[name])
    return f, rrule


@each()
@pytest.mark.parametrize("host", [False, True])
def test_a_random_rule_that_runs_once(engine, host):
    y, pullback = engine.vjp(twice(noisy(host)[0]), engine.array(X))
    assert_close(pullback(engine.array(X)), 2 * y)


@each()
def test_a_random_rule_at_second_order(engine):
    f, x = noisy(host=False)[0], engine.array(X)
    if engine.name == "torch":  # It runs the rule again, where the others differentiate one run.
        for mode in (grad, derivative):
            with pytest.raises(RuleError, match=CHANGED):
                mode(engine, grad(engine, f))(x)
    else:
        slope, pullback = engine.vjp(grad(engine, f), x)
        assert_close(pullback(x), slope)


@each()
def test_a_random_host_rule_that_hands_over_at_second_order(engine):
    f, rrule = noisy(host=True)
    f.rrule(copy.copy(rrule), host=False)
    with pytest.raises(RuleError, match=CHANGED):
        grad(engine, grad(engine, f))(engine.array(X))


@each()
def test_reverse_mode_from_a_random_frule(engine):
    f, x = noisy(False, "frule")[0], engine.array(X)
    y, pullback = engine.vjp(f, x)
    if engine.name == "jax":  # It transposes the one run.
        assert_close(pullback(x), 2 * y)
    else:
        with pytest.raises(RuleError, match=CHANGED):
            pullback(x)


@each(["jax"])
@pytest.mark.parametrize("host", [False, True])
def test_compiled_forward_mode_of_a_random_rule(engine, host):
    f = noisy(host, "rrule frule")[0]
    assert np.isnan(engine.compile(derivative(engine, f))(X)).all()


@each(["jax"])
def test_a_random_rule_whose_closure_left_the_cache(engine, monkeypatch):
    monkeypatch.setattr("interop_jax.closure_cache.max_bytes", 50_000)
    f = noisy(host=True)[0]

    def total(xs):
        return engine.jax.lax.scan(lambda c, x: (c + f(x), None), 0.0, xs)[0]

    step = engine.jax.jit(engine.jax.value_and_grad(total))
    value, gradient = step(np.ones(10))
    assert_close(gradient.sum(), 2 * value)
    with pytest.raises(Exception, match=CHANGED):
        engine.jax.block_until_ready(step(np.ones(100)))


def _in_a_variable(compute):
    slope = None

    def get():
        nonlocal slope
        slope = compute() if slope is None else slope

    return lambda dy: get() or dy * slope


def _in_a_dict(compute):
    memo = {}
    return lambda dy: dy * (memo["slope"] if memo else memo.setdefault("slope", compute()))


def _in_a_thunk(compute):
    thunk = interop.Thunk(compute)
    return lambda dy: dy * interop.unthunk(thunk)


def _in_a_cache(compute):
    cached = functools.cache(compute)
    return lambda dy: dy * cached()


@each()
@pytest.mark.parametrize("memo", [_in_a_variable, _in_a_dict, _in_a_thunk, _in_a_cache])
def test_a_pullback_that_memoizes(engine, memo):
    sin = interop.primitive(lambda x: interop.stop_gradient(interop.namespace(x).sin(x)))
    sin.rrule(lambda x: (sin(x), memo(lambda: interop.namespace(x).cos(x))))
    f, x = lambda x: sin(x) + x**3, engine.array(X)
    for mode in (grad, derivative):
        assert_close(mode(engine, grad(engine, f))(x), 6 * X - np.sin(X))
    if engine.name == "jax":
        _, pullback = engine.vjp(engine.compile(f), x)
        for _ in range(2):
            assert_close(pullback(x), X * (np.cos(X) + 3 * X**2))


@each()
@pytest.mark.parametrize("kind", [inspect.Parameter.KEYWORD_ONLY, enum.Enum("Plain", "A").A])
def test_an_ordinary_enum_does_not_make_a_rule_run_again(engine, kind):
    runs = []
    double = interop.primitive(lambda x: 2 * x)

    @double.rrule
    def _(x):
        runs.append(kind)
        return 2 * x, lambda dy: 2 * dy if kind else None

    assert_close(grad(engine, double)(engine.array(X)), np.full(3, 2.0))
    assert len(runs) == 1
