"""`interop check`: finds the examples, has workers check them, and reports."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Sequence
from contextlib import ExitStack, closing
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from interop_conformance.api import check_of, make_settings, read_config
from interop_conformance.entries import Entry
from interop_conformance.errors import UsageError
from interop_conformance.isolation.pool import default_workers, run_all
from interop_conformance.isolation.process import Process
from interop_conformance.isolation.worker import Worker
from interop_conformance.reports import html, machine, terminal
from interop_conformance.reports.wording import printable
from interop_conformance.results import Run, without_idle
from interop_conformance.targets import LIBRARY, installed_targets, parse_argument

_FORMATS = {"json": machine.as_json, "junit": machine.as_junit, "html": html.as_html}


def check(options: argparse.Namespace, started: Process | None) -> int:
    files = {name: path for name in _FORMATS if (path := getattr(options, name))}
    for path in files.values():
        _require_writable(path)
    _require_one_source(options)
    if options.run or options.replay:
        from interop_conformance.commands import watching

        run = watching.run_script(options) if options.run else watching.replay(options)
    else:
        run = _run_checks(options, started)
    try:
        for name, path in files.items():
            path.write_text(_FORMATS[name](run), encoding="utf-8")
    finally:
        terminal.show(run, Console())
    return 0 if run.ok else 1


def _require_one_source(options: argparse.Namespace) -> None:
    """The calls come from examples, a script or a file, and some options suit only one."""
    given = {
        "examples": options.targets or options.installed or options.arg or options.example,
        "--run": options.run or options.save or options.max_calls or options.max_bytes,
        "--replay": options.replay,
    }
    if sum(map(bool, given.values())) > 1:
        raise UsageError(
            "give targets, --run or --replay, and only the options of that one. A script's own "
            "arguments follow --"
        )
    if (given["--run"] or options.surrogate) and not (options.run or options.replay):
        raise UsageError("--save, --surrogate, --max-calls and --max-bytes go with --run SCRIPT")


def _require_writable(path: Path) -> None:
    """Before the run, so that its results are not lost."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error}") from None
    if path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
        raise UsageError(f"cannot write {path}: name a file in a folder that can be written to")


def _run_checks(options: argparse.Namespace, started: Process | None) -> Run:
    config = read_config(Path.cwd())
    # --only narrows what the project requires, so that one result can be reproduced alone.
    require = [
        word for word in config.require if not options.only or check_of(word) in options.only
    ]
    require += options.require
    settings = make_settings(options.engine, options.only, options.seed, options.inductor, require)
    if options.jobs is not None and options.jobs < 1:
        raise UsageError(f"--jobs is {options.jobs}: give at least 1")
    for argument in options.arg:
        parse_argument(argument)
    targets, root = options.targets, Path.cwd()
    if not targets and not options.installed:
        targets, root = config.targets, config.root

    run, functions = Run(settings), []
    with ExitStack() as stack:

        def start(process: Process | None = None) -> Worker:
            worker = Worker(settings, options.timeout, [str(root), *sys.path], process)
            return stack.enter_context(closing(worker))

        try:
            workers = [start(started)]
            settings = workers[0].drop_unusable_engines(are_named=bool(options.engine))
            run.settings = settings
            if options.installed:
                targets = targets + _importable(workers[0], run)
            if targets or not options.installed:
                functions = workers[0].functions(targets or [LIBRARY], options.k, options.arg)
            entries = _examples(workers[0], functions, options.example, run)
            count = min(options.jobs or default_workers(len(entries)), len(entries))
            _collect_results(workers + [start() for _ in range(count - 1)], entries, run)
        except KeyboardInterrupt:
            run.interrupted = True
    rank = {function.name: index for index, function in enumerate(functions)}
    run.results = without_idle(run.results)
    order = settings.steps.index
    run.results.sort(
        key=lambda r: (rank.get(r.name, -1), r.example or 0, order((r.engine, r.check)))
    )
    return run


def _importable(worker: Worker, run: Run) -> list[str]:
    """The installed rule modules that can be imported. Each of the others is a failure."""
    importable, settings = [], run.settings
    if not (targets := installed_targets()):
        raise UsageError("nothing to check: no installed package has an interop.rules entry point")
    for target in targets:
        try:
            worker.functions([target])
            importable.append(target)
        except UsageError as error:
            entry = Entry(target, target, target=(target,))
            first = [(engine, settings.checks[0]) for engine in settings.engines]
            run.results += [entry.result(settings, step, "fail", str(error)) for step in first]
    return importable


def _examples(
    worker: Worker, functions: Sequence[Entry], only: int | None, run: Run
) -> list[Entry]:
    entries = []
    for function in functions:
        found, results = worker.examples(function)
        entries += [entry for entry in found if only in (None, entry.index)]
        run.results += results if only is None or not found else []
    if not entries and not run.results:
        raise UsageError(f"nothing to check: there is no example {only}, counting from 0")
    return entries


def _collect_results(workers: Sequence[Worker], entries: Sequence[Entry], run: Run) -> None:
    console = Console(stderr=True)
    left = {entry.name: 0 for entry in entries}
    for entry in entries:
        left[entry.name] += len(entry.steps(run.settings))
    name = TextColumn("{task.description}", markup=False)
    columns = (BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), name)
    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    ) as bar:
        task = bar.add_task("", total=sum(left.values()))
        for result in run_all(workers, entries):
            run.results.append(result)
            left[result.name] -= 1
            bar.update(task, advance=1, description=printable(result.name))
            if not left[result.name] and not console.is_terminal:
                done = f"[{sum(not count for count in left.values())}/{len(left)}]"
                print(done, printable(result.name), file=sys.stderr, flush=True)
