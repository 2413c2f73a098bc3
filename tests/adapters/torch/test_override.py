"""A primitive in place of one of torch's functions."""

import copy
import threading

import numpy as np
import pytest
import torch
from torch import func, linalg
from torch.utils.checkpoint import checkpoint

import interop
from interop import RuleError
from interop.rules import linalg as ours
from interop.rules import stable
from interop_torch import override

RNG = np.random.default_rng(0)
SINGULAR = torch.tensor([[1.0, 2, 3], [2, 4, 6], [1, 0, 2]], dtype=torch.float64)
COFACTORS = torch.tensor([[8.0, 2, -4], [-4, -1, 2], [0, 0, 0]], dtype=torch.float64)


def third_party(a):
    return 2 * torch.linalg.det(a)


@pytest.mark.parametrize(
    "gradient",
    [
        lambda f, a: torch.autograd.grad(f(a.requires_grad_()), a)[0],
        lambda f, a: func.grad(f)(a),
        lambda f, a: func.jacfwd(f)(a),
        lambda f, a: func.vmap(func.grad(f))(a[None])[0],
        lambda f, a: torch.autograd.grad(checkpoint(f, a.requires_grad_(), use_reentrant=False), a)[
            0
        ],
        pytest.param(
            lambda f, a: torch.autograd.grad(
                torch.compile(f, backend="aot_eager", fullgraph=True)(a.requires_grad_()), a
            )[0],
            marks=pytest.mark.slow,
        ),
    ],
    ids=["backward", "grad", "jacfwd", "vmap", "checkpoint", "compile"],
)
def test_transforms_around_an_override(gradient):
    f = override(third_party, {linalg.det: ours.det})
    torch.testing.assert_close(gradient(f, SINGULAR.clone()), 2 * COFACTORS)


def test_transforms_inside_an_override():
    for transform in (func.grad, func.jacfwd):
        f = override(transform(third_party), {linalg.det: ours.det})
        torch.testing.assert_close(f(SINGULAR), 2 * COFACTORS)


def positive(*shape):
    return torch.tensor(RNG.uniform(0.5, 1.5, shape), requires_grad=True)


def definite():
    a = RNG.normal(size=(3, 3)) + 1j * RNG.normal(size=(3, 3))
    return torch.tensor(a @ a.conj().T + np.eye(3), requires_grad=True)


def squares(result):
    return [abs(part) ** 2 for part in result]


CALLS = [
    (linalg.det, ours.det, lambda a: (linalg.det(a), torch.det(a), a.det()), positive(2, 3, 3)),
    (linalg.slogdet, ours.slogdet, lambda a: linalg.slogdet(a).logabsdet, positive(3, 3)),
    (linalg.matrix_exp, ours.expm, lambda a: linalg.matrix_exp(a), positive(3, 3)),
    (linalg.solve, ours.solve, lambda a: linalg.solve(a, a[:, 0] ** 2), positive(3, 3, 3)),
    (linalg.solve, ours.solve, lambda a: linalg.solve(a, a[:2] ** 2, left=False), positive(3, 3)),
    (linalg.lstsq, ours.lstsq, lambda a: linalg.lstsq(a[:, :2], a[:, 2]).solution, positive(4, 3)),
    (linalg.pinv, ours.pinv, lambda a: (linalg.pinv(a), linalg.pinv(a, rtol=1e-9)), positive(4, 3)),
    (linalg.cholesky, ours.cholesky, lambda a: linalg.cholesky(a + a.mH, upper=True), definite()),
    (linalg.qr, ours.qr, lambda a: squares(linalg.qr(a)), positive(4, 3)),
    (linalg.eig, ours.eig, lambda a: abs(linalg.eig(a).eigenvalues).sort().values, positive(3, 3)),
    (linalg.eigh, ours.eigh, lambda a: squares(linalg.eigh(a, UPLO="U")), definite()),
    (linalg.eigvalsh, ours.eigh, lambda a: linalg.eigvalsh(a), definite()),
    (linalg.svd, ours.svd, lambda a: squares(linalg.svd(a, full_matrices=False)), positive(4, 3)),
    (linalg.svdvals, ours.svd, lambda a: linalg.svdvals(a), positive(4, 3)),
    (
        linalg.norm,
        stable.norm,
        lambda a: (linalg.norm(a), linalg.norm(a, 1.5, 0, True)),
        positive(2, 3),
    ),
    (
        linalg.matrix_norm,
        stable.norm,
        lambda a: (linalg.matrix_norm(a, 1), linalg.matrix_norm(a)),
        positive(2, 3, 3),
    ),
    (
        linalg.vector_norm,
        stable.norm,
        lambda a: linalg.vector_norm(a, 3, (0, 2), True),
        positive(2, 3, 4),
    ),
    (
        torch.norm,
        stable.norm,
        lambda a: (a.norm(), torch.norm(a, 3), a.norm(dim=1)),
        positive(2, 3),
    ),
    (torch.sinc, stable.sinc, lambda a: (a.sinc(), torch.special.sinc(a)), positive(3)),
    (torch.expm1, stable.expm1, lambda a: torch.expm1(a), positive(3)),
    (
        torch.logsumexp,
        stable.logsumexp,
        lambda a: a.logsumexp(dim=[0], keepdim=True),
        positive(2, 3),
    ),
    (torch.logaddexp, stable.logaddexp, lambda a: torch.logaddexp(a, a[0]), positive(2, 3)),
    (
        torch.xlogy,
        stable.xlogy,
        lambda a: (torch.xlogy(a, a[0]), torch.xlogy(2, a)),
        positive(2, 3),
    ),
    (torch.pow, stable.power, lambda a: (a**2, a ** a[0], torch.pow(a, 0.5)), positive(2, 3)),
    (torch.prod, stable.prod, lambda a: (a.prod(), torch.prod(a, 1, keepdim=True)), positive(2, 3)),
    (torch.cumprod, stable.cumprod, lambda a: a.cumprod(dim=1), positive(2, 3)),
]


