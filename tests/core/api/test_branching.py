"""Asking for a value, branching on one, and what the engine says of itself."""

import numpy as np
import pytest

import interop
from engines import COMPILING, assert_close, each, each_mode, grad
from interop import RuleError

X = np.array([0.3, 0.7, 1.1])


def answers(question, engine, transform):
    """What `question(x)` gives in the code of a primitive, under `transform`."""
    seen = []

    @interop.primitive
    def f(x):
        seen.append(question(x))
        return 2 * x

    transform(engine.adapter.register(f))(engine.array(X))
    return set(seen)


def flag_and_count(x):
    xp = interop.namespace(x)
    return repr((interop.concrete(xp.all(x > 0.5)), interop.concrete(xp.count_nonzero(x > 0.5))))


def test_numpy_and_python_values_are_concrete():
    assert flag_and_count(X) == "(False, 2)"
    assert interop.concrete(True) is True
    assert interop.concrete(3) == 3


@each()
@each_mode
def test_eager_values_are_concrete(engine, mode):
    assert answers(flag_and_count, engine, lambda f: f) == {"(False, 2)"}
    assert answers(flag_and_count, engine, lambda f: mode(engine, f)) == {"(False, 2)"}


@each(COMPILING)
def test_mapped_and_compiled_values_are_not(engine):
    def batch_of_one(f):
        return lambda x: engine.vmap(f)(x[None])

    def mapped_grad(f):
        return engine.vmap(grad(engine, f))

    for transform in (engine.vmap, batch_of_one, mapped_grad, engine.compile):
        assert answers(flag_and_count, engine, transform) == {"(None, None)"}


@each(COMPILING)
def test_a_value_that_is_not_mapped_is_concrete_under_vmap(engine):
    fixed = engine.array(X)
    assert answers(lambda x: flag_and_count(fixed), engine, engine.vmap) == {"(False, 2)"}


@each(["torch"])
def test_torch_has_other_tensors_with_no_one_value(engine):
    from torch.fx.experimental.proxy_tensor import make_fx

    torch = engine.torch
    assert answers(flag_and_count, engine, make_fx) == {"(None, None)"}
    assert interop.concrete(torch.ones((), dtype=bool, device="meta")) is None

    seen, x = [], engine.array(X).requires_grad_()
    y = 2 * x
    y.register_hook(lambda dy: seen.append(interop.concrete(dy[0] > 0)))
    torch.autograd.grad(y, x, torch.eye(3, dtype=x.dtype), is_grads_batched=True)
    assert seen == [None]


@each()
@pytest.mark.parametrize("x", [np.array(0.5), X > 0, X[:1] > 0])
def test_concrete_takes_one_boolean_or_integer(engine, x):
    with pytest.raises(RuleError, match=r"concrete: argument 'x'.*one boolean or integer"):
        interop.concrete(engine.array(x))


def careful_length(v):
    xp = interop.namespace(v)
    scale = xp.max(xp.abs(v))
    return scale * xp.sqrt(xp.sum((v / scale) ** 2))


def bare_length(v):
    xp = interop.namespace(v)
    with np.errstate(over="ignore"):
        y = xp.sqrt(xp.sum(v * v))
    return interop.with_fallback(y, xp.isfinite(y), careful_length, v)


length = interop.primitive(bare_length)
length.rrule(lambda v: (y := length(v), lambda dy: dy * v / y))

SCALES = np.array([1.0, 1e200])
ROWS = SCALES[:, None] * [3.0, 4.0]


@each()
def test_the_fallback_serves_where_the_value_is_not_safe(engine):
    compiled = [engine.compile(length)] if engine.name in COMPILING else []
    for row, scale in zip(ROWS, SCALES):
        for f in (engine.adapter.register(length), *compiled):
            assert_close(f(engine.array(row)), 5 * scale)
        assert_close(grad(engine, length)(engine.array(row)), np.array([0.6, 0.8]))


@each(COMPILING)
def test_each_row_of_a_batch_takes_its_own_branch(engine):
    @interop.primitive
    def f(x):
        return interop.with_fallback({"y": x}, x > 0.5, lambda x: {"y": -x}, x)["y"]

    for mapped in (engine.vmap(f), engine.compile(engine.vmap(f))):
        assert_close(mapped(engine.array(X)), X * [-1, 1, 1])


@each()
def test_a_fallback_that_is_not_needed_does_not_run(engine):
    runs = []

    @interop.primitive(host=True, elementwise=True)
    def negated(x):
        runs.append(x)
        return -x

    f = interop.primitive(lambda x: interop.with_fallback(x, x > 0, negated, x))
    compiled = [engine.compile(f)] if engine.name in COMPILING else []
    for g in (engine.adapter.register(f), *compiled):
        runs.clear()
        assert_close(g(engine.array(X)), X)
        assert not runs
        assert_close(g(engine.array(-X)), X)
        assert len(runs) == 1


@each(COMPILING)
def test_a_mapped_branch_has_no_derivative_of_its_own(engine):
    with pytest.raises(RuleError, match="write a rule"):
        engine.vmap(grad(engine, interop.primitive(bare_length)))(engine.array(ROWS))


@each()
def test_what_an_engine_says_of_itself(engine):
    is_jax = engine.name == "jax"
    eager = interop.engine_of(X)._replace(
        name=engine.name, has_forward_mode=True, fuses=is_jax, compiles_loops=is_jax
    )
    assert eager.on_cpu
    assert not eager.is_compiling
    assert answers(interop.engine_of, engine, lambda f: grad(engine, f)) == {eager}
    if engine.name in COMPILING:
        assert answers(interop.engine_of, engine, engine.vmap) == {eager}
        compiled = eager._replace(fuses=True, is_compiling=True)
        assert answers(interop.engine_of, engine, engine.compile) == {compiled}


@each(["torch"])
def test_one_array_elsewhere_is_enough_not_to_be_on_a_cpu(engine):
    x = engine.array(X)
    assert interop.engine_of({"x": x, "n": 3}).on_cpu
    assert not interop.engine_of({"x": x, "y": x.to("meta")}).on_cpu


@each(["torch"])
def test_dynamo_can_trace_the_questions(engine):
    def f(x):
        return x + (interop.concrete(x[0] > 0) is None) + interop.engine_of(x).is_compiling

    assert_close(engine.compile(f)(engine.array(X)), X + 2)


@each(["torch"])
def test_an_inner_gradient_leaves_nothing_tracked(engine):
    torch, weight = engine.torch, engine.array(2.0)

    def force(x):
        x = x.detach().requires_grad_()
        return torch.autograd.grad((weight * x**3).sum(), x, create_graph=True)[0]

    assert force(engine.array(X)).grad_fn is not None
    y = interop.call_with_inner_ad(force, engine.array(X))
    assert y.grad_fn is None
    assert_close(y, 6 * X**2)
    weight.requires_grad_()
    y = interop.call_with_inner_ad(force, engine.array(X))
    assert_close(torch.autograd.grad(y.sum(), weight)[0], np.sum(3 * X**2))


@each()
@each_mode
def test_a_function_with_an_inner_gradient_has_derivatives(engine, mode):
    def f(x):
        return interop.call_with_inner_ad(grad(engine, lambda x: x**3), x)

    assert_close(mode(engine, f)(engine.array(X)), 6 * X)
