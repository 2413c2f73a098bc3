"""What a node runs and when, the state that it sees, and what it says of a mistake."""

import collections
import subprocess
import sys
import types

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
import scipy.special
from pytensor.compile import Mode
from pytensor.gradient import NullTypeGradError
from pytensor.graph import vectorize_graph

import interop
import interop_pytensor
import places
from graphs import (
    HAS_JAX,
    PYTHON,
    assert_close,
    compiled,
    each_backend,
    known,
    pushforward,
    raises_no_derivative,
    run,
    value_and_grad,
)
from interop import NoDerivativeError, RuleError, Spec, Thunk, UnsupportedError
from interop.rules import implicit, ode, special
from interop_conformance import suite

X, W = np.array([0.3, 0.7, 1.1]), np.array([2.0, -1.0, 0.5])


def counted_product(**options):
    counts = collections.Counter()

    @interop.primitive(host=True, out=lambda x, w: Spec(x.shape, x.dtype), **options)
    def product(x, w):
        counts["function"] += 1
        return x * w

    def entry(name, value):
        counts[name] += 1
        return value

    @product.rrule
    def _(x, w):
        counts["rule"] += 1
        return x * w, lambda dy: (
            Thunk(lambda: entry("x", dy * w)),
            Thunk(lambda: entry("w", dy * x)),
        )

    return product, counts


# ---- What runs ----


@each_backend
def test_a_value_and_its_gradient_run_a_host_rule_once(mode):
    product, counts = counted_product()
    f = compiled(value_and_grad(lambda x, w: product(x, w) ** 2, [0]), X, W, mode=mode)
    assert not counts
    for x in X, 2 * X, X[::-1]:
        assert_close(f(x, W), [np.sum((x * W) ** 2), 2 * x * W**2])
    assert counts == {"rule": 3, "x": 3}


def test_a_value_alone_runs_no_rule():
    product, counts = counted_product()
    assert_close(run(product, X, W), X * W)
    assert counts == {"function": 1}


@pytest.mark.parametrize("mode", [PYTHON, Mode("py", None)])
def test_two_gradients_share_one_run(mode):
    product, counts = counted_product()

    def gradients(x, w):
        y = product(x, w)
        return [pt.grad(y.sum(), x), pt.grad((y**2).sum(), w)]

    assert_close(run(gradients, X, W, mode=mode), [W, 2 * X**2 * W])
    assert counts == {"rule": 1, "x": 1, "w": 1}


def test_a_vectorized_value_and_gradient_run_the_rule_once_for_each_row():
    product, counts = counted_product()

    def rows(xs, w):
        x = pt.vector()
        return vectorize_graph(value_and_grad(product, [1])(x, w), {x: xs})

    assert_close(run(rows, np.stack([X, -X]), W), [[X @ W, -X @ W], [X, -X]])
    assert counts == {"rule": 2, "w": 2}


def test_batched_host_code_is_called_once():
    product, counts = counted_product(batched=True)
    xs = np.stack([X, -X])
    assert_close(run(pt.vectorize(product, "(n),(n)->(n)"), xs, W), xs * W)
    assert counts == {"function": 1}


def test_the_jvp_of_a_host_frule_needs_no_pullback():
    square = interop.primitive(np.square)
    square.frule(lambda tangents, x: (x * x, 2 * x * tangents[0]))
    assert_close(
        run(lambda x, t: pushforward(pt.sin(square(x)), x, t), X, W), np.cos(X**2) * 2 * X * W
    )


def test_in_place_operations_reach_neither_inputs_nor_what_a_pullback_keeps():
    table = np.linspace(1, 2, 20_000)
    lookup = interop.primitive(lambda x: (x, table))

    @interop.primitive
    def exp(x):
        return interop.namespace(x).exp(x)

    @exp.rrule
    def _(x):
        y = exp(x)
        return y, lambda dy: dy * y

    def total(x):
        same, constant = lookup(x)
        return pt.sin(exp(same)) + pt.sin(constant)

    x = np.linspace(0, 1, 20_000)
    f = compiled(value_and_grad(total), x)
    expected = [np.sum(np.sin(np.exp(x)) + np.sin(table)), np.cos(np.exp(x)) * np.exp(x)]
    for _ in range(2):
        assert_close(f(x), expected)


def test_trees_integers_and_an_unused_output():
    def y(x, w, index):
        return suite.trees({"x": x, "w": [w]}, index, 3)["y"]

    results = run(value_and_grad(y, [0, 1]), X, W, np.array([2, 1, 0]))
    assert_close(results, [X**3 @ W[::-1], 3 * X**2 * W[::-1], X[::-1] ** 3])


