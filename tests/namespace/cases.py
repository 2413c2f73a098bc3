"""Expressions in `xp` that every namespace must agree on, and the arrays that they name."""

import functools
import re
import zlib
from dataclasses import dataclass

import array_api_extra as xpx
import numpy as np
from array_api_compat import device

import interop

SHAPES = {
    "s": (),
    "v": (3,),
    "u": (3,),
    "x": (2, 3),
    "y": (2, 3),
    "column": (2, 1),
    "cube": (2, 3, 4),
    "odd": (2, 5),
    "empty": (0, 3),
    "one": (1, 1),
    "two": (2, 2),
    "m": (3, 3),  # Square matrices are made well conditioned, and positive definite from below.
    "a": (3, 3, 3),  # The batch is as long as a row, which tempts `solve` to read vectors.
    "four": (4, 4),
    "tall": (2, 4, 3),
    "wide": (2, 3, 4),
    "r": (2, 3),  # These stay real in a complex case.
    "rm": (3, 3),
}
SQUARE = {"one", "two", "m", "a", "four", "rm"}
ALWAYS_REAL = {"r", "rm"}

UNARY = "abs acos asin asinh atan atanh conj cos cosh exp expm1 imag log1p negative positive real"
UNARY += " reciprocal round sign sin sinh square tan tanh"

