"""Time and peak memory of a value and its gradient: each rule, beside the engine differentiating
the plain code.

    python benchmarks/functional.py [-k TEXT] [--engine NAME]
"""

import argparse
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from steps import ENGINES
from timing import duration, print_table, side_by_side

from interop.rules.basic import concat, diagm, masked_min, tanh
from interop.rules.functional import sum_map
from interop.rules.implicit import fixed_point, linear_solve, root
from interop.rules.ode import odeint
from interop.rules.polynomial import chebvander, legvander


class Case(NamedTuple):
    title: str
    x: np.ndarray
    rule: Callable
    plain: Callable
    rtol: float = 1e-8


def sum_map_case(engine, rng, size=4_000_000):
    xp = engine.np

    def f(x):
        return xp.tanh(x * x + 1) * xp.exp(x)

    x = rng.normal(size=size)
    title = f"`sum_map`, five operations on {size:,} elements"
    return Case(title, x, lambda x: sum_map(f, x), lambda x: xp.sum(f(x)))


def sum_map_32_mib_case(engine, rng):
    """From 32 MiB, glibc maps each temporary afresh, which is most of an eager engine's time."""
    return sum_map_case(engine, rng, 2**22)


def _vander_case(vander, following, engine, rng):
    xp, weights = engine.np, engine.array(rng.normal(size=33))

    def recurrence(x, deg):
        rows = [x * 0 + 1, x]
        for n in range(1, deg):
            rows.append(following(n, x, rows[-1], rows[-2]))
        return xp.stack(rows, -1)

    def loss(basis):
        return lambda x: xp.sum((basis(x, 32) @ weights) ** 2)

    title = f"`{vander.__name__}`, degree 32 at 100,000 points"
    return Case(title, rng.uniform(-1, 1, size=100_000), loss(vander), loss(recurrence))


def legvander_case(engine, rng):
    def following(n, x, current, previous):
        return ((2 * n + 1) * x * current - n * previous) / (n + 1)

    return _vander_case(legvander, following, engine, rng)


def chebvander_case(engine, rng):
    return _vander_case(chebvander, lambda n, x, last, before: 2 * x * last - before, engine, rng)


def _fixed_point_case(title, step, start, params, engine):
    def loss(solve):
        return lambda p: engine.np.sum(solve(p) ** 2)

    return Case(
        f"`fixed_point`, {title}; 200 iterations",
        params,
        loss(lambda p: fixed_point(step, start, p)),
        loss(lambda p: engine.repeat(200, lambda x: step(x, p), start)),
    )


def fixed_point_dense_case(engine, rng):
    """The contraction is such that the solver too takes about 200 iterations."""
    bias = engine.array(0.02 * rng.normal(size=1000))

    def step(x, w):
        return engine.np.tanh(w @ x + bias)

    w = 0.82 * np.linalg.qr(rng.normal(size=(1000, 1000))).Q
    return _fixed_point_case("a 1,000 by 1,000 layer", step, 0 * bias, w, engine)


def fixed_point_elementwise_case(engine, rng):
    mean = engine.array(rng.uniform(0, np.pi, size=100_000))

    def step(anomaly, eccentricity):
        return mean + eccentricity * engine.np.sin(anomaly)

    eccentricity = rng.uniform(0, 0.85, size=100_000)
    return _fixed_point_case("100,000 Kepler equations", step, mean, eccentricity, engine)


def linear_solve_case(engine, rng):
    xp, b = engine.np, engine.array(rng.normal(size=100_000))

    def matvec(x, diagonal):
        return diagonal * x - xp.roll(x, 1) - xp.roll(x, -1)

    def conjugate_gradients(diagonal):
        def step(state):
            x, residual, direction, size = state
            image = matvec(direction, diagonal)
            length = size / xp.sum(direction * image)
            residual = residual - length * image
            following = xp.sum(residual * residual)
            turned = residual + following / size * direction
            return x + length * direction, residual, turned, following

        return engine.repeat(100, step, (0 * b, b, b, xp.sum(b * b)))[0]

    return Case(
        "`linear_solve`, 100,000 unknowns; 100 steps of conjugate gradients",
        rng.uniform(2.05, 2.15, size=len(b)),
        lambda diagonal: xp.sum(linear_solve(matvec, b, diagonal) ** 2),
        lambda diagonal: xp.sum(conjugate_gradients(diagonal) ** 2),
    )


