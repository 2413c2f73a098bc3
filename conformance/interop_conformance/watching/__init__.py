"""Collects the calls that a running program makes, and checks each at its own arguments."""

from __future__ import annotations

import dataclasses
import operator
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from interop_conformance.api import Names, Report, as_names, make_settings
from interop_conformance.errors import UsageError
from interop_conformance.problem import Wrt
from interop_conformance.watching.keeping import Keeper
from interop_conformance.watching.observing import Observer
from interop_conformance.watching.reviewing import Review

MAX_CALLS = 8
MAX_BYTES = 2**28


class Calls:
    """The calls that `watch` has kept. Its length is their number."""

    def __init__(self, keeper: Keeper) -> None:
        self._keeper = keeper

    def __len__(self) -> int:
        return sum(len(history.kept) for history in self._keeper.histories())

    def __repr__(self) -> str:
        counts = [
            f"{h.function.name}: {len(h.kept)} of {h.count}" for h in self._keeper.histories()
        ]
        return f"<calls kept: {', '.join(counts) or 'none'}>"

    def check(
        self,
        *,
        wrt: Wrt = None,
        engines: Names = None,
        checks: Names = None,
        seed: int = 0,
        require: Names = None,
        keyword: str = "",
        surrogates: Iterable[Any] | str = (),
        save: str | os.PathLike[str] | None = None,
    ) -> Report:
        """Check each call that was kept, on the engine that made it.

        Args:
            wrt: Of the arguments that the program differentiated, only these.
            engines: Only the calls of these engines.
            checks: As for `check`. By default, "value" and the modes that the program used.
            seed: Decides the directions and cotangents.
            require: Checks for which `unsupported` is a failure.
            keyword: Only the functions whose name contains this.
            surrogates: The functions, or their names, whose gradient is not the derivative by
                intent.
            save: A folder in which to save each failing call, for `interop check --replay`.
        """
        histories = self._keeper.histories()
        names = {history.function.name for history in histories}
        intended = [surrogates] if isinstance(surrogates, str) else surrogates
        # A Function may be given as its `apply`.
        intended = [getattr(getattr(fn, "__self__", fn), "__name__", fn) for fn in intended]
        if unknown := [name for name in intended if name not in names]:
            raise UsageError(f"no call of {unknown[0]} was seen: choose from {sorted(names)}")
        seen = dict.fromkeys(history.function.engine for history in histories)
        chosen = [] if checks is None else as_names(checks)
        settings = make_settings(seen if engines is None else engines, chosen, seed, False, require)
        folder = None if save is None else Path(save)
        review = Review(settings, checks is None, wrt, intended, folder)
        run = review.run(self._keeper, keyword)
        return Report(**{field.name: getattr(run, field.name) for field in dataclasses.fields(run)})


@contextmanager
def watch(*, max_calls: int = MAX_CALLS, max_bytes: int = MAX_BYTES) -> Iterator[Calls]:
    """Collect the calls of primitives and of hand-written glue that run inside the block::

        with interop_conformance.watch() as calls:
            train()
        print(calls.check())

    Glue is a torch `Function`, a JAX `custom_vjp` or `custom_jvp`, or an autograd primitive.

    Args:
        max_calls: The most distinct calls to keep of each function.
        max_bytes: The most bytes of arguments to keep in all. As many again hold the latest
            calls, in case their derivative turns out not to be finite.
    """
    for name, limit in [("max_calls", max_calls), ("max_bytes", max_bytes)]:
        if not hasattr(limit, "__index__") or limit < 1:
            raise UsageError(f"{name} is {limit!r}: give a positive integer")
    keeper = Keeper(operator.index(max_calls), operator.index(max_bytes))
    with Observer(keeper).installed():
        yield Calls(keeper)
