"""Every Python block of the manual runs, and every rule that it shows passes the checker."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]

# In its own process, since a page may opt out of rules or change an engine's settings.
CHECK_WHAT_IT_DEFINED = """
import interop as _interop, interop_conformance as _conformance
for _f in list(globals().values()):
    if isinstance(_f, _interop.Primitive) and _f.__module__ == "__main__" and _f.rules:
        _conformance.assert_conforms(_f)
"""


def code_of(page):
    return "\n".join(re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.S | re.M))


# The blocks of real-libraries.md are quotations from docs/examples, which tests/examples runs.
# Those of pytensor.md run in tests/adapters/pytensor, whose environment has PyMC.
RUN_ELSEWHERE = "real-libraries.md", "pytensor.md"
PROGRAMS = [page for page in PAGES if code_of(page) and page.name not in RUN_ELSEWHERE]


@pytest.mark.slow
@pytest.mark.acceptance
@pytest.mark.parametrize("page", PROGRAMS, ids=lambda page: page.name)
def test_the_code_of_a_page(page, tmp_path):
    script = tmp_path / "page.py"
    script.write_text(code_of(page) + CHECK_WHAT_IT_DEFINED, "utf-8")
    result = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-4000:]


def test_the_readme_links_to_every_page():
    linked = set(re.findall(r"\]\((docs/[\w-]+\.md)", PAGES[0].read_text("utf-8")))
    assert linked == {f"docs/{page.name}" for page in PAGES[1:]} - {"docs/index.md"}
