import pytest

from engines import FUNCTIONAL, load


# Compiling for JAX takes most of these tests' time.
@pytest.fixture(
    params=[pytest.param(e, marks=[pytest.mark.slow] * (e == "jax")) for e in FUNCTIONAL]
)
def engine(request):
    return load(request.param)


@pytest.fixture(params=["forward", "reverse"])
def mode(request):
    return request.param
