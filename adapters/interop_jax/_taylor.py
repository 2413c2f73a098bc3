"""Taylor mode, for `jax.experimental.jet`.

A rule gives one derivative, so the series comes from forward mode, nested. The cost therefore
doubles with each order, where that of JAX's own operations grows as its square.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp

from interop import Array
from interop_jax._internals import JET_TERMS_ARE_COEFFICIENTS

Series = Sequence[Sequence[Array]]
"""For each array, its terms from the first order up."""


def taylor_series(
    fn: Callable[..., list[Array]], xs: list[Array], series: Series
) -> tuple[list[Array], Series]:
    """`fn(*xs)` and its series, given that of `xs`."""
    order = len(series[0])
    scales = [math.factorial(n) if JET_TERMS_ARE_COEFFICIENTS else 1 for n in range(1, order + 1)]
    moving = [index for index, x in enumerate(xs) if jnp.issubdtype(x.dtype, jnp.inexact)]
    curve = [[xs[index] for index in moving]]
    for n, scale in enumerate(scales):
        curve.append([jnp.asarray(series[i][n] * scale, xs[i].dtype) for i in moving])

    def derivatives(curve: list[list[Array]]) -> list[list[Array]]:
        """Those of `fn` along a curve, from order 0 up, given as many of the curve's."""
        if len(curve) == 1:
            given = dict(zip(moving, curve[0]))
            return [fn(*[given.get(index, x) for index, x in enumerate(xs)])]
        lower, slopes = jax.jvp(derivatives, [curve[:-1]], [curve[1:]])
        return [*lower, slopes[-1]]

    ys, *higher = derivatives(curve)
    results = []
    for y, *terms in zip(ys, *higher):
        if jnp.issubdtype(y.dtype, jnp.inexact):
            results.append([term / scale for term, scale in zip(terms, scales)])
        else:
            results.append([jnp.zeros_like(y)] * order)
    return ys, results
