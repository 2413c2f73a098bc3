"""`watch`, on programs that use glue and primitives."""

import gc
import subprocess
import sys
import threading
import tracemalloc

import numpy as np
import pytest

import engines
import interop
from conformance.handwritten import glue, glue_with_both_modes, jax_forward_glue, primitive
from conformance.subjects import X
from engines import COMPILING, FUNCTIONAL, NAMES, grad, to_numpy
from interop_conformance import UsageError, watch
from interop_conformance.reports import html, machine

pytestmark = pytest.mark.slow
each_kind = pytest.mark.parametrize("make", [glue, glue_with_both_modes, primitive])


def sine(np, x):
    return np.sin(x)


def square(np, x):
    return x * x


def root(np, x):
    return np.sqrt(x)


def ramp(np, x):
    return (x + np.abs(x)) / 2


def cosine(np, x):
    return np.cos(x)


def verdicts(report):
    """For each function, its worst status."""
    order = ["unsupported", "pass", "unchecked", "inconclusive", "fail"]
    return {r.name: r.status for r in sorted(report.results, key=lambda r: order.index(r.status))}


@engines.each(sorted({*NAMES, *FUNCTIONAL}))
@each_kind
def test_the_wrong_one_is_named_with_its_place_and_input(engine, make):
    right, wrong = make(engine, sine, cosine), make(engine, square, lambda np, x: 3 * x)

    def model(x):
        return wrong(right(x)).sum()

    with watch() as calls:
        engine.grad(model)(engine.array(X))
    report = calls.check()
    assert verdicts(report) == {"sine": "pass", "square": "fail"}, report
    (failure,) = report.problems
    assert failure.caller == f"{__file__}:{model.__code__.co_firstlineno + 1}"
    assert "handwritten.py:" in failure.location
    assert failure.inputs == "x: float64[3] from 0.5646 to 0.9636"
    assert failure.discrepancy.expected == pytest.approx(2 * failure.discrepancy.at)
    assert failure.discrepancy.cause == "constant factor 1.5"


@engines.each()
@pytest.mark.parametrize("make", [glue_with_both_modes, primitive])
def test_forward_mode_is_checked_if_it_was_used(engine, make):
    wrong = make(engine, square, lambda np, x: x)
    with watch() as calls:
        engines.derivative(engine, wrong)(engine.array(X))
    assert [(r.check, r.status) for r in calls.check().results] == [
        ("value", "pass"),
        ("jvp", "fail"),
    ]


@engines.each()
@each_kind
def test_results_are_the_same_to_the_bit_and_nothing_is_left_behind(engine, make):
    f = make(engine, sine, cosine)
    x = engine.array(np.random.default_rng(0).normal(size=200).astype(np.float32))
    gradient = grad(engine, lambda x: f(x) * x + f(x * x) / 3 + engine.np.exp(x))
    expected = to_numpy(gradient(x))
    before = hooks()
    with pytest.raises(KeyError), watch():  # noqa: PT012
        np.testing.assert_array_equal(to_numpy(gradient(x)), expected)
        assert hooks() != before
        raise KeyError
    assert hooks() == before


def hooks():
    found = [interop.adapter.Engine.call, list(sys.meta_path)]
    if torch := sys.modules.get("torch"):
        functions = torch.autograd.function
        found += [functions.custom_function_call]
        found += [
            dict(vars(kind)) for kind in (functions.FunctionMeta, functions.BackwardCFunction)
        ]
    if jax := sys.modules.get("jax"):
        found += [jax.custom_vjp.__call__, jax.custom_jvp.__call__]
    if autograd := sys.modules.get("autograd"):
        found += [autograd.core.VJPNode.__init__, autograd.core.JVPNode.__init__]
    return found


@engines.each(["jax"])
def test_a_custom_jvp_keeps_the_order_of_its_sums(engine):
    f = engine.jax.custom_jvp(lambda x: engine.np.sin(x) + x * x)
    f.defjvps(lambda dx, y, x: dx * engine.np.cos(x) + dx * x + x * dx)
    gradient = grad(engine, lambda x: f(x) + engine.np.exp(x))
    x = engine.array(np.random.default_rng(0).normal(size=200))
    with watch():
        got = gradient(x)
    np.testing.assert_array_equal(got, gradient(x))


