"""Compiled kernels under `jit`, with no Python. The callback is the answer that they must equal."""

import ctypes
import ctypes.util
import gc
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.special

import interop
from interop.adapter import HostJob
from interop_jax import _native
from interop_jax._native import _xla

numba = pytest.importorskip("numba")
pytestmark = pytest.mark.slow

RNG = np.random.default_rng(0)


def draw(*shape, dtype=np.float64):
    return jnp.asarray(RNG.uniform(0.1, 3, shape).astype(dtype))


def jitted(f, *xs):
    """The compiled function, and whether its host code is all native."""
    lowered = jax.jit(lambda *xs: f(*xs)).lower(*xs)
    text = lowered.as_text()
    return lowered.compile(), "interop_native" in text and "python_cpu_callback" not in text


def by_callback(f, *xs):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_native, "_obstacle", lambda: "of this test")
        compiled, is_native = jitted(f, *xs)
    assert not is_native
    return compiled(*xs)


def bits(tree):
    return [(y.shape, y.dtype, np.asarray(y).tobytes()) for y in jax.tree.leaves(tree)]


def assert_native(f, *xs, python=False):
    """`python` says that the kernel fails, so that Python has to repeat the call."""
    compiled, is_native = jitted(f, *xs)
    assert is_native
    with mock.patch.object(HostJob, "run", autospec=True, side_effect=HostJob.run) as run:
        ys = jax.block_until_ready(compiled(*xs))
    assert run.called == python
    assert bits(ys) == bits(by_callback(f, *xs))
    return ys


def route(f, *xs):
    return dict(interop.explain(f, *xs).routes)["jax"]


def test_every_ufunc_of_numpy_and_scipy_that_takes_floats():
    found = [*vars(np).values(), *vars(scipy.special).values()]
    ufuncs = {f for f in found if isinstance(f, np.ufunc) and not f.signature}
    ufuncs = [f for f in ufuncs if any(t.startswith("d" * f.nin + "-") for t in f.types)]
    assert len(ufuncs) > 250
    xs = [jnp.array([1.0, 2.0, 3.0, 0.5, 0.25]) + shift for shift in (0, 1, 2, -0.125, 0, 0, 0)]
    primitives = [(interop.primitive(f), f.nin) for f in ufuncs]

    def everything(*xs):
        return [f(*xs[:count]) for f, count in primitives]

    compiled, is_native = jitted(everything, *xs)
    assert is_native
    with np.errstate(all="ignore"), pytest.warns():  # Of orders that are not integers.
        assert bits(compiled(*xs)) == bits([f(*map(np.asarray, xs[: f.nin])) for f in ufuncs])


def by_njit(**options):
    return interop.primitive(numba.njit(lambda v, x: np.sin(v) * x), host=True, **options)


@numba.guvectorize(["(f8, f8[:], f8[:])"], "(),()->()")
def by_scalars(v, x, y):
    y[0] = np.sin(v) * x[0]


ELEMENTWISE = {
    "ufunc": interop.primitive(scipy.special.jv),
    "vectorize": interop.primitive(numba.vectorize(lambda v, x: np.sin(v) * x)),
    "guvectorize": interop.primitive(by_scalars),
    "njit": by_njit(elementwise=True),
}


@pytest.mark.parametrize("f", ELEMENTWISE.values(), ids=ELEMENTWISE)
def test_elementwise_code_broadcasts_and_maps(f):
    assert_native(f, draw(8), draw(8))
    assert_native(f, draw(), draw())
    assert_native(f, draw(), draw(100_003))
    assert_native(f, draw(300, 1), draw(7))
    assert_native(lambda x: f(2, x), draw(8))
    assert_native(jax.vmap(f, (0, None)), draw(5), draw(3))
    assert_native(jax.vmap(jax.vmap(f, (None, 1)), (0, None)), draw(2), draw(3, 4))
    assert_native(lambda x: f(x.T, x.T), draw(3, 4))


@pytest.mark.parametrize("x64", [True, False])
@pytest.mark.parametrize(
    "fn",
    [
        np.multiply,
        numba.vectorize(["f8(f8, f8)"])(lambda x, y: x * y),
        numba.njit(lambda x, y: x * y),
    ],
)
def test_single_precision_for_a_double_kernel_keeps_subnormal_numbers(fn, x64):
    f = interop.primitive(fn, host=True, elementwise=True, dtype=np.float64)
    x, y = np.float32([1e-40, 1e-20, 3]).repeat(999), np.float32([1e30, 1e-20, 4]).repeat(999)
    with jax.enable_x64(x64):
        np.testing.assert_array_equal(assert_native(f, x, y), np.float32(np.float64(x) * y))


