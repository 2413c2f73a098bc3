"""Which calls are kept, within a number for each function and a size for all."""

from __future__ import annotations

import threading
import weakref
from collections import Counter, deque
from dataclasses import dataclass, field
from typing import NamedTuple

from interop_conformance.watching.calls import Call, Function

# A call also refers to objects whose size is unknown, so their number has a limit too.
MOST_RECENT = 1000


@dataclass
class History:
    """The calls of one function."""

    function: Function
    count: int = 0
    kept: list[Call] = field(default_factory=list)
    # The calls that were left out for want of room, and those with NaN in their arguments.
    crowded_out: int = 0
    with_nan: int = 0
    # Why calls could not be kept at all, each with the first place where it happened.
    unseen: dict[str, str] = field(default_factory=dict)

    def worth(self, call: Call) -> int:
        """What would be lost with `call`: the function, an extreme, a kind of call, or little."""
        others = [other for other in self.kept if other is not call]
        earlier = [other for other in others if other.number < call.number]
        if not earlier:
            return 3
        low, high = call.span
        if all(low < other.span[0] for other in others):
            return 2
        if all(high > other.span[1] for other in others):
            return 2
        return int(all(other.kind != call.kind for other in earlier))


class NotFinite(NamedTuple):
    """A call whose derivative was NaN or infinite. `call` is None if it is no longer at hand."""

    function: Function
    number: int
    caller: str
    mode: str
    call: Call | None


class Keeper:
    """Any thread may offer it calls."""

    def __init__(self, max_calls: int, max_bytes: int) -> None:
        self.max_calls, self.max_bytes = max_calls, max_bytes
        self.not_finite: NotFinite | None = None
        # Until the program differentiates something, calls that it does not are kept instead.
        self.differentiates = False
        self._histories: dict[object, History] = {}
        self._bytes: Counter[str] = Counter()
        # The latest calls. Alarms refer to them weakly, as a graph may be held on to for ever.
        self._recent: deque[Call] = deque()
        self._lock = threading.RLock()

    def histories(self) -> list[History]:
        with self._lock:
            return list(self._histories.values())

    def forget_recent(self) -> None:
        with self._lock:
            self._recent.clear()
            self._bytes["recent"] = 0

    def miss(self, function: Function, caller: str, reason: str) -> None:
        with self._lock:
            history = self._history(function)
            history.count += 1
            history.unseen.setdefault(reason, caller)

    def offer(self, call: Call) -> None:
        """Number the call, and keep it if it is worth its room."""
        with self._lock:
            if call.modes and not self.differentiates:
                self._start_again()
            history = self._history(call.function)
            if self.differentiates and not call.modes:
                return
            history.count += 1
            call.number = history.count
            if call.has_nan:
                history.with_nan += 1
            elif call.nbytes > self.max_bytes:
                history.crowded_out += 1
            else:
                call.detach()
                self._remember(call)
                self._keep(history, call)

    def sound(self, found: NotFinite) -> None:
        with self._lock:
            self.not_finite = self.not_finite or found
            self.forget_recent()

    def _history(self, function: Function) -> History:
        return self._histories.setdefault(function.key, History(function))

    def _start_again(self) -> None:
        self.differentiates = True
        self._bytes["kept"] = 0
        for key, history in self._histories.items():
            self._histories[key] = History(history.function, unseen=history.unseen)

    def _remember(self, call: Call) -> None:
        if call.modes and self.not_finite is None:
            self._recent.append(call)
            self._bytes["recent"] += call.nbytes
            while self._bytes["recent"] > self.max_bytes or len(self._recent) > MOST_RECENT:
                self._bytes["recent"] -= self._recent.popleft().nbytes

    def _keep(self, history: History, call: Call) -> None:
        if any(other.kind == call.kind and other.digest == call.digest for other in history.kept):
            return
        history.kept.append(call)
        self._bytes["kept"] += call.nbytes
        if len(history.kept) > self.max_calls:
            self._drop_least([history], call)
        while self._bytes["kept"] > self.max_bytes:
            self._drop_least(list(self._histories.values()), call)

    def _drop_least(self, histories: list[History], newest: Call) -> None:
        history, call = min(
            ((history, call) for history in histories for call in history.kept),
            key=lambda pair: (pair[0].worth(pair[1]), pair[1] is not newest, -pair[1].number),
        )
        history.kept.remove(call)
        history.crowded_out += 1
        self._bytes["kept"] -= call.nbytes


class Alarm:
    """Sounds if a call's rule is given only finite numbers, and gives back one that is not."""

    def __init__(self, keeper: Keeper, call: Call) -> None:
        self._keeper, self._call = keeper, weakref.ref(call)
        self._facts = call.function, call.number, call.caller

    def sound(self, mode: str) -> None:
        self._keeper.sound(NotFinite(*self._facts, mode, self._call()))
