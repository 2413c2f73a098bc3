"""The report as a table of functions by engine, followed by what went wrong."""

from __future__ import annotations

import io
from collections import Counter

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from interop_conformance.reports import wording
from interop_conformance.results import Result, Run

_STYLES = {
    "pass": "green",
    "fail": "bold red",
    "inconclusive": "yellow",
    "unchecked": "yellow",
    "unsupported": "dim",
}
# One wrong rule fails most checks at every example, and the first few say it all.
MOST_FINDINGS = 6


def as_text(run: Run) -> str:
    stream = io.StringIO()
    show(run, Console(file=stream, width=100, color_system=None, force_jupyter=False))
    return "\n".join(line.rstrip() for line in stream.getvalue().splitlines())


def show(run: Run, console: Console) -> None:
    def text(words: str, style: str = "") -> Text:
        encodable = wording.printable(words).encode(console.encoding, "backslashreplace")
        return Text(encodable.decode(console.encoding), style)

    def line(words: str = "", style: str = "") -> None:
        # Unwrapped, so that a path or a command can be copied whole.
        console.print(text(words, style), soft_wrap=True)

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for heading in ("function", *run.settings.engines):
        table.add_column(heading, overflow="fold")
    for name, results in wording.by_name(run).items():
        engines = run.settings.engines
        cells = [_cell([r for r in results if r.engine == engine]) for engine in engines]
        table.add_row(text(name), *cells)
    console.print(table)

    shown: Counter[str] = Counter()
    for finding in wording.findings(run):
        first = finding.first
        shown[first.name] += 1
        if shown[first.name] <= MOST_FINDINGS:
            line()
            line(f"{first.status.upper()} {finding.heading}", _STYLES[first.status])
            line("  " + first.message.replace("\n", "\n  "))
            for name, value in wording.details(first):
                line(f"  {name:<13}{value}")
    remarks = [
        f"{name}: {count - MOST_FINDINGS} more problems, which --html and --json list"
        for name, count in shown.items()
        if count > MOST_FINDINGS
    ]
    if remarks := remarks + wording.notes(run):
        line()
    for remark in remarks:
        line(remark, "dim")
    line()
    line(wording.summary(run), "bold green" if run.ok else "bold red")


def _cell(results: list[Result]) -> Text:
    status = wording.worst(results)
    if status is None:
        return Text("-", "dim")
    checks = list(dict.fromkeys(result.check for result in results))
    having = list(dict.fromkeys(result.check for result in results if result.status == status))
    cell = Text("FAIL" if status == "fail" else status, _STYLES[status])
    if len(having) == len(checks) > 1 or status == "unsupported":
        return cell
    if status != "pass":
        return cell.append(f" {', '.join(having)}")
    lacking = [check for check in checks if check not in having]
    return Text.assemble(cell, (f" (no {', '.join(lacking)})" if lacking else "", "dim"))
