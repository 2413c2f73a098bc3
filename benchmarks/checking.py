"""`interop check` on one small rule and one engine, beside importing that engine."""

import subprocess
import sys

from timing import duration, print_table, side_by_side

from interop.adapter import installed_engines


def python(*words):
    return lambda: subprocess.run([sys.executable, *words], check=True, capture_output=True)


def rows():
    for engine in installed_engines():
        check = "-m", "interop_conformance", "check", "interop_conformance.suite:partials"
        runs = [python(*check, "--engine", engine, *only) for only in ((), ("--only=vjp",))]
        times = side_by_side(
            *runs, python("-c", f"import {engine}"), rtol=None, seconds=0, rounds=1
        )
        yield engine, *map(duration, times)


if __name__ == "__main__":
    print_table(("Engine", "All eight checks", "`--only vjp`", "Importing the engine"), rows())
