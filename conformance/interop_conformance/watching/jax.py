"""Watching JAX. Private API: the attributes of its tracers."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from interop import Array
from interop.tree import flatten, unflatten
from interop_conformance.watching.calls import Function, Operand
from interop_conformance.watching.keeping import Alarm
from interop_conformance.watching.patching import patched
from interop_conformance.watching.watcher import Listener, Run, Unreadable, Watcher, glue_function

_STAGED = (
    "it was called with no values, as under jit, scan or checkpoint: run it eagerly, with "
    "jax.disable_jit() or JAX_DISABLE_JIT=1, and outside any checkpoint or shard_map"
)


class JaxWatcher(Watcher):
    name = "jax"

    @contextmanager
    def hooks(self, listener: Listener) -> Iterator[None]:
        with (
            patched(jax.custom_vjp, "__call__", _seeing(listener, jax.custom_vjp.__call__)),
            patched(jax.custom_jvp, "__call__", _seeing(listener, jax.custom_jvp.__call__)),
        ):
            yield

    def glue(self, fn: Any) -> Function | None:
        rule = fn.jvp if isinstance(fn, jax.custom_jvp) else fn.bwd
        return glue_function(fn, self.name, [rule, fn.fun], jax.custom_vjp.__call__.__module__)

    def read(self, leaf: Any) -> Operand | None:
        if not isinstance(leaf, jax.Array):
            return None
        x, modes, batches = _opened(leaf)
        if isinstance(x, jax.core.Tracer):
            raise Unreadable(_STAGED)
        form = None
        if jnp.issubdtype(x.dtype, jax.dtypes.prng_key):
            with jax.core.eval_context():
                x, form = jax.random.key_data(x), jax.random.key_impl(x)
        value = np.asarray(x)
        if jnp.issubdtype(x.dtype, jnp.floating) and value.itemsize < 4:
            value = value.astype(np.float32)  # Half precision is too coarse to judge a rule in.
        if value.dtype.kind not in "biufc":
            return None
        for count, (_, axis) in enumerate(reversed(batches)):
            value = np.moveaxis(value, count + axis, count)
        return Operand(value, modes, form, tuple(level for level, _ in reversed(batches)))

    def follow(self, function: Function, run: Run, leaves: Sequence[Any], alarm: Alarm) -> Any:
        tracked = [i for i, x in enumerate(leaves) if _opened(x)[1]]
        if isinstance(function.fn, jax.custom_jvp):
            self._run_again(run, leaves, tracked, alarm)
            return run(None)
        taps = _Taps(self, alarm)
        # Last first, so that cotangents are added in the order in which they would have been.
        tapped = {i: taps.tap(leaves[i], is_input=True) for i in reversed(tracked)}
        ys, structure = flatten(run([tapped.get(i, x) for i, x in enumerate(leaves)]))
        return unflatten(structure, [taps.tap(y, False) if _opened(y)[1] else y for y in ys])

    def _run_again(self, run: Run, leaves: Sequence[Any], tracked: list[int], alarm: Alarm) -> None:
        """A `custom_jvp` is merged with the code around it, whose sums a tap would regroup.

        Its rule is pure, since JAX traces it, so it can be run once more to see what it gives.
        """
        with suppress(Exception):  # Then the call itself raises.
            constants = [jax.lax.stop_gradient(leaves[i]) for i in tracked]

            def function(*xs: Array) -> Any:
                given = dict(zip(tracked, xs))
                return run([given.get(i, x) for i, x in enumerate(leaves)])

            tangents = jax.jvp(function, constants, [jnp.ones_like(x) for x in constants])[1]
            self.judge(alarm, _opened(leaves[tracked[0]])[1][0], (), tangents)

    def quickened(self, fn: Callable[..., Any]) -> Callable[..., Any]:
        """Run eagerly, a function with a loop in it is compiled again at every call."""
        compiled: Any = jax.jit(lambda *xs: fn(*xs))

        def call(*xs: Array) -> Any:
            nonlocal compiled
            if compiled and not any(isinstance(x, jax.core.Tracer) for x in xs):
                with suppress(Exception):
                    return compiled(*xs)
                compiled = None
            return fn(*xs)

        return call

    def restore(self, x: Array, form: Any) -> Array:
        return x if form is None else jax.random.wrap_key_data(x, impl=form)

    def for_checker(self, y: Any) -> Any:
        return y.astype(np.float32) if isinstance(y, jax.Array) and y.dtype == jnp.bfloat16 else y


def _seeing(listener: Listener, original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def call(glue: Any, /, *args: Any, **kwargs: Any) -> Any:
        if function := watcher.glue(glue):
            return listener.see(function, functools.partial(original, glue), args, kwargs)
        return original(glue, *args, **kwargs)

    return call


def _opened(x: Any) -> tuple[Any, tuple[str, ...], list[tuple[int, int]]]:
    """What is under the tracers, the modes that track it, and each `vmap` with its axis."""
    modes, batches = set(), []
    while isinstance(x, jax.core.Tracer):
        tracer: Any = x
        if hasattr(tracer, "batch_dim"):
            if tracer.batch_dim is not None:
                batches.append((id(tracer._trace), tracer.batch_dim))
            x = tracer.val
        elif hasattr(tracer, "primal"):
            if type(tracer.tangent) is not ad.Zero:
                # A tangent that has no value is being set aside, to be transposed.
                modes.add(
                    "vjp" if isinstance(_opened(tracer.tangent)[0], jax.core.Tracer) else "jvp"
                )
            x = tracer.primal
        else:
            break
    return x, tuple(sorted(modes)), batches


class _Taps:
    """Identities on the inputs and outputs of one call, which see the derivatives pass."""

    def __init__(self, watcher: Watcher, alarm: Alarm) -> None:
        self.watcher, self.alarm = watcher, alarm
        self.given_finite = True

    def tap(self, x: Array, is_input: bool) -> Array:
        return _tap.bind(x, see=functools.partial(self._see, is_input))

    def _see(self, is_input: bool, mode: str, derivative: Array) -> None:
        is_finite = self.watcher.are_finite(derivative)
        if is_input == (mode == "jvp"):
            self.given_finite &= is_finite
        elif self.given_finite and not is_finite:
            self.alarm.sound(mode)


def _push(primals: Any, tangents: Any, *, see: Any) -> tuple[Array, Array]:
    see("jvp", tangents[0])
    return primals[0], _tap.bind(tangents[0], see=see)


def _pull(cotangent: Any, x: Any, *, see: Any) -> list[Any]:
    see("vjp", cotangent)
    return [cotangent]


_tap = Primitive("watch")
_tap.def_impl(lambda x, *, see: x)
_tap.def_abstract_eval(lambda x, *, see: x)
mlir.register_lowering(_tap, lambda context, x, *, see: [x])
batching.primitive_batchers[_tap] = lambda xs, axes, *, see: (_tap.bind(*xs, see=see), axes[0])
ad.primitive_jvps[_tap] = _push
ad.primitive_transposes[_tap] = _pull

watcher = JaxWatcher()
