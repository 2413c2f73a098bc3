"""Compiled calls notice every change that torch would notice in the plain formula."""

import collections
import contextvars
import ctypes
import dataclasses
import functools
import gc
import importlib
import itertools
import os
import sys
import types
import weakref

import numpy as np
import pytest
import scipy.sparse
import scipy.stats
import torch
from numpy.random import default_rng, normal

import interop
from engines import assert_close
from interop.rules.implicit import linear_solve

NUMBERS = [2.0, 3.0, 4.0, 5.0]
ONE = torch.ones(1, dtype=torch.float64)


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()


@interop.primitive
def call(fn, x):
    return fn(x).detach()


call.rrule(lambda fn, x: (call(fn, x), lambda dy: (None, fn(dy))))


def compiled(fn, fullgraph=True):
    return torch.compile(fn, backend="aot_eager", fullgraph=fullgraph)


def value_and_slope(fn, *args):
    x = ONE.clone().requires_grad_()
    y = fn(x, *args)
    return y.item(), torch.autograd.grad(y, x)[0].item()


@pytest.mark.parametrize("fullgraph", [False, True])
@pytest.mark.parametrize("kind", [float, int])
def test_a_lambda_that_captures_a_number(fullgraph, kind):
    f = compiled(lambda x, k: call(lambda v: v * k, x), fullgraph)
    assert [value_and_slope(f, kind(k)) for k in NUMBERS] == [(k, k) for k in NUMBERS]


def _scale(k, v):
    return v * k


class Block(torch.nn.Module):
    def __init__(self, k):
        super().__init__()
        self.k = k

    def scale(self, v):
        return v * self.k

    def forward(self, x):
        return call(lambda v: v * self.k, x)


@pytest.mark.parametrize(
    "make",
    [lambda k: lambda v: v * k, lambda k: functools.partial(_scale, k), lambda k: Block(k).scale],
    ids=["closure", "partial", "method"],
)
def test_a_function_from_outside(make):
    f = compiled(lambda x, fn: call(fn, x), fullgraph=False)
    assert [value_and_slope(f, make(k)) for k in NUMBERS] == [(k, k) for k in NUMBERS]


def test_a_new_function_like_the_last_needs_no_new_graph():
    graphs = []
    f = torch.compile(lambda x, fn: call(fn, x), backend=lambda g, _: graphs.append(g) or g)
    for k in [2.0] * 3:
        assert value_and_slope(f, lambda v: v * k) == (2, 2)  # noqa: B023
    assert len(graphs) == 1


def test_modules_that_differ_in_a_number():
    blocks = [compiled(Block(k), fullgraph=False) for k in NUMBERS]
    assert list(map(value_and_slope, blocks)) == [(k, k) for k in NUMBERS]


class Config:
    k = 0.0


K, TABLE, BLOCK, OPTIONS = 0.0, np.zeros(1), Block(0.0), types.SimpleNamespace(inner={"k": 0.0})


def _set_global(k):
    global K
    K = k


def _set_table(k):
    TABLE[:] = k


installed = types.ModuleType("installed")
installed.__file__ = "site-packages/installed.py"
PLACES = {
    "package": (lambda v: v * installed.k, lambda k: setattr(installed, "k", k)),
    "global": (lambda v: v * K, _set_global),
    "class": (lambda v: v * Config.k, lambda k: setattr(Config, "k", k)),
    "module": (lambda v: v * BLOCK.k, lambda k: setattr(BLOCK, "k", k)),
    "nested": (lambda v: v * OPTIONS.inner["k"], lambda k: OPTIONS.inner.update(k=k)),
    "array": (lambda v: v * float(TABLE[0]), _set_table),
}


def _through(how, scale):
    if how == "argument":
        return lambda x: call(scale, x)
    f = interop.primitive(scale)
    f.rrule(lambda x: (f(x), scale))
    return f


@pytest.mark.parametrize("how", ["argument", "code"])
@pytest.mark.parametrize("place", PLACES)
def test_an_edit_between_calls(how, place):
    scale, write = PLACES[place]
    apply = _through(how, scale)
    f = compiled(lambda x: apply(x))
    for k in NUMBERS[:2]:
        write(k)
        assert value_and_slope(f) == (k, k)


@pytest.mark.parametrize("how", ["argument", "code"])
@pytest.mark.parametrize("place", PLACES)
def test_an_edit_within_the_compiled_function(how, place):
    scale, write = PLACES[place]
    apply = _through(how, scale)

    def chain(x):
        write(2.0)
        x = apply(x)
        write(3.0)
        return apply(x)

    f = compiled(chain, fullgraph=False)
    assert [value_and_slope(f) for _ in range(2)] == [(6, 6)] * 2


