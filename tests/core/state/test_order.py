"""A compiled program runs host code that draws or steps as often as Python would, and in order."""

import ctypes
import dataclasses
import functools
import itertools
import types

import numpy as np
import pytest
import scipy.integrate
import scipy.linalg
import scipy.sparse

import interop
from engines import COMPILING, assert_close, each
from interop.rules.implicit import fixed_point

X = np.array([0.5, 0.25])
CHANGED = "random, or reads state that changed"
WRAPPERS = ["nothing", "jit", "checkpoint"]


def in_an_attribute():
    state = types.SimpleNamespace(t=1.0)

    def advance(x):
        state.t = 2 * state.t + float(x.sum())
        return state.t

    return advance


def in_an_array():
    u = np.ones(1)

    def advance(x):
        u[:] = 2 * u + x.sum()
        return u[0]

    return advance


def by_another_name():
    state = types.SimpleNamespace(u=np.ones(1))

    def advance(x):
        u = state.u
        u += u + x.sum()
        return u[0]

    return advance


def in_c_memory():
    state, address = ctypes.c_double(1.0), ctypes.addressof

    def advance(x):
        new = ctypes.c_double(2 * state.value + x.sum())
        ctypes.memmove(address(state), address(new), 8)
        return new.value

    return advance


def in_a_generator():
    generator = np.random.default_rng(0)
    return lambda x: generator.random()


def in_a_wrapper():
    return functools.wraps(np.sum)(in_an_attribute())


def by_an_update():
    state = {"t": 1.0}
    return lambda x: state.update(t=2 * state["t"] + x.sum()) or state["t"]


def by_an_option():
    u, factor = np.ones(1), scipy.linalg.lu_factor([[0.5]])
    return lambda x: scipy.linalg.lu_solve(factor, u, overwrite_b=True)[0]


def in_an_integrator():
    solver = scipy.integrate.ode(lambda t, y: y).set_integrator("dopri5").set_initial_value([1.0])
    return lambda x: solver.integrate(solver.t + 0.1)[0]


STATES = [in_an_attribute, in_an_array, by_another_name, in_c_memory, in_a_generator]
STATES += [in_a_wrapper, by_an_update, by_an_option, in_an_integrator]
each_state = pytest.mark.parametrize("state", STATES)


def stepper(state):
    advance = state()
    step = interop.primitive(lambda x: x * advance(x), host=True, signature="(n)->(n)")
    step.rrule(lambda x: (lambda t: (x * t, lambda dy: dy * t))(advance(x)))
    return step


def tangled(step, x):
    """One result is unused, two calls are alike, and an early argument is the last to be ready."""
    step(x)
    slow = step(x * (1 + x * (1 + x)))
    return 100 * step(x) + 10 * step(x) + slow


def expected(state):
    """The values and the slopes of `tangled`, in two runs."""
    advance, runs = state(), []
    for _ in range(2):
        inner = X * (1 + X * (1 + X))
        _, slow, a, b = map(advance, (X, inner, X, X))
        factor = 100 * a + 10 * b
        runs.append((factor * X + slow * inner, factor + slow * (1 + 2 * X + 3 * X**2)))
    return zip(*runs)


@each(COMPILING)
@each_state
def test_values(engine, state):
    step = stepper(state)
    f = engine.compile(lambda x: tangled(step, x))
    values, _ = expected(state)
    assert_close([f(engine.array(X)) for _ in values], values)


@each(COMPILING)
@each_state
def test_gradients(engine, state):
    step = stepper(state)
    f = engine.compiled_grad(lambda x: tangled(step, x))
    _, slopes = expected(state)
    assert_close([f(engine.array(X)) for _ in slopes], slopes)


@each(COMPILING)
@pytest.mark.parametrize("source", ["numpy", "torch"])
def test_draws_of_elementwise_code(engine, source):
    """To find its outputs, it is run on empty arrays, which must use up no draw."""
    torch = pytest.importorskip("torch")
    seed, draw = np.random.seed, np.random.random
    if source == "torch":
        seed, draw = torch.manual_seed, lambda: torch.rand(()).item()
    noisy = interop.primitive(lambda x: x + draw(), host=True, elementwise=True)
    seed(0)
    second = [draw(), draw()][1]
    seed(0)
    assert_close(engine.compile(lambda x: [noisy(x), noisy(x)][1])(engine.array(X)), X + second)


def halve_in_c():
    """It keeps no state, but nothing shows that."""
    half = ctypes.c_double(0.5)
    halve = interop.primitive(lambda x: half.value * x, host=True, elementwise=True)
    halve.partials(lambda y, x: 0.5 + 0 * x, host=True)
    return halve


@each(["jax"])
def test_each_row_of_a_loop_stops_at_its_own_time(engine):
    jax, halve = engine.jax, halve_in_c()

    def shrink(x):
        return jax.lax.while_loop(lambda s: halve(s[0][0]) > 1, lambda s: (s[0] / 4, s[1] + 1), x)

    values = np.array([[[1.0, 2.0], [3.0, 4.0]], [[9.0, 8.0], [64.0, 16.0]]])
    found, counts = jax.vmap(jax.vmap(lambda x: shrink((x, 0))))(values)
    assert counts.tolist() == [[0, 1], [2, 3]]
    assert_close(found, values / 4.0 ** counts[..., None])


@each(["jax"])
def test_a_checkpoint_of_a_solver(engine):
    halve = halve_in_c()
    square = engine.jax.checkpoint(lambda a: fixed_point(lambda u, a: halve(u) + a, 0 * a, a) ** 2)
    assert_close(engine.compiled_grad(square)(engine.array(X)), 8 * X)


