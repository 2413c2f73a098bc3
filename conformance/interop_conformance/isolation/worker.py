"""The parent's side of one worker process, which is started again whenever it is lost."""

from __future__ import annotations

import dataclasses
import queue
import threading
from collections.abc import Sequence
from typing import Any

from interop_conformance.drivers import usable_engines
from interop_conformance.entries import NO_EXAMPLES, Entry
from interop_conformance.errors import UsageError
from interop_conformance.isolation.process import Process
from interop_conformance.results import Result, Settings

# Importing an engine or a target is no rule's fault, and can be slow on a cold disk.
IMPORT_TIMEOUT = 300.0


class Raised(Exception):
    """A request has no answer."""


class Lost(Raised):
    """A request killed the worker, or hung it."""


class Worker:
    """Answers one request at a time, with `timeout` seconds for each call of a function."""

    def __init__(
        self,
        settings: Settings,
        timeout: float,
        path: Sequence[str],
        started: Process | None = None,
    ) -> None:
        self.settings, self.timeout, self.path = settings, timeout, path
        self._import_timeout = max(timeout, IMPORT_TIMEOUT)
        self._process = self._adopt(started) if started else None
        self._lock = threading.Lock()
        self._closed = False
        # Why an example cannot even be set up, so that it is tried only once.
        self._broken: dict[Entry, str] = {}

    def _adopt(self, process: Process) -> Process:
        process.send(self.path)
        return process

    def _ask(self, timeout: float, name: str, *arguments: Any, once: object = None) -> Any:
        with self._lock:
            if self._closed:
                raise Lost("the run was stopped")
            process = self._process = self._process or self._adopt(Process())
        if once in process.done:
            return None
        process.send((name, arguments))
        kind, answer = "alive", None
        try:
            while kind == "alive":
                kind, answer = process.answers.get(timeout=min(timeout, threading.TIMEOUT_MAX))
        except queue.Empty:
            kind = "hung"
        if kind in ("hung", "dead"):
            explain = process.obituary if kind == "dead" else lambda: process.diagnosis(timeout)
            message = "the run was stopped" if self._closed else explain()
            self._stop()
            raise Lost(message)
        if kind != "answer":
            raise UsageError(answer) if kind == "usage" else Raised(answer)
        process.done |= {once} - {None}
        return answer

    def drop_unusable_engines(self, *, are_named: bool) -> Settings:
        """The settings from now on. Only an import tells whether an engine is broken or too new."""

        def load(engine: str) -> None:
            try:
                self._ask(self._import_timeout, "try_engine", engine)
            except Raised as error:
                raise UsageError(f"cannot import {engine}: {error}") from None

        usable = usable_engines(self.settings.engines, load, are_named=are_named)
        self.settings = dataclasses.replace(self.settings, engines=usable)
        return self.settings

    def functions(self, targets: Sequence[str], *selection: Any) -> list[Entry]:
        try:
            arguments = targets, self.settings.engines, *selection
            return list(self._ask(self._import_timeout, "functions", *arguments))
        except Raised as error:
            raise UsageError(f"cannot import {', '.join(targets)}: {error}") from None

    def examples(self, function: Entry) -> tuple[list[Entry], list[Result]]:
        """The function's examples, and the results that say which are lacking."""
        steps = function.steps(self.settings)
        try:
            self.functions(function.target[:1])
            if found := self._ask(self.timeout, "examples", function, self.settings):
                return found, self._ask(self._import_timeout, "unreached", function, self.settings)
        except Raised as error:
            message = f"its examples cannot be made: {error}"
            return [], [function.result(self.settings, step, "fail", message) for step in steps]
        return [], [
            function.result(self.settings, step, "unchecked", NO_EXAMPLES) for step in steps
        ]

    def run(self, entry: Entry, step: tuple[str, str], patience: float = 1) -> Result:
        """One check. Raises `Lost` if it costs the worker."""
        settings, engine = self.settings, step[0]
        try:
            self._ask(
                self._import_timeout, "load", entry, engine, settings, once=(entry.target, engine)
            )
            self._prepare(entry)
            # Compiling is one long call.
            slowness = (5 if settings.inductor else 2) if step[1] == "compile" else 1
            timeout = self.timeout * patience * slowness
            result: Result = self._ask(timeout, "run", entry, step, settings)
        except Lost:
            raise
        except (Raised, UsageError) as error:
            return entry.result(settings, step, "fail", str(error))
        return result

    def _prepare(self, entry: Entry) -> None:
        if entry not in self._broken:
            try:
                self._ask(self.timeout, "prepare", entry, self.settings, once=entry)
                return
            except Raised as error:
                self._broken[entry] = f"the plain function cannot run at this example: {error}"
        raise Raised(self._broken[entry])

    def _stop(self) -> None:
        with self._lock:
            process, self._process = self._process, None
        if process:
            process.close()

    def close(self) -> None:
        self._closed = True
        self._stop()
