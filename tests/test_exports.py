"""The public names. Adding one is a promise, and removing one breaks somebody's program."""

import importlib
import inspect
import tomllib
from pathlib import Path

import pytest

EXPORTS = {
    "interop": """
        Array ArrayT Example NoDerivativeError Primitive RuleError Spec Thunk UnsupportedError
        ZeroTangent accumulate as_numbers call_with_inner_ad closure concrete constant engine_of
        explain
        foreign frule_via_ad namespace not_implemented opt_out primitive record rrule_via_ad
        stop_gradient trace_elementwise tree unthunk while_loop with_fallback
    """,
    "interop.tree": "Structure flatten leaf_paths unflatten",
    "interop.adapter": """
        Call DelegatingEngine Engine Flat HostJob Like Linearization
        Node Source Plan Pullback engine_names flatten
        formulas importing_engine installed_engines lapack linearize load_engine pick place present
        primitives_in push registration require_engine tracing unflatten
    """,
    "interop.adapter.staging": """
        LOOP_HAS_NO_DERIVATIVE PROBE Baked CapturedError Closure CompiledSnapshot Layout Lifted
        LinearizeJob Overlay PullJob Reversible Rows Snapshot Usage ValueJob being_transposed
        by_running_again closure_over conform frames_of is_parallel is_strict is_taken_for_real
        is_ufunc
        dynamo_constant fingerprint if_repeated if_same_value instances
        is_declared_constant is_equivalent lift_captured owned private_copy pull_back push_forward
        redirect_updates refuse_undeclared_complex run_ufunc running running_name tokens transposing
        calling recast unflatten_result with_batch_first
    """,
    "interop_torch": "engine override register register_all",
    "interop_jax": "closure_cache engine register register_all",
    "interop_autograd": "AutogradEngine engine register register_all",
    "interop_conformance": "Calls Report Result UsageError assert_conforms check glue watch",
}
ENGINES = {"interop_torch": "torch", "interop_jax": "jax", "interop_autograd": "autograd"}


@pytest.fixture(params=EXPORTS)
def module(request):
    if request.param in ENGINES:
        pytest.importorskip(ENGINES[request.param])
    return importlib.import_module(request.param)


def test_the_exported_names(module):
    assert sorted(module.__all__) == sorted(EXPORTS[module.__name__].split())


def test_each_function_and_class_has_a_docstring(module):
    for name in module.__all__:
        value = getattr(module, name)
        if inspect.isroutine(value) or inspect.isclass(value):
            assert value.__doc__, name
            # A dataclass or a namedtuple that has none is given its signature.
            assert not value.__doc__.startswith(f"{name}("), name


def test_the_version_is_the_distributions():
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text("utf-8"))
    assert importlib.import_module("interop").__version__ == project["project"]["version"]


@pytest.mark.slow
def test_a_typed_consumer_gets_back_its_own_kind_of_array(monkeypatch):
    mypy = pytest.importorskip("mypy.api")
    for engine in "torch", "jax":
        pytest.importorskip(engine)
    monkeypatch.chdir(Path(__file__).parents[1])  # For the project's settings, and its cache.
    report, _, status = mypy.run(["--strict", "tests/data/typed_consumer.py"])
    assert status == 0, report
