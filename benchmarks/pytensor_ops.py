"""Value and gradient in PyTensor, beside a hand-written Op and `pytensor.wrap_jax`.

It needs PyTensor and JAX, and uses PyTensor's default backend. Times are CPU time.
"""

import time
import warnings

import jax
import numpy as np
import pytensor
import pytensor.tensor as pt
import scipy.linalg
import scipy.special
from pytensor.graph import Apply, Op
from timing import duration, print_table, require_equal

import interop
from interop.rules import special

ORDER = 1.5
RNG = np.random.default_rng(0)

# ---- The manual's two primitives ----

jv = interop.primitive(scipy.special.jv)


@jv.partials(host=False)
def _(y, v, x):
    return interop.not_implemented("order"), interop.Thunk(
        lambda: (jv(v - 1, x) - jv(v + 1, x)) / 2
    )


@interop.primitive(host=True, out=lambda a, b: interop.Spec(b.shape, b.dtype))
def solve(a, b):
    return scipy.linalg.solve(a, b)


@solve.rrule
def _(a, b):
    lu = scipy.linalg.lu_factor(a)
    x = scipy.linalg.lu_solve(lu, b)

    def pullback(dx):
        db = scipy.linalg.lu_solve(lu, dx, trans=1)
        return interop.Thunk(lambda: -np.outer(db, x)), db

    return x, pullback


# ---- The same, as PyMC's users write them: an Op, and an Op for its gradient ----


class ByHand(Op):
    """The output is like the input at `like`."""

    def __init__(self, fn, like, gradient=None):
        self.fn, self.like, self.gradient = fn, like, gradient

    def make_node(self, *xs):
        xs = list(map(pt.as_tensor, xs))
        return Apply(self, xs, [xs[self.like].type()])

    def perform(self, node, xs, cells):
        cells[0][0] = self.fn(*xs)

    def pullback(self, xs, ys, cotangents):
        return self.gradient(*xs, *ys, *cotangents)

    if not hasattr(Op, "pullback"):  # PyTensor 2.
        L_op = pullback


def _slope(x):
    return (scipy.special.jv(ORDER - 1, x) - scipy.special.jv(ORDER + 1, x)) / 2


def _solve_gradient(a, b, x, dx):
    db = solve_by_hand(a.T, dx)
    return [-pt.outer(db, x), db]


jv_by_hand = ByHand(
    lambda x: scipy.special.jv(ORDER, x), 0, lambda x, y, dy: [dy * ByHand(_slope, 0)(x)]
)
solve_by_hand = ByHand(
    lambda a, b: scipy.linalg.lu_solve(scipy.linalg.lu_factor(a), b), 1, _solve_gradient
)


def value_and_gradient(fn, values):
    xs = [pt.tensor(shape=value.shape) for value in values]
    total = fn(*xs).sum()
    compiled = pytensor.function(xs, [total, *pt.grad(total, xs)], trust_input=True)
    return lambda: compiled(*values)


def cpu_seconds(steps, rounds=9):
    """The best of interleaved rounds, for each of `steps`."""

    def measure(step, repeats):
        start = time.process_time()
        for _ in range(repeats):
            step()
        return (time.process_time() - start) / repeats

    repeats = [max(1, int(0.01 / max(measure(step, 2), 1e-6))) for step in steps]
    times = [list(map(measure, steps, repeats)) for _ in range(rounds)]
    return np.min(times, axis=0)


def row(name, fn, by_hand, *values):
    steps = [value_and_gradient(each, values) for each in (fn, by_hand, pytensor.wrap_jax(fn))]
    for other in steps[1:]:
        require_equal(steps[0](), other())
    ours, hand, wrapped = cpu_seconds(steps)
    times = map(duration, (ours, hand, wrapped))
    return name, *times, f"{hand / ours:.2f}x", f"{wrapped / ours:.2f}x"


def rows():
    for size in 8, 100_000:
        x = RNG.uniform(2, 20, size)
        yield row(f"The manual's `jv`, {size:,}", lambda x: jv(ORDER, x), jv_by_hand, x)
        yield row(f"The library's `jv`, {size:,}", lambda x: special.jv(ORDER, x), jv_by_hand, x)
    for n in 8, 1000:
        a, b = RNG.normal(size=(n, n)) + n * np.eye(n), RNG.normal(size=n)
        yield row(f"`solve` with a host rule, {n:,}", solve, solve_by_hand, a, b)


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    warnings.filterwarnings("ignore", "Numba will use object mode")
    linker = type(pytensor.compile.get_mode(None).linker).__name__
    print(f"PyTensor {pytensor.__version__}, {linker}\n")
    header = ["Function, size", "interop", "By hand", "`wrap_jax`", "vs. hand", "vs. `wrap_jax`"]
    print_table(header, rows())
