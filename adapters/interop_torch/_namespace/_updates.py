"""array-api-extra's `at`, and so its `pad` and `create_diagonal`, under vmap.

`at` writes in place, and vmap refuses to write mapped values into a tensor that is not mapped. It
has no hook for a namespace, so this wraps `at._op`, the private method behind every update.
"""

from types import ModuleType
from typing import Any

import array_api_extra
import torch

from . import _transforms


def extend(namespace: ModuleType) -> None:
    at: Any = array_api_extra.at
    in_place = at._op

    def update(
        self: Any, kind: Any, inplace: Any, combine: Any, y: Any, /, copy: Any, xp: Any
    ) -> Any:
        x, key = self._x, self._idx
        if (
            copy is not False
            and torch.is_tensor(x)
            and (xp is namespace or _transforms.functional())
        ):
            y, inplace = y if combine is None else combine(x[key], y), None
            # A copy of x that is mapped wherever y is too.
            zero = y.new_zeros((), dtype=x.dtype).to(x.device) if torch.is_tensor(y) else False
            self, copy = at(torch.where(x.new_ones((), dtype=torch.bool), x, zero), key), False
        return in_place(self, kind, inplace, combine, y, copy=copy, xp=xp)

    at._op = update
