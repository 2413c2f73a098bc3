"""A pytest test for each example, engine and check. They run in a worker, as the command's do."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pytest
from _pytest.reports import CollectReport  # Public as pytest.CollectReport only from 7.0.

from interop_conformance.api import make_settings, read_config
from interop_conformance.entries import Entry
from interop_conformance.errors import UsageError
from interop_conformance.isolation.pool import Losses
from interop_conformance.isolation.process import TIMEOUT
from interop_conformance.isolation.worker import Worker
from interop_conformance.reports.wording import as_paragraph, printable
from interop_conformance.results import Result


class Check(pytest.Item):
    """`siblings` are all the function's examples; a `result` is known already if it has none."""

    def __init__(
        self,
        *,
        worker: Worker,
        losses: Losses,
        entry: Entry,
        step: tuple[str, str],
        siblings: Sequence[Entry] = (),
        result: Result | None = None,
        **options: Any,
    ) -> None:
        example = "" if entry.index is None else f"{entry.index}-"
        name = printable(f"{entry.name}[{example}{'-'.join(step)}]")
        super().__init__(**{**options, "name": name, "nodeid": f"interop::{name}"})
        self.worker, self.losses, self.entry, self.step = worker, losses, entry, step
        self.siblings, self.result = siblings, result
        self.add_marker("interop")

    def runtest(self) -> None:
        result = self.result or self._run(self.entry)
        others = (self._run(entry) for entry in self.siblings if entry != self.entry)
        if result.status == "unsupported" or (result.idle and any(not r.idle for r in others)):
            pytest.skip(printable(result.message))
        if not result.ok:
            pytest.fail(f"{result.status}: {as_paragraph(result)}", pytrace=False)

    def _run(self, entry: Entry) -> Result:
        return self.losses.run(self.worker, entry, self.step)

    def reportinfo(self) -> tuple[Path, int, str]:
        file, _, line = self.entry.location.rpartition(":")
        if not file:
            return self.config.rootpath, 0, self.name
        return Path(file), int(line) - 1, self.name


def collect(session: pytest.Session, targets: Sequence[str]) -> list[Check]:
    config, items = session.config, []
    try:
        option = config.option
        require = [*read_config(config.invocation_params.dir).require, *option.interop_require]
        settings = make_settings(option.interop_engine, None, option.interop_seed, require=require)
        path = [str(config.invocation_params.dir), str(config.rootpath), *sys.path]
        worker = Worker(settings, config.option.interop_timeout or TIMEOUT, path)
        config.add_cleanup(worker.close)
        settings = worker.drop_unusable_engines(are_named=bool(option.interop_engine))
        shared = {"parent": session, "worker": worker, "losses": Losses()}
        for function in worker.functions(targets):
            entries, results = worker.examples(function)
            cases = [{"entry": function, "step": (r.engine, r.check), "result": r} for r in results]
            cases += [
                {"entry": entry, "step": step, "siblings": entries}
                for entry in entries
                for step in entry.steps(settings)
            ]
            items += [Check.from_parent(**shared, **case) for case in cases]  # type: ignore[arg-type]
    except UsageError as error:
        raise pytest.UsageError(printable(str(error))) from None
    for item in items:
        config.hook.pytest_itemcollected(item=item)
    # This is what pytest counts collected tests by.
    config.hook.pytest_collectreport(report=CollectReport("interop", "passed", None, [*items]))
    return items
