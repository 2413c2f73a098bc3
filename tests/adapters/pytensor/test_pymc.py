"""Primitives in PyMC models."""

import subprocess
import sys

import numpy as np
import pytest
import scipy.special
import scipy.stats

import interop
from graphs import HAS_JAX, PYTHON, assert_close
from interop.rules import ode, special, stable

pm = pytest.importorskip("pymc")

X = np.array([1.0, 2.5, 4.0])


def bessel_model(jv=special.jv):
    with pm.Model() as model:
        x = pm.Data("x", X)
        observed = pm.Data("observed", scipy.special.jv(1.5, X))
        order = pm.Normal("order", 2.0)
        pm.Normal("y", jv(order, x), 0.1, observed=observed, shape=x.shape)
    return model


def log_density(order, x):
    misfit = scipy.stats.norm.logpdf(scipy.special.jv(order, x) - scipy.special.jv(1.5, x), 0, 0.1)
    return scipy.stats.norm.logpdf(order, 2) + misfit.sum()


def expected(order, x):
    slope = (log_density(order + 1e-5, x) - log_density(order - 1e-5, x)) / 2e-5
    return [log_density(order, x), np.array([slope])]


def test_data_that_is_resized_after_compiling():
    model = bessel_model()
    f = model.compile_fn([model.logp(), model.dlogp()], mode=PYTHON)
    for x in X, X, X, X[:1], np.linspace(1, 9, 50):
        pm.set_data({"x": x, "observed": scipy.special.jv(1.5, x)}, model=model)
        assert_close(f({"order": np.array(1.7)}), expected(1.7, x), rtol=1e-7)


def test_sizes_that_come_from_coordinates():
    last = interop.primitive(lambda p: p[16] * p)
    with pm.Model(coords={"row": [0], "column": range(17)}) as model:
        logits = pm.Normal("logits", dims=("row", "column"))
        shifted = logits - stable.logsumexp(logits, axis=1, keepdims=True)
        y = last(logits[0])
    model.set_dim("row", 2, [0, 1])
    value = np.arange(34.0).reshape(2, 17)
    assert_close(shifted.eval({logits: value}, mode=PYTHON), scipy.special.log_softmax(value, 1))
    assert_close(y.eval({logits: value}, mode=PYTHON), 16 * value[0])


def test_an_object_that_builds_a_model_and_passes_its_own_method():
    class Decay:
        def field(self, y, t, _):
            return -self.rate * y

        def __init__(self):
            with pm.Model() as self.model:
                self.rate = pm.Normal("rate")
                path = ode.odeint(self.field, pm.Data("start", np.ones(1)), np.arange(2.0), None)
                pm.Potential("end", path[-1, 0])

    model = Decay().model
    slope = model.compile_fn(model.dlogp(), mode=PYTHON)({"rate": np.array(0.5)})
    assert_close(slope, np.array([-0.5 - np.exp(-0.5)]), rtol=1e-6)


def test_a_function_with_no_rule_gets_a_sampler_without_gradients():
    from pymc.sampling.mcmc import assign_step_methods

    for jv, sampler in (special.jv, pm.NUTS), (interop.primitive(scipy.special.jv), pm.Slice):
        assert list(assign_step_methods(bessel_model(jv))[1]) == [sampler]


@pytest.mark.skipif(not HAS_JAX, reason="needs JAX")
def test_a_jax_sampler_can_differentiate_the_model():
    import jax
    from pymc.sampling.jax import get_jaxified_logp

    logp = get_jaxified_logp(bessel_model())
    value, (slope,) = jax.jit(jax.value_and_grad(logp))([np.array(1.7)])
    assert_close([value, slope[None]], expected(1.7, X), rtol=1e-7)


def run_script(path, folder):
    result = subprocess.run([sys.executable, path], cwd=folder, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-4000:]
    return result.stdout


IN_OTHER_PROCESSES = """
import numpy as np, pymc as pm, pytensor, interop

def cube():  # It has no name in a module, and so is pickled with its rule.
    f = interop.primitive(lambda x: x**3, host=True, elementwise=True)
    f.rrule(lambda x: (x**3, lambda dy: 3 * x**2 * dy))
    return f

if __name__ == "__main__":
    pytensor.config.cxx, pytensor.config.linker = "", "py"
    with pm.Model():
        pm.Normal("y", cube()(pm.Normal("x", 1.0)), 0.1, observed=8.0)
        options = dict(chains=2, cores=2, mp_ctx="spawn", compute_convergence_checks=False)
        trace = pm.sample(50, tune=100, random_seed=0, progressbar=False, **options)
    assert "tree_depth" in trace.sample_stats
    np.testing.assert_allclose(trace.posterior["x"].mean("draw"), [2, 2], atol=0.01)
"""


@pytest.mark.slow
def test_chains_in_other_processes(tmp_path):
    (tmp_path / "chains.py").write_text(IN_OTHER_PROCESSES)
    run_script("chains.py", tmp_path)
