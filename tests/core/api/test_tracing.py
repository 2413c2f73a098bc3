"""What a trace proves elementwise, and that its program serves for the function on any piece."""

import numpy as np
import pytest

import interop
from engines import assert_close, derivative, each, grad
from interop import trace_elementwise
from interop.rules import special, stable

X = np.linspace(-1, 2, 12).reshape(3, 4)
TARGET = np.random.default_rng(0).random((3, 4)) + 0.5


def _with_a_scratch_array(xp, v, t):
    scratch, y = interop.namespace(v).ones((4,), dtype=v.dtype), 0
    for _ in range(3):
        y = y + (scratch + v) * v
        scratch *= 2
    return y


PROVED = {
    "operators": lambda xp, v, t: 2**v + 1 / (v + 3) - abs(v) * v,
    "functions": lambda xp, v, t: xp.where((v > 0) & (v < t), xp.sin(v), xp.zeros_like(v)),
    "the namespace": lambda xp, v, t: interop.namespace(v).logaddexp(v, t),
    "the shape": lambda xp, v, t: v * v / len(v) if v.shape == X.shape else v,
    "a target, whole too": lambda xp, v, t: (v - t / t.max()) ** 2 * t[0] * t[:, :1],
    "a constant": lambda xp, v, t: v * v * interop.stop_gradient(v),
    "complex numbers": lambda xp, v, t: xp.real(xp.exp(1j * v)),
    "a scratch array": _with_a_scratch_array,
}


def _assert_serves(engine, f):
    """On the last row alone, in value and in derivatives."""
    x = engine.array(X)
    trace = trace_elementwise(f, x) if engine.name != "autograd" else _on_autograd(f, x)
    rest = [a[-1:] if a.ndim == 2 else a for a in trace.arrays[1:]]

    def piece(v):
        return trace.run(v, *rest)

    assert_close(piece(x[-1:]), f(x)[-1:])
    for transform in grad, derivative, lambda engine, f: grad(engine, grad(engine, f)):
        assert_close(transform(engine, piece)(x[-1:]), transform(engine, f)(x)[-1:])


def _on_autograd(f, x):
    from autograd import make_vjp

    traces = []
    make_vjp(lambda boxed: traces.append(trace_elementwise(f, boxed)) or boxed)(x)
    return traces[0]


def _assert_refused(engine, f):
    trace = _on_autograd if engine.name == "autograd" else trace_elementwise
    assert trace(f, engine.array(X)) is None


@each()
@pytest.mark.parametrize("f", PROVED.values(), ids=PROVED)
@pytest.mark.slow
def test_what_is_proved(engine, f):
    target = engine.array(TARGET)
    _assert_serves(engine, lambda v: f(engine.np, v, target))


@pytest.mark.parametrize("f", PROVED.values(), ids=PROVED)
def test_what_is_proved_on_numpy(f):
    trace = trace_elementwise(lambda v: f(np, v, TARGET), X)
    pieces = [a[-1:] if a.ndim == 2 else a for a in trace.arrays]
    assert_close(trace.run(*pieces), f(np, X, TARGET)[-1:])


_reversal = interop.primitive(lambda x: x, elementwise=True)
_reversal.rrule(lambda x: (x, lambda dy: (-dy,)))

REFUSED = {
    "a reduction": lambda xp, v: v - xp.mean(v),
    "a reduction of a constant": lambda xp, v: v - interop.stop_gradient(v).max(),
    "a running sum": lambda xp, v: xp.cumsum(v, 1),
    "an index": lambda xp, v: v * v[0],
    "a product": lambda xp, v: v @ xp.eye(4, dtype=v.dtype),
    "a branch": lambda xp, v: v if (v > 1).any() else -v,
    "another shape": lambda xp, v: v * xp.ones((2, 1, 1)),
    "no array": lambda xp, v: 1.0,
}


