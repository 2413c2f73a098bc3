"""Compiled kernels take the arrays that they are handed, and cannot harm the caller's."""

import ctypes
import importlib
import shutil
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest

import interop
from engines import COMPILING, assert_close, derivative, each, grad
from interop import RuleError
from interop._call.constants import tables

X = np.array([0.3, -1.2, 2.6])

CYTHON = """
import numpy as np

def multiply(double[::1] a, double[::1] b):
    return np.array([a[i] * b[i] for i in range(a.shape[0])])
"""


def by_ctypes(a, b):
    pairs = (
        ctypes.cast(np.ctypeslib.as_ctypes(v), ctypes.POINTER(ctypes.c_double)) for v in (a, b)
    )
    first, second = pairs
    return np.array([first[i] * second[i] for i in range(len(a))])


@pytest.fixture(scope="module", params=["ctypes", "numba", "cython"])
def multiply(request, tmp_path_factory):
    """The product of two vectors, by a kernel that takes only writable, contiguous doubles."""
    if request.param == "ctypes":
        return by_ctypes
    if request.param == "numba":
        numba = pytest.importorskip("numba")
        return numba.njit("f8[::1](f8[::1], f8[::1])")(lambda a, b: a * b)
    pytest.importorskip("Cython")
    if not shutil.which("cc"):
        pytest.skip("there is no C compiler")
    folder = tmp_path_factory.mktemp("cython")
    (folder / "memoryviews.pyx").write_text(CYTHON)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CFLAGS", "-O0 -g0")
        patch.syspath_prepend(folder)
        build = sys.executable, "-m", "Cython.Build.Cythonize", "-i", "memoryviews.pyx"
        subprocess.run(build, cwd=folder, check=True, capture_output=True)
        return importlib.import_module("memoryviews").multiply


@each()
@pytest.mark.slow
def test_a_kernel_for_writable_doubles(engine, multiply):
    square = interop.primitive(lambda x: multiply(x, x), signature="(n)->(n)", dtype=np.float64)
    square.rrule(lambda x: (square(x), lambda dy: 2 * multiply(x, dy)))
    square.frule(lambda tangents, x: (square(x), 2 * multiply(x, *tangents)))
    x = np.broadcast_to(np.float32(X)[::-1], (2, 3))
    assert_close(square(x), x**2, 1e-6)
    ways = [grad(engine, square), derivative(engine, square)]
    if engine.name in COMPILING:
        ways += engine.vmap(grad(engine, square)), engine.compiled_grad(square)
    for way in ways:
        assert_close(way(engine.array(x.copy())), 2 * x)


@pytest.fixture(scope="module")
def numba_ufuncs():
    numba = pytest.importorskip("numba")

    @numba.guvectorize(["f8[:], f8[:], f8[:]"], "(n),(n)->()")
    def dot(a, b, out):
        out[0] = 0
        for i in range(len(a)):
            out[0] += a[i] * b[i]

    return numba.vectorize(["f8(f8)"])(lambda x: x**3), numba.vectorize(lambda x: x**3), dot


@each()
@pytest.mark.slow
def test_numbas_ufuncs_declare_themselves(engine, numba_ufuncs):
    typed, lazy, dot = map(interop.primitive, numba_ufuncs)
    for cube in typed, lazy:
        cube.partials(lambda y, x: 3 * x * x, host=False)
    dot.rrule(lambda a, b: (dot(a, b), lambda dy: (dy * b, dy * a)))
    rows = np.float32([X, 2 * X, X**2])

    def f(x):
        return dot(engine.array(rows), typed(x) + lazy(x))

    gradient = engine.compiled_grad(f) if engine.name in COMPILING else grad(engine, f)
    assert_close(gradient(engine.array(np.float32(X))), rows.sum(0) * 6 * X**2, 1e-6)
    assert_close(dot(b=X, a=rows), rows @ X)
    with pytest.raises(RuleError, match="argument 'b' of dot has n = 2, but 'a' has n = 3"):
        dot(rows, engine.array(X[:2]))


def scratching(x):
    """The square, by a kernel that leaves its argument in another order."""
    y = x * x
    x[...] = x[::-1].copy()
    return y


SIZES = pytest.mark.parametrize("size", [4, 20_000], ids=["small", "large"])


@each()
@SIZES
def test_a_function_may_use_its_arguments_as_scratch_memory(engine, size):
    f = interop.primitive(lambda x, w: w * scratching(x), signature="(n),()->(n)")
    f.rrule(lambda x, w: (f(x, w), lambda dy: (2 * w * x * dy, None)))
    values = np.arange(float(size))
    x = engine.array(values.copy())
    assert_close(f(x, np.ones(2)), np.array([values**2] * 2))
    assert_close((grad(engine, lambda x: f(x, np.ones(2)))(x), x), (4 * values, values))


