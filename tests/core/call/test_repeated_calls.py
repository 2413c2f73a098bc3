"""Nothing that one call of a primitive decides may mislead the next."""

import gc
import weakref

import numpy as np
import pytest

import interop
from engines import assert_close, derivative, each, each_mode, grad
from interop import NoDerivativeError, RuleError, Thunk, ZeroTangent
from interop._base.backend import NUMPY
from interop._call.repeating import agree

X = np.array([0.3, 0.7, 1.1])
each_place = pytest.mark.parametrize("host", [False, True], ids=["array", "host"])


def warmed(engine, fn, rule, host=False, arity=1, **options):
    f = interop.primitive(fn, host=host, **options)
    f.rrule(rule)
    grad(engine, lambda x: f(*[x] * arity))(engine.array(X))
    return f


def cube(engine, host=False):
    return warmed(engine, lambda x: x**3, lambda x: (x**3, lambda dy: dy * 3 * x.conj() ** 2), host)


def product(engine, host=False, second=lambda dy, x: dy * x):
    def rule(x, w):
        return x * w, lambda dy: (Thunk(lambda: dy * w), Thunk(lambda: second(dy, x)))

    return warmed(engine, lambda x, w: x * w, rule, host, arity=2)


@each()
@each_place
@pytest.mark.parametrize(
    "x",
    [X, X.astype(np.float32), X + 0.5j, X[:0], np.array(0.4), np.linspace(0, 1, 3000)],
    ids=["same", "float32", "complex", "empty", "0-d", "large"],
)
def test_other_arrays(engine, host, x):
    result = grad(engine, cube(engine, host))(engine.array(x))
    assert_close(result, 3 * x.conj() ** 2, rtol=8 * np.finfo(x.dtype).eps)
    assert str(result.dtype).endswith(x.dtype.name)


@each()
def test_other_modes_and_orders(engine):
    f, x = cube(engine), engine.array(X)
    assert_close(derivative(engine, f)(x), 3 * X**2)
    assert_close(grad(engine, grad(engine, f))(x), 6 * X)
    assert_close(derivative(engine, grad(engine, f))(x), 6 * X)
    assert_close(grad(engine, derivative(engine, f))(x), 6 * X)


@each()
@each_place
def test_broadcasting_and_constants(engine, host):
    f, w = product(engine, host), np.arange(6.0).reshape(2, 3)
    assert_close(grad(engine, lambda x: f(x, engine.array(w)))(engine.array(X)), w.sum(0))
    assert_close(grad(engine, lambda w: f(engine.array(X), w))(engine.array(w)), [X, X] * w**0)
    assert_close(grad(engine, lambda x: f(x, 2))(engine.array(X)), np.full(3, 2.0))


@each()
def test_arguments_from_two_differentiations(engine):
    f = product(engine)

    def inner(w):
        return grad(engine, lambda x: f(x, w) * x)(engine.array(X))

    assert_close(grad(engine, inner)(engine.array(X)), 2 * X)


@each()
@each_place
def test_a_zero_and_a_missing_derivative(engine, host):
    entry = [ZeroTangent]
    f, x = product(engine, host, lambda dy, x: entry[0]), engine.array(X)
    assert_close(grad(engine, lambda w: f(x, w) + w)(x), np.ones(3))
    entry[0] = None
    with pytest.raises(NoDerivativeError, match="'w'"):
        grad(engine, lambda w: f(x, w))(x)


@each()
@each_place
@pytest.mark.parametrize("out", [None, lambda x: x if len(x) == 3 else (x, x)], ids=["", "out"])
def test_an_output_whose_tree_depends_on_the_shape(engine, host, out):
    def rule(x):
        if x.shape[0] == 3:
            return 2 * x, lambda dy: 2 * dy
        return (2 * x, 3 * x), lambda dy: 2 * dy[0] + 3 * dy[1]

    f = warmed(engine, lambda x: rule(x)[0], rule, host, out=out)
    assert_close(grad(engine, lambda x: f(x)[1])(engine.array(X[:2])), np.full(2, 3.0))
    assert_close(grad(engine, f)(engine.array(X)), np.full(3, 2.0))


