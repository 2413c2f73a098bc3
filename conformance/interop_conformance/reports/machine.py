"""The report as JSON and as JUnit XML."""

from __future__ import annotations

import dataclasses
import json
import math
from typing import Any
from xml.etree import ElementTree

from interop_conformance.reports import wording
from interop_conformance.reports.wording import printable
from interop_conformance.results import Result, Run

# Raised when a field changes its meaning or goes away, and not when one is added.
FORMAT_VERSION = 1


def as_json(run: Run) -> str:
    results = [dataclasses.asdict(result) for result in run.results]
    document = {
        "format_version": FORMAT_VERSION,
        "ok": run.ok,
        "interrupted": run.interrupted,
        **dataclasses.asdict(run.settings),
        "remarks": run.remarks,
        "counts": run.counts(),
        "results": [{k: v for k, v in result.items() if k != "idle"} for result in results],
    }
    return json.dumps(_strict(document), indent=1, allow_nan=False) + "\n"


def _strict(value: Any) -> Any:
    """JSON has no complex numbers, infinities or NaN."""
    if isinstance(value, dict):
        return {key: _strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_strict(item) for item in value]
    if isinstance(value, complex):
        return {"re": _strict(value.real), "im": _strict(value.imag)}
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def as_junit(run: Run) -> str:
    root = ElementTree.Element("testsuites", name="interop check")
    suites = {name: [*map(_case, results)] for name, results in wording.by_name(run).items()}
    if not run.ok and (run.interrupted or not run.problems):
        # A reader of this file alone must not take the run for a success.
        case = ElementTree.Element("testcase", classname="interop check", name="complete")
        ElementTree.SubElement(case, "error", message=wording.summary(run))
        suites["interop check"] = [case]
    for name, cases in suites.items():
        suite = ElementTree.SubElement(root, "testsuite", name=printable(name))
        suite.extend(cases)
        _count(suite, tests="testcase", failures="failure", errors="error", skipped="skipped")
    # JUnit's schema allows `skipped` on a suite, but not on the root.
    _count(root, tests="testcase", failures="failure", errors="error")
    ElementTree.indent(root)
    return '<?xml version="1.0" encoding="utf-8"?>\n' + ElementTree.tostring(root, "unicode") + "\n"


def _count(element: ElementTree.Element, **tags: str) -> None:
    for attribute, tag in tags.items():
        element.set(attribute, str(len([*element.iter(tag)])))


def _case(result: Result) -> ElementTree.Element:
    name = " ".join(filter(None, [result.engine, result.check, wording.example_name(result)]))
    case = ElementTree.Element("testcase", classname=printable(result.name), name=printable(name))
    message = printable(result.message)
    if result.status == "unsupported":
        ElementTree.SubElement(case, "skipped", message=message)
    elif result.status != "pass":
        failure = ElementTree.SubElement(case, "failure", type=result.status, message=message)
        failure.text = wording.as_paragraph(result)
    if result.notes:
        ElementTree.SubElement(case, "system-out").text = printable("\n".join(result.notes))
    return case
