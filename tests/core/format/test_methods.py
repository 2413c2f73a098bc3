"""A primitive in a class binds `self`, as a function does."""

import dataclasses
import pickle

import numpy as np
import pytest
import scipy.special

import interop
from engines import COMPILING, assert_close, derivative, each, grad
from interop.rules import stable

X = np.array([0.3, -1.2, 2.6])


# Each rule's slope in x is 7 times the true one, so that a test can tell that it ran.
@dataclasses.dataclass
class Gain:
    a: object

    @interop.primitive
    def apply(self, x):
        return self.a * x**2

    @apply.rrule
    def _(self, x):
        return self.apply(x), lambda dy: ({"a": dy * x**2}, 14 * dy * self.a * x)


class Solver:
    def __init__(self, k):
        self.k = k

    @interop.primitive(host=True, out=lambda self, x: x)
    def solve(self, x):
        return np.sin(self.k * x)

    @solve.rrule
    def _(self, x):
        return self.solve(x), lambda dy: (None, 7 * dy * self.k * np.cos(self.k * x))


def test_on_numpy():
    assert_close((Gain(2.0).apply(X), Gain.apply(Gain(2.0), x=X)), (2 * X**2,) * 2)
    assert_close(Solver(2.0).solve(X), np.sin(2 * X))


@each()
def test_the_fields_of_a_dataclass_have_derivatives(engine):
    x = engine.array(X)
    assert_close(
        grad(engine, lambda p: Gain(p[0]).apply(p[1]))((x + 1, x)), (X**2, 14 * (X + 1) * X)
    )
    assert_close(derivative(engine, Gain(2.0).apply)(x), 28 * X)


@each()
def test_each_object_is_its_own_self(engine):
    one, two = Solver(1.0), Solver(2.0)
    slope = grad(engine, lambda x: one.solve(x) + two.solve(x))(engine.array(X))
    assert_close(slope, 7 * np.cos(X) + 14 * np.cos(2 * X))


@each(COMPILING)
def test_mapped_and_compiled(engine):
    x, solver, gain = engine.array(X), Solver(2.0), Gain(2.0)

    def f(x):
        return solver.solve(x) + gain.apply(x) + Gain(x).apply(3.0)

    expected = 14 * np.cos(2 * X) + 28 * X + 9
    assert_close(engine.vmap(grad(engine, f))(x), expected)
    assert_close(engine.compiled_grad(f)(x), expected)


def test_a_primitive_that_a_class_only_holds_is_not_bound():
    class Holder:
        sinc = stable.sinc
        erf = interop.primitive(scipy.special.erf)

        @interop.primitive
        @staticmethod
        def double(x):
            return 2 * x

    holder = Holder()
    results = holder.sinc(X), holder.erf(X), holder.double(X)
    assert_close(results, (np.sinc(X), scipy.special.erf(X), 2 * X))


def test_a_method_pickles_by_name():
    assert pickle.loads(pickle.dumps(Gain.apply)) is Gain.apply
    assert_close(pickle.loads(pickle.dumps(Gain(2.0).apply))(X), 2 * X**2)


@each()
def test_explain_and_opt_out_take_a_bound_method(engine):
    method, x = Gain(2.0).apply, engine.array(X)
    assert interop.explain(method, x).verdicts[0].rule is Gain.apply.rules[0]
    with interop.opt_out(method):
        assert_close(grad(engine, method)(x), 4 * X)


@each(["torch"])
@pytest.mark.slow
def test_the_forward_of_a_module(engine):
    torch = engine.torch

    class Scale(torch.nn.Module):
        def __init__(self, k):
            super().__init__()
            self.k = k

        @interop.primitive
        def forward(self, x):
            return self.k * x**2

        @forward.rrule
        def _(self, x):
            return self.forward(x), lambda dy: (None, 14 * dy * self.k * x)

    x = engine.array(X)
    for module in Scale(2.0), torch.nn.Sequential(Scale(2.0)):
        compiled = torch.compile(module, fullgraph=True, backend="aot_eager")
        exported = torch.export.export(module, (x,)).module()
        for f in module, engine.vmap(module), compiled, exported:
            assert_close(grad(engine, f)(x), 28 * X)


