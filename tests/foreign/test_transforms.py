"""A foreign function under each transform, against the caller's own derivative of its formula."""

import itertools
import pickle

import numpy as np
import pytest

import interop
from engines import FUNCTIONAL, NAMES, assert_close, derivative, each_mode, grad, to_numpy
from foreign.directions import crossed, each_compiled, each_direction, native
from interop_conformance import check

X = np.array([0.3, -0.7, 1.1])
Z = X + 1j * X[::-1]
W = np.array([[0.5, -0.2, 0.1], [0.3, 0.4, -0.6]])
ROWS = np.stack([X, 2 * X, -X, X + 1])


def wave(xp, x):
    """Complex input makes it neither real nor holomorphic."""
    return xp.sin(x) * xp.sum(x * xp.conj(x))


def layer(xp, w, x):
    return xp.tanh(w @ x)


@each_direction(callers=sorted({*NAMES, *FUNCTIONAL}))
@pytest.mark.parametrize("x", [X, Z], ids=["real", "complex"])
@each_mode
def test_first_order(source, engine, x, mode):
    ours, plain, x = crossed(source, wave), native(engine, wave), engine.array(x)
    assert_close((ours(x), mode(engine, ours)(x)), (plain(x), mode(engine, plain)(x)))


@pytest.mark.slow
@each_direction()
@pytest.mark.parametrize("modes", [*itertools.product("rf", repeat=2), "rfr", "rrrr"], ids="".join)
def test_higher_orders(source, engine, modes):
    def differentiated(f):
        for mode in modes:
            f = {"r": grad, "f": derivative}[mode](engine, f)
        return f(engine.array(Z if len(modes) == 2 else X))

    assert_close(differentiated(crossed(source, wave)), differentiated(native(engine, wave)), 1e-10)


def with_trees(xp, params, x, steps, *, scale, name):
    for _ in range(steps):
        x = xp.sin(x) * params["gain"] + params["shift"][0][params["order"]]
    return {name: x * scale, "sum": (xp.sum(x), None), "order": params["order"] + 1}


@each_direction()
@each_mode
def test_trees_and_static_arguments(source, engine, mode):
    def total(f):
        def of(tree):
            params = {**tree, "order": engine.array(np.array([2, 0, 1]))}
            y = f(params, engine.array(X), 2, scale=1.5, name="y")
            assert y["sum"][1] is None
            return y["y"] * y["sum"][0] * y["order"]

        return mode(engine, of)(engine.array({"gain": np.array(0.8), "shift": [X[::-1].copy()]}))

    assert_close(total(crossed(source, with_trees)), total(native(engine, with_trees)))


@each_direction()
def test_an_array_by_keyword_has_a_derivative(source, engine):
    ours, plain = crossed(source, layer), native(engine, layer)
    w, x = engine.array((W, X))
    assert_close(*(grad(engine, lambda w, f=f: f(x=x, w=w))(w) for f in (ours, plain)))


@each_direction(["torch", "jax"])
def test_an_unused_output_may_have_an_infinite_derivative(source, engine):
    f = crossed(source, lambda xp, x: (2 * x, xp.sqrt(x)))
    assert_close(grad(engine, lambda x: f(x)[0])(engine.array(0 * X)), np.full(3, 2.0))


@each_direction()
@pytest.mark.parametrize(
    "x", [np.float32(X), np.array(0.5), np.zeros((0, 2))], ids=["float32", "0-d", "empty"]
)
def test_input_as_users_give_it(source, engine, x):
    f = crossed(source, lambda xp, x, k: xp.sin(x) * k)
    slope = to_numpy(grad(engine, lambda x: f(x, 2.0))(engine.array(x)))
    assert slope.dtype == x.dtype
    assert_close(slope, 2 * np.cos(x), 1e-6)


@each_direction()
def test_strided_input(source, engine):
    f, x, expected = crossed(source, layer), X[::-2], np.zeros((2, 3))
    expected[:, :2] = np.outer(x, 1 - np.tanh(W.T[:2] @ x) ** 2)
    assert_close(grad(engine, lambda w: f(w.T[:2], x))(engine.array(W)), expected)


