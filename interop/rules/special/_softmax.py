"""Softmax and its logarithm, whose derivatives keep their digits beside a dominant entry."""

import interop
from interop import Array, Example
from interop.rules.stable._arguments import Axis, inexact, quiet


@interop.primitive
@quiet
def log_softmax(x: Array, axis: Axis = None) -> Array:
    """x - logsumexp(x), as `scipy.special.log_softmax`."""
    xp, (x,) = interop.namespace(x), inexact(x)
    if xp.isdtype(x.dtype, "complex floating"):
        raise TypeError("softmax and log_softmax are for real input, but 'x' is complex")
    largest = xp.max(interop.stop_gradient(x), axis=axis, keepdims=True)
    # Measured from an entry that alone is the largest, no derivative has a term 1 - probability.
    alone = xp.count_nonzero(x == largest, axis=axis, keepdims=True) == 1
    top = (x == largest) & alone
    origin = xp.where(alone, xp.sum(xp.where(top, x, 0), axis=axis, keepdims=True), largest)
    shifted = xp.where(top, 0, x - origin)
    rest = xp.sum(xp.where(top, 0, xp.exp(shifted)), axis=axis, keepdims=True)
    return shifted - xp.log1p(xp.where(alone, rest, rest - 1))


@interop.primitive
def softmax(x: Array, axis: Axis = None) -> Array:
    """exp(x) / sum(exp(x)), as `scipy.special.softmax`."""
    logarithm = log_softmax(x, axis)
    return interop.namespace(logarithm).exp(logarithm)


for _function in softmax, log_softmax:
    _function.examples(lambda rng: [Example(rng.normal(size=(2, 3)), -1)])
