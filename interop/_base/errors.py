"""The errors that a misused or unusable rule raises."""

from typing import Any


class RuleError(Exception):
    """Base of every error raised for a misused or unusable rule."""


class UnsupportedError(RuleError):
    """The rule's declared kind cannot do this, as a host rule has no second order."""


class NoDerivativeError(RuleError):
    """The engine needs a derivative for which the rule gave `None` or `not_implemented`."""

    def __init__(self, function: str, argument: str, why: str) -> None:
        super().__init__(
            f"{function} has no derivative for argument '{argument}': {why}. "
            "To treat the argument as a constant, wrap it in interop.stop_gradient."
        )
        self.function, self.argument, self.why = function, argument, why

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.function, self.argument, self.why)
