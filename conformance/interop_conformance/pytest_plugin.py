"""The pytest plugin. Every pytest run loads this module, so the work is in `pytest_items`."""

from __future__ import annotations

import pytest

from interop_conformance.config import configured_targets


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("interop", "derivative rules").addoption
    add(
        "--interop",
        action="store_true",
        help="check the targets in [tool.interop] of pyproject.toml, or else the .py files given",
    )
    add("--interop-target", action="append", metavar="TARGET", help="check this; repeatable")
    add("--interop-engine", action="append", metavar="NAME", help="repeatable (default: all)")
    add("--interop-seed", type=int, default=0, metavar="N", help="(default: 0)")
    add("--interop-timeout", type=float, metavar="SECONDS", help="for each call of a rule")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "interop: one check of a derivative rule")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(
    session: pytest.Session, config: pytest.Config, items: list[pytest.Item]
) -> None:
    if targets := _targets(config):
        from interop_conformance.pytest_items import collect

        items += collect(session, targets)


def _targets(config: pytest.Config) -> list[str]:
    if config.option.interop_target:
        return list(config.option.interop_target)
    # Someone who names test files wants those alone.
    if config.args_source == pytest.Config.ArgsSource.ARGS and not config.option.interop:
        return []
    try:
        targets = configured_targets(config.invocation_params.dir).targets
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
