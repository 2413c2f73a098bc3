"""What is particular to torch."""

import gc
import subprocess
import sys
import weakref
from pathlib import Path

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils.checkpoint import checkpoint

import interop
import kinds
from interop import Thunk

each_kind = pytest.mark.parametrize("kind", kinds.KINDS)


@interop.primitive
def matmul(x, w):
    return (x @ w).detach()


@matmul.rrule
def _(x, w):
    return matmul(x, w), lambda dy: (Thunk(lambda: dy @ w.mT), Thunk(lambda: x.mT @ dy))


def matrices(dtype=torch.float32):
    generator = torch.Generator().manual_seed(0)
    return [torch.rand(4, 4, generator=generator).to(dtype).requires_grad_() for _ in range(2)]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("way", ["eager", "create_graph", "vmap", "compile"])
def test_autocast(dtype, way):
    def run(f):
        x, w = matrices()
        g = {
            "vmap": torch.vmap(lambda x, w: f(x[None], w)[0], (0, None)),
            "compile": torch.compile(lambda x, w: f(x, w), backend="aot_eager", fullgraph=True),
        }.get(way, f)
        with torch.autocast("cpu", dtype):
            y = g(x, w)
        return y, torch.autograd.grad(
            y.float().square().sum(), (x, w), None, None, way == "create_graph"
        )

    torch.compiler.reset()
    # Two roundings in the narrow type.
    torch.testing.assert_close(
        run(matmul), run(torch.matmul), rtol=2 * torch.finfo(dtype).eps, atol=0
    )


@each_kind
def test_each_kind_of_rule_after_an_autocast_product(kind):
    def run(f):
        x, w = matrices()
        with torch.autocast("cpu", torch.bfloat16):
            y = f(x @ w / 4, 0.5)
        return y, torch.autograd.grad(y.sum(), (x, w))

    native = run(lambda x, w: kinds.formula(torch, x, w))
    eps = torch.finfo(torch.bfloat16).eps
    torch.testing.assert_close(run(kinds.KINDS[kind]), native, rtol=4 * eps, atol=0)


@each_kind
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_precision(kind, dtype):
    x, w = matrices(dtype)
    y = kinds.KINDS[kind](x, w)
    results = y, *torch.autograd.grad(y.sum(), (x, w))
    exact = kinds.formula(torch, x.double(), w.double())
    for result, expected in zip(results, (exact, *torch.autograd.grad(exact.sum(), (x, w)))):
        assert result.dtype == dtype
        torch.testing.assert_close(
            result, expected.to(dtype), rtol=4 * torch.finfo(dtype).eps, atol=0
        )


class Slotted:
    __slots__ = ("__weakref__", "slope")


def _watched(kind):
    """A sine whose pullback keeps an intermediate, and a way to count those still alive."""
    refs = []
    f = interop.primitive(lambda x: interop.namespace(x).sin(x), host=kind == "host")

    @f.rrule
    def _(x):
        slope = interop.namespace(x).cos(x)
        refs.append(weakref.ref(slope))
        if kind != "opaque":
            return f(x), lambda dy: dy * slope
        holder = Slotted()
        holder.slope = slope
        return f(x), lambda dy: dy * holder.slope

    return f, refs, lambda: sum(ref() is not None for ref in refs)


@pytest.mark.parametrize("kind", ["array", "opaque", "host"])
def test_what_a_pullback_keeps_is_freed_as_torch_frees_its_own(kind):
    (f, refs, alive), x = _watched(kind), matrices()[0]
    gc.disable()
    try:
        y = f(x)
        assert alive() == 1
        y.sum().backward()
        assert (alive(), len(refs)) == (0, 1)
        with pytest.raises(RuntimeError, match="second time"):
            y.sum().backward()

        y = f(x)
        del y
        assert alive() == 0

        y = checkpoint(lambda x: f(x) * 2, x, use_reentrant=False)
        assert alive() == 0
        torch.testing.assert_close(torch.autograd.grad(y.sum(), x)[0], 2 * x.cos())
        assert (alive(), len(refs)) == (0, 4)
    finally:
        gc.enable()


