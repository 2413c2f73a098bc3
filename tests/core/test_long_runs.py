"""Memory over many steps, threads, and other processes."""

import copy
import gc
import multiprocessing
import pickle
import tracemalloc
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest
import scipy.special

import engines
import interop
import kinds
from engines import COMPILING, assert_close, derivative, each, grad

X = np.linspace(0, 1, 64)


def slope(x):
    return np.exp(x) * (np.sin(x) + np.cos(x))


def model(x):
    return kinds.rrule(x, 1.0) + kinds.host_only(x, 1.0)


@pytest.mark.slow
@each()
@pytest.mark.parametrize("compiled", [False, True], ids=["eager", "compiled"])
def test_ten_thousand_steps_hold_memory_flat_with_no_collector(engine, compiled):
    f = engine.compile(model) if compiled and engine.name in COMPILING else model
    x, ones = engine.array((X, np.ones_like(X)))

    def train(steps):
        for step in range(steps):
            _, pullback = engine.vjp(f, x)
            if step % 2:  # Every other backward pass never runs.
                pullback(ones)

    def growth(steps):
        tracemalloc.start()
        # Until what is cached, as in the 4,096 slots of Python's method cache, has been traced.
        train(1500)
        sizes = [tracemalloc.get_traced_memory()[0]]
        for _ in range(2):
            train(steps)
            sizes.append(tracemalloc.get_traced_memory()[0])
        tracemalloc.stop()
        # A leak shows in both. One of Python's own tables may be moved, and so traced, in either.
        return min(np.diff(sizes))

    train(200)
    gc.collect()
    gc.disable()
    try:
        objects = len(gc.get_objects())
        train(8000)
        # A leak of one object a step, or of one of these arrays, would be far over these.
        assert growth(500) < 50_000
        assert len(gc.get_objects()) - objects < 3000
    finally:
        gc.enable()


@each()
def test_threads_do_not_disturb_each_other(engine):
    # torch's forward mode and autograd's nested traces are global, so theirs would be disturbed.
    def gradient(x):
        if engine.name != "torch":
            return grad(engine, model)(x)
        return engine.torch.autograd.grad(model(x.requires_grad_()).sum(), x)[0]

    run = engine.compile(gradient) if engine.name == "jax" else gradient

    def work(scale):
        for _ in range(25):
            assert_close(run(engine.array(X * scale)), 2 * slope(X * scale))
            assert interop.engine_of(X).name == "numpy"
        return scale

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(8))) == list(range(8))


erf = interop.primitive(scipy.special.erf)


def _erf_slope(y, x):
    return 2 / np.sqrt(np.pi) * np.exp(-(x**2))


erf.partials(_erf_slope)


def test_pickles_and_copies():
    assert pickle.loads(pickle.dumps(erf)) is copy.deepcopy(erf) is erf
    unnamed = interop.primitive(scipy.special.erf)
    unnamed.partials(_erf_slope)
    restored = pickle.loads(pickle.dumps(unnamed))
    engine = engines.load(engines.NAMES[0])
    assert_close(derivative(engine, restored)(engine.array(X)), _erf_slope(None, X))


@pytest.mark.slow
@each()
def test_primitives_pickle_into_workers(engine):
    functions = [kinds.rrule, engine.adapter.register(kinds.host_both, wrt="x")]
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        for f in functions:
            assert_close(pool.submit(kinds.slope_on, engine.name, f, X).result(), slope(X))
