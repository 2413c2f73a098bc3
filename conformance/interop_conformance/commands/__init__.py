"""What each command does, once its options are parsed."""

from __future__ import annotations

import argparse
import sys

from interop_conformance.commands import checking, inspecting
from interop_conformance.errors import UsageError
from interop_conformance.isolation.process import Process
from interop_conformance.reports.wording import printable

_INSPECTIONS = {
    "list": inspecting.list_rules,
    "explain": inspecting.explain_choice,
    "coverage": inspecting.coverage,
}


def run(options: argparse.Namespace, started: Process | None) -> int:
    """The command's exit status. `started` is the first worker's process, for `check`."""
    try:
        if options.command == "check":
            return checking.check(options, started)
        return _INSPECTIONS[options.command](options)
    except (UsageError, OSError) as error:
        print(f"interop {options.command}: {printable(str(error))}", file=sys.stderr)
        return 2
