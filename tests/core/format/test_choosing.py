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


@pytest.mark.slow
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
    assert "suite.py:" in repr(run)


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


@each(COMPILING)
def test_precedence_holds_under_vmap_and_compile(engine):
    f, x = identity(), engine.array(np.ones((3, 2)))
    add(f, "rrule", 2)
    add(f, "rrule", 3, when=lambda x: x.shape == (2,))
    assert_close(engine.compiled_grad(f)(x), np.full((3, 2), 2.0))
    for gradient in (engine.vmap(grad(engine, f)), engine.compiled_grad(engine.vmap(f))):
        assert_close(gradient(x), np.full((3, 2), 3.0))


@each()
def test_running_a_notebook_cell_again(engine):
    notebook = {"__name__": "__main__", "f": identity()}
    for slope in (2.0, 3.0):
        exec(f"f.partials(lambda y, x: {slope})", notebook)
        exec(f"f.partials(when=lambda x: x.shape == (3,))(lambda y, x: {10 * slope})", notebook)
    assert len(notebook["f"].rules) == 2
    assert (slopes(engine, notebook["f"]), slopes(engine, notebook["f"], 3)) == ((3, 3), (30, 30))


def _other(engine):
    return "torch" if engine.name == "jax" else "jax"


@each()
def test_opting_out(engine):
    f, tag = identity(), f"fast-{engine.name}"
    add(f, "partials", 2)
    add(f, "partials", 3, when=lambda x: True, tags=[tag, "other"])
    with interop.opt_out(tag, engine=_other(engine)):
        assert slopes(engine, f) == (3, 3)
    with interop.opt_out(tag, engine=engine.name):
        assert slopes(engine, f) == (2, 2)
        with pytest.raises(KeyError), interop.opt_out(f):  # noqa: PT012
            assert slopes(engine, f) == (1, 1)
            raise KeyError
        assert slopes(engine, f) == (2, 2)
    assert slopes(engine, f) == (3, 3)
    interop.opt_out(tag, engine=engine.name)
    later = identity()
    add(later, "partials", 4, tags=tag)
    assert (slopes(engine, f), slopes(engine, later)) == ((2, 2), (1, 1))


@each(COMPILING)
@pytest.mark.slow
def test_opting_out_reaches_code_compiled_before(engine):
    inner, x = identity(), engine.array(np.ones(2))
    add(inner, "rrule", 2, tags="compiled")
    outer = interop.primitive(lambda x: inner(x))
    gradient = engine.compiled_grad(outer)
    assert_close(gradient(x), np.full(2, 2.0))
    for target in ("compiled", inner):
        with interop.opt_out(target, engine=engine.name):
            assert_close(gradient(x), np.ones(2))
        assert_close(gradient(x), np.full(2, 2.0))


@each()
@each_mode
def test_opting_out_of_all_that_host_code_has(engine, mode):
    f = identity(host=True)
    add(f, "partials", 2, tags="only")
    with pytest.raises(interop.RuleError, match="opt_out would leave it none"):
        interop.opt_out(f, engine=engine.name)
    with interop.opt_out("only"), pytest.raises(interop.RuleError, match=r"opt_out\('only'\)"):
        mode(engine, f)(engine.array(np.ones(2)))


def test_mistakes_in_opting_out():
    for arguments, message in [
        (("tag", "pytorch"), "choose from"),
        ((np.sin,), "a primitive or a tag"),
        ((identity(),), "no rule to opt out of"),
    ]:
        with pytest.raises(interop.RuleError, match=message):
            interop.opt_out(*arguments)


@each()
def test_explain_gives_every_reason(engine):
    f = identity()
    add(f, "rrule", 1)
    exec("f.rrule(replace=True)(lambda x: None)", {"__name__": "elsewhere", "f": f})
    add(f, "rrule", 2, engines=_other(engine))
    add(f, "rrule", 3, when=lambda x: x.ndim == 2)
    add(f, "frule", 4, when=lambda x: x.ndim > 0)
    add(f, "rrule", 5, when=lambda x: x.ndim < 2)
    add(f, "rrule", 6, when=lambda x: x.ndim == 1)
    add(f, "rrule", 7, when=lambda x: x.ndim == 1, host=True)
    add(f, "rrule", 8, engines=engine.name, tags="explained")
    with interop.opt_out("explained"):
        explanation = interop.explain(f, engine.array(np.ones(2)), engine=engine.name)
        assert repr(explanation) == str(interop.explain(f, np.ones(2), engine=engine.name))
        assert slopes(engine, f) == (7, 4)
    reverse, forward = explanation.verdicts
    assert (reverse.rule, forward.rule) == (f.rules[6], f.rules[3])
    expected = ["less specific", "names only", "false here", "derived", "host rule serves first"]
    expected += ["higher orders", "ignored by opt_out('explained')"]
    for (_, reason), part in zip(reverse.others, expected, strict=True):
        assert part in reason
    assert "only the mode that it is written in" in forward.others[5][1]
    assert f"{engine.name}, forward mode: written in the frule at {__file__}:" in str(explanation)
    assert "was replaced by the rrule at <string>:1" in str(explanation)
    assert "needs arguments" in str(interop.explain(f))


@each()
def test_explain_without_a_written_rule(engine):
    def text(f):
        return str(interop.explain(f, np.ones(2), 1.0, engine=engine.name))

    assert "forward mode: derived from the rrule" in text(kinds.rrule)
    assert "an error, since" in text(interop.primitive(np.hypot))
    composite = text(interop.primitive(lambda x, w: kinds.both(x, w)))
    assert "the engine differentiates its array code" in composite
    assert f"inside it, both on {engine.name}: reverse mode by the rrule" in composite
