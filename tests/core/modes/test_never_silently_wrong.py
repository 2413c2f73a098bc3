"""Faults that hand-written glue is known for. Each gets the right value or an error."""

import numpy as np
import pytest
import scipy.linalg.blas
import scipy.special

import interop
import kinds
from engines import COMPILING, MODES, assert_close, derivative, each, each_mode, grad
from interop import NoDerivativeError, RuleError, Thunk, ZeroTangent

X = np.array([0.3, 0.7, 1.1])
each_pair = pytest.mark.parametrize(
    ("outer", "inner"),
    [pytest.param(MODES[a], MODES[b], id=f"{a}-{b}") for a in MODES for b in MODES],
)


def stopped(fn):
    return interop.primitive(lambda x: interop.stop_gradient(fn(interop.namespace(x), x)))


class Slotted:
    __slots__ = ("slope",)


class Instance:
    def __init__(self, slope):
        self.slope = slope

    def __call__(self, dy):
        return dy * self.slope


def _in_slots(slope):
    holder = Slotted()
    holder.slope = slope
    return lambda dy: dy * holder.slope


def _recursive(slope):
    def pullback(dy, turns=2):
        return pullback(dy, turns - 1) if turns else dy * slope

    return pullback


def _in_thunk(slope):
    thunk = Thunk(lambda: slope)
    return lambda dy: dy * interop.unthunk(thunk)


def _in_local_class(slope):
    class Pullback:
        def __call__(self, dy):
            return dy * slope

    return Pullback()


KEEPERS = {
    "local class": _in_local_class,
    "cell": lambda slope: lambda dy: dy * slope,
    "default": lambda slope: lambda dy, slope=slope: dy * slope,
    "dict": lambda slope: (lambda saved: lambda dy: dy * saved["s"][0])({"s": [slope]}),
    "instance": Instance,
    "method": lambda slope: Instance(slope).__call__,
    "builtin method": lambda slope: (lambda times: lambda dy: times(dy))(slope.__mul__),
    "slots": _in_slots,
    "recursive": _recursive,
    "thunk": _in_thunk,
}


@each()
@pytest.mark.parametrize("keeper", KEEPERS)
def test_a_saved_intermediate_at_second_order(engine, keeper):
    sin = stopped(lambda xp, x: xp.sin(x))
    sin.rrule(lambda x: (sin(x), KEEPERS[keeper](interop.namespace(x).cos(x))))
    x = engine.array(X)
    assert_close(grad(engine, sin)(x), np.cos(X))
    for outer in (grad, derivative):
        assert_close(outer(engine, grad(engine, sin))(x), -np.sin(X))
    if engine.name in COMPILING:
        assert_close(engine.compiled_grad(sin)(x), np.cos(X))
        assert_close(engine.vmap(grad(engine, sin))(x), np.cos(X))
        assert_close(
            grad(engine, engine.vmap(engine.compile(sin) if engine.name == "jax" else sin))(x),
            np.cos(X),
        )


@each()
@each_mode
@pytest.mark.parametrize(
    "escape",
    [float, lambda x: x.item(), lambda x: float(np.asarray(x)), scipy.special.cbrt],
    ids=["float", "item", "asarray", "ufunc"],
)
def test_a_closure_over_a_python_number(engine, mode, escape):
    power = 1 / 3 if escape is scipy.special.cbrt else 1
    f = stopped(lambda xp, x: x ** (power + 1) / (power + 1))

    @f.rrule
    def _(x):
        slope = escape(x)
        return f(x), lambda dy: dy * float(slope)

    x = engine.array(0.7)
    assert_close(grad(engine, f)(x), 0.7**power)
    with pytest.raises((RuleError, AttributeError), match=r"'x'.*host=True|no attribute 'item'"):
        mode(engine, grad(engine, f))(x)


