"""The commands that show rules without checking them: `list`, `explain` and `coverage`."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from rich.console import Console
from rich.table import Table
from rich.text import Text

from interop import Primitive, RuleError, explain
from interop_conformance.drivers import choose_engines, load_driver, usable_engines
from interop_conformance.errors import UsageError
from interop_conformance.reports.wording import printable
from interop_conformance.targets import LIBRARY, functions_in, installed_targets, parse_argument


def _primitives(target: str) -> dict[str, Primitive[..., Any]]:
    if "" not in sys.path:
        sys.path.insert(0, "")  # As `python` has it, and as `check` does.
    return {name: f for name, f in functions_in(target).items() if isinstance(f, Primitive)}


def _show(title: str | None, header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    table = Table(box=None, pad_edge=False)
    for name in header:
        table.add_column(name, overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    # Into a pipe, a row stays one line.
    console = Console(width=None if sys.stdout.isatty() else 1000)
    if title:
        console.print(Text(printable(title), style="bold"))
    console.print(table)
    console.print()


def list_rules(options: argparse.Namespace) -> int:
    engines, status, shown = options.engine and choose_engines(options.engine), 0, 0
    for target in options.targets or [LIBRARY, *installed_targets()]:
        try:
            found = _primitives(target)
        except UsageError as error:
            if options.targets:
                raise
            print(f"interop list: {printable(str(error))}", file=sys.stderr)
            status = 1
            continue
        rows = [row for n, f in found.items() if options.k in n for row in _rows(n, f, engines)]
        if rows:
            _show(target, ("primitive", "code", "engines", "reverse", "forward"), rows)
        shown += len(rows)
    if not shown:
        raise UsageError(
            "nothing to list: found no primitive" + f" named like {options.k!r}" * bool(options.k)
        )
    return status


def _rows(name: str, f: Primitive[..., Any], engines: Sequence[str] | None) -> Iterator[list[str]]:
    """A row for each group of engines that choose alike."""
    cells: dict[str, list[str]] = {}
    conditional = " (unless a when= holds)" * any(rule.when for rule in f.rules)
    for verdict in explain(f).verdicts:
        rule = verdict.rule
        if rule is None:
            cell = "constant" if not f.differentiable else "none" if f.host else "through its code"
        else:
            source = "/".join(Path(rule.location).parts[-2:])
            cell = f"{'derived from ' * verdict.derived}{'host ' * rule.host}{rule.kind} {source}"
        if not engines or verdict.engine in engines:
            cells.setdefault(verdict.engine, []).append(cell + conditional)
    for choice in dict.fromkeys(map(tuple, cells.values())):
        alike = [engine for engine, its in cells.items() if tuple(its) == choice]
        group = "all" if len(alike) == len(cells) > 1 else ", ".join(alike)
        yield [name, "host" if f.host else "array", group, *choice]


def explain_choice(options: argparse.Namespace) -> int:
    found = _primitives(options.target)
    if len(found) != 1:
        raise UsageError(
            f"{options.target} is not one primitive: write MODULE:NAME"
            + f", with one of {sorted(found)}" * bool(found)
        )
    (f,) = found.values()
    args, kwargs = tuple(map(parse_argument, options.arg)), {}
    try:
        if not args and (examples := f.make_examples(np.random.default_rng(0))):
            args, kwargs = examples[0].args, examples[0].kwargs
            print("For the arguments of its first example:")
        for engine in choose_engines(options.engine) if options.engine else [None]:
            for line in str(explain(f, *args, kwargs=kwargs, engine=engine)).splitlines():
                print(printable(line))
    except (RuleError, TypeError) as error:
        raise UsageError(str(error)) from None
    return 0


def coverage(options: argparse.Namespace) -> int:
    from interop_conformance.coverage import survey

    names = choose_engines(options.engine)
    names = usable_engines(names, load_driver, are_named=bool(options.engine))
    drivers = list(map(load_driver, names))
    for driver in drivers:
        driver.warm_up(())
    rows = []
    with Console(stderr=True).status("") as progress:
        for row in survey(drivers, options.k):
            progress.update(row.function)
            rows.append(row)
    if not rows:
        raise UsageError(f"no differentiable NumPy or SciPy function has {options.k!r} in its name")
    cells = [[row.function, *map(str, row.engines.values()), row.rule or "-"] for row in rows]
    _show(None, ("function", *(driver.name for driver in drivers), "rule here"), cells)
    unported = [row for row in rows if row.rule is None and not row.is_complete]
    print(
        f"{len(rows)} functions: {sum(row.is_complete for row in rows)} have both modes on every "
        f"engine, {sum(row.rule is not None for row in rows)} have a rule here, and "
        f"{len(unported)} have neither."
    )
    return 0
