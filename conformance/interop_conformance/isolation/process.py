"""One child interpreter. This module imports no NumPy, so that the command can start one first."""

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
from typing import IO, Any

# The seconds that one call of a function or rule may take, by default.
TIMEOUT = 60.0


class Process:
    """It imports the checker at once, and then waits to be sent its `sys.path`."""

    def __init__(self) -> None:
        self.output = tempfile.TemporaryFile()  # noqa: SIM115
        self.answers: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self.done: set[object] = set()
        self._closing = threading.Lock()
        self.popen = subprocess.Popen(
            [sys.executable, "-P", "-m", "interop_conformance.isolation.service"],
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
        from interop_conformance.errors import last_own_line

        self.output.seek(max(0, self.output.seek(0, os.SEEK_END) - 50_000))
        _, found, stack = self.output.read().decode(errors="replace").rpartition("call first):")
        return last_own_line(re.findall(r'File "(.*)", line (\d+)', stack)[::-1] if found else [])

    def close(self) -> None:
        """The command closes it as it ends, when a worker's thread may be doing so too."""
        with self._closing:
            self.popen.kill()
            self.popen.wait()
            for stream in (self.popen.stdin, self.output):
                with contextlib.suppress(OSError):
                    stream and stream.close()
