"""Each format tells the whole story, and users' text stays text in it."""

import dataclasses
import json
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest

from conformance.subjects import X, sine
from interop_conformance import Report, Result, check
from interop_conformance.reports.html import as_html
from interop_conformance.reports.machine import as_json, as_junit
from interop_conformance.results import Discrepancy, Settings

HOSTILE = "<script>\"&' [bold red]:smile: \x1b[2J\x00\ud800 é"
SETTINGS = Settings(("autograd",), ("vjp",))


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.attributes, self.text = [], [], ""
        self.feed(source.encode().decode())

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes += attributes

    def handle_data(self, data):
        self.text += data


@pytest.fixture(scope="module")
def failure():
    return check(sine(lambda xp, dy, x: -dy * xp.cos(x)), X, engines=["autograd"], checks=["vjp"])


@pytest.fixture
def hostile(failure):
    texts = dict.fromkeys(["name", "message", "label", "location", "reproduce"], HOSTILE)
    found = dataclasses.replace(failure.results[0].discrepancy, argument=HOSTILE, cause=HOSTILE)
    changes = {"notes": (HOSTILE,), "example": 0, "discrepancy": found, **texts}
    return Report(SETTINGS, [dataclasses.replace(failure.results[0], **changes)])


@pytest.mark.parametrize(
    ("statuses", "ok"),
    [
        ([], False),
        (["unsupported"], False),
        (["pass", "unsupported"], True),
        (["pass", "fail"], False),
        (["pass", "inconclusive"], False),
        (["pass", "unchecked"], False),
    ],
)
def test_ok_needs_a_pass_and_no_problem(statuses, ok):
    report = Report(SETTINGS, [Result("f", "autograd", "vjp", status) for status in statuses])
    assert report.ok == bool(report) == json.loads(as_json(report))["ok"] == ok
    junit = ElementTree.fromstring(as_junit(report))
    assert (junit.get("failures") == junit.get("errors") == "0") == ok


def test_junit_counts_skips_only_where_its_schema_allows():
    results = [Result("f", "autograd", "vjp", status) for status in ("pass", "unsupported", "fail")]
    root = ElementTree.fromstring(as_junit(Report(SETTINGS, results)))
    counts = {"tests": "3", "failures": "1", "errors": "0"}
    assert root.attrib == {"name": "interop check", **counts}
    assert [suite.attrib for suite in root] == [{"name": "f", "skipped": "1", **counts}]


def test_the_page_has_a_plot_and_needs_nothing_else(failure):
    page = Page(as_html(failure))
    assert page.tags.count("polyline") == 2
    assert "wrong sign" in page.text
    links = [value for name, value in page.attributes if name in ("href", "src")]
    assert links == ["#problem-0"]
    assert ("id", "problem-0") in page.attributes


def test_text_stays_text(hostile):
    shown = r"""<script>"&' [bold red]:smile: \x1b[2J\x00\ud800 é"""
    page = Page(as_html(hostile))
    assert "script" not in page.tags
    assert page.text.count(shown) == 10
    assert ElementTree.fromstring(as_junit(hostile)).find(".//failure").get("message") == shown
    assert str(hostile).count(shown) == 10
    assert json.loads(as_json(hostile))["results"][0]["name"] == HOSTILE


def test_json_is_strict_about_numbers():
    found = Discrepancy(complex("nan+1j"), float("-inf"), 0.5)
    report = Report(SETTINGS, [Result("f", "autograd", "vjp", "fail", discrepancy=found)])
    written = json.loads(as_json(report), parse_constant=pytest.fail)["results"][0]["discrepancy"]
    assert (written["got"], written["expected"]) == ({"re": "nan", "im": 1.0}, "-inf")
