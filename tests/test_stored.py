"""What any release stored opens today, and what is stored today names nothing private."""

import ast
import copy
import io
import json
import pickle
import re
import subprocess
import sys
import types
import zipfile
from pathlib import Path

import numpy as np
import pytest
import scipy.special
import torch
from torch.fx.experimental.proxy_tensor import make_fx

import interop
import interop_conformance
import storable
from engines import assert_close, derivative, each, grad, to_numpy
from interop.rules import basic, special, stable
from interop_conformance.reports.machine import as_json

DATA = Path(__file__).parent / "data/stored"
X = np.array([0.5, 2.0])
PROTOCOLS = range(pickle.HIGHEST_PROTOCOL + 1)

needs_torch_213 = pytest.mark.skipif(
    torch.__version__ < "2.13", reason="torch 2.13 wrote the program"
)


@pytest.fixture(scope="module", params=sorted(path.name for path in DATA.iterdir()))
def folder(request):
    """The files of one format."""
    return DATA / request.param


@pytest.fixture(scope="module")
def loaded(folder):
    return pickle.loads((folder / "everything.pickle").read_bytes())


def value_and_slope(f, x=X):
    x = torch.tensor(x, requires_grad=True)
    y = f(x)
    return y, torch.autograd.grad(y.sum(), x)[0]


def private_names(data):
    """A pickle has a module and a name side by side, with a few bytes between them."""
    return re.findall(rb"interop[\w.]*\._[\w.]*|interop[\w.]*\W[^a-zA-Z]{0,4}_[a-zA-Z]\w*", data)


def unzipped(file):
    with zipfile.ZipFile(file) as archive:
        return b"".join(map(archive.read, archive.namelist()))


def test_what_has_a_name_loads_as_itself(loaded):
    for name, value in loaded["public"].items():
        assert value is getattr(interop, name)
    for (family, name), f in loaded["library"].items():
        assert f is getattr(sys.modules[f"interop.rules.{family}"], name)
    assert loaded["values"]["named"] is storable.named
    assert loaded["values"]["zero"] is interop.ZeroTangent


def test_primitives_by_value_have_every_attribute(loaded):
    """If this fails for a new attribute, raise `FORMAT_VERSION` and add a migration."""

    def attributes(value):
        if isinstance(value, interop.Primitive | type(storable.named.signature)):
            value = vars(value)
        elif hasattr(value, "_asdict"):
            value = value._asdict()
        elif hasattr(value, "func"):
            value = value.func, value.args, value.keywords
        if isinstance(value, dict):
            varying = "__doc__", "location", "replaced", "choices", "compiled_by"
            return {k: k in varying or attributes(v) for k, v in value.items()}
        return [*map(attributes, value)] if isinstance(value, tuple) else value

    assert attributes(loaded["unnamed"]) == attributes(storable.unnamed())
    assert len(loaded["unnamed"]["host"].replaced) == 1


@each()
def test_primitives_by_value_use_their_rules(loaded, engine):
    array, host, ufunc, constant = loaded["unnamed"].values()
    x, ones = engine.array(X), np.ones(2)
    assert_close(array(x, 2, scale=3.0), 3 * X**2)
    assert_close(grad(engine, array)(x), 2 * ones)
    assert_close(derivative(engine, array)(x), 4 * ones)
    assert_close(grad(engine, array)(engine.array(X[None])), 6 * ones[None])
    with interop.opt_out("stored"):
        assert_close(grad(engine, array)(x), 4 * ones)
    assert_close(host(x), 5 * X**3)
    assert_close(grad(engine, host)(x), 15 * ones)
    assert_close(grad(engine, lambda t: ufunc(t=t))(x), 2 / np.sqrt(np.pi) * np.exp(-(X**2)))
    assert_close(grad(engine, lambda x: x * constant(x))(x), 2 * X**3)
    assert len(array.make_examples(np.random.default_rng(0))) == 1