def test_only_what_the_pullback_uses_is_saved():
    tanh = interop.primitive(lambda x: x.tanh())
    tanh.rrule(lambda x: (lambda y: (y, lambda dy: dy * (1 - y * y)))(tanh(x)))
    x, saved = matrices()[0], []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t) or t, lambda t: t):
        y = tanh(x)
    assert [t.data_ptr() for t in saved] == [y.data_ptr()]


def test_an_output_may_be_edited_when_the_pullback_does_not_use_it():
    x, w = matrices()
    expected = torch.autograd.grad((x @ w - 1).relu().sum(), x)
    torch.testing.assert_close(torch.autograd.grad(matmul(x, w).sub_(1).relu_().sum(), x), expected)


def test_an_output_never_shares_memory_with_an_input():
    same = interop.primitive(lambda x: x.view_as(x))
    same.rrule(lambda x: (same(x), lambda dy: -dy))
    x = matrices()[0] * 1
    before = x.detach().clone()
    same(x).mul_(2)
    assert torch.equal(x, before)


@pytest.mark.parametrize("size", [3, 20_000])
def test_a_missing_derivative_that_this_pass_does_not_want(size):
    f = interop.primitive(lambda v, x: v * x)
    f.partials(lambda y, v, x: (interop.not_implemented("no order"), v))
    v, x = (torch.rand(size, requires_grad=True) for _ in range(2))
    torch.testing.assert_close(torch.autograd.grad(f(v, x).sum(), x)[0], v.detach())
    with pytest.raises(interop.NoDerivativeError, match="no order"):
        f(v, x).sum().backward()


@each_kind
def test_conjugate_and_negative_views(kind):
    z = torch.tensor([0.3 + 1j, 0.5 - 0.2j], dtype=torch.complex128, requires_grad=True)
    for view in (torch.conj, lambda z: z.conj().imag):
        ours, native = kinds.KINDS[kind](view(z), 0.5), kinds.formula(torch, view(z), 0.5)
        gradients = [torch.autograd.grad(y.abs().sum(), z) for y in (ours, native)]
        torch.testing.assert_close(*gradients)


@each_kind
def test_gradcheck_with_every_option(kind):
    f, (x, w) = kinds.KINDS[kind], (t[0] for t in matrices(torch.complex128))
    options = {"check_batched_grad": True}
    assert torch.autograd.gradcheck(
        f, (x, w), check_forward_ad=True, check_batched_forward_grad=True, **options
    )
    if kind != "host_only":
        assert torch.autograd.gradgradcheck(f, (x, w), check_fwd_over_rev=True, **options)


def test_a_rule_does_not_break_the_graph_or_recompile():
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph)
        return graph.forward

    torch.compiler.reset()
    f = torch.compile(
        lambda x: kinds.host_both(kinds.rrule(x, 0.5), 2), backend=backend, dynamic=True
    )
    for size in (3, 4, 5):
        x = torch.rand(size, requires_grad=True)
        torch.testing.assert_close(f(x), kinds.formula(torch, kinds.formula(torch, x, 0.5), 2))
    assert len(graphs) == 1


def test_compiled_code_follows_a_number_that_changes():
    torch.compiler.reset()
    f = torch.compile(lambda x, w: kinds.rrule(x, w), backend="aot_eager", fullgraph=True)
    x = torch.rand(3, dtype=torch.float64, requires_grad=True)
    for w in [0.1 * k for k in range(12)] + [1, 2]:
        torch.testing.assert_close(f(x, w), kinds.formula(torch, x, w), rtol=1e-14, atol=0)


def test_a_parameter_that_is_no_argument_breaks_the_graph():
    w = torch.nn.Parameter(torch.ones(3))
    for rule in (False, True):
        f = interop.primitive(lambda x: x * w)
        if rule:
            f.partials(lambda y, x: w)
        torch.compiler.reset()
        y = torch.compile(f, backend="aot_eager")(2 * torch.ones(3))
        assert torch.autograd.grad(y.sum(), w)[0].tolist() == [2, 2, 2]
        torch.compiler.reset()
        with pytest.raises(torch._dynamo.exc.Unsupported, match="a tensor that is no argument"):
            torch.compile(f, backend="aot_eager", fullgraph=True)(torch.ones(3))


