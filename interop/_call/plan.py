"""All that is decided about a call before it runs: where its arrays are, and which rules serve."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from interop._base.spec import Array
from interop._format.cores import Core
from interop._format.precedence import Choice
from interop._format.primitive import Primitive
from interop._state.frames import frames_of, with_frames
from interop._values.layout import Layout


class Plan(NamedTuple):
    """A kind of call. It holds no arrays, and serves every call of its kind.

    The operands are the arrays among the positional arguments, then any of the engine's arrays
    among the keyword arguments, which have no derivative.
    """

    primitive: Primitive[..., Any]
    choice: Choice
    positional: int
    """How many operands are positional."""
    layout: Layout | None
    """Of the positional arguments; None if each is an array."""
    keywords: Layout | None
    """Of the keyword arguments that hold arrays, if any do."""
    kwargs: dict[str, Any]
    """The other keyword arguments."""
    latest: list[Any]
    """A place in which host code notes what it has worked out from the operands' shapes."""
    cores: list[Core | None] | None = None
    """With a signature, the core shape of each operand that it covers."""
    has_host_code: bool = False
    has_mutable_statics: bool = False

    @property
    def operands(self) -> int:
        return self.positional + (len(self.keywords.places) if self.keywords else 0)

    @property
    def has_trees(self) -> bool:
        """Whether a positional argument is a container, of which each run gets its own copy."""
        return self.layout is not None and not self.layout.is_row

    def arguments(self, xs: Sequence[Array]) -> tuple[Sequence[Any], dict[str, Any]]:
        """The positional and keyword arguments, with `xs` for the operands."""
        kwargs = self.kwargs
        if self.keywords is not None:
            kwargs = kwargs | self.keywords.build(xs[self.positional :])
            xs = xs[: self.positional]
        if self.layout is None:
            return xs, kwargs
        return self.layout.build(xs), kwargs

    def frames(self) -> list[Any]:
        """The classes and keys of the arguments' containers, where they may hold state."""
        return frames_of(each.structure for each in (self.layout, self.keywords) if each)

    def static_leaves(self) -> list[Any]:
        statics = list(self.kwargs.values())
        for layout in filter(None, (self.layout, self.keywords)):
            statics += layout.leaves
        return statics

    def statics(self) -> list[Any]:
        """All of the arguments but the operands, with the `frames` last."""
        leaves = self.static_leaves()
        return leaves + self.frames() if self.has_trees or self.keywords else leaves

    def with_statics(self, statics: Sequence[Any]) -> Plan:
        """The inverse of `statics`."""
        given, frames = iter(statics), list(zip(self.frames()[::-1], statics[::-1]))

        def filled(layout: Layout | None) -> Layout | None:
            if layout is None:
                return None
            leaves = [next(given) for _ in layout.leaves]
            return Layout(with_frames(layout.structure, frames), leaves, layout.places)

        kwargs = {name: next(given) for name in self.kwargs}
        layout = filled(self.layout)
        return self._replace(kwargs=kwargs, layout=layout, keywords=filled(self.keywords))

    def positions(self) -> list[int]:
        """For each positional operand, the position of the argument that holds it."""
        if self.layout is None:
            return list(range(self.positional))
        return self.layout.branches()

    def label(self, index: int) -> str:
        """An operand as its caller would write it, such as `params['w']`."""
        if self.keywords is not None and index >= self.positional:
            return keyword_label(self.keywords.paths()[index - self.positional])
        if self.layout is None:
            return self.primitive.signature.name(index)
        return self.primitive.signature.label(self.layout.paths()[index])


def keyword_label(path: str) -> str:
    """`w[0]` for the path `['w'][0]` into the keyword arguments."""
    return path[2:].replace("']", "", 1)
