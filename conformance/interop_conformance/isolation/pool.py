"""Spreads examples over workers. All engines check an example in one, to share its oracle."""

from __future__ import annotations

import os
import queue
import threading
from collections import deque
from collections.abc import Iterator, Sequence

from interop_conformance.isolation.worker import Hung, Worker
from interop_conformance.results import Result
from interop_conformance.running import Entry


def default_workers(examples: int) -> int:
    """One for each core, unless it would have too few examples to repay its imports."""
    affinity = getattr(os, "sched_getaffinity", None)
    cores = len(affinity(0)) if affinity else os.cpu_count() or 1
    return max(1, min(cores, examples // 4))


class Hangs:
    """Waits for each function to hang only once on each engine."""

    def __init__(self) -> None:
        self._seen: dict[tuple[str, str], str] = {}

    def run(self, worker: Worker, entry: Entry, step: tuple[str, str]) -> Result:
        engine, check = step
        if earlier := self._seen.get((entry.name, engine)):
            message = f"not run, since {entry.name} hung in {earlier}"
            return entry.result(worker.settings, step, "unchecked", message)
        try:
            return worker.run(entry, step)
        except Hung as error:
            self._seen[entry.name, engine] = check
            return entry.result(worker.settings, step, "fail", str(error))


def run_all(workers: Sequence[Worker], entries: Sequence[Entry]) -> Iterator[Result]:
    """Every result, as it comes."""
    waiting, hangs = deque(entries), Hangs()
    results: queue.SimpleQueue[Result | BaseException] = queue.SimpleQueue()

    def work(worker: Worker) -> None:
        try:
            while True:
                entry = waiting.popleft()
                for step in entry.steps(worker.settings):
                    results.put(hangs.run(worker, entry, step))
        except IndexError:
            worker.close()
        except BaseException as error:
            results.put(error)

    for worker in workers:
        threading.Thread(target=work, args=(worker,), daemon=True).start()
    try:
        for _ in range(sum(len(entry.steps(workers[0].settings)) for entry in entries)):
            if isinstance(result := results.get(), BaseException):
                raise result
            yield result
    finally:
        waiting.clear()