@pytest.mark.slow
def test_compiled_code_steps_outside_the_graph_for_a_closure_over_a_tensor():
    call = interop.primitive(lambda fn, x: fn(x).detach())
    call.rrule(lambda fn, x: interop.rrule_via_ad(lambda fn, x: fn(x), fn, x))
    apply = interop.primitive(lambda fn, x: call(interop.closure(fn), x))
    torch.compiler.reset()
    f = torch.compile(lambda x, w: apply(lambda v: v * w, x).sum(), backend="aot_eager")
    for scale in (1, 2, 3):
        x, w = (t * scale for t in matrices())
        torch.testing.assert_close(torch.autograd.grad(f(x, w), (x, w)), (w, x))


TRACERS = [lambda f, x: make_fx(f)(x)]
if hasattr(torch.jit, "trace"):  # The latest releases have dropped it.
    TRACERS.append(torch.jit.trace)


@pytest.mark.filterwarnings("ignore:.*torch.jit.trace.* is deprecated")
@pytest.mark.parametrize("kind", ["rrule", "host_only"])
@pytest.mark.parametrize("trace", TRACERS)
def test_a_traced_graph_keeps_the_rule(kind, trace):
    traced = trace(lambda x: kinds.KINDS[kind](x, 1.0) + x, torch.ones(4, 4))
    x = matrices()[0]
    ys = traced(x), kinds.formula(torch, x, 1.0) + x
    torch.testing.assert_close(*((y, torch.autograd.grad(y.sum(), x)) for y in ys))


@pytest.mark.slow
def test_inductor_does_not_recycle_what_a_closure_holds():
    def loss(f, x, w):
        return (f(f(x * 2 + w, w).sin() * w, w).cos() * x).sum()

    x, w = matrices(torch.float64)
    torch.compiler.reset()
    ours = torch.compile(lambda x, w: loss(kinds.host_only, x, w), fullgraph=True)(x, w)
    native = loss(lambda x, w: kinds.formula(torch, x, w), x, w)
    torch.testing.assert_close(*(torch.autograd.grad(y, (x, w)) for y in (ours, native)))


def run_python(code, *args):
    tests = Path(__file__).parents[2]
    result = subprocess.run(
        [sys.executable, "-c", code, *map(str, args)], cwd=tests, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr[-3000:]
    return result.stdout


@pytest.mark.slow
def test_the_first_use_may_be_inside_compile_and_caches_hold_no_stale_rule():
    code = """if True:
        import sys, interop, torch
        f = interop.primitive(lambda p: p["x"] * 1)
        f.rrule(lambda p: (f(p), lambda dy: {"x": dy * float(sys.argv[1])}))
        assert "interop_torch" not in sys.modules
        x = torch.ones((), requires_grad=True)
        torch.compile(lambda x: f({"x": x}), fullgraph=True)(x).backward()
        print(x.grad.item())
    """
    assert [float(run_python(code, slope)) for slope in (2, 3)] == [2, 3]


@pytest.mark.slow
@pytest.mark.parametrize("strict", [False, True])
def test_an_exported_program_keeps_its_rules_in_another_process(tmp_path, strict):
    class Model(torch.nn.Module):
        def forward(self, x):
            return kinds.rrule(x, 1.0) + kinds.host_only(x, 1)

    path = tmp_path / "model.pt2"
    torch.export.save(torch.export.export(Model(), (torch.ones(1),), strict=strict), path)
    code = """if True:
        import sys, torch, interop_torch, pytest
        model, x = torch.export.load(sys.argv[1]).module(), torch.zeros(1, requires_grad=True)
        with pytest.raises(Exception, match="import interop_conformance.suite first"):
            model(x)
        import kinds
        print(torch.autograd.grad(model(x), x)[0].item())
    """
    assert float(run_python(code, path)) == 2


@pytest.mark.slow
def test_distributed_training_gives_the_gradients_of_one_process(tmp_path):
    assert (
        run_python("import sys, torch_ddp; torch_ddp.main(sys.argv[1])", tmp_path) == "equal\n" * 2
    )