@each(["jax"])
@pytest.mark.parametrize("around", WRAPPERS)
def test_a_loop_that_steps_is_neither_repeated_nor_moved_out_of_a_scan(engine, around):
    jax, advance, step = engine.jax, in_an_attribute(), stepper(in_an_attribute)

    def once(x):
        start = 0, jax.lax.stop_gradient(x)
        return jax.lax.while_loop(lambda s: s[0] < 1, lambda s: (1, step(s[1])), start)[1]

    def loss(x):
        return jax.lax.scan(lambda s, _: (2 * s + x @ once(x), None), 0.0, length=3)[0]

    slope = (4 * advance(X) + 2 * advance(X) + advance(X)) * X
    wrapped = loss if around == "nothing" else getattr(jax, around)(loss)
    assert_close(jax.value_and_grad(wrapped)(X), (slope @ X, slope))


@each(["jax"])
@pytest.mark.parametrize("state", [in_an_attribute, in_a_generator])
@pytest.mark.parametrize(
    ("around", "inside"),
    [
        *itertools.product(["nothing", "jit"], WRAPPERS),
        *itertools.product(WRAPPERS[2:], WRAPPERS[:2]),
    ],
)
def test_a_call_on_the_constants_of_a_scan_stays_in_it(engine, state, around, inside):
    wrap = {"nothing": lambda f: f, "jit": engine.jax.jit, "checkpoint": engine.jax.checkpoint}
    step, advance = wrap[inside](stepper(state)), state()

    def loss(x):
        return engine.jax.lax.scan(lambda s, _: (2 * s + step(x).sum(), None), 0.0, length=3)[0]

    slope = 4 * advance(X) + 2 * advance(X) + advance(X)
    both = engine.jax.value_and_grad(wrap[around](loss))
    assert_close(both(X), (slope * X.sum(), np.full(2, slope)))


@each(["jax"])
def test_one_device_steps_for_all(engine):
    jax, step = engine.jax, stepper(in_an_attribute)
    if jax.__version__.startswith("0.8."):
        pytest.xfail("JAX 0.8 cannot order a callback on several devices, as docs/install.md says")
    mesh = jax.sharding.Mesh(jax.devices("cpu")[:2], ("i",))
    x = jax.device_put(X, jax.NamedSharding(mesh, jax.P("i")))
    f, (values, _) = jax.jit(lambda x: tangled(step, x)), expected(in_an_attribute)
    assert_close([f(x) for _ in values], values)


@each(["jax"])
def test_code_that_only_reads_and_counts_is_still_dropped(engine):
    @dataclasses.dataclass
    class Settings:
        table: np.ndarray

    settings, calls = Settings(np.ones(2)), types.SimpleNamespace(count=0)
    identity = scipy.sparse.eye_array(2, format="csr")

    @interop.primitive(host=True, out=lambda x: x)
    def scale(x):
        calls.count += 1
        return identity.dot(settings.table * x)

    assert_close(engine.compile(lambda x: [scale(x), scale(2 * x)][1])(X), 2 * X)
    assert calls.count == 1


@each(["jax"])
def test_an_operation_that_loses_the_order_names_the_remedy(engine):
    lineax, step = pytest.importorskip("lineax"), stepper(in_c_memory)

    def solve(b):
        operator = lineax.FunctionLinearOperator(step, engine.jax.eval_shape(lambda: b))
        return lineax.linear_solve(operator, b, lineax.GMRES(1e-8, 1e-8)).value

    with pytest.raises(KeyError, match=r"interop\.constant"):
        engine.jax.jit(solve)(X)


@pytest.mark.slow
@each(["torch"])
@pytest.mark.parametrize("how", ["inductor", "decomposed", "exported and compiled"])
def test_the_other_programs_of_torch(engine, how):
    torch, step, x = engine.torch, stepper(in_an_attribute), engine.array(X)

    class Module(torch.nn.Module):
        def forward(self, x):
            return tangled(step, x)

    torch.compiler.reset()
    if how == "inductor":
        f = torch.compile(Module(), fullgraph=True)
    elif how == "decomposed":
        f = torch.export.export(Module(), (x,)).run_decompositions().module()
    else:
        f = torch.compile(torch.export.export(Module(), (x,)).module(), backend="aot_eager")
    values, _ = expected(in_an_attribute)
    assert_close([f(x) for _ in values], values)


@each(["torch"])
@each_state
def test_a_checkpoint_of_torch_would_step_again(engine, state):
    from torch.utils.checkpoint import checkpoint

    step = stepper(state)
    y = checkpoint(lambda x: step(x) ** 2, engine.array(X).requires_grad_(), use_reentrant=False)
    with pytest.raises(interop.RuleError, match=CHANGED):
        y.sum().backward()


@each(["torch"])
def test_a_compiled_checkpoint_of_a_kernel_that_keeps_no_state(engine):
    from torch.utils.checkpoint import checkpoint

    two = ctypes.c_double(2.0)
    double = interop.primitive(lambda x: two.value * x, host=True, elementwise=True)
    double.rrule(lambda x: (double(x), lambda dy: 2 * dy), host=False)
    f = engine.compiled_grad(lambda x: checkpoint(lambda v: double(v) ** 2, x, use_reentrant=False))
    assert_close(f(engine.array(X)), 8 * X)


@each(["torch"])
@pytest.mark.parametrize("state", [in_an_attribute, in_a_generator])
def test_a_stepper_stays_out_of_a_compiled_branch(engine, state):
    torch, step = engine.torch, stepper(state)
    f = engine.compile(lambda x: torch.cond(x.sum() > 0, lambda v: step(v), torch.sin, (x,)))
    with pytest.raises(Exception, match="a number that each call updates"):
        f(engine.array(X))