def test_other_dtypes_and_several_outputs():
    assert_native(interop.primitive(scipy.special.wofz), draw(9) * (1 + 2j))
    assert_native(interop.primitive(scipy.special.airy), draw(9, dtype=np.float32))
    assert_native(interop.primitive(np.frexp), draw(9))
    assert_native(interop.primitive(np.greater), draw(9), jnp.arange(9))
    assert_native(lambda x: interop.primitive(np.add)(x, True), draw(9) > 1)
    assert_native(interop.primitive(np.sin), jnp.arange(9, dtype=np.int32))
    with jax.enable_x64(False):
        assert_native(interop.primitive(scipy.special.jv), jnp.arange(9), jnp.ones(9))


@numba.guvectorize(["(f8[:, :], f8[:], f8, f8[:], f8[:])"], "(m,n),(n),()->(m),()")
def filled(a, x, scale, y, total):
    total[0] = 0.0
    for i in range(len(y)):
        y[i] = scale * a[i, 0] * x[-1]
        total[0] += y[i]


@numba.njit
def returned(a, x, scale):
    y = scale * a[:, 0] * x[-1]
    return y, y.sum()


@numba.njit
def returned_for_rows(a, x, scale):
    y = scale.reshape(-1, 1) * a[:, :, 0] * x[:, -1:]
    return y, y.sum(axis=1)


WITH_CORES = {
    "guvectorize": interop.primitive(filled),
    "njit": interop.primitive(returned, signature=filled.signature),
    "batched": interop.primitive(returned_for_rows, signature=filled.signature, batched=True),
}


@pytest.mark.parametrize("f", WITH_CORES.values(), ids=WITH_CORES)
def test_core_shapes(f):
    assert_native(f, draw(2, 3), draw(3), draw())
    assert_native(f, draw(5001, 2, 3), draw(3), draw(5001))
    assert_native(jax.vmap(f, (0, None, None)), draw(4, 2, 3), draw(6, 3), draw(6))


def test_numpys_own_gufuncs():
    assert_native(interop.primitive(np.matmul), draw(40, 3, 4), draw(4, 5))
    assert_native(interop.primitive(np.vecdot), draw(40, 3), draw(3))
    assert "callback" in route(interop.primitive(np.matmul), draw(3, 4), draw(4))


def test_statics_keywords_and_tuples():
    @numba.njit
    def kernel(pair, count, shift=1.0, name="a"):
        return (pair[0] + pair[1] * count + shift + len(name)).T

    f = interop.primitive(kernel, host=True, out=lambda pair, *_, **__: interop.Spec((3, 2), float))
    assert_native(lambda x, y: f((x, y), 3, name="four"), draw(2, 3), draw(2, 3))
    assert_native(lambda x, y: f((x, y), 4, name="four"), draw(2, 3), draw(2, 3))
    assert len(kernel.signatures) == 1


def test_a_kernel_may_use_its_arguments_as_scratch():
    @numba.njit("f8(f8[::1], f8[::1])")
    def kernel(x, w):
        for i in range(len(x)):
            x[i], w[i] = 0.0, -w[i] * x[i]
        return w.sum()

    f, x, w = interop.primitive(kernel, signature="(n),(n)->()"), draw(4, 3), draw(3)
    before = bits((x, w))
    np.testing.assert_allclose(assert_native(f, x, w), -(x @ w))
    assert bits((x, w)) == before


def test_a_kernel_keeps_the_globals_that_numba_compiled_it_with():
    scale = 2.0
    f = interop.primitive(numba.vectorize(["f8(f8)"])(lambda x: scale * x))
    scale = 3.0
    np.testing.assert_array_equal(assert_native(f, jnp.ones(2)), [2, 2])


def positive(x):
    if x < 0:
        raise ValueError("x must be positive")
    return np.sqrt(x)


@numba.njit
def positive_row(x):
    if x[0] < 0:
        raise ValueError("x must be positive")
    return np.sqrt(x[0])


@pytest.mark.parametrize("size", [3, 500_000])
def test_exceptions_keep_their_messages(size):
    x = np.ones(size)
    x[-2] = -1
    failures = [
        (interop.primitive(numba.vectorize(positive)), [x], "ValueError: x must be positive"),
        (interop.primitive(np.power), [x.astype(int)] * 2, "Integers to negative integer powers"),
        (
            interop.primitive(positive_row, signature="(n)->()"),
            [x[-9:, None]],
            "x must be positive",
        ),
    ]
    for f, xs, message in failures:
        compiled, is_native = jitted(f, *xs)
        assert is_native
        for _ in range(2):
            with pytest.raises((jax.errors.JaxRuntimeError, ValueError), match=message):
                jax.block_until_ready(compiled(*xs))
        assert np.all(compiled(*map(abs, xs)) == 1)


