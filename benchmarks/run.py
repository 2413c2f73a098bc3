"""Run the benchmarks, each in a process of its own, and print their tables.

python benchmarks/run.py [NAME ...]
"""

import subprocess
import sys
from pathlib import Path

SPEED = (
    "overhead",
    "wins",
    "native",
    "peers",
    "solvers",
    "functional",
    "bindings",
    "foreign",
    "kernels",
    "equations",
    "special_speed",
    "wide",
    "scaling",
    "checking",
)


def main(names):
    folder = Path(__file__).parent
    known = sorted({path.stem for path in folder.glob("*.py")} - {"run", "steps", "timing"})
    if not set(names) <= set(known):
        sys.exit(f"choose from {', '.join(known)}")
    statuses = []
    for name in names or SPEED:
        print(f"\n## {name}\n", flush=True)
        statuses.append(subprocess.run([sys.executable, folder / f"{name}.py"]).returncode)
    sys.exit(any(statuses))


if __name__ == "__main__":
    main(sys.argv[1:])
