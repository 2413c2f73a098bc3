"""Points at which the usual formulas fail, each with a reference, and the errors made there."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import interop
from engines import to_numpy
from interop.rules import linalg, sparse
from interop.rules.linalg._samples import (
    hermitian,
    normal,
    with_eigenvalues,
    with_singular_values,
)
from rules.linalg import references as ref
from rules.linalg.references import mp


class Point(NamedTuple):
    function: str
    where: str
    fn: Callable
    reference: Callable
    a: np.ndarray
    order: int = 2
    size: float | None = None  # of the directions, if not that of `a`

    def __str__(self):
        return f"{self.function}: {self.where}"


def adjoint(x):
    return interop.namespace(x).conj(x).mT


def symmetrized(a):
    return (a + adjoint(a)) / 2


def projector(v):
    return v @ adjoint(v)


def total(x):
    return interop.namespace(x).sum(x)


def elementwise(name):
    return lambda x: getattr(interop.namespace(x), name)(x)


def solves(rng):
    b = normal(rng, 3, 2)
    for where, a in {
        "tied": with_singular_values(rng, [2, 2, 2]),
        "complex": with_singular_values(rng, [3, 2, 1], dtype=complex),
    }.items():
        yield Point("solve", where, lambda a: linalg.solve(a, b), lambda a: a**-1 * ref.to_mp(b), a)
        yield Point(
            "slogdet",
            where,
            lambda a: linalg.slogdet(a).sign + linalg.slogdet(a).logabsdet,
            lambda a: mp.sign(mp.det(a)) + mp.log(abs(mp.det(a))),
            a,
        )
    for where, a in {
        "identity": 2 * np.eye(3),
        "a zero pivot": np.array([[1.0, 2, 3], [2, 4, 6], [1, 0, 2]]),
        "singular to rounding": with_singular_values(rng, [3, 2, 1, 0], dtype=complex),
        "nearly singular": with_singular_values(rng, [3, 2, 1e-9]),
        "nilpotent": np.eye(4, k=1),
        "rank n - 2": with_singular_values(rng, [3, 2, 0, 0]),
        "zero": np.zeros((2, 2)),
    }.items():
        yield Point("det", where, linalg.det, mp.det, a, size=1)


def factorizations(rng):
    for where, a in {"tied": np.eye(3), "complex": hermitian(rng, [1, 2, 9], complex)}.items():
        yield Point(
            "cholesky",
            where,
            lambda a: linalg.cholesky(symmetrized(a)),
            lambda a: mp.cholesky(ref.hermitian(a)),
            a,
        )
    for where, a in {
        "tall": normal(rng, 4, 2),
        "tall, complex": normal(rng, 4, 2, dtype=complex),
        "wide, complex": normal(rng, 2, 3, dtype=complex),
        "last column dependent": with_singular_values(rng, [2, 1, 0]),
    }.items():
        yield Point(
            "qr",
            f"Q, {where}",
            lambda a: linalg.qr(a, "complete").Q,
            lambda a: ref.householder(a)[0],
            a,
        )
        yield Point(
            "qr",
            f"R, {where}",
            lambda a: linalg.qr(a, "r"),
            lambda a: ref.householder(a)[1][: min(a.rows, a.cols), :],
            a,
        )
    yield Point(
        "qr",
        "complement, with a column already reduced",
        lambda a: linalg.qr(a, "complete").Q[:, 3:],
        lambda a: ref.householder(a)[0][:, 3:],
        np.array([[3.0, 1, 2], [4, 2, 1], [0, 0, 3], [0, 0, 1], [0, 0, 2]]),
    )


def eigenproblems(rng):
    for where, a in {
        "beside a tie": hermitian(rng, [1, 1, 3]),
        "beside a tie, complex": hermitian(rng, [0, 0, 3], complex),
    }.items():
        yield Point(
            "eigh",
            f"a vector {where}",
            lambda a: projector(linalg.eigh(symmetrized(a), subset_by_index=(2, 2))[1]),
            lambda a: ref.eigenprojector(a, 2),
            a,
        )
        yield Point(
            "eigh",
            f"tied values {where}",
            lambda a: total(elementwise("exp")(linalg.eigh(symmetrized(a))[0])),
            lambda a: ref.trace(ref.funm(a, mp.exp)),
            a,
            order=1,
        )
    for where, a, index in [
        ("beside a tie", with_singular_values(rng, [3, 1, 1], (4, 3)), 0),
        ("beside zeros, wide", with_singular_values(rng, [3], (3, 4), complex), 0),
        ("null vector, square", with_singular_values(rng, [3, 3, 0]), 2),
    ]:
        yield Point(
            "svd",
            f"a vector {where}",
            lambda a, i=index: projector(adjoint(linalg.svd(a, subset_by_index=(i, i)).Vh)),
            lambda a, i=index: ref.right_projector(a, i),
            a,
            order=1 if index else 2,
        )
    yield Point(
        "svd",
        "null vector, tall",
        lambda a: projector(adjoint(linalg.svd(a).Vh[2:])),
        lambda a: ref.right_projector(a, 2),
        with_singular_values(rng, [3, 2, 0], (4, 3), complex),
        order=1,
    )
    yield Point(
        "svd",
        "complement",
        lambda a: projector(linalg.svd(a).U[:, 2:]),
        lambda a: mp.eye(4) - a * ref.pinv(a, 2),
        with_singular_values(rng, [3, 2], (4, 2)),
    )
    yield Point(
        "svd",
        "tied and zero values",
        lambda a: total(linalg.svd(a).S ** 2),
        lambda a: ref.trace(a.H * a),
        with_singular_values(rng, [3, 3, 0], (3, 4)),
        order=1,
    )

    def dominant(a):
        xp, (w, v) = interop.namespace(a), linalg.eig(a)
        return projector(xp.take(v, xp.argmax(xp.real(w), keepdims=True), axis=1))

    for where, a in {
        "real, with a conjugate pair": np.array([[1.0, -2, 1], [1, 1, 0], [0.5, 0, 3]]),
        "complex": with_eigenvalues(rng, [1j, -1, 2], complex),
    }.items():
        yield Point("eig", where, dominant, ref.general_projector, a)
    yield Point(
        "eig",
        "tied values",
        lambda a: total(linalg.eig(a)[0] ** 3),
        lambda a: ref.trace(a**3),
        with_eigenvalues(rng, [1, 1, 2]),
        order=1,
    )


def composites(rng):
    for where, a in {
        "tied": with_singular_values(rng, [3, 3, 1]),
        "nearly tied, complex": with_singular_values(rng, [3, 3 - 1e-12, 1], dtype=complex),
        "ill-conditioned": with_singular_values(rng, [3, 2, 1e-12]),
        "tall": with_singular_values(rng, [2, 2], (4, 2)),
        "wide": with_singular_values(rng, [2, 2], (2, 3), complex),
    }.items():
        yield Point(
            "polar",
            where,
            lambda a: linalg.polar(a)[0],
            lambda a: ref.spectral(a, lambda i, s: 1),
            a,
        )
    for where, a in {
        "ties on both sides": with_singular_values(rng, [3, 3, 1, 1]),
        "dropped values zero, wide": with_singular_values(rng, [3, 3], (3, 4), complex),
    }.items():
        yield Point(
            "low_rank",
            where,
            lambda a: linalg.low_rank(a, 2),
            lambda a: ref.spectral(a, lambda i, s: s * (i < 2)),
            a,
        )
    b = normal(rng, 4, 1)
    for where, a, rank, rcond in [
        ("tied", with_singular_values(rng, [2, 2], (4, 2)), 2, None),
        ("rank deficient", with_singular_values(rng, [2, 2], (4, 3), complex), 2, 1e-10),
        ("truncated between ties", with_singular_values(rng, [3, 3, 1, 1]), 2, 0.5),
    ]:
        yield Point(
            "pinv",
            where,
            lambda a, rcond=rcond: linalg.pinv(a, rcond),
            lambda a, rank=rank: ref.pinv(a, rank),
            a,
        )
        yield Point(
            "lstsq",
            where,
            lambda a, rcond=rcond: linalg.lstsq(a, b, rcond)[0],
            lambda a, rank=rank: ref.pinv(a, rank) * ref.to_mp(b),
            a,
        )
    yield Point(
        "pinv",
        "along matrices of constant rank",
        lambda a: linalg.pinv(a @ a.mT),
        lambda a: ref.pinv(a * a.T, 2),
        with_singular_values(rng, [2, 2], (4, 2)),
    )


def hermitian_functions(rng):
    for gap in 0, 1e-15, 1e-9, 1e-5, 1e-3, 3e-2:
        a = hermitian(rng, [1, 1 + gap, 1 + 3 * gap, 2], complex if gap == 0 else float)
        yield Point(
            "funm_hermitian",
            f"log, gap {gap:g}",
            lambda a: linalg.funm_hermitian(a, elementwise("log")),
            lambda a: ref.funm(a, mp.log),
            a,
        )
    exp = elementwise("exp")
    for where, f, reference, values in [
        (
            "a step",
            lambda w: elementwise("tanh")(1e4 * w),
            lambda w: mp.tanh(1e4 * w),
            [-1, -1, 1, 2],
        ),
        ("a pole between", lambda w: 1 / w, lambda w: 1 / w, [-1, -1, 1, 1]),
        ("complex values", lambda w: exp(2j * w), lambda w: mp.exp(2j * w), [0, 0, 1, 5]),
        ("cancelling", lambda w: exp(w) - 1, mp.expm1, [0, 1e-13, 1e-9, 1]),
        ("a kink between", abs, abs, [-1, -1, 2, 2]),
    ]:
        yield Point(
            "funm_hermitian",
            where,
            lambda a, f=f: linalg.funm_hermitian(a, f),
            lambda a, reference=reference: ref.funm(a, reference),
            hermitian(rng, values),
        )


def matrix_functions(rng):
    for where, a in {
        "zero": np.zeros((3, 3)),
        "stiff": np.array([[-1e6, 1e6], [1, -2]]),
        "decaying": normal(rng, 3, 3) - 60 * np.eye(3),
        "far from normal": np.array([[1, 1e12], [0, -1]]),
        "oscillating": 20j * hermitian(rng, [1, 1, -2], complex),
    }.items():
        size = 1e-12 if where == "far from normal" else 1
        yield Point("expm", where, linalg.expm, mp.expm, a, size=size)
    functions = {
        "sqrtm": (linalg.sqrtm, mp.sqrt),
        "logm": (linalg.logm, mp.log),
        "fractional_matrix_power": (
            lambda a: linalg.fractional_matrix_power(a, -1.3),
            lambda w: w**-1.3,
        ),
    }
    for where, a in {
        "tied": hermitian(rng, [2, 2, 5]),
        "nearly tied": hermitian(rng, [2, 2 + 1e-9, 5], complex),
        "defective": np.array([[2.0, 1, 0], [0, 2, 1], [0, 0, 2]]),
        "a conjugate pair": np.array([[-1.0, -2, 1], [1, -1, 0], [0.5, 0, 3]]),
        "complex": with_eigenvalues(rng, [1j, 1j, -1 - 2j], complex),
    }.items():
        for name, (fn, f) in functions.items():
            yield Point(name, where, fn, lambda a, f=f: ref.analytic(a, f), a)
    yield Point(
        "fractional_matrix_power",
        "whole, singular and indefinite",
        lambda a: linalg.fractional_matrix_power(a, 3.0),
        lambda a: a**3,
        with_eigenvalues(rng, [-1, 0, 2]),
    )


def stored(a):
    """`a` as a CSR that stores every entry."""
    n, data = len(a), interop.namespace(a).reshape(a, (-1,))
    return sparse.CSR(data, np.tile(np.arange(n), n), n * np.arange(n + 1), (n, n))


def sparse_functions(rng):
    a, b = with_singular_values(rng, [2, 2, 1], dtype=complex), normal(rng, 3, 2)
    for name, reference in ("matmul", lambda a: a), ("spsolve", lambda a: a**-1):
        yield Point(
            name,
            "complex",
            lambda a, name=name: getattr(sparse, name)(stored(a), b),
            lambda a, reference=reference: reference(a) * ref.to_mp(b),
            a,
        )
    for options in {"which": "LA"}, {"sigma": 2.5}:
        yield Point(
            "eigsh",
            f"a vector beside ties, {options}",
            lambda a, options=options: projector(sparse.eigsh(stored(a), 1, **options)[1]),
            lambda a: ref.eigenprojector(a, 4),
            hermitian(rng, [-1, -1, 1, 1, 3], complex),
        )


FAMILIES = (
    solves,
    factorizations,
    eigenproblems,
    composites,
    hermitian_functions,
    matrix_functions,
    sparse_functions,
)
POINTS = [point for family in FAMILIES for point in family(np.random.default_rng(0))]


@functools.cache
def _truth(index):
    """Two directions, a cotangent, and the reference's value and derivatives."""
    point, rng = POINTS[index], np.random.default_rng(index)
    dtype = complex if np.iscomplexobj(point.a) else float
    size = point.size or np.abs(point.a).max()
    e, d = size * normal(rng, 2, *point.a.shape, dtype=dtype)
    y = np.asarray(point.fn(point.a))
    g = normal(rng, *y.shape, dtype=complex if np.iscomplexobj(y) else float)
    return e, d, np.asarray(g), ref.derivatives(point.reference, point.a, e, d)


