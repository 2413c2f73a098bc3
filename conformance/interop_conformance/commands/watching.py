"""`interop check --run` and `--replay`. Both work in this process, where the functions live."""

from __future__ import annotations

import argparse
import os
import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType

from interop_conformance.api import make_settings
from interop_conformance.errors import UsageError
from interop_conformance.results import Run
from interop_conformance.watching import watch
from interop_conformance.watching.files import load_call
from interop_conformance.watching.reviewing import Review


def run_script(options: argparse.Namespace) -> Run:
    # Any option is refused before the script has spent its time.
    make_settings(options.engine or (), options.only, options.seed, require=options.require)
    script, folder = options.run.resolve(), options.save and options.save.resolve()
    if not script.is_file():
        raise UsageError(f"cannot run {options.run}: there is no such file")
    limits = {
        name: n for name in ("max_calls", "max_bytes") if (n := vars(options)[name]) is not None
    }
    with _as_main(script, options.script_arguments) as module:
        with watch(**limits) as calls:
            ending = _execute(script, module)
        run = calls.check(
            engines=options.engine,
            checks=options.only,
            seed=options.seed,
            require=options.require,
            keyword=options.k,
            surrogates=options.surrogate,
            save=folder,
        )
    if ending:
        run.interrupted = True
        run.remarks += (f"{options.run} {ending}, so these are its calls until then",)
    return run


@contextmanager
def _as_main(script: Path, arguments: Sequence[str]) -> Iterator[ModuleType]:
    """What `python script` sets up. Unlike `runpy`'s, it lasts until the calls are checked."""
    before = sys.modules["__main__"], sys.argv, sys.path[:], os.getcwd()
    module = sys.modules["__main__"] = ModuleType("__main__")
    module.__file__ = str(script)
    sys.argv = [str(script), *arguments]
    sys.path.insert(0, str(script.parent))
    try:
        yield module
    finally:
        sys.modules["__main__"], sys.argv, sys.path[:], folder = before
        os.chdir(folder)


def _execute(script: Path, module: ModuleType) -> str | None:
    """Run the script, and say how it ended if that was badly."""
    try:
        exec(compile(script.read_bytes(), str(script), "exec", dont_inherit=True), vars(module))
    except SystemExit as stop:
        return f"exited with {stop.code!r}" if stop.code else None
    except KeyboardInterrupt:
        return "was interrupted"
    except Exception as error:
        frames = error.__traceback__
        traceback.print_exception(error.with_traceback(frames and frames.tb_next))
        return f"raised {type(error).__name__}"
    return None


def replay(options: argparse.Namespace) -> Run:
    if "" not in sys.path:
        sys.path.insert(0, "")  # As `python` has it.
    call = load_call(options.replay)
    checks = options.only or ()
    settings = make_settings(
        call.function.engine, checks, options.seed, options.inductor, options.require
    )
    review = Review(settings, not checks, surrogates=options.surrogate, saved=options.replay)
    return review.as_run(review.check_call(call, call.function.name))
