"""The functions again, by their definitions in mpmath, and derivatives by differences of those.

At 100 digits a step of 1e-25 leaves first and second differences right to far beyond double
precision, and splits any tie that a function's definition is indifferent to.
"""

import mpmath
import numpy as np

mp = mpmath.mp.clone()
mp.dps = 100


def to_mp(x):
    return mp.matrix(np.atleast_2d(x).tolist())


def from_mp(x):
    return np.array(x.tolist() if isinstance(x, mp.matrix) else x, dtype=complex)


def derivatives(f, a, e, d):
    """The value, the derivative along `e`, and the second derivative along `e` and `d`."""
    a, e, d = map(to_mp, (a, e, d))
    h = mp.mpf(10) ** -25
    both, back, one, other = (f(a + h * x) for x in (e + d, -e - d, e - d, d - e))
    value, first = (both + back + one + other) / 4, (both - back + one - other) / (4 * h)
    return tuple(map(from_mp, (value, first, (both + back - one - other) / (4 * h * h))))


def hermitian(a):
    return (a + a.H) / 2


def funm(a, f):
    w, v = mp.eigh(hermitian(a))
    return v * mp.diag([f(x) for x in w]) * v.H


def analytic(a, f):
    """For a matrix with distinct eigenvalues, as any has after the step."""
    w, v = mp.eig(a)
    return v * mp.diag([f(x) for x in w]) * mp.inverse(v)


def spectral(a, f):
    """`U diag(f(i, s_i)) V^H`."""
    u, s, vh = mp.svd(a)
    return u * mp.diag([f(i, x) for i, x in enumerate(s)]) * vh


def pinv(a, rank):
    return spectral(a, lambda i, s: 1 / s if i < rank else 0).H


def eigenprojector(a, index):
    v = mp.eigh(hermitian(a))[1][:, index]
    return v * v.H


def general_projector(a):
    """`x x^H` for the unit eigenvector of the eigenvalue with the largest real part."""
    w, v = mp.eig(a)
    x = v[:, max(range(len(w)), key=lambda i: mp.re(w[i]))]
    return x * x.H / mp.norm(x) ** 2


def right_projector(a, index):
    return eigenprojector(-a.H * a, index)


def trace(a):
    return mp.fsum(a[i, i] for i in range(a.rows))


def householder(a):
    """The complete QR factors, with LAPACK's choice of signs."""
    m, q, r = a.rows, mp.eye(a.rows), a.copy()
    for k in range(min(m, a.cols)):
        v = mp.matrix([r[i, k] if i >= k else 0 for i in range(m)])
        if k == m - 1 and mp.im(v[k]) == 0:
            break
        alpha, beta = v[k], mp.norm(v) * (-1 if mp.re(v[k]) >= 0 else 1)
        v[k] -= beta
        v /= alpha - beta
        reflection = mp.eye(m) - (beta - alpha) / beta * v * v.H
        q, r = q * reflection, reflection.H * r
    return q, r
