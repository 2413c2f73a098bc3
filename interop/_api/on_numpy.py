"""A caller with only NumPy arrays gets a kernel's contract, as one with an engine's does."""

from __future__ import annotations

from typing import Any, cast

import numpy as np

from interop._base.backend import Backend
from interop._call.binding import bind
from interop._call.call import Call
from interop._call.engine import Autodiff
from interop._format.primitive import Primitive
from interop._host import kernels, outputs


class _NumPy(Backend):
    """What running host code asks of an engine."""

    def threads(self) -> int:
        return 1

    def diagnose(self, error: Exception, host: bool) -> None:
        return None


_ENGINE = cast(Autodiff[Call], _NumPy())


def under_contract(primitive: Primitive[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    plan, xs = bind(primitive, _ENGINE, args, kwargs)
    call, xs = Call(plan, _ENGINE), list(map(np.asarray, xs))
    # A host rule calls it in just this way.
    call.is_for_a_rule = plan.has_trees and bool(primitive.rules)
    ys = kernels.value(call, xs, outputs.expected(call, xs))
    assert call.output is not None
    return call.output.build([y if y.ndim else y[()] for y in ys])


Primitive.under_contract = under_contract
