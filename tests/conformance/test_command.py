"""`interop check`, on files that a user might write."""

import json
import shlex
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from xml.etree import ElementTree

import numpy as np
import pytest

from interop_conformance.cli import main
from interop_conformance.isolation.process import Process

HEADER = """
import os, signal, time
import numpy as np
import interop

def make(pull, *examples):
    f = interop.primitive(lambda x: np.sin(x), host=True, elementwise=True)
    f.rrule(lambda x: (np.sin(x), lambda dy: pull(dy, x)))
    f.examples(lambda rng: [interop.Example(x) for x in examples or [rng.normal(size=3)]])
    return f

right = make(lambda dy, x: dy * np.cos(x).conj())
"""
QUICK = ["--engine", "autograd", "--only", "vjp"]


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Writes `rules.py`, and gives the command's exit status, its output and its JSON."""
    monkeypatch.chdir(tmp_path)

    def command(source, *words):
        if source is not None:
            (tmp_path / "rules.py").write_text(HEADER + source, encoding="utf-8")
        file = tmp_path / "out" / "report.json"
        status = main(["check", *words, "--json", str(file)])
        text = "".join(capsys.readouterr())
        return status, text, json.loads(file.read_text()) if status != 2 else None

    return command


def by_name(document):
    return {result["name"]: result for result in document["results"]}


def test_a_right_rule_exits_0(run):
    status, text, document = run("", "rules.py", "--engine", "autograd")
    assert status == 0
    assert "right" in text
    assert (document["format_version"], document["ok"]) == (1, True)
    assert document["counts"] == {"pass": 4, "unsupported": 4}


def test_a_wrong_rule_exits_1_with_a_command_that_reproduces_it(run, tmp_path):
    source = "conjugate = make(lambda dy, x: dy * np.cos(x), np.ones(2), np.ones(2) + 1j)"
    status, text, document = run(source, "rules", *QUICK, "--seed", "4", "--junit", "j.xml")
    assert status == 1
    assert "missing conjugate" in text
    assert f"{tmp_path / 'rules.py'}:8" in text
    (failure,) = (result for result in document["results"] if result["status"] == "fail")
    assert failure["reproduce"] in text
    assert run(None, *shlex.split(failure["reproduce"])[2:])[2]["results"] == [failure]
    assert ElementTree.parse("j.xml").getroot().attrib.items() >= {
        ("tests", "3"),
        ("failures", "1"),
    }


@pytest.mark.slow
def test_every_engine_from_another_process(tmp_path):
    (tmp_path / "rules.py").write_text(HEADER)
    command = [sys.executable, "-m", "interop_conformance", "check", "rules.py:right"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert all(engine in done.stdout for engine in ("torch", "jax", "autograd"))


def test_no_examples_is_unchecked_and_broken_examples_fail(run):
    source = """
bare = interop.primitive(np.cos)
broken = interop.primitive(np.tan)
broken.examples(lambda rng: 1 / 0)
"""
    status, _, document = run(source, "rules.py", *QUICK)
    found = {name: result["status"] for name, result in by_name(document).items()}
    assert (status, found) == (1, {"right": "pass", "bare": "unchecked", "broken": "fail"})


def test_an_example_with_an_argument_too_many_is_not_taken_for_a_ufuncs_output(run):
    source = """
extra = interop.primitive(np.sin)
extra.partials(lambda y, x: np.cos(x))
extra.examples(lambda rng: [interop.Example(np.ones(2), np.ones(2))])
"""
    status, text, _ = run(source, "rules.py::extra", *QUICK)
    assert status == 1
    assert "takes 1 positional" in text


def test_threads_may_close_one_worker_at_once():
    def close(process):
        together.wait()
        process.close()
        return process.popen.stdin.closed and process.output.closed

    together = threading.Barrier(4)
    for _ in range(500):
        process = Process()
        process.popen.kill()
        process.popen.wait()
        with ThreadPoolExecutor(4) as threads:
            assert all(threads.map(close, [process] * 4))


def test_the_first_worker_can_start_before_anything_heavy_is_imported():
    code = "import sys, interop_conformance.cli; sys.exit(bool({'numpy', 'rich'} & {*sys.modules}))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize(
    ("source", "words", "cause"),
    [
        ("import not_there", ["rules.py"], "No module named 'not_there'"),
        ("", ["missing.py"], "no such Python file"),
        ("", ["rules.py", "--engine", "keras"], "no engine 'keras'"),
        ("", ["rules.py", "--only", "grad"], "no check 'grad'"),
        ("", ["rules.py", "--arg", "[1,"], "cannot read --arg"),
        ("", ["rules.py", "--html", "."], "cannot write"),
        ("", ["jv"], "with -k NAME"),
        ("", ["out/"], "no __init__.py"),
        *(
            pytest.param(*case, marks=pytest.mark.slow)
            for case in [
                ("def broken(:", ["rules.py"], "SyntaxError"),
                ("raise SystemExit(0)", ["rules.py"], "SystemExit"),
                ("os._exit(0)", ["rules.py"], "interpreter died"),
                ("", ["no.such.module"], "cannot import no.such.module"),
                ("", ["json"], "nothing to check"),
                ("", ["rules.py:wrong"], "no function wrong: it holds ['right']"),
                ("", ["rules.py", "-k", "zzz"], "'zzz' in its name"),
                ("", ["rules.py", "--example", "9"], "no example 9"),
            ]
        ),
    ],
)
@pytest.mark.slow
def test_a_wrong_call_exits_2_with_the_cause(run, source, words, cause):
    status, text, _ = run(source, *words)
    assert status == 2
    assert cause in text
    assert "Traceback" not in text


