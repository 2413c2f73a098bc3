"""The report as one page that needs nothing else: no script, font or network."""

from __future__ import annotations

import html
from importlib.resources import files

from interop_conformance.reports import wording
from interop_conformance.reports.plot import as_svg
from interop_conformance.results import Result, Run

_MARKS = {"pass": "✓", "fail": "✗", "inconclusive": "?", "unchecked": "!", "unsupported": "·"}
_CAPTION = "How far central differences are at each step. For a right rule the two lines coincide."


def _escape(text: str) -> str:
    return html.escape(wording.printable(text))


def as_html(run: Run) -> str:
    findings = wording.findings(run)
    anchors = {id(r): f"problem-{n}" for n, found in enumerate(findings) for r in found.results}
    key = "".join(f'<span><b class="{s}">{mark}</b> {s}</span> ' for s, mark in _MARKS.items())
    problems = "\n".join(_problem(finding, anchors[id(finding.first)]) for finding in findings)
    notes = "".join(f"<li>{_escape(note)}</li>" for note in wording.notes(run))
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>interop check</title>
<style>{files(__package__).joinpath("page.css").read_text(encoding="utf-8")}</style>
<h1>interop check</h1>
<p class="{"pass" if run.ok else "fail"}"><b>{_escape(wording.summary(run))}</b></p>
<div class="matrix">{_matrix(run, anchors)}</div>
<p class="key">{key}</p>
{f"<h2>Problems</h2>{problems}" if problems else ""}
{f"<h2>Notes</h2><ul>{notes}</ul>" if notes else ""}
</html>
"""


def _matrix(run: Run, anchors: dict[int, str]) -> str:
    settings, span = run.settings, len(run.settings.checks)
    groups = "<colgroup></colgroup>" + f'<colgroup span="{span}"></colgroup>' * len(
        settings.engines
    )
    engines = "".join(f'<th colspan="{span}">{_escape(name)}</th>' for name in settings.engines)
    checks = "".join(f"<th><span>{check}</span></th>" for _, check in settings.steps)
    rows = [
        f'<tr><th scope="row">{_escape(name)}</th>'
        + "".join(
            _cell([r for r in results if (r.engine, r.check) == step], anchors)
            for step in settings.steps
        )
        + "</tr>"
        for name, results in wording.by_name(run).items()
    ]
    head = f'<tr><td></td>{engines}</tr><tr class="checks"><td></td>{checks}</tr>'
    return f"<table>{groups}<thead>{head}</thead><tbody>{''.join(rows)}</tbody></table>"


def _cell(results: list[Result], anchors: dict[int, str]) -> str:
    if (status := wording.worst(results)) is None:
        return "<td></td>"
    result, mark = next(r for r in results if r.status == status), _MARKS[status]
    if id(result) in anchors:
        mark = f'<a href="#{anchors[id(result)]}">{mark}</a>'
    title = ": ".join(filter(None, [f"{result.check} on {result.engine}", status, result.message]))
    return f'<td class="{status}" title="{_escape(title)}">{mark}</td>'


def _problem(finding: wording.Finding, anchor: str) -> str:
    first, found = finding.first, finding.first.discrepancy
    facts = "".join(f"<dt>{k}</dt><dd>{_escape(v)}</dd>" for k, v in wording.details(first))
    plot = as_svg(found.curve, found.bound) if found and found.curve else ""
    return (
        f'<article id="{anchor}"><div>'
        f'<h3><span class="{first.status}">{first.status}</span> {_escape(finding.heading)}</h3>'
        f"<pre>{_escape(first.message)}</pre><dl>{facts}</dl></div>"
        + (f"<figure>{plot}<figcaption>{_CAPTION}</figcaption></figure>" if plot else "")
        + "</article>"
    )
