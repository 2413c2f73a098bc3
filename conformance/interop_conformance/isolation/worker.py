"""The parent's side of one worker process, which is started again whenever it is lost."""

from __future__ import annotations

import contextlib
import os
import pickle
import queue
import re
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Sequence
from typing import IO, Any

from interop_conformance.results import Result, Settings, UsageError
from interop_conformance.running import NO_EXAMPLES, Entry

TIMEOUT = 120.0
# Importing an engine or a target is no rule's fault, and can be slow on a cold disk.
IMPORT_TIMEOUT = 300.0


class Lost(Exception):
    """A request raised, killed the worker, or took too long."""


class Hung(Lost):
    """A request took too long."""


class _Process:
    def __init__(self, path: Sequence[str]) -> None:
        self.output = tempfile.TemporaryFile()  # noqa: SIM115
        self.answers: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self.done: set[object] = set()
        self.popen = subprocess.Popen(
            [sys.executable, "-P", "-m", "interop_conformance.isolation.service", *path],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self.output,
            # There is a worker for each core, so threads within one would only contend.
            env={"OMP_NUM_THREADS": "1", **os.environ},
            # Ctrl-C is for the parent, which stops the workers once it has their results.
            start_new_session=True,
        )
        threading.Thread(target=self._listen, args=(self.popen.stdout,), daemon=True).start()

    def _listen(self, source: IO[bytes]) -> None:
        with source, contextlib.suppress(Exception):
            while True:
                self.answers.put(pickle.load(source))
        self.answers.put(("dead", None))

    def send(self, request: object) -> None:
        assert self.popen.stdin is not None
        with contextlib.suppress(OSError, ValueError):  # Then its death is the answer.
            pickle.dump(request, self.popen.stdin)
            self.popen.stdin.flush()

    def obituary(self) -> str:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.popen.wait(5)
        code = self.popen.returncode or 0
        how = signal.strsignal(-code) if code < 0 else f"exit status {code}"
        self.output.seek(max(0, self.output.seek(0, os.SEEK_END) - 20_000))
        text = self.output.read().decode(errors="replace")
        frames = re.findall(r'File "(.*)", line (\d+)', text.rpartition("Fatal Python error")[2])
        where = "".join(f"\n  at {file}:{line}" for file, line in frames[:2])
        return f"the interpreter died ({how}){where * ('Fatal Python error' in text)}"

    def stop(self) -> None:
        if self.popen.poll() is None:
            self.popen.kill()
        self.popen.wait()
        for stream in (self.popen.stdin, self.output):
            with contextlib.suppress(OSError):
                stream and stream.close()


class Worker:
    """Answers one request at a time, each within `timeout` seconds."""

    def __init__(self, settings: Settings, timeout: float, path: Sequence[str]) -> None:
        self.settings, self.timeout, self.path = settings, timeout, path
        self._process: _Process | None = None
        self._lock = threading.Lock()
        self._closed = False
        # Why an example cannot even be set up, so that it is tried only once.
        self._broken: dict[Entry, str] = {}

    def _ask(self, timeout: float, name: str, *arguments: Any, once: object = None) -> Any:
        with self._lock:
            if self._closed:
                raise Lost("the run was stopped")
            process = self._process = self._process or _Process(self.path)
        if once in process.done:
            return None
        process.send((name, arguments))
        try:
            kind, answer = process.answers.get(timeout=min(timeout, threading.TIMEOUT_MAX))
        except queue.Empty:
            self._stop()
            raise Hung(f"no answer in {timeout:g} s, so it seems to hang (see --timeout)") from None
        if kind == "dead":
            answer = "the run was stopped" if self._closed else process.obituary()
            self._stop()
        if kind != "answer":
            raise UsageError(answer) if kind == "usage" else Lost(answer)
        process.done |= {once} - {None}
        return answer

    def functions(self, targets: Sequence[str], *selection: Any) -> list[Entry]:
        try:
            timeout = max(self.timeout, IMPORT_TIMEOUT)
            found: list[Entry]
            found = self._ask(timeout, "functions", targets, self.settings.engines, *selection)
        except Lost as error:
            raise UsageError(f"cannot import {', '.join(targets)}: {error}") from None
        return found

    def examples(self, function: Entry) -> tuple[list[Entry], list[Result]]:
        """The function's examples, or else the results that say why it has none."""
        steps = function.steps(self.settings)
        try:
            self.functions(function.target[:1])
            if found := self._ask(self.timeout, "examples", function, self.settings):
                return found, []
        except Lost as error:
            message = f"its examples cannot be made: {error}"
            return [], [function.result(self.settings, step, "fail", message) for step in steps]
        return [], [
            function.result(self.settings, step, "unchecked", NO_EXAMPLES) for step in steps
        ]

    def run(self, entry: Entry, step: tuple[str, str]) -> Result:
        """One check. Raises `Hung` if it took too long."""
        settings, engine = self.settings, step[0]
        try:
            timeout = max(self.timeout, IMPORT_TIMEOUT)
            self._ask(timeout, "load", entry, engine, settings, once=(entry.target, engine))
            self._prepare(entry)
            result: Result = self._ask(self.timeout, "run", entry, step, settings)
        except Hung:
            raise
        except (Lost, UsageError) as error:
            return entry.result(settings, step, "fail", str(error))
        return result

    def _prepare(self, entry: Entry) -> None:
        if entry not in self._broken:
            try:
                self._ask(self.timeout, "prepare", entry, self.settings, once=entry)
                return
            except Lost as error:
                self._broken[entry] = f"the plain function cannot run at this example: {error}"
        raise Lost(self._broken[entry])

    def _stop(self) -> None:
        with self._lock:
            process, self._process = self._process, None
        if process:
            process.stop()

    def close(self) -> None:
        self._closed = True
        self._stop()
