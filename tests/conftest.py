"""Settings that every test shares. They must be in place before an engine is imported."""

import gc
import os
import tempfile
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
# The processes of one run compile many of the same operations.
if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
    _PROGRAMS = tempfile.TemporaryDirectory(prefix="interop-tests-")
    os.environ["JAX_COMPILATION_CACHE_DIR"] = _PROGRAMS.name
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"

# What docs/install.md says that torch 2.11 cannot compile, by the words of Dynamo's refusal.
LIMITS_OF_TORCH_2_11 = {
    "AsPythonConstantNotImplementedError": "a static argument that is an arbitrary object",
    "__dict__) keys": "a dataclass",
    "builtin repr [<class": "a closure that the compiled function makes",
    "function.__get__": "a primitive that is a method",
}
ON_TORCH_2_11 = any(each.version.startswith("2.11.") for each in distributions(name="torch"))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    try:
        return (yield)
    except Exception as error:
        for words, what in LIMITS_OF_TORCH_2_11.items():
            if ON_TORCH_2_11 and words in str(error):
                pytest.xfail(f"torch 2.11 cannot compile {what}")
        raise


@pytest.fixture(autouse=True, scope="module")
def _few_full_collections():
    """The engines' caches grow to millions of objects, which each would search again."""
    gc.collect()
    gc.freeze()
    gc.set_threshold(*gc.get_threshold()[:2], 1000)


@pytest.fixture
def engine(request):
    """One engine's transforms: see `engines.each`."""
    import engines

    return engines.load(request.param)
