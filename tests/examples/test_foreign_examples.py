"""The two programs of docs/foreign.md."""

import numpy as np
import pytest
import scipy.integrate

import interop
from interop.rules.ode import ConvergenceError, odeint

torch, jax = pytest.importorskip("torch"), pytest.importorskip("jax")
pytestmark = [pytest.mark.slow, pytest.mark.acceptance]


def reactions(y, t, rates):
    flows = rates[0] * y[0], rates[1] * y[1] ** 2, rates[2] * y[1] * y[2]
    return np.array([flows[2] - flows[0], flows[0] - flows[1] - flows[2], flows[1]])


def test_a_stiff_system_in_a_torch_loop(capsys):
    pytest.importorskip("diffrax")
    import stiff

    def by_radau(rates):
        options = {"method": "Radau", "rtol": 1e-10, "atol": 1e-14}
        slope = lambda t, y: reactions(y, t, rates)  # noqa: E731
        return scipy.integrate.solve_ivp(slope, (0, 1e4), [1, 0, 0], **options).y[0, -1]

    rates, known = stiff.RATES.clone().requires_grad_(), stiff.RATES.numpy()
    (gradient,) = torch.autograd.grad(stiff.concentrations(rates, stiff.TIMES)[-1, 0], rates)
    moves = 1e-4 * np.diag(known)
    expected = [
        (by_radau(known + move) - by_radau(known - move)) / (2 * move.sum()) for move in moves
    ]
    np.testing.assert_allclose(gradient, expected, rtol=1e-4)
    stiff.main()
    assert float(capsys.readouterr().out.split()[-1]) < 1e-4


def test_odeint_points_to_that():
    with pytest.raises(ConvergenceError, match=r"interop\.foreign: see docs/examples/stiff\.py"):
        odeint(reactions, np.array([1.0, 0, 0]), [0, 1e4], [0.04, 3e7, 1e4], max_steps=500)


def test_a_torch_network_in_a_numpyro_model():
    pytest.importorskip("numpyro")
    import network_in_numpyro as example

    network = example.network()
    w, b, v, c = (p.detach().numpy() for p in network.parameters())
    samples = example.posterior(interop.foreign(network, "torch"))
    expected = example.posterior(lambda x: v @ jax.numpy.tanh(w @ x + b) + c)
    assert np.all(abs(samples.mean(0) - example.TRUTH) < 0.3 * expected.std(0))
    np.testing.assert_allclose(samples.std(0), expected.std(0), rtol=0.25)