def errors(engine, index, order):
    """The error of each mode, or pair of modes, relative to the size of that derivative."""
    point, (e, d, g, (value, first, second)) = POINTS[index], _truth(index)

    def forward(fn, direction):
        return lambda x: engine.jvp(fn, x, direction)[1]

    def along(fn, cotangent, direction):
        def scalar(x):
            gradient = engine.vjp(fn, x)[1](cotangent)
            xp = interop.namespace(gradient, direction)
            return xp.sum(xp.real(xp.conj(gradient) * direction))

        return scalar

    def measure(a, e, d, g, one):
        by_forward, by_reverse = forward(point.fn, e), along(point.fn, g, e)
        if order == 1:
            return {"value": point.fn(a), "F": by_forward(a), "R": by_reverse(a)}
        return {
            "FF": forward(by_forward, d)(a),
            "FR": forward(by_reverse, d)(a),
            "RF": along(by_forward, g, d)(a),
            "RR": along(by_reverse, one, d)(a),
        }

    # JAX compiles one program far sooner than each of its operations.
    run = engine.compile(measure) if engine.name == "jax" else measure
    results = to_numpy(run(*engine.array((point.a, e, d, g, np.float64(1)))))
    found = {}
    for modes, result in results.items():
        expected = value if modes == "value" else first if order == 1 else second
        # Where the truth is zero, as for a singular determinant, the next derivative gives a scale.
        sizes = [np.linalg.norm(x) for x in (expected, first, second)]
        size = next(size for size in sizes if size > 1e-8 * sizes[-1])
        if "R" in modes:
            expected, size = np.vdot(g, expected).real, size * np.linalg.norm(g)
        found[modes] = np.linalg.norm(result - expected) / size
    return found
