"""An elementwise function, as the program that one trace of it gives."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import compress

import interop
from interop import Array


@dataclass(frozen=True)
class Program:
    """A function of `x` and of the arrays that it broadcasts against `x`, and a tree of scalars.

    It is elementwise, takes arrays of any shape, and does the same at every call.
    """

    run: Callable[..., Array]
    scalars: list[Array]
    """With None in the place of each array that is an argument."""
    length: int
    """How many arrays it computes."""

    def __call__(self, x: Array, *others: Array) -> Array:
        given = iter(others)
        return self.run(x, *[next(given) if a is None else a for a in self.scalars])


def program_for(f: Callable[[Array], Array], x: Array) -> tuple[Program | None, list[Array]]:
    """`program` and `others`, where `program(x, *others)` is `f(x)`. None if that is not proved."""
    trace = interop.trace_elementwise(f, x)
    if trace is None:
        return None, []
    arrays = trace.arrays[1:]
    is_argument = [math.prod(a.shape) != 1 for a in arrays]
    scalars = [None if passed else a for a, passed in zip(arrays, is_argument)]
    return Program(trace.run, scalars, trace.length), list(compress(arrays, is_argument))
