"""Hand-written glue of each engine, with nothing of interop in it."""

import numpy as np
import pytest

from conformance.subjects import X, one, statuses
from interop_conformance import UsageError, check, glue


def torch_sine(factor, once=False):
    torch = pytest.importorskip("torch")

    def backward(ctx, dy):
        return factor * dy * torch.cos(ctx.saved_tensors[0]), None

    class Sine(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, shift):
            ctx.save_for_backward(x)
            return torch.sin(x) + shift

    Sine.backward = staticmethod(
        torch.autograd.function.once_differentiable(backward) if once else backward
    )
    return Sine


def jax_sine(factor):
    jax = pytest.importorskip("jax")

    @jax.custom_vjp
    def sine(x, shift):
        return jax.numpy.sin(x) + shift

    sine.defvjp(lambda x, s: (sine(x, s), x), lambda x, dy: (factor * dy * jax.numpy.cos(x), None))
    return sine


def autograd_sine(factor):
    import autograd.extend
    import autograd.numpy as anp

    @autograd.extend.primitive
    def sine(x, shift):
        return np.sin(x) + shift

    autograd.extend.defvjp(sine, lambda y, x, shift: lambda dy: factor * dy * anp.cos(x))
    return sine


@pytest.mark.parametrize(
    ("make", "engine", "lacking"),
    [
        pytest.param(torch_sine, "torch", {"jvp", "vmap"}, marks=pytest.mark.slow),
        pytest.param(jax_sine, "jax", {"jvp"}, marks=pytest.mark.slow),
        (autograd_sine, "autograd", {"jvp", "vmap", "compile"}),
    ],
)
def test_glue_is_checked_on_its_own_engine(make, engine, lacking):
    report = check(make(1), X, 2.0)
    assert report.ok, report
    assert {result.engine for result in report.results} == {engine}
    assert {result.check for result in report.results if result.status != "pass"} == lacking
    assert "shift is a Python number" in str(report)

    wrong = one(make(1 + 1e-6), X, 2.0, engine=engine)
    assert (wrong.status, wrong.discrepancy.argument) == ("fail", "x")
    assert wrong.location.startswith(__file__)


@pytest.mark.slow
def test_once_differentiable_is_a_declared_limit():
    report = check(torch_sine(1, once=True).apply, X, 2.0, checks=["vjp", "second"])
    assert statuses(report) == {"vjp": "pass", "second": "unsupported"}


@pytest.mark.slow
def test_a_gradient_that_glue_drops_fails():
    assert one(torch_sine(1), X, X, engine="torch").discrepancy.argument == "shift"


@pytest.mark.slow
def test_any_function_of_one_named_engine():
    torch = pytest.importorskip("torch")
    assert one(lambda x: torch.logsumexp(x, 0), X, engine="torch").status == "pass"
    assert one(lambda x: x * x.detach(), X, engine="torch").status == "fail"
    assert "name that engine" in check(lambda x: torch.sin(x), X).results[0].message
    with pytest.raises(UsageError, match="pass NumPy"):
        check(torch.sin, torch.ones(2), engines=["torch"])


@pytest.mark.slow
@pytest.mark.parametrize(("factor", "ok"), [(1, True), (1.01, False)])
def test_a_function_that_runs_only_in_float32(factor, ok):
    torch = pytest.importorskip("torch")
    weights = torch.tensor(np.outer(X, X - 1) + np.eye(3), dtype=torch.float32)

    def layer(x):
        y = torch.tanh(weights @ x)
        return y + (factor - 1) * (y - y.detach())

    checks = ["value", "vjp", "jvp", "second", "vmap", "dtype", "purity"]
    report = check(layer, X.astype(np.float32), engines=["torch"], checks=checks)
    assert report.ok == ok, report


def test_glue_with_no_derivative_at_all_is_not_ok():
    import autograd.extend

    report = check(autograd.extend.primitive(lambda x: np.sin(x)), X)
    assert not report.ok


def test_purity_catches_a_buffer_that_a_later_call_overwrites():
    import autograd.extend

    sine, buffer = autograd.extend.primitive(lambda x: np.sin(x)), np.zeros_like(X)

    def vjp(y, x):
        np.cos(x, out=buffer)
        return lambda dy: dy * buffer

    autograd.extend.defvjp(sine, vjp)
    result = one(sine, X, only="purity")
    assert result.status == "fail"
    assert "later call" in result.message


def test_glue_needs_an_engine():
    with pytest.raises(UsageError, match="pass engine="):
        glue(lambda x: x)
