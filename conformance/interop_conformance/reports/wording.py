"""What every format says, so that they all say the same."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass

from interop_conformance.results import STATUSES, Result, Run, Status

# Control characters drive terminals, and neither they nor lone surrogates are allowed in XML.
_UNPRINTABLE = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


def printable(text: str) -> str:
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def worst(results: Iterable[Result]) -> Status | None:
    present = {result.status for result in results}
    return next((status for status in STATUSES if status in present), None)


def by_name(run: Run) -> dict[str, list[Result]]:
    grouped: dict[str, list[Result]] = {}
    for result in run.results:
        grouped.setdefault(result.name, []).append(result)
    return grouped


def example_name(result: Result) -> str:
    if result.example is None:
        return ""
    if result.caller is not None:
        return f"call {result.example}"
    return f"example {result.example}" + (f" ({result.label})" if result.label else "")


@dataclass
class Finding:
    """Results of one function that tell the same story."""

    results: list[Result]

    @property
    def first(self) -> Result:
        return self.results[0]

    @property
    def heading(self) -> str:
        checks = ", ".join(dict.fromkeys(result.check for result in self.results))
        engines = ", ".join(dict.fromkeys(result.engine for result in self.results))
        where = example_name(self.first)
        return f"{self.first.name}: {checks} on {engines}" + (f", {where}" if where else "")


def findings(run: Run) -> list[Finding]:
    grouped: dict[object, list[Result]] = {}
    for result in run.problems:
        # Numbers from two engines are the same story only if they print alike.
        story = tuple(row for row in details(result) if row[0] != "reproduce")
        key = (result.name, result.example, result.status, result.message, story)
        grouped.setdefault(key, []).append(result)
    found = [Finding(results) for results in grouped.values()]
    return sorted(found, key=lambda finding: STATUSES.index(finding.first.status))


def details(result: Result) -> list[tuple[str, str]]:
    """The facts of a problem by name. The last is the command that reproduces it."""
    rows = [("rule", result.location), ("called at", result.caller), ("input", result.inputs)]
    if found := result.discrepancy:
        # A call that was watched has no example in which to look this up.
        if result.inputs and found.at is not None:
            rows.append(("where", f"{found.entry} = {found.at:.10g}"))
        rows += [
            ("argument", found.argument),
            ("got", f"{found.got:.10g}"),
            ("expected", f"{found.expected:.10g}"),
            ("error bound", f"{found.bound:.1e}"),
            ("likely cause", found.cause),
        ]
    rows.append(("reproduce", result.reproduce))
    return [(name, text) for name, text in rows if text]


def as_paragraph(result: Result) -> str:
    lines = [result.message, *(f"{name}: {text}" for name, text in details(result))]
    return printable("\n".join(lines))


def notes(run: Run) -> list[str]:
    noted = (f"{r.name}: {note}" for r in run.results for note in r.notes)
    return [*dict.fromkeys(noted), *run.remarks]


def summary(run: Run) -> str:
    counts = ", ".join(f"{count} {status}" for status, count in run.counts().items())
    verdict = "ok" if run.ok else "interrupted" if run.interrupted else "NOT OK"
    nothing = "; nothing passed" * (not run.ok and not run.problems and not run.interrupted)
    return f"{verdict}: {counts or 'no results'}{nothing} (seed {run.settings.seed})"
