"""`interop list`, `interop explain` and `interop coverage`."""

import re

import pytest

from interop_conformance.cli import main

RULES = """
import numpy as np
import interop

f = interop.primitive(lambda x: x * 1)
f.rrule(lambda x: (f(x), lambda dy: dy))
f.frule(engines="jax")(lambda tangents, x: (f(x), tangents[0]))
f.partials(when=lambda x: x.ndim == 2)(lambda y, x: 1.0)
f.examples(lambda rng: [interop.Example(np.ones(2))])
bare = interop.primitive(np.cbrt)
"""


@pytest.fixture
def command(tmp_path, capsys):
    path = tmp_path / f"rules_{tmp_path.name}.py"
    path.write_text(RULES)

    def run(*words, status=0):
        assert main([word.replace("FILE", str(path)) for word in words]) == status
        captured = capsys.readouterr()
        return captured.out + captured.err

    return run


def test_list(command):
    output = command("list", "FILE")
    assert re.search(r"f +array +torch, autograd +rrule \S+:6 .* derived from rrule \S+:6", output)
    assert re.search(r"f +array +jax +derived from frule \S+:7 .* frule \S+:7", output)
    assert re.search(r"bare +host +all +none +none", output)
    assert "autograd" not in command("list", "FILE", "--engine", "jax")
    assert re.search(r"\njv +host +all +partials special/", command("list", "-k", "jv"))


def test_explain(command):
    output = command("explain", "FILE:f", "--engine", "autograd")
    assert re.search(r"autograd, forward mode: derived from the rrule at \S+:6", output)
    assert re.search(r"frule at \S+:7: its engines= names only jax", output)
    assert re.search(r"partials at \S+:8: its when= is false here", output)
    output = command("explain", "FILE:f", "--engine", "autograd", "--arg", "[[1.0]]")
    assert "forward mode: written in the partials" in output


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["explain", "FILE"], r"MODULE:NAME, with one of \['bare', 'f'\]"),
        (["explain", "FILE:g"], "has no function g"),
        (["explain", "FILE:f", "--arg", "1", "--arg", "2"], "takes 1 positional"),
        (["list", "no_such_module"], "cannot import"),
        (["list", "FILE", "-k", "zzz"], "nothing to list"),
        (["coverage", "-k", "zzz", "--engine", "autograd"], "zzz"),
    ],
)
def test_a_wrong_call(command, words, message):
    assert re.search(message, command(*words, status=2))


def _rows(output):
    return {
        cells[0]: cells[1:]
        for line in output.splitlines()
        if (cells := re.split(r"  +", line.strip()))
    }


@pytest.mark.slow
def test_coverage_is_found_by_trying(command):
    rows = _rows(command("coverage", "-k", "special.gammainc"))
    assert rows["function"] == ["torch", "jax", "autograd", "rule here"]
    torch, jax, autograd, rule = rows["scipy.special.gammainc"]
    assert (jax, rule) == ("both", "special.gammainc")
    assert torch == autograd == "reverse in some arguments"
    assert rows["scipy.special.gammaincinv"] == ["-", "-", "-", "special.gammaincinv"]
    rows = _rows(command("coverage", "-k", "numpy.linalg.inv"))
    assert rows["numpy.linalg.inv"] == ["both", "both", "reverse", "-"]


@pytest.mark.parametrize(
    ("function", "engine", "expected"),
    [
        ("scipy.special.yn", "autograd", "reverse"),  # Its order is an integer.
        ("numpy.tril", "autograd", "both"),
        ("scipy.linalg.norm", "autograd", "value only"),
        ("numpy.vstack", "torch", "both"),
        ("numpy.cumsum", "torch", "both"),
        ("numpy.where", "torch", "both"),
        ("numpy.std", "torch", "both"),
        ("numpy.linalg.lstsq", "torch", "both"),
        ("scipy.linalg.polar", "torch", "-"),  # torch.polar makes complex numbers.
    ],
)
def test_coverage_finds_a_call_that_the_engine_takes(command, function, engine, expected):
    assert _rows(command("coverage", "-k", function, "--engine", engine))[function][0] == expected
