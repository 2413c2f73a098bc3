"""Matrices for the examples, with spectra that finite differences can resolve."""

from collections.abc import Sequence
from typing import Any

import numpy as np

import interop
from interop import Array


def normal(rng: np.random.Generator, *shape: int, dtype: type = float) -> Array:
    x = rng.standard_normal(shape)
    return x + 1j * rng.standard_normal(shape) if dtype is complex else x


def orthonormal(rng: np.random.Generator, rows: int, columns: int, dtype: type = float) -> Array:
    return np.linalg.qr(normal(rng, rows, columns, dtype=dtype)).Q


def with_singular_values(
    rng: np.random.Generator,
    values: Sequence[float],
    shape: tuple[int, int] | None = None,
    dtype: type = float,
) -> Array:
    count = len(values)
    u, v = (orthonormal(rng, size, count, dtype) for size in shape or (count, count))
    return (u * values) @ v.conj().T


def hermitian(rng: np.random.Generator, eigenvalues: Sequence[float], dtype: type = float) -> Array:
    v = orthonormal(rng, len(eigenvalues), len(eigenvalues), dtype)
    a = (v * eigenvalues) @ v.conj().T
    return (a + a.conj().T) / 2


def with_eigenvalues(rng: np.random.Generator, values: Sequence[Any], dtype: type = float) -> Array:
    """A matrix that is not normal."""
    v = with_singular_values(rng, list(np.linspace(1, 2, len(values))), dtype=dtype)
    return (v * values) @ np.linalg.inv(v)


def without_signs(outputs: tuple[Array, ...]) -> tuple[Array, ...]:
    """Squares, for vectors whose sign differs from one LAPACK to another."""
    return tuple(x * x for x in outputs)


def sum_of_cubes(values: Array) -> Array:
    """A symmetric function, which is smooth where values are tied."""
    return interop.namespace(values).sum(values * values * values, axis=-1)
