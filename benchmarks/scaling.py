"""How the time and peak memory of value and gradient grow with ten times the numbers in the input.

    python benchmarks/scaling.py [-k TEXT] [--engine NAME]

The mathematics grows tenfold, except for the time of a dense factorization, which grows 32-fold.
The default engine is autograd, the one on which the memory of host code is counted too.
"""

import argparse
import warnings

import numpy as np
from steps import ENGINES
from timing import print_table, side_by_side
from wide import cases, loss_of

SIZES = {
    "special": (10_000, 100_000),
    "stable": (300_000, 3_000_000),
    "linalg": (150, 474),
    "sparse": (20_000, 200_000),
}


def growth(engine, case):
    _, f, (_, name), index, inputs = case
    problems = []
    for plain in inputs:
        args = [engine.array(a) if isinstance(a, np.ndarray) else a for a in plain]
        problems.append((loss_of(f, name, index, args), args[index]))
    small, large = problems
    a, b = side_by_side(
        engine.reverse(*small), engine.reverse(*large), rtol=None, seconds=0.3, rounds=2
    )
    return f"{b / a:.1f}x", f"{engine.peak(*large) / engine.peak(*small):.1f}x"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("-k", default="", help="only functions whose name holds this")
    parser.add_argument("--engine", choices=ENGINES, default="autograd")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    engine = ENGINES[options.engine]()
    chosen = (case for case in cases(SIZES) if options.k in case[0])
    print_table(("Function", "Time", "Memory"), ((c[0], *growth(engine, c)) for c in chosen))


if __name__ == "__main__":
    main()
