"""The engines that run a node's code: autograd's, under PyTensor's name.

They choose the rules that are for PyTensor, and errors name it. Their arrays are NumPy's, in
autograd's boxes only where a derivative has to be derived from the rules.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from interop import Array, Spec
from interop.adapter import Call, Flat, HostJob
from interop_autograd import AutogradEngine


class Evaluator(AutogradEngine):
    """For a node's values."""

    name = "pytensor"

    def __init__(self) -> None:
        super().__init__()
        self.library = AutogradEngine.name


class _Replacing:
    """A module with other values for some of its names."""

    def __init__(self, module: Any, **replacements: Any) -> None:
        vars(self).update(replacements, __name__=module.__name__, _module=module)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._module, name)


def _on_identity(decompose: Callable[..., Any]) -> Callable[..., Any]:
    """NumPy raises for a matrix that is singular or not finite, as a placeholder may be."""

    @functools.wraps(decompose)
    def on_identity(a: Array, /, *args: Any, **kwargs: Any) -> Any:
        identity = np.eye(*a.shape[-2:], dtype=a.dtype)
        return decompose(np.broadcast_to(identity, a.shape), *args, **kwargs)

    return on_identity


def _forgiving(xp: Any) -> Any:
    names = "cholesky eig eigh eigvals eigvalsh inv matrix_rank pinv solve svd svdvals".split()  # noqa: SIM905
    replacements = {name: _on_identity(getattr(xp.linalg, name)) for name in names}
    return _Replacing(xp, linalg=_Replacing(xp.linalg, **replacements))


class Rehearsal(Evaluator):
    """For the types of array code's outputs. Its arrays are placeholders, of no meaning.

    As under a compiler's trace, no value can be read, no loop turns, and host code does not run:
    its outputs are what it declares.
    """

    xp = _forgiving(Evaluator.xp)

    def run_host(self, job: HostJob, xs: list[Array]) -> list[Array]:
        if any(map(self.may_be_tracked, xs)):
            return job.reference(xs)
        # Should a cache that interop cannot see keep one of these, it must not pass for a number.
        specs = job.specs(list(map(self.spec, xs)))
        return [np.full(y.shape, np.nan if y.dtype.kind in "fc" else 0, y.dtype) for y in specs]

    def output_specs(self, call: Call, inputs: Sequence[Spec]) -> list[Spec]:
        return list(map(self.spec, call.value(list(map(placeholder, inputs)))))

    def while_loop(
        self, cond: Callable[[list[Array]], Array], body: Flat, xs: list[Array]
    ) -> list[Array]:
        return xs  # The body keeps their types.

    def read(self, x: Array) -> None:
        return None

    def is_compiling(self) -> bool:
        return True


def placeholder(spec: Spec) -> Array:
    """As an integer it is 0, which is an index into anything."""
    return np.broadcast_to(np.asarray(0.5).astype(spec.dtype), spec.shape)


def read_only(x: Array) -> Array:
    """An input of a node, which other nodes read too."""
    view = np.asarray(x).view()
    view.setflags(False)  # type: ignore[call-arg]  # write=, at a third of the cost.
    return view


evaluator = Evaluator()
rehearsal = Rehearsal()
