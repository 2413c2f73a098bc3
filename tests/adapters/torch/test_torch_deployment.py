"""ONNX, compiled autograd, graph breaks, and what torch cannot do with a primitive."""

import copy
import io

import numpy as np
import pytest
import scipy.linalg
import scipy.special

import interop
from engines import assert_close
from interop.rules import linalg, stable

torch = pytest.importorskip("torch")

X = np.array([0.3, -1.2, 2.6])


@interop.primitive
def swish(x):
    return x / (1 + interop.namespace(x).exp(-x))


swish.partials(lambda y, x: y + (1 - y) / (1 + interop.namespace(x).exp(-x)))


@interop.primitive(host=True, out=lambda a, b: a)
def product(a, b):
    return a * b


@product.rrule
def _(a, b):
    def pullback(dy):
        assert not torch.compiler.is_compiling()
        return dy * b, dy * a

    return a * b, pullback


@interop.primitive
def square_root(x):
    def is_far(y):
        return interop.namespace(y).any(abs(y * y - x) > 1e-12 * x)

    return interop.while_loop(is_far, lambda y: (y + x / y) / 2, x)


def tracked(value=X):
    return torch.tensor(value, requires_grad=True)


class Model(torch.nn.Module):
    def __init__(self, fn):
        super().__init__()
        self.fn, self.scale = fn, torch.nn.Parameter(torch.tensor(2.0, dtype=torch.float64))
        self.eval()

    def forward(self, x):
        return self.fn(self.scale * x)


def through_onnx(fn, x, exporter):
    """`fn(x)` by ONNX's own evaluator, from a model that was exported at other values."""
    onnx = pytest.importorskip("onnx")
    pytest.importorskip("onnxscript")
    from onnx.reference import ReferenceEvaluator

    model, args = Model(fn), (torch.ones(x.shape, dtype=torch.float64) / 64,)
    if exporter == "torchscript":
        torch.onnx.export(model, args, file := io.BytesIO(), input_names=["x"], dynamo=False)
        proto = onnx.load_from_string(file.getvalue())
    else:
        source = torch.export.export(model, args) if exporter == "program" else model
        proto = torch.onnx.export(source, args, input_names=["x"], verbose=False).model_proto
    return ReferenceEvaluator(proto).run(None, {"x": x / 2})[0]


EXPORTERS = ["dynamo", "program", "torchscript"]


@pytest.mark.slow
@pytest.mark.parametrize("exporter", EXPORTERS)
def test_onnx_gets_the_operations_of_array_code(exporter):
    found = through_onnx(lambda x: stable.logsumexp(swish(x)), X, exporter)
    assert_close(found, scipy.special.logsumexp(X * scipy.special.expit(X)))


@pytest.mark.slow
def test_onnx_gets_a_gradient_in_the_model_from_the_rule():
    square = interop.primitive(lambda x: interop.stop_gradient(x) ** 2)
    square.partials(lambda y, x: 2 * x)

    def force(x):
        return torch.autograd.grad((square(x) + x).sum(), x)[0]

    assert_close(through_onnx(force, X, "dynamo"), 2 * X + 1)


@pytest.mark.slow
def test_onnx_gets_the_extremes_of_a_whole_array():
    spread = interop.primitive(lambda x: interop.namespace(x).max(x) - interop.namespace(x).min(x))
    assert_close(through_onnx(spread, X, "dynamo"), np.ptp(X))


@pytest.mark.slow
def test_onnx_gets_a_loop():
    assert_close(through_onnx(square_root, 100 * X**2, "dynamo"), 10 * abs(X))


@pytest.mark.slow
def test_onnx_gets_the_matrix_exponential():
    a = np.outer(X, X[::-1])
    # The exporter keeps Python's numbers in single precision.
    assert_close(through_onnx(linalg.expm, a, "dynamo"), scipy.linalg.expm(a), rtol=1e-6)


def reason(error):
    """The exporter wraps an error in its own."""
    while not isinstance(error, interop.RuleError):
        error = error.__cause__
    return str(error)


@pytest.mark.slow
@pytest.mark.parametrize("exporter", EXPORTERS)
def test_onnx_refuses_host_code(exporter):
    with pytest.raises(Exception, match="product runs host code") as caught:
        through_onnx(lambda x: product(x, x), X, exporter)
    assert "torch.onnx.export cannot store" in reason(caught.value)


@pytest.mark.slow
def test_the_old_exporter_refuses_a_loop():
    with pytest.raises(interop.UnsupportedError, match="while_loop: pass dynamo=True"):
        through_onnx(square_root, X**2, "torchscript")


