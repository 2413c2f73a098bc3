"""Each library function on each engine, beside the engine's own derivative or the SciPy value.

    python benchmarks/wide.py [-k TEXT] [--engine NAME] [--way COLUMN] [--all-ways]
                              [--size NAME] [--gpu]

A cell is our speed as a multiple of the engine's, on a small, a medium and a large input. Where the
engine has no such derivative or gets another one, it is our time in calls of the bare NumPy
function, in brackets. By default this times value and gradient, as each engine is usually run.
"""

import argparse
import warnings

import numpy as np
import scipy.sparse
from steps import ENGINES, Torch
from timing import print_table, require_equal, side_by_side

from interop.adapter import installed_engines
from interop.rules import linalg, sparse, special, stable
from interop.tree import flatten
from interop_conformance.coverage.natives import native

RNG = np.random.default_rng(0)
SIZE_NAMES = ("small", "medium", "large")
SIZES = {
    "special": (12, 10_000, 200_000),
    "stable": (12, 200_000, 2_000_000),
    "linalg": (5, 300, 800),
    "sparse": (20, 30_000, 300_000),
}


def uniform(sizes, *ranges):
    return [[RNG.uniform(*each, n) for each in ranges] for n in sizes]


def definite(orders):
    matrices = [RNG.normal(size=(n, n)) / n**0.5 for n in orders]
    return [[a @ a.T / 4 + np.eye(len(a))] for a in matrices]


def general(orders, *rest):
    matrices = [RNG.normal(size=(n, n)) / n**0.5 / 2 + np.eye(n) for n in orders]
    return [[a, *(r(len(a)) for r in rest)] for a in matrices]


def on_csr(f, unknowns, **options):
    """A function of the entries of a tridiagonal matrix and of a vector, and its inputs."""
    bands = {
        n: scipy.sparse.diags_array(
            [-1, 2.0 + np.geomspace(1, n, n), -1], offsets=[-1, 0, 1], shape=(n, n), format="csr"
        )
        for n in unknowns
    }

    def call(data, b):
        a = bands[b.shape[0]]
        matrix = sparse.CSR(data, a.indices, a.indptr, a.shape)
        return f(matrix, **options)[0] if options else f(matrix, b)

    return call, [[a.data, RNG.normal(size=n)] for n, a in bands.items()]