@each()
def test_contracts_methods_and_surrogates(engine):
    assert private_names(pickle.dumps(storable.with_contracts())) == []
    loaded = pickle.loads((DATA / "3/contracts.pickle").read_bytes())
    slope = grad(engine, loaded["kernel"])(engine.array(np.float32([X, 0 * X])))
    np.testing.assert_allclose(to_numpy(slope), np.float32([-(X**-2), X * np.nan]), strict=True)
    with pytest.raises(interop.UnsupportedError, match="surrogate"):
        derivative(engine, loaded["surrogate"])(engine.array(X))
    assert_close(type("Other", (), {"power": loaded["method"]})().power(X), X**2)
    assert_close(loaded["bound"](X), 2 * X)


def test_values(loaded):
    values, today = loaded["values"], storable.core_values() | storable.library_values()
    assert {k: type(v) for k, v in values.items()} == {k: type(v) for k, v in today.items()}
    assert values["spec"] == interop.Spec((2, 3), np.float32)
    assert values["not_implemented"].why == "no formula"
    assert interop.unthunk(values["thunk"]) == 16
    np.testing.assert_equal(vars(values["example"]), vars(today["example"]))
    np.testing.assert_equal(vars(values["csr"]), vars(today["csr"]))
    for name in "rule_error", "unsupported", "no_derivative", "convergence", "opt_out":
        assert repr(values[name]) == repr(today[name])
    assert "cholesky" in str(values["singular"])
    assert_close(values["eigh"].eigenvalues, np.linalg.eigvalsh(storable.MATRIX))
    assert "torch, reverse mode" in repr(values["explanation"])
    assert [(run.primitive, run.rule.fn) for run in values["record"]] == [
        (storable.named, storable.cube_rrule)
    ]
    assert vars(values["registered"]) == vars(today["registered"])


def test_a_saved_model(folder):
    model = torch.load(folder / "model.pt", weights_only=False)
    expected = 2 * scipy.special.jv(1.3, X) + X / 2, 7 * scipy.special.jvp(1.3, X)
    assert_close(value_and_slope(model), expected)
    assert model.own.fn.__self__ is model


@pytest.mark.slow
def test_a_pickle_opens_before_interop_is_imported(folder):
    code = """if True:
        import pickle, sys
        print(pickle.loads(open(sys.argv[1], "rb").read())["unnamed"]["host"](2.0))
    """
    command = sys.executable, "-c", code, folder / "everything.pickle"
    result = subprocess.run(command, cwd=DATA.parents[1], capture_output=True, text=True)
    assert result.stdout == "40.0\n", result.stderr


@each(["jax"])
def test_functions_of_two_engines(engine):
    jv, solve, jv_in_x = pickle.loads((DATA / "1/primitives.pickle").read_bytes())
    assert jv is special.jv
    y, slope = value_and_slope(lambda a: solve(a, np.ones(1)), np.array([[2.0]]))
    assert (y.item(), slope.item()) == (0.5, -0.25)
    slope = grad(engine, lambda x: jv_in_x(1.3, x))(engine.array(X))
    assert_close(slope, scipy.special.jvp(1.3, X))


@needs_torch_213
def test_an_exported_program_of_the_library():
    program = torch.export.load(DATA / "1/exported.pt2").module()
    value = scipy.special.jv(1.5, X).sum() + np.sqrt(X).sum() + np.linalg.norm(X, 3)
    slope = scipy.special.jvp(1.5, X) + 0.5 / np.sqrt(X) + (X / np.linalg.norm(X, 3)) ** 2
    assert_close(value_and_slope(program), (value, slope))


@needs_torch_213
def test_an_exported_program_keeps_its_rules_and_its_wrt(folder):
    program = torch.export.load(folder / "guarded.pt2").module()
    v, x = np.array([1.3]), np.array([2.0])
    expected = scipy.special.jv(v, x) + x**3, scipy.special.jvp(v, x) + 7
    assert_close(value_and_slope(lambda x: program(torch.tensor(v), x), x), expected)
    with pytest.raises(interop.NoDerivativeError, match="wrt="):
        value_and_slope(lambda v: program(v, torch.tensor(x)), v)


def test_every_exported_call_of_the_library_gives_what_it_gave(folder):
    for line in (folder / "calls.jsonl").read_text().splitlines():
        key, inputs, outputs = json.loads(line)
        ys = torch.ops.interop.call(key, [torch.tensor(storable.decoded(*x)) for x in inputs])
        assert len(ys) == len(outputs), key
        for y, output in zip(ys, outputs):
            y, expected = y.numpy(), storable.decoded(*output)
            if ast.literal_eval(key)[1] in storable.SPECTRAL:  # A vector's phase is free.
                y, expected = abs(y), abs(expected)
            np.testing.assert_allclose(y, expected, 1e-10, 1e-13, err_msg=key, strict=True)


