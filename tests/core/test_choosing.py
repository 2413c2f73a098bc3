"""Precedence between rules, and the record of which ran."""

import threading

import numpy as np
import pytest

import interop
import kinds
from engines import COMPILING, assert_close, derivative, each, each_mode, grad, to_numpy


def identity(host=False):
    return interop.primitive(lambda x: x * 1, host=host, elementwise=True)


def add(f, kind, slope, **options):
    """A rule that says the slope is `slope`, so that a result shows which rule ran."""
    rule = {
        "rrule": lambda x: (f(x), lambda dy: slope * dy),
        "frule": lambda ts, x: (f(x), slope * ts[0]),
        "partials": lambda y, x: float(slope),
    }[kind]
    getattr(f, kind)(**options)(rule)


def slopes(engine, f, size=2):
    x = engine.array(np.ones(size))
    return tuple(to_numpy(mode(engine, f)(x))[0] for mode in (grad, derivative))


@each()
def test_precedence(engine):
    f = identity()
    assert slopes(engine, f) == (1, 1)
    add(f, "rrule", 2)
    assert slopes(engine, f) == (2, 2)
    add(f, "frule", 3)
    assert slopes(engine, f) == (2, 3)
    add(f, "frule", 4, when=lambda x: x.shape == (2,) and x.dtype == np.float64)
    assert (slopes(engine, f), slopes(engine, f, 3)) == ((4, 4), (2, 3))
    add(f, "rrule", 5, when=lambda x: x.ndim == 1)
    assert (slopes(engine, f), slopes(engine, f, 3)) == ((5, 4), (5, 5))
    add(f, "partials", 6, when=lambda x: x.ndim == 1)
    assert slopes(engine, f) == (6, 6)
    add(f, "rrule", 7, engines="torch" if engine.name == "jax" else "jax")
    assert slopes(engine, f) == (6, 6)
    add(f, "rrule", 8, engines=[engine.name])
    assert slopes(engine, f) == (8, 8)
    add(f, "frule", 9, engines=[engine.name], when=lambda x: x.shape == (3,))
    assert (slopes(engine, f), slopes(engine, f, 3)) == ((8, 8), (9, 9))


@each()
def test_a_host_rule_serves_first_order_in_the_modes_written(engine):
    f = identity(host=True)
    add(f, "rrule", 2)
    add(f, "partials", 3, host=False)
    assert slopes(engine, f) == (2, 3)


@each()
def test_array_code_with_only_a_host_rule(engine):
    f = interop.primitive(lambda x: x * 1)
    add(f, "rrule", 2, host=True)
    assert slopes(engine, f) == (2, 1)
    if engine.name in COMPILING:
        assert_close(engine.compiled_grad(f)(engine.array(np.ones(2))), np.full(2, 2.0))


@each()
def test_collisions(engine):
    f = identity()
    add(f, "rrule", 2, tags="old")
    add(f, "rrule", 3)
    assert len(f.rules) == 1
    elsewhere = {"__name__": "elsewhere", "f": f}
    for kind, rule in (("rrule", "lambda x: None"), ("partials", "lambda y, x: 4.0")):
        with pytest.raises(interop.RuleError, match=r"test_choosing\.py:\d+.*replace=True"):
            exec(f"f.{kind}({rule})", elsewhere)
    exec("f.frule(lambda ts, x: (f(x), 5 * ts[0]))", elsewhere)
    assert slopes(engine, f) == (3, 5)
    exec("f.partials(replace=True)(lambda y, x: 4.0)", elsewhere)
    assert slopes(engine, f) == (4, 4)
    assert len(f.rules) == 1


@each(COMPILING)
def test_a_new_rule_reaches_code_compiled_before(engine):
    f, x = identity(), engine.array(np.ones(2))
    gradient = engine.compiled_grad(f)
    for slope in (1, 2, 3):
        assert_close(gradient(x), np.full(2, float(slope)))
        add(f, "rrule", slope + 1)


@each()
@pytest.mark.parametrize("kind", kinds.KINDS)
@each_mode
def test_first_order_runs_one_rule_once(engine, kind, mode):
    f = kinds.KINDS[kind]
    with interop.record() as ran:
        mode(engine, lambda x: f(x, 1.0))(engine.array(np.ones(2)))
    (run,) = ran
    assert (run.primitive, run.engine) == (f, engine.name)
    assert run.derived == (kind in (("frule",) if mode is grad else ("rrule", "host_array")))
    assert run.mode == ("reverse" if mode is grad else "forward")
    assert run.rule.host == (kind in ("host_both", "host_only"))
    assert f"{kind} on {engine.name}" in repr(run)
    assert "kinds.py:" in repr(run)


@each()
def test_a_record_holds_only_its_own_block_and_thread(engine):
    step = lambda: grad(engine, lambda x: kinds.rrule(x, 1.0))(engine.array(np.ones(2)))  # noqa: E731
    with interop.record() as outer:
        step()
        with interop.record() as inner:
            step()
        thread = threading.Thread(target=step)
        thread.start()
        thread.join()
    step()
    assert (len(outer), len(inner)) == (2, 1)
