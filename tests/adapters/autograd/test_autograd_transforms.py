"""Each kind of rule under each of autograd's transforms, against autograd's own derivative."""

import itertools

import autograd
import autograd.numpy as anp
import pytest

from kinds import KINDS, W, X, check_cell


def forward(f):
    return lambda x: autograd.make_jvp(f)(x)(anp.cos(x))[1]


def reverse(f):
    return autograd.grad(lambda x: anp.sum(anp.sin(f(x))))


def _nest(steps):
    def run(f):
        g = lambda x: f(x, W * x[0])  # noqa: E731
        for step in reversed(steps):
            g = {"grad": reverse, "make_jvp": forward, "jacobian": autograd.jacobian}[step](g)
        return g(X)

    return run


def in_containers(f):
    def loss(params):
        return anp.sum(f(params["x"], params["rest"][1][0]))

    return autograd.grad(loss)({"x": X, "rest": (1.0, [W])})


TRANSFORMS = {
    "hessian": (lambda f: autograd.hessian(lambda x: anp.sum(f(x, W)))(X), 2),
    "python_scalars": (lambda f: autograd.grad(f, (0, 1))(0.3, 0.8), 1),
    "containers": (in_containers, 1),
    **{
        "-".join(steps): (_nest(steps), length)
        for length in (1, 2, 3)
        for steps in itertools.product(("grad", "make_jvp", "jacobian"), repeat=length)
        if steps.count("jacobian") < 2
    },
}


@pytest.mark.parametrize("complex_", [False, True], ids=["real", "complex"])
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", TRANSFORMS)
def test_cell(name, kind, complex_):
    run, order = TRANSFORMS[name]
    check_cell(run, order, kind, complex_, anp)