def test_scipys_errstate_holds_whenever_it_was_entered():
    f, x = interop.primitive(scipy.special.gammaln), jnp.zeros(3)
    earlier, _ = jitted(f, x)
    with scipy.special.errstate(singular="raise"):
        for compiled in earlier, jitted(f, x)[0]:
            with pytest.raises((jax.errors.JaxRuntimeError, ValueError), match="singularity"):
                jax.block_until_ready(compiled(x))
    assert np.isinf(earlier(x)).all()


def test_nan_on():
    f = interop.primitive(positive_row, signature="(n)->()", nan_on=ValueError)
    assert_native(f, draw(3, 1))
    y = assert_native(f, jnp.array([[4.0], [-1.0], [9.0]]), python=True)
    np.testing.assert_array_equal(y, [2, np.nan, 3])


@pytest.mark.parametrize("count", [2, 100_000])
def test_a_result_of_another_size_is_refused_and_overruns_nothing(count):
    f = interop.primitive(numba.njit(lambda x: np.ones(count)), host=True, out=lambda x: x)
    compiled, is_native = jitted(f, draw(3))
    assert is_native
    with pytest.raises((jax.errors.JaxRuntimeError, ValueError), match=r"out= gives shape \(3,\)"):
        jax.block_until_ready(compiled(draw(3)))


def test_derivatives_by_an_array_rule_in_a_scan():
    sin, cos = interop.primitive(np.sin), interop.primitive(np.cos)
    sin.partials(lambda y, x: cos(x), host=False)

    def loss(f):
        return jax.grad(lambda x: jax.lax.scan(lambda c, _: (f(c), None), x, length=5)[0].sum())

    x = draw(8)
    np.testing.assert_allclose(assert_native(loss(sin), x), loss(jnp.sin)(x), rtol=1e-14)


@pytest.mark.parametrize("kind", [jax.sharding.AxisType.Auto, jax.sharding.AxisType.Explicit])
def test_on_several_devices(kind):
    with jax.set_mesh(jax.make_mesh((4,), ("i",), axis_types=(kind,))):
        x = jax.device_put(draw(8, 3), jax.P("i"))
        assert_native(lambda x: ELEMENTWISE["ufunc"](2, x), x)
        assert_native(interop.primitive(np.vecdot), x, x[:, None][:, 0])
        assert_native(interop.primitive(np.vecdot), x, jnp.ones((2, 1, 3)))


def test_long_work_is_shared_among_threads_and_holds_no_gil():
    pthread_self = interop.constant(
        ctypes.CFUNCTYPE(ctypes.c_int64)(("pthread_self", ctypes.CDLL(None)))
    )
    usleep = interop.constant(
        ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int)(("usleep", ctypes.CDLL(None)))
    )
    holds_gil = interop.constant(
        ctypes.CFUNCTYPE(ctypes.c_int)(("PyGILState_Check", ctypes.pythonapi))
    )

    @numba.njit
    def kernel(x):
        usleep(2000)
        return np.full(x.shape, pthread_self()), np.full(x.shape, holds_gil() + 0)

    f = interop.primitive(kernel, host=True, elementwise=True, out=lambda x: (x, x))
    x = jnp.arange(20_000)
    threads, gil = jitted(f, x)[0](x)
    assert len(np.unique(threads)) > 1
    assert not gil.any()


def test_callers_on_several_threads():
    x = draw(50_000)
    compiled, _ = jitted(lambda x: ELEMENTWISE["ufunc"](1.5, x), x)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: bits(compiled(x)), range(12)))
    assert results == [bits(scipy.special.jv(1.5, np.asarray(x)))] * 12


def test_a_program_owns_its_plan_for_just_as_long_as_it_lives(monkeypatch):
    made, launch = [], _native.launch
    monkeypatch.setattr(
        _native, "launch", lambda *args: (new := launch(*args), made.append(weakref.ref(new)))[0]
    )
    compiled, _ = jitted(interop.primitive(np.sin), jnp.zeros(3))
    jax.clear_caches()
    gc.collect()
    assert made[0]() is not None
    assert not compiled(jnp.zeros(3)).any()
    del compiled
    for _ in range(2):
        jax.clear_caches()
        gc.collect()
        jnp.zeros(3).block_until_ready()
    assert made[0]() is None


def test_a_program_of_another_process_is_refused(monkeypatch):
    from interop_jax._native import _handler

    f, x = interop.primitive(np.sin), draw(3)
    jitted(f, x)
    monkeypatch.setattr(_handler, "KEY", _handler.KEY + 1)
    with pytest.raises((jax.errors.JaxRuntimeError, ValueError), match="another process"):
        jax.block_until_ready(jitted(f, x)[0](x))


@numba.njit(parallel=True)
def with_threads(x):
    return x + 1


@numba.njit
def with_python(x):
    with numba.objmode(y="f8[:]"):
        y = x + 1
    return y


