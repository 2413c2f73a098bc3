"""`odeint` and `root` beside the engines' own libraries of solvers, for value and gradient.

    python benchmarks/solvers.py [-k TEXT]

torchdiffeq is in requirements/bridges.txt. Each gets the loosest tolerance at which its gradient is
as accurate as ours.
"""

import argparse

import numpy as np
from steps import Jax, Torch
from timing import duration, print_table, side_by_side, to_numpy

from interop.rules.implicit import root
from interop.rules.ode import odeint

RNG = np.random.default_rng(0)


def predators(xp):
    def f(y, t, p):
        return xp.stack([p[0] * y[0] - p[1] * y[0] * y[1], p[2] * y[0] * y[1] - p[3] * y[1]])

    return f, np.ones(2), np.linspace(0, 10, 11), np.array([1.5, 1, 1, 3])


def neural(xp):
    start, weights = RNG.normal(size=(256, 32)), RNG.normal(size=(32, 32)) / 32**0.5
    return lambda y, t, w: xp.tanh(y @ w), start, np.array([0.0, 4.0]), weights


def by_interop(f, y0, ts, p, rtol):
    return odeint(f, y0, ts, p, rtol=rtol, atol=rtol)


def by_torchdiffeq(f, y0, ts, p, rtol):
    import torchdiffeq

    return torchdiffeq.odeint(lambda t, y: f(y, t, p), y0, ts, rtol=rtol, atol=rtol)


def by_diffrax(f, y0, ts, p, rtol):
    import diffrax

    term = diffrax.ODETerm(lambda t, y, p: f(y, t, p))
    options = {
        "saveat": diffrax.SaveAt(ts=ts),
        "stepsize_controller": diffrax.PIDController(rtol, rtol),
    }
    return diffrax.diffeqsolve(term, diffrax.Dopri5(), ts[0], ts[-1], None, y0, p, **options).ys


def ode_steps(engine, problem, peer):
    f, *arrays = problem(engine.np)
    y0, ts, p = map(engine.array, arrays)

    def step(solve, rtol):
        return engine.reverse(lambda p: (solve(f, y0, ts, p, rtol) ** 2).sum(), p)

    exact = to_numpy(step(peer, 1e-12)())[1]

    def error(step):
        return np.linalg.norm(to_numpy(step())[1] - exact)

    ours = step(by_interop, 1e-7)
    allowed, steps = error(ours), (step(peer, 10.0 ** (-k / 2)) for k in range(10, 24))
    return ours, next(theirs for theirs in steps if error(theirs) <= allowed)


def root_steps(engine, size):
    import optimistix

    matrix = engine.array(2 * np.eye(size) + RNG.normal(size=(size, size)) / size**0.5)
    start, load = engine.array(np.zeros(size)), engine.array(RNG.normal(size=size))

    def residual(x, load):
        return matrix @ x + x**3 - load

    def theirs(residual, x0, load):
        return optimistix.root_find(residual, optimistix.Newton(1e-10, 1e-10), x0, load).value

    return [
        engine.reverse(lambda load, solve=solve: (solve(residual, start, load) ** 2).sum(), load)
        for solve in (root, theirs)
    ]


CASES = {
    ("`odeint`, 2 states, eager torch", "torchdiffeq"): lambda: ode_steps(
        Torch(), predators, by_torchdiffeq
    ),
    ("`odeint`, 8,192 states, eager torch", "torchdiffeq"): lambda: ode_steps(
        Torch(), neural, by_torchdiffeq
    ),
    ("`odeint`, 2 states, `jax.jit`", "diffrax"): lambda: ode_steps(Jax(), predators, by_diffrax),
    ("`odeint`, 8,192 states, `jax.jit`", "diffrax"): lambda: ode_steps(Jax(), neural, by_diffrax),
    ("`root`, 5 unknowns, `jax.jit`", "optimistix"): lambda: root_steps(Jax(), 5),
    ("`root`, 300 unknowns, `jax.jit`", "optimistix"): lambda: root_steps(Jax(), 300),
}


def rows(text):
    for (name, peer), steps in CASES.items():
        if text in name:
            a, b = side_by_side(*steps(), rtol=1e-4)
            yield name, peer, duration(a), duration(b), f"{b / a:.2f}x"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.split("\n\n")[0])
    parser.add_argument("-k", default="", metavar="TEXT", help="cases whose name contains it")
    print_table(("Case", "Against", "Ours", "Theirs", "Speed"), rows(parser.parse_args().k))
