import pytest

from rules.special.derivatives import ENGINES


# Compiling for JAX takes most of these tests' time.
@pytest.fixture(params=[pytest.param(e, marks=[pytest.mark.slow] * (e == "jax")) for e in ENGINES])
def engine(request):
    return request.param


@pytest.fixture(params=["forward", "reverse"])
def mode(request):
    return request.param
