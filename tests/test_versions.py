"""The install page, pyproject.toml, the requirements and CI agree on the versions."""

import re
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

ROOT = Path(__file__).parents[1]
PAGE = (ROOT / "docs/install.md").read_text("utf-8")


def versions(requirements):
    """By package, the version that it is bound to, or None."""
    found = {}
    for requirement in map(Requirement, requirements):
        bounds = [Version(bound.version) for bound in requirement.specifier]
        found[canonicalize_name(requirement.name)] = bounds[0] if bounds else None
    return found


def read(name):
    found = {}
    for line in (ROOT / "requirements" / name).read_text("utf-8").splitlines():
        if line.startswith("-r "):
            found |= read(line.removeprefix("-r "))
        elif line and not line.startswith("#"):
            found |= versions([line])
    return found


def declared_floors():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    extras = [each for extra in project["optional-dependencies"].values() for each in extra]
    floors = versions(project["dependencies"] + extras)
    del floors[project["name"]]
    return floors


def test_the_table_is_what_is_declared_and_installed():
    rows = re.findall(r"^\| ([\w-]+) \| ([\d.]+) \| ([\d.]+) \| latest \|$", PAGE, re.M)
    oldest = {name.lower(): Version(version) for name, version, _ in rows}
    developed = {name.lower(): Version(version) for name, _, version in rows}
    floors = declared_floors()
    assert floors.pop("pytensor") == read("pytensor2.txt")["pytensor"]
    assert floors.pop("numba") == read("floor.txt")["numba"]
    assert oldest == floors
    assert oldest.items() <= read("floor.txt").items()
    assert developed.items() <= read("dev.txt").items()
    assert dict.fromkeys(oldest).items() <= read("newest.txt").items()


@pytest.mark.parametrize("name", ["pytensor2.txt", "pytensor3.txt"])
def test_the_page_names_the_pytensor_that_is_tested(name):
    pins = read(name)
    assert re.search(rf"at {pins['pytensor']}\b.* with PyMC {pins['pymc']}\b", PAGE)


def test_ci_runs_the_steps_that_the_page_names():
    steps = re.findall(r"^python3 dev.py (\w+)$", (ROOT / ".ci/run").read_text("utf-8"), re.M)
    sentence = re.search(r"`\.ci/run` runs ([^.]*)\.", PAGE)[1]
    assert steps == re.findall(r"`(\w+)`", sentence)
    assert {"test", "acceptance", "floor", "newest"} <= set(steps)


@pytest.mark.parametrize("name", ["dev.txt", "floor.txt", "pytensor2.txt", "pytensor3.txt"])
def test_a_lock_is_up_to_date_and_names_no_index(name):
    locked = read(f"locks/{name}")
    assert read(name).items() <= locked.items(), "run python dev.py lock"
    assert None not in locked.values()
    assert "://" not in (ROOT / "requirements/locks" / name).read_text("utf-8")
