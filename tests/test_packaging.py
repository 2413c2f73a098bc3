"""The project as others install it: built, in fresh environments, away from this checkout."""

import subprocess
import sys
import venv
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
ENGINES = ("torch", "jax", "autograd")

GOOD = """
import scipy.special
import interop

erf = interop.primitive(scipy.special.erf)
erf.partials(host=False)(lambda y, x: 1.1283791670955126 * interop.namespace(x).exp(-x * x))
erf.examples(lambda rng: [interop.Example(rng.normal(size=2))])
"""


def run(*command, cwd=None, status=0):
    result = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True)
    assert result.returncode == status, result.stdout[-3000:] + result.stderr[-3000:]
    return result.stdout + result.stderr


def build(source, folder):
    run(sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", folder, source)


def write_package(folder, name, code):
    folder.mkdir()
    (folder / f"{name}.py").write_text(code)
    (folder / "pyproject.toml").write_text(
        f"""
        [build-system]
        requires = ["hatchling"]
        build-backend = "hatchling.build"
        [project]
        name = "{name}"
        version = "1"
        dependencies = ["rule-interop"]
        entry-points."interop.rules".{name} = "{name}"
        """
    )
    return folder


@pytest.fixture(scope="module")
def wheels(tmp_path_factory):
    """Ours, a package of rules, and one that fails to import."""
    folder = tmp_path_factory.mktemp("wheels")
    build(ROOT, folder)
    for name, code in (("good_rules", GOOD), ("broken_rules", "raise OSError('no libfoo')")):
        build(write_package(folder / name, name, code), folder)
    return {path.name.partition("-")[0]: path for path in folder.glob("*.whl")}


def install(folder, *requirements):
    venv.create(folder)
    scripts = folder / ("Scripts" if sys.platform == "win32" else "bin")
    pip = sys.executable, "-m", "pip", "--python", scripts / "python", "install", "--no-compile"
    run(*pip, "-c", ROOT / "requirements/locks/dev.txt", *requirements)
    return scripts


@pytest.mark.slow
@pytest.mark.acceptance
def test_what_the_wheel_holds(wheels):
    names = zipfile.ZipFile(wheels["rule_interop"]).namelist()
    packages = {name.partition("/")[0] for name in names if "dist-info" not in name}
    adapters = {f"interop_{name}" for name in (*ENGINES, "pytensor")}
    assert packages == {"interop", "interop_conformance", *adapters}
    assert {f"{package}/py.typed" for package in packages} <= set(names)


@pytest.mark.slow
@pytest.mark.acceptance
@pytest.mark.parametrize("name", ENGINES)
def test_a_wheel_with_one_engine_and_rule_packages(name, wheels, tmp_path):
    ours = f"{wheels['rule_interop']}[{name}]"
    scripts = install(tmp_path / "env", ours, wheels["good_rules"], wheels["broken_rules"])
    interop, missing = scripts / "interop", next(other for other in ENGINES if other != name)

    checked = run(
        interop, "check", "--installed", "--only=vjp", "-k", "erf", cwd=tmp_path, status=1
    )
    assert any(line.split()[:2] == ["erf", "pass"] for line in checked.splitlines())
    listed = run(interop, "list", cwd=tmp_path, status=1)
    assert "good_rules.py:6" in listed
    for output in (checked, listed):
        assert "broken_rules" in output
        assert "no libfoo" in output
        assert "Traceback" not in output

    extra = f"[{missing}]"
    assert extra in run(interop, "check", "--engine", missing, cwd=tmp_path, status=2)
    assert extra in run(
        scripts / "python", "-c", f"import interop_{missing}", cwd=tmp_path, status=1
    )


@pytest.mark.slow
@pytest.mark.acceptance
def test_an_install_from_a_git_url(tmp_path):
    scripts = install(
        tmp_path / "env", f"rule-interop[autograd] @ git+file://localhost{ROOT.as_posix()}"
    )
    assert "jv" in run(scripts / "interop", "check", "-k", "jv", cwd=tmp_path)


def test_importing_interop_loads_no_engine_and_nothing_heavy():
    code = "import sys, interop; print(*sys.modules)"
    loaded = {name.partition(".")[0] for name in run(sys.executable, "-c", code).split()}
    assert not loaded & {*ENGINES, "scipy", "rich", "array_api_compat", "interop_conformance"}


def test_an_adapter_is_loaded_on_meeting_its_arrays():
    code = """if True:
        import sys, autograd, interop
        f = interop.primitive(lambda x: x)
        f.partials(lambda y, x: 5.0)
        print(f(1.0), "interop_autograd" in sys.modules)
        print(autograd.grad(f)(1.0), "torch" in sys.modules)
    """
    assert run(sys.executable, "-c", code).split() == ["1.0", "False", "5.0", "False"]