def test_and_of_a_global_in_the_primitives_own_module(monkeypatch):
    library = types.ModuleType("sweeping")
    monkeypatch.setitem(sys.modules, "sweeping", library)
    exec("k = 10.0\ndef scale(v): return v * k\ndef put(v):\n global k; k = v", vars(library))
    scale = _through("code", library.scale)

    def chain(x):
        library.put(2.0)
        x = scale(x)
        library.k = 3.0
        return scale(x)

    f = compiled(chain, fullgraph=False)
    assert [value_and_slope(f) for _ in range(2)] == [(6, 6)] * 2


def test_host_code_after_an_edit_within_the_compiled_function():
    product = interop.primitive(lambda x, *, a: a @ x, host=True, out=lambda x, *, a: x)
    product.rrule(lambda x, *, a: (a @ x, lambda dy: a.T @ dy))
    a = scipy.sparse.eye_array(1, format="csr")

    def chain(x):
        a.data[:] = 2.0
        x = product(x, a=a)
        a.data[:] = 3.0
        return product(x, a=a)

    assert value_and_slope(compiled(chain, fullgraph=False)) == (6, 6)


@pytest.mark.parametrize("host_rule", [False, True])
def test_what_host_code_writes_needs_no_new_graph(host_rule):
    state = types.SimpleNamespace(calls=0, k=2.0)

    @interop.primitive(host=True, elementwise=True)
    def scale(x, *, s):
        s.calls += 1
        return x * s.k

    scale.partials(lambda y, x, *, s: s.k, host=host_rule)
    f = compiled(lambda x: scale(x, s=state))
    assert [value_and_slope(f) for _ in range(12)] == [(2, 2)] * 12
    state.k = 3.0
    assert (value_and_slope(f), state.calls) == ((3, 3), 13)


def test_linearize_keeps_static_arguments_only_as_long_as_its_result():
    f = interop.primitive(lambda x, *, o: x * o.k, host=True, elementwise=True)
    f.partials(lambda y, x, *, o: o.k)
    options = Config()
    options.k, alive = 2.0, weakref.ref(options)
    _, linear = torch.func.linearize(functools.partial(f, o=options), ONE)
    del options
    gc.collect()
    assert_close(linear(ONE), 2 * ONE)
    del linear
    gc.collect()
    assert alive() is None


def test_array_code_that_draws_from_numpy():
    rng = np.random.default_rng(0)
    shifted = interop.primitive(lambda x: x + rng.normal())
    shifted.partials(lambda y, x: 1.0)
    f = compiled(lambda x: shifted(x), fullgraph=False)
    assert [f(0 * ONE).item() for _ in range(3)] == np.random.default_rng(0).normal(size=3).tolist()


def test_array_code_that_reads_the_environment(monkeypatch):
    scale = _through("code", lambda v: v * float(os.environ["GAIN"]))
    f = compiled(lambda x: scale(x))
    for k in NUMBERS[:2]:
        monkeypatch.setenv("GAIN", str(k))
        assert value_and_slope(f) == (k, k)


def test_array_code_that_asks_compiled_code():
    k = ctypes.c_double()
    address = ctypes.addressof(k)
    scale = _through("code", lambda v: v * float(np.frombuffer(ctypes.string_at(address, 8))[0]))
    f = compiled(lambda x: scale(x), fullgraph=False)
    for k.value in NUMBERS[:2]:
        assert value_and_slope(f) == (k.value, k.value)


class Wrapper(torch.nn.Module):
    def __init__(self, fn):
        super().__init__()
        self.fn = fn

    def forward(self, x):
        return self.fn(x)


RECORDERS = {
    "export": lambda f: torch.export.export(Wrapper(f), (ONE,)).module(),
    "fx": torch.fx.symbolic_trace,
}


@pytest.mark.parametrize("host", [False, True])
@pytest.mark.parametrize("trace", RECORDERS.values(), ids=RECORDERS)
def test_a_recorded_graph_has_each_call_with_its_own_state(host, trace):
    scale = interop.primitive(lambda x, *, c: x * c.k, host=host, elementwise=True)
    scale.partials(lambda y, x, *, c: c.k)
    config = Config()

    def chain(x):
        for config.k in (2.0, 3.0):
            x = scale(x, c=config)
        return x

    assert value_and_slope(trace(chain)) == (6, 6)


