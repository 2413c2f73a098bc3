"""The static options of one call, and the tolerances that follow from them."""

from typing import NamedTuple

from .._solving import Packing

_HISTORY = 2**18
"""Numbers in the default history of a linear solve. All of it is read at every step."""


class Settings(NamedTuple):
    function: str
    packing: Packing
    rtol: float | None
    max_steps: int
    history: int | None
    contracts: bool = False
    """Whether the linear systems are `I - J` for a contraction `J`."""

    @property
    def eps(self) -> float:
        return self.packing.eps

    @property
    def tiny(self) -> float:
        return self.packing.tiny

    @property
    def goal(self) -> float:
        """The relative residual at which a solver stops."""
        return self.rtol or self.eps**0.875

    @property
    def acceptable(self) -> float:
        """The one that it must have reached, if rounding stops it short of the goal."""
        return self.rtol or self.eps**0.5

    @property
    def noise(self) -> float:
        """The relative move of an iteration that rounding may explain, since it accumulates."""
        return self.rtol or self.eps ** (2 / 3)

    @property
    def each(self) -> float:
        """The residual that one linear equation may keep, relative to its own terms."""
        return self.rtol or self.eps**0.75

    @property
    def directions(self) -> int:
        """How many directions a linear solve keeps. With as many as unknowns, it cannot stall."""
        size = max(self.packing.size, 1)
        return min(size, self.history or max(_HISTORY // size, 4 if self.contracts else 16))
