"""Settings that every test shares. They must be in place before an engine is imported."""

import os
from importlib.metadata import distributions

import pytest

# The suite runs one process per core, so threads within a process only contend.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("JAX_ENABLE_X64", "1")
os.environ.setdefault("JAX_NUM_CPU_DEVICES", "4")
# Nearly all of JAX's time here goes to compiling programs that run once. XLA aborts on a flag that
# it does not know, so the second is only for the release that it was tried on.
os.environ.setdefault("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")
if any(each.version.startswith("0.10.") for each in distributions(name="jaxlib")):
    os.environ.setdefault("XLA_FLAGS", "--xla_cpu_use_fusion_emitters=false")


@pytest.fixture
def engine(request):
    """One engine's transforms: see `engines.each`."""
    import engines

    return engines.load(request.param)