@each(["torch", "torch.func"])
@pytest.mark.parametrize(
    ("copy", "outer"),
    [
        ("x.new_tensor([x])[0]", grad),
        ("torch.tensor(data=[x], dtype=x.dtype)[0]", grad),
        ("x.detach().cpu().item()", grad),
        ("(2 * x.detach()).reshape(1)[0].item() / 2", grad),
        ("float(x.data)", derivative),
        # In reverse mode torch refuses these itself.
        ("x.new_full((), x)", derivative),
        ("torch.add(0 * x, 1 + 0 * x, alpha=x)", derivative),
    ],
)
def test_other_ways_out_of_torch(engine, copy, outer):
    f = stopped(lambda xp, x: x * x / 2)
    f.partials(lambda y, x: eval(copy, {"torch": engine.torch, "x": x, "__name__": __name__}))
    x = engine.array(0.7)
    assert_close(grad(engine, f)(x), 0.7)
    with pytest.raises(RuleError, match=r"'x'.*host=True"):
        outer(engine, grad(engine, f))(x)


@each(["torch"])
def test_a_constant_may_leave_torch(engine):
    def scaled(x, constant):
        unit = constant(x).item()
        return unit * (x / unit)

    f, x = stopped(lambda xp, x: x * x / 2), engine.array(0.7)
    f.partials(lambda y, x: scaled(x, interop.stop_gradient))
    assert_close(grad(engine, grad(engine, f))(x), 1.0)
    h = interop.primitive(lambda x, c: c * x * x / 2)
    h.partials(lambda y, x, c: (engine.torch.full_like(x, c) * x, None))
    assert_close(engine.torch.func.hessian(lambda x: h(x, 3.0))(x), 3.0)
    g = stopped(lambda xp, x: x)
    g.rrule(lambda x: interop.rrule_via_ad(lambda x: scaled(x, engine.torch.detach), x))
    assert_close(grad(engine, g)(x), 1.0)


@each()
@each_pair
def test_a_first_order_rule_beside_another_term(engine, outer, inner):
    loss = lambda x: kinds.host_only(x, 0.8) + x**3  # noqa: E731
    with pytest.raises(interop.UnsupportedError, match=r"host_only .* first order.*host=False"):
        outer(engine, inner(engine, loss))(engine.array(X))


@each()
@pytest.mark.parametrize("kind", ["rrule", "frule", "partials", "host_both"])
def test_jvp_of_jvp(engine, kind):
    twice = derivative(engine, derivative(engine, lambda x: kinds.KINDS[kind](x, 1.0)))
    assert_close(twice(engine.array(X)), 2 * np.exp(X) * np.cos(X))


def _scaling(w, host=False):
    f = interop.primitive(lambda x: x * w, host=host, elementwise=True)
    f.rrule(lambda x: (f(x), lambda dy: dy * w))
    f.frule(lambda ts, x: (f(x), ts[0] * w))
    return f


@each()
@each_mode
@pytest.mark.parametrize("host", [False, True])
def test_a_captured_parameter(engine, mode, host):
    with pytest.raises(RuleError, match="argument"):
        mode(engine, lambda w: _scaling(w, host)(w + 1))(engine.array(X))


@each()
@each_mode
def test_a_captured_parameter_beside_constants_has_its_gradient(engine, mode):
    x = engine.array(X)
    assert_close(mode(engine, lambda w: _scaling(w)(x))(2 * x), X)


@each()
@each_pair
def test_a_parameter_captured_from_an_outer_derivative(engine, outer, inner):
    x = engine.array(X)
    mixed = outer(engine, lambda w: inner(engine, lambda x: _scaling(w)(x) ** 2)(x))
    if engine.name == "torch":
        with pytest.raises(RuleError, match="Pass it as a positional argument"):
            mixed(2 * x)
    else:
        assert_close(mixed(2 * x), 8 * X**2)


@each(COMPILING)
def test_a_captured_parameter_when_compiled(engine):
    @interop.primitive
    def f(x, fn):
        return fn(x)

    f.rrule(lambda x, fn: (f(x, fn), lambda dy: (fn(dy), None)))
    for run in (engine.compiled_grad, lambda fn: grad(engine, engine.compile(fn))):
        with pytest.raises(Exception, match=r"no derivative|positional argument|constant"):
            run(lambda w: f(w + 1, lambda x: x * w))(engine.array(X))


