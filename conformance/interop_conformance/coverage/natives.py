"""Where each engine keeps its version of a NumPy or SciPy function."""

from __future__ import annotations

import functools
import importlib
from typing import Any

_TORCH_MODULES = {
    "numpy": ("torch",),
    "numpy.linalg": ("torch.linalg",),
    "numpy.fft": ("torch.fft",),
    "scipy.special": ("torch.special", "torch"),
    "scipy.linalg": ("torch.linalg", "torch"),
    "scipy.fft": ("torch.fft",),
}
_TORCH_NAMES = {
    "power": "pow",
    "expm": "matrix_exp",
    "conjugate": "conj",
    "degrees": "rad2deg",
    "radians": "deg2rad",
    "fabs": "abs",
    "mod": "remainder",
    "permute_dims": "permute",
    "split": "tensor_split",
    "transpose": "permute",
    **{name: f"bessel_{name}" for name in ("j0", "j1", "y0", "y1")},
    **{name: f"modified_bessel_{name}" for name in ("k0", "k1")},
    **{f"{name}e": f"scaled_modified_bessel_{name}" for name in ("k0", "k1")},
}
# With these keywords, torch's function means what NumPy's or SciPy's does by default.
_TORCH_KEYWORDS: dict[str, dict[str, Any]] = {
    "std": {"correction": 0},
    "var": {"correction": 0},
    "solve_triangular": {"upper": True},
}
# torch has these names for other things.
_TORCH_UNRELATED = ("kl_div", "polar", "select")


def native(engine: str, module: str, name: str) -> Any:
    """The engine's function for `module.name`, or None. Most engines mirror the module's path."""
    if engine != "torch":
        return _find((f"{engine}.{module}",), name)
    if name in _TORCH_UNRELATED:
        return None
    found = _find(_TORCH_MODULES.get(module, ()), _TORCH_NAMES.get(name, name))
    if found and name in _TORCH_KEYWORDS:
        return functools.partial(found, **_TORCH_KEYWORDS[name])
    return found


def _find(homes: tuple[str, ...], name: str) -> Any:
    for home in homes:
        try:
            found = getattr(importlib.import_module(home), name, None)
        except ImportError:
            continue
        if callable(found):
            return found
    return None
