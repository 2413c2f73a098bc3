"""Each kind of rule under each of torch's transforms, against torch's own derivative."""

import io
import itertools

import pytest
import torch
from torch import func
from torch.autograd import forward_ad
from torch.utils.checkpoint import checkpoint

from kinds import W, X, cells, check_cell

TRANSFORMS = {}


def transform(order=1, name=None, slow=False):
    def add(fn):
        TRANSFORMS[name or fn.__name__] = fn, order, slow
        return fn

    return add


def data(requires_grad=True):
    return torch.tensor(X, requires_grad=requires_grad), torch.tensor(
        W, requires_grad=requires_grad
    )


def gradients(y, *xs, **options):
    return torch.autograd.grad(y.sin().sum(), xs, **options)


@transform()
def backward(f):
    x, w = data()
    y = f(x, w)
    y.sum().backward()
    return y, x.grad, w.grad


@transform()
def retain_graph(f):
    x, w = data()
    y = f(x, w)
    return gradients(y, x, retain_graph=True), gradients(2 * y, x, w)


@transform()
def create_graph_unused(f):
    x, w = data()
    return gradients(f(x, w), x, w, create_graph=True)


@transform(3)
def create_graph(f):
    x, w = data()
    dx, dw = gradients(f(x, w), x, w, create_graph=True)
    ddx, ddw = gradients(dx * dw / 100, x, w, create_graph=True)
    return ddx, ddw, gradients(ddx * ddw, x, w)


@transform()
def dual(f):
    x, w = data(False)
    with forward_ad.dual_level():
        return tuple(forward_ad.unpack_dual(f(forward_ad.make_dual(x, x.cos()), w)))


@transform()
def dual_that_requires_grad(f):
    x, w = data()
    with forward_ad.dual_level():
        y, dy = forward_ad.unpack_dual(f(forward_ad.make_dual(x, x.detach().cos()), w))
    return dy, gradients(y, x, w)


@transform(2)
def dual_over_backward(f):
    x, w = data()
    with forward_ad.dual_level():
        dual_x = forward_ad.make_dual(x, x.detach().cos())
        return [forward_ad.unpack_dual(g).tangent for g in gradients(f(dual_x, w), dual_x, w)]


@transform(2)
def backward_over_dual(f):
    x, w = data()
    with forward_ad.dual_level():
        dy = forward_ad.unpack_dual(f(forward_ad.make_dual(x, x.cos()), w)).tangent
    return gradients(dy, x, w)


@transform(2)
def dual_over_func_grad(f):
    x, w = data(False)
    with forward_ad.dual_level():
        gradient = func.grad(lambda x: f(x, w).sum())(forward_ad.make_dual(x, x.cos()))
        return forward_ad.unpack_dual(gradient).tangent


@transform()
def is_grads_batched(f):
    return torch.autograd.functional.jacobian(f, data(), vectorize=True)


@transform()
def is_grads_batched_over_vmap(f):
    x, w = data()
    return torch.autograd.functional.jacobian(
        torch.vmap(f, (0, None)), (x[None], w), vectorize=True
    )


@transform()
def batched_duals(f):
    return torch.autograd.functional.jacobian(f, data(), vectorize=True, strategy="forward-mode")


@transform(2)
def is_grads_batched_create_graph(f):
    x, w = data()
    rows = torch.arange(12.0, dtype=x.dtype).reshape(2, 2, 3) / 10
    (jacobian,) = torch.autograd.grad(f(x, w), x, rows, is_grads_batched=True, create_graph=True)
    return gradients(jacobian, x, w)


@transform(2)
def vectorized_hessian(f):
    return torch.autograd.functional.hessian(lambda x, w: f(x, w).sum(), data(), vectorize=True)


@transform()
def func_grad(f):
    return func.grad_and_value(lambda x, w: f(x, w).sum(), (0, 1))(*data(False))


@transform()
def func_vjp(f):
    y, pullback = func.vjp(f, *data(False))
    return pullback(y.cos()), pullback(y)


@transform()
def func_jvp(f):
    x, w = data(False)
    return func.jvp(f, (x, w), (x.cos(), w))


@transform()
def func_linearize(f):
    x, w = data(False)
    return func.linearize(f, x, w)[1](x.cos(), w)


@transform(2)
def func_hessian(f):
    return func.hessian(lambda x, w: f(x, w).sum(), (0, 1))(*data(False))


@transform(2)
def backward_over_func_grad(f):
    x, w = data()
    return gradients(func.grad(lambda x: f(x, w).sum())(x), x, w)


@transform(2)
def autograd_inside_func_grad(f):
    x, w = data(False)
    return func.grad(lambda x: gradients(f(x, w), x, create_graph=True)[0].sum())(x)


@transform()
def backward_over_vmap(f):
    x, w = data()
    return gradients(func.vmap(f, (1, None))(torch.stack([x, 2 * x], 1), w), x, w)