def test_host_code_can_use_autograd_in_a_compiled_graphs_first_run():
    def slope(x):
        return torch.autograd.functional.jacobian(torch.sin, torch.tensor(x))[0].numpy()

    f = interop.primitive(slope, host=True, out=lambda x: x)
    assert_close(torch.compile(lambda x: f(x), backend="aot_eager")(ONE), np.cos([1.0]))


def _in_a_package(source):
    package = types.ModuleType("package")
    package.__file__ = "site-packages/package.py"
    exec(compile(source, package.__file__, "exec"), vars(package))
    return package


def test_a_setting_behind_another_packages_function():
    package = _in_a_package("def gain(): return _settings['k']\n_settings = {}")
    scale = _through("code", lambda v: v * package.gain())
    f = compiled(lambda x: scale(x))
    for k in NUMBERS[:2]:
        package._settings["k"] = k
        assert value_and_slope(f) == (k, k)


def test_a_setting_deep_in_a_large_package():
    chain = "".join(f"def f{i}(): return f{i + 1}()\n" for i in range(600))
    package = _in_a_package(chain + "def f600(): return k")
    scale = _through("code", lambda v: v * package.f0())
    f = compiled(lambda x: scale(x), fullgraph=False)
    for package.k in NUMBERS[:2]:
        assert value_and_slope(f) == (package.k, package.k)


@pytest.mark.parametrize("cache", [functools.cache, functools.lru_cache(4)])
def test_a_cached_singleton(cache):
    settings = cache(Config)
    scale = _through("code", lambda v: v * settings().k)
    f = compiled(lambda x: scale(x))
    for settings().k in NUMBERS[:2]:
        assert value_and_slope(f) == (settings().k, settings().k)


class WarmUp:
    def __init__(self):
        self.step, self.state, self.log, self.schedule = 0, {"step": 0}, [], [4, 3, 2, 1]
        self.counter, self.variable = itertools.count(1), contextvars.ContextVar("k", default=0)

    def by_attribute(self):
        self.step += 1
        return self.step

    def by_assignment(self):
        last = self.step
        self.step = last + 1
        return last + 1

    def by_key(self):
        self.state["step"] += 1
        return self.state["step"]

    def by_log(self):
        self.log.append(None)
        return len(self.log)

    def by_schedule(self):
        return self.schedule.pop()

    def by_iterator(self):
        return next(self.counter)

    def by_context(self):
        self.variable.set(self.variable.get() + 1)
        return self.variable.get()


@pytest.mark.parametrize("how", [name for name in vars(WarmUp) if name.startswith("by_")])
def test_a_rule_that_uses_its_own_count(how):
    count, reverse = getattr(WarmUp(), how), interop.primitive(lambda x: x * 1)

    @reverse.rrule(surrogate=True)
    def _(x):
        strength = count()
        return x * 1, lambda dy: -strength * dy

    f = compiled(lambda x: reverse(x), fullgraph=False)
    assert [value_and_slope(f)[1] for _ in range(3)] == [-1, -2, -3]


def test_a_rule_that_only_counts_stays_in_the_graph():
    tally, scale = WarmUp(), interop.primitive(lambda x: 2 * x)
    tally.state["k"] = tally.k = 2.0

    @scale.rrule
    def _(x):
        tally.step += len(x)
        tally.state["step"] += 1
        tally.log.append("ran")
        k = tally.k
        return tally.state["k"] * x, lambda dy: k * dy

    assert value_and_slope(compiled(lambda x: scale(x))) == (2, 2)


@pytest.mark.parametrize(
    "draw",
    [lambda: default_rng().normal(), lambda: normal(), lambda: scipy.stats.norm.rvs()],  # noqa: NPY002
    ids=["new generator", "imported name", "scipy"],
)
def test_a_pullback_that_draws(draw):
    noisy = interop.primitive(lambda x: x * 1)
    noisy.rrule(lambda x: (x * 1, lambda dy: dy + float(draw())), surrogate=True)
    f = compiled(lambda x: noisy(x), fullgraph=False)
    assert len({value_and_slope(f)[1] for _ in range(3)}) == 3


@interop.primitive
def by_the_global(x):
    return x * K


by_the_global.partials(lambda y, x: K)


@pytest.mark.parametrize("trace", RECORDERS.values(), ids=RECORDERS)
def test_a_recorded_graph_keeps_the_globals_of_a_named_primitive(trace):
    def chain(x):
        for k in 2.0, 3.0:
            _set_global(k)
            x = by_the_global(x)
        return x

    recorded = trace(chain)
    _set_global(5.0)
    assert value_and_slope(recorded) == (6, 6)


