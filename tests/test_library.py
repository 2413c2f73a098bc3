"""The whole rule library, and the rules that test the adapters, under `interop check`."""

import importlib
import json
import pkgutil
import subprocess
import sys

import pytest

import interop
import interop.rules
from interop.adapter import primitives_in

MODULES = [m.name for m in pkgutil.iter_modules(interop.rules.__path__) if m.name[0] != "_"]


@pytest.mark.parametrize("name", MODULES)
def test_a_module_lists_its_primitives(name):
    module = importlib.import_module(f"interop.rules.{name}")
    public = {
        k for k, v in vars(module).items() if isinstance(v, interop.Primitive) and k[0] != "_"
    }
    assert public == set(primitives_in(module)) <= set(module.__all__)
    assert public


@pytest.mark.slow
@pytest.mark.acceptance
@pytest.mark.parametrize(
    "target", [*(f"interop.rules.{m}" for m in MODULES), "interop_conformance.suite"]
)
def test_interop_check_is_green(target, tmp_path):
    report = tmp_path / "report.json"
    command = [
        sys.executable,
        "-m",
        "interop_conformance",
        "check",
        target,
        "--jobs=1",
        "--json",
        report,
    ]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-4000:]
    passed = {
        (r["name"], r["engine"])
        for r in json.loads(report.read_text())["results"]
        if r["status"] == "pass"
    }
    assert len(passed) == 3 * len(primitives_in(target))
