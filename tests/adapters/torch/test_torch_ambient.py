"""What surrounds a call in torch: autocast, symbolic sizes, and edits under a transform."""

import types

import pytest
import torch

import interop
from engines import assert_close
from interop.rules import linalg

POWERS = torch.linspace(0, 1, 30)[:, None] ** torch.arange(4)


@pytest.mark.parametrize("compiled", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    ("ours", "own"),
    [
        (linalg.pinv, torch.linalg.pinv),
        (lambda a: linalg.expm(a[-4:]), lambda a: torch.linalg.matrix_exp(a[-4:])),
    ],
    ids=["pinv", "expm"],
)
def test_the_library_keeps_its_precision_under_autocast(ours, own, compiled):
    def with_gradient(f, a):
        y = f(a.requires_grad_())
        return y, torch.autograd.grad((y * y).sum(), a)[0]

    f = torch.compile(ours, backend="aot_eager") if compiled else ours
    with torch.autocast("cpu", torch.bfloat16):
        found = with_gradient(f, POWERS.clone())
    assert_close(found, with_gradient(own, POWERS.double()), 1e-4)


@interop.primitive
def scaled(x, n):
    return x * x / n


scaled.partials(lambda y, x, n: (2 * x / n, None))


class Mean(torch.nn.Module):
    def forward(self, x):
        return scaled(x, x.shape[0]).sum()


@pytest.mark.slow
def test_an_exported_program_serves_only_for_a_size_that_it_passes():
    x = torch.arange(1.0, 4)
    sizes = ({0: torch.export.Dim.AUTO},)
    program = torch.export.export(Mean(), (x,), dynamic_shapes=sizes).module()
    assert_close(program(x), 14 / 3, 1e-6)
    with pytest.raises((RuntimeError, AssertionError), match="3"):
        program(torch.arange(1.0, 6))


def test_an_edit_of_an_output_does_not_reach_another_tangent():
    twins = interop.primitive(lambda x: (x + 0, x + 0))
    twins.frule(lambda t, x: (twins(x), (t[0], t[0])))

    def f(x):
        a, b = twins(x)
        a *= 3
        return a + b + x

    tangent = torch.ones(2)
    assert torch.func.jvp(f, (torch.ones(2),), (tangent,))[1].tolist() == [5, 5]
    assert tangent.tolist() == [1, 1]


@pytest.mark.parametrize("mapped", [False, True])
def test_a_tensor_that_is_made_and_edited_inside_a_transform(mapped):
    f = interop.primitive(lambda x, sim: sim.w * x * x)
    f.partials(lambda y, x, sim: (2 * sim.w * x, None))

    def loss(x):
        sim, total = types.SimpleNamespace(w=torch.ones(())), 0
        for _ in range(3):
            total = total + f(x, sim)
            sim.w += 1
        return total

    slope = torch.func.grad(loss)
    assert (torch.vmap(slope)(torch.ones(2)) if mapped else slope(torch.ones(()))).mean() == 12
