"""Having an engine ignore some rules."""

from __future__ import annotations

import warnings
from typing import Any

from interop._base.discovery import engine_names
from interop._base.errors import RuleError
from interop._format.precedence import Rule, opt_outs
from interop._format.primitive import Primitive, instances


class OptOut:
    """One call of `opt_out`. It holds until the end of its `with` block, if it has one."""

    def __init__(self, target: Primitive[..., Any] | str, engine: str | None) -> None:
        self.target, self.engine = target, engine

    def covers(self, primitive: object, rule: Rule, engine: str | None) -> bool:
        named = (
            self.target in rule.tags if isinstance(self.target, str) else self.target is primitive
        )
        return named and self.engine in (None, engine)

    def announce(self) -> None:
        for primitive in list(instances.values()):
            if any(self.covers(primitive, r, self.engine) for r in getattr(primitive, "rules", ())):
                primitive.rules_changed()

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exception: object) -> None:
        opt_outs.remove(self)
        self.announce()

    def __repr__(self) -> str:
        target = repr(self.target) if isinstance(self.target, str) else self.target.__name__
        return f"opt_out({target}{f', engine={self.engine!r}' if self.engine else ''})"


def opt_out(target: Primitive[..., Any] | str, /, engine: str | None = None) -> OptOut:
    """Have `engine`, or every engine, ignore the rules of a primitive or the rules with a tag.

    The engine takes the next rule, or differentiates the array code itself. This holds from now
    on, in every thread; used in a `with` statement, until the block ends. Code compiled with the
    rules in it is compiled again.
    """
    if engine is not None and engine not in engine_names():
        raise RuleError(f"opt_out has no engine {engine!r}: choose from {engine_names()}")
    target = getattr(target, "primitive", target)  # A bound method, or what `register` returned.
    if not isinstance(target, Primitive | str):
        raise RuleError(f"opt_out takes a primitive or a tag, not {target!r}")
    if isinstance(target, Primitive) and target.host:
        raise RuleError(
            f"{target.__name__} is host code, which no engine can differentiate without its rules, "
            "so opt_out would leave it none. Opt out of one of several rules by its tag, or wrap "
            "the result in interop.stop_gradient."
        )
    if isinstance(target, Primitive) and not target.rules:
        raise RuleError(
            f"{target.__name__} has no rule to opt out of. If it calls primitives that have, opt "
            "out of those: interop.explain names them."
        )
    if isinstance(target, str):
        _warn_of_misspelling(target)
    choice = OptOut(target, engine)
    opt_outs.append(choice)
    choice.announce()
    return choice


def _warn_of_misspelling(tag: str) -> None:
    """No error, since a module that is imported later may bring the tag."""
    from difflib import get_close_matches

    rules = [rule for each in list(instances.values()) for rule in getattr(each, "rules", ())]
    tags = {tag for rule in rules for tag in rule.tags}
    if tag not in tags and (close := get_close_matches(tag, tags, 1, 0.75)):
        warnings.warn(f"no rule has the tag {tag!r}: did you mean {close[0]!r}?", stacklevel=3)