# For real and for complex input.
ANY_KIND = [
    *[f"xp.{name}(x)" for name in UNARY.split()],
    *[f"xp.{name}(x + 1)" for name in ("log", "log2", "log10", "sqrt")],
    *[f"xp.{name}(column, v)" for name in ("add", "subtract", "multiply", "divide")],
    "xp.acosh(x + 2), xp.acosh(x + 0.5j)",
    "xp.add(r, v), xp.divide(2, x), xp.multiply(x, 1j), xp.subtract(1, s)",
    "xp.pow(column + 1, v)",
    "xp.pow(x, 3), xp.pow(2, x), xp.pow(x + 1, -0.5), xp.pow(x, 0), xp.pow(r + 1, v)",
    "xp.where(xp.real(x) > 0, column, v), xp.where(xp.real(v) > 0, 0, column)",
    "xp.where(xp.real(x) > 0, r, s)",
    "xp.equal(x, v), xp.not_equal(x, 0), xp.isfinite(x), xp.isinf(x), xp.isnan(x)",
    # Operators and attributes
    "+x, -x, abs(x), x.real, x.T, cube.mT",
    "column + v, column - s, column * v, column / v, 1 / x, 2 - x, r * v",
    "x**2, x**3, x**-1, 2**x, (column + 1) ** v, (x + 1) ** 0.5",
    "x @ m, a @ v, v @ a, u @ v, tall @ m",
    "x[0], x[:, 1:], x[..., None], x[1, 2], x[:, ::2]",
    "x[xp.asarray([1, 1, 0], device=device(x))], x[:, xp.asarray([2, -1], device=device(x))]",
    "(lambda i: (m[i, i], m[i[:, None], i]))(xp.asarray([2, 0, 2], device=device(m)))",
    "(lambda t: (t[..., None], t * t, t + 1, t[None], t * 2))(xp.sum(v))",
    # Creation and dtypes
    "xp.asarray(x), xp.asarray(x, copy=True), xp.asarray([u, v]), xp.asarray([[s, s], [s * s, s]])",
    "xp.astype(x, xp.result_type(x, 1j)), xp.asarray(r, dtype=x.dtype)",
    "xp.zeros_like(x) + x, xp.ones_like(x), xp.full_like(x, 0.1), xp.empty_like(x)[:0]",
    "xp.full((2, 2), s), xp.full_like(x, s)",
    "xp.eye(*x.shape, k=1, dtype=x.dtype, device=device(x)) * x",
    "xp.ones(x.shape, dtype=x.dtype, device=device(x)) * x"
    " * xp.arange(3, dtype=x.dtype, device=device(x))",
    "xp.zeros(x.shape, dtype=x.dtype, device=device(x)) + xp.sum(x) / x.shape[1]",
    "xp.linspace(s, 2 * s, 4), xp.linspace(s, s * s, 3, endpoint=False)",
    "xp.meshgrid(u, x[:, 0]), xp.meshgrid(u, v, x[:, 0], indexing='ij')",
    "xp.tril(cube), xp.triu(cube, k=1), xp.tril(x, k=-1)",
    # Manipulation
    "xp.broadcast_arrays(column, v, s), xp.broadcast_to(column, (4, 2, 3))",
    "xp.broadcast_to(v, xp.broadcast_shapes(column.shape, v.shape))",
    "xp.concat([x, r, m]), xp.concat((x, column), axis=-1), xp.concat([x, v], axis=None)",
    "xp.stack([x, r]), xp.stack((u, v, u), axis=-1), xp.unstack(cube, axis=-2)",
    "xp.expand_dims(x, axis=-1), xp.expand_dims(x, axis=(0, 2)), xp.squeeze(column, axis=1)",
    "xp.flip(x), xp.flip(cube, axis=(0, -1)), xp.flip(x, axis=1)",
    "xp.roll(x, 1), xp.roll(cube, (1, -1), axis=(1, 2)), xp.roll(cube, 1, axis=(1, 2))",
    "xp.moveaxis(cube, 0, -1), xp.moveaxis(cube, (0, 1), (2, 0)),"
    " xp.permute_dims(cube, (1, -1, 0))",
    "xp.matrix_transpose(cube), xp.reshape(cube, (4, -1)), xp.reshape(x.mT, (6,), copy=True)",
    "xp.repeat(x, 2), xp.repeat(x, 3, axis=-1), xp.tile(x, (2,)), xp.tile(v, (2, 1, 2))",
    "xp.take(cube, xp.asarray([2, -1, 0], device=device(cube)), axis=1)",
    "xp.take(v, xp.argsort(xp.real(u))), xp.take(x, xp.argmax(xp.real(v)), axis=1)",
    "xp.take_along_axis(x, xp.argsort(xp.real(y)) // 2 - 1, axis=-1)",
    "xp.take_along_axis(x, xp.argsort(xp.real(column), axis=0), axis=0)",
    # Reductions and scans
    *[
        f"xp.{name}(x), xp.{name}(cube, axis=(0, -1)), xp.{name}(x, axis=1, keepdims=True)"
        for name in ("sum", "mean", "prod", "var", "std", "all", "any", "count_nonzero")
    ],
    "xp.sum(x, axis=()), xp.sum(s), xp.sum(empty, axis=0), xp.prod(empty, axis=0), xp.prod(s)",
    "xp.count_nonzero(x, axis=(), keepdims=True), xp.count_nonzero(x, axis=())",
    "xp.var(x, axis=1, correction=1), xp.std(x, correction=0.5, keepdims=True)",
    "xp.cumulative_sum(v), xp.cumulative_sum(x, axis=0, include_initial=True)",
    "xp.cumulative_prod(odd, axis=-1), xp.cumulative_prod(v, include_initial=True)",
    "xp.diff(odd, n=2), xp.diff(x, axis=0, prepend=y, append=r)",
    # Products
    "xp.matmul(x, m), xp.matmul(a, v), xp.matmul(v, a), xp.matmul(u, v), xp.matmul(rm, a)",
    "xp.vecdot(x, v), xp.vecdot(x, r, axis=-2), xp.linalg.vecdot(u, v)",
    "xp.tensordot(x, cube), xp.tensordot(u, r, axes=0), xp.linalg.tensordot(x, m, axes=1)",
    "xp.tensordot(cube, tall, axes=([2, 0], [1, 0]))",
    "xp.einsum('...ij,...j->...i', a, v), xp.einsum('ij,kj', x, r), xp.einsum('i,ij,j', u, m, v)",
    "xp.einsum('iij->j', a), xp.einsum('ii', m), xp.einsum('ij->', x), xp.einsum('ii->i', m)",
    "xp.einsum('ij,ij->i', column, x), xp.einsum('i...,...', cube, four[0]), xp.einsum(',i', s, v)",
    # Linear algebra
    "xp.linalg.matmul(x, v), xp.linalg.matrix_transpose(x), xp.linalg.outer(u, r[0])",
    "xp.linalg.cross(x, v), xp.linalg.cross(rm, m, axis=-2)",
    "xp.linalg.diagonal(cube, offset=1), xp.linalg.trace(a), xp.linalg.trace(cube, offset=-1)",
    "xp.linalg.cholesky(a), xp.linalg.cholesky(two, upper=True)",
    "xp.linalg.det(a), xp.linalg.det(two), xp.linalg.det(one)",
    "xp.linalg.det(four)",
    "xp.linalg.slogdet(a), xp.linalg.slogdet(xp.flip(two, axis=0))",
    "xp.linalg.inv(a)",
    "xp.linalg.solve(a, v), xp.linalg.solve(a, m)",
    "xp.linalg.solve(m, wide), xp.linalg.solve(rm, v), xp.linalg.solve(m, r[0])",
    "xp.linalg.matrix_power(a, 3), xp.linalg.matrix_power(m, -2), xp.linalg.matrix_power(m, 0)",
    "xp.linalg.matrix_rank(tall), xp.linalg.matrix_rank(10 * m, rtol=0.5)",
    "xp.linalg.pinv(tall)",
    "xp.linalg.pinv(column * v, rtol=1e-4)",
    "xp.linalg.eigvalsh(a)",
    "(lambda e: (e.eigenvalues, outers(xp, e.eigenvectors, e.eigenvectors)))(xp.linalg.eigh(a))",
    "xp.sum(xp.sin(xp.linalg.eigvals(m)))",
    "(lambda e: xp.abs(e.eigenvectors) ** 2 @ xp.real(e.eigenvalues))(xp.linalg.eig(m))",
    "xp.linalg.svdvals(wide)",
    *[
        f"(lambda f: (f.S, outers(xp, f.U, xp.conj(f.Vh).mT)))(xp.linalg.svd({arguments}))"
        for arguments in ("m", "tall, full_matrices=False", "wide, full_matrices=False")
    ],
    "xp.linalg.qr(tall)",
    "xp.linalg.qr(wide, mode='complete')",
    "xp.linalg.vector_norm(x), xp.linalg.vector_norm(cube, axis=(0, 2), keepdims=True)",
    "[xp.linalg.vector_norm(x, axis=1, ord=p) for p in (0, 1, 3, -1, 0.5, xp.inf, -xp.inf)]",
    "xp.linalg.matrix_norm(cube), xp.linalg.matrix_norm(x, keepdims=True)",
    "[xp.linalg.matrix_norm(a, ord=p) for p in (1, -1, xp.inf, -xp.inf)]",
    "[xp.linalg.matrix_norm(x, ord=p) for p in (2, -2, 'nuc')]",
    # Fourier transforms
    *[
        f"xp.fft.{name}(odd), xp.fft.{name}(odd, n=4, norm='ortho'),"
        f" xp.fft.{name}(x, n=5, axis=0, norm='forward')"
        for name in ("fft", "ifft", "irfft", "hfft")
    ],
    *[
        f"xp.fft.{name}(x), xp.fft.{name}(cube, s=(3, 3), axes=(2, 0), norm='ortho')"
        for name in ("fftn", "ifftn", "irfftn")
    ],
    "xp.fft.fftshift(odd), xp.fft.ifftshift(odd, axes=1)",
    # array-api-extra
    "xpx.pad(x, ((1, 0), (2, 1)), constant_values=2, xp=xp),"
    " xpx.create_diagonal(x, offset=1, xp=xp)",
    "xpx.at(x)[:, 1:].set(column, copy=True, xp=xp), xpx.at(x)[0].multiply(v, copy=True, xp=xp)",
    "xpx.apply_where(xp.real(x) > 0, x, xp.sin, xp.cos, xp=xp), xpx.nan_to_num(x, xp=xp)",
    "xpx.kron(x, two, xp=xp), xpx.atleast_nd(v, ndim=3, xp=xp), xpx.isclose(x, y, xp=xp)",
    "xp.astype(xpx.cov(odd, xp=xp), odd.dtype), xpx.angle(x + 1, xp=xp)",
]

