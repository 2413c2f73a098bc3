"""Tracing an elementwise function to a jaxpr, and running that on arrays of another shape."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from interop import Array
from interop.adapter import tracing
from interop_jax._apply import RuleOp, apply
from interop_jax._internals import Literal, run_equation
from interop_jax._op import as_array

Shape = tuple[int, ...]

_POINTWISE = {
    *("abs", "acos", "acosh", "add", "add_any", "and", "asin", "asinh", "atan", "atan2", "atanh"),
    *("bessel_i0e", "bessel_i1e", "cbrt", "ceil", "clamp", "complex", "conj", "copy", "cos"),
    *("convert_element_type", "cosh", "digamma", "div", "eq", "erf", "erf_inv", "erfc", "exp"),
    *("exp2", "expm1", "floor", "ge", "gt", "igamma", "igamma_grad_a", "igammac", "imag", "le"),
    *("integer_pow", "is_finite", "lgamma", "log", "log1p", "logistic", "lt", "max", "min", "mul"),
    *("ne", "neg", "nextafter", "not", "one_minus_square", "or", "polygamma", "pow", "pvary"),
    *("real", "rem", "round", "rsqrt", "select_n", "shift_left", "shift_right_arithmetic", "sign"),
    *("shift_right_logical", "sin", "sinh", "sqrt", "square", "stop_gradient", "sub", "tan"),
    *("tanh", "xor", "zeta", "bitcast_convert_type"),
}


def trace(fn: Callable[..., Array], xs: list[Array]) -> tracing.Trace:
    if jax.sharding.get_abstract_mesh().explicit_axes:
        raise tracing.NotElementwiseError("a piece of an array would need a sharding of its own")
    # A new function, since JAX would otherwise reuse an old trace of one that it has seen.
    closed, result = jax.make_jaxpr(lambda *values: fn(*values), return_shape=True)(*xs)
    jaxpr, whole = closed.jaxpr, xs[0].shape
    if result.shape != whole:
        raise tracing.NotElementwiseError("the result has another shape")
    # What does not come of the arguments is computed now, unless it only fills the whole shape.
    known, equations = dict(zip(jaxpr.constvars, closed.consts)), []
    for equation in jaxpr.eqns:
        fills = equation.primitive.name == "broadcast_in_dim" and equation.params["shape"] == whole
        if not fills and all(type(v) is Literal or v in known for v in equation.invars):
            ys = run_equation(equation, _read(equation.invars, known))
            known.update(zip(equation.outvars, ys))
        else:
            equations.append(equation)
    used = {v for e in equations for v in e.invars if type(v) is not Literal} | {*jaxpr.outvars}
    known = {v: as_array(value) for v, value in known.items() if v in used}
    inputs, arrays = [*jaxpr.invars, *known], [*xs, *known.values()]
    if jnp.broadcast_shapes(*(array.shape for array in arrays)) != whole:
        raise tracing.NotElementwiseError("an array does not broadcast to the argument")

    def run(*pieces: Array) -> Array:
        shape = pieces[0].shape
        values = {v: _spread(piece, v.aval, shape) for v, piece in zip(inputs, pieces)}
        return _run(equations, values, jaxpr.outvars, whole, shape)[0]

    # The equations are checked as they run, and a custom derivative's as it does.
    jax.eval_shape(lambda *values: jax.vjp(run, *values)[0], *arrays)
    return tracing.Trace(run, arrays, len(equations))


def _run(
    equations: Sequence[Any],
    values: dict[Any, Array],
    results: Sequence[Any],
    whole: Shape,
    shape: Shape,
) -> list[Array]:
    """Equations that were traced for the shape `whole`, on scalars and arrays of `shape`."""
    for equation in equations:
        name, params = equation.primitive.name, equation.params
        xs, avals = _read(equation.invars, values), [v.aval for v in equation.outvars]
        if any(jnp.broadcast_shapes(aval.shape, whole) != whole for aval in avals):
            raise tracing.NotElementwiseError(f"{name} gives a result of another shape")
        if name in _POINTWISE:
            ys = run_equation(equation, xs)
        elif name == "broadcast_in_dim" and _adds_leading_axes(params):
            ys = [_spread(xs[0], avals[0], shape)]
        elif name == "jit":
            ys = _call(params["jaxpr"], xs, whole, shape)
        elif name == "custom_jvp_call":
            ys = _with_custom_jvp(equation, whole, shape)(*xs)
        elif type(op := params.get("op")) is RuleOp and tracing.is_elementwise(op.call.primitive):
            ys = apply(op.call, list(map(as_array, xs)))
        else:
            raise tracing.NotElementwiseError(f"{name} is not known to be elementwise")
        values.update(zip(equation.outvars, ys))
    return _read(results, values)


def _call(closed: Any, xs: Sequence[Array], whole: Shape, shape: Shape) -> list[Array]:
    jaxpr = closed.jaxpr
    if any(v.aval.shape for v in jaxpr.constvars):
        raise tracing.NotElementwiseError("an inner function holds an array, which cannot be cut")
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*closed.consts, *xs]))
    return _run(jaxpr.eqns, values, jaxpr.outvars, whole, shape)


def _with_custom_jvp(equation: Any, whole: Shape, shape: Shape) -> Callable[..., list[Array]]:
    """The equation's function and its rule, each of which was written for the shape `whole`."""
    avals = [v.aval for v in equation.invars]

    @jax.custom_jvp
    def function(*xs: Array) -> list[Array]:
        return _call(equation.params["call_jaxpr"], xs, whole, shape)

    def pushed(xs: Any, tangents: Any) -> Any:
        return jax.jvp(lambda *values: run_equation(equation, values), xs, tangents)

    @function.defjvp
    def _(xs: Sequence[Array], tangents: Sequence[Array]) -> tuple[list[Array], list[Array]]:
        rule = jax.make_jaxpr(pushed)(avals, [aval.to_tangent_aval() for aval in avals])
        results = _call(rule, [*xs, *tangents], whole, shape)
        return results[: len(equation.outvars)], results[len(equation.outvars) :]

    return function


def _adds_leading_axes(params: dict[str, Any]) -> bool:
    kept, rank = params["broadcast_dimensions"], len(params["shape"])
    return tuple(kept) == tuple(range(rank - len(kept), rank))


def _spread(x: Array, aval: Any, shape: Shape) -> Array:
    """`x` as a value of the type `aval`, in a program where all that is no scalar has `shape`."""
    return jnp.broadcast_to(x, shape) if aval.shape else x


def _read(variables: Sequence[Any], values: dict[Any, Array]) -> list[Array]:
    return [v.val if type(v) is Literal else values[v] for v in variables]
