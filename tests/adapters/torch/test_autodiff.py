"""Code that takes gradients of its own, inside a rule or a function argument."""

import itertools
import math

import pytest
import torch
from torch import func
from torch.autograd import forward_ad

import interop
from interop.rules.ode import odeint

X = torch.tensor([0.3, -1.2, 2.6], dtype=torch.float64)


def backward(f):
    def derivative(x):
        x = x.clone().requires_grad_()
        return torch.autograd.grad(f(x).sum(), x)[0]

    return derivative


def with_graph(f):
    def derivative(x):
        x = x if x.requires_grad else x.clone().requires_grad_()
        return torch.autograd.grad(f(x).sum(), x, create_graph=True)[0]

    return derivative


def dual(f):
    def derivative(x):
        with forward_ad.dual_level():
            return forward_ad.unpack_dual(f(forward_ad.make_dual(x, torch.ones_like(x)))).tangent

    return derivative


def func_grad(f):
    return func.grad(lambda x: f(x).sum())


def func_jvp(f):
    return lambda x: func.jvp(f, (x,), (torch.ones_like(x),))[1]


def compiled(f):
    torch.compiler.reset()
    return backward(torch.compile(f, backend="aot_eager", fullgraph=True))


def sine(modes):
    sin = interop.primitive(lambda x: torch.sin(x))
    if "reverse" in modes:
        sin.rrule(lambda x: interop.rrule_via_ad(torch.sin, x))
    if "forward" in modes:
        sin.frule(lambda tangents, x: interop.frule_via_ad(tangents, torch.sin, x))
    return sin


each_rule = pytest.mark.parametrize("modes", ["reverse", "forward", "reverse and forward"])


@each_rule
@pytest.mark.parametrize("transform", [backward, dual, func_grad, func_jvp])
def test_a_rule_by_autodiff(modes, transform):
    found = transform(sine(modes))(X)
    torch.testing.assert_close(found, X.cos())
    assert not found.requires_grad


@each_rule
@pytest.mark.parametrize(
    ("outer", "inner"),
    [
        *((outer, with_graph) for outer in (backward, dual)),
        *((outer, func_grad) for outer in (backward, dual, func_grad, func_jvp)),
        *((outer, func_jvp) for outer in (backward, func_grad, func_jvp)),
        (backward, dual),
    ],
)
def test_a_rule_by_autodiff_at_second_order(modes, outer, inner):
    torch.testing.assert_close(outer(inner(sine(modes)))(X), -X.sin())


def test_an_inner_pullback_keeps_what_an_outer_one_differentiates():
    def outer(x):
        return interop.rrule_via_ad(lambda v: v * v * x, X)[1](torch.ones_like(X))[0]

    torch.testing.assert_close(interop.rrule_via_ad(outer, X)[1](torch.ones_like(X))[0], 2 * X)


def test_a_captured_tangent_stays_out_of_an_inner_forward_mode():
    def slope(scale):
        return interop.frule_via_ad((torch.ones_like(X),), lambda x: scale * x.sin(), X)[1]

    torch.testing.assert_close(dual(slope)(X), X.cos())


def energy(y, k):
    return (k * y[0] ** 2 + y[1] ** 2) / 2


def on_a_copy(y, t, k):
    with torch.enable_grad():
        y = y.clone().requires_grad_()
        (g,) = torch.autograd.grad(energy(y, k), y, create_graph=True)
    return torch.stack([g[1], -g[0]])


def in_place(y, t, k):
    with torch.enable_grad():
        y.requires_grad_()
        (g,) = torch.autograd.grad(
            energy(y, k) * (1 + 0 * t.requires_grad_()), y, create_graph=True
        )
        return torch.stack([g[1], -g[0]])


def functional(y, t, k):
    g = func.grad(energy)(y, k)
    return torch.stack([g[1], -g[0]])


@pytest.mark.parametrize(
    ("field", "transform"),
    [
        *((f, transform) for f in (on_a_copy, in_place) for transform in (backward, dual)),
        *((functional, transform) for transform in (backward, dual, func_grad, func_jvp)),
        *(pytest.param(f, compiled, marks=pytest.mark.slow) for f in (on_a_copy, functional)),
    ],
)
def test_a_field_that_takes_a_gradient(field, transform):
    y0 = torch.tensor([1.0, 0.0], dtype=torch.float64)

    def position(k):
        return odeint(field, y0, [0.0, 0.1], k, rtol=1e-6)[-1, 0]

    k = torch.tensor(4.0, dtype=torch.float64)
    assert transform(position)(k).item() == pytest.approx(-math.sin(0.2) / 40, rel=1e-5)
    assert not position(k).requires_grad
    assert not y0.requires_grad


def test_a_continuous_normalizing_flow():
    """The log density falls by the integral of the divergence, here the trace of the weight."""
    net = torch.nn.Linear(2, 2).double()

    def flow(state, t, net):
        with torch.enable_grad():
            z = state[0].requires_grad_()
            dz = net(z)
            rows = [torch.autograd.grad(dz[i], z, create_graph=True)[0][i] for i in range(2)]
        return dz, -sum(rows)

    _, density = odeint(flow, (X[:2], 0.0), [0.0, 0.5], net, rtol=1e-5)
    torch.testing.assert_close(
        torch.autograd.grad(density[-1], net.weight)[0], -torch.eye(2).double() / 2
    )


def test_a_tracked_tensor_that_is_hidden_from_the_rule_is_still_refused():
    hidden = itertools.repeat(torch.tensor(4.0, requires_grad=True))
    with pytest.raises(interop.RuleError, match="not among its arguments"):
        odeint(
            lambda y, t, _: on_a_copy(y, t, next(hidden)),
            X[:2].clone().requires_grad_(),
            [0, 0.1],
            None,
        )