REAL_ONLY = [
    *[
        f"xp.{name}(column, v), xp.{name}(x, 0.3), xp.{name}(2, v)"
        for name in "atan2 copysign floor_divide hypot logaddexp maximum minimum remainder".split()  # noqa: SIM905
    ],
    "xp.ceil(x), xp.floor(x), xp.trunc(x), xp.signbit(x), x % 0.3",
    "xp.greater(x, v), xp.greater_equal(0, x), xp.less(x, 0), xp.less_equal(column, v)",
    "xp.logical_and(x > 0, y > 0), xp.logical_or(x > 0, False), xp.logical_not(x > 0)",
    "xp.logical_xor(x > 0, y > 0), xp.bitwise_invert(x > 0), xp.bitwise_and(xp.argsort(x), 1)",
    "xp.bitwise_or(xp.argsort(x), 1), xp.bitwise_xor(3, xp.argsort(x))",
    "xp.bitwise_left_shift(1, xp.argsort(x)), xp.bitwise_right_shift(xp.argsort(x), 1)",
    "xp.clip(x, -0.5, 0.5), xp.clip(x, min=v), xp.clip(v, max=column), xp.clip(x)",
    "xp.max(x), xp.max(cube, axis=(0, -1)), xp.min(x, axis=1, keepdims=True), xp.min(s)",
    "xp.argmax(x), xp.argmin(x, axis=0), xp.argmax(x, axis=1, keepdims=True), xp.argmax(x > 0)",
    "xp.sort(x), xp.sort(cube, axis=1, descending=True), xp.argsort(x, axis=0, descending=True)",
    "xp.searchsorted(xp.sort(v), x), xp.searchsorted(v, x, side='right', sorter=xp.argsort(v))",
    "xpx.sinc(x, xp=xp), xpx.nansum(x, axis=0, xp=xp), xpx.deg2rad(x, xp=xp)",
    "xpx.one_hot(xp.argsort(v), 3, dtype=v.dtype, xp=xp) @ v, xpx.partition(v, 1, xp=xp)",
    "xp.isin(xp.argsort(x), xp.argsort(v)[:1])",
    *[
        f"xp.fft.{name}(odd), xp.fft.{name}(odd, n=4, norm='ortho'),"
        f" xp.fft.{name}(x, n=5, axis=0, norm='forward')"
        for name in ("rfft", "ihfft")
    ],
    "xp.fft.rfftn(x), xp.fft.rfftn(cube, s=(3, 3), axes=(2, 0), norm='ortho')",
]


