"""Derivatives of any order on each engine, from NumPy arguments to a NumPy result."""

import numpy as np

ENGINES = ("torch", "jax", "autograd")


def operations(engine):
    """The engine's `asarray`, its `grad`, and its `jvp(f, x, tangent) -> tangent`."""
    if engine == "torch":
        import torch

        return torch.tensor, torch.func.grad, lambda f, x, t: torch.func.jvp(f, (x,), (t,))[1]
    if engine == "jax":
        import jax

        return jax.numpy.asarray, jax.grad, lambda f, x, t: jax.jvp(f, (x,), (t,))[1]
    import autograd

    return np.asarray, autograd.grad, lambda f, x, t: autograd.make_jvp(f)(x)(t)[1]


def _compiled(function, engine):
    """JAX compiles a whole function far sooner than its operations one by one."""
    if engine != "jax":
        return function
    import jax

    return jax.jit(function)


def to_numpy(array):
    return array.numpy(force=True) if hasattr(array, "resolve_conj") else np.asarray(array)


def elementwise(function, args, wrt, engine="autograd", mode="forward"):
    """The derivative of an elementwise function, with one argument's position for each order.

    Reverse mode is for real functions. Python ints stay as they are.
    """
    asarray, grad, jvp = operations(engine)
    shape = np.broadcast_shapes(*map(np.shape, args))
    arrays = [a if type(a) is int else np.array(np.broadcast_to(a, shape)) for a in args]

    def differentiated(f, i):
        def derivative(*args):
            def of_one(x):
                return f(*args[:i], x, *args[i + 1 :])

            if mode == "forward":
                return jvp(of_one, args[i], asarray(np.ones_like(arrays[i])))
            return grad(lambda x: of_one(x).sum())(args[i])

        return derivative

    for i in wrt:
        function = differentiated(function, i)

    def of_arrays(given):
        return function(*(given.get(i, a) for i, a in enumerate(arrays)))

    given = {i: asarray(a) for i, a in enumerate(arrays) if type(a) is not int}
    return to_numpy(_compiled(of_arrays, engine)(given))


def jacobian(function, x, engine, mode="reverse", order=1):
    """The gradient, or the Hessian, of a real scalar function of one real array."""
    asarray, grad, jvp = operations(engine)
    x = np.asarray(x, float)
    inner = grad(function) if order == 2 else function
    if mode == "reverse" and order == 1:
        return to_numpy(_compiled(grad(function), engine)(asarray(x)))

    def along(x, direction):
        if mode == "forward":
            return jvp(inner, x, direction)
        return grad(lambda x: (inner(x) * direction).sum())(x)

    row, directions = _compiled(along, engine), np.eye(x.size).reshape(x.size, *x.shape)
    return np.reshape([to_numpy(row(asarray(x), asarray(d))) for d in directions], x.shape * order)