def _in_the_rule(x):
    return scratching(x), lambda dy: 2 * x * dy


def _before_an_early_slope(x):
    y, slope = scratching(x), 2 * x
    return y, lambda dy: slope * dy


def _in_the_pullback(x):
    return x * x, lambda dy: 0 * scratching(x) + 2 * x * dy


@each()
@SIZES
@pytest.mark.parametrize("rule", [_in_the_rule, _before_an_early_slope, _in_the_pullback])
@pytest.mark.parametrize(
    "options", [{"host": True}, {"signature": "(n)->(n)"}], ids=["bare", "core"]
)
def test_a_rule_that_writes_is_an_error(engine, size, rule, options):
    f = interop.primitive(lambda x: x * x, **options)
    f.rrule(rule)
    x = engine.array(np.arange(float(size)))
    with pytest.raises(RuleError, match="overwrote argument 'x'"):
        grad(engine, f)(x)
    assert_close(x, np.arange(float(size)))


@each()
def test_so_is_one_that_writes_in_forward_mode(engine):
    f, x = interop.primitive(lambda x: x * x, host=True), engine.array(X)
    f.frule(lambda tangents, x: (scratching(x), 2 * x * tangents[0]))
    with pytest.raises(RuleError, match="overwrote argument 'x'"):
        derivative(engine, f)(x)
    f.frule(lambda tangents, x: (x * x, np.multiply(tangents[0], 2 * x, out=tangents[0])))
    with pytest.raises(RuleError, match="overwrote a tangent"):
        derivative(engine, f)(x)


def lookup(host_rule=True, **options):
    """table[0] * x, and the addresses of the tables that its code has had."""
    addresses = set()

    @interop.primitive(signature="(n),()->()", **options)
    def f(table, x):
        addresses.add(ctypes.addressof(np.ctypeslib.as_ctypes(table)))
        return table[0] * x

    f.rrule(lambda table, x: (f(table, x), lambda dy: (None, f(table, dy))), host=host_rule)
    return f, addresses


@each()
@pytest.mark.slow
@pytest.mark.parametrize("host_rule", [True, False], ids=["host rule", "array rule"])
@pytest.mark.parametrize("kind", ["numpy", "engine", "single"])
def test_a_large_constant_is_copied_once(engine, host_rule, kind):
    f, addresses = lookup(host_rule, dtype=float)
    table = np.full(1_000_000, 2, np.float32 if kind == "single" else float)
    table = interop.constant(engine.array(table) if kind == "engine" else table)
    gradient, x = grad(engine, lambda x: f(table, x)), engine.array(X)
    assert_close(gradient(x), np.full(3, 2.0))
    tracemalloc.start()
    gradient(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1_000_000
    if engine.name in COMPILING:
        for way in engine.vmap(gradient), engine.compiled_grad(lambda x: f(table, x)):
            assert_close(way(x), np.full(3, 2.0))
    assert len(addresses) == 1


@each()
def test_a_kernel_that_writes_to_a_constant(engine):
    table = interop.constant(np.arange(20_000.0))
    writer = interop.primitive(lambda table, x: scratching(table)[1] * x, host=True)
    for _ in range(2):
        with pytest.raises(
            RuleError, match=r"overwrote argument 'table', which is an interop\.const"
        ):
            engine.adapter.register(writer)(table, engine.array(X))
    assert_close((table, lookup()[0](table, engine.array(X))), (np.arange(20_000.0), 0 * X))


def test_memory_that_a_constant_has_left_is_not_taken_for_it():
    f, memory = lookup()[0], bytearray(800_000)
    table = interop.constant(np.frombuffer(memory))
    kept = tables[id(table)]  # As a pending pullback does.
    assert f(table, 1.0) == 0
    del table
    other = np.frombuffer(memory)
    other[:] = 3
    assert f(other, 1.0) == 3
    del kept


def test_what_is_kept_for_a_constant_goes_with_it():
    f = lookup()[0]
    tracemalloc.start()
    for value in 1.0, 2.0, 3.0:  # Each may get the address of the last.
        assert f(interop.constant(np.full(1_000_000, value)), 1.0) == value
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held < 1_000_000


@each(["jax"])
def test_a_constant_follows_jaxs_precision(engine):
    f, table = lookup()[0], interop.constant(np.full(100_000, 2459000.007))
    with engine.jax.enable_x64(False):
        assert f(table, engine.jax.numpy.ones(())) == 2459000
    assert f(table, engine.jax.numpy.ones(())) == 2459000.007