@pytest.mark.parametrize(
    "statement",
    [
        "from lazy.config import k",
        "from .config import k",
        "from . import config; k = config.k",
        "import importlib; k = importlib.import_module('lazy.config').k",
    ],
)
def test_a_setting_that_is_imported_at_each_call(statement, monkeypatch):
    package, config, code = map(types.ModuleType, ["lazy", "lazy.config", "lazy.code"])
    package.config, code.__package__, code.__file__ = config, "lazy", f"{statement}.py"
    for module in package, config, code:
        monkeypatch.setitem(sys.modules, module.__name__, module)
    exec(compile(f"def scale(v):\n {statement}\n return v * k", code.__file__, "exec"), vars(code))
    scale = _through("code", code.scale)
    f = compiled(lambda x: scale(x), fullgraph=False)
    for config.k in NUMBERS[:2]:
        assert value_and_slope(f) == (config.k, config.k)


def test_and_from_a_module_that_the_first_call_loads(tmp_path, monkeypatch):
    (tmp_path / "late").mkdir()
    (tmp_path / "late/config.py").write_text("k = 2.0")
    (tmp_path / "late/__init__.py").write_text("def f(v):\n from .config import k\n return v * k")
    monkeypatch.syspath_prepend(tmp_path)
    scale = _through("code", importlib.import_module("late").f)
    f = compiled(lambda x: scale(x), fullgraph=False)
    assert value_and_slope(f) == (2, 2)
    sys.modules["late.config"].k = 3.0
    assert value_and_slope(f) == (3, 3)


def test_a_table_of_tensors_breaks_the_graph():
    table = 2 * ONE
    scale = _through("code", lambda v: v * table)
    assert value_and_slope(compiled(lambda x: scale(x), fullgraph=False)) == (2, 2)


@pytest.mark.parametrize("kind", [dict, collections.OrderedDict, set])
def test_a_lambda_that_captures_a_container_with_other_keys(kind):
    f = compiled(lambda x, keys: call(lambda v: v * (2 + ("more" in keys)), x), fullgraph=False)
    assert [value_and_slope(f, kind(keys)) for keys in ({}, {"more": 1})] == [(2, 2), (3, 3)]


def _with_its_slope_on_the_host(scale):
    f, slope = (interop.primitive(fn, host=True, elementwise=True) for fn in (scale, scale))
    f.rrule(lambda x: (f(x), lambda dy: slope(dy)), host=False)
    return f


@pytest.mark.parametrize("place", PLACES)
def test_host_code_in_a_backward_graph_sees_the_state_of_its_forward_pass(place):
    scale, write = PLACES[place]
    apply = _with_its_slope_on_the_host(scale)
    f, x, total = compiled(lambda x: apply(x)), ONE.clone().requires_grad_(), 0
    for k in 2.0, 3.0:
        write(k)
        total = total + f(x)
    write(7.0)
    assert torch.autograd.grad(total, x)[0].item() == 5


def test_and_keeps_what_it_writes():
    state = types.SimpleNamespace(k=2.0, latest=None)

    def scale(v):
        state.latest = v.item()
        return v * state.k

    apply = _with_its_slope_on_the_host(scale)
    x = ONE.clone().requires_grad_()
    y = compiled(lambda x: apply(x))(x)
    state.k = 3.0
    assert (torch.autograd.grad(5 * y, x)[0].item(), state.latest) == (10, 5)


def test_and_refuses_a_compiled_object_that_it_cannot_put_back():
    k = ctypes.c_double(2)
    apply = _with_its_slope_on_the_host(lambda v: v * k.value)
    y = compiled(lambda x: apply(x))(ONE.clone().requires_grad_())
    k.value = 3
    with pytest.raises(interop.RuleError, match="reads state that changed"):
        y.backward()


@pytest.mark.slow
def test_and_so_does_a_solvers_loop():
    config = Config()
    f = compiled(lambda b: linear_solve(lambda x, _: config.k * x, b, None), fullgraph=False)
    config.k, b = 2.0, ONE.clone().requires_grad_()
    y = f(b)
    config.k = 4.0
    assert_close(torch.autograd.grad(y, b)[0], np.array([0.5]))


@pytest.mark.parametrize("place", PLACES)
def test_linearize_keeps_the_state_of_host_code(place):
    scale, write = PLACES[place]
    write(2.0)
    f = interop.primitive(scale, host=True, elementwise=True)
    f.partials(lambda y, x: scale(1.0))
    _, linear = torch.func.linearize(f, ONE)
    write(3.0)
    assert linear(ONE).item() == 2


