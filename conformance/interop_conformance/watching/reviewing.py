"""The report on all that was watched."""

from __future__ import annotations

import dataclasses
import shlex
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from interop_conformance.problem import Wrt
from interop_conformance.results import CHECKS, Result, Run, Settings, Status, without_idle
from interop_conformance.watching.calls import Call, Function
from interop_conformance.watching.examining import examine
from interop_conformance.watching.files import Unsavable, save_call
from interop_conformance.watching.keeping import History, Keeper, NotFinite
from interop_conformance.watching.observing import unobserved
from interop_conformance.watching.replaying import Replay

_NOTHING = (
    "no primitive and no hand-written gradient was called{}. Code that was compiled earlier is not "
    'seen: run it under jax.disable_jit() or torch.compiler.set_stance("force_eager")'
)
_HOW_TO_SAVE = "save the call, with --save FOLDER or calls.check(save=FOLDER), to replay it"
_INTENT = (
    "If a gradient differs from the derivative by intent, give --surrogate NAME or surrogates="
)


@dataclass
class Review:
    settings: Settings
    # Whether to check the value, and the modes that the program used, besides `settings.checks`.
    as_used: bool
    wrt: Wrt = None
    surrogates: Sequence[str] = ()
    # Where to save the calls that fail, or else the file from which the call came.
    folder: Path | None = None
    saved: Path | None = None

    def run(self, keeper: Keeper, keyword: str) -> Run:
        histories = [
            history
            for history in keeper.histories()
            if keyword in history.function.name and history.function.engine in self.settings.engines
        ]
        results: list[Result] = []
        remarks, interrupted = [], False
        for history, name in zip(histories, _distinct_names(histories)):
            if (found := keeper.not_finite) and found.function.key == history.function.key:
                results.append(self._not_finite(found, name))
            try:
                checked, count = self._check_history(history, name)
            except KeyboardInterrupt:
                interrupted = True
                break
            results += checked
            remarks += [f"{name}: {remark}" for remark in _remarks(history, count)]
        if not histories:
            remarks.append(_NOTHING.format(f" with {keyword!r} in its name" * bool(keyword)))
        elif results and not keeper.differentiates and any(h.kept for h in histories):
            remarks.append("the program differentiated none of these, so every float was varied")
        if any(result.check == "vjp" and result.discrepancy for result in results):
            remarks.append(_INTENT)
        return dataclasses.replace(self.as_run(results, remarks), interrupted=interrupted)

    def as_run(self, results: list[Result], remarks: Sequence[str] = ()) -> Run:
        checks = tuple(check for check in CHECKS if any(r.check == check for r in results))
        settings = dataclasses.replace(self.settings, checks=checks)
        return Run(settings, without_idle(results), remarks=tuple(remarks))

    def check_call(self, call: Call, name: str) -> list[Result]:
        function, checks = call.function, set(self.settings.checks)
        if self.as_used:
            checks |= {"value", *(call.modes or ["vjp"])}
        ordered = tuple(check for check in CHECKS if check in checks)
        settings = dataclasses.replace(self.settings, engines=(function.engine,), checks=ordered)
        with unobserved():
            replay = Replay(call)
            subject = replay.subject(name, function.name in self.surrogates)
            results = examine(replay, subject, settings, self.wrt)
        return [self._with_command(result, call) for result in results]

    def _check_history(self, history: History, name: str) -> tuple[list[Result], int]:
        """Its results, and the number of calls checked. The first that fails is the last."""
        function, results, count = history.function, [], 0
        for call in history.kept:
            found, count = self.check_call(call, name), count + 1
            results += found
            if any(result.status == "fail" for result in found):
                break
        reasons = dict(history.unseen)
        if not history.kept and history.crowded_out:
            reasons["there was no room to keep a call: raise max_bytes (--max-bytes)"] = ""
        elif not history.kept and history.with_nan:
            reasons["every call had NaN in its arguments: see where that arose"] = ""
        for reason, caller in reasons.items():
            results.append(_result(function, name, "vjp", "unchecked", reason, caller))
        return results, count

    def _not_finite(self, found: NotFinite, name: str) -> Result:
        message = "this is the first call whose derivative was NaN or infinite on finite input"
        result = _result(found.function, name, found.mode, "fail", message, found.caller)
        result = dataclasses.replace(result, example=found.number)
        if found.call is None:
            note = "not kept, as the call was too large or too many came after it"
            return dataclasses.replace(result, inputs=note)
        result = dataclasses.replace(result, inputs=Replay(found.call).summary())
        return self._with_command(result, found.call)

    def _with_command(self, result: Result, call: Call) -> Result:
        file = self.saved
        if self.folder and not result.ok:
            try:
                file = save_call(call, result.name, self.folder)
            except Unsavable as why:
                return dataclasses.replace(result, reproduce=f"the call cannot be saved: {why}")
        if file is None:
            return dataclasses.replace(result, reproduce="" if result.ok else _HOW_TO_SAVE)
        words = ["interop", "check", "--replay", str(file), "--only", result.check]
        words += ["--seed", str(self.settings.seed)]
        if self.settings.requires(result.engine, result.check):
            words += ["--require", result.check]
        if call.function.name in self.surrogates:
            words += ["--surrogate", call.function.name]
        return dataclasses.replace(result, reproduce=shlex.join(words))


def _result(
    function: Function, name: str, check: str, status: Status, message: str, caller: str
) -> Result:
    engine, location = function.engine, function.location
    return Result(name, engine, check, status, message, location=location, caller=caller)


def _distinct_names(histories: Sequence[History]) -> list[str]:
    functions = [history.function for history in histories]
    homes = Counter(name for name, _ in {(f.name, f.location) for f in functions})
    return [f"{f.name} ({f.location})" if homes[f.name] > 1 else f.name for f in functions]


def _remarks(history: History, checked: int) -> list[str]:
    remarks = []
    if not history.count and not history.unseen:
        remarks.append("it was called but never differentiated, so it is not checked")
    if checked < len(history.kept):
        remarks.append(
            f"call {history.kept[checked - 1].number} failed, so no later one was checked"
        )
    if history.crowded_out:
        remarks.append(f"{len(history.kept)} of its {history.count} calls were kept")
    if history.with_nan:
        remarks.append(f"{history.with_nan} calls had NaN in their arguments, and were not kept")
    return remarks
