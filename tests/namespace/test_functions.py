"""Every function on every engine, against NumPy's values and their numerical derivatives."""

import itertools

import array_api_compat.numpy as reference
import numpy as np
import pytest

from engines import to_numpy
from namespace.cases import CASES, COMPILED
from namespace.engines import Probe, assert_same, differentiated, load

every_case = pytest.mark.parametrize("case", CASES, ids=str)
compiled_cases = pytest.mark.parametrize("case", COMPILED, ids=str)


def modes_to_order(order):
    return ["".join(m) for n in range(1, order + 1) for m in itertools.product("fr", repeat=n)]


def single(x):
    return x.astype(np.complex64 if x.dtype.kind == "c" else np.float32)


def batch_of(case):
    """Three draws stacked for vmap, and NumPy's results for each."""
    draws = [case.draw(seed) for seed in range(3)]
    results = [case.function(reference)(*draw) for draw in draws]
    return [np.stack(x) for x in zip(*draws)], [np.stack(y) for y in zip(*results)]


@every_case
def test_autograd_values_do_not_depend_on_tracking(case):
    engine, probe = load("autograd"), Probe(case)
    from autograd import make_vjp
    from autograd.tracer import getval

    def check(args):
        assert_same([getval(y) for y in case.function(engine.xp)(*args)], probe.values)
        return args

    check(probe.point)
    make_vjp(check)(probe.point)


@pytest.mark.slow
@every_case
def test_autograd_derivatives_to_third_order(case):
    engine, probe = load("autograd"), Probe(case)
    f = probe.along_line(engine.xp)
    probe.assert_derivatives(
        {m: differentiated(engine, f, m)(np.array(0.0)) for m in modes_to_order(3)}
    )


@every_case
def test_autograd_each_argument_alone_in_single_precision(case):
    """Tangents have their value's shape and dtype, and agree with those in double precision."""
    engine, probe = load("autograd"), Probe(case)
    from autograd import make_jvp, make_vjp
    from autograd.builtins import list as tracked_list

    def both_modes(index, cast):
        args = [cast(x) for x in probe.point]

        def inexact(x):
            results = case.function(engine.xp)(*args[:index], x, *args[index + 1 :])
            return tracked_list([y for y in [*results, x] if y.dtype.kind in "fc"])

        values, tangents = make_jvp(inexact)(args[index])(cast(probe.direction[index]))
        cotangent = make_vjp(inexact)(args[index])[0](values)
        for value, tangent in zip([*values, args[index]], [*tangents, cotangent]):
            assert (tangent.shape, tangent.dtype) == (value.shape, value.dtype)
        forward = sum(np.sum(y * t).real for y, t in zip(values, tangents))
        assert np.sum(cotangent * probe.direction[index]).real == pytest.approx(forward, 1e-3, 1e-4)
        return [*tangents, cotangent]

    for index in range(len(probe.point)):
        assert_same(both_modes(index, single), map(single, both_modes(index, np.array)), 2e-3)


@pytest.mark.slow
@compiled_cases
def test_jax_values_derivatives_and_vmap_under_jit(case):
    engine, probe = load("jax"), Probe(case)
    import jax

    function, f = case.function(engine.xp), probe.along_line(engine.xp)
    batch, expected = batch_of(case)

    def everything(s, batch):
        modes = "f", "r", "ff", "fr", "rf", "rr"
        return jax.vmap(function)(*batch), {m: differentiated(engine, f, m)(s) for m in modes}

    values, derivatives = engine.staged(everything)(0.0, batch)
    assert_same(values, expected)
    probe.assert_derivatives(derivatives)
    for y in jax.eval_shape(function, *map(single, probe.point)):
        assert y.dtype not in (np.float64, np.complex128)


@every_case
def test_torch_values_on_cpu_and_meta(case):
    engine, probe = load("torch"), Probe(case)
    function = case.function(engine.xp)
    assert_same(function(*map(engine.array, probe.point)), probe.values)
    singles = [engine.array(single(x)) for x in probe.point]
    values = function(*singles)
    assert not {to_numpy(y).dtype.name for y in values} & {"float64", "complex128"}
    for meta, y in zip(function(*[x.to("meta") for x in singles]), values, strict=True):
        assert (meta.device.type, meta.shape, meta.dtype) == ("meta", y.shape, y.dtype)


@pytest.mark.slow
@every_case
def test_torch_derivatives(case):
    engine, probe = load("torch"), Probe(case)
    import torch
    from torch.autograd import forward_ad

    f, zero = probe.along_line(engine.xp, engine.array), engine.array(np.array(0.0))
    modes = [*modes_to_order(2), "fff", "rrr", "rfr"]
    probe.assert_derivatives({m: differentiated(engine, f, m)(zero) for m in modes})
    with forward_ad.dual_level():
        dual = f(forward_ad.make_dual(zero, torch.ones_like(zero)))
        probe.assert_derivatives({"f": forward_ad.unpack_dual(dual).tangent})


@pytest.mark.slow
@pytest.mark.filterwarnings("error:There is a performance drop")
@every_case
def test_torch_vmap(case):
    engine, probe = load("torch"), Probe(case)
    from torch.func import vmap

    batch, expected = batch_of(case)
    assert_same(vmap(case.function(engine.xp))(*map(engine.array, batch)), expected)
    f, zeros = probe.along_line(engine.xp, engine.array), engine.array(np.zeros(3))
    probe.assert_derivatives(
        {m: vmap(differentiated(engine, f, m))(zeros)[1] for m in ("f", "r", "rf")}
    )
    # Here the tangents are mapped and the point is not, as in jacfwd.
    tangents = vmap(lambda t: engine.jvp(f, zeros[0], t)[1])(zeros + 1)
    probe.assert_derivatives({"f": tangents[1]})


@pytest.mark.slow
@compiled_cases
def test_torch_compile_with_dynamic_shapes(case):
    engine, probe = load("torch"), Probe(case)
    import torch

    torch.compiler.reset()
    opaque = torch.compiler.allow_in_graph(case.function(engine.xp))
    compiled = torch.compile(
        lambda *args: opaque(*args), backend="aot_eager", fullgraph=True, dynamic=True
    )
    args = [engine.array(x).requires_grad_() for x in probe.point]
    values = compiled(*args)
    assert_same(values, probe.values)
    loss = probe.loss(engine.xp, engine.array, compiled)
    gradients = torch.autograd.grad(loss(*args), args)
    slope = sum(np.vdot(to_numpy(g), t).real for g, t in zip(gradients, probe.direction))
    probe.assert_derivatives({"r": slope})