@each(["torch"])
@pytest.mark.slow
@pytest.mark.parametrize("host", [False, True], ids=["array", "host"])
def test_a_modules_parameters_have_derivatives(engine, host):
    torch, x = engine.torch, engine.array(X)

    class Layer(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.k = torch.nn.Parameter(2 * x)
            self.inner = torch.nn.Linear(1, 3, dtype=x.dtype)

        @interop.primitive(host=host, out=lambda self, x: x)
        def forward(self, x):
            return self.k * x**2 + self.inner.bias

        @forward.rrule
        def _(self, x):
            def pullback(dy):
                return {"k": 3 * dy * x**2, "inner": {"bias": 5 * dy}}, 14 * dy * self.k * x

            return self.forward(x), pullback

    layer = Layer()
    torch.compiler.reset()
    compiled = torch.compile(layer, backend="aot_eager")
    for f in layer, compiled, torch.export.export(layer, (x,)).module():
        named = dict(f.named_parameters())
        inputs = [x.clone().requires_grad_(), *named.values()]
        y = f(inputs[0])
        dx, dk, _, dbias = torch.autograd.grad(y.sum(), inputs, allow_unused=True)
        assert_close(y, 2 * x**3 + layer.inner.bias)
        assert_close((dx, dk, dbias), (28 * X**2, 3 * X**2, np.full(3, 5.0)))
    of_k = lambda k: torch.func.functional_call(layer, {"k": k}, x)  # noqa: E731
    assert_close(engine.vmap(grad(engine, of_k))(torch.stack([x, x])), np.array([3 * X**2] * 2))


@each(["torch", "torch.func"])
@pytest.mark.parametrize("kind", ["rrule", "frule"])
def test_a_rule_that_has_the_engine_differentiate_in_a_module(engine, kind):
    torch = engine.torch

    def formula(self, x):
        return self.gain * self.layer(x) ** 2

    class Block(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.gain = torch.nn.Parameter(torch.tensor(2.0, dtype=torch.float64))
            self.layer = torch.nn.Linear(3, 2, dtype=torch.float64)

        @interop.primitive
        def forward(self, x):
            return formula(self, x)

        if kind == "rrule":
            forward.rrule(lambda self, x: interop.rrule_via_ad(formula, self, x))
        else:
            forward.frule(lambda t, self, x: interop.frule_via_ad(t, formula, self, x))

    block, x = Block(), engine.array(X)
    weights = {name: weight.detach() for name, weight in block.named_parameters()}
    for mode in grad, derivative:
        ours = mode(engine, lambda w: torch.func.functional_call(block, w, x))
        plain = mode(engine, lambda w: w["gain"] * (w["layer.weight"] @ x + w["layer.bias"]) ** 2)
        assert_close(ours(weights), plain(weights))


@pytest.mark.slow
@each(["torch"])
@pytest.mark.parametrize("shared", ["weight", "layer"])
@pytest.mark.parametrize("rule", ["via_ad", "by name"])
def test_tied_weights_are_one_parameter(engine, shared, rule):
    torch = engine.torch

    def formula(self, x):
        return x * sum(p.sum() ** 3 for p in self.parameters()) + self.second.weight.sum()

    class Tied(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.second = (torch.nn.Linear(1, 1, False).double() for _ in range(2))
            torch.nn.init.constant_(self.first.weight, 2.0)
            if shared == "layer":
                self.second = self.first
            self.second.weight = self.first.weight

        @interop.primitive
        def forward(self, x):
            return formula(self, x)

        @forward.rrule
        def _(self, x):
            if rule == "via_ad":
                return interop.rrule_via_ad(formula, self, x)
            w = self.first.weight

            def pullback(dy):
                first, second = {"weight": dy * 3 * x * w**2}, {"weight": dy * w**0}
                return {"first": first, "second": second}, dy * w.sum() ** 3

            return self.forward(x), pullback

    module, x = Tied(), engine.array(np.array(5.0))
    w = module.first.weight
    y = module(x)
    (slope,) = torch.autograd.grad(y, w, create_graph=True)
    assert_close((y, slope.sum(), torch.autograd.grad(slope, w)[0].sum()), (42.0, 61.0, 60.0))
    assert_close(torch.export.export(module, (x,)).module()(x), 42.0)
    of_w = lambda w: torch.func.functional_call(module, {"first.weight": w}, x)  # noqa: E731
    assert_close(torch.func.hessian(of_w)(w.detach()).sum(), 60.0)
