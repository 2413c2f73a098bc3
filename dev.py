"""Set up a virtual environment in this checkout, then check the library or run the tests.

    python dev.py check [ARGS]    interop check, on the rule library by default
    python dev.py test [ARGS]     every test; ARGS go to pytest
    python dev.py quick [ARGS]    the tests that are not marked slow
    python dev.py lint            ruff, mypy and import-linter
    python dev.py newest [ARGS]   the JAX and autograd tests, on the newest JAX
    python dev.py bench [ARGS]    the benchmarks
    python dev.py docs            build the manual into site/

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


def run(*command):
    status = subprocess.run([str(word) for word in command], cwd=ROOT).returncode
    if status:
        sys.exit(status)


def environment(folder, requirements, base=lambda: sys.executable):
    """The Python of a virtual environment, which is brought up to date if need be."""
    python = ROOT / folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    sources = [ROOT / "pyproject.toml", *sorted((ROOT / "requirements").glob("*.txt"))]
    wanted = hashlib.sha256(bytes(ROOT) + b"".join(map(Path.read_bytes, sources))).hexdigest()
    stamp = ROOT / folder / f"{requirements}.sha256"
    # Where Python has no ensurepip, a first attempt leaves an interpreter and no pip.
    if not python.exists() or not any(python.parent.glob("pip*")):
        run(base(), "-m", "venv", ROOT / folder)
    if not stamp.exists() or stamp.read_text() != wanted:
        print(f"Installing into {folder}, which takes a minute or more.", file=sys.stderr)
        run(python, "-m", "pip", "install", "-q", "-r", f"requirements/{requirements}", "-e", ".")
        stamp.write_text(wanted)
    return python


def newer_python():
    """Python 3.12 or newer, which the newest JAX needs."""
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    found = [sys.executable, *(shutil.which(f"python3.{minor}") for minor in (13, 12, 14))]
    found += sorted(pyenv.glob("versions/3.1[2-9]*/bin/python"), reverse=True)
    for python in filter(None, found):
        probe = [python, "-c", "import sys, ensurepip; sys.exit(sys.version_info < (3, 12))"]
        if subprocess.run(probe, capture_output=True).returncode == 0:
            return python
    if not shutil.which("micromamba"):
        sys.exit("The newest JAX needs Python 3.12 or newer: put one, or micromamba, on the PATH.")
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


def main(command=None, *args):
    pytest = "-m", "pytest", "-q", "-n", "auto", "--dist", "worksteal"
    if command == "newest":
        python = environment(".venv-newest", "newest.txt", newer_python)
        run(python, *pytest, "tests/core", "tests/adapters", "--ignore=tests/adapters/torch", *args)
        run(python, *pytest, "tests/namespace", "-m", "not slow", *args)
        return
    steps = {
        "check": [("-m", "interop_conformance", "check", *args)],
        "test": [(*pytest, *args)],
        "quick": [(*pytest, "-m", "not slow", *args)],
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
    python = environment(".venv", "check.txt" if command == "check" else "dev.txt")
    for step in steps[command]:
        run(python, *step)


if __name__ == "__main__":
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("interop needs Python 3.11 or newer.")
    # Ctrl-C reaches the command too, which needs time to print its results so far.
    signal.signal(signal.SIGINT, lambda *_: None)
    main(*sys.argv[1:])
