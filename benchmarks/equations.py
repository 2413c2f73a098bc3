"""One value and gradient of each equation solver, beside SciPy's value alone, and beside the
engine differentiating a Kronecker solve or an iteration.

    OMP_NUM_THREADS=1 python benchmarks/equations.py [-k TEXT] [--engine NAME]

Times are of the CPU, so that a busy machine distorts them less.
"""

import argparse
import time

import numpy as np
import scipy.integrate
import scipy.linalg
import scipy.optimize.elementwise
import scipy.sparse
import scipy.sparse.linalg
from steps import ENGINES
from timing import duration, print_table, require_equal

import interop
from interop.rules import linalg, sparse
from interop.rules.implicit import bracketed_root
from interop.rules.integrate import quad
from interop.rules.interpolate import interp


def system(rng, n):
    """A matrix whose eigenvalues are within 0.7 of zero, an input matrix, and two costs."""
    a, b = 0.65 * rng.normal(size=(n, n)) / n**0.5, rng.normal(size=(n, n // 4)) / n**0.5
    return a, b, np.eye(n), np.eye(n // 4)


def beside_scipy(rng):
    """A title, the argument that is differentiated, our function of it, and SciPy's."""

    def same(title, name, x, call):
        ours, theirs = getattr(linalg, name), getattr(scipy.linalg, name)
        return f"`{name}`, {title}", x, lambda x: call(ours, x), lambda x: call(theirs, x)

    a, _, q, _ = system(rng, 300)
    yield same("300 rows", "solve_sylvester", a + q, lambda f, x: f(x, a.T + q, q))
    yield same("300 rows", "solve_continuous_lyapunov", a - q, lambda f, x: f(x, q))
    yield same("300 rows", "solve_discrete_lyapunov", a, lambda f, x: f(x, q))
    yield same("300 rows", "eigh", a @ a.T + q, lambda f, x: f(a + a.T, x)[1] ** 2)
    small, *rest = system(rng, 120)
    yield same("120 states", "solve_continuous_are", small, lambda f, x: f(x, *rest))
    yield same("120 states", "solve_discrete_are", small, lambda f, x: f(x, *rest))
    for half, n in (1, 1_000_000), (8, 200_000):
        ab, b = rng.uniform(-1, 1, (2 * half + 1, n)), rng.normal(size=n)
        ab[half] += 2 * half + 2
        title = f"{len(ab)} diagonals of {n:,}"
        yield same(title, "solve_banded", ab, lambda f, x, h=half, b=b: f((h, h), x, b))

    m = scipy.sparse.diags_array([3.0, -6, 3], offsets=[-1, 0, 1], shape=(100_000,) * 2).tocsr()
    v = rng.normal(size=m.shape[0])
    yield (
        "`expm_multiply`, diffusion on 100,000 points",
        m.data,
        lambda data: sparse.expm_multiply(sparse.CSR(data, m.indices, m.indptr, m.shape), v),
        lambda data: scipy.sparse.linalg.expm_multiply(m, v),
    )

    def decay(t, p):
        return interop.namespace(p).exp(-p * t * t)

    def kepler(x, mean):
        return x - 0.6 * interop.namespace(mean).sin(x) - mean

    p = rng.uniform(0.5, 3, 100_000)
    for end in 1.0, np.inf:
        yield (
            f"`quad`, 100,000 elements from 0 to {end}",
            p,
            lambda p, end=end: quad(decay, 0.0, end, p),
            lambda p, end=end: scipy.integrate.quad_vec(decay, 0, end, args=(p,), epsrel=1e-12)[0],
        )
    yield (
        "`bracketed_root`, 100,000 Kepler equations",
        p,
        lambda p: bracketed_root(kepler, 0.0, 4.0, p),
        lambda p: scipy.optimize.elementwise.find_root(kepler, (0.0, 4.0), args=(p,)).x,
    )
    x, knots = rng.uniform(0, 1, 1_000_000), np.linspace(0, 1, 1000)
    yield (
        "`interp`, 1,000,000 points on 1,000 knots",
        np.sin(knots),
        lambda values: interp(x, knots, values),
        lambda values: np.interp(x, knots, values),
    )


def beside_the_engine(rng):
    """A title, the argument, our function of it, and the same in the engine's own operations."""
    a, _, q, _ = system(rng, 40)
    large, b, cost, r = system(rng, 120)

    def by_kronecker(a):
        xp, n = interop.namespace(a), len(q)
        product = xp.reshape(a[:, None, :, None] * a[None, :, None, :], (n * n, n * n))
        x = xp.linalg.solve(xp.eye(n * n, dtype=a.dtype) - product, xp.asarray(q.reshape(-1, 1)))
        return xp.reshape(x, (n, n))

    def by_iteration(a):
        xp = interop.namespace(a)
        x, inputs = xp.asarray(cost), xp.asarray(b)
        for _ in range(200):
            bx = inputs.T @ x
            gain = xp.linalg.solve(xp.asarray(r) + bx @ inputs, bx @ a)
            x = a.T @ x @ (a - inputs @ gain) + xp.asarray(cost)
            x = (x + x.T) / 2
        return x

    title = "`solve_discrete_lyapunov`, 40 rows; a Kronecker solve"
    yield title, a, lambda a: linalg.solve_discrete_lyapunov(a, q), by_kronecker
    title = "`solve_discrete_are`, 120 states; 200 iterations"
    yield title, 1.5 * large, lambda a: linalg.solve_discrete_are(a, b, cost, r), by_iteration


def cpu_seconds(*functions, rounds=3):
    """The best time of each, over interleaved rounds. The first round also compiles."""
    best = [np.inf] * len(functions)
    for _ in range(rounds):
        for i, function in enumerate(functions):
            start = time.process_time()
            function()
            best[i] = min(best[i], time.process_time() - start)
    return best


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-k", default="", help="only the cases whose title has this text")
    parser.add_argument("--engine", default="autograd", choices=ENGINES)
    options = parser.parse_args()
    engine, rng = ENGINES[options.engine](), np.random.default_rng(0)

    def step(fn, x):
        return engine.reverse(lambda x: engine.np.sum(fn(x)), engine.array(x))

    def against_scipy():
        for title, x, ours, theirs in beside_scipy(rng):
            if options.k in title:
                require_equal(ours(x), theirs(x), rtol=1e-7)
                times = cpu_seconds(step(ours, x), lambda x=x, theirs=theirs: theirs(x))
                yield title, *map(duration, times), f"{times[0] / times[1]:.2g}x"

    def against_the_engine():
        for title, x, ours, plain in beside_the_engine(rng):
            if options.k in title:
                steps = step(ours, x), step(plain, x)
                require_equal(steps[0](), steps[1](), rtol=1e-7)
                times = cpu_seconds(*steps)
                yield title, *map(duration, times), f"{times[1] / times[0]:.2g}x"

    print_table(["Case", "Value and gradient", "SciPy's value", "Cost"], against_scipy())
    print()
    print_table(["Case", "Value and gradient", "The engine's", "Speed"], against_the_engine())


if __name__ == "__main__":
    main()