@each()
@each_mode
@pytest.mark.parametrize("host", [False, True])
def test_none_for_a_tracked_argument(engine, mode, host):
    f = interop.primitive(lambda x, w: x * w, host=host, elementwise=True)
    f.partials(lambda y, x, w: (w, None))
    x, w = engine.array((X, 2 * X))
    assert_close(mode(engine, lambda x: f(x, w))(x), 2 * X)
    with pytest.raises(NoDerivativeError, match=r"'w'.*None.*ZeroTangent"):
        mode(engine, lambda w: f(x, w))(w)


@each()
@each_mode
@pytest.mark.parametrize("host", [False, True])
def test_arrays_inside_a_dict_beside_integers(engine, mode, host):
    @interop.primitive(host=host)
    def f(p, index, power):
        y = interop.stop_gradient(p["x"][index] ** power * p["w"][0])
        return {"y": y, "index": index + 1}

    def slopes(p, index, power):
        x = p["x"][index]
        return power * x ** (power - 1) * p["w"][0], x**power

    @f.frule
    def _(tangents, p, index, power):
        dp, (in_x, in_w) = tangents[0], slopes(p, index, power)
        return f(p, index, power), {"y": in_x * dp["x"][index] + in_w * dp["w"][0]}

    @f.rrule
    def _(p, index, power):
        in_x, in_w = slopes(p, index, power)
        # The index reverses, and so undoes itself.
        pullback = lambda dy: ({"w": [dy["y"] * in_w], "x": (dy["y"] * in_x)[index]}, None, None)  # noqa: E731
        return f(p, index, power), pullback

    index = engine.array(np.array([2, 1, 0]))

    def loss(x):
        result = f({"x": x, "w": [x[0]]}, index, 3)
        return (result["y"] * result["index"]).sum()

    weights = np.array([1, 2, 3])
    expected = 3 * weights * X**2 * X[0] + np.array([(weights * X**3).sum(), 0, 0])
    assert_close(mode(engine, loss)(engine.array(X)), expected if mode is grad else expected.sum())


@each()
@pytest.mark.parametrize("size", [3, 3000, pytest.param(1_100_000, marks=pytest.mark.slow)])
@pytest.mark.parametrize("kind", ["rrule", "frule", "partials", "host_only", "opaque"])
@pytest.mark.parametrize("edited", ["constant", "input", "output"])
def test_an_edit_after_the_forward_pass(engine, edited, kind, size):
    f = kinds.KINDS.get(kind)
    if f is None:
        f = interop.primitive(kinds.rrule.fn)

        @f.rrule
        def _(x, w):
            xp, held = interop.namespace(x), Slotted()
            held.slope = x, w, (y := f(x, w))

            def pullback(dy):
                x, w, y = held.slope
                return dy * (y + w * xp.exp(x) * xp.cos(x * w)), None

            return y, pullback

    x0, w = np.linspace(0, 1, size), np.full(size, 0.8)
    expected = np.exp(x0) * (np.sin(0.8 * x0) + 0.8 * np.cos(0.8 * x0))
    # JAX's own arrays cannot be edited, but the NumPy arrays that it is given can.
    x = engine.array(x0)
    if engine.name == "torch":
        y = f(x.requires_grad_(), w)
        pullback = lambda dy: engine.torch.autograd.grad(y, x, dy)[0]  # noqa: E731
    else:
        y, pullback = engine.vjp(lambda x: f(x, w), x)
    target = {"constant": w, "input": x, "output": y}[edited]
    target = target.detach() if hasattr(target, "detach") else target
    target *= 3
    is_kept = edited != "output" or kind not in ("frule", "host_only")
    is_copied = {"torch": edited == "constant", "jax": True, "autograd": size < 2**20}[engine.name]
    if is_kept and not is_copied:
        with pytest.raises((RuntimeError, RuleError), match="modified by an inplace operation"):
            pullback(engine.array(np.ones(size)))
    else:
        assert_close(pullback(engine.array(np.ones(size))), expected)


def _double_in_place(x):
    """As SciPy's overwrite_a does, this ignores the read-only flag."""
    return scipy.linalg.blas.dscal(2.0, x)