def root_case(engine, rng):
    xp, size = engine.np, 1000
    matrix = engine.array(2 * np.eye(size) + rng.normal(size=(size, size)) / size**0.5)
    identity = engine.array(np.eye(size))

    def residual(x, load):
        return matrix @ x + x * x * x - load

    def newton(load):
        def step(x):
            return x - xp.linalg.solve(matrix + 3 * x * x * identity, residual(x, load))

        return engine.repeat(8, step, 0 * load)

    return Case(
        "`root`, 1,000 unknowns; 8 dense Newton steps",
        rng.normal(size=size),
        lambda load: xp.sum(root(residual, 0 * load, load) ** 2),
        lambda load: xp.sum(newton(load) ** 2),
    )


def odeint_case(engine, rng):
    xp, start = engine.np, engine.array(rng.normal(size=(256, 32)))

    def f(y, t, w):
        return xp.tanh(y @ w)

    def runge_kutta(w, h=4 / 128):
        def step(y):
            k1 = f(y, 0, w)
            k2 = f(y + h / 2 * k1, 0, w)
            k3 = f(y + h / 2 * k2, 0, w)
            return y + h / 6 * (k1 + 2 * (k2 + k3) + f(y + h * k3, 0, w))

        return engine.repeat(128, step, start)

    return Case(
        "`odeint`, a neural ODE of 256 by 32 states; 128 fixed steps of RK4",
        rng.normal(size=(32, 32)) / 32**0.5,
        lambda w: xp.sum(odeint(f, start, [0.0, 4.0], w)[-1] ** 2),
        lambda w: xp.sum(runge_kutta(w) ** 2),
        rtol=1e-6,
    )


def _small_case(title, size, rule, plain, engine, rng):
    def loss(function):
        return lambda x: engine.np.sum(function(x) ** 2)

    return Case(title, rng.normal(size=size), loss(rule), loss(plain))


def tanh_case(engine, rng):
    return _small_case("`tanh`, a million elements", 10**6, tanh, engine.np.tanh, engine, rng)


def diagm_case(engine, rng):
    def rule(x):
        return diagm({0: x, 1: x[1:]})

    def plain(x):
        return engine.np.diag(x) + engine.np.diag(x[1:], 1)

    return _small_case("`diagm`, two diagonals of 1,000", 1000, rule, plain, engine, rng)


def masked_min_case(engine, rng):
    xp, mask = engine.np, engine.array(rng.normal(size=10**6) > 0)

    def plain(x):
        return xp.min(xp.where(mask, x, xp.inf))

    title = "`masked_min`, a million elements"
    return _small_case(title, 10**6, lambda x: masked_min(x, mask), plain, engine, rng)


def concat_case(engine, rng):
    rule, plain = (lambda x: concat([x, 2 * x])), (lambda x: engine.np.concatenate([x, 2 * x]))
    return _small_case("`concat`, two arrays of a million", 10**6, rule, plain, engine, rng)


CASES = [
    *(sum_map_case, sum_map_32_mib_case, legvander_case, chebvander_case),
    *(fixed_point_dense_case, fixed_point_elementwise_case, linear_solve_case, root_case),
    *(odeint_case, tanh_case, diagm_case, masked_min_case, concat_case),
]


def rows(cases, engines):
    for make in cases:
        for engine in engines:
            case = make(engine, np.random.default_rng(0))
            x, losses = engine.array(case.x), (case.rule, case.plain)
            ours, theirs = side_by_side(*(engine.reverse(f, x) for f in losses), rtol=case.rtol)
            times = duration(ours), duration(theirs), f"{theirs / ours:.2f}x"
            peaks = [f"{engine.peak(f, x) / 1e6:.1f} MB" for f in losses]
            yield case.title if engine is engines[0] else "", engine.label, *times, *peaks


def main():
    parser = argparse.ArgumentParser(description=__doc__.split("\n\n")[0])
    parser.add_argument("-k", default="", metavar="TEXT", help="cases whose name contains it")
    parser.add_argument("--engine", action="append", choices=ENGINES)
    options = parser.parse_args()
    engines = [ENGINES[name]() for name in options.engine or ENGINES]
    header = ["Case", "Engine", "Rule", "Plain", "Speedup", "Rule's peak", "Plain peak"]
    print_table(header, rows([case for case in CASES if options.k in case.__name__], engines))


if __name__ == "__main__":
    main()