@pytest.mark.slow
@pytest.mark.parametrize("compiled_autograd", [True, False])
@pytest.mark.parametrize("size", [3, 20_000])
def test_a_compiled_backward_pass_over_host_rules(compiled_autograd, size):
    torch.compiler.reset()
    with torch._dynamo.config.patch(compiled_autograd=compiled_autograd):
        backward = torch.compile(lambda y: y.backward(), backend="aot_eager")
        for seed in range(2):
            a, b = map(tracked, np.random.default_rng(seed).normal(size=(2, size)))
            backward(product(product(a, b), a).sum())
            assert_close((a.grad, b.grad), (2 * a * b, a * a))


@pytest.mark.slow
def test_compiled_autograd_after_forward_mode():
    torch.compiler.reset()
    a, b = tracked(), tracked(2 * X)
    with torch.autograd.forward_ad.dual_level():
        y = product(a, b).sum()
    with torch._dynamo.config.patch(compiled_autograd=True):
        torch.compile(lambda: y.backward(), backend="aot_eager")()
    assert_close((a.grad, b.grad), (2 * X, X))


def undeclared(calls):
    @interop.primitive(host=True)
    def positive_part(x):
        calls.append(None)
        return x[x > 0]

    @positive_part.rrule
    def _(x):
        return positive_part(x), lambda dy: np.bincount(np.flatnonzero(x > 0), dy, len(x))

    return positive_part


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
@pytest.mark.parametrize("is_nested", [False, True])
def test_host_code_with_no_declared_output_breaks_the_graph(backend, is_nested):
    torch.compiler.reset()
    inner = undeclared(calls := interop.constant([]))
    fn = interop.primitive(lambda x: inner(x)) if is_nested else inner
    compiled = torch.compile(lambda x: fn(2 * x).sin().sum(), backend=backend)
    for value in (X, -X):
        x = tracked(value)
        assert_close(torch.autograd.grad(compiled(x), x), [2 * np.cos(2 * value) * (value > 0)])
    assert len(calls) == 2


@pytest.mark.slow
def test_a_whole_graph_needs_a_declared_output():
    torch.compiler.reset()
    fn = undeclared([])
    with pytest.raises(interop.UnsupportedError, match=r"positive_part is host code.*out="):
        torch.compile(lambda x: fn(x), backend="aot_eager", fullgraph=True)(tracked())


def test_functionalize_takes_the_value_of_array_code():
    assert_close(torch.func.functionalize(swish)(torch.tensor(X)), X * scipy.special.expit(X))


@pytest.mark.parametrize(
    ("name", "fn"),
    [("swish", torch.func.grad(lambda x: swish(x).sum())), ("product", lambda x: product(x, x))],
)
def test_functionalize_refuses_rules_and_host_code(name, fn):
    with pytest.raises(interop.UnsupportedError, match=f"functionalize cannot run .* of {name}"):
        torch.func.functionalize(fn)(torch.tensor(X))


@pytest.fixture(scope="module")
def distribute():
    from torch import distributed
    from torch.distributed.tensor import Shard, distribute_tensor, init_device_mesh
    from torch.testing._internal.distributed.fake_pg import FakeStore

    distributed.init_process_group("fake", store=FakeStore(), rank=0, world_size=1)
    yield lambda x: distribute_tensor(x, init_device_mesh("cpu", (1,)), [Shard(0)])
    distributed.destroy_process_group()


def nested(layout):
    rows = [torch.tensor(X[:1]), torch.tensor(X[1:])]
    return torch.nested.nested_tensor(rows, layout=layout, requires_grad=True)


@pytest.mark.slow
def test_array_code_takes_distributed_and_jagged_tensors(distribute):
    sigmoid = scipy.special.expit(X)
    slope = sigmoid * (1 + X * (1 - sigmoid))
    x = distribute(tracked())
    swish(x).sum().backward()
    assert_close(x.grad.to_local(), slope)
    x = nested(torch.jagged)
    swish(x).values().sum().backward()
    assert_close(x.grad.values(), slope)


@pytest.mark.slow
def test_host_code_refuses_what_is_not_one_dense_array(distribute):
    for kind, x in [
        ("a DTensor", distribute(tracked())),
        ("a nested tensor", nested(torch.jagged)),
        ("a nested tensor", nested(torch.strided)),
        ("a tensor with the layout torch.sparse_coo", torch.tensor(X).to_sparse()),
    ]:
        with pytest.raises(interop.UnsupportedError, match=f"product runs host code.*{kind}"):
            product(x, x)


def test_an_exported_loop_that_no_rule_covers():
    def four_times(x):
        return interop.while_loop(lambda s: s[0] < 4, lambda s: (s[0] + 1, s[1] + x), (0, 0 * x))[1]

    x = torch.tensor(X)
    assert_close(torch.export.export(Model(four_times), (x,)).module()(x), 8 * X)


