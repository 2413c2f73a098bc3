"""Arguments, outputs and tangents as users give them."""

import collections
import dataclasses

import numpy as np
import pytest
import scipy.sparse
import scipy.special

import interop
import kinds
from engines import COMPILING, assert_close, derivative, each, each_mode, grad, to_numpy
from interop import Spec, Thunk, ZeroTangent

X = np.array([0.3, 0.7, 1.1])
each_kind = pytest.mark.parametrize("kind", kinds.KINDS)
each_place = pytest.mark.parametrize("host", [False, True], ids=["array", "host"])


def slope(x, w):
    return np.exp(x) * (np.sin(x * w) + w * np.cos(x * w))


@each()
@each_kind
@each_mode
@pytest.mark.parametrize("w", [0.5, 2, np.float32(0.5), np.array(0.5, np.float32)], ids=repr)
def test_float32_stays_float32_beside_a_scalar(engine, kind, mode, w):
    f, x = lambda x: kinds.KINDS[kind](x, w), engine.array(X.astype(np.float32))
    y, dy = to_numpy((engine.adapter.register(kinds.KINDS[kind])(x, w), mode(engine, f)(x)))
    assert y.dtype == dy.dtype == np.float32
    assert_close(dy, slope(X, w), rtol=1e-6)


@each()
@each_kind
@each_mode
@pytest.mark.parametrize("shape", [(), (0,), (2, 0, 3)])
def test_scalar_and_empty_arrays(engine, kind, mode, shape):
    x = np.full(shape, 0.3)
    assert_close(mode(engine, lambda x: kinds.KINDS[kind](x, 0.5))(engine.array(x)), slope(x, 0.5))


@each()
@each_kind
def test_strided_read_only_and_foreign_endian_constants(engine, kind):
    base = np.arange(12.0).reshape(4, 3) / 10
    for w in (base[::-2], np.asfortranarray(base), np.broadcast_to(X, (2, 3)), base.astype(">f8")):
        gradient = grad(engine, lambda x, w=w: kinds.KINDS[kind](x, w))(engine.array(X))
        assert_close(gradient, slope(X, w).sum(0))


@each()
@each_kind
def test_a_real_argument_of_a_complex_function(engine, kind):
    w, dy = np.array([[0.5 + 1j], [1 - 0.2j]]), np.array([[1j, 2, 3], [1, 1 + 1j, 0]])
    pullback = engine.vjp(lambda x: kinds.KINDS[kind](x, w), engine.array(X))[1]
    gradient = to_numpy(pullback(engine.array(dy)))
    assert gradient.dtype == np.float64
    assert_close(gradient, (dy * slope(X, w).conj()).real.sum(0))


@each()
def test_host_code_gets_private_plain_arrays(engine):
    seen = []

    @interop.primitive(host=True)
    def f(x, w, count, *, label):
        seen.extend([x, w, count, label])
        return x * w

    x = engine.array(np.ones((2, 3), np.float32)).T
    assert to_numpy(engine.adapter.register(f)(x, 0.5, count=3, label="a")).dtype == np.float32
    for array in seen[:2]:
        assert type(array) is np.ndarray
        assert array.dtype == np.float32
        assert array.flags.c_contiguous
        assert array.flags.writeable
    assert seen[2:] == [3, "a"]


@each()
@each_place
@each_mode
def test_names_and_defaults(engine, host, mode):
    @interop.primitive(host=host, elementwise=True)
    def f(x, w=2.0, power=2, *, shift=1, unused=None):
        return interop.stop_gradient(w * (x + shift) ** power)

    @f.partials
    def _(y, x, w, power, *, shift):
        return power * y / (x + shift), y / w, None

    x = engine.array(X)
    assert_close(mode(engine, f)(x), 4 * (X + 1))
    assert_close(mode(engine, lambda v: f(power=3, x=v, shift=0))(x), 6 * X**2)
    assert_close(mode(engine, lambda v: f(X, w=v))(x), (X + 1) ** 2)
    with pytest.raises(TypeError, match="missing the argument 'x'"):
        engine.adapter.register(f)(w=x)


@each()
@each_mode
@pytest.mark.parametrize("count", [1, 3])
def test_any_number_of_arguments(engine, mode, count):
    f = interop.primitive(lambda *xs: interop.stop_gradient(sum(xs)))
    f.rrule(lambda *xs: (f(*xs), lambda dy: (dy,) * len(xs)))
    assert_close(mode(engine, lambda x: f(*[x] * count))(engine.array(X)), np.full(3, count * 1.0))


Pair = collections.namedtuple("Pair", "left right")


@dataclasses.dataclass(frozen=True)
class Scaled:
    values: object
    times: int

    def __post_init__(self):
        assert self.times > 0


def _trees(host):
    @interop.primitive(host=host, out=lambda pair: Scaled(Pair(pair.left.values, pair.right), 2))
    def f(pair):
        y = pair.left.values * pair.left.times * pair.right
        return Scaled(interop.stop_gradient(Pair(y, pair.right**2)), 2)

    @f.rrule
    def _(pair):
        (left, right), times = pair, pair.left.times

        def pullback(dy):
            first, second = dy.values
            to_right = Thunk(lambda: first * times * left.values + 2 * right * second)
            return (Thunk(lambda: Pair({"values": first * times * right}, to_right)),)

        return f(pair), pullback

    def loss(x):
        y = f(Pair(Scaled(x, 3), x + 1))
        return y.times * y.values.left + y.values.right

    return loss, 6 * (2 * X + 1) + 2 * (X + 1)