@pytest.mark.slow
@pytest.mark.parametrize("jobs", ["1", "2"])
def test_rules_that_raise_hang_or_crash_fail_alone(run, jobs):
    source = """
raises = make(lambda dy, x: 1 / 0)
hangs = make(lambda dy, x: time.sleep(1000), np.ones(1), np.ones(2))
crashes = make(lambda dy, x: os.kill(os.getpid(), signal.SIGSEGV))
exits = make(lambda dy, x: os._exit(0))
talks = make(lambda dy, x: (print("hello"), os.write(1, b"there"), dy * np.cos(x))[-1])
"""
    status, _, document = run(source, "rules.py", *QUICK, "--timeout", "4", "--jobs", jobs)
    first = by_name({"results": document["results"][::-1]})
    assert status == 1
    assert [first[name]["status"] for name in ("right", "talks")] == ["pass", "pass"]
    for name, words in {
        "raises": "Zero",
        "hangs": "hang",
        "crashes": "died",
        "exits": "died",
    }.items():
        assert first[name]["status"] == "fail"
        assert words in first[name]["message"]
        assert name == "exits" or "rules.py:" in first[name]["message"]


@pytest.mark.slow
def test_a_slow_function_is_not_taken_for_a_hung_one(run):
    source = """
slow = interop.primitive(lambda x: (time.sleep(0.06), np.sin(x))[1], host=True, elementwise=True)
slow.partials(lambda y, x: np.cos(x))
slow.examples(lambda rng: [interop.Example(0.5)])
"""
    assert run(source, "rules.py:slow", *QUICK, "--timeout", "2")[0] == 0


@pytest.mark.slow
def test_ctrl_c_keeps_the_results_so_far(tmp_path):
    (tmp_path / "rules.py").write_text(HEADER + "slow = make(lambda dy, x: time.sleep(1000))")
    command = [sys.executable, "-m", "interop_conformance", "check", "rules.py", *QUICK]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        [*command, "--json", "r.json", "--junit", "r.xml"],
        cwd=tmp_path,
        # A test run in the background hands down an ignored SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        **pipes,
    ) as process:
        assert "right" in process.stderr.readline()
        process.send_signal(signal.SIGINT)
        out, err = process.communicate(timeout=60)
    assert process.returncode == 1
    assert "interrupted: 1 pass" in out
    assert "Traceback" not in err
    document = json.loads((tmp_path / "r.json").read_text())
    assert (document["interrupted"], document["ok"], len(document["results"])) == (True, False, 1)
    assert ElementTree.parse(tmp_path / "r.xml").getroot().get("errors") == "1"


def test_default_targets_come_from_pyproject(run, tmp_path, monkeypatch):
    (tmp_path / "rules.py").write_bytes(b"\xef\xbb\xbf" + HEADER.replace("\n", "\r\n").encode())
    config = tmp_path / "pyproject.toml"
    config.write_bytes(b'\xef\xbb\xbf[tool.interop]\r\ntargets = ["rules.py"]\r\n')
    (tmp_path / "deeper").mkdir()
    monkeypatch.chdir(tmp_path / "deeper")
    status, _, document = run(None, *QUICK)
    assert (status, list(by_name(document))) == (0, ["right"])
    config.write_text('[tool.interop]\ntarget = "rules.py"')
    assert run(None, *QUICK)[0] == 2


@pytest.mark.slow
def test_files_with_one_name_and_files_in_packages(run, tmp_path):
    for folder in ("a b", "package"):
        (tmp_path / folder).mkdir()
    (tmp_path / "a b" / "json.py").write_text(HEADER)
    (tmp_path / "package" / "__init__.py").write_text("")
    (tmp_path / "package" / "base.py").write_text(HEADER)
    (tmp_path / "package" / "json.py").write_text("from .base import right")
    status, _, document = run(None, "a b/json.py", *QUICK, "package/json.py")
    assert (status, list(by_name(document))) == (0, ["right", "package/json.py:right"])


@pytest.mark.slow
def test_glue_by_declaration_and_by_argument(run):
    source = """
import autograd.extend, interop_conformance

@autograd.extend.primitive
def scaled(x, factor):
    return factor * x

autograd.extend.defvjp(scaled, lambda y, x, factor: lambda dy: 2 * dy)
declared = interop_conformance.glue(scaled)
declared.examples(lambda rng: [interop.Example(rng.normal(size=2), 2.0)])
"""
    status, _, document = run(source, "rules.py", "-k", "declared", "--only", "vjp")
    assert (status, [result["engine"] for result in document["results"]]) == (0, ["autograd"])
    np.save("x.npy", np.ones(2))
    assert run(None, "rules.py:scaled", "--arg", "[1.0, 2.0]", "--arg", "2")[0] == 0
    status, text, _ = run(None, "rules.py:scaled", "--arg", "x.npy", "--arg", "4", "--only", "vjp")
    assert status == 1
    assert "constant factor 0.5" in text
    assert "--arg=x.npy --arg=4" in text