c_cos = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)(
    ("cos", ctypes.CDLL(ctypes.util.find_library("m")))
)

REASONS = {
    "neither a ufunc nor": lambda x: x + 1,
    "threads of its own": numba.njit(lambda x: with_threads(x)),
    "calls Python": with_python,
    "random numbers": numba.njit(lambda x: x + 1 + 0 * np.random.random()),  # noqa: NPY002
    "state that interop cannot read": numba.njit(lambda x: x + c_cos(0.0)),
}


@pytest.mark.parametrize(("reason", "fn"), REASONS.items(), ids=REASONS)
def test_what_takes_the_callback_and_why(reason, fn):
    f, x = interop.primitive(fn, host=True, elementwise=True), draw(3)
    compiled, is_native = jitted(f, x)
    assert not is_native
    np.testing.assert_array_equal(compiled(x), x + 1)
    assert reason in route(f, x)


def test_explain():
    f = interop.primitive(np.sin)
    assert "jax, compiled: its value runs natively" in repr(interop.explain(f, draw(3)))
    assert "if its arguments allow" in route(f)
    assert "empty" in route(f, draw(0))
    with np.errstate(invalid="raise"):
        assert "errstate" in route(f, draw(3))


@pytest.mark.parametrize(
    ("old", "new", "name"),
    [
        ("  XLA_FFI_Args args;", "  int64_t added;\n  XLA_FFI_Args args;", "XLA_FFI_CallFrame"),
        ("void** rets;", "void** rets;\n  void* added;", "XLA_FFI_Rets"),
        ("void* data;\n  int64_t rank;", "int data;\n  int64_t rank;", "XLA_FFI_Buffer"),
        ("_XLA_FFI_API_STRUCT_FIELD(XLA_FFI_Stream_Get);", "", "XLA_FFI_Api"),
        ("XLA_FFI_API_MAJOR 0", "XLA_FFI_API_MAJOR 1", "XLA_FFI_API_MAJOR"),
    ],
)
def test_a_header_that_differs_is_noticed(old, new, name):
    header = _xla.shipped_header()
    assert _xla.misfit(header) is None
    assert _xla.misfit(header.replace(old, new)) == name
    assert _xla.misfit("") is not None


def in_a_new_process(code, **environment):
    start = "import sys, jax, numpy as np, interop; x = jax.numpy.ones(300_000)\n"
    command = ["env", *(f"{name}={value}" for name, value in environment.items()), sys.executable]
    return subprocess.run(
        [*command, "-c", start + code], capture_output=True, text=True, check=True
    ).stdout


def test_without_numba():
    code = """sys.modules["numba"] = None
f = interop.primitive(np.sign)
print(jax.jit(f)(x).sum(), interop.explain(f, x))"""
    output = in_a_new_process(code)
    assert output.startswith("300000.0")
    assert "the extra `native`" in output


def test_a_ufunc_on_numbas_threads_has_one_caller_at_a_time():
    code = """import numba
fn = numba.vectorize(["f8(f8)"], target="parallel")(lambda x: 9 * np.cos(x - 1))
f = interop.primitive(fn)
print(f(x).sum(), jax.jit(f)(x).sum())"""
    output = in_a_new_process(code, NUMBA_THREADING_LAYER="workqueue", OMP_NUM_THREADS=2)
    assert output == "2700000.0 2700000.0\n"


def test_a_gufunc_may_not_write_to_an_argument():
    @numba.guvectorize(["(f8[:], f8[:], f8[:])"], "(n),(n)->()")
    def kernel(w, x, y):
        w[0] *= x[0]
        y[0] = w[0]

    f = interop.primitive(kernel)
    for way in f, jitted(f, draw(2), draw(3, 2))[0]:
        with pytest.raises(Exception, match="overwrote argument"):
            jax.block_until_ready(way(draw(2), draw(3, 2)))


def test_a_function_that_numba_has_compiled_again():
    scale = 2.0
    kernel = numba.njit(lambda x: scale * x[0])
    f = interop.primitive(kernel, signature="(n)->()")
    assert assert_native(f, jnp.ones(1)) == 2
    scale = 3.0
    kernel.recompile()
    assert assert_native(f, jnp.ones(1)) == 3


@pytest.mark.parametrize("wrap", [lambda fn: fn, numba.njit], ids=["callback", "native"])
def test_integers_that_jax_has_no_room_for_are_refused(wrap):
    fn = wrap(lambda x: x.astype(np.int64))
    f = interop.primitive(fn, host=True, out=lambda x: interop.Spec(x.shape, np.int64))
    with jax.enable_x64(False):
        for way in f, jax.jit(f):
            assert way(jnp.full(2, 1e9)).tolist() == [10**9] * 2
            with pytest.raises(Exception, match="do not fit in int32"):
                jax.block_until_ready(way(jnp.full(2, 1e10)))