def outers(xp, left, right):
    """The outer product of each pair of columns, in which their shared phase cancels."""
    return left[..., :, None, :] * xp.conj(right[..., None, :, :])


def leaves(result):
    if isinstance(result, tuple | list):
        return [leaf for item in result for leaf in leaves(item)]
    return [result]


def spread(rng, shape):
    """Numbers in (-1, 1) whose sizes are apart from each other and from 0, to keep off kinks."""
    size = int(np.prod(shape))
    sizes = 0.1 + 0.8 * (rng.permutation(size) + rng.uniform(0.3, 0.7, size)) / max(size, 1)
    return (sizes * rng.choice([-1, 1], size)).reshape(shape)


# These are mended only inside a primitive.
IN_ARRAY_CODE = r"xpx\.(at|pad)\(|t\[None\]"


@dataclass(frozen=True)
class Case:
    source: str
    is_complex: bool = False

    def __str__(self):
        return ("complex " if self.is_complex else "real ") + self.source.replace("xp.", "")

    @functools.cached_property
    def names(self):
        words = re.findall(r"(?<![.\w])[a-z]+\b(?!=)", re.sub("'.*?'", "", self.source))
        return sorted(set(words) & set(SHAPES))

    def function(self, xp):
        """The expression as a function of its arrays, which returns a flat list of arrays."""
        scope = {
            "__name__": __name__,
            "device": device,
            "xp": xp,
            "xpx": xpx,
            "outers": outers,
            "leaves": leaves,
        }
        exec(f"def case({', '.join(self.names)}): return leaves(({self.source}))", scope)
        if xp.__name__.startswith("interop_") and re.search(IN_ARRAY_CODE, self.source):
            return interop.primitive(scope["case"])
        return scope["case"]

    def draw(self, seed=0):
        arrays = []
        for name in self.names:
            rng = np.random.default_rng([seed, zlib.crc32(name.encode())])
            x = spread(rng, SHAPES[name])
            if self.is_complex and name not in ALWAYS_REAL:
                x = x + 1j * spread(rng, x.shape)
            if name in SQUARE:
                x = x + np.diag(2.0 * np.arange(1, x.shape[-1] + 1))
            arrays.append(np.asarray(x))
        return arrays


CASES = [Case(source) for source in ANY_KIND + REAL_ONLY]
CASES += [Case(source, is_complex=True) for source in ANY_KIND]

# Compiling is slow, so it is kept for the cases that call the namespace: on complex input, and on
# real input too where that takes a separate route.
REAL_ROUTE = re.compile(r"(abs|acosh|sign|det|eig\w*|svd\w*|pinv|_norm)\(")
COMPILED = [
    case
    for case in CASES
    if "xp" in case.source
    and (case.is_complex or case.source in REAL_ONLY or REAL_ROUTE.search(case.source))
]
