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
import time
from collections.abc import Sequence
from typing import IO, Any

from interop_conformance.errors import last_own_line
from interop_conformance.results import Result, Settings, UsageError
from interop_conformance.running import NO_EXAMPLES, Entry

TIMEOUT = 60.0
# Importing an engine or a target is no rule's fault, and can be slow on a cold disk.
IMPORT_TIMEOUT = 300.0


class Raised(Exception):
    """A request has no answer."""


class Lost(Raised):
    """A request killed the worker, or hung it."""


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
        return f"the interpreter died ({how}){self._whereabouts()}"

    def diagnosis(self, timeout: float) -> str:
        if sys.platform != "win32":
            self.popen.send_signal(signal.SIGUSR1)
            time.sleep(0.3)
        hang = f"one call took over {timeout:g} s, so it seems to hang (see --timeout)"
        return hang + self._whereabouts()

    def _whereabouts(self) -> str:
        """From the last stack that faulthandler wrote, which is the main thread's."""
        self.output.seek(max(0, self.output.seek(0, os.SEEK_END) - 50_000))
        _, found, stack = self.output.read().decode(errors="replace").rpartition("call first):")
        return last_own_line(re.findall(r'File "(.*)", line (\d+)', stack)[::-1] if found else [])

    def stop(self) -> None:
        if self.popen.poll() is None:
            self.popen.kill()
        self.popen.wait()
        for stream in (self.popen.stdin, self.output):
            with contextlib.suppress(OSError):
                stream and stream.close()


class Worker:
    """Answers one request at a time, with `timeout` seconds for each call of a function."""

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

    def functions(self, targets: Sequence[str], *selection: Any) -> list[Entry]:
        try:
            timeout = max(self.timeout, IMPORT_TIMEOUT)
            return list(self._ask(timeout, "functions", targets, self.settings.engines, *selection))
        except Raised as error:
            raise UsageError(f"cannot import {', '.join(targets)}: {error}") from None

    def examples(self, function: Entry) -> tuple[list[Entry], list[Result]]:
        """The function's examples, or else the results that say why it has none."""
        steps = function.steps(self.settings)
        try:
            self.functions(function.target[:1])
            if found := self._ask(self.timeout, "examples", function, self.settings):
                return found, []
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
            timeout = max(self.timeout, IMPORT_TIMEOUT)
            self._ask(timeout, "load", entry, engine, settings, once=(entry.target, engine))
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
            process.stop()

    def close(self) -> None:
        self._closed = True
        self._stop()
