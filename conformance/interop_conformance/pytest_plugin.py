"""The pytest plugin. Every pytest run loads this module, so the work is in `pytest_items`.

It meets whichever pytest the environment has, so both modules keep to what pytest 6.2 offers.
"""

from __future__ import annotations

import os

import pytest

from interop_conformance.config import configured


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("interop", "derivative rules").addoption
    add(
        "--interop",
        action="store_true",
        help="check the targets in [tool.interop] of pyproject.toml, or else the .py files given",
    )
    add("--interop-target", action="append", metavar="TARGET", help="check this; repeatable")
    add("--interop-engine", action="append", metavar="NAME", help="repeatable (default: all)")
    add(
        "--interop-require",
        action="append",
        default=[],
        metavar="CHECK",
        help="fail if it is unsupported",
    )
    add("--interop-seed", type=int, default=0, metavar="N", help="(default: 0)")
    add("--interop-timeout", type=float, metavar="SECONDS", help="for each call of a rule")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "interop: one check of a derivative rule")


def pytest_report_header(config: pytest.Config) -> str | None:
    """Says so when a run leaves out the project's rules."""
    if not _wants_files_alone(config):
        return None
    try:
        targets = configured(config.invocation_params.dir).targets
    except ValueError as error:
        return f"interop: {error}"
    if targets:
        return "interop: the rules are not checked when test files are named; --interop adds them"
    return None


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(
    session: pytest.Session, config: pytest.Config, items: list[pytest.Item]
) -> None:
    if targets := _targets(config):
        from interop_conformance.pytest_items import collect

        items += collect(session, targets)


def _wants_files_alone(config: pytest.Config) -> bool:
    """Whether the command names only test files. A folder, as in `pytest tests`, is a suite."""
    if config.option.interop or config.option.interop_target:
        return False
    paths = [argument.partition("::")[0] for argument in config.option.file_or_dir]
    return bool(paths) and all(map(os.path.isfile, paths))


def _targets(config: pytest.Config) -> list[str]:
    if config.option.interop_target:
        return list(config.option.interop_target)
    if _wants_files_alone(config):
        return []
    try:
        targets = configured(config.invocation_params.dir).targets
    except ValueError as error:
        raise pytest.UsageError(str(error)) from None
    if config.option.interop and not targets:
        targets = [argument for argument in config.args if argument.endswith(".py")]
        if not targets:
            raise pytest.UsageError(
                "--interop has nothing to check: give --interop-target or a .py file, or list "
                "targets under [tool.interop] in pyproject.toml"
            )
    return targets
