"""The Array API on JAX: `jax.numpy`, mended where its meaning differs from the other engines'."""

# ruff: noqa: F401, F403  (each import is part of the namespace, and overrides those above it)

from importlib import import_module as _import_module

from jax.numpy import *
from jax.numpy import __array_api_version__, __array_namespace_info__

from ._mended import *  # type: ignore[assignment]

# `from . import linalg` would find the one that jax.numpy has just put here.
linalg = _import_module(".linalg", __name__)
