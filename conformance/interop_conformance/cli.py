"""The `interop` command's options. Nothing heavy is imported until they are parsed."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence
from contextlib import closing, nullcontext
from pathlib import Path
from typing import Any

from interop_conformance.isolation.process import TIMEOUT, Process
from interop_conformance.results import CHECKS


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    options = _parse(argv)
    has_workers = options.command == "check" and not (options.run or options.replay)
    # The first worker does its imports while this process does its own.
    with closing(Process()) if has_workers else nullcontext() as started:
        from interop_conformance import commands

        return commands.run(options, started)


def _parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="interop", description="Derivative rules on any engine.")
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(dest="command", required=True)
    _add_check(commands)
    _add_inspections(commands)
    words, for_script = list(sys.argv[1:] if argv is None else argv), []
    if "--" in words and any(word.partition("=")[0] == "--run" for word in words):
        end = words.index("--")
        words, for_script = words[:end], words[end + 1 :]
    options, rest = parser.parse_known_args(words, argparse.Namespace(script_arguments=for_script))
    if unknown := [word for word in rest if word.startswith("-") or "targets" not in options]:
        parser.error(f"unrecognized arguments: {' '.join(unknown)}")
    if rest:
        options.targets += rest  # argparse stops reading targets at the first option.
    return options


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        from importlib.metadata import version

        print(version("rule-interop"))
        parser.exit()


def _positive(text: str) -> float:
    if not float(text) > 0:
        raise argparse.ArgumentTypeError(f"{text} is not a positive number")
    return float(text)


def _add_check(commands: Any) -> None:
    check = commands.add_parser(
        "check",
        help="check rules against finite differences",
        description="Check derivative rules against finite differences, on every engine.",
        epilog="Exit status: 0 if the report is ok, 1 if not, 2 for a wrong call.",
    )
    add = check.add_argument
    add(
        "targets",
        nargs="*",
        metavar="TARGET",
        help="a module or .py file, or either with :name (default: the targets in [tool.interop] "
        "of pyproject.toml, or else the rule library)",
    )
    add("--installed", action="store_true", help="also every installed package of rules")
    add("--engine", action="append", metavar="NAME", help="repeatable (default: all installed)")
    add("--only", action="append", metavar="CHECK", help=f"repeatable: {', '.join(CHECKS)}")
    add(
        "--require",
        action="append",
        default=[],
        metavar="CHECK",
        help="repeatable: fail if CHECK, or ENGINE:CHECK, is unsupported (adds to [tool.interop])",
    )
    add("-k", default="", metavar="TEXT", help="only functions whose name contains TEXT")
    add("--example", type=int, metavar="N", help="only example N, counted from 0")
    add(
        "--arg",
        action="append",
        default=[],
        metavar="VALUE",
        help="check at this argument and not at the examples: a literal such as [0.5,1.0], or a "
        ".npy file; repeat it for each argument",
    )
    add("--seed", type=int, default=0, metavar="N", help="for examples and directions (default: 0)")
    add("--inductor", action="store_true", help="compile torch with inductor, not aot_eager")
    add("--jobs", type=int, metavar="N", help="worker processes (default: up to one a core)")
    add(
        "--timeout",
        type=_positive,
        default=TIMEOUT,
        metavar="SECONDS",
        help=f"the longest that one call of a function or rule may take (default: {TIMEOUT:g})",
    )
    for name in ("json", "junit", "html"):
        add(f"--{name}", type=Path, metavar="FILE", help="also write the report in this format")
    _add_watching(check.add_argument_group("checking the calls that a program makes").add_argument)


def _add_watching(add: Any) -> None:
    add("--run", type=Path, metavar="SCRIPT", help="run it, with any arguments that follow --")
    add("--save", type=Path, metavar="FOLDER", help="save the calls that fail there")
    add("--replay", type=Path, metavar="FILE", help="check a saved call again")
    add(
        "--surrogate",
        action="append",
        default=[],
        metavar="NAME",
        help="repeatable: a function whose gradient is not its derivative, by intent",
    )
    add("--max-calls", type=int, metavar="N", help="to keep of each function (default: 8)")
    add("--max-bytes", type=int, metavar="N", help="of arguments to keep (default: 256 MiB)")


def _add_inspections(commands: Any) -> None:
    listing = commands.add_parser("list", help="list primitives and the rule for each mode")
    listing.add_argument(
        "targets",
        nargs="*",
        metavar="TARGET",
        help="as for check (default: the rule library and every installed rule package)",
    )
    explaining = commands.add_parser("explain", help="say which rule wins, and why the others lose")
    explaining.add_argument("target", metavar="MODULE:NAME")
    explaining.add_argument(
        "--arg",
        action="append",
        default=[],
        metavar="VALUE",
        help="an argument of the call, as for check (default: those of its first example)",
    )
    coverage = commands.add_parser(
        "coverage", help="try which NumPy and SciPy functions each engine differentiates itself"
    )
    for parser in (listing, explaining, coverage):
        parser.add_argument("--engine", action="append", metavar="NAME", help="repeatable")
    for parser in (listing, coverage):
        parser.add_argument("-k", default="", metavar="TEXT", help="only names that hold TEXT")
