"""Value and gradient where a rule can win, beside the best alternative."""

import autograd.numpy as anp
import autograd.scipy.special
import jax
import jax.scipy.special
import numpy as np
import scipy.sparse
import scipy.sparse.linalg
import torch
from steps import Autograd, Jax, Torch
from timing import duration, print_table, side_by_side

from interop.rules import linalg, sparse, special

AUTOGRAD, JAX, TORCH = Autograd(), Jax(), Torch()
RNG = np.random.default_rng(0)


def spsolve():
    """A grid of 100,000 by 10 points. The glue cannot carry SuperLU's factor to its backward."""
    lines = [
        scipy.sparse.diags_array([-1, 2.5, -1], offsets=[-1, 0, 1], shape=(n, n))
        for n in (10, 10**5)
    ]
    a = scipy.sparse.kronsum(*lines, format="csr")
    b, rows = RNG.normal(size=a.shape[0]), np.repeat(np.arange(a.shape[0]), np.diff(a.indptr))

    def solve_on_host(data, b, trans):
        def run(data, b):
            matrix = scipy.sparse.csr_array((np.array(data), a.indices, a.indptr), a.shape)
            return scipy.sparse.linalg.splu(matrix.tocsc()).solve(np.array(b), trans)

        return jax.pure_callback(run, jax.ShapeDtypeStruct(b.shape, b.dtype), data, b)

    def backward(saved, dx):
        db = solve_on_host(saved[0], dx, "T")
        return -db[rows] * saved[1][a.indices], db

    glue = jax.custom_vjp(lambda data, b: solve_on_host(data, b, "N"))
    glue.defvjp(lambda data, b: (x := glue(data, b), (data, x)), backward)

    def ours(data, b):
        return sparse.spsolve(sparse.CSR(data, a.indices, a.indptr, a.shape), b)

    args = JAX.array(a.data), JAX.array(b)
    return [JAX.reverse(lambda *args, f=f: (f(*args) ** 2).sum(), *args) for f in (ours, glue)]


def jv():
    x = RNG.uniform(0.5, 30, 10**6)
    return [
        AUTOGRAD.reverse(lambda x, f=f: anp.sum(f(2, x)), x)
        for f in (special.jv, autograd.scipy.special.jn)
    ]


def in_first_parameter(name, *ranges):
    args = [JAX.array(RNG.uniform(*each, 10**5)) for each in ranges]
    functions = getattr(special, name), getattr(jax.scipy.special, name)
    return [JAX.reverse(lambda *args, f=f: f(*args).sum(), *args) for f in functions]


def expm():
    a = TORCH.array(RNG.normal(size=(512, 512)) / 512**0.5)
    weights = TORCH.array(RNG.normal(size=(512, 512)))
    return [
        TORCH.reverse(lambda a, f=f: (weights * f(a)).sum(), a)
        for f in (linalg.expm, torch.linalg.matrix_exp)
    ]


CASES = [
    ("`spsolve`, 1e6 unknowns, `jax.jit`", "glue that factorizes twice", 1.8, spsolve),
    ("`jv`, 1e6 elements", "autograd's `jn`", 2.5, jv),
    (
        "`gammainc` in `a`, 1e5 elements",
        "JAX's own, jitted",
        2,
        lambda: in_first_parameter("gammainc", (0.5, 20), (0.5, 20)),
    ),
    (
        "`hyp1f1` in `a`, 1e5 elements",
        "JAX's own, jitted",
        2,
        lambda: in_first_parameter("hyp1f1", (0.5, 5), (1, 6), (0.1, 10)),
    ),
    ("`expm`, 512 by 512", "`torch.linalg.matrix_exp`", 3, expm),
]


def rows():
    for name, against, target, make in CASES:
        a, b = side_by_side(*make(), seconds=2)
        yield name, against, duration(a), duration(b), f"{b / a:.2f}x", f"{target}x"


def main():
    print_table(("Case", "Against", "Ours", "Theirs", "Speed", "Target"), rows())


if __name__ == "__main__":
    main()
