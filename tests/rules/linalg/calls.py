"""One call of each function, as a map from a matrix to an array, for tests that cover them all."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pytest

import engines
import interop
from interop.rules import linalg
from interop.rules.linalg._samples import normal


class Call(NamedTuple):
    fn: Callable
    degree: float | None  # fn(c a) = c**degree fn(a)
    square: bool = True


def _fourth_powers(v):
    xp = interop.namespace(v)
    return xp.real(v * xp.conj(v)) ** 2


def _sqrt(x):
    return interop.namespace(x).sqrt(x)


def _ones(a):
    return interop.namespace(a).ones_like(interop.stop_gradient(a)[..., :1])


def _eye(a):
    return interop.namespace(a).eye(a.shape[-1], dtype=a.dtype)


def _tridiagonal_solve(a):
    xp = interop.namespace(a)
    diagonal = xp.linalg.diagonal(a)
    band = xp.stack([diagonal / 8, diagonal, diagonal / 4], axis=-2)
    return linalg.solve_banded((1, 1), band, _ones(a))


def _sum(x):
    return interop.namespace(x).sum(x, axis=-1)


CALLS = {
    "solve": Call(lambda a: linalg.solve(a, _ones(a)), -1),
    "solve_banded": Call(_tridiagonal_solve, -1),
    "solve_sylvester": Call(lambda a: linalg.solve_sylvester(a, a, _eye(a)), -1),
    "solve_continuous_lyapunov": Call(lambda a: linalg.solve_continuous_lyapunov(a, _eye(a)), -1),
    "solve_discrete_lyapunov": Call(lambda a: linalg.solve_discrete_lyapunov(a / 8, _eye(a)), None),
    "solve_continuous_are": Call(
        lambda a: linalg.solve_continuous_are(a, a, _eye(a), _eye(a)), None
    ),
    "solve_discrete_are": Call(lambda a: linalg.solve_discrete_are(a, a, _eye(a), _eye(a)), None),
    "lstsq": Call(lambda a: linalg.lstsq(a, _ones(a))[0], -1, False),
    "pinv": Call(linalg.pinv, -1, False),
    "det": Call(linalg.det, None),
    "slogdet": Call(lambda a: linalg.slogdet(a).logabsdet, None),
    "cholesky": Call(linalg.cholesky, 0.5),
    "qr": Call(lambda a: linalg.qr(a, "complete").Q, 0, False),
    "qr-r": Call(lambda a: linalg.qr(a, "r"), 1, False),
    "eig": Call(lambda a: _sum(_fourth_powers(linalg.eig(a)[1])), 0),
    "eig-values": Call(lambda a: _sum(linalg.eig(a)[0]), 1),
    "eigh": Call(lambda a: _fourth_powers(linalg.eigh(a)[1]), 0),
    "eigh-values": Call(lambda a: linalg.eigh(a)[0], 1),
    "svd": Call(lambda a: _fourth_powers(linalg.svd(a, False).U), 0, False),
    "svd-values": Call(lambda a: linalg.svd(a).S, 1, False),
    "svd-hermitian": Call(lambda a: _fourth_powers(linalg.svd(-a, hermitian=True).Vh), 0),
    "eigh-generalized": Call(lambda a: _fourth_powers(linalg.eigh(a * a, a)[1]), None),
    "expm": Call(linalg.expm, None),
    "logm": Call(linalg.logm, None),
    "sqrtm": Call(linalg.sqrtm, 0.5),
    "fractional_matrix_power": Call(lambda a: linalg.fractional_matrix_power(a, -0.25), -0.25),
    "polar": Call(lambda a: linalg.polar(a)[0], 0, False),
    "low_rank": Call(lambda a: linalg.low_rank(a, 1), 1, False),
    "funm_hermitian": Call(lambda a: linalg.funm_hermitian(a, _sqrt), 0.5),
}
each_call = pytest.mark.parametrize("name", CALLS)

# JAX compiles every new shape and dtype; the checker's examples cover it on each function.
each_eager_engine = engines.each(
    [
        pytest.param(name, marks=() if name == "autograd" else pytest.mark.slow)
        for name in engines.NAMES
        if name != "jax"
    ]
)


def benign(*shape, dtype=float, seed=0):
    """Matrices in the domain of every call, with well separated values."""
    m, n = shape[-2:]
    noise = normal(np.random.default_rng(seed), *shape, dtype=dtype)
    return np.eye(m, n) * np.linspace(1, 4, n) + noise / (4 * max(m, n, 1))


def both_modes(engine, fn, a, e, weight=1.0):
    """The value, its derivative along `e`, and the gradient for a cotangent of `weight`s."""
    a, e = engine.array((a, e))
    y, pullback = engine.vjp(fn, a)
    like = engines.to_numpy(y)
    slope = np.linspace(1, 2, like.shape[-1]) if like.ndim == a.ndim else 1
    cotangent = engine.array((np.ones_like(like) * slope * weight).astype(like.dtype))
    return engines.to_numpy((y, engine.jvp(fn, a, e)[1], pullback(cotangent)))
