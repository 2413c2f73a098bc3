"""The sphericart example: which kernels run, and derivatives against written-out harmonics."""

import numpy as np
import pytest

import interop
from engines import COMPILING, assert_close, derivative, each, grad

sphericart = pytest.importorskip("sphericart")
from harmonics import harmonics  # noqa: E402

RNG = np.random.default_rng(0)
XYZ, WEIGHTS = RNG.normal(size=(4, 3)), RNG.normal(size=9)


def ours(xyz):
    return harmonics(xyz, l_max=2)


def written_out(xyz):
    xp = interop.namespace(xyz)
    x, y, z = (xyz[..., axis] / xp.sum(xyz**2, axis=-1) ** 0.5 for axis in range(3))
    terms = [1 + 0 * x, y, z, x, x * y, y * z, 3 * z * z - 1, x * z, x * x - y * y]
    norms = [1, 3, 3, 3, 15, 15, 5 / 4, 15, 15 / 4]
    return xp.stack([(n / 4 / np.pi) ** 0.5 * term for n, term in zip(norms, terms)], axis=-1)


def energy(engine, function):
    weights = engine.array(WEIGHTS)
    return lambda xyz: (function(xyz) @ weights) ** 2


@pytest.fixture
def kernels(spy):
    """The kernels that ran, as (order of derivative, number of points)."""
    for order, name in enumerate(["compute", "compute_with_gradients", "compute_with_hessians"]):
        calls = spy(sphericart.SphericalHarmonics, name, lambda _, xyz, n=order: (n, len(xyz)))
    return calls


@each()
def test_a_value_runs_only_the_value_kernel(engine, kernels):
    assert_close(ours(engine.array(XYZ)), written_out(XYZ))
    assert kernels == [(0, 4)]


def assert_one_gradient_kernel(engine, kernels, transform):
    xyz = engine.array(XYZ)
    assert_close(transform(energy(engine, ours))(xyz), transform(energy(engine, written_out))(xyz))
    assert kernels == [(1, 4)]


@each()
@pytest.mark.parametrize("mode", [grad, derivative])
def test_first_order_is_one_kernel_call(engine, kernels, mode):
    assert_one_gradient_kernel(engine, kernels, lambda f: mode(engine, f))


@each(COMPILING)
def test_a_mapped_gradient_is_one_kernel_call(engine, kernels):
    assert_one_gradient_kernel(engine, kernels, lambda f: engine.vmap(grad(engine, f)))


@pytest.mark.slow
@each(COMPILING)
def test_a_compiled_gradient_is_one_kernel_call(engine, kernels):
    xyz = engine.array(XYZ)
    expected = grad(engine, energy(engine, written_out))(xyz)
    assert_close(engine.compiled_grad(energy(engine, ours))(xyz), expected)
    assert kernels == [(1, 4)]


@each()
@pytest.mark.parametrize("learn_positions", [False, True])
def test_training_on_forces_runs_the_hessian_only_for_positions(engine, kernels, learn_positions):
    def gradient(function):
        def misfit(learned):
            weights, xyz = learned if learn_positions else (learned, engine.array(XYZ))
            return grad(engine, lambda xyz: function(xyz) @ weights)(xyz) ** 2

        return grad(engine, misfit)(engine.array((WEIGHTS, XYZ) if learn_positions else WEIGHTS))

    assert_close(gradient(ours), gradient(written_out))
    orders = [order for order, _ in kernels]
    # When torch runs the first backward pass, it cannot know that a second will need the Hessian.
    second_order = [1, 2] if engine.name == "torch" else [2]
    assert orders == (second_order if learn_positions else [1])


@each()
def test_third_order_says_what_is_missing(engine):
    third = grad(engine, grad(engine, grad(engine, energy(engine, ours))))
    with pytest.raises(interop.NoDerivativeError, match="no kernel for third derivatives"):
        third(engine.array(XYZ))


@each()
@pytest.mark.parametrize(
    "xyz", [XYZ[0], XYZ[:0], XYZ.reshape(2, 2, 3)], ids=["one", "none", "grid"]
)
@pytest.mark.slow
def test_any_leading_axes(engine, xyz):
    gradients = [grad(engine, energy(engine, f))(engine.array(xyz)) for f in (ours, written_out)]
    assert_close(*gradients)


@each()
def test_points_of_two_coordinates_are_refused(engine):
    with pytest.raises(interop.RuleError, match=r"'xyz' of harmonics .* last axes to be \(3\)"):
        ours(engine.array(XYZ[:3, :2]))
