"""On a CUDA device, an eager call's arrays stay there."""

import numpy as np
import pytest

import interop
from engines import assert_close, each_mode, load

torch, jax = pytest.importorskip("torch"), pytest.importorskip("jax")

pytestmark = pytest.mark.gpu
X = np.linspace(0, 1, 8)


@pytest.fixture(autouse=True)
def _both_have_a_gpu():
    if not (torch.cuda.is_available() and jax.default_backend() == "gpu"):
        pytest.skip("torch and JAX do not both have a GPU here")


@each_mode
def test_jax_in_torch(mode):
    f = interop.foreign(jax.numpy.sin, "jax")
    with jax.transfer_guard_device_to_host("disallow_explicit"):
        slope = mode(load("torch"), f)(torch.tensor(X, device="cuda"))
    assert slope.is_cuda
    assert_close(slope, np.cos(X))


@each_mode
def test_torch_in_jax(mode):
    devices, x = [], jax.numpy.asarray(X)
    f = interop.foreign(lambda x: devices.append(x.device.type) or x.sin(), "torch")
    with jax.transfer_guard_device_to_host("disallow_explicit"):
        slope = mode(load("jax"), f)(x)
    assert (devices, slope.device.platform) == (["cuda"], "gpu")
    assert_close(slope, np.cos(X))


def test_autograd_in_torch():
    import autograd.numpy

    x = torch.tensor(X, device="cuda", requires_grad=True)
    y = interop.foreign(autograd.numpy.sin, "autograd")(x)
    y.sum().backward()
    assert y.is_cuda
    assert_close(x.grad, np.cos(X))