def test_training_after_a_symbolic_trace():
    from interop.rules.functional import sum_map

    class Decay(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.rate, self.sign = torch.nn.Parameter(tracked(0.5).double()), -1

        def forward(self, x):
            return sum_map(lambda v: torch.exp(self.sign * self.rate * v), x)

    model, rate, x = Decay(), 0.5, torch.tensor(X)
    traced = torch.fx.symbolic_trace(model)
    optimizer = torch.optim.SGD(traced.parameters(), 0.1)
    for _ in range(3):
        optimizer.zero_grad()
        traced(x).backward()
        optimizer.step()
        rate += 0.1 * np.sum(X * np.exp(-rate * X))
    assert_close(model.rate, rate)
    twin = copy.deepcopy(traced)
    twin.load_state_dict({"rate": torch.tensor(2.0)})
    assert_close((twin(x), traced(x)), (np.exp(-2 * X).sum(), np.exp(-rate * X).sum()))
    assert_close(torch.fx.symbolic_trace(twin)(x), np.exp(-2 * X).sum())
    with pytest.raises(interop.UnsupportedError, match="pass that value as an argument"):
        torch.fx.symbolic_trace(lambda x, rate: sum_map(lambda v: rate * v, x))
    model.sign = 1
    with pytest.raises(interop.RuleError, match="trace again"):
        traced(x)


def test_a_symbolic_trace_trains_beside_running_statistics():
    from interop.rules.functional import sum_map

    class Normed(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.norm, self.rate = torch.nn.BatchNorm1d(1).double(), 0.5

        def forward(self, x):
            return sum_map(lambda v: torch.exp(-self.rate * v), self.norm(x))

    def losses(model):
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        for _ in range(3):
            (loss := model(torch.tensor(X)[:, None])).backward()
            optimizer.step()
            yield loss

    assert_close(list(losses(torch.fx.symbolic_trace(Normed()))), list(losses(Normed())))


@interop.primitive
def linear_map(f, x):
    return f(x)


linear_map.rrule(lambda f, x: (linear_map(f, x), lambda dy: (None, f(dy))))


class Gain(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.tensor(2.0))
        self.register_buffer("scale", torch.tensor(3.0))

    @interop.primitive
    def forward(self, x):
        return self.weight * self.scale * x

    @forward.rrule
    def _(self, x):
        return self.forward(x), lambda dy: ({"weight": dy * self.scale * x}, self.forward(dy))


class Calling(torch.nn.Module):
    def __init__(self, fn):
        super().__init__()
        self.fn = fn

    def forward(self, *xs):
        return self.fn(*xs)


RECORDERS = {
    "export": lambda f, *xs: torch.export.export(f, xs).run_decompositions().module(),
    "jit.trace": lambda f, *xs: torch.jit.trace(f, xs, check_trace=False),
    "make_fx": lambda f, *xs: torch.fx.experimental.proxy_tensor.make_fx(f)(*xs),
}


@pytest.mark.slow
@pytest.mark.parametrize("recorder", ["export", "jit.trace"])
def test_a_recorded_method_reads_its_buffer(recorder):
    x = torch.tensor(X, requires_grad=True)
    recorded = RECORDERS[recorder](Gain(), x.detach())
    recorded.load_state_dict({"weight": torch.tensor(2.0), "scale": torch.tensor(10.0)})
    y = recorded(x)
    assert_close((y, torch.autograd.grad(y.sum(), x)[0]), (20 * X, np.full(3, 20.0)))


def by_a_static(x, k):
    square = k * k
    return linear_map(lambda v: square * v, x)


def by_its_own_code(x, k):
    f = interop.primitive(lambda v: k * k * v)
    f.partials(lambda y, v: k * k)
    return f(x)


@pytest.mark.slow
@pytest.mark.parametrize("record", RECORDERS.values(), ids=RECORDERS)
@pytest.mark.parametrize("fn", [by_a_static, by_its_own_code])
def test_a_recorded_call_follows_a_tensor_that_it_has_captured(record, fn):
    recorded = record(Calling(fn), torch.tensor(X), torch.tensor(2 * X))
    x, k = torch.tensor(X, requires_grad=True), torch.tensor(X + 1)
    y = recorded(x, k)
    assert_close((y, torch.autograd.grad(y.sum(), x)[0]), ((X + 1) ** 2 * X, (X + 1) ** 2))
    with pytest.raises((interop.RuleError, RuntimeError), match="tracking"):
        recorded(x, k.requires_grad_()).sum().backward()


@pytest.mark.slow
def test_but_not_if_it_steps_its_own_state():
    def stepping(x, k):
        def f(v):
            nonlocal turn
            turn += 1
            return turn * k * v

        turn = 0
        return linear_map(f, x)

    with pytest.raises(interop.UnsupportedError, match="steps its own state"):
        RECORDERS["export"](Calling(stepping), torch.tensor(X), torch.tensor(2 * X))
