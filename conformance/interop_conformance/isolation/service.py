"""The worker's side: answers pickled requests from standard input until that closes."""

from __future__ import annotations

import dataclasses
import faulthandler
import functools
import gc
import os
import pickle
import queue
import signal
import sys
import threading
import time
from typing import IO, Any

from interop import Example
from interop_conformance.drivers import load_driver
from interop_conformance.entries import Entry
from interop_conformance.errors import UsageError, describe_error
from interop_conformance.reaching import has_conditions, unreached_rules
from interop_conformance.results import Result, Settings
from interop_conformance.running import Examination
from interop_conformance.subjects import Subject
from interop_conformance.targets import list_functions, load_subject, parse_argument


class _Replies:
    """The pipe to the parent."""

    sink: IO[bytes]
    _last = 0.0

    def send(self, kind: str, content: object) -> None:
        pickle.dump((kind, content), self.sink)
        self.sink.flush()
        self._last = time.monotonic()

    def beat(self) -> None:
        if time.monotonic() - self._last > 0.2:
            self.send("alive", None)


_REPLIES = _Replies()


@functools.lru_cache(maxsize=1)
def _cases(function: Entry, settings: Settings) -> tuple[Subject, list[Example]]:
    subject = load_subject(function, settings.engines)
    if given := [word.removeprefix("--arg=") for word in function.target[1:]]:
        return subject, [subject.completed(Example(*map(parse_argument, given)))]
    return subject, subject.make_examples(settings.seed)


@functools.lru_cache(maxsize=1)
def _examination(entry: Entry, settings: Settings) -> Examination:
    subject, examples = _cases(dataclasses.replace(entry, index=None, label=None), settings)
    return Examination(subject, examples[entry.index or 0], entry, settings, None, _REPLIES.beat)


def functions(*arguments: Any) -> list[Entry]:
    return list_functions(*arguments)


def examples(function: Entry, settings: Settings) -> list[Entry]:
    found = enumerate(_cases(function, settings)[1])
    return [dataclasses.replace(function, index=i, label=example.label) for i, example in found]


def unreached(function: Entry, settings: Settings) -> list[Result]:
    subject, examples = _cases(function, settings)
    if function.target[1:] or not has_conditions(subject):
        return []
    for engine in settings.engines:
        load_driver(engine).warm_up(())
    return unreached_rules(subject, examples, function, settings)


def try_engine(engine: str) -> None:
    load_driver(engine)


def load(entry: Entry, engine: str, settings: Settings) -> None:
    load_driver(engine).warm_up(settings.checks)
    load_subject(entry, settings.engines)


def prepare(entry: Entry, settings: Settings) -> bool:
    """Run the plain function once, which every check would otherwise do first."""
    return bool(_examination(entry, settings).oracle)


def run(entry: Entry, step: tuple[str, str], settings: Settings) -> Result:
    return _examination(entry, settings).run(*step)


_REQUESTS: dict[str, Any] = {
    f.__name__: f for f in (functions, examples, unreached, try_engine, load, prepare, run)
}


def _listen(source: IO[bytes], requests: queue.SimpleQueue[Any]) -> None:
    try:
        while True:
            requests.put(pickle.load(source))
    finally:
        # The parent is gone. Leave at once, even if a rule is stuck in the main thread.
        os._exit(0)


def serve() -> None:
    # The pipes are moved out of the way of whatever a rule prints or reads.
    source, _REPLIES.sink = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    faulthandler.enable(all_threads=False)
    if sys.platform != "win32":
        faulthandler.register(signal.SIGUSR1)
    sys.path[:] = pickle.load(source)
    # An engine's imports make up to 400,000 objects that stay. At the default threshold of 700
    # the collector runs a thousand times meanwhile, and walks all of them again and again.
    gc.set_threshold(50_000)
    requests: queue.SimpleQueue[Any] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(source, requests), daemon=True).start()
    while True:
        name, arguments = requests.get()
        try:
            answer = "answer", _REQUESTS[name](*arguments)
        except UsageError as error:
            answer = "usage", str(error)
        except BaseException as error:
            answer = "error", describe_error(error)
        _REPLIES.send(*answer)


if __name__ == "__main__":
    serve()
