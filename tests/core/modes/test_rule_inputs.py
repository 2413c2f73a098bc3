"""A rule is never bypassed, and gets what it was written for."""

import dataclasses
import types

import numpy as np
import pytest

import interop
from engines import COMPILING, FUNCTIONAL, Torch, assert_close, derivative, each, each_mode, grad
from interop import NoDerivativeError, RuleError, UnsupportedError
from interop.rules import sparse

X = np.array([0.3, -1.2, 2.6])
COLUMNS = np.array([1, 2, 0])


@each()
@each_mode
@pytest.mark.parametrize("keyword", [False, True])
def test_a_tracked_array_within_an_object_beside_constants(engine, mode, keyword):
    f = interop.primitive(lambda x, net=None, *, other=None: x * (net or other).w[0])
    f.rrule(lambda x, net, *, other: (f(x, net, other=other), lambda dy: (-dy, None)))
    x, name = engine.array(X), "other" if keyword else "net"

    def loss(w):
        return f(x, **{name: types.SimpleNamespace(w=[w])})

    ways = [mode(engine, loss)]
    if engine.name == "jax":
        ways.append(mode(engine, engine.compile(loss)))
        assert_close(engine.compile(loss)(x), X * X)
    for way in ways:
        with pytest.raises(NoDerivativeError, match=rf"'{name}'.*interop.closure"):
            way(x)


@each(["torch"])
def test_the_parameters_of_a_module_beside_constants(engine):
    torch = engine.torch
    reverse = interop.primitive(lambda net, x: net(x))

    @reverse.rrule
    def _(net, x):
        y, pullback = interop.rrule_via_ad(lambda f, x: f(x), net, x)
        return y, lambda dy: pullback(-dy)

    net, x = torch.nn.Linear(3, 1).double(), engine.array(X)
    weights = torch.nn.ParameterList([x.clone()])
    for holder in (net, lambda x: x * weights[0]):
        with pytest.raises(NoDerivativeError, match="'net'"):
            reverse(holder, x).sum().backward()
    reverse(interop.closure(net), x).sum().backward()
    assert_close(net.weight.grad[0], -X)


@each(["torch"])
@pytest.mark.parametrize("host", [False, True])
def test_a_symbolic_trace_keeps_the_rule(engine, host):
    flip = interop.primitive(lambda p, *, k: p["x"] * k, host=host)
    flip.rrule(lambda p, *, k: (p["x"] * k, lambda dy: {"x": -k * dy}))
    for f in (flip, engine.adapter.register(flip)):
        traced = engine.torch.fx.symbolic_trace(lambda x: f({"x": x}, k=2) + x)  # noqa: B023
        assert_close(grad(engine, traced)(engine.array(X)), np.full(3, -1.0))


def _matrix(data):
    return sparse.CSR(data, COLUMNS, np.arange(4), (3, 3))


@each()
@each_mode
def test_the_tangent_of_a_sparse_matrix_has_its_indices(engine, mode):
    product = interop.primitive(lambda a, v: interop.stop_gradient(sparse.matmul(a, v)))
    product.frule(lambda t, a, v: (product(a, v), sparse.matmul(t[0], v) + sparse.matmul(a, t[1])))
    gradient = mode(engine, lambda data: product(_matrix(data), X))
    assert_close(gradient(engine.array(X)), X[COLUMNS])
    if engine.name == "jax":
        assert_close(engine.compile(gradient)(X), X[COLUMNS])


@each(["jax"])
def test_the_tangent_of_jaxs_sparse_matrix_has_its_indices(engine):
    from jax.experimental.sparse import BCOO

    product = interop.primitive(lambda a, v: a @ v)
    product.frule(lambda t, a, v: (product(a, v), t[0] @ v + a @ t[1]))
    places = np.stack([np.arange(3), COLUMNS], 1)
    gradient = engine.compiled_grad(lambda data: product(BCOO((data, places), shape=(3, 3)), X))
    assert_close(gradient(X), X[COLUMNS])


@each()
@pytest.mark.parametrize("host", [False, True])
def test_the_cotangent_of_a_sparse_matrix_has_its_indices(engine, host):
    make = interop.primitive(lambda x: _matrix(x[COLUMNS]), host=host)
    make.rrule(lambda x: (make(x), lambda dy: dy.data[dy.indices[dy.indices]]))
    assert_close(
        grad(engine, lambda x: make(x).data * engine.array(X))(engine.array(X)), X[[2, 0, 1]]
    )


@dataclasses.dataclass
class Factors:
    x: object
    w: object


