"""The pytest plugin, in a project of its own."""

import os
import subprocess
import sys
from xml.etree import ElementTree

import pytest

RULES = """
import os
import numpy as np
import interop

def make(slope):
    f = interop.primitive(lambda x: np.sin(x), host=True, elementwise=True)
    f.partials(lambda y, x: slope(x))
    f.examples(lambda rng: [interop.Example(rng.normal(size=3)), interop.Example(np.zeros(0))])
    return f

right = make(np.cos)
wrong = make(lambda x: -np.cos(x))
fatal = make(lambda x: os._exit(1))
bare = interop.primitive(np.cos)
"""


@pytest.fixture
def run(tmp_path):
    (tmp_path / "rules.py").write_text(RULES)
    (tmp_path / "test_own.py").write_text("def test_own(): pass")

    def outcomes(*words):
        options = ["--interop-engine=autograd", "--junitxml=out.xml", *words]
        done = subprocess.run(
            [sys.executable, "-m", "pytest", *options], cwd=tmp_path, capture_output=True, text=True
        )
        cases = ElementTree.parse(tmp_path / "out.xml").iter("testcase")
        return done, {c.get("name"): c[0].tag if len(c) else "pass" for c in cases}

    return outcomes


@pytest.mark.slow
@pytest.mark.parametrize("words", [[], ["-n", "2"]])
def test_collects_a_test_for_each_example_engine_and_check(run, tmp_path, words):
    (tmp_path / "pyproject.toml").write_text('[tool.interop]\ntargets = ["rules"]')
    done, found = run("-k", "own or vjp or right", *words)
    assert done.returncode == 1
    assert "wrong sign" in done.stdout
    assert sum(name.startswith("right") for name in found) == 2 * 8
    assert found.items() >= {
        ("test_own", "pass"),
        ("right[0-autograd-vjp]", "pass"),
        ("right[1-autograd-vjp]", "skipped"),
        ("right[0-autograd-vmap]", "skipped"),
        ("wrong[0-autograd-vjp]", "failure"),
        ("fatal[0-autograd-vjp]", "failure"),
        ("bare[autograd-vjp]", "failure"),
    }


@pytest.mark.slow
def test_a_folder_is_a_suite_and_a_file_is_not(run, tmp_path):
    (tmp_path / "pyproject.toml").write_text('[tool.interop]\ntargets = ["rules:wrong"]')
    (tmp_path / "tests").mkdir()
    (tmp_path / "test_own.py").rename(tmp_path / "tests/test_own.py")
    done, found = run("tests", "-k", "own or 0-autograd-vjp")
    assert found == {"test_own": "pass", "wrong[0-autograd-vjp]": "failure"}
    assert "--interop adds them" not in done.stdout
    done, found = run("tests/test_own.py::test_own")
    assert found == {"test_own": "pass"}
    assert "--interop adds them" in done.stdout


@pytest.mark.slow
@pytest.mark.parametrize("version", ["6.2.5", "7.1.3"])
def test_on_an_old_pytest(version, run, tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("pytest")
    install = [sys.executable, "-m", "pip", "install", "-q", "--no-compile", "--target", folder]
    subprocess.run([*install, f"pytest=={version}"], check=True)
    monkeypatch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)
    # The other plugins in this environment need a newer pytest.
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.setenv("PYTEST_PLUGINS", "interop_conformance.pytest_plugin")

    done, found = run()
    assert f"pytest-{version}" in done.stdout
    assert (done.returncode, found) == (0, {"test_own": "pass"})
    assert run("--interop", "rules.py", "-k", "vjp and not (fatal or 1-)")[1] == {
        "right[0-autograd-vjp]": "pass",
        "wrong[0-autograd-vjp]": "failure",
        "bare[autograd-vjp]": "failure",
    }


@pytest.mark.slow
def test_targets_from_the_command_line(run):
    assert run()[1] == {"test_own": "pass"}
    done, _ = run("--interop-target", "rules:right", "-m", "interop")
    assert (done.returncode, "17 items / 1 deselected" in done.stdout) == (0, True), done.stdout
    assert run("--interop", "rules.py", "-k", "wrong and jvp")[0].returncode == 1
    done, _ = run("--interop-target", "missing")
    assert done.returncode == pytest.ExitCode.USAGE_ERROR
    assert "cannot import missing" in done.stderr


def test_loading_the_plugin_imports_no_numpy():
    code = "import sys, interop_conformance.pytest_plugin; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