@pytest.mark.parametrize(
    ("native", "primitive", "call", "a"), CALLS, ids=[c[0].__name__ for c in CALLS]
)
def test_where_torch_is_right_nothing_changes(native, primitive, call, a):
    def run(f):
        result = f(a)
        parts = [result] if isinstance(result, torch.Tensor) else list(result)
        weights = [torch.arange(1.0, part.numel() + 1).reshape(part.shape) for part in parts]
        loss = sum((part * weight).real.sum() for part, weight in zip(parts, weights))
        return parts, torch.autograd.grad(loss, a)

    with interop.record() as ran:
        overridden = run(override(call, {native: primitive}))
    assert ran
    torch.testing.assert_close(overridden, run(call), rtol=1e-9, atol=1e-11)


@interop.primitive
def steep(x):
    return torch.tanh(x)


steep.partials(lambda y, x: 7.0 + 0 * torch.tanh(x))


def test_nothing_changes_outside_the_function():
    x, seen = torch.zeros((), requires_grad=True), []

    def slope():
        seen.append(torch.autograd.grad(torch.tanh(x), x)[0].item())

    def fn():
        slope()
        thread = threading.Thread(target=slope)
        thread.start()
        thread.join()
        raise KeyError

    with pytest.raises(KeyError):
        override(fn, {torch.tanh: steep})()
    slope()
    assert seen == [7, 1, 1]


def _in_checkpoint(reentrant):
    return lambda a: checkpoint(third_party, a, use_reentrant=reentrant)


@pytest.mark.parametrize(
    ("fn", "replacements", "message"),
    [
        (torch.logdet, {linalg.det: ours.det}, r"never called torch\.linalg\.det"),
        (third_party, {linalg.det: ours.det, linalg.eigh: ours.eigh}, r"never called .*eigh"),
        (third_party, {linalg.det: ours.solve}, "signatures do not match.*'b'"),
        (third_party, {linalg.det: ours.slogdet}, "it returns .* where torch returns"),
        (lambda a: linalg.det(a, out=a[0, 0]), {linalg.det: ours.det}, "do not match.*'out'"),
        (lambda a: linalg.pinv(a, atol=0.1), {linalg.pinv: ours.pinv}, "do not match.*'atol'"),
        (lambda a: torch.sum(a, dim=0), {torch.sum: steep}, "do not match.*'dim'"),
        (third_party, {np.linalg.det: ours.det}, "one of torch's functions"),
        (third_party, {linalg.det: np.linalg.det}, "needs a primitive"),
        (_in_checkpoint(False), {linalg.det: ours.det}, "with override inside"),
        (_in_checkpoint(True), {linalg.det: ours.det}, "with override inside"),
    ],
)
def test_refusals(fn, replacements, message):
    with pytest.raises(RuleError, match=message):
        override(fn, replacements)(positive(3, 3))


def test_the_driver_that_cuts_no_singular_value():
    t = torch.linspace(0, 1e8, 9, dtype=torch.float64)
    a = torch.stack([t**0, t * 1e8], 1)

    def fit(a):
        return torch.linalg.lstsq(a, 1 + t[:, None] / 1e8, driver="gels").solution

    found = override(fit, {linalg.lstsq: ours.lstsq})(a)
    np.testing.assert_allclose(found[:, 0], [1, 1e-16], rtol=1e-9)


@pytest.mark.parametrize("overridden", [lambda net: net, lambda net: net.forward])
def test_a_deep_copy_uses_its_own_weights(overridden):
    class Net(torch.nn.Module):
        def forward(self, x):
            return torch.pow(self.weight * x, 2.0)

    net = Net()
    net.weight = torch.nn.Parameter(torch.tensor(2.0))
    first = override(overridden(net), {torch.pow: stable.power})
    twin, second = copy.deepcopy((net, first))
    twin.weight.data.fill_(5)
    assert (first(torch.ones(())), second(torch.ones(()))) == (4, 25)
    with interop.record() as ran:
        copy.copy(first)(torch.ones(())).backward()
    assert [run.primitive for run in ran] == [stable.power]