@each()
@each_place
def test_dataclasses_and_namedtuples_in_and_out(engine, host):
    loss, expected = _trees(host)
    assert_close(grad(engine, loss)(engine.array(X)), expected)
    if not host:
        assert_close(derivative(engine, loss)(engine.array(X)), expected)
    if engine.name in COMPILING:
        assert_close(engine.compiled_grad(loss)(engine.array(X)), expected)
        assert_close(engine.vmap(grad(engine, loss))(engine.array(X)), expected)


@interop.primitive(host=True, out=lambda matrix, x, **_: Spec(matrix.shape[:1], x.dtype))
def matvec(matrix, x, *, options=None):
    return matrix @ x * (options or {"scale": [1]})["scale"][0]


@matvec.rrule
def _(matrix, x, *, options):
    return matvec(matrix, x, options=options), lambda dy: (
        None,
        matvec(matrix.T, dy, options=options),
    )


@each()
def test_static_arguments_that_cannot_be_hashed(engine):
    dense = np.arange(6.0).reshape(2, 3)
    one, other = scipy.sparse.csr_array(dense), scipy.sparse.csr_array(dense + 1)

    def f(x):
        return matvec(one, x) + matvec(other, x, options={"scale": [2]})

    expected = (3 * dense + 2).sum(0)
    assert_close(grad(engine, f)(engine.array(X)), expected)
    if engine.name in COMPILING:
        assert_close(engine.compiled_grad(f)(engine.array(X)), expected)
    one.data *= 2
    assert_close(grad(engine, f)(engine.array(X)), expected + dense.sum(0))


@each()
@each_place
def test_thunks_are_forced_once_and_only_when_needed(engine, host):
    forced = []
    f = interop.primitive(lambda x, w: x * w, host=host)

    @f.rrule
    def _(x, w):
        def pullback(dy):
            shared = Thunk(lambda: forced.append("shared") or dy)
            to_x = Thunk(lambda: forced.append("x") or interop.unthunk(shared) * w)
            return to_x, Thunk(lambda: forced.append("w") or interop.unthunk(shared) * x)

        return f(x, w), pullback

    x = engine.array(X)
    assert_close(grad(engine, lambda v: f(v, 2 * x))(x), 2 * X)
    assert forced == ["x", "shared"]
    assert_close(grad(engine, lambda v: f(v, v))(x), 2 * X)
    assert forced[2:] == ["x", "shared", "w"]


@each()
@each_place
@pytest.mark.parametrize("lazy", [False, True])
def test_absent_tangents(engine, host, lazy):
    seen = []
    f = interop.primitive(lambda x, w: (x * w, x + w), host=host)

    @f.frule(lazy=lazy)
    def _(tangents, x, w):
        seen.append(tangents[1])
        return f(x, w), (tangents[0] * w, ZeroTangent)

    @f.rrule(lazy=lazy)
    def _(x, w):
        return f(x, w), lambda dy: (seen.append(dy[1]) or dy[0] * w, ZeroTangent)

    x = engine.array(X)
    for mode in (grad, derivative):
        assert_close(mode(engine, lambda v: f(v, X)[0])(x), X)
    assert len(seen) == 2
    for absent in seen:
        assert absent is ZeroTangent if lazy else np.array_equal(to_numpy(absent), np.zeros(3))
    assert_close(grad(engine, lambda w: f(X, w)[0] + w)(x), np.ones(3))


@each()
@each_place
@each_mode
def test_outputs_that_are_constants(engine, host, mode):
    floor = interop.primitive(lambda x: x // 1 + x, host=host, differentiable=False)
    assert_close(mode(engine, lambda x: x * floor(x))(engine.array(X)), X // 1 + X)


@each()
@each_mode
def test_an_identity_with_its_own_rule(engine, mode):
    flip = interop.primitive(lambda x: (x, x))
    flip.rrule(lambda x: (flip(x), lambda dy: 2 * dy[1] - dy[0]))
    f = lambda x: (lambda a, b: 3 * a + b + x)(*flip(x))  # noqa: E731
    assert_close(mode(engine, f)(engine.array(X)), np.zeros(3))


@each()
def test_ufuncs_with_two_outputs_lists_and_integers(engine):
    sici = interop.primitive(scipy.special.sici)
    sici.partials(host=False)(lambda y, x: ((xp := interop.namespace(x)).sin(x) / x, xp.cos(x) / x))
    f = lambda x: sici(x)[0] + 2 * sici(x)[1]  # noqa: E731
    gradients = [grad(engine, f)] + ([engine.compiled_grad(f)] if engine.name in COMPILING else [])
    for gradient in gradients:
        assert_close(gradient(engine.array(X)), (np.sin(X) + 2 * np.cos(X)) / X)
    jv = engine.adapter.register(interop.primitive(scipy.special.jv))
    for order in ([0, 1, 2], np.arange(3), (0.0, 1.0, 2.0)):
        assert_close(jv(order, X), scipy.special.jv(np.arange(3), X))


@each()
@each_mode
def test_a_float_that_is_declared_static(engine, mode):
    @interop.primitive(static="order")
    def f(x, order=2.0):
        return interop.stop_gradient(x if order == np.inf else x**order)

    f.partials(lambda y, x, order: (1.0 if order == np.inf else order * y / x, None))
    x = engine.array(X)
    assert_close(mode(engine, lambda x: f(x) + f(x, np.inf))(x), 2 * X + 1)
    if engine.name in COMPILING:
        assert_close(engine.compiled_grad(lambda x: f(x, order=3.0))(x), 3 * X**2)
    with pytest.raises(interop.RuleError, match="'order' of f is static"):
        mode(engine, lambda order: f(X, order))(x[0])
