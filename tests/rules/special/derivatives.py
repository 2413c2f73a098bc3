"""Derivatives of any order on an engine, from NumPy arguments to a NumPy result."""

import numpy as np

from engines import derivative, load, to_numpy


def elementwise(function, args, wrt, engine=None, mode="forward"):
    """The derivative of an elementwise function, with one argument's position for each order.

    Reverse mode is for real functions. Python ints stay as they are. By default, on autograd.
    """
    engine = engine or load("autograd")
    shape = np.broadcast_shapes(*map(np.shape, args))

    def differentiated(f, i):
        def partial(*args):
            def of_one(x):
                return f(*args[:i], x, *args[i + 1 :])

            if mode == "forward":
                return derivative(engine, of_one)(args[i])
            return engine.grad(lambda x: of_one(x).sum())(args[i])

        return partial

    for i in wrt:
        function = differentiated(function, i)

    def of_arrays(given):
        return function(*(given.get(i, a) for i, a in enumerate(args)))

    given = {i: np.broadcast_to(a, shape) for i, a in enumerate(args) if type(a) is not int}
    return to_numpy(engine.staged(of_arrays)(engine.array(given)))


def jacobian(function, x, engine, mode="reverse", order=1):
    """The gradient, or the Hessian, of a real scalar function of one real array."""
    x = np.asarray(x, float)
    inner = engine.grad(function) if order == 2 else function
    if mode == "reverse" and order == 1:
        return to_numpy(engine.staged(engine.grad(function))(engine.array(x)))

    def along(x, direction):
        if mode == "forward":
            return engine.jvp(inner, x, direction)[1]
        return engine.grad(lambda x: (inner(x) * direction).sum())(x)

    row, directions = engine.staged(along), np.eye(x.size).reshape(x.size, *x.shape)
    return np.reshape([to_numpy(row(*engine.array((x, d)))) for d in directions], x.shape * order)
