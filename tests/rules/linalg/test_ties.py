"""Where there is no derivative the answer is NaN or an error, and at a kink it is the least."""

import dataclasses

import numpy as np
import pytest

import engines
import interop
from engines import assert_close, to_numpy
from interop.rules import linalg
from interop.rules.linalg._samples import hermitian, normal, with_singular_values
from rules.linalg.calls import benign, each_eager_engine
from rules.linalg.hard_points import elementwise, projector, symmetrized

rng = np.random.default_rng(0)
TIED = hermitian(rng, [1, 1, 3])
UNDEFINED = {
    "eigh": (lambda a: linalg.eigh(a)[1], TIED),
    "eigh, single": (lambda a: linalg.eigh(a)[1], TIED.astype(np.float32)),
    "eigh, large": (lambda a: linalg.eigh(a)[1], hermitian(rng, [1, *range(1, 100)]) * 1e100),
    "eigh, across a subset": (lambda a: linalg.eigh(a, subset_by_index=(1, 2))[1], TIED),
    "eigh, zero cotangents": (lambda a: 0 * linalg.eigh(a)[1], np.eye(2)),
    "svd": (lambda a: linalg.svd(a).Vh, TIED),
    "svd, zero": (lambda a: linalg.svd(a).Vh, np.zeros((2, 2))),
    "svd, long null vector": (lambda a: linalg.svd(a, False).U, np.ones((3, 2))),
    "eig": (lambda a: linalg.eig(a)[1], TIED),
    "eig, defective": (lambda a: linalg.eig(a)[0], np.array([[1.0, 1], [0, 1]])),
    "eig, defective to rounding": (lambda a: linalg.eig(a)[0], np.array([[0.3, 0.1], [-0.1, 0.1]])),
    "eig, nilpotent": (lambda a: linalg.eig(a)[0], np.eye(3, k=1)),
    "low_rank, across the cut": (lambda a: linalg.low_rank(a, 2), TIED),
    "polar, deficient": (lambda a: linalg.polar(a)[0], with_singular_values(rng, [2, 1, 0])),
    "qr, deficient": (lambda a: linalg.qr(a).Q, np.outer([1, 0.3, 0.7], [1, 0.1])),
    "slogdet, singular": (lambda a: linalg.slogdet(a)[1], np.ones((2, 2))),
}


@each_eager_engine
@engines.each_mode
@pytest.mark.parametrize("case", UNDEFINED)
def test_no_derivative_is_nan(engine, mode, case):
    fn, a = UNDEFINED[case]
    assert np.isnan(to_numpy(mode(engine, fn)(engine.array(a)))).any()


@each_eager_engine
def test_a_tie_spoils_only_its_own_matrix(engine):
    gradient = engines.grad(engine, lambda a: linalg.eigh(a)[1] ** 2 * engine.array(benign(3, 3)))
    untied = hermitian(rng, [1, 2, 3])
    assert_close(
        gradient(engine.array(np.stack([TIED, untied])))[1], gradient(engine.array(untied))
    )


@each_eager_engine
def test_eig_at_a_repeated_zero_with_a_full_set_of_vectors(engine):
    """For some of these, LAPACK returns the same vector twice."""
    gradient = engines.grad(engine, lambda a: linalg.eig(a)[0] ** 2)
    rank_one = np.stack([hermitian(rng, [0, 0, 0, 2]) for _ in range(60)])
    for a in rank_one, np.ones((6, 6)), np.ones((7, 7)):
        assert_close(gradient(engine.array(a)), 2 * a, rtol=1e-10)


@each_eager_engine
def test_a_small_gap_is_not_a_tie(engine):
    gap = 2.0**-33
    a, e = engine.array((np.diag([1, 1 + gap]), np.array([[0.0, 1], [1, 0]])))
    turning = engine.jvp(lambda a: projector(linalg.eigh(a)[1][:, 1:]), a, e)[1]
    assert_close(turning, to_numpy(e) / gap)


@each_eager_engine
@pytest.mark.parametrize(
    ("values", "a"),
    [
        (lambda a: linalg.eigh(symmetrized(a))[0], TIED),
        (lambda a: linalg.svd(a).S, TIED),
        (lambda a: linalg.svd(a).S, with_singular_values(rng, [2, 1, 0])),
    ],
)
def test_second_order_at_a_kink_is_nan(engine, values, a):
    gradient = engines.grad(engine, lambda a: values(a) ** 2)
    for mode in engines.MODES.values():
        assert np.isnan(to_numpy(mode(engine, gradient)(engine.array(a)))).any()


