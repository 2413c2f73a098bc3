"""Softmax and its logarithm, whose derivatives keep their digits beside a dominant entry."""

import interop
from interop import Array, Example
from interop.rules._precision import computes_in_single
from interop.rules.stable._arguments import Axis, inexact, quiet


@interop.primitive
@quiet
@computes_in_single
def log_softmax(x: Array, axis: Axis = None) -> Array:
    """x - logsumexp(x), as `scipy.special.log_softmax`."""
    xp, (x,) = interop.namespace(x), inexact(x)
    if xp.isdtype(x.dtype, "complex floating"):
        raise TypeError("softmax and log_softmax are for real input, but 'x' is complex")
    largest = xp.max(interop.stop_gradient(x), axis=axis, keepdims=True)
    relative = xp.exp(interop.stop_gradient(x) - largest)
    # Measured from an entry that outweighs all the rest, no derivative has a term 1 - probability.
    # That of a lesser one would be a sum of all the others, which cancels.
    dominates = xp.sum(relative, axis=axis, keepdims=True) < 2
    top = (x == largest) & dominates
    origin = xp.where(dominates, xp.sum(xp.where(top, x, 0), axis=axis, keepdims=True), largest)
    shifted = xp.where(top, 0, xp.subtract(x, origin))
    rest = xp.sum(xp.where(top, 0, xp.exp(shifted)), axis=axis, keepdims=True)
    return xp.subtract(shifted, xp.log1p(xp.where(dominates, rest, rest - 1)))


@interop.primitive
@computes_in_single
def softmax(x: Array, axis: Axis = None) -> Array:
    """exp(x) / sum(exp(x)), as `scipy.special.softmax`."""
    logarithm = log_softmax(x, axis)
    return interop.namespace(logarithm).exp(logarithm)


for _function in softmax, log_softmax:
    _function.examples(lambda rng: [Example(rng.normal(size=(2, 3)), -1)])