def test_a_gradient_in_an_integer_variable_is_not_dropped():
    scale = interop.primitive(lambda x, n: x * n)
    scale.partials(lambda y, x, n: (n, x))
    x, n = pt.scalar(), pytensor.shared(3)
    with pytest.raises(NullTypeGradError, match="integers are data"):
        pt.grad(scale(x, n) + 1.0 * n, n)
    assert pt.grad(scale(x, n.astype(float)) + 1.0 * n, n).eval({x: 2.0}) == 3

    counts = pt.as_tensor(np.arange(4))
    totals = pytensor.scan(lambda k, total: scale(total, k) + x, counts, [x])[0]
    slope = pt.grad(totals[-1], x)
    assert slope.eval({x: 2.0}) == 16
    assert pt.grad(slope * x, x).eval({x: 2.0}) == 16


# ---- Partials, which are traced ----


def with_partials(partial):
    sin = interop.primitive(np.sin)
    sin.partials(partial, host=False)
    return sin


def as_float(y, x):
    try:
        return np.array([np.cos(float(each)) for each in x])
    except TypeError:
        return 0 * x


@pytest.mark.parametrize(
    "partial",
    [
        lambda y, x: interop.namespace(x).cos(x),
        lambda y, x: interop.namespace(x).where(x < np.pi / 2, 1, -1) * (1 - y * y) ** 0.5,
        lambda y, x: np.cos(x) if interop.concrete(np.all(x < 2)) else -np.cos(x - np.pi),
        as_float,
    ],
)
def test_partials_are_right_at_every_run_and_size(partial):
    f = compiled(value_and_grad(with_partials(partial)), X)
    for size in 3, 3, 3, 3, 5, 5, 5, 3:
        x = np.random.default_rng(size).permutation(
            np.linspace(0.1, 3, size)
        ) * np.random.default_rng().uniform(0.9, 1)
        assert_close(f(x), [np.sin(x).sum(), np.cos(x)], rtol=1e-7)


def test_traced_partials_no_longer_apply_the_rule_until_it_is_replaced():
    sin = with_partials(lambda y, x: np.cos(x))
    f = compiled(value_and_grad(sin), X)
    f(X), f(X)
    with interop.record() as ran:
        assert_close(f(W)[1], np.cos(W))
    assert not ran
    sin.partials(lambda y, x: 2 * y, host=False)
    assert_close(f(W)[1], 2 * np.sin(W))


def test_traced_partials_sum_over_a_broadcast():
    f = compiled(value_and_grad(suite.host_array), X, 0.5)
    g = compiled(value_and_grad(suite.partials), X, 0.5)
    expected = compiled(value_and_grad(lambda x, w: suite.formula(pt, x, w)), X, 0.5)
    for w in 0.5, 0.6, 0.7, 0.8:
        assert_close(f(X, w), expected(X, w))
        assert_close(g(X, w), expected(X, w))


def test_partials_that_read_what_host_code_wrote_are_not_traced():
    last = {}

    @interop.primitive(host=True, elementwise=True)
    def sin(x):
        last["cos"] = np.cos(x)
        return np.sin(x)

    sin.partials(lambda y, x: last["cos"], host=False)
    f = compiled(value_and_grad(sin), X)
    for x in X, 2 * X, 3 * X, 4 * X:
        assert_close(f(x)[1], np.cos(x))


# ---- State ----


@pytest.mark.parametrize("host", [False, True])
def test_a_node_sees_the_state_that_it_was_called_with(host):
    settings = {"power": 1}
    power = interop.primitive(lambda x: x ** settings["power"], host=host, elementwise=True)
    power.partials(lambda y, x: settings["power"] * y / x, host=False)

    def total(x):
        terms = []
        for settings["power"] in 2, 3:
            terms.append(power(x))
        return sum(terms)

    f = compiled(value_and_grad(total), X)
    for settings["power"] in 3, 3, 3, 4:
        assert_close(f(X), [np.sum(X**2 + X**3), 2 * X + 3 * X**2])


def test_a_simulator_that_is_called_twice():
    class Simulator:
        @interop.primitive(host=True, elementwise=True)
        def solve(self, x):
            self.state = np.exp(x)
            return self.state

        @solve.rrule
        def _(self, x):
            return self.solve(x), lambda dy: (None, dy * self.state)

    simulator = Simulator()
    f = compiled(value_and_grad(lambda x: simulator.solve(x) * simulator.solve(2 * x)), X)
    for x in X, W:
        assert_close(f(x), [np.exp(3 * x).sum(), 3 * np.exp(3 * x)])