@pytest.mark.parametrize("source", NAMES, indirect=True)
def test_its_own_engine_and_numpy(source):
    seen = []
    f = crossed(source, lambda xp, x: seen.append(x) or xp.sin(x))
    x = source.array(X)
    f(x)
    assert seen[0] is x or source.name == "autograd"
    y = f(X)
    assert type(y) is np.ndarray
    assert y.flags.writeable
    assert_close((y, f(0.5)), (np.sin(X), np.sin(0.5)))
    assert_close(grad(source, f)(x), np.cos(X))


@pytest.mark.slow
@each_compiled()
@pytest.mark.parametrize("axes", [(None, 0), (0, None), (0, 0)], ids=str)
def test_vmap_and_gradients_on_either_side_of_it(source, engine, axes):
    args = engine.array(
        [np.stack([W, -W, 2 * W, W]) if axes[0] == 0 else W, ROWS if axes[1] == 0 else X]
    )

    def results(f):
        mapped = engine.vmap(f, axes)
        each = engine.vmap(lambda *a: grad(engine, lambda a: f(*a))(a), axes)
        whole = [mode(engine, lambda a: mapped(*a))(args) for mode in (grad, derivative)]
        return mapped(*args), whole, each(*args)

    assert_close(results(crossed(source, layer)), results(native(engine, layer)))


@pytest.mark.slow
@each_compiled()
def test_nested_vmap_jacobians_and_hessians(source, engine):
    transforms = engine.jax if engine.name == "jax" else engine.torch.func
    w, x, rows = engine.array((W, X, ROWS))

    def results(f):
        both = engine.vmap(engine.vmap(f, (None, 0)), (0, None))(engine.np.stack([w, -w]), rows)
        square = (transforms.jacrev, transforms.jacfwd, transforms.hessian)
        return both, engine.vmap(f, (None, 0))(w, rows[:1]), [t(f, 1)(w, x) for t in square]

    assert_close(results(crossed(source, layer)), results(native(engine, layer)))


@pytest.mark.slow
@each_compiled()
def test_compiled(source, engine):
    def results(f):
        def loss(a):
            return engine.vmap(f, (None, 0))(a[0], a[1]).sum() + f(a[0], a[1][0]) * 2

        return [
            engine.compiled_grad(loss)(engine.array((k * W, k * ROWS[: k + 1]))) for k in (1, 2)
        ]

    assert_close(results(crossed(source, layer)), results(native(engine, layer)))


@each_direction(callers=["jax"])
def test_a_random_key_arrives_as_its_words(source, engine):
    f, key = crossed(source, lambda xp, x, key: x * int(key[1])), engine.jax.random.key(3)
    assert_close(grad(engine, lambda x: f(x, key))(X), np.full(3, 3.0))


def _torch_sine(x):
    return x.sin()


@each_direction(["torch"])
def test_it_pickles(source, engine):
    f = interop.foreign(_torch_sine, "torch")
    f(engine.array(X))
    loaded = pickle.loads(pickle.dumps(f))
    assert b"interop._" not in pickle.dumps(f)
    assert_close(grad(engine, loaded)(engine.array(X)), np.cos(X))


@pytest.mark.slow
@pytest.mark.parametrize("source", NAMES, indirect=True)
def test_the_checker_takes_it(source):
    f = crossed(source, layer)
    f.examples(lambda rng: [interop.Example(W, X)])
    report = check(f)
    assert report.ok, str(report)
    others = {(r.engine, r.check) for r in report.results if r.status != "pass"}
    assert others == {("autograd", "vmap"), ("autograd", "compile")}


@pytest.mark.slow
@each_direction(sources=["torch"], callers=["jax"])
@pytest.mark.parametrize("outer", ["jacfwd", "jacrev"])
def test_the_derivative_of_forward_mode_through_a_determinant(engine, source, outer):
    f, x = crossed(source, lambda xp, x: xp.logdet(xp.diag(x) + 1)), np.array([1.0, 2.0])
    hessian = getattr(engine.jax, outer)(engine.jax.jacfwd(f))(engine.array(x))
    assert_close(hessian, -(np.linalg.inv(np.diag(x) + 1) ** 2))


@pytest.mark.slow
@each_direction(sources=["torch"], callers=["jax"])
def test_torch_has_no_derivative_of_forward_mode_through_a_norm(engine, source):
    f = crossed(source, lambda xp, x: xp.nn.functional.layer_norm(x, (3,))[0])
    with pytest.raises(interop.UnsupportedError, match="LayerNorm"):
        engine.jax.jacrev(engine.jax.jacfwd(f))(engine.array(X))
