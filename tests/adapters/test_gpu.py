"""On a CUDA device: array rules stay there, and host rules move data there and back."""

import contextlib

import numpy as np
import pytest

import interop
import kinds
from engines import COMPILING, assert_close, derivative, each, grad

pytestmark = pytest.mark.gpu
X = np.linspace(0, 1, 8)


class Gpu:
    def __init__(self, engine):
        self.engine, self.is_torch = engine, engine.name == "torch"
        if not (
            engine.torch.cuda.is_available()
            if self.is_torch
            else engine.jax.default_backend() == "gpu"
        ):
            pytest.skip(f"{engine.name} has no GPU here")

    def array(self, x):
        return self.engine.array(x).cuda() if self.is_torch else self.engine.array(x)

    def holds(self, x):
        return x.is_cuda if self.is_torch else x.device.platform == "gpu"

    @contextlib.contextmanager
    def no_copy_to_host(self):
        if not self.is_torch:
            with self.engine.jax.transfer_guard_device_to_host("disallow_explicit"):
                yield
            return
        self.engine.torch.cuda.set_sync_debug_mode("error")
        try:
            yield
        finally:
            self.engine.torch.cuda.set_sync_debug_mode("default")


@pytest.fixture
def gpu(engine):
    return Gpu(engine)


@each(COMPILING)
@pytest.mark.parametrize("kind", kinds.KINDS)
@pytest.mark.parametrize("w", [1.0, 1 + 0j], ids=["real", "complex"])
def test_each_kind_of_rule(engine, gpu, kind, w):
    primitive, x = kinds.KINDS[kind], gpu.array(X)
    f = lambda x: primitive(x, w).real  # noqa: E731
    first, second = np.exp(X) * (np.sin(X) + np.cos(X)), 2 * np.exp(X) * np.cos(X)
    ways = [(grad(engine, f), first), (derivative(engine, f), first)]
    ways.append((engine.vmap(grad(engine, f)), first))
    if kind != "host_only":
        ways += [(mode(engine, grad(engine, f)), second) for mode in (grad, derivative)]
    for way, expected in ways:
        with contextlib.nullcontext() if primitive.host else gpu.no_copy_to_host():
            result = way(x)
        assert gpu.holds(result)
        assert_close(result, expected)
    result = engine.compiled_grad(f)(x)
    assert gpu.holds(result)
    assert_close(result, first)


@each(COMPILING)
def test_numpy_constants_join_the_device(engine, gpu):
    for f in (kinds.rrule, kinds.host_only):
        for gradient in (
            grad(engine, lambda x, f=f: f(x, X)),
            engine.compiled_grad(lambda x, f=f: f(x, X)),
        ):
            result = gradient(gpu.array(X))
            assert gpu.holds(result)
            assert_close(result, np.exp(X) * (np.sin(X * X) + X * np.cos(X * X)))


@each(COMPILING)
def test_compiled_code_reuses_a_host_closure(engine, gpu):
    runs = []
    sin = interop.primitive(lambda x: np.sin(x), host=True, elementwise=True)
    sin.rrule(lambda x: runs.append(1) or (np.sin(x), lambda dy: dy * np.cos(x)))
    f = lambda x: sin(2 * x) ** 2  # noqa: E731
    if gpu.is_torch:
        engine.torch.compiler.reset()
        gradient = grad(engine, engine.torch.compile(f, fullgraph=True))
    else:
        gradient = engine.compiled_grad(f)
    for scale in (1, 2):
        assert_close(gradient(gpu.array(scale * X)), 2 * np.sin(4 * scale * X))
    assert len(runs) == 2


@each([name for name in COMPILING if name == "torch"])
def test_autocast_on_the_device(engine, gpu):
    torch = engine.torch
    matmul = interop.primitive(lambda x, w: (x @ w).detach())
    matmul.rrule(lambda x, w: (matmul(x, w), lambda dy: (dy @ w.mT, x.mT @ dy)))
    x, w = (torch.rand(8, 8, device="cuda", requires_grad=True) for _ in range(2))
    with torch.autocast("cuda"):
        ys = matmul(x, w), x @ w
    ours, native = (torch.autograd.grad(y.float().square().sum(), (x, w)) for y in ys)
    torch.testing.assert_close(ours, native, rtol=2e-3, atol=0)
