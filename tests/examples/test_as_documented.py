"""What docs/real-libraries.md tells its reader to run, and what it shows."""

import importlib
import re
import runpy
from pathlib import Path

import pytest

import engines
import interop_conformance
from interop.adapter import primitives_in

ROOT = Path(__file__).resolve().parents[2]
PACKAGES = {
    "nufft": "finufft",
    "harmonics": "sphericart",
    "cone_program": "diffcp",
    "transport": "ot",
    "light_curve": "exoplanet_core",
    "gaussian_process": "celerite2",
}
ENGINES = ["torch", "jax", "autograd"]
needs_every_engine = pytest.mark.skipif(engines.NAMES != ENGINES, reason="an engine is missing")


@pytest.fixture(params=PACKAGES)
def example(request):
    pytest.importorskip(PACKAGES[request.param])
    return importlib.import_module(request.param)


@pytest.fixture(scope="module")
def bindings():
    for name in ["finufft", "sphericart", "diffcp", "ot", *ENGINES]:
        pytest.importorskip(name)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(ROOT / "benchmarks")
        return runpy.run_path(str(ROOT / "benchmarks" / "bindings.py"))


@pytest.mark.slow
@pytest.mark.acceptance
@needs_every_engine
def test_the_script_solves_its_task_on_every_engine(example, capsys):
    if example.__name__ == "gaussian_process":
        pytest.skip("its task is NumPyro's, and has a test of its own")
    runpy.run_path(example.__file__, run_name="__main__")
    errors = dict(re.findall(r"^(\w+): .* to (\S+)$", capsys.readouterr().out, re.MULTILINE))
    assert list(errors) == ENGINES
    assert max(map(float, errors.values())) < 1e-5


@pytest.mark.slow
@pytest.mark.acceptance
def test_every_public_primitive_conforms(example):
    primitives = primitives_in(example)
    assert primitives
    for primitive in primitives.values():
        interop_conformance.assert_conforms(primitive)


@pytest.mark.slow
@pytest.mark.acceptance
@pytest.mark.parametrize("engine_name", ["torch", "jax"])
def test_gradients_equal_those_of_the_packages_own_binding(bindings, example, engine_name):
    found = [
        b for b in bindings["BINDINGS"] if (b.example, b.engine) == (example.__name__, engine_name)
    ]
    if not found:
        pytest.skip("the package has no such binding")
    pytest.importorskip(found[0].package, reason="see requirements/peers.txt", exc_type=ImportError)
    for case in found[0].cases(engine_name, 0.02):
        assert bindings["difference"](case, *bindings["steps"](case)) <= case.tolerance


def test_the_rules_are_as_short_as_the_page_says(bindings, example):
    most = 30 if example.__name__ in ("light_curve", "gaussian_process") else 60
    assert 10 < bindings["example_lines"](example.__name__) <= most


def test_only_code_is_counted(bindings):
    source = '"""Doc."""\nimport os\n\n# Why.\ndef f(\n x,\n):\n """A\n b."""\n return x\n'
    assert bindings["code_lines"](source) == 4


@pytest.mark.parametrize("name", PACKAGES)
def test_the_page_quotes_the_example_as_it_is(name):
    page = (ROOT / "docs" / "real-libraries.md").read_text("utf-8")
    source = (ROOT / "docs" / "examples" / f"{name}.py").read_text("utf-8")
    quoted = re.search(rf"examples/{name}\.py\)[^#]*?```python\n(.*?)```", page, re.DOTALL)[1]
    for part in re.split(r"\n\n+", quoted.strip()):
        assert part in source