@each()
@each_mode
def test_a_captured_parameter(engine, mode):
    held = [2.0]
    f = warmed(engine, lambda x: x * held[0], lambda x: (x * held[0], lambda dy: dy * held[0]))

    def loss(x):
        held[0] = x
        return f(x)

    with pytest.raises(RuleError, match="not among its arguments"):
        mode(engine, loss)(engine.array(X))


@each(["torch", "autograd"])
@each_place
@pytest.mark.parametrize("edited", ["input", "output"])
def test_an_edit_before_the_backward_pass(engine, host, edited):
    def rule(x, w):
        y = x * w
        return y, lambda dy: (dy * y / x, dy * y / w)

    f, w = warmed(engine, lambda x, w: x * w, rule, host, arity=2), engine.array(X)
    constant = 2 * w
    y, pullback = engine.vjp(lambda w: f(constant, w), w)
    target = constant if edited == "input" else y
    (target.detach() if engine.name == "torch" else target)[:] = 7.0
    if engine.name == "torch" and not (host and edited == "output"):
        with pytest.raises(RuntimeError, match="inplace"):
            pullback(engine.array(np.ones(3)))
    else:
        assert_close(pullback(engine.array(np.ones(3))), 2 * X)


@each()
def test_a_new_rule_an_opt_out_and_a_record(engine):
    f, x = cube(engine), engine.array(X)
    with interop.record() as ran:
        grad(engine, f)(x)
    assert len(ran) == 1
    f.rrule(lambda x: (x**3, lambda dy: 5 * dy))
    for _ in range(2):
        assert_close(grad(engine, f)(x), np.full(3, 5.0))
    with interop.opt_out(f):
        assert_close(grad(engine, f)(x), 3 * X**2)


@each(["torch"])
def test_a_host_closure_lives_as_long_as_saved_tensors_do(engine):
    runs = []

    class Factor:
        value = 2.0

    def rule(x):
        factor = Factor()
        runs.append(weakref.ref(factor))
        return 2 * x, lambda dy: factor.value * dy

    f = warmed(engine, lambda x: 2 * x, rule, host=True)
    x = engine.array(X).requires_grad_()
    y = f(x).sum()
    y.backward(retain_graph=True)
    assert runs[-1]() is not None
    y.backward()
    gc.collect()
    assert (len(runs), runs[-1]()) == (2, None)
    assert_close(x.grad, np.full(3, 4.0))


@each(["torch", "autograd"])
@pytest.mark.parametrize("size", [1, 100_000])
def test_an_edit_of_the_output_that_host_partials_read(engine, size):
    f = interop.primitive(np.exp)
    f.partials(lambda y, x: y)
    for _ in range(2):
        y, pullback = engine.vjp(f, engine.array(np.zeros(size)))
        (y.detach() if engine.name == "torch" else y)[:] += 5
        assert_close(pullback(engine.array(np.ones(size))), np.ones(size))


@each()
def test_one_array_for_two_keywords_says_nothing_of_their_order(engine):
    subtract = interop.primitive(lambda a, b: a - b)
    subtract.rrule(lambda a, b: (a - b, lambda dy: (dy, -dy)))

    def total(x):
        return subtract(b=x, a=x) + subtract(b=x, a=x) + subtract(b=3 * x, a=x)

    assert_close(grad(engine, total)(engine.array(X)), np.full(3, -2.0))


@each(["torch"])
def test_equal_keys_of_two_types_are_two_kinds_of_call(engine):
    f, x = interop.primitive(lambda x, *, names: x * len(repr(*names))), engine.array(X)
    for key, length in [(1, 1), (1, 1), (True, 4)]:
        assert_close(f(x, names={key: None}), length * X)


@pytest.mark.parametrize("accuracy", [0.0, 1e-9, 1e-6])
def test_a_fine_accuracy_allows_a_second_run_no_more_than_rounding(accuracy):
    first = np.float32([1, 0])
    assert agree(NUMPY, [first], [first + np.float32(1e-6)], accuracy)
    assert not agree(NUMPY, [first], [first + np.float32(1e-4)], accuracy)
