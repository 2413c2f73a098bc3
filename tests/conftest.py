"""Settings that every test shares. They must be in place before an engine is imported."""

import os

import pytest

# The suite runs one process per core, so threads within a process only contend.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("JAX_ENABLE_X64", "1")
os.environ.setdefault("JAX_NUM_CPU_DEVICES", "4")


@pytest.fixture
def engine(request):
    """One engine's transforms: see `engines.each`."""
    import engines

    return engines.load(request.param)
