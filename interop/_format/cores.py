"""`signature=`: the core shapes of a kernel's arguments and outputs, as for a NumPy gufunc."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from interop._base.errors import RuleError
from interop._base.spec import broadcast_shape

Core: TypeAlias = tuple[str, ...]
"""The last axes of one array: names, or sizes in digits. One that ends in "?" may be absent."""

Shape: TypeAlias = tuple[Any, ...]
"""Its sizes may be symbolic. None is a size that no argument tells."""

_CORE = r"\((?:\w+\??(?:,\w+\??)*)?\)"
_SIGNATURE = re.compile(rf"({_CORE}(?:,{_CORE})*)->({_CORE}(?:,{_CORE})*)")


class CoreShapes:
    """A parsed signature."""

    def __init__(self, text: str, function: str) -> None:
        match = isinstance(text, str) and _SIGNATURE.fullmatch("".join(text.split()))
        if not match:
            raise RuleError(
                f"signature= of {function} is {text!r}: give the core shape of each array argument "
                "and of each output, such as '(m,n),(n)->(m)', with () for a scalar"
            )
        self.text, self.function = match[0], function
        self.inputs, self.outputs = _cores(match[1]), _cores(match[2])
        self.has_optional_axes = "?" in text

    def resolve(
        self, cores: Sequence[Core | None], shapes: Sequence[Shape], label: Callable[[int], str]
    ) -> tuple[Shape, list[int | None], list[Shape]]:
        """The shape of the loop over arrays of these `shapes`, the rank of each one's core, and
        the outputs' core shapes. An array whose core is None takes no part."""
        absent = {
            axis
            for core, shape in zip(cores, shapes)
            if core is not None and len(shape) < len(core)
            for axis in core
            if axis.endswith("?")
        }
        sizes: dict[str, tuple[Any, int]] = {}
        loops: dict[int, Shape] = {}
        ranks: list[int | None] = [None] * len(cores)
        for index, (core, shape) in enumerate(zip(cores, shapes)):
            if core is None:
                continue
            axes = [axis for axis in core if axis not in absent]
            cut = len(shape) - len(axes)
            if cut < 0 or any(a.isdigit() and int(a) != n for a, n in zip(axes, shape[cut:])):
                raise RuleError(
                    f"argument '{label(index)}' of {self.function} has shape {tuple(shape)}, where "
                    f"its signature {self.text} needs the last axes to be ({','.join(core)})"
                )
            loops[index], ranks[index] = tuple(shape[:cut]), len(axes)
            for axis, size in zip(axes, shape[cut:]):
                known, source = sizes.setdefault(axis, (size, index))
                if known != size:
                    raise RuleError(
                        f"argument '{label(index)}' of {self.function} has {axis} = {size}, but "
                        f"'{label(source)}' has {axis} = {known}. By its signature {self.text}, "
                        "the two must be equal."
                    )
        loop = broadcast_shape(list(loops.values()))
        if loop is None:
            found = ", ".join(f"'{label(index)}' {shape}" for index, shape in loops.items())
            raise RuleError(
                f"the axes before the core shapes {self.text} of {self.function} do not broadcast "
                f"together: {found}"
            )

        def size_of(axis: str) -> Any:
            return int(axis) if axis.isdigit() else sizes.get(axis, [None])[0]

        outputs = [tuple(size_of(a) for a in core if a not in absent) for core in self.outputs]
        return loop, ranks, outputs


def _cores(text: str) -> list[Core]:
    return [tuple(filter(None, axes.split(","))) for axes in re.findall(r"\((.*?)\)", text)]