@each_eager_engine
def test_the_subgradient_of_least_norm(engine):
    def gradient(fn, a):
        return engines.grad(engine, fn)(engine.array(a))

    shared = projector(np.linalg.eigh(TIED)[1][:, :2]) / 2
    assert_close(gradient(lambda a: linalg.eigh(symmetrized(a))[0][0], TIED), shared)
    lowest = gradient(lambda a: linalg.eigh(symmetrized(a), subset_by_index=(0, 0))[0], TIED)
    assert_close(lowest, shared)
    assert_close(gradient(lambda a: linalg.svd(a).S[2], TIED), shared)
    deficient = with_singular_values(rng, [2, 1], (5, 4))
    u, _, vh = np.linalg.svd(deficient)
    assert_close(gradient(lambda a: linalg.svd(a).S, deficient), u[:, :2] @ vh[:2])


@each_eager_engine
@pytest.mark.parametrize("values", [lambda a: linalg.eigh(a)[0], lambda a: linalg.svd(a).S])
def test_the_small_values_of_a_graded_matrix_are_neither_tied_nor_zero(engine, values):
    diagonal = np.array([1, 1e-20, 2e-20])
    gradient = engines.grad(engine, lambda a: elementwise("log")(values(a)))
    assert_close(gradient(engine.array(np.diag(diagonal))), np.diag(1 / diagonal))


@each_eager_engine
@pytest.mark.parametrize("dtype", [float, complex])
@pytest.mark.parametrize(
    "vectors",
    [lambda a, **kw: linalg.eigh(a, **kw)[1], lambda a, **kw: linalg.svd(a, False, **kw).U],
)
def test_broadening_is_finite_at_a_tie_and_slight_elsewhere(engine, vectors, dtype):
    weights = engine.array(normal(rng, 3, 3))

    def gradient(a, **options):
        loss = engines.grad(engine, lambda a: weights * vectors(a, **options))
        return to_numpy(loss(engine.array(a)))

    assert np.abs(gradient(hermitian(rng, [0, 0, 1], dtype), broadening=1e-6)).max() < 1e7
    untied = hermitian(rng, [1, 2, 3], dtype)
    assert_close(gradient(untied, broadening=1e-6), gradient(untied), rtol=1e-10)


@each_eager_engine
def test_broadening_is_lorentzian(engine):
    a, e = engine.array((np.diag([1.0, 3]), np.array([[0.0, 1], [1, 0]])))
    turning = engine.jvp(lambda a: projector(linalg.eigh(a, broadening=0.5)[1][:, 1:]), a, e)[1]
    assert_close(turning, to_numpy(e) * 2 / (2**2 + 0.5**2))


@each_eager_engine
@pytest.mark.parametrize("fn", [linalg.det, lambda a: linalg.funm_hermitian(a, elementwise("exp"))])
def test_third_order_is_an_error_where_it_is_not_written(engine, fn):
    for _ in range(3):
        fn = engines.grad(engine, fn)
    with pytest.raises(interop.RuleError, match="up to second order"):
        fn(engine.array(benign(3, 3)))


@dataclasses.dataclass
class Heat:
    t: float

    def __call__(self, w):
        return elementwise("exp")(self.t * w)


def captured(t):
    return lambda w: elementwise("exp")(t * w)


@each_eager_engine
@pytest.mark.parametrize("make", [Heat, captured])
def test_a_parameter_of_f(engine, make):
    def by_f(x):
        return linalg.funm_hermitian(x[0], make(x[1]))

    def by_expm(x):
        return linalg.expm(symmetrized(x[0]) * x[1])

    a, t = engine.array((TIED, 0.5))
    for mode in engines.MODES.values():
        assert_close(mode(engine, by_f)((a, t)), mode(engine, by_expm)((a, t)))
        in_t = [engines.grad(engine, lambda t, fn=fn: fn((a, t))) for fn in (by_f, by_expm)]
        assert_close(*(mode(engine, gradient)(t) for gradient in in_t))
        with pytest.raises(interop.RuleError, match="mixes A with a parameter"):
            mode(engine, lambda t: engines.grad(engine, lambda a: by_f((a, t)))(a))(t)
        with pytest.raises(interop.RuleError, match="mixes A with a parameter"):
            mode(engine, lambda a: engines.grad(engine, lambda t: by_f((a, t)))(t))(a)


@pytest.mark.slow
@engines.each(engines.COMPILING)
def test_a_parameter_of_f_when_compiled(engine):
    gradient = engine.compiled_grad(lambda x: linalg.funm_hermitian(x[0], Heat(x[1])))
    w, v = np.linalg.eigh(TIED)
    assert_close(gradient(engine.array((TIED, 0.5)))[1], np.sum((v * w * np.exp(0.5 * w)) @ v.T))
