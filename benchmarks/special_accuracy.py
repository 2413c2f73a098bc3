"""Measure the error of the special functions' derivatives against mpmath.

    python benchmarks/special_accuracy.py [--points N] [FUNCTION ...]

Prints the table in docs/special-functions.md. The points are drawn by the tests' own sweeps.
"""

import argparse
import sys
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from rules.special import sweeps


def summary(errors):
    """The worst error, and how many points got NaN for an answer."""
    declined = np.isnan(errors).sum()
    note = f" ({declined} of {errors.size} NaN)" if declined else ""
    return f"{np.nanmax(errors):.0e}{note}"


def main():
    names = list(dict.fromkeys(sweep.function for sweep in sweeps.SWEEPS))
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("functions", nargs="*", metavar="FUNCTION", help="default: all")
    parser.add_argument(
        "--points",
        type=int,
        default=200,
        help="for each first derivative; a second derivative gets a fifth as many",
    )
    options = parser.parse_args()
    if unknown := set(options.functions) - set(names):
        parser.error(f"there is no sweep of {', '.join(unknown)}: choose from {', '.join(names)}")
    print("| Function | First order, worst | First order, median | Second order, worst |")
    print("|---|---|---|---|")
    for name in options.functions or names:
        errors = {1: [], 2: []}
        for sweep in sweeps.SWEEPS:
            if sweep.function == name:
                count = max(1, options.points // (1 if len(sweep.wrt) == 1 else 5))
                errors[len(sweep.wrt)].append(sweeps.errors(sweep, sweeps.points(sweep, count)))
        first, second = map(np.concatenate, errors.values())
        cells = f"`{name}`", summary(first), f"{np.nanmedian(first):.0e}", summary(second)
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