@each()
@each_mode
@pytest.mark.parametrize("host", [False, True])
@pytest.mark.parametrize("w", [2, np.arange(3)], ids=["int", "array"])
def test_integers_that_an_frule_takes_for_numbers_do_not_move(engine, mode, host, w):
    f = interop.primitive(lambda p: p.x * p.w, host=host)
    f.frule(lambda t, p: (f(p), t[0].x * p.w + p.x * t[0].w))
    if host:
        f.rrule(lambda p: (f(p), lambda dy: {"x": dy * p.w}))
    assert_close(mode(engine, lambda x: f(Factors(x, w)))(engine.array(X)), w * np.ones(3))


@each(COMPILING)
def test_complex_output_of_real_input_must_be_declared_to_compile(engine):
    phase = interop.primitive(lambda x: np.exp(1j * x), host=True, elementwise=True)
    phase.partials(lambda y, x: 1j * y)
    part = engine.np.imag if engine.name == "jax" else engine.np.real
    x = engine.array(X)
    assert_close(grad(engine, lambda x: engine.np.imag(phase(x)))(x), np.cos(X))
    with pytest.raises(RuleError, match="out="):
        engine.compiled_grad(lambda x: part(phase(x)))(x)


@each(["jax"])
@pytest.mark.parametrize("host", [False, True], ids=["array rule", "host rule"])
@pytest.mark.parametrize("use", ["value", "gradient", "vmap", "scan"])
def test_also_where_jax_would_take_it_for_zero_and_drop_the_call(engine, host, use):
    jax, phase = engine.jax, interop.primitive(lambda x: np.exp(1j * x), signature="(n)->(n)")
    phase.rrule(lambda x: (phase(x), lambda dy: dy), host=host)

    def part(x):
        return phase(x).imag.sum()

    uses = {
        "value": part,
        "gradient": jax.grad(part),
        "vmap": lambda x: jax.vmap(part)(x[None]),
        "scan": lambda x: jax.lax.scan(lambda s, _: (s + part(x), None), 0.0, length=2)[0],
    }
    with pytest.raises(Exception, match="declare what they do return with out="):
        jax.block_until_ready(jax.jit(uses[use])(X))


@each(["jax"])
@pytest.mark.parametrize("declared", [{"signature": "(n)->(n)"}, {"out": lambda x: x}])
def test_nor_is_a_rules_complex_value_made_real(engine, declared):
    """The rule computes the value itself, so the host code never runs to be found out."""
    phase = interop.primitive(lambda x: np.exp(1j * x), host=True, **declared)

    @phase.frule(host=False)
    def _(tangents, x):
        y = interop.namespace(x).exp(1j * x)
        return y, 1j * y * tangents[0]

    with pytest.raises(RuleError, match="out="):
        engine.compiled_grad(lambda x: engine.np.real(phase(x) ** 2))(engine.array(X))


@each()
@pytest.mark.parametrize(
    "pullback",
    [lambda xp, dy: xp.clip(dy, -0.1, 0.1), lambda xp, dy: xp.abs(dy), lambda xp, dy: dy + 1],
    ids=["clip", "abs", "offset"],
)
def test_forward_mode_from_a_pullback_that_is_not_linear(engine, pullback):
    f = interop.primitive(lambda x: x)
    f.rrule(lambda x: (x, lambda dy: pullback(interop.namespace(dy), dy)))
    x = engine.array(X)
    with pytest.raises(UnsupportedError, match=r"not linear.*frule"):
        engine.jvp(f, x, engine.array(np.array([1.0, -1.0, 0.0])))
    if engine.name == "jax":
        assert np.isnan(engine.compile(derivative(engine, f))(x)).all()


def _tripled(a):
    a[...] *= 3
    return a


EDITING = ["torch", "autograd"]


@each(EDITING)
@each_mode
@pytest.mark.parametrize("size", [3, 3000])
def test_array_code_that_edits_its_argument(engine, mode, size):
    triple = interop.primitive(_tripled)
    triple.rrule(lambda a: (triple(a), lambda dy: 3 * dy))
    with pytest.raises(RuleError, match="in place"):
        mode(engine, lambda x: triple(x + 0))(engine.array(np.ones(size)))


@each(["torch"])
def test_an_edit_of_an_argument_under_other_transforms(engine):
    triple = interop.primitive(_tripled)
    triple.rrule(lambda a: (triple(a), lambda dy: 3 * dy))
    loss = lambda x: triple(x + 0).sum()  # noqa: E731
    gradient = engine.torch.func.grad(loss)
    for way in (gradient, engine.vmap(gradient), engine.compiled_grad(loss)):
        with pytest.raises(RuleError, match="argument 'a' in place"):
            way(engine.array(X))


@each(EDITING)
def test_a_pullback_that_edits_its_cotangent(engine):
    triple = interop.primitive(lambda a: 3 * a)
    triple.rrule(lambda a: (3 * a, _tripled))
    with pytest.raises(RuleError, match="in place"):
        grad(engine, lambda x: (triple(x) + x) * x)(engine.array(X))


