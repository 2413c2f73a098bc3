"""The FINUFFT example, against the sums that it approximates."""

import numpy as np
import pytest

from engines import COMPILING, assert_close, derivative, each, grad, to_numpy

finufft = pytest.importorskip("finufft")
from nufft import nufft1, nufft2  # noqa: E402

RNG = np.random.default_rng(0)
SHAPE = (4, 3)
POINTS = RNG.uniform(-3, 3, (2, 5))


def complex_normal(*shape):
    return RNG.normal(size=shape) + 1j * RNG.normal(size=shape)


STRENGTHS, MODES = complex_normal(3, 5), complex_normal(3, *SHAPE)


def waves(xp, points, shape, sign):
    """exp(sign i k . x), with a row for each point and a column for each mode."""
    k = np.stack(np.meshgrid(*[np.arange(n) - n // 2 for n in shape], indexing="ij"))
    k = k.reshape(len(shape), -1).astype(float)
    return xp.exp(sign * 1j * (points.T @ (xp.asarray(k) if xp.__name__ == "torch" else k)))


def direct1(xp, points, strengths, shape=SHAPE, sign=1):
    modes = (strengths + 0j) @ waves(xp, points, shape, sign)
    return modes.reshape((*strengths.shape[:-1], *shape))


def direct2(xp, points, modes):
    return modes.reshape((*modes.shape[:-2], -1)) @ waves(xp, points, SHAPE, -1).T


TYPES = {
    "type 1": (
        lambda points, strengths: nufft1(points, strengths, shape=SHAPE),
        direct1,
        STRENGTHS,
    ),
    "type 2": (nufft2, direct2, MODES),
}
each_type = pytest.mark.parametrize(("transform", "direct", "data"), TYPES.values(), ids=TYPES)


def loss(xp, transform):
    return lambda args: xp.real(transform(*args) ** 2 * (1 + 2j))


@pytest.mark.parametrize("shape", [(7,), (1, 4), (3, 4, 2)], ids=str)
@pytest.mark.parametrize("sign", [1, -1])
def test_the_types_are_each_others_adjoints(shape, sign):
    points, modes = RNG.uniform(-9, 9, (len(shape), 5)), complex_normal(3, *shape)
    forward = nufft1(points, STRENGTHS, shape=shape, sign=sign)
    assert_close(forward, direct1(np, points, STRENGTHS, shape, sign))
    assert_close(np.vdot(modes, forward), np.vdot(nufft2(points, modes, sign=-sign), STRENGTHS))


@each()
@each_type
@pytest.mark.parametrize(
    "way", ["reverse", "forward", pytest.param("second", marks=pytest.mark.slow)]
)
@pytest.mark.slow
def test_derivatives_in_points_and_data_equal_the_direct_sums(engine, transform, direct, data, way):
    def differentiate(function):
        f, args = loss(engine.np, function), engine.array((POINTS, data))
        if way == "second":
            return grad(engine, lambda args: grad(engine, f)(args)[0] ** 2)(args)
        return (grad if way == "reverse" else derivative)(engine, f)(args)

    expected = differentiate(lambda *args: direct(engine.np, *args))
    assert_close(differentiate(transform), expected, rtol=1e-9)


@each(COMPILING)
@each_type
def test_a_mapped_batch_is_one_call_each_way(engine, transform, direct, data, spy):
    calls = spy(finufft.Plan, "execute", lambda plan, rows: (plan.type, len(rows)))
    points, rows = engine.array((POINTS, data))

    def gradient(function):
        return engine.vmap(grad(engine, lambda row: loss(engine.np, function)((points, row))))(rows)

    assert_close(gradient(transform), gradient(lambda *args: direct(engine.np, *args)), rtol=1e-9)
    assert calls == ([(1, 3), (2, 3)] if direct is direct1 else [(2, 3), (1, 3)])


@each(COMPILING)
def test_mapped_points_give_a_transform_each(engine):
    points = np.stack([POINTS, POINTS / 2])
    mapped = engine.vmap(nufft2, (0, None))(*engine.array((points, MODES)))
    assert_close(mapped, np.stack([direct2(np, p, MODES) for p in points]))


@each()
def test_fixed_points_cost_no_transform(engine, spy):
    calls = spy(finufft.Plan, "execute", lambda plan, rows: plan.type)
    grad(engine, lambda strengths: nufft1(POINTS, strengths, shape=SHAPE))(engine.array(STRENGTHS))
    assert calls == [1, 2]


@pytest.mark.slow
@each(COMPILING)
def test_compiled_code_knows_the_shape_and_follows_a_change_of_size(engine):
    def there_and_back(args):
        return abs(nufft2(args[0], nufft1(*args, shape=SHAPE)))

    def compiled(args):
        if engine.name == "jax":
            return function(args)
        # Not `engines.grad`: it retains the graph, which torch refuses with dynamic shapes.
        args = [arg.clone().requires_grad_() for arg in args]
        return engine.torch.autograd.grad(function(args).sum(), args)

    function = (engine.compiled_grad if engine.name == "jax" else engine.compile)(there_and_back)
    for count in (5, 4, 3):
        args = engine.array((POINTS[:, :count], STRENGTHS[:, :count]))
        assert_close(compiled(args), grad(engine, there_and_back)(args))


@each()
@pytest.mark.slow
def test_single_precision_and_real_strengths(engine):
    gradient = grad(engine, loss(engine.np, TYPES["type 1"][0]))
    args = POINTS, STRENGTHS.real
    single = to_numpy(gradient(engine.array(tuple(a.astype(np.float32) for a in args))))
    assert [g.dtype for g in single] == [np.float32] * 2
    assert_close(single, gradient(engine.array(args)), rtol=1e-5)


@each()
def test_no_points(engine):
    args = engine.array((POINTS[:, :0], MODES))
    assert_close(grad(engine, lambda args: nufft2(*args))(args)[1], 0 * MODES)


@each()
def test_bad_points_are_refused(engine):
    with pytest.raises(ValueError, match="finite points"):
        nufft2(*engine.array((POINTS * np.nan, MODES)))
    with pytest.raises(ValueError, match=r"the shape \(2, 5\)"):
        nufft1(*engine.array((POINTS.T, STRENGTHS)), shape=SHAPE)
