"""Outside a primitive, other packages are as their authors left them."""

import subprocess
import sys
import textwrap
import threading

import array_api_extra as xpx
import numpy as np
import pytest

import interop
from engines import FUNCTIONAL, NAMES, assert_close, each, grad

X = np.array([0.5, -1.5, 2.0])


def in_another_thread(fn):
    """The outcome of `fn`, in a thread that runs no primitive."""
    outcomes = []

    def run():
        try:
            outcomes.append(fn())
        except TypeError as error:
            outcomes.append(type(error))

    thread = threading.Thread(target=run)
    thread.start()
    thread.join()
    return outcomes[0]


@pytest.mark.slow
def test_no_function_of_another_package_is_left_replaced():
    code = """
        import importlib, inspect, sys
        import numpy as np, scipy.linalg, scipy.special, array_api_extra
        for name in sys.argv[1:]:
            importlib.import_module(name.replace("autograd", "autograd.numpy"))
        packages = {"numpy", "scipy", "array_api_extra", "array_api_compat", *sys.argv[1:]}
        modules = [m for name, m in sys.modules.items() if name.split(".")[0] in packages]
        classes = [v for m in modules for v in vars(m).values() if issubclass(type(v), type)]
        before = [
            (owner, name, value)
            for owner in modules + classes
            for name, value in vars(owner).items()
            if type(value) in (type(lambda: 0), property)
        ]
        import interop
        from interop.rules import functional, implicit, linalg, ode, sparse, special, stable
        from interop_conformance.drivers import load_driver
        for name in sys.argv[1:]:
            driver = load_driver(name)
            x = driver.array(np.eye(2, dtype=np.float32))
            for f in (linalg.expm, interop.primitive(lambda x: x / 2)):
                driver.vjp(lambda xs: [f(*xs)], [x])[1]([x])
        print(*[f"{o.__name__}.{n}" for o, n, value in before if vars(o).get(n) is not value])
    """
    command = [sys.executable, "-c", textwrap.dedent(code), *NAMES]
    replaced = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    assert replaced.split() == []


@each(["autograd"])
def test_a_box_is_an_integer_only_in_array_code(engine):
    def unrelated():
        return engine.autograd.grad(lambda x: x * int(x))(2.0)

    meanwhile = []

    @interop.primitive
    def f(x):
        meanwhile.append(in_another_thread(lambda: int(x)))
        return x * int(x)

    assert engine.autograd.grad(f)(2.0) == 2
    assert meanwhile == [TypeError]
    with pytest.raises(TypeError, match="ArrayBox"):
        unrelated()


@each(["autograd"])
def test_operators_are_mended_in_a_pullback_at_second_order(engine):
    log = interop.primitive(lambda x: engine.xp.log(x))
    log.rrule(lambda x: (log(x), lambda dy: dy * (1e200 / x)))
    curvature = engine.autograd.grad(engine.autograd.grad(log))(1e200)
    assert curvature == pytest.approx(-1e-200, rel=1e-14, abs=0)


@each(["jax"])
def test_item_drops_a_derivative_only_outside_array_code(engine):
    meanwhile = []

    def captures(x):
        @interop.primitive
        def f(y):
            meanwhile.append(in_another_thread(x.item))
            return y * x.item()

        return f(engine.array(np.array(1.0)))

    with pytest.raises(interop.RuleError, match="handed NumPy or Python"):
        engine.jax.grad(captures)(2.0)
    assert meanwhile == [2]
    assert engine.jax.grad(lambda x: x * x.item())(2.0) == 2


@each(FUNCTIONAL)
def test_at_copies_in_a_pullback_at_second_order(engine):
    cube = interop.primitive(lambda x: x**3)

    @cube.rrule
    def _(x):
        xp = interop.namespace(x)
        return cube(x), lambda dy: xpx.at(xp.zeros(3, dtype=x.dtype))[:].set(3 * x * x * dy, xp=xp)

    assert_close(grad(engine, grad(engine, cube))(engine.array(X)), 6 * X)


@each(["torch"])
def test_at_writes_in_place_outside_array_code(engine):
    interop.primitive(lambda x: x)(x := engine.array(X))
    assert xpx.at(x)[0].set(7.0, xp=engine.xp) is x