def _mapped(f):
    return lambda x: func.vmap(f)(torch.stack([x, x / 2]))


def _nest(steps):
    def run(f):
        x, w = data(False)
        g = lambda x: f(x, w * x[0]).sum(0)  # noqa: E731
        for step in reversed(steps):
            g = {"jacrev": func.jacrev, "jacfwd": func.jacfwd, "vmap": _mapped}[step](g)
        return g(x)

    return run


for length in (1, 2, 3):
    for steps in itertools.product(("jacrev", "jacfwd", "vmap"), repeat=length):
        transform(length - steps.count("vmap"), "-".join(steps), length == 3)(_nest(steps))


def compiled(f, **options):
    torch.compiler.reset()
    return torch.compile(f, fullgraph=True, **{"backend": "aot_eager", **options})


def _compiled_at_two_sizes(f, **options):
    g, results = compiled(f, **options), []
    for size in (3, 5):
        x, w = torch.linspace(-1, 1, size, dtype=torch.float64, requires_grad=True), data()[1]
        y = g(x, w)
        results += [y, gradients(y, x, w)]
    return results


@transform(slow=True)
def compile_dynamic(f):
    return _compiled_at_two_sizes(f, dynamic=True)


@transform(slow=True)
def compile_inductor(f):
    return _compiled_at_two_sizes(f, dynamic=True, backend="inductor")


@transform(slow=True)
def compile_func_grad(f):
    return compiled(func.grad(lambda x, w: f(x, w).sum(), (0, 1)))(*data(False))


@transform(slow=True)
def compile_vmap_jvp(f):
    x, w = data(False)
    return compiled(func.vmap(lambda t: func.jvp(lambda x: f(x, w), (x,), (t,))))(x * w)


@transform(2, slow=True)
def compile_hessian(f):
    return compiled(func.hessian(lambda x, w: f(x, w).sum()))(*data(False))


def _compile_jvp_of_jvp(f):
    return compiled(func.jacfwd(func.jacfwd(f)))(*data(False))


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["all", "host_only"])
def test_compile_jvp_of_jvp(kind):
    """On real values: torch itself cannot compile this of a real tensor times a complex one."""
    try:
        _compile_jvp_of_jvp(lambda x, w: (x * w).sin())
    except torch._dynamo.exc.Unsupported:
        pytest.skip("this torch cannot compile it of its own product either, as 2.16 cannot")
    check_cell(_compile_jvp_of_jvp, 2, kind, False, torch)


@transform(slow=True)
def compile_dual(f):
    def tangent(x, w):
        with forward_ad.dual_level():
            return forward_ad.unpack_dual(f(forward_ad.make_dual(x, x.cos()), w)).tangent

    return compiled(tangent)(*data(False))


class Module(torch.nn.Module):
    def __init__(self, f):
        super().__init__()
        self.f, self.w = f, torch.nn.Parameter(data()[1])

    def forward(self, x):
        return self.f(x, self.w)


@transform(slow=True)
def export(f):
    shapes = ({0: torch.export.Dim("size")},)
    program = torch.export.export(Module(f), (data(False)[0],), dynamic_shapes=shapes)
    torch.export.save(program, saved := io.BytesIO())
    saved.seek(0)
    x, results = torch.linspace(-1, 1, 5, dtype=torch.float64, requires_grad=True), []
    for module in (torch.export.load(saved).module(), program.run_decompositions().module()):
        results += [module(x), gradients(module(x), x, module.w), func.jvp(module, (x,), (x,))]
    return results


@transform()
def checkpoint_non_reentrant(f):
    x, w = data()
    return gradients(checkpoint(f, x, w, use_reentrant=False), x, w)


@transform()
def checkpoint_reentrant(f):
    x, w = data()
    checkpoint(f, x, w, use_reentrant=True).sum().backward()
    return x.grad, w.grad


@transform(2)
def checkpoint_create_graph(f):
    x, w = data()
    (dx,) = gradients(checkpoint(f, x, w, use_reentrant=False), x, create_graph=True)
    return gradients(dx, x, w)


@transform()
def saved_tensor_hooks(f):
    x, w = data()
    with torch.autograd.graph.saved_tensors_hooks(lambda t: t.detach().clone(), lambda t: t):
        return gradients(f(x, w), x, w)


@transform()
def inference_mode(f):
    with torch.inference_mode():
        return f(*data())


@transform()
def meta(f):
    x, w = (t.detach().to("meta").requires_grad_() for t in data())
    y = f(x, w)
    results = y, *gradients(y, x, w), func.jvp(f, (x, w), (x, w))[1]
    assert all(t.is_meta and t.dtype == torch.float64 for t in results)
    return [list(t.shape) for t in results]


@pytest.mark.parametrize(("run", "order", "kind", "complex_"), list(cells(TRANSFORMS)))
def test_cell(run, order, kind, complex_):
    check_cell(run, order, kind, complex_, torch)