@each()
def test_host_code_that_overwrites_its_input(engine):
    f = interop.primitive(lambda x: _double_in_place(x) ** 2, host=True, elementwise=True)
    f.partials(lambda y, x: 8 * x)
    g, x = engine.adapter.register(f), engine.array(X)
    assert_close((g(x), grad(engine, g)(x), x), (4 * X**2, 8 * X, X))
    f.rrule(lambda x: (f(x), lambda dy: 8 * x * dy))
    with pytest.raises(RuleError, match="overwrote argument 'x'"):
        grad(engine, g)(x)
    assert_close(x, X)


@each()
@pytest.mark.filterwarnings("ignore:divide by zero")
@pytest.mark.parametrize("kind", ["partials", "lazy"])
@pytest.mark.parametrize("host", [False, True])
def test_an_unused_output_whose_derivative_is_infinite(engine, kind, host):
    @interop.primitive(host=host, elementwise=True, out=lambda x: (x, x))
    def f(x):
        return interop.stop_gradient((3 * x, x**0.5))

    if kind == "partials":
        f.partials(lambda y, x: (3.0, 0.5 / y[1]))
    else:

        @f.rrule(lazy=True)
        def _(x):
            y = f(x)

            def pullback(dy):
                slopes = zip(dy, (3.0, 0.5 / y[1]))
                return sum(d * slope for d, slope in slopes if d is not ZeroTangent)

            return y, pullback

    first, x = lambda x: f(x)[0], engine.array(np.zeros(2))
    assert_close(grad(engine, first)(x), np.full(2, 3.0))
    if engine.name in COMPILING:
        assert_close(engine.compiled_grad(first)(x), np.full(2, 3.0))
        assert_close(grad(engine, engine.compile(first))(x), np.full(2, 3.0))
        assert_close(engine.vmap(grad(engine, first))(x), np.full(2, 3.0))


@each()
@pytest.mark.parametrize("kind", ["rrule", "host_only"])
@pytest.mark.parametrize("compiled", [False, True])
def test_two_forward_passes_before_either_backward(engine, kind, compiled):
    primitive = kinds.KINDS[kind]
    f = lambda x: primitive(x, 1.0)  # noqa: E731
    f = engine.compile(f) if compiled and engine.name in COMPILING else f
    pullbacks = [engine.vjp(f, engine.array(x))[1] for x in (X, 2 * X)]
    for pullback, x in zip(pullbacks, (X, 2 * X)):
        assert_close(pullback(engine.array(np.ones(3))), np.exp(x) * (np.sin(x) + np.cos(x)))


@each()
def test_a_host_function_that_reuses_its_output_buffer(engine):
    buffer = np.empty(3)
    f = interop.primitive(lambda x: np.exp(x, out=buffer), host=True, elementwise=True)
    f.partials(host=False)(lambda y, x: y)
    assert_close(
        grad(engine, lambda x: f(x) + f(2 * x))(engine.array(X)), np.exp(X) + 2 * np.exp(2 * X)
    )


@each()
def test_a_pullback_that_masks_zeros_still_gives_forward_mode(engine):
    sin = stopped(lambda xp, x: xp.sin(x))

    @sin.rrule
    def _(x):
        xp = interop.namespace(x)
        return sin(x), lambda dy: xp.where(dy == 0, xp.zeros_like(x), dy * xp.cos(x))

    assert_close(derivative(engine, sin)(engine.array(X)), np.cos(X))


@each()
@each_mode
def test_a_tracked_keyword_argument(engine, mode):
    f = interop.primitive(lambda x, *, scale: x * scale)
    f.partials(lambda y, x, *, scale: scale)
    x = engine.array(X)
    assert_close(mode(engine, lambda v: f(v, scale=2 * x))(x), 2 * X)
    with pytest.raises(NoDerivativeError, match=r"'scale'.*positional"):
        mode(engine, lambda v: f(x, scale=v))(x)


@each()
def test_an_frule_that_needs_its_own_transpose(engine):
    double = stopped(lambda xp, x: 2 * x)
    double.frule(lambda ts, x: (double(x), double(ts[0])))
    assert_close(derivative(engine, double)(engine.array(X)), np.full(3, 2.0))
    with pytest.raises(RuleError, match=r"\.rrule too"):
        grad(engine, double)(engine.array(X))
    double.rrule(lambda x: (double(x), double))
    assert_close(grad(engine, double)(engine.array(X)), np.full(3, 2.0))
