"""Where each engine keeps its version of a NumPy or SciPy function."""

from __future__ import annotations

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
    **{name: f"bessel_{name}" for name in ("j0", "j1", "y0", "y1")},
    **{name: f"modified_bessel_{name}" for name in ("k0", "k1")},
    **{f"{name}e": f"scaled_modified_bessel_{name}" for name in ("k0", "k1")},
}


def native(engine: str, module: str, name: str) -> Any:
    """The engine's function for `module.name`, or None. Most engines mirror the module's path."""
    if engine == "torch":
        homes, name = _TORCH_MODULES.get(module, ()), _TORCH_NAMES.get(name, name)
    else:
        homes = (f"{engine}.{module}",)
    for home in homes:
        try:
            found = getattr(importlib.import_module(home), name, None)
        except ImportError:
            continue
        if callable(found):
            return found
    return None