@pytest.mark.parametrize(
    "x",
    [np.arange(8.0).reshape(4, 2)[:, 0], np.arange(0.0, 8, 2).astype(">f8")],
    ids=["column", "big-endian"],
)
def test_host_code_gets_contiguous_arrays_from_numpy(x):
    @interop.primitive(host=True)
    def cumsum(tree):
        return np.cumsum(np.frombuffer(tree["x"].data, np.float64))

    assert cumsum({"x": x}).tolist() == cumsum(tree={"x": x}).tolist() == [0, 2, 6, 12]


@each()
def test_second_order_of_a_host_rule_whose_frule_needs_its_own_transpose(engine):
    a = np.array([[2.0, 1], [1, 3]])
    product = interop.primitive(lambda x: a @ x, host=True, out=lambda x: x)
    product.rrule(lambda x: (a @ x, lambda dy: a.T @ dy))
    product.frule(lambda t, x: (product(x), product(t[0])), host=False)
    twice, x = grad(engine, grad(engine, lambda x: product(x) ** 2)), engine.array(np.ones(2))
    with pytest.raises(RuleError, match="rrule too, as array code"):
        twice(x)
    product.rrule(lambda x: (product(x), product), host=False)
    assert_close(twice(x), np.array([20.0, 30.0]))


@pytest.mark.slow
@each(["jax"])
def test_a_replaced_rule_that_was_compiled_on_constants(engine):
    f = interop.primitive(lambda x: x * 1)
    scaled = engine.jax.jit(lambda s: s * engine.jax.grad(f)(1.0))
    for slope in (2.0, 3.0):
        f.rrule(lambda x, slope=slope: (x * 1, lambda dy: slope * dy))
        assert scaled(1.0) == slope


@each()
@pytest.mark.parametrize("mass", [np.float32(1e5), np.float32(3e8), np.float64(2e30)])
def test_cancelling_large_integers_keeps_the_digits_of_a_tangent(engine, mass):
    total = interop.primitive(lambda p: p["m"] * p["n"])
    total.frule(lambda d, p: (total(p), d[0]["m"] * p["n"] + p["m"] * d[0]["n"]))
    count, step = engine.array(np.int32(3)), engine.array(mass.dtype.type(0.1))
    _, slope = engine.jvp(lambda m: total({"m": m, "n": count}), engine.array(mass), step)
    assert_close(slope, 0.3, rtol=1e-6)


def _times(x, *, w):
    return x * w


def _broadcast(x, *, w):
    return interop.Spec(np.broadcast_shapes(x.shape, np.shape(w)), x.dtype)


@each(COMPILING)
@pytest.mark.parametrize("w", [np.array([1.0, 2.0]), (1.0, 2.0)], ids=["array", "tuple"])
@pytest.mark.parametrize("options", [{"batched": True}, {"elementwise": True, "out": _broadcast}])
def test_a_batch_is_not_paired_with_a_static_array(engine, options, w):
    f, x = interop.primitive(_times, host=True, **options), np.array([1.0, 3.0])
    assert_close(engine.vmap(lambda x: f(x, w=w))(engine.array(x)), np.outer(x, w))


def _cube_root(a):
    """By bisection, whose derivative is zero."""
    xp = interop.namespace(a)
    low, high = xp.zeros_like(a), 2 * xp.ones_like(a)
    for _ in range(55):
        middle = (low + high) / 2
        low, high = xp.where(middle**3 < a, middle, low), xp.where(middle**3 < a, high, middle)
    return low


def _with_inline_value(kind, value):
    f = interop.primitive(lambda a: value(a))
    if kind == "rrule":
        f.rrule(lambda a: ((y := value(a)), lambda dy: dy / (3 * y * y)))
    else:
        f.frule(lambda t, a: ((y := value(a)), t[0] / (3 * y * y)))
    return f


@each([*FUNCTIONAL, "torch"])
@each_mode
@pytest.mark.parametrize("kind", ["rrule", "frule"])
def test_second_order_of_a_rule_that_computes_its_own_value(engine, mode, kind):
    a = np.array([0.5, 2.0])
    smooth, bisected = (_with_inline_value(kind, f) for f in (lambda a: a ** (1 / 3), _cube_root))
    assert_close(mode(engine, grad(engine, smooth))(engine.array(a)), -2 / 9 * a ** (-5 / 3))
    assert_close(mode(engine, bisected)(engine.array(a)), a ** (-2 / 3) / 3)
    second = mode(engine, grad(engine, bisected))
    if type(engine) is Torch and (kind, mode) == ("rrule", grad):  # It keeps the tracked output.
        assert_close(second(engine.array(a)), -2 / 9 * a ** (-5 / 3))
    else:
        with pytest.raises(RuleError, match="calling <lambda> in the rule"):
            second(engine.array(a))


