"""array-api-extra's `at`, and so its `pad` and `create_diagonal`, on tracked arrays.

`at` writes in place, which autograd cannot follow. It has no hook for a namespace, so this wraps
`at._op`, the private method behind every update. Calls with nothing tracked pass through.
"""

from typing import Any

import array_api_extra
import numpy as np

from ._creation import astype
from ._define import Array, any_tracked, value_of
from ._manipulation import concat, take


def _replaced(x: Array, key: Any, new: Array) -> Array:
    """`x` after `x[key] = new`: the same assignment on indices says where each element is from."""
    old, incoming = value_of(x), value_of(new)
    source = np.arange(old.size).reshape(old.shape)
    source[key] = old.size + np.arange(incoming.size).reshape(incoming.shape)
    return take(
        concat([x, astype(new if any_tracked([new]) else incoming, old.dtype)], axis=None), source
    )


def extend() -> None:
    at: Any = array_api_extra.at
    in_place = at._op

    def update(
        self: Any, kind: Any, inplace: Any, combine: Any, y: Any, /, copy: Any, xp: Any
    ) -> Any:
        x, key = self._x, self._idx
        if copy is False or not any_tracked([x, y]):
            return in_place(self, kind, inplace, combine, y, copy=copy, xp=xp)
        return _replaced(x, key, y if combine is None else combine(x[key], y))

    at._op = update
