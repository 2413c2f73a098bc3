"""Names one example of one function, and the command that checks it again."""

from __future__ import annotations

import shlex
from dataclasses import dataclass

from interop_conformance.results import Result, Settings, Status

NO_EXAMPLES = (
    "there are no examples: decorate a function of rng that yields interop.Example(...) with "
    "@f.examples, or give arguments (--arg)"
)


@dataclass(frozen=True)
class Entry:
    """One example of one function: all that is needed to name it, in any process."""

    name: str
    location: str = ""
    index: int | None = None
    label: str | None = None
    # The command's words for the function, if the command can find it.
    target: tuple[str, ...] = ()
    # The only engine on which it runs, if it is one engine's own.
    engine: str | None = None

    def steps(self, settings: Settings) -> list[tuple[str, str]]:
        return [step for step in settings.steps if self.engine in (None, step[0])]

    def result(
        self,
        settings: Settings,
        step: tuple[str, str],
        status: Status,
        message: str = "",
        against: str | None = None,
    ) -> Result:
        engines = [*filter(None, [against]), step[0]]
        return Result(
            self.name,
            *step,
            status,
            message,
            example=self.index,
            label=self.label,
            location=self.location,
            reproduce=self._reproduce(settings, engines, step[1]),
        )

    def _reproduce(self, settings: Settings, engines: list[str], check: str) -> str:
        required = settings.requires(engines[-1], check)
        if not self.target:
            args = ", *args" * (self.index is None)
            options = f"engines={engines}, checks={[check]}, seed={settings.seed}"
            options += f", require={[check]}" * required
            return f"interop_conformance.check({self.name}{args}, {options})"
        words = ["interop", "check", *self.target]
        words += [word for engine in engines for word in ("--engine", engine)]
        words += ["--only", check, "--seed", str(settings.seed)]
        words += ["--example", str(self.index)] * (self.index is not None)
        words += ["--require", check] * required
        return shlex.join(words + ["--inductor"] * settings.inductor)
