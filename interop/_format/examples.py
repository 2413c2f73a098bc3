"""`Example`: one input on which conformance checks a primitive."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping
from typing import Any, Self

# A positional parameter's name or position, or a leaf inside one: "x", 0, "A.data", "p['w']".
Argument = str | int


class Example:
    """The arguments of one call, as NumPy arrays, scalars or trees of them.

    Every keyword goes to the function. What conformance should know about the input is said by
    the methods, which return a new example and so can be chained::

        yield Example(a, b, lower=True).positive_definite("a").fixed("b")

    A method takes an argument by its parameter's name, its position, or the path of one leaf
    (`"A.data"`, `"params['w']"`). An example that names no such argument fails the check.
    """

    skipped: Mapping[str, str] = {}  # On the class, as a pickle in format 1 has none.

    def __init__(self, /, *args: Any, **kwargs: Any) -> None:
        self.args = args
        self.kwargs = kwargs
        self.label: str | None = None
        self.held: tuple[Argument, ...] = ()
        self.constraints: Mapping[Argument, str | Callable[[Any], Any]] = {}
        self.reduction: Callable[[Any], Any] | None = None
        self.derivatives: Mapping[Argument, Any] = {}
        self.has_second_order = True

    def named(self, label: str) -> Self:
        """Call the example `label` in reports, beside its number."""
        return self._with(label=label)

    def fixed(self, *arguments: Argument) -> Self:
        """Hold these arguments constant: nothing is differentiated with respect to them."""
        return self._with(held=(*self.held, *arguments))

    def hermitian(self, *arguments: Argument) -> Self:
        """Keep these matrices Hermitian (symmetric, if real) in their last two axes.

        Only derivatives along such directions are checked, so the function may read one
        triangle, and the rule may return any cotangent with the right Hermitian part.
        """
        return self._constrained(arguments, "hermitian")

    def symmetric(self, *arguments: Argument) -> Self:
        """Keep these matrices equal to their transpose. For real input this is `hermitian`."""
        return self._constrained(arguments, "symmetric")

    def positive_definite(self, *arguments: Argument) -> Self:
        """Keep these matrices Hermitian and positive definite, however ill-conditioned."""
        return self._constrained(arguments, "positive_definite")

    def constrained(self, argument: Argument, project: Callable[[Any], Any]) -> Self:
        """Move this array only along `project(direction)`, for a linear `project`.

        `np.tril` keeps a matrix triangular; `lambda d: d - d.mean()` keeps a sum constant.
        """
        return self._constrained((argument,), project)

    def reduced(self, reduction: Callable[[Any], Any]) -> Self:
        """Check `reduction(output)`, for an output with a free sign, phase or basis.

        Every engine runs and differentiates `reduction`, so write it with `interop.namespace`::

            Example(a).hermitian("a").reduced(lambda out: (out[0], abs(out[1]) ** 2))
        """
        return self._with(reduction=reduction)

    def exact(self, argument: Argument, derivative: Any) -> Self:
        """Give the derivative in one array, at a point where finite differences cannot work.

        That is a kink, the edge of a domain, or a derivative below the value's rounding error.
        `derivative` is one of:

        - a number or array that broadcasts to the output: `dy = derivative * dx`;
        - the Jacobian, of shape `y.shape + x.shape` (for a real scalar `y`, the gradient);
        - for several outputs, a tree like the output's with one of these for each;
        - a function from `dx` to `dy`, in NumPy. Use this where `y` is not holomorphic in `x`.

        Other arguments are still checked by differences, unless they are `fixed`. Second order
        is not checked in this argument.
        """
        return self._with(derivatives={**self.derivatives, argument: derivative})

    def first_order(self) -> Self:
        """Leave second order unchecked here, as the function has no second derivative here."""
        return self._with(has_second_order=False)

    def skip(self, check: str, reason: str) -> Self:
        """Leave out one check here, such as "compile". Every report shows the reason."""
        return self._with(skipped={**self.skipped, check: reason})

    def _constrained(self, arguments: tuple[Argument, ...], constraint: Any) -> Self:
        if not arguments:
            raise TypeError(f"Example.{constraint}() needs an argument's name or position")
        return self._with(constraints={**self.constraints, **dict.fromkeys(arguments, constraint)})

    def _with(self, **changes: Any) -> Self:
        changed = copy.copy(self)
        vars(changed).update(changes)
        return changed

    def __repr__(self) -> str:
        keywords = [f"{name}={value!r}" for name, value in self.kwargs.items()]
        return f"Example({', '.join([*map(repr, self.args), *keywords])})"
