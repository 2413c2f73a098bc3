"""A node of a primitive with array `partials`, traced once and then run as a list of NumPy calls.

On a few elements, applying a rule costs several times its arithmetic, and a sampler does it a
million times. So such a rule is traced, as JAX would trace it. Symbols have no values to give away,
so a trace that ends is right for any; if one is refused, the node goes on applying its rule.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from interop import Array, Spec
from interop.adapter import Flat, HostJob, Like
from interop.adapter.staging import ValueJob, run_ufunc
from interop_pytensor._numpy import Evaluator, evaluator, placeholder


class _Symbol(np.lib.mixins.NDArrayOperatorsMixin):
    device = "cpu"

    def __init__(self, tracer: Tracer, slot: int, spec: Spec) -> None:
        self.tracer, self.slot, self.shape, self.dtype = tracer, slot, spec.shape, spec.dtype
        self.ndim, self.size = spec.ndim, math.prod(spec.shape)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Array:
        is_numpys = getattr(np, ufunc.__name__, None) is ufunc
        if not is_numpys or method != "__call__" or ufunc.nout > 1 or kwargs:
            self._refuse()
        return self.tracer.by_example(ufunc, args)

    def __array_function__(self, fn: Any, types: Any, args: Any, kwargs: Any) -> Array:
        if fn is not np.where or len(args) != 3:
            self._refuse()
        return self.tracer.by_example(fn, args)

    def astype(self, dtype: Any, copy: bool = True) -> Array:
        return self.tracer.by_example(operator.methodcaller("astype", dtype), [self])

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        self.tracer.is_refused = True  # The rule may catch the error, and carry on.
        raise TypeError("a traced array has no values")

    __array__ = __bool__ = __float__ = __int__ = __index__ = __getitem__ = __len__ = _refuse

    def __getattr__(self, name: str) -> NoReturn:
        if not name.startswith("_") and hasattr(np.ndarray, name):
            self._refuse()
        raise AttributeError(name)


class Tracer(Evaluator):
    """The engine of one trace."""

    def __init__(self) -> None:
        super().__init__()
        self.array_types.add(_Symbol)
        self.is_refused = False
        self._values: list[Any] = []
        """The constants, and None in the slots that a run fills."""
        self._steps: list[tuple[Callable[..., Any], list[int], int]] = []

    def trace(self, fn: Flat, inputs: Sequence[Array]) -> Flat | None:
        """`fn`, for arrays of the shapes and dtypes of `inputs`; None if it cannot be traced."""
        try:
            symbols = [_Symbol(self, self._slot(None), self.spec(x)) for x in inputs]
            outputs = list(map(self._slot, fn(symbols)))
        except Exception:  # If that is the rule's fault, applying it will show it.
            return None
        if self.is_refused:
            return None
        rest, steps = self._values[len(inputs) :], self._steps

        def run(arrays: list[Array]) -> list[Array]:
            values = [*arrays, *rest]
            read = values.__getitem__
            for step, slots, target in steps:
                values[target] = step(*map(read, slots))
            return list(map(read, outputs))

        return run

    def _slot(self, value: Any) -> int:
        if type(value) is _Symbol and value.tracer is self:
            return value.slot
        if type(value) is np.ndarray:
            value = value.copy()  # The rule may go on to edit it.
        elif not isinstance(value, int | float | complex | np.generic | None):
            raise TypeError(f"a trace cannot hold a {type(value).__name__}")
        self._values.append(value)
        return len(self._values) - 1

    def _record(self, step: Callable[..., Any], args: Sequence[Any], spec: Spec) -> _Symbol:
        slots = list(map(self._slot, args))
        self._steps.append((step, slots, target := self._slot(None)))
        return _Symbol(self, target, spec)

    def by_example(self, step: Callable[..., Any], args: Sequence[Any]) -> Array:
        """A step of NumPy's own, whose result on placeholders has the shape and dtype of any."""
        examples = [placeholder(self.spec(x)) if type(x) is _Symbol else x for x in args]
        with np.errstate(all="ignore"):
            return self._record(step, args, self.spec(step(*examples)))

    def project_cotangent(self, cotangent: Array, like: Like) -> Array | None:
        return self.by_example(lambda x: evaluator.project_cotangent(x, like), [cotangent])

    def run_host(self, job: HostJob, xs: list[Array]) -> list[Array]:
        if type(job) is not ValueJob:
            raise TypeError("only values are traced")
        specs, primitive = job.specs(list(map(self.spec, xs))), job.call.primitive
        ufunc, (args, kwargs) = primitive.ufunc, job.call.plan.arguments(xs)
        is_plain = not (kwargs or primitive.contract or primitive.out)
        # Where all dtypes are one, a job has nothing to add to a plain ufunc.
        if ufunc and ufunc.nout == 1 and is_plain and all(x.dtype == specs[0].dtype for x in xs):
            return [self._record(functools.partial(_ufunc, ufunc), args, specs[0])]
        results = self._record(functools.partial(_job, job), xs, Spec((), object))
        return [self._record(operator.getitem, [results, i], y) for i, y in enumerate(specs)]


def _ufunc(ufunc: np.ufunc, *args: Any) -> Array:
    return run_ufunc(ufunc, args, evaluator.threads)


def _job(job: HostJob, *xs: Array) -> list[Array]:
    return job.run(list(map(np.asarray, xs)), True)
