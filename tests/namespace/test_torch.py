"""What is particular to torch: symbolic sizes, half precision, and the private API in use."""

import numpy as np
import pytest

from namespace.cases import CASES
from namespace.engines import differentiated, load

torch = pytest.importorskip("torch")

from interop_torch import _namespace as xp  # noqa: E402
from interop_torch._namespace import _transforms  # noqa: E402


def uses_its_size(x):
    n = x.shape[0]
    return [
        xp.eye(n) * xp.arange(n) * xp.linspace(0, 1, n) * xp.full(x.shape, 0.1) * x,
        x / xp.sqrt(n) + xp.asarray(n, dtype=x.dtype) + xp.divide(x, n) + xp.pow(x, n),
        xp.take(x, xp.argsort(x[0]), axis=1) + xp.take_along_axis(x, xp.argsort(x)),
        xp.cumulative_sum(x, axis=0, include_initial=True),
        xp.vecdot(x, x) + xp.linalg.solve(x, x[0]) + xp.linalg.eigvalsh(x),
        xp.asarray(np.arange(3.0)) * xp.asarray([0.1, 0.2, 0.3]) * x[0, 0],
    ]


@pytest.mark.slow
def test_one_compiled_graph_serves_every_size():
    torch.compiler.reset()
    opaque = torch.compiler.allow_in_graph(uses_its_size)
    compiled = torch.compile(lambda x: opaque(x), backend="aot_eager", dynamic=True, fullgraph=True)
    for n, stance in (5, "default"), (7, "fail_on_recompile"):
        x = torch.tensor(np.random.default_rng(n).normal(size=(n, n)), requires_grad=True)
        with torch.compiler.set_stance(stance):
            torch.testing.assert_close(compiled(x), uses_its_size(x))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_half_precision_is_kept(dtype):
    for case in CASES:
        if not (
            case.is_complex or any(word in case.source for word in ("linalg", "fft", "1j", "5j"))
        ):
            results = case.function(xp)(*[torch.tensor(x).to(dtype) for x in case.draw()])
            assert {y.dtype for y in results if y.is_floating_point()} <= {dtype}, case


def test_scalars_follow_the_tensors_device():
    x = torch.ones(3, device="meta")
    results = [
        xp.where(x > 0, 0.1, 0.2),
        xp.where(True, x, 0),
        xp.stack([xp.log(2), x[0]]),
        xp.asarray([1.0, x[0]]),
        xp.maximum(x, np.zeros(3)),
        xp.take(x, [0, 1]),
    ]
    assert {y.device.type for y in results} == {"meta"}


def test_an_indefinite_matrix_has_a_nan_cholesky_factor_and_spares_the_batch():
    factors = xp.linalg.cholesky(torch.tensor([[[4.0]], [[-4.0]]]))
    torch.testing.assert_close(factors, torch.tensor([[[2.0]], [[torch.nan]]]), equal_nan=True)


def test_one_complex_number_in_nested_forward_mode():
    def f(s):
        z = (1 + 2j) * s * s * s
        return xp.real(z + z * z) + xp.imag(z + z * z)

    third = differentiated(load("torch"), f, "fff")(torch.tensor(1.0, dtype=torch.float64))
    assert third == 6 * (1 + 2) + 120 * (-3 + 4)


def test_the_private_switches_still_report_the_running_transform():
    seen = []

    def look(x):
        seen.append((_transforms.forward_mode(), _transforms.functional()))
        return x

    x = look(torch.ones(()))
    torch.func.grad(look)(x)
    torch.func.jvp(look, (x,), (x,))
    with torch.autograd.forward_ad.dual_level():
        look(x)
    assert seen == [(False, False), (False, True), (True, True), (True, False)]


def test_plain_backward_of_a_singular_determinant():
    a = torch.tensor([[1.0, 2], [2, 4]], requires_grad=True)
    xp.linalg.det(a).backward()
    assert a.grad.tolist() == [[4, -2], [-2, 1]]


def test_a_long_norm_keeps_its_digits():
    assert abs(xp.linalg.vector_norm(torch.full((10**6,), 0.1), ord=1) - 1e5) < 0.1
