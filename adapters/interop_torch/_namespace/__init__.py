"""The Array API on torch: array-api-compat's, mended to work under every transform."""

# ruff: noqa: F401, F403  (each import is part of the namespace, and overrides those above it)

from importlib import import_module as _import_module

from array_api_compat.torch import *

from ._arrays import *
from ._creation import *
from ._creation import _Info as __array_namespace_info__
from ._elementwise import *

# `from . import linalg` would find the one that array-api-compat has just put here.
linalg = _import_module(".linalg", __name__)
fft = _import_module(".fft", __name__)
