"""`interop check` with `--run`, `--replay` and `--require`, and on classes and unreached rules."""

import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import engines

pytestmark = pytest.mark.slow
MANUAL = (Path(__file__).parents[2] / "docs" / "watching.md").read_text("utf-8")

SCRIPT = """
import dataclasses, os, sys
import autograd, autograd.extend
import numpy as np

@dataclasses.dataclass
class Settings:
    power: int

@autograd.extend.primitive
def power(x, settings):
    return x**settings.power

autograd.extend.defvjp(power, lambda y, x, s: lambda dy: dy * 2 * np.divide(y, x))

if __name__ == "__main__":
    os.chdir("..")
    print("gradient", autograd.grad(power)(1.5, Settings(int(sys.argv[1]))))
"""

RULES = """
import numpy as np
import interop

class Model:
    @interop.primitive(host=True, elementwise=True)
    def wave(self, x):
        return np.sin(x)

    @wave.rrule
    def _(self, x):
        return np.sin(x), lambda dy: (None, dy * np.cos(x))

    @wave.examples
    def _(rng):
        yield interop.Example(Model(), rng.normal(size=2))

class _Hidden:
    bare = interop.primitive(np.cos)

model = Model()
"""
QUICK = ["--engine", "autograd"]


@pytest.fixture
def command(tmp_path):
    def run(*words, module="interop_conformance"):
        words = ("check", *words) if module == "interop_conformance" else words
        done = subprocess.run(
            [sys.executable, "-m", module, *words], cwd=tmp_path, capture_output=True, text=True
        )
        return done.returncode, done.stdout + done.stderr

    return run


def reproduction(text):
    return shlex.split(re.search(r"reproduce +interop check (.*)", text)[1])


def test_a_failing_call_is_saved_and_replayed_until_it_is_mended(command, tmp_path):
    script = tmp_path / "my script.py"
    script.write_text(SCRIPT)
    assert command("--run", script.name, "--", "2")[0] == 0
    status, text = command("--run", script.name, "--save", "out", "--json", "r.json", "--", "3")
    assert (status, "gradient 4.5" in text) == (1, True)
    failure = json.loads((tmp_path / "r.json").read_text())["results"][-1]
    assert (failure["name"], failure["caller"]) == ("power", f"{script}:18")
    assert (failure["inputs"], failure["discrepancy"]["at"]) == ("x: float64[] = 1.5", 1.5)

    status, again = command(*reproduction(text))
    assert (status, "constant factor 0.6666667" in again, "gradient 4" in again) == (1, True, False)
    script.write_text(SCRIPT.replace("dy * 2", "dy * s.power"))
    assert command(*reproduction(text))[0] == 0


def test_a_derivative_that_is_not_finite_is_replayed(command, tmp_path):
    (tmp_path / "train.py").write_text(SCRIPT.replace("1.5, Settings(int(", "0.0, Settings(float("))
    status, text = command("--run", "train.py", "--save", "out", "--", "0.5")
    assert (status, "the first call whose derivative was NaN" in text) == (1, True), text
    status, text = command(*reproduction(text))
    assert (status, "NaN or infinite at x" in text) == (1, True), text


def test_a_script_that_raises_has_its_calls_checked_and_is_not_ok(command, tmp_path):
    (tmp_path / "train.py").write_text(SCRIPT + "    raise ValueError('diverged')")
    status, text = command("--run", "train.py", "--", "2")
    assert status == 1
    assert all(words in text for words in ("diverged", "raised ValueError", "2 pass"))


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--run", "missing.py"], "no such file"),
        (["--run", "train.py", "3"], "arguments follow --"),
        (["--run", "train.py", "--only", "grad"], "no check 'grad'"),
        (["--run", "train.py", "--max-calls", "0"], "positive integer"),
        (["--replay", "train.py"], "a file that --save wrote"),
        (["--save", "out"], "go with --run"),
    ],
)
def test_a_wrong_call_exits_2(command, tmp_path, words, cause):
    (tmp_path / "train.py").write_text(SCRIPT)
    status, text = command(*words)
    assert (status, cause in text, "Traceback" in text) == (2, True, False), text


@engines.each(["torch"])
def test_the_manuals_example(engine, command, tmp_path):
    (tmp_path / "train.py").write_text(re.search(r"```python\n(.*?)```", MANUAL, re.S)[1])
    words, shown = re.search(r"```console\n\$ interop check (.*?)\n(.*?)```", MANUAL, re.S).groups()
    status, text = command(*shlex.split(words))
    assert status == 1

    def outline(report):
        """The last digits of a training run differ between machines."""
        report = re.sub(r"(\d\.\d\d)[\de-]+", r"\1", report.replace(f"{tmp_path}/", ""))
        return [line.split() for line in report.splitlines() if "error bound" not in line]

    assert outline(text) == outline(shown)


def test_methods_are_found_in_classes(command, tmp_path):
    (tmp_path / "rules.py").write_text(RULES)
    status, text = command("rules.py", *QUICK)
    assert (status, "Model.wave" in text, "bare" in text) == (0, True, False), text
    assert command("rules.py:model.wave", "--arg", "[1.0]", *QUICK)[0] == 0


def test_require_in_pyproject_holds_for_the_command_and_for_pytest(command, tmp_path):
    (tmp_path / "rules.py").write_text(RULES)
    (tmp_path / "pyproject.toml").write_text(
        '[tool.interop]\ntargets = ["rules.py"]\nrequire = ["jvp"]'
    )
    status, text = command(*QUICK)
    assert (status, "jvp is required" in text) == (1, True)
    assert command(*QUICK, "--only", "vjp")[0] == 0
    status, text = command("--interop-engine", "autograd", module="pytest")
    assert (status, "1 failed" in text) == (1, True)


def test_a_rule_that_no_example_reaches_is_reported(command, tmp_path):
    extra = "Model.wave.rrule(lambda self, x: (x, None), when=lambda self, x: x.ndim == 2)"
    (tmp_path / "rules.py").write_text(RULES + extra)
    status, text = command("rules.py", *QUICK)
    assert (status, "no example reaches the host rrule" in text) == (1, True)
    assert command(*reproduction(text))[0] == 1
    assert command("rules.py", *QUICK, "--example", "0")[0] == 0
