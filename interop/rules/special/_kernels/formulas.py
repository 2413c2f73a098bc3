"""Kernels from closed forms: a table of derivatives, or an identity with other functions."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from interop.rules.special._kernels import dual
from interop.rules.special._kernels.arrays import Kernel, Slope, Vector, Wrt, evaluate, piecewise
from interop.rules.special._kernels.dual import Dual, Number

Formula = Any  # a function, a `When` or a number

# This near a removable singularity a formula gives way to its Taylor series, of this many terms.
NEAR = 0.1
TERMS = np.arange(22)


class When(NamedTuple):
    """A formula that replaces the usual one at the elements that meet a condition."""

    condition: Formula
    then: Formula
    usually: Formula


class Formulas:
    """A kernel from formulas named `dx`, `dx_dy` and so on, for the arguments `"x y"`.

    The parameters of a formula say what it needs: arguments, the value `f`, or other formulas.
    """

    def __init__(self, arguments: str, **formulas: Formula) -> None:
        self.names = arguments.split()
        self.formulas = formulas

    def __call__(self, y: Vector, *args: Vector, wrt: Wrt) -> Vector:
        name = "_".join(f"d{self.names[i]}" for i in wrt)
        return self._look_up(name, dict(zip(self.names, args), f=y))

    def needs_value(self) -> bool:
        return any("f" in _needs(formula) for formula in self.formulas.values())

    def _look_up(self, name: str, known: dict[str, Vector]) -> Vector:
        if name not in known:
            known[name] = self._compute(self.formulas[name], known)
        return known[name]

    def _compute(self, formula: Formula, known: dict[str, Vector]) -> Any:
        if callable(formula):
            return formula(*(self._look_up(name, known) for name in _needs(formula)))
        if not isinstance(formula, When):
            return np.full_like(known["f"], formula)
        result = self._compute(formula.usually, known)
        (chosen,) = self._compute(formula.condition, known).nonzero()
        if chosen.size:
            result = result.copy()
            result[chosen] = self._compute(formula.then, {k: v[chosen] for k, v in known.items()})
        return result


def _needs(formula: Formula) -> Iterator[str]:
    if isinstance(formula, When):
        for part in formula:
            yield from _needs(part)
    elif callable(formula):
        yield from formula.__code__.co_varnames[: formula.__code__.co_argcount]


def identity(formula: Callable[..., Number]) -> Kernel:
    """The kernel of the function that equals `formula(f, *args)`, by dual numbers."""

    def kernel(y: Vector, *args: Vector, wrt: Wrt) -> Any:
        return dual.derivative(formula(y, *dual.variables(args, wrt)), wrt)

    return kernel


def lift(function: Kernel, kernel: Kernel, slope: Slope | None = None) -> Callable[..., Number]:
    """`function`, for an identity. A caller that knows its `value` saves computing it."""

    def lifted(*args: Number, value: Vector | None = None, wrt: Wrt = ()) -> Number:
        if value is None:
            value = function(*map(dual.primal, args))
        if not any(isinstance(arg, Dual) for arg in args):
            short = slope if wrt == (len(args) - 1,) else None
            return evaluate(kernel, value, *args, wrt=wrt, slope=short, redo=None) if wrt else value
        inner, slopes = zip(*map(dual.parts, args))
        at = partial(lifted, *inner, value=value)
        moving = [i for i, rate in enumerate(slopes) if not _is_zero(rate)]
        terms = (product(slopes[i], at(wrt=tuple(sorted((*wrt, i))))) for i in moving)
        return Dual(at(wrt=wrt), sum(terms, 0.0))

    return lifted


def _is_zero(number: Number) -> bool:
    if isinstance(number, Dual):
        return _is_zero(number.value) and _is_zero(number.slope)
    return not np.any(number)


def either(condition: Callable[..., Any], first: Kernel, second: Kernel) -> Kernel:
    """The kernel that is `first` where `condition(*args)` holds, and `second` elsewhere."""

    def kernel(y: Vector, *args: Vector, wrt: Wrt) -> Vector:
        cases = [(condition(*args), partial(first, wrt=wrt)), (True, partial(second, wrt=wrt))]
        return piecewise(cases, y, *args)

    return kernel


def product(a: Number, b: Number) -> Number:
    """a b, and 0 wherever a is: for a factor that outweighs an infinite b."""
    if isinstance(a, Dual) or isinstance(b, Dual):
        (a, da), (b, db) = dual.parts(a), dual.parts(b)
        return Dual(product(a, b), product(da, b) + product(a, db))
    result = a * b
    return np.where(a == 0, 0, result) if np.isnan(result).any() else result


def taylor(coefficients: Vector, x: Vector, order: int) -> Any:
    """The derivative of this order of Σ coefficients[k] x^k."""
    for _ in range(order):
        coefficients = (coefficients * np.arange(coefficients.size))[1:]
    return dual.polynomial(list(coefficients), x)