def cases(sizes=SIZES):
    """Name, our function, the home of the engines' own, the argument to vary, and the inputs."""
    order, x, shape, unit = (0.2, 6), (0.5, 20), (0.5, 12), (0.05, 0.95)
    for names, ranges, varied in [
        ("jv yv iv kv ive kve", (order, x), (0, 1)),
        ("j0 k0 erfcx", (x,), (0,)),
        ("gammainc gammaincc", (shape, x), (0, 1)),
        ("betainc betaincinv", (shape, shape, unit), (0, 2)),
        ("gammaincinv stdtrit", (shape, unit), (0, 1)),
        ("stdtr", (shape, (-4, 4)), (0, 1)),
        ("hyp1f1", (order, shape, (-5, 5)), (0, 2)),
        ("hyp2f1", ((0.2, 3), (0.2, 3), shape, (-0.8, 0.8)), (0, 3)),
        ("ellipk ellipe lambertw wofz", (unit,), (0,)),
    ]:
        for name in names.split():
            f = getattr(special, name)
            for index in varied:
                # A derivative in a parameter, or JAX's own hypergeometric one, would take seconds.
                slow = name.startswith("hyp") or (len(varied) > 1 and index == 0)
                counts = [n if n < 100 or not slow else n // 10 for n in sizes["special"]]
                label = (
                    f"`{name}` in `{f.signature.name(index)}`" if len(varied) > 1 else f"`{name}`"
                )
                yield label, f, ("scipy.special", name), index, uniform(counts, *ranges)
    for name, home, count in [
        ("norm", "numpy.linalg", 1),
        *((name, "numpy", 1) for name in ("sinc", "expm1", "prod")),
        *((name, "numpy", 2) for name in ("logaddexp", "power")),
        ("logsumexp", "scipy.special", 1),
        ("xlogy", "scipy.special", 2),
    ]:
        inputs = uniform(sizes["stable"], *[(0.999, 1.001) if name == "prod" else (0.1, 3)] * count)
        yield f"`{name}`", getattr(stable, name), (home, name), 0, inputs
    yield (
        "`cumprod`",
        stable.cumprod,
        ("numpy", "cumprod"),
        0,
        [[*a, 0] for a in uniform(sizes["stable"], (0.999, 1.001))],
    )
    vector, orders = RNG.standard_normal, sizes["linalg"]
    for names, home, inputs in [
        ("det slogdet pinv qr eig svd", "numpy.linalg", general(orders)),
        ("solve lstsq", "numpy.linalg", general(orders, vector)),
        ("cholesky eigh", "numpy.linalg", definite(orders)),
        ("expm logm sqrtm polar", "scipy.linalg", general(orders)),
        ("fractional_matrix_power", "scipy.linalg", general(orders, lambda n: 0.3)),
        ("low_rank", "", general(orders, lambda n: n // 2)),
    ]:
        for name in names.split():
            yield f"`{name}`", getattr(linalg, name), (home, name), 0, inputs
    yield (
        "`funm_hermitian`",
        lambda a: linalg.funm_hermitian(a, lambda w: w**1.5),
        ("", ""),
        0,
        definite(orders),
    )
    for name, options in [("matmul", {}), ("spsolve", {}), ("eigsh", {"k": 2, "sigma": 0.0})]:
        f, inputs = on_csr(getattr(sparse, name), sizes["sparse"], **options)
        yield f"`{name}`", f, ("", ""), 0, inputs


def loss_of(f, name, index, args):
    def loss(x):
        if name in ("cholesky", "eigh"):  # The engines differ in which triangle they differentiate.
            x = (x + x.T) / 2
        result = flatten(f(*args[:index], x, *args[index + 1 :]))[0]
        results = result[:1] if name in ("lstsq", "eig") else result
        # Even powers hide the free signs of vectors, and the fourth is not constant on them.
        squares = [(y * y.conj()).real if "complex" in str(y.dtype) else y * y for y in results]
        return sum([(s * s if len(results) > 1 else s).sum() for s in squares])

    return loss


def cell(column, engine, array, way, case, plain):
    _, f, (home, name), index, _ = case
    if name == "cumprod" and column in ("torch, vmap", "torch, compiled"):
        home = ""  # Where torch cannot look for zeros, its derivative takes quadratic memory.
    args = [array(a) if isinstance(a, np.ndarray) else a for a in plain]

    def run(function):
        return way(loss_of(function, name, index, args), args[index])

    ours, theirs = run(f), native(engine, home, name) if home else None
    expected = ours()
    try:
        theirs = run(theirs)
        require_equal(theirs(), expected, 1e-7)
    except Exception:  # It lacks the function or the derivative, or gets another one.
        a, b = side_by_side(ours, lambda: f(*plain), rtol=None, seconds=0.1, rounds=2)
        return f"[{a / b:.2g}]" if a < 100 * b else f"[{a / b:.0f}]"
    a, b = side_by_side(ours, theirs, rtol=None, seconds=0.2)
    return f"{b / a:.2f}" if b < 10 * a else f"{b / a:.0f}"


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("-k", action="append", help="only functions whose name holds this")
    parser.add_argument("--engine", action="append", choices=ENGINES)
    parser.add_argument("--way", action="append", help="a column, such as 'JAX, forward'")
    parser.add_argument("--all-ways", action="store_true", help="forward, vmap and compiled too")
    parser.add_argument("--size", action="append", choices=SIZE_NAMES)
    parser.add_argument("--gpu", action="store_true")
    options = parser.parse_args(argv)
    warnings.simplefilter("ignore")
    columns = {}
    for engine in options.engine or installed_engines():
        steps = Torch("cuda") if options.gpu and engine == "torch" else ENGINES[engine]()
        array, ways = steps.array, steps.ways
        chosen = ways if options.all_ways else options.way or list(ways)[:1]
        columns |= {label: (label, engine, array, ways[label]) for label in chosen if label in ways}

    def rows():
        for case in cases():
            if any(text in case[0] for text in options.k or [""]):
                inputs = [case[-1][SIZE_NAMES.index(size)] for size in options.size or SIZE_NAMES]
                cells = [[cell(*c, case, plain) for plain in inputs] for c in columns.values()]
                yield case[0], *(" / ".join(each) for each in cells)

    print_table(("Function", *columns), rows())


if __name__ == "__main__":
    main()
