"""Small primitives, right and wrong, and a short way to check them."""

import numpy as np

import interop
from interop_conformance import check

X = np.array([0.6, 1.3, 0.9])


def statuses(report):
    """The status of each check, which must be the same at every engine and example."""
    found = {}
    for result in report.results:
        assert found.setdefault(result.check, result.status) == result.status, report
    return found


def one(fn, *args, only="vjp", engine="autograd", **options):
    """The result of one check, by default on the engine that is quickest to start."""
    (result,) = check(fn, *args, engines=[engine], checks=[only], **options).results
    return result


def with_pullback(f, pull, **options):
    """`f(xp, *args)` as a primitive, with `pull(xp, dy, *args)` as its pullback."""
    count = f.__code__.co_argcount - 1
    plain = [
        lambda x: f(interop.namespace(x), x),
        lambda a, b: f(interop.namespace(a, b), a, b),
    ][count - 1]
    function = interop.primitive(plain, **options)

    @function.rrule
    def _(*args):
        return function(*args), lambda dy: pull(interop.namespace(*args), dy, *args)

    return function


def sine(pull=lambda xp, dy, x: dy * xp.conj(xp.cos(x)), **options):
    return with_pullback(lambda xp, x: xp.sin(x), pull, **options)


def host(f, slope, **options):
    """An elementwise NumPy function with a first-order rule in both modes."""
    function = interop.primitive(lambda x: f(x), host=True, elementwise=True, **options)
    function.partials(lambda y, x: slope(x))
    return function