def test_a_derivative_of_another_draw_is_refused():
    rng = np.random.default_rng(0)
    noisy = interop.primitive(lambda x: x * interop.constant(rng).normal(size=x.shape))
    with pytest.raises(RuleError, match="random, or reads state that changed"):
        run(lambda x, t: pushforward(noisy(x), x, t), X, W)


# ---- Functions of functions ----


def test_a_function_that_captures_variables():
    ts = np.array([0.0, 0.5])

    def total(y0, rate):
        paths = [ode.odeint(lambda y, t, _: -k * rate * y, y0, ts, None) for k in (1, 2)]  # noqa: B023
        return paths[0][-1] + paths[1][-1]

    decays = np.exp(-0.5 * np.array([1, 2]) * 0.7)
    expected = [X.sum() * decays.sum(), np.full(3, decays.sum()), X.sum() * decays @ [-0.5, -1]]
    assert_close(run(value_and_grad(total), X, 0.7), expected, rtol=1e-6)


def test_only_the_function_holds_a_variable():
    def cube_root(root):
        return lambda p: root(lambda x, _: x**3 - p, np.ones(3), None)

    results = run(value_and_grad(cube_root(interop_pytensor.register(implicit.root))), X)
    assert_close(results, [np.cbrt(X).sum(), np.cbrt(X) / (3 * X)])
    with pytest.raises(UnsupportedError, match=r"interop_pytensor\.register"):
        cube_root(implicit.root)(pt.vector())


# ---- Registering, and choosing rules ----


def test_registered_functions_take_numpy_arrays_and_serve_in_array_code():
    bessel = interop_pytensor.register_all(special)
    assert_close(bessel.jv(1.5, X).eval(mode=PYTHON), scipy.special.jv(1.5, X))
    twice = interop.primitive(lambda x: 2 * bessel.j0(x))
    assert_close(run(value_and_grad(twice), X)[1], -2 * scipy.special.j1(X))


@raises_no_derivative
def test_wrt():
    f = interop_pytensor.register(suite.rrule, wrt="x")
    expected = run(value_and_grad(suite.rrule, [0]), X, W)
    assert_close(run(value_and_grad(f, [0]), X, W), expected)
    with pytest.raises(NoDerivativeError, match="rrule has no derivative for argument 'w'"):
        run(value_and_grad(f), X, W)


def test_rules_are_chosen_for_pytensor_at_any_depth():
    inner = interop.primitive(lambda x: x)
    for engine, slope in ("pytensor", 2), ("autograd", 3):
        inner.rrule(lambda x, *, s=slope: (x, lambda dy: s * dy), engines=engine)
    outer = interop.primitive(lambda x: inner(x))
    for f in inner, outer:
        with interop.record() as ran:
            assert_close(run(value_and_grad(f), X)[1], np.full(3, 2.0))
        assert {each.engine for each in ran} == {"pytensor"}
        with interop.opt_out(inner, engine="pytensor"):
            assert_close(run(value_and_grad(f), X)[1], np.ones(3))


def test_when_sees_the_sizes_of_each_run():
    f = interop.primitive(lambda x: x)
    f.rrule(lambda x: (x, lambda dy: 5 * dy), when=lambda x: x.size > 3)
    gradient = compiled(value_and_grad(f), X)
    assert [gradient(np.ones(n))[1][0] for n in (3, 4, 3)] == [1, 5, 1]


def test_constants():
    floor = interop.primitive(np.floor, differentiable=False)
    results = run(value_and_grad(lambda x: x * floor(x) + interop.stop_gradient(x) ** 2), 3 * X)
    assert_close(results[1], np.floor(3 * X))


# ---- Errors ----


@raises_no_derivative
def test_a_missing_derivative_is_an_error_only_where_it_is_used():
    jv = interop.primitive(scipy.special.jv)
    jv.partials(lambda y, v, x: (None, (jv(v - 1, x) - jv(v + 1, x)) / 2), host=False)
    assert_close(run(value_and_grad(jv, [1]), 1.5, X)[1], scipy.special.jvp(1.5, X))
    curvature = run(lambda v, x: pytensor.gradient.hessian(jv(v, x).sum(), x), 1.5, X)
    assert_close(curvature, np.diag(scipy.special.jvp(1.5, X, 2)))
    with pytest.raises(NoDerivativeError, match="jv has no derivative for argument 'v'"):
        run(value_and_grad(jv), 1.5, X)