@pytest.mark.slow
@each(["jax"])
@each_mode
def test_and_compiled(engine, mode):
    slope = grad(engine, _with_inline_value("rrule", _cube_root))
    assert_close(engine.compile(slope)(1.0), 1 / 3)
    assert np.isnan(engine.compile(mode(engine, slope))(1.0))


@each(FUNCTIONAL)
@each_mode
def test_and_where_its_slope_is_only_rounding(engine, mode):
    f = interop.primitive(lambda x: engine.xp.tanh(x))
    f.rrule(lambda x: (engine.xp.tanh(x), lambda dy: dy / engine.xp.cosh(x) ** 2))
    assert_close(mode(engine, grad(engine, f))(engine.array(20.0)), -2 / np.cosh(20) ** 2)


@each(FUNCTIONAL)
@each_mode
def test_and_at_a_kink_of_its_value(engine, mode):
    relu = interop.primitive(lambda x: engine.xp.maximum(x, 0))
    relu.rrule(lambda x: (engine.xp.maximum(x, 0), lambda dy: engine.xp.where(x > 0, dy, 0)))
    second = mode(engine, grad(engine, lambda x: relu(x) + x * x))
    assert_close(second(engine.array(np.array([0.0, 1.0]))), np.full(2, 2.0))


@each(FUNCTIONAL)
@pytest.mark.parametrize("scale", [1e-13, 1e13])
def test_and_in_any_units_beside_another_output(engine, scale):
    def both(a):
        return 1e4 * a, scale * _cube_root(a / scale)

    def rule(a):
        ys = both(a)
        return ys, lambda dy: 1e4 * dy[0] + dy[1] / (3 * (ys[1] / scale) ** 2)

    f = interop.primitive(both)
    f.rrule(rule)
    with pytest.raises(RuleError, match="in the rule"):
        grad(engine, grad(engine, lambda a: f(a)[1]))(engine.array(2 * scale))


@each(FUNCTIONAL)
@each_mode
def test_a_value_that_is_passed_on_is_not_checked_and_one_made_from_it_is(engine, mode):
    runs = []
    fused = interop.primitive(lambda a: (a ** (1 / 3), a ** (-2 / 3) / 3))

    @fused.rrule
    def _(a):
        runs.append(a.shape)
        return (y := fused(a)), lambda d: d[0] * y[1] - d[1] * 2 * y[1] / (3 * a)

    def with_value(value):
        f = interop.primitive(_cube_root)
        f.rrule(lambda a: (value((y := fused(a))[0]), lambda dy: dy * y[1]))
        return mode(engine, grad(engine, f))

    a = np.array([0.5, 2.0])
    assert_close(with_value(lambda y: y)(engine.array(a)), -2 / 9 * a ** (-5 / 3))
    assert len(runs) == 1
    with pytest.raises(RuleError, match="in the rule"):
        with_value(lambda y: _cube_root(y**3))(engine.array(a))


@each(FUNCTIONAL)
@each_mode
@pytest.mark.parametrize("kind", ["rrule", "frule"])
def test_a_rule_that_calls_its_primitive_but_not_for_the_value(engine, mode, kind):
    f = interop.primitive(_cube_root)
    if kind == "rrule":
        f.rrule(lambda a: (_cube_root(a), lambda dy: dy / (3 * f(a) ** 2)))
    else:
        f.frule(lambda t, a: (_cube_root(a), t[0] / (3 * f(a) ** 2)))
    with pytest.raises(RuleError, match="in the rule"):
        mode(engine, grad(engine, lambda a: f(a) ** 2))(engine.array(2.0))


@each(["jax", "autograd"])
@each_mode
def test_a_kink_in_the_code_of_a_smooth_value(engine, mode):
    def softplus(x):
        return xp.where(x > 0, x, 0 * x) + xp.log1p(xp.exp(-xp.abs(x)))

    xp, f = engine.xp, interop.primitive(softplus)
    f.rrule(lambda x: (softplus(x), lambda dy: dy / (1 + xp.exp(-x))))
    second = mode(engine, grad(engine, lambda x: f(x) ** 2))
    assert_close(second(engine.array(1e-20)), 0.5 + np.log(2) / 2)
    with pytest.raises(RuleError, match="in the rule"):
        second(engine.array(0.0))


@each(["jax", "autograd"])
@pytest.mark.parametrize("a", [np.float32([1, 5]), np.float64([1, 100])])
def test_a_steep_element_hides_no_other_derivative_of_the_value(engine, a):
    def value(a):
        return xp.where(a > 2, a**3, _cube_root(a))

    xp, f = engine.xp, interop.primitive(value)
    f.rrule(
        lambda a: ((y := value(a)), lambda dy: dy * xp.where(a > 2, 3 * a * a, 1 / (3 * y * y)))
    )
    with pytest.raises(RuleError, match="in the rule"):
        grad(engine, grad(engine, f))(engine.array(a))
