"""The largest errors of the linear algebra rules at their hard points, against mpmath.

python benchmarks/linalg_accuracy.py [ENGINE ...]
"""

import argparse
import os
import sys
from collections import Counter, defaultdict
from pathlib import Path

os.environ.setdefault("JAX_ENABLE_X64", "1")
sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import numpy as np

import engines
from rules.linalg.hard_points import POINTS, errors


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("engines", nargs="*", default=engines.NAMES, metavar="ENGINE")
    found = defaultdict(list)
    for name in parser.parse_args().engines:
        for index, point in enumerate(POINTS):
            for order in range(1, point.order + 1):
                found[point.function, order] += errors(engines.load(name), index, order).values()
    print("| Function | Points | Value and first order | Second order |\n|---|---|---|---|")
    for function, count in Counter(point.function for point in POINTS).items():
        first, second = (np.max(found[function, order]) for order in (1, 2))
        print(f"| `{function}` | {count} | {first:.0e} | {second:.0e} |")


if __name__ == "__main__":
    main()
