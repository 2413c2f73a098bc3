"""An engine that is too old, too new or broken costs only its own users."""

import importlib.metadata
import os
import subprocess
import sys
import textwrap

import pytest

from engines import NAMES

pytest.importorskip("autograd")
pytestmark = pytest.mark.slow

STAND_IN = """
class Array:
    shape, dtype = (), "float32"

class Device:
    pass
"""
# For a stand-in for JAX: its version, and what importing it does.
FAULTS = {
    "old": ("0.2.1", STAND_IN),
    "new": ("99.0", STAND_IN),
    "broken": ("99.0", "raise OSError('libjax.so is missing')"),
}
RULES = """
import interop

cube = interop.primitive(lambda x: x * x * x)
cube.rrule(when=lambda x: True)(lambda x: (cube(x), lambda dy: 3 * x * x * dy))
cube.examples(lambda rng: [interop.Example(rng.normal(size=2))])
"""


def supported():
    lines = importlib.metadata.requires("rule-interop")
    return next(line.partition(";")[0] for line in lines if line.startswith("jax"))


def run(folder, *arguments):
    path = os.pathsep.join([str(folder), *filter(None, [os.environ.get("PYTHONPATH")])])
    return subprocess.run(
        [sys.executable, *map(textwrap.dedent, arguments)],
        env=os.environ | {"PYTHONPATH": path},
        cwd=folder,
        capture_output=True,
        text=True,
    )


def install(folder, fault):
    """Put the stand-in and a module of rules in `folder`. Gives how a message about it starts."""
    version, source = FAULTS[fault]
    (folder / "jax.py").write_text(source)
    (info := folder / f"jax-{version}.dist-info").mkdir()
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: jax\nVersion: {version}\n")
    (folder / "rules.py").write_text(RULES)
    return f"jax {version} is installed, and interop supports {supported()}"


@pytest.mark.parametrize("fault", ["old", "new"])
def test_only_its_own_arrays_meet_the_error(tmp_path, fault):
    message = install(tmp_path, fault)
    code = """
        import autograd, jax, numpy as np, interop, interop_autograd, rules
        from interop.rules import implicit, linalg

        assert abs(linalg.expm(np.eye(2))[0, 0] - np.e) < 1e-14
        halve = lambda x, p: x / 2 + p[0]
        solve = lambda p: implicit.fixed_point(halve, 0.0, (p, jax.Device()))
        assert abs(autograd.grad(solve)(1.0) - 2) < 1e-12
        assert "autograd" in str(interop.explain(rules.cube, np.ones(2)))
        with interop.opt_out(rules.cube):
            assert autograd.grad(interop_autograd.register_all(rules).cube)(1.0) == 3
        for _ in range(2):
            try:
                rules.cube(jax.Array())
            except interop.RuleError as error:
                print(error)
        try:
            import interop_jax
        except ImportError as error:
            print(error)
    """
    result = run(tmp_path, "-c", code)
    assert result.returncode == 0, result.stderr
    assert [line[: len(message)] for line in result.stdout.splitlines()] == [message] * 3


@pytest.mark.parametrize("fault", ["old", "broken"])
def test_the_command_reports_it_and_checks_the_others(tmp_path, fault):
    message = install(tmp_path, fault)
    command = "-m", "interop_conformance", "check", "rules", "--only", "vjp"
    result = run(tmp_path, *command)
    assert (result.returncode, result.stderr.count(message)) == (0, 1), result.stdout
    assert f"{len({*NAMES} - {'jax'})} pass" in result.stdout
    named = run(tmp_path, *command, "--engine", "jax")
    assert (named.returncode, named.stderr.count(message)) == (2, 1)


def test_python_and_pytest_check_the_others(tmp_path):
    message = install(tmp_path, "broken")
    code = "import rules, interop_conformance as c; c.assert_conforms(rules.cube, checks='vjp')"
    result = run(tmp_path, "-c", code)
    assert (result.returncode, result.stderr.count(message)) == (0, 1), result.stderr
    result = run(tmp_path, "-m", "pytest", "--interop-target", "rules", "-k", "vjp")
    assert result.returncode == 0, result.stdout
    assert message in result.stdout + result.stderr


def test_an_engine_that_is_only_imported_has_no_adapter_loaded(tmp_path):
    pytest.importorskip("jax")
    code = """
        import dataclasses, sys, autograd, jax, interop
        from interop.rules.implicit import fixed_point

        @dataclasses.dataclass
        class Params:
            a: float

        autograd.grad(lambda a: fixed_point(lambda x, p: x / 2 + p.a, 0.0, Params(a)))(1.0)
        print("interop_jax" in sys.modules)

        class Pair:
            pass

        jax.tree_util.register_pytree_node(Pair, lambda pair: ((1.0, 2.0), None), lambda *_: 0)
        print(interop.tree.flatten(Pair())[0])
    """
    expected = not hasattr(sys.modules["jax"].tree_util, "is_tree_node")  # It cannot be asked.
    assert run(tmp_path, "-c", code).stdout == f"{expected}\n[1.0, 2.0]\n"