def test_only_an_engine_that_the_program_imports_is_touched():
    code = """
import sys, interop_conformance
with interop_conformance.watch() as calls:
    import autograd, autograd.extend
    f = autograd.extend.primitive(lambda x: x * x)
    autograd.extend.defvjp(f, lambda y, x: lambda dy: dy * x)
    autograd.grad(f)(2.0)
assert [r.status for r in calls.check().results] == ["pass", "fail"]
assert not {"torch", "jax"} & set(sys.modules)
assert type(autograd.__loader__) is type(autograd.__spec__.loader) is type(autograd.core.__loader__)
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@engines.each()
def test_the_engines_own_rules_are_left_alone(engine):
    own = {"jax": lambda x: engine.jax.nn.softplus(engine.jax.nn.relu(x))}.get(engine.name)
    with watch() as calls:
        grad(engine, own or engine.np.tanh)(engine.array(X))
    assert len(calls) == 0
    assert not calls.check().ok
    assert "no primitive and no hand-written gradient was called" in str(calls.check())


@engines.each()
def test_a_fault_at_a_late_extreme_is_kept(engine):
    f = glue(engine, square, lambda np, x: 2 * np.abs(x))
    with watch(max_calls=3) as calls:
        for step in range(20):
            grad(engine, f)(engine.array(X + (step % 7) - 9 * (step == 13)))
    assert len(calls) == 3
    (failure,) = calls.check().problems
    assert failure.example == 14
    assert "3 of its 20 calls were kept" in str(calls.check())


@engines.each(["autograd"])
def test_equal_calls_are_kept_once_and_another_kind_finds_room(engine):
    f = glue(engine, square, lambda np, x: x * (2 if x.ndim == 1 else 3))
    with watch(max_calls=4) as calls:
        for _ in range(5):
            grad(engine, f)(X)
        assert len(calls) == 1
        for step in range(9):
            grad(engine, f)(np.array([0, step / 9, 2]))
        grad(engine, f)(np.ones((2, 2)))
    assert [result.example for result in calls.check().problems] == [15]


@engines.each(["autograd"])
def test_memory_is_bounded(engine):
    f, limit = glue(engine, sine, cosine), 2**20
    tracemalloc.start()
    try:
        with watch(max_calls=1000, max_bytes=limit) as calls:
            for step in range(60):
                grad(engine, f)(np.full(10_000, step + 0.5))
            gc.collect()
            during = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert len(calls) == limit // 80_000
    assert during < 2.5 * limit


@engines.each(["autograd"])
def test_a_call_too_large_to_keep_is_unchecked(engine):
    with watch(max_bytes=8) as calls:
        grad(engine, glue(engine, sine, cosine))(X)
    (result,) = calls.check().results
    assert (result.status, "max_bytes" in result.message) == ("unchecked", True)


@engines.each(sorted({*NAMES, *FUNCTIONAL}))
@each_kind
@pytest.mark.filterwarnings("ignore:.*encountered in")
def test_the_first_derivative_that_is_not_finite_is_named(engine, make):
    before, after = make(engine, sine, cosine), make(engine, square, lambda np, x: 2 * x)
    f = make(engine, root, lambda np, x: 0.5 / np.sqrt(x))
    with watch(max_calls=1) as calls:
        for step in range(7):
            x = engine.array(np.array([0.5, abs(step % 4 - 3) / 4]))
            engine.grad(lambda x: after(f(before(x)) + 1).sum())(x)
    report = calls.check()
    assert verdicts(report) == {"sine": "pass", "root": "fail", "square": "pass"}, report
    (failure,) = report.problems
    assert (failure.example, failure.check) == (4, "vjp")
    assert "NaN or infinite on finite input" in failure.message
    assert failure.inputs == "x: float64[2] from 0 to 0.4794"


@engines.each()
@pytest.mark.parametrize("make", [glue_with_both_modes, primitive])
@pytest.mark.filterwarnings("ignore:.*encountered in")
def test_a_tangent_that_is_not_finite_is_named(engine, make):
    f, after = make(engine, root, lambda np, x: 0.5 / np.sqrt(x)), make(engine, sine, cosine)
    with watch(max_calls=1) as calls:
        for x in (X, X - 0.6):
            engines.derivative(engine, lambda x: after(f(x)))(engine.array(x))
    assert [(r.name, r.check, r.example) for r in calls.check().problems] == [("root", "jvp", 2)]


@engines.each(COMPILING)
@each_kind
def test_a_compiled_call_is_unchecked_with_the_remedy(engine, make):
    f = make(engine, square, lambda np, x: x)
    if engine.name == "torch":
        engine.torch.compiler.reset()
        compiled = engine.torch.compile(lambda x: f(x) + 1, backend="aot_eager", fullgraph=True)
        eager, remedy = engine.torch.compiler.set_stance, "force_eager"
    else:
        compiled = engine.jax.jit(lambda x: f(x) + 1)
        eager, remedy = engine.jax.disable_jit, True
    if make is not primitive and engine.name == "torch":
        del f.__self__.jvp  # Dynamo would leave such a Function to run eagerly.
    with watch() as calls:
        np.testing.assert_allclose(to_numpy(grad(engine, compiled)(engine.array(X))), X)
    (result,) = calls.check().results
    assert result.status == "unchecked"
    assert eager.__name__ in result.message
    with watch() as calls, eager(remedy):
        grad(engine, compiled)(engine.array(X))
    assert verdicts(calls.check()) == {"square": "fail"}


@engines.each(["torch"])
def test_a_function_at_a_graph_break_is_checked(engine):
    f = glue(engine, square, lambda np, x: x)
    compiled = engine.torch.compile(lambda x: f(x + 1) * 2, backend="aot_eager")
    with watch() as calls:
        got = grad(engine, compiled)(engine.array(X))
    np.testing.assert_allclose(to_numpy(got), 2 * (X + 1))
    assert [result.status for result in calls.check().results] == ["pass", "fail"]


@engines.each(COMPILING)
@each_kind
@pytest.mark.parametrize("inside", [False, True])
def test_every_row_of_nested_vmaps_is_checked(engine, make, inside):
    x = np.arange(1.0, 25.0).reshape(2, 3, 4)
    for slope, status in [(lambda np, x: 2 * x, "pass"), (lambda np, x: 2 * np.abs(x), "fail")]:
        f = make(engine, square, slope)
        mapped = engine.vmap(engine.vmap(grad(engine, f) if inside else f))
        with watch() as calls:
            (mapped if inside else grad(engine, mapped))(engine.array(np.where(x == 19, -x, x)))
        assert verdicts(calls.check()) == {"square": status}, calls.check()


@engines.each()
def test_an_entry_on_a_kink_is_no_alarm(engine):
    for factor, status in [(1, "pass"), (2, "fail")]:
        f = glue(engine, ramp, lambda np, x, k=factor: k * (x > 0) * np.ones_like(x))
        with watch() as calls:
            grad(engine, f)(engine.array(X - 0.9))
        assert verdicts(calls.check()) == {"ramp": status}


@engines.each()
def test_a_surrogate_can_be_named(engine):
    def reverse(np, x):
        return x * 1

    with watch() as calls:
        grad(engine, glue(engine, reverse, lambda np, x: -np.ones_like(x)))(engine.array(X))
    assert "--surrogate" in str(calls.check())
    assert calls.check(surrogates="reverse").ok
    with pytest.raises(UsageError, match="no call of revers was seen"):
        calls.check(surrogates=["revers"])


@engines.each(COMPILING)
def test_a_program_that_differentiates_nothing_has_its_calls_checked(engine):
    f, g = glue(engine, square, lambda np, x: x), glue(engine, sine, cosine)
    with watch() as calls:
        f(engine.array(X))
        assert verdicts(calls.check()) == {"square": "fail"}
        grad(engine, g)(engine.array(X))
    assert calls.check().ok
    assert "square: it was called but never differentiated" in str(calls.check())


@engines.each()
def test_the_options_of_check(engine):
    with watch() as calls:
        grad(engine, glue(engine, sine, cosine))(engine.array(X))
    assert [r.check for r in calls.check(checks=["second", "purity"]).results] == [
        "second",
        "purity",
    ]
    assert calls.check(checks=["purity", "dtype"], seed=3).ok
    assert calls.check(require="jvp").ok == (engine.name != "jax")
    assert not calls.check(keyword="other").results
    assert verdicts(calls.check(checks="vjp", wrt="other")) == {"sine": "unchecked"}


@engines.each(["torch"])
def test_calls_of_other_threads_and_of_nested_watches(engine):
    f = glue(engine, sine, cosine)
    with watch() as outer, watch() as inner:
        thread = threading.Thread(target=grad(engine, f), args=[engine.array(X)])
        thread.start()
        thread.join()
    assert (len(outer), len(inner)) == (1, 1)


@engines.each(["torch"])
@pytest.mark.parametrize(("factor", "status"), [(1, "pass"), (1.1, "fail")])
def test_torch_functions_as_people_write_them(engine, factor, status):
    torch = engine.torch

    class InPlace(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, settings):
            ctx.mark_dirty(x)
            ctx.scale = settings["scale"]
            return x.mul_(ctx.scale)

        @staticmethod
        @torch.autograd.function.once_differentiable
        def backward(ctx, dy):
            return factor * ctx.scale * dy, None

    class Dropout(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.mask = torch.rand(x.shape) < 0.5
            return x * ctx.mask

        @staticmethod
        def backward(ctx, dy):
            return vars(ctx).pop("mask") * factor * dy  # It can run only once.

    class Loss(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, target, rows):
            ctx.save_for_backward(x, target, rows)
            return ((x - target)[rows] ** 2).sum(), rows.flip(0)

        @staticmethod
        def backward(ctx, dy, _):
            x, target, rows = ctx.saved_tensors
            gradient = torch.zeros_like(x).index_add(0, rows, 2 * (x - target)[rows])
            return factor * dy * gradient, None, None

    class Determinant(torch.autograd.Function):
        @staticmethod
        def forward(ctx, a):
            ctx.save_for_backward(a)
            return 2 * torch.linalg.cholesky(a).diagonal().log().sum()

        @staticmethod
        def backward(ctx, dy):
            return factor * dy * ctx.saved_tensors[0].inverse()

    class Recompute(torch.autograd.Function):
        @staticmethod
        def forward(ctx, layer, x, *parameters):
            ctx.layer, ctx.x = layer, x.detach().requires_grad_()
            return layer(x)

        @staticmethod
        def backward(ctx, dy):
            with torch.enable_grad():
                y = factor * ctx.layer(ctx.x)
            return None, *torch.autograd.grad(y, [ctx.x, *ctx.layer.parameters()], dy)

    torch.manual_seed(0)
    layer, x = torch.nn.Linear(4, 4), torch.randn(6, 4)
    with watch() as calls:
        with torch.autocast("cpu"):
            hidden = Dropout.apply(layer(x))
        hidden = InPlace.apply(hidden.float().T + 1, {"scale": 0.5}).T
        hidden = Recompute.apply(layer, hidden, *layer.parameters())
        loss = Loss.apply(hidden, x, torch.tensor([0, 2, 2]))[0]
        (loss + Determinant.apply(hidden.T @ hidden + torch.eye(4))).backward()
    gradient, state = layer.weight.grad.clone(), torch.get_rng_state()
    report = calls.check()
    names = ["Dropout", "InPlace", "Recompute", "Loss", "Determinant"]
    assert verdicts(report) == dict.fromkeys(names, status), report
    assert torch.equal(gradient, layer.weight.grad)
    assert torch.equal(state, torch.get_rng_state())


@engines.each(["jax"])
@pytest.mark.parametrize(("factor", "status"), [(1, "pass"), (1.1, "fail")])
def test_jax_functions_as_people_write_them(engine, factor, status):
    jax, jnp = engine.jax, engine.np

    def noisy(scale, params, key):
        return scale * params["w"] * jax.random.normal(key, (3,), jnp.float32)

    def pull(scale, residual, dy):
        return {"w": factor * noisy(scale, {"w": dy}, residual), "unused": None}, None

    noisy = jax.custom_vjp(noisy, nondiff_argnums=[0])
    noisy.defvjp(lambda scale, params, key: (noisy(scale, params, key), key), pull)

    @jax.custom_gradient
    def cube(x):
        return x**3, lambda dy: factor * 3 * dy * x**2

    # With 64-bit types on, this tangent would have another dtype than its value.
    default_dtype = jax_forward_glue(engine, sine, lambda np, x: factor * np.cos(x) * np.ones(3))

    def model(w):
        return default_dtype(cube(noisy(2, {"w": w, "unused": 1}, jax.random.key(0)))).sum()

    with jax.enable_x64(False), watch() as calls:
        jax.grad(model)(jnp.asarray(X))
    assert verdicts(calls.check()) == dict.fromkeys(["noisy", "cube", "sine"], status), (
        calls.check()
    )


@engines.each(["jax"])
def test_a_call_that_cannot_be_made_again_is_unchecked(engine):
    def model(x):
        return glue(engine, _once(), cosine)(x).sum()

    with watch() as calls:
        engine.jax.grad(model)(engine.array(X))
    assert verdicts(calls.check()) == {"once": "unchecked"}


@engines.each(["torch"])
def test_glue_that_only_attaches_a_gradient_is_unchecked(engine):
    class Attach(engine.torch.autograd.Function):
        @staticmethod
        def forward(ctx, value, slope, x):
            ctx.slope = slope
            return value.clone()

        @staticmethod
        def backward(ctx, dy):
            return None, None, dy * ctx.slope

    with watch() as calls:
        grad(engine, lambda x: Attach.apply(x.detach().sin(), x.detach().cos(), x))(engine.array(X))
    (problem,) = calls.check().problems
    assert (problem.status, "for x, which it does not read" in problem.message) == (
        "unchecked",
        True,
    )


@engines.each()
def test_one_wrong_entry_of_a_large_call_is_found(engine):
    x = np.random.default_rng(0).uniform(0.5, 1, (70, 1000))
    x[41, 7] = 1.25
    for error, entries in [(0, []), (0.01, ["x[41, 7]"])]:
        f = glue(engine, square, lambda np, x, error=error: x * (2 + error * (x > 1)))
        with watch() as calls:
            grad(engine, f)(engine.array(x))
        report = calls.check(checks="vjp")
        assert [r.discrepancy.entry for r in report.problems] == entries
        assert "sums of its entries" in str(report)


@engines.each(["autograd"])
@pytest.mark.parametrize(("factor", "status"), [(1, "pass"), (1.01, "fail")])
def test_a_sum_over_entries_next_to_a_kink_is_no_alarm(engine, factor, status):
    def total(np, x):
        return np.abs(x).sum()

    with watch() as calls:
        grad(engine, glue(engine, total, lambda np, x: factor * np.sign(x)))(np.r_[X, 1e-13])
    assert verdicts(calls.check()) == {"total": status}


@engines.each(sorted({*NAMES, *FUNCTIONAL}))
def test_trees_unused_outputs_and_second_order_are_undisturbed(engine):
    pair = interop.primitive(lambda p: (p["w"] ** 3 * p["b"][0], p["w"] + 1))

    @pair.rrule
    def _(p):
        w, (b,) = p["w"], p["b"]
        return pair(p), lambda dy: {"w": 3 * dy[0] * w**2 * b + dy[1], "b": [dy[0] * w**3]}

    f = glue_with_both_modes(engine, sine, cosine)
    first = grad(engine, lambda p: f(pair(p)[0]))
    second, p = grad(engine, lambda p: first(p)["w"]), engine.array({"w": X, "b": [X - 1]})
    with watch() as calls:
        got = second(p)
    engines.assert_close(got, second(p), rtol=0)
    assert verdicts(calls.check()) == {"<lambda>": "pass", "sine": "pass"}, calls.check()


@engines.each(["torch"])
def test_batched_gradients_and_checkpoints_are_undisturbed(engine):
    from torch.utils.checkpoint import checkpoint

    f, x = glue(engine, sine, cosine), engine.array(X).requires_grad_()
    with watch() as calls:
        jacobian = engine.torch.autograd.functional.jacobian(f, x, vectorize=True)
        for reentrant in (True, False):
            checkpoint(f, x, use_reentrant=reentrant).sum().backward()
    engines.assert_close([jacobian, x.grad], [np.diag(np.cos(X)), 2 * np.cos(X)])
    assert verdicts(calls.check()) == {"sine": "pass"}


@engines.each(["autograd"])
def test_every_format_shows_the_call(engine):
    with watch() as calls:
        grad(engine, glue(engine, square, cosine))(X)
    for render in (html.as_html, machine.as_json, machine.as_junit):
        assert "x: float64[3] from 0.6 to 1.3" in render(calls.check())


@engines.each(["autograd"])
def test_a_call_of_a_local_function_says_why_it_is_not_saved(engine, tmp_path):
    with watch() as calls:
        grad(engine, glue(engine, square, cosine))(X)
    (failure,) = calls.check(save=tmp_path).problems
    assert "define square at the top level" in failure.reproduce


@engines.each(["torch"])
def test_plain_forward_mode_of_a_function(engine):
    f = glue(engine, root, lambda np, x: 0.5 / np.sqrt(x))
    with watch(max_calls=1) as calls:
        for x in (X, X - 0.6):
            engine.driver.jvp(lambda xs: [f(*xs)], [engine.array(x)], [engine.array(X)])
    assert [(r.check, r.example, r.status) for r in calls.check().results] == [
        ("jvp", 2, "fail"),
        ("value", 1, "pass"),
        ("jvp", 1, "pass"),
    ]


def _once():
    tickets = [None]

    def once(np, x):
        tickets.pop()
        return np.sin(x)

    return once


@engines.each()
def test_a_model_of_library_functions_passes(engine):
    from interop.rules import linalg, special

    def model(a):
        values, vectors = linalg.eigh(a @ a.T)
        return (special.jv(1.5, values) + vectors[0] ** 2).sum()

    with watch() as calls:
        engine.grad(model)(engine.array(np.outer(X, X - 1) + np.eye(3)))
    assert len(calls) == 2, calls
    assert calls.check().ok, calls.check()


@pytest.mark.parametrize("limits", [{"max_calls": 0}, {"max_bytes": 1.5}])
def test_a_limit_must_be_a_positive_integer(limits):
    with pytest.raises(UsageError, match="positive integer"), watch(**limits):
        pass
