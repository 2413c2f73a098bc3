"""`interop.closure` makes arguments of the arrays that a function has captured."""

import functools

import numpy as np
import pytest

import interop
from engines import COMPILING, MODES, assert_close, each, grad

X = np.array([0.3, 0.7, 1.1])


@interop.primitive
def call(fn, x):
    return interop.stop_gradient(fn(x))


@call.rrule
def _(fn, x):
    return interop.rrule_via_ad(lambda fn, x: fn(x), fn, x)


class Layer:
    def __init__(self, w):
        self.params = {"w": [w]}
        self.me = self

    def __call__(self, x):
        return x * self.params["w"][0] ** 2


def _scale(x, *, w):
    return x * w**2


def _through_a_global(w):
    scope = {"w": w}
    exec("def square(): return w**2\ndef fn(x): return x * square()", scope)
    return scope["fn"]


CAPTURES = {
    "cell": lambda w: lambda x: x * w**2,
    "default": lambda w: lambda x, w=w: x * w**2,
    "partial": lambda w: functools.partial(_scale, w=w),
    "object": Layer,
    "method": lambda w: Layer(w).__call__,
    "global": _through_a_global,
}


@each()
@pytest.mark.parametrize("capture", CAPTURES.values(), ids=CAPTURES)
def test_captured_arrays_get_their_derivatives(engine, capture):
    f, w = lambda w: call(interop.closure(capture(w)), w + 1), engine.array(X)
    for inner in MODES.values():
        assert_close(inner(engine, f)(w), 3 * X**2 + 2 * X)
        assert_close(grad(engine, inner(engine, f))(w), 6 * X + 2)
    if engine.name in COMPILING:
        assert_close(engine.vmap(grad(engine, f))(w), 3 * X**2 + 2 * X)
    if engine.name == "jax":
        assert_close(grad(engine, engine.compile(f))(w), 3 * X**2 + 2 * X)


@each([name for name in COMPILING if name == "torch"])
def test_the_parameters_of_a_torch_module(engine):
    torch = engine.torch
    net, x = torch.nn.Sequential(torch.nn.Linear(3, 2), torch.nn.Tanh()).double(), engine.array(X)
    ys = call(interop.closure(net), x), net(x)
    assert_close(*(torch.autograd.grad(y.sum(), list(net.parameters())) for y in ys))


def test_variables_are_fixed_and_state_is_shared():
    calls, scope = 0, {}

    def counting(x):
        nonlocal calls
        calls += 1
        return x * k

    exec("def power(x): return x**k\ndef fn(x): return power(x)", scope)
    functions = []
    for k in (2, 3):
        scope["k"] = k
        functions += [interop.closure(counting), interop.closure(scope["fn"])]
    assert [fn(5) for fn in functions] == [10, 25, 15, 125]
    assert calls == 2
    layer = Layer(2.0)
    assert interop.closure(layer) is layer
    assert interop.closure(np.sin) is np.sin


@each()
@pytest.mark.parametrize("with_array", [False, True])
def test_a_captured_object_that_a_loop_edits(engine, with_array):
    late = interop.primitive(lambda fn, x: interop.stop_gradient(fn(x)))
    late.rrule(lambda fn, x: (late(fn, x), lambda dy: call.rules[0].fn(fn, x)[1](dy)))

    def total(x):
        options, result, w = {}, 0, x if with_array else 1.0
        for options["k"] in (1.0, 10.0):
            result = result + late(interop.closure(lambda v: v * w * options["k"]), x)
        return result

    assert_close(grad(engine, total)(engine.array(X)), 22 * X if with_array else 11 * X**0)


@each()
def test_what_a_function_writes_to_itself_is_kept(engine):
    class Counting(Layer):
        calls = 0

        def __call__(self, x):
            self.calls += 1
            self.sizes.append(len(x))
            return super().__call__(x)

    def loss(w):
        layer.params["w"][0], layer.calls = w, 0
        return call(fn := interop.closure(layer), w) + call(fn, w)

    layer = Counting(None)
    layer.sizes = []
    assert_close(grad(engine, loss)(engine.array(X)), 6 * X**2)
    assert layer.calls == len(layer.sizes) > 1


@each(["torch"])
def test_deep_modules_with_buffers(engine):
    torch = engine.torch
    net = torch.nn.Sequential(torch.nn.Linear(1, 1), torch.nn.BatchNorm1d(1)).double().eval()
    for _ in range(100):
        net = torch.nn.Sequential(net)
    x = engine.array(X[:, None])
    ys = call(interop.closure(net), x), net(x)
    assert_close(*(torch.autograd.grad(y.sum(), list(net.parameters())) for y in ys))