def test_linearize_keeps_what_array_code_writes_in_place():
    def slopes(y, x):
        table = x.new_zeros(2)
        table[1:] = x
        table *= 2
        return table.sum()

    square = interop.primitive(lambda x: x * x)
    square.partials(slopes)
    _, linear = torch.func.linearize(square, 3 * ONE)
    assert [linear(ONE).item() for _ in range(2)] == [6, 6]


def test_linearize_holds_its_point_beside_an_edit_in_place():
    square, x = interop.primitive(lambda x: x * x), ONE.clone()
    square.partials(lambda y, x: 2 * x)
    _, linear = torch.func.linearize(lambda x: torch.relu_(2 * square(x)).square(), x)
    before = linear(ONE).item()
    x += 1
    assert (before, linear(ONE).item()) == (16, 16)


@pytest.mark.slow
def test_inductor_cannot_move_an_edit_ahead_of_host_code():
    table = np.ones(1)
    weigh = interop.primitive(lambda x: x * table, host=True, out=lambda x: x)
    weigh.rrule(lambda x: (weigh(x), lambda dy: dy * table))

    def step(x):
        y = weigh(x.sin()).cos()
        table[:] = table * 2
        return y

    f = torch.compile(step)
    for k in 1, 2:
        inner = k * np.sin(1)
        assert_close(value_and_slope(f), (np.cos(inner), -np.sin(inner) * k * np.cos(1)))


def test_a_mistake_in_a_primitive_keeps_its_own_error():
    with pytest.raises(ZeroDivisionError):
        compiled(lambda x: call(lambda v: v * (1 / 0), x), fullgraph=False)(ONE)


scaling = None


@interop.primitive(host=True, elementwise=True)
def by_a_callable(x):
    return scaling(x)


@interop.primitive(host=True, elementwise=True)
def on_the_host(x):
    return x * K


@interop.primitive
def by_host_code(x):
    return on_the_host(x)


by_a_callable.rrule(lambda x: (scaling(x), scaling))
by_host_code.rrule(lambda x: (on_the_host(x), on_the_host))


@pytest.mark.parametrize("f", [by_a_callable, by_host_code])
@pytest.mark.parametrize("recorder", RECORDERS)
def test_a_recorded_graph_keeps_a_setting_that_is_behind_code(recorder, f):
    def put(k):
        global K, scaling
        K, scaling = k, functools.partial(_scale, k)

    put(2.0)
    recorded = RECORDERS[recorder](Wrapper(f))
    put(3.0)
    assert value_and_slope(recorded) == (2, 2)


@pytest.mark.parametrize("host", [False, True])
def test_an_exported_rule_may_name_its_outputs_in_any_order(host):
    both = interop.primitive(
        lambda x: {"a": 2 * x, "b": 3 * x}, host=host, out=lambda x: {"a": x, "b": x}
    )
    both.rrule(lambda x: ({"b": 3 * x, "a": 2 * x}, lambda dy: 2 * dy["a"] + 3 * dy["b"]))
    assert value_and_slope(RECORDERS["export"](lambda x: both(x)["a"])) == (2, 2)


@dataclasses.dataclass
class Spring:
    length: torch.Tensor
    k = 2.0


@interop.primitive
def force(spring):
    return spring.k * spring.length


force.rrule(lambda spring: (force(spring), lambda dy: {"length": spring.k * dy}))


def test_the_class_of_a_tree_is_guarded(monkeypatch):
    f = compiled(lambda x: force(Spring(x)))
    assert value_and_slope(f) == (2, 2)
    monkeypatch.setattr(Spring, "k", 3.0)
    assert value_and_slope(f) == (3, 3)


@pytest.mark.parametrize("recorder", RECORDERS)
def test_and_is_recorded(recorder, monkeypatch):
    recorded = RECORDERS[recorder](lambda x: force(Spring(x)))
    monkeypatch.setattr(Spring, "k", 3.0)
    assert value_and_slope(recorded) == (2, 2)


def test_export_refuses_a_call_inside_vmap():
    with pytest.raises(interop.UnsupportedError, match="cannot record by_the_global inside vmap"):
        RECORDERS["export"](torch.vmap(by_the_global))


def test_a_tree_that_dynamo_cannot_read_runs_outside_the_graph():
    @pytest.importorskip("jax").tree_util.register_dataclass
    @dataclasses.dataclass
    class Registered(Spring):
        pass

    assert value_and_slope(compiled(lambda x: force(Registered(x)), fullgraph=False)) == (2, 2)
