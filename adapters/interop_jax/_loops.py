"""`while_loop`, compiled for one call and then freed."""

from __future__ import annotations

import functools
from collections.abc import Callable

import jax

from interop import Array
from interop.adapter import Flat
from interop_jax._internals import eval_jaxpr, vary


def while_loop(cond: Callable[[list[Array]], Array], body: Flat, xs: list[Array]) -> list[Array]:
    if jax.sharding.get_abstract_mesh().manual_axes:
        # The state must also vary over the mesh axes of whatever the loop has captured.
        turn = jax.make_jaxpr(lambda state: (cond(state), body(state)))(vary(xs, xs))
        xs = vary(xs, [*xs, *turn.out_avals])

    def loop(start: list[Array]) -> list[Array]:
        return jax.lax.while_loop(cond, lambda state: vary(body(state), state), start)

    # Run eagerly, JAX's own loop would leave megabytes of machine code in a cache of thousands,
    # under a key that never comes again. The code of a jitted function goes when the function does.
    # Captured arrays are its arguments, since constants would be copied into the code.
    traced = jax.make_jaxpr(loop)(xs)
    run = jax.jit(functools.partial(eval_jaxpr, traced.jaxpr), inline=True)
    return list(run(traced.consts, *xs))
