"""Telling whether a NumPy array has been written to, without keeping a copy of a large one."""

from __future__ import annotations

import numpy as np

from interop._base.spec import Array

SMALL = 2**16
"""Up to this many bytes, a copy is quicker than any cleverness."""


def fingerprint(array: Array) -> bytes:
    """The bytes of a small array. Of a large one, the sums of its words by row and by column, so
    that moving values about changes it too.

    A row has an odd length, since an even number of changes of sign would cancel.
    """
    if array.nbytes <= SMALL:
        return array.tobytes()  # type: ignore[no-any-return]
    raw, width = array.ravel("K").view(np.uint8), 1021
    cut = len(raw) - len(raw) % (8 * width)
    words = raw[:cut].view(np.uint64).reshape(-1, width)
    return b"".join(part.tobytes() for part in (words.sum(0), words.sum(1), raw[cut:]))