@each()
@pytest.mark.parametrize("f", REFUSED.values(), ids=REFUSED)
def test_what_is_refused(engine, f):
    _assert_refused(engine, lambda v: f(engine.np, v))


def _carrying_on(v):
    try:
        return v / np.sum(v)
    except interop.RuleError:
        return v


def _by_type(v):
    return v - v.mean() if isinstance(v, np.ndarray) else v


@pytest.mark.parametrize(
    "f",
    [
        *(lambda v, f=f: f(np, v) for f in REFUSED.values()),
        *(_carrying_on, _by_type, np.sort, np.add.accumulate, lambda v: np.where(v)[0]),
        lambda v: v / np.asarray(v).sum(),
        lambda v: np.add(v, 1, out=np.empty_like(X)),
        lambda v: np.frompyfunc(abs, 1, 1)(v).astype(float),
    ],
)
def test_what_is_refused_on_numpy(f):
    assert trace_elementwise(f, X) is None


@each()
def test_primitives_of_the_library(engine):
    target = engine.array(TARGET)
    _assert_serves(engine, lambda v: stable.xlogy(v, target) * special.iv(1.0, v))
    _assert_refused(engine, lambda v: v - stable.logsumexp(v))


@each()
def test_a_primitive_of_the_users(engine):
    _assert_refused(engine, _reversal)
    _assert_refused(engine, lambda v: _reversal(2 * v) * v)


@each(["torch"])
def test_torch_modules_and_edits_in_place(engine):
    nn = engine.torch.nn
    net = nn.Sequential(nn.GELU(), nn.ReLU(inplace=True), nn.Softplus(), nn.Dropout().eval())

    def f(v):
        y = alias = 2 * v
        y += v
        return net(y) * alias

    _assert_serves(engine, f)
    _assert_refused(engine, nn.ReLU(inplace=True))
    _assert_refused(engine, nn.Dropout())
    _assert_refused(engine, lambda v: v.data * v)
    _assert_refused(engine, lambda v: (2 * v).requires_grad_())
    with engine.torch.inference_mode():
        trace = trace_elementwise(f, engine.array(X))
        assert_close(trace.run(*trace.arrays), f(engine.array(X)))
        _assert_refused(engine, nn.ReLU(inplace=True))
    _assert_refused(engine, nn.RReLU())


@each(["torch"])
@pytest.mark.parametrize("forward", [lambda x: x, lambda x: 2 * x], ids=["same", "new"])
def test_a_custom_function_of_torch(engine, forward):
    torch = engine.torch

    class Normalized(torch.autograd.Function):
        setup_context = staticmethod(lambda ctx, inputs, output: None)
        backward = staticmethod(lambda ctx, dy: dy / dy.norm())

    Normalized.forward = staticmethod(forward)
    _assert_refused(engine, Normalized.apply)
    torch.func.vjp(lambda x: _assert_refused(engine, Normalized.apply) or x, engine.array(X))
    _assert_refused(engine, torch.no_grad(torch.sin))
    _assert_refused(engine, torch.autocast("cpu")(torch.sin))


@each(["jax"])
def test_custom_derivatives_of_jax(engine):
    jax = engine.jax
    _assert_serves(engine, lambda v: jax.nn.softplus(v) * jax.nn.relu(v))

    def with_rule(slope):
        f = jax.custom_jvp(lambda x: 2 * x)
        f.defjvp(lambda xs, ts: (f(*xs), ts[0] * slope(*xs)))
        return f

    _assert_serves(engine, with_rule(lambda x: x / x.size))
    _assert_refused(engine, with_rule(lambda x: x.mean()))


@each(["autograd"])
def test_a_custom_primitive_of_autograd(engine):
    from autograd.extend import defvjp, primitive

    doubled = primitive(lambda x: 2 * x)
    defvjp(doubled, lambda y, x: lambda dy: dy / np.linalg.norm(dy))
    _assert_refused(engine, doubled)