@raises_no_derivative
def test_a_variable_as_a_keyword_argument_has_no_derivative():
    scaled = interop.primitive(lambda x, *, by: by * x)
    scaled.rrule(lambda x, *, by: (by * x, lambda dy: by * dy))
    assert_close(run(value_and_grad(lambda x, w: scaled(x, by=w), [0]), X, W), [X @ W, W])
    with pytest.raises(NoDerivativeError, match="argument 'by': keyword-only"):
        run(value_and_grad(lambda x, w: scaled(x, by=w)), X, W)


def test_host_code_with_no_rule_is_refused_as_pytensor_refuses_its_own():
    x = pt.vector()
    with pytest.raises(NullTypeGradError, match="cbrt is host code, and has no rule"):
        pt.grad(interop.primitive(np.cbrt)(x).sum(), x)


def test_errors_from_nested_calls_name_pytensor():
    cbrt = interop.primitive(np.cbrt)
    with pytest.raises(UnsupportedError, match="cbrt is host code, which pytensor cannot"):
        run(value_and_grad(interop.primitive(lambda x: 2 * cbrt(x))), X)


def test_complex_values_work_and_their_gradients_are_refused():
    assert_close(run(special.wofz, X + 1j), scipy.special.wofz(X + 1j))
    z = pt.zvector()
    size = interop.primitive(lambda z: abs(z))
    with pytest.raises(NullTypeGradError, match="PyTensor has no complex gradients"):
        pt.grad(size(z).sum(), z)


@pytest.mark.parametrize("host", [False, True])
def test_a_captured_variable_is_refused(host):
    w = pt.vector()
    f = interop.primitive(lambda x: x * w, host=host, elementwise=True)
    with pytest.raises(RuleError, match=r"(?i)pass .* argument"):
        run(f, X)


def test_a_function_that_computes_with_pytensor_is_refused():
    with pytest.raises(UnsupportedError, match=r"odeint.*interop.namespace in place of pytensor"):
        ode.odeint(lambda y, t, _: -pt.exp(y), pt.vector(), np.arange(2.0), None)


def test_array_code_cannot_edit_its_argument():
    def double(x):
        x *= 2
        return x

    with pytest.raises(RuleError, match="edits an argument"):
        run(interop.primitive(double), X, inputs=known)


def test_variables_have_no_namespace():
    with pytest.raises(UnsupportedError, match=r"Wrap the function .* in interop.primitive"):
        interop.namespace(pt.vector())


@each_backend
def test_an_exception_of_host_code_keeps_its_message(mode):
    @interop.primitive(host=True, elementwise=True)
    def failing(x):
        raise ArithmeticError("the mesh is tangled")

    with pytest.raises(Exception, match="the mesh is tangled"):
        np.asarray(run(failing, X, mode=mode))


@pytest.mark.slow
@pytest.mark.skipif(not HAS_JAX, reason="without JAX, every test shows it")
def test_no_backend_is_imported_before_it_is_used():
    script = """
import sys, pytensor, pytensor.tensor as pt
from interop.rules import linalg
a = pt.matrix()
pt.grad(linalg.eigh(a)[0].sum(), a).eval({a: [[1.0]]}, mode=pytensor.compile.Mode("py", None))
assert not {"jax", "interop_pytensor._numba"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def _value_and_slope(place, host_rule):
    x = pt.vector()
    _, total = places.scaled_twice(place, host_rule)
    y = total(x)
    return pytensor.function([x], [y, pytensor.grad(y.sum(), x)], mode=PYTHON)(X)


@pytest.mark.parametrize("host_rule", [False, True])
@pytest.mark.parametrize("place", places.COPIED.values(), ids=places.COPIED)
def test_a_setting_that_can_be_copied(place, host_rule):
    assert_close(_value_and_slope(place, host_rule), [5 * X, np.full(3, 5.0)])


@pytest.mark.parametrize("host_rule", [False, True])
@pytest.mark.parametrize("place", places.HIDDEN.values(), ids=places.HIDDEN)
def test_a_setting_that_cannot(place, host_rule):
    with pytest.raises(RuleError, match="reads state that changed"):
        _value_and_slope(place, host_rule)


def test_a_stepper_beside_an_edit():
    clock = types.SimpleNamespace(t=0.0, k=2.0)

    @interop.primitive(host=True, out=lambda x: x)
    def step(x):
        clock.t += 1
        return clock.k * clock.t * x

    x = pt.vector()
    f = pytensor.function([x], step(x), mode=PYTHON)
    for t in 1, 2, 3:
        assert_close(f(X), 2 * t * X)
    clock.k = 3.0
    with pytest.raises(RuleError, match="reads state that changed"):
        f(X)
