"""array-api-extra's `at` on tracked arrays: autograd cannot follow a write in place."""

from typing import Any

import numpy as np

from interop.adapter.staging import redirect_updates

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


overlay = redirect_updates("autograd", lambda x, y, xp: any_tracked([x, y]), _replaced)