def test_the_report_keeps_its_fields(folder):
    def fields(document):
        result = document["results"][-1]
        return {
            (at, k) for at, d in enumerate([document, result, result["discrepancy"]]) for k in d
        }

    stored = json.loads((folder / "report.json").read_text())
    today = json.loads(as_json(storable.report()))
    assert today["format_version"] == stored["format_version"]
    assert fields(today) >= fields(stored)
    assert today["counts"] == stored["counts"]


def test_a_pickled_report(folder):
    report = pickle.loads((folder / "report.pickle").read_bytes())
    assert type(report) is interop_conformance.Report
    assert [result.status for result in report.results] == ["pass", "fail"]
    assert "cube" in str(report)


def test_the_scan_finds_private_names():
    found = b" ".join(private_names((DATA / "1/everything.pickle").read_bytes()))
    assert b"interop._primitive" in found
    assert b"interop.rules.special._bessel" in found
    for protocol in PROTOCOLS:
        assert private_names(pickle.dumps(basic._tanh_reverse, protocol))


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_pickle_names_nothing_private(protocol):
    everything = storable.everything()
    everything["tree"] = interop.tree.flatten
    if protocol < 2:  # These cannot pickle `__slots__`.
        del everything["values"]
    data = pickle.dumps(everything, protocol)
    assert private_names(data) == []
    assert value_and_slope(pickle.loads(data)["unnamed"]["array"])[1].tolist() == [2, 2]


def test_a_saved_model_names_nothing_private():
    torch.save(storable.Model(), file := io.BytesIO())
    assert private_names(unzipped(file)) == []


def test_a_primitive_from_a_later_release_is_refused():
    f = storable.unnamed()["array"]
    with pytest.raises(interop.RuleError, match="a later release pickled cube"):
        copy.copy(f).__setstate__(f.__getstate__() | {"format_version": 1000})


def test_a_primitive_goes_by_the_package_that_exports_it(monkeypatch):
    package, private = types.ModuleType("theirs"), types.ModuleType("theirs._code")
    monkeypatch.setitem(sys.modules, package.__name__, package)
    monkeypatch.setitem(sys.modules, private.__name__, private)
    exec("import interop\n@interop.primitive\ndef f(x): return x", vars(private))
    assert b"theirs._code" in pickle.dumps(private.f)
    package.f = private.f
    assert b"_code" not in pickle.dumps(private.f)
    assert pickle.loads(pickle.dumps(private.f)) is private.f


def test_an_exported_program_names_nothing_private():
    torch.export.save(storable.guarded_program(), file := io.BytesIO())
    assert private_names(unzipped(file)) == []


def test_a_library_function_is_exported_by_its_public_module():
    calls = (DATA / "1/calls.jsonl").read_text().splitlines()
    had_keys = {ast.literal_eval(json.loads(call)[0])[1] for call in calls}
    for (family, name), f in storable.library().items():
        if name in had_keys:
            traced = storable.Traced(f, f.make_examples(np.random.default_rng(0))[0])
            (key,) = storable.keys_in(torch.export.export(traced, traced.inputs).graph)
            assert ast.literal_eval(key)[:2] == (f"interop.rules.{family}", name)


def test_a_traced_gradient_names_no_part_of_a_rule():
    traced = storable.Traced(stable.logaddexp, interop.Example(X, -X))
    module = make_fx(traced.gradient)(*traced.inputs)
    assert "_share" in module.code
    assert "interop.rules.stable._" not in module.code
    assert_close(module(*traced.inputs), (scipy.special.expit(2 * X), scipy.special.expit(-2 * X)))


def test_loading_a_program_imports_nothing():
    key = repr(("this", "f", (("<tensor>",), {})))
    with pytest.raises(interop.RuleError, match="import this first"):
        torch.ops.interop.call(key, [torch.ones(1)])
    assert "this" not in sys.modules
