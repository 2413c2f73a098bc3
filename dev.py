"""Set up a virtual environment in this checkout, then check the library or run the tests.

    python dev.py check [ARGS]       interop check, on the rule library by default
    python dev.py test [ARGS]        all but the acceptance tests; ARGS go to pytest
    python dev.py quick [ARGS]       the tests that are not marked slow
    python dev.py acceptance [ARGS]  the library, manual, examples and wheel, as users run them
    python dev.py floor [ARGS]       the quick tests, on the oldest supported releases
    python dev.py newest [ARGS]      the tests of the adapters and the core, on the newest releases
    python dev.py pytensor [ARGS]    the tests of the PyTensor adapter, on PyTensor 2 and 3
    python dev.py install            set up the environments of those three ahead of time
    python dev.py lint               ruff, mypy and import-linter
    python dev.py bench [ARGS]       the benchmarks
    python dev.py docs               build the manual into site/
    python dev.py lock [--upgrade]   write requirements/locks, after a change to requirements

It needs Python 3.11 or newer, and nothing else.
"""

import hashlib
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent
LINT_IMPORTS = "from importlinter.cli import lint_imports_command as lint; lint()"
PYTEST = "-m", "pytest", "-q", "-n", "auto", "--dist", "worksteal"
NATIVE = "tests/adapters/jax/test_native.py"
SHOW_VERSIONS = """
from importlib.metadata import version
for name in "torch", "jax", "autograd", "numpy", "scipy":
    print(name, version(name))
"""
LOCKS = {"dev.txt": "3.11", "floor.txt": "3.11", "pytensor2.txt": "3.11", "pytensor3.txt": "3.12"}
"""The environments that are pinned, and the oldest Python of each."""
UV = "uv==0.14.0"


def run(*command):
    status = subprocess.run([str(word) for word in command], cwd=ROOT).returncode
    if status:
        sys.exit(status)


def virtual_python(folder, base=lambda: sys.executable):
    python = ROOT / folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    # Where Python has no ensurepip, a first attempt leaves an interpreter and no pip.
    if not python.exists() or not any(python.parent.glob("pip*")):
        run(base(), "-m", "venv", ROOT / folder)
    return python


def environment(folder, requirements, lock=None, base=lambda: sys.executable):
    """The Python of a virtual environment, which is brought up to date if need be."""
    python = virtual_python(folder, base)
    sources = [ROOT / "pyproject.toml", *sorted((ROOT / "requirements").rglob("*.txt"))]
    wanted = hashlib.sha256(bytes(ROOT) + b"".join(map(Path.read_bytes, sources))).hexdigest()
    stamp = ROOT / folder / f"{requirements}.sha256"
    if not stamp.exists() or stamp.read_text() != wanted:
        print(f"Installing into {folder}, which takes a minute or more.", file=sys.stderr)
        install = python, "-m", "pip", "install", "-q", "--no-compile"
        versions = ("-c", f"requirements/locks/{lock}") if lock else ("--upgrade",)
        run(*install, "-r", f"requirements/{requirements}", *versions)
        # An isolated build would fetch a backend that no lock names.
        run(*install, "--no-build-isolation", "-e", ".")
        stamp.write_text(wanted)
    return python


def newer_python():
    """Python 3.12 or newer, which the newest JAX and PyTensor 3 need."""
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    found = [sys.executable, *(shutil.which(f"python3.{minor}") for minor in (13, 12, 14))]
    found += sorted(pyenv.glob("versions/3.1[2-9]*/bin/python"), reverse=True)
    for python in filter(None, found):
        probe = [python, "-c", "import sys, ensurepip; sys.exit(sys.version_info < (3, 12))"]
        if subprocess.run(probe, capture_output=True).returncode == 0:
            return python
    if not shutil.which("micromamba"):
        sys.exit("This step needs Python 3.12 or newer: put one, or micromamba, on the PATH.")
    run(
        "micromamba",
        "create",
        "-qy",
        "-p",
        ROOT / ".venv-python",
        "-c",
        "conda-forge",
        "python=3.13",
    )
    return ROOT / ".venv-python/bin/python"


def lock(*args):
    """Pin every package of the fixed environments, for all platforms and Pythons."""
    python = virtual_python(".venv-lock")
    run(python, "-m", "pip", "install", "-q", UV)
    for name, oldest in LOCKS.items():
        files = f"requirements/{name}", "-o", f"requirements/locks/{name}"
        options = "--universal", f"--python-version={oldest}", "--no-annotate", "--quiet"
        header = "--custom-compile-command=python dev.py lock"
        run(python, "-m", "uv", "pip", "compile", *files, *options, header, *args)


def other_environment(name):
    lock = None if name == "newest" else f"{name}.txt"
    base = newer_python if name in ("newest", "pytensor3") else lambda: sys.executable
    return environment(f".venv-{name}", f"{name}.txt", lock, base)


def install():
    for name in "floor", "newest", "pytensor2", "pytensor3":
        other_environment(name)


def floor(*args):
    python = other_environment("floor")
    run(python, *PYTEST, "-m", "not slow", *args)
    run(python, *PYTEST, NATIVE, *args)
    run(python, "-m", "interop_conformance", "check", "-k", "erfcx")


def newest(*args):
    python = other_environment("newest")
    run(python, "-c", SHOW_VERSIONS)
    # The core's tests cover complex numbers, whose cells would double the tables of transforms.
    run(python, *PYTEST, "tests/adapters", "-k", "not (test_cell and complex)", *args)
    run(python, *PYTEST, "tests/core", "tests/namespace", "-m", "not slow", *args)


def pytensor(*args):
    for name in "pytensor2", "pytensor3":
        python = other_environment(name)
        run(python, *PYTEST, "tests/adapters/pytensor", *args)
    run(python, *PYTEST, NATIVE, *args)  # This has a later JAX, and a NumPy that Numba takes.
    for target in "interop_conformance.suite", "interop.rules":
        run(python, "-m", "interop_conformance", "check", target, "--engine=pytensor")


def main(command=None, *args):
    for function in lock, install, floor, newest, pytensor:
        if command == function.__name__:
            return function(*args)
    steps = {
        "check": [("-m", "interop_conformance", "check", *args)],
        "test": [(*PYTEST, "-m", "not acceptance", *args)],
        "quick": [(*PYTEST, "-m", "not slow", *args)],
        "acceptance": [(*PYTEST, "-m", "acceptance", *args)],
        "lint": [
            ("-m", "ruff", "check"),
            ("-m", "ruff", "format", "--check"),
            ("-m", "mypy"),
            ("-c", LINT_IMPORTS),
        ],
        "bench": [("benchmarks/run.py", *args)],
        "docs": [("-m", "sphinx", "-q", "-W", "--keep-going", "docs", "site")],
    }
    if command not in steps:
        sys.exit(__doc__)
    python = environment(".venv", "check.txt" if command == "check" else "dev.txt", "dev.txt")
    for step in steps[command]:
        run(python, *step)


if __name__ == "__main__":
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("interop needs Python 3.11 or newer.")
    # Ctrl-C reaches the command too, which needs time to print its results so far.
    signal.signal(signal.SIGINT, lambda *_: None)
    main(*sys.argv[1:])
