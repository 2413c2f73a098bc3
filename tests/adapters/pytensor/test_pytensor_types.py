"""The types of outputs: a size may stay unknown, but is never wrong."""

import dataclasses

import numpy as np
import pytensor
import pytensor.sparse
import pytensor.tensor as pt
import pytest
import scipy.sparse
import scipy.special
from pytensor.graph import graph_replace, vectorize_graph

import interop
from graphs import PYTHON, assert_close, compiled, run, value_and_grad
from interop import RuleError, Spec, UnsupportedError
from interop.rules import linalg, ode, sparse, special, stable

RNG = np.random.default_rng(0)


def tensor(*shape, dtype="float64"):
    return pt.tensor(shape=shape, dtype=dtype)


def never(*args):
    if args[0].size:  # Elementwise code is asked on empty arrays how many outputs it has.
        pytest.fail("host code ran while the graph was built")
    return args[0]


def declaring(shape):
    return interop.primitive(never, host=True, out=lambda *xs: Spec(shape(*xs), xs[0].dtype))


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        ((None,), (), (None,)),
        ((None,), (3,), (3,)),
        ((None,), (1,), (None,)),
        ((None, 1), (1, 1), (None, 1)),
        ((None, None, None), (2, 1, None), (2, None, None)),
        ((0,), (None,), (0,)),
    ],
)
def test_elementwise_host_code_broadcasts(a, b, expected):
    f = interop.primitive(never, host=True, elementwise=True)
    assert f(tensor(*a), tensor(*b)).type.shape == expected


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        (lambda a, b: (a.shape[0], b.shape[0], 1), (None, 3, 1)),
        (lambda a, b: (a.shape[0] - 1, 2 * b.size), (None, 6)),
        (lambda a, b: (min(a.shape[0], 3),), (None,)),
        (lambda a, b: (a.shape[0] // 1000 + 1,), (None,)),
        (lambda a, b: (1 if a.shape[0] < 10**6 else 2,), (None,)),
        (lambda a, b: (a.shape[0] if a.shape == b.shape else 1 // 0,), (3,)),
        (lambda a, b: (*np.broadcast_shapes(a.shape, (1,)), 1), (None, 1)),
        (lambda a, b: (len(a),), (None,)),
    ],
)
def test_a_declared_size_is_kept_only_if_it_holds_for_every_input(shape, expected):
    assert declaring(shape)(tensor(None), tensor(3)).type.shape == expected


def test_a_rank_that_depends_on_an_unknown_size_is_refused():
    f = declaring(lambda a: [n for n in a.shape if n != 1])
    with pytest.raises(RuleError, match=r"outputs of never depend.*specify_shape"):
        f(tensor(None))
    assert f(tensor(1, 4)).type.shape == (4,)


def test_host_code_must_declare_its_outputs():
    f = interop.primitive(never, host=True)
    for x in tensor(3), tensor(None):
        with pytest.raises(UnsupportedError, match=r"never is host code, so pytensor.*out="):
            f(x)


def test_array_code_is_rehearsed_without_the_host_code_that_it_calls():
    inner = declaring(lambda a: (*a.shape, 2))
    outer = interop.primitive(lambda a: {"sum": inner(a).sum(0), "all": (inner(a), "text")})
    result = outer(tensor(3, dtype="float32"))
    assert result["sum"].type == tensor(2, dtype="float32").type
    assert result["all"][1] == "text"
    assert outer(tensor(None))["all"][0].type.shape == (None, None)


def test_a_rehearsal_leaves_nothing_in_a_cache():
    @dataclasses.dataclass
    class Result:
        y: np.ndarray

    cache = {}

    @interop.primitive
    def scaled(x):
        if not cache:
            cache["scale"] = special.j0(np.float64(1))
        return Result(cache["scale"] * x)

    assert type(scaled(tensor(None))) is Result
    assert_close(run(lambda x: scaled(x).y, np.ones(2)), scipy.special.j0([1, 1]))


def test_an_axis_that_keepdims_left_broadcasts():
    def log_softmax(x):
        return x - stable.logsumexp(x, axis=1, keepdims=True)

    f = compiled(log_softmax, np.ones((2, 2)))
    for x in RNG.normal(size=(4, 3)), RNG.normal(size=(1, 1)):
        assert_close(f(x), scipy.special.log_softmax(x, axis=1))


@pytest.mark.parametrize("size", [1, 2, 5])
@pytest.mark.parametrize("fn", [lambda x: 2 * x, lambda x: x[1:], lambda x: x[::100]])
def test_an_axis_that_has_length_1_for_the_present_data_is_unknown(fn, size):
    data = pytensor.shared(np.ones(size))
    f = pytensor.function([], interop.primitive(fn)(data), mode=PYTHON)
    data.set_value(np.arange(300.0))
    assert_close(f(), fn(np.arange(300.0)))


def test_the_present_sizes_serve_code_that_takes_no_others():
    f = interop.primitive(lambda x: x.reshape(17, 19).sum(0))
    data = pytensor.shared(np.ones(17 * 19))
    assert_close(f(pt.exp(data)).eval(mode=PYTHON), np.full(19, 17 * np.e))
    with pytest.raises(RuleError, match=r"types of the outputs of <lambda>.*specify_shape"):
        f(tensor(None))


def test_sizes_that_only_the_code_ties_together():
    table = RNG.normal(size=(13, 21))
    f = interop.primitive(lambda a, b: a @ table @ b)
    a, b = RNG.normal(size=13), RNG.normal(size=21)
    assert_close(run(f, a, b), a @ table @ b)


def test_an_error_that_has_nothing_to_do_with_sizes_is_raised_as_it_is():
    with pytest.raises(RuleError, match=r"^odeint: rtol=2"):
        ode.odeint(lambda y, t, p: -y, tensor(None), np.arange(2.0), None, rtol=2)


def test_a_python_integer_is_an_output_of_the_real_run():
    f = interop.primitive(lambda x: (2 * x, x.shape[0], int(x.max())))
    f.rrule(lambda x: (f(x), lambda dy: 2 * dy[0]))

    def results(x):
        y, size, largest = f(x)
        return [size, largest, pt.grad(y.sum(), x)]

    assert_close(run(results, np.array([1.0, 7.5])), [2, 7, [2, 2]])


def test_text_that_depends_on_a_size():
    f = interop.primitive(lambda x: (x.sum(), "long" if len(x) >= 4 else "short"))
    x = pt.vector()
    total, text = f(x)
    with pytest.raises(RuleError, match="another tree of outputs"):
        total.eval({x: np.ones({"long": 1, "short": 9}[text])})


def test_every_run_is_held_to_the_types():
    f = compiled(interop.primitive(lambda x: np.ones(1 + len(x) // 1000)), [1.0, 2])
    with pytest.raises(RuleError, match=r"has shape \(2,\).*built for shape \(1,\)"):
        f(np.ones(1000))


def test_a_factorization_is_rehearsed_on_any_matrix():
    @interop.primitive
    def whiten(x):
        xp = interop.namespace(x)
        return xp.linalg.solve(xp.linalg.cholesky(x @ x.T), x)

    white = run(whiten, RNG.normal(size=(2, 5)))
    assert_close(white @ white.T, np.eye(2))


def test_a_sparse_matrix_of_which_every_size_is_unknown():
    dense, b = np.array([[4.0, 1, 0], [0, 3, 1], [1, 0, 5]]), np.array([1.0, 2, 3])
    m = scipy.sparse.csr_array(dense)

    def solution(data, b, indices, indptr):
        x = sparse.spsolve(sparse.CSR(data, indices, indptr, (3, 3)), b)
        assert x.type.shape == (3,)
        return x

    x, adjoint = np.linalg.solve(dense, b), np.linalg.solve(dense.T, np.ones(3))
    expected = [x.sum(), -np.outer(adjoint, x)[dense != 0], adjoint]
    assert_close(run(value_and_grad(solution, (0, 1)), m.data, b, m.indices, m.indptr), expected)


def test_a_graph_that_is_cloned_with_other_types():
    x, longer = tensor(2, 2), tensor(3, 3)
    y = linalg.det(x) * linalg.expm(x)
    node = y.owner.inputs[1].owner
    assert node.op(longer).type.shape == (3, 3)
    anything = tensor(None, None)
    replaced = graph_replace(linalg.expm(anything), {anything: longer})
    assert_close(replaced.eval({longer: np.eye(3)}, mode=PYTHON), np.e * np.eye(3))


@pytest.mark.parametrize("f", [special.erfcx, stable.logsumexp])
def test_an_empty_batch(f):
    x, batch = tensor(3), tensor(None, 3)
    y = f(x)
    results = vectorize_graph([y, pt.grad(y.sum(), x)], {x: batch})
    y, slope = pytensor.function([batch], results, mode=PYTHON)(np.empty((0, 3)))
    assert (y.shape, slope.shape) == ((0, 3) if f is special.erfcx else (0,), (0, 3))


def test_python_numbers_take_the_precision_of_the_arrays():
    x = np.array([1.0, 2.0], np.float32)
    y, slope = run(value_and_grad(lambda x: special.jv(1.5, x)), x)
    assert (y.dtype, slope.dtype) == (np.float32, np.float32)
    assert_close(slope, scipy.special.jvp(1.5, x), rtol=1e-6)
    assert_close(run(lambda x: special.jv(2, x), np.arange(3)), scipy.special.jv(2, [0, 1, 2]))


def test_a_scalar_variable_is_a_tensor_and_others_are_refused():
    x = pytensor.scalar.float64()
    assert_close(special.j0(x).eval({x: 1.0}, mode=PYTHON), scipy.special.j0(1.0))
    with pytest.raises(RuleError, match=r"argument 'a' of det has PyTensor's type.*dense tensor"):
        linalg.det(pytensor.sparse.csr_matrix())
