"""Spreads examples over workers. All engines check an example in one, to share its oracle."""

from __future__ import annotations

import os
import queue
import threading
from collections import deque
from collections.abc import Iterator, Sequence

from interop_conformance.entries import Entry
from interop_conformance.isolation.worker import Lost, Worker
from interop_conformance.results import Result

_MODES = ("vjp", "jvp")


def default_workers(examples: int) -> int:
    """One for each core, unless it would have too few examples to repay its imports."""
    affinity = getattr(os, "sched_getaffinity", None)
    cores = len(affinity(0)) if affinity else os.cpu_count() or 1
    return max(1, min(cores, examples // 4))


class Losses:
    """Remembers what has cost a worker, so as not to wait for the same hang or crash again."""

    def __init__(self) -> None:
        self._checks: dict[str, set[tuple[str, str]]] = {}

    def run(self, worker: Worker, entry: Entry, step: tuple[str, str]) -> Result:
        (engine, check), lost = step, self._checks.setdefault(entry.name, set())
        # Every other check runs the rules of these two again.
        for culprit in [check] if check in _MODES else [check, *_MODES]:
            if (engine, culprit) in lost:
                message = f"not run, since {entry.name} hung or crashed in {culprit}"
                return entry.result(worker.settings, step, "unchecked", message)
        try:
            return worker.run(entry, step, patience=0.25 if lost else 1)
        except Lost as error:
            lost.add(step)
            return entry.result(worker.settings, step, "fail", str(error))


def run_all(workers: Sequence[Worker], entries: Sequence[Entry]) -> Iterator[Result]:
    """Every result, as it comes."""
    waiting, losses = deque(entries), Losses()
    results: queue.SimpleQueue[Result | BaseException] = queue.SimpleQueue()

    def work(worker: Worker) -> None:
        try:
            while True:
                try:
                    entry = waiting.popleft()
                except IndexError:
                    return worker.close()
                for step in sorted(entry.steps(worker.settings), key=lambda s: s[1] not in _MODES):
                    results.put(losses.run(worker, entry, step))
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
