"""The example for PyMC."""

from pathlib import Path

import pytensor
import pytest

pytest.importorskip("pymc")

DOCS = Path(__file__).parents[3] / "docs"


@pytest.mark.slow
def test_nuts_recovers_the_parameters_of_the_example(monkeypatch):
    pytest.importorskip("celerite2")
    monkeypatch.syspath_prepend(DOCS / "examples")
    import bessel_in_pymc

    with pytensor.config.change_flags(cxx=""):  # PyTensor 2 would compile C for a minute.
        draws = bessel_in_pymc.sample(100, chains=1)
    for name, truth in bessel_in_pymc.TRUTH.items():
        assert abs(draws[name].mean() - truth) < 3 * draws[name].std()
    assert draws["order"].std() < 0.1  # The prior's is 0.6.
