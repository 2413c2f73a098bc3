"""`signature=` and `dtype=`: a kernel sees core shapes, in its own precision."""

import numpy as np
import pytest

import interop
from engines import COMPILING, assert_close, derivative, each, each_mode, grad, to_numpy
from interop import RuleError, Spec

RNG = np.random.default_rng(0)
BATCHED = pytest.mark.parametrize("batched", [False, True, "x"], ids=str)


def matvec(batched=False, **options):
    """s * (a @ x), and a list of the shapes that its code saw."""
    seen = []

    def product(a, x):
        return np.einsum("...ij,...j", a, x)

    def run(a, x, s):
        seen.append((a.shape, x.shape, s.shape))
        leading = [array.ndim - core for array, core in ((a, 2), (x, 1), (s, 0))]
        assert leading == {False: [0, 0, 0], True: [1, 1, 1], "x": [0, 1, 0]}[batched]
        assert all(array.flags.carray for array in (a, x, s))
        assert "dtype" not in options or {a.dtype, x.dtype, s.dtype} == {np.dtype(options["dtype"])}
        return s[..., None] * product(a, x)

    f = interop.primitive(run, signature="(m,n),(n),()->(m)", batched=batched, **options)

    @f.rrule
    def _(a, x, s):
        def pullback(dy):
            np.copyto(x.copy(), dy[..., :1], casting="no")  # It has the same dtype.
            g = s[..., None] * dy
            ds = (dy * product(a, x)).sum(-1)
            return g[..., None] * x[..., None, :], product(a.mT, g), ds

        return run(a, x, s), pullback

    @f.frule
    def _(tangents, a, x, s):
        da, dx, ds = tangents
        assert [(t.shape, t.dtype) for t in tangents] == [(v.shape, v.dtype) for v in (a, x, s)]
        dy = s[..., None] * (product(da, x) + product(a, dx)) + ds[..., None] * product(a, x)
        return run(a, x, s), dy

    return f, seen


def native(a, x, s):
    return s[..., None] * (a * x[..., None, :]).sum(-1)


def arguments(a=(), x=(), s=()):
    """Every size is 3, so that a misaligned axis would broadcast without complaint."""
    return RNG.normal(size=(*a, 3, 3)), RNG.normal(size=(*x, 3)), RNG.normal(size=s)


def squared(f):
    return lambda args: f(*args) ** 2


LOOPS = [((), (), ()), ((), (3,), ()), ((3,), (), ()), ((2, 1), (3,), (1,)), ((), (0,), ())]


@BATCHED
@pytest.mark.parametrize("loops", LOOPS, ids=str)
def test_on_numpy(batched, loops):
    args = arguments(*loops)
    assert_close(matvec(batched)[0](*args), native(*args))


@each()
@BATCHED
@pytest.mark.parametrize("loops", LOOPS, ids=str)
def test_leading_axes_broadcast(engine, batched, loops):
    f, args = matvec(batched)[0], engine.array(arguments(*loops))
    for mode in grad, derivative:
        assert_close(mode(engine, squared(f))(args), mode(engine, squared(native))(args))


@each()
def test_batched_code_is_called_once(engine):
    (f, seen), args = matvec(True), engine.array(arguments((2, 1), (4,)))
    grad(engine, squared(f))(args)
    assert seen == [((8, 3, 3), (8, 3), (8,))]


def _gradient(engine, f):
    return lambda *args: grad(engine, squared(f))(args)


MAPS = {
    "value": lambda e, f, axes: e.vmap(f, axes),
    "vmap of grad": lambda e, f, axes: e.vmap(_gradient(e, f), axes),
    "grad of vmap": lambda e, f, axes: _gradient(e, e.vmap(f, axes)),
    "vmap of jvp": lambda e, f, axes: e.vmap(lambda *v: derivative(e, squared(f))(v), axes),
}


@each(COMPILING)
@BATCHED
@pytest.mark.parametrize("name", MAPS)
def test_mapped(engine, batched, name):
    """`a` is shared, `x` has a loop of its own, and `s` has fewer axes."""
    (f, seen), args = matvec(batched), engine.array(arguments((), (3, 3), (3,)))
    ours, theirs = (MAPS[name](engine, g, (None, 0, 0))(*args) for g in (f, native))
    assert_close(ours, theirs)
    if batched is True:
        assert seen == [((9, 3, 3), (9, 3), (9,))]


@each(COMPILING)
@BATCHED
def test_nested_maps(engine, batched):
    f, args = matvec(batched)[0], engine.array(arguments((3,), (3,), (3,)))

    def nested(g):
        return engine.vmap(engine.vmap(_gradient(engine, g), (None, 0, None)), (0, None, None))

    assert_close(nested(f)(*args), nested(native)(*args))


@each(COMPILING)
@BATCHED
@pytest.mark.slow
def test_compiled_in_another_precision(engine, batched):
    args = arguments((2, 1), (3,))
    singles = engine.array(tuple(np.float32(x) for x in args))
    gradient = to_numpy(engine.compiled_grad(squared(matvec(batched, dtype=float)[0]))(singles))
    assert {g.dtype for g in gradient} == {np.dtype(np.float32)}
    assert_close(gradient, grad(engine, squared(native))(engine.array(args)), 1e-5)


@each(["torch"])
@pytest.mark.slow
def test_exported_and_with_dynamic_shapes(engine):
    torch, f = engine.torch, matvec(True, dtype=float)[0]

    class Model(torch.nn.Module):
        def forward(self, a, x, s):
            return f(a, x, s)

    dynamic = {"a": None, "x": {0: torch.export.Dim("rows")}, "s": None}
    args = engine.array(arguments((), (4,)))
    exported = torch.export.export(Model(), args, dynamic_shapes=dynamic).module()
    compiled = torch.compile(f, dynamic=True, fullgraph=True, backend="aot_eager")
    for rows in 4, 5:
        args = engine.array(arguments((), (rows,)))
        expected = grad(engine, squared(native))(args)
        tracked = [x.clone().requires_grad_() for x in args]
        for g in exported, compiled:
            assert_close(torch.autograd.grad(squared(g)(tracked).sum(), tracked), expected)


@each()
@pytest.mark.parametrize("batched", [False, True])
def test_results_and_tangents_have_the_callers_precision(engine, batched):
    f, args = matvec(batched, dtype=np.float64)[0], tuple(map(np.float32, arguments((), (2,))))
    singles = engine.array(tuple(map(np.asarray, args)))
    results = to_numpy([f(*args), *engine.jvp(lambda v: f(*v), singles, singles)])
    assert {y.dtype for y in results} == {np.dtype(np.float32)}
    assert_close(results, [native(*args), native(*args), 3 * native(*args)], 1e-5)


@each()
@pytest.mark.parametrize(
    "options", [{}, {"elementwise": True}, {"out": lambda x, at, **_: x}], ids=lambda o: [*o, ""][0]
)
def test_dtype_alone_casts_floats_and_leaves_integers(engine, options):
    seen = set()

    @interop.primitive(host=True, dtype=np.float64, **options)
    def f(x, at, *, shift):
        seen.add((x.dtype.name, at.dtype.name, shift.dtype.name))
        return x * at + shift

    f.partials(lambda y, x, at, *, shift: (at, None))
    at, shift = np.int32([1, 2]), np.float32([0, 1])
    for dtype in np.float32, np.complex64:
        x = np.array([0.5, 2], dtype)
        y, pullback = engine.vjp(lambda x: f(x, at, shift=shift), engine.array(x))
        results = to_numpy([f(x, at, shift=shift), y, pullback(engine.array(x))])
        assert {result.dtype for result in results} == {x.dtype}
        assert_close(results, [x * at + shift, x * at + shift, x * at])
    assert seen == {("float64", "int32", "float64"), ("complex128", "int32", "float64")}


@each()
@pytest.mark.parametrize("batched", [False, True])
def test_numbers_and_lists_are_arrays(engine, batched):
    f, (a, x, _) = matvec(batched, dtype=float)[0], arguments()
    for s in 2, 2.0, np.float32(2), [2, 2]:
        expected = native(a, x, np.asarray(s))
        assert_close((f(a, x, s), f(engine.array(a), s=s, x=list(x))), (expected, expected))


@each()
def test_what_the_signature_leaves_out_arrives_whole(engine):
    @interop.primitive(signature="(n)->()")
    def norm(weights, x, power=2):
        return np.sum(weights["w"] * x**power)

    norm.rrule(
        lambda w, x, power: (norm(w, x), lambda dy: ({"w": dy * x**2}, dy * 2 * w["w"] * x, None))
    )
    w, x = RNG.normal(size=3), RNG.normal(size=(3, 3))
    gradient = grad(engine, lambda v: norm({"w": v[0]}, v[1]))(engine.array((w, x)))
    assert_close(gradient, ((x**2).sum(0), 2 * w * x))


@each(COMPILING)
def test_out_describes_one_row(engine):
    @interop.primitive(
        signature="(n)->(m),()", out=lambda x: (Spec(len(x) - 1, x.dtype), Spec((), int))
    )
    def steps(x):
        return np.diff(x), x.argmax()

    x = RNG.normal(size=(2, 3, 4))
    assert_close(engine.compile(engine.vmap(steps))(engine.array(x)), (np.diff(x), x.argmax(-1)))


@each()
def test_an_array_rule_gets_the_callers_arrays_and_gives_second_order(engine):
    square = interop.primitive(lambda x: x @ x, signature="(n)->()")
    square.rrule(lambda x: (square(x), lambda dy: 2 * dy[..., None] * x), host=False)
    x = engine.array(RNG.normal(size=(3, 3)))
    assert_close(grad(engine, grad(engine, square))(x), np.full((3, 3), 2.0))


@each()
def test_each_row_has_the_state_that_its_rule_left(engine):
    workspace = np.zeros(3)

    @interop.primitive(signature="(n)->(n)")
    def exp(x):
        return np.exp(x, out=workspace)

    exp.rrule(lambda x: (np.exp(x, out=workspace), lambda dy: dy * workspace))
    x = RNG.normal(size=(4, 3))
    assert_close((exp(x), grad(engine, exp)(engine.array(x))), (np.exp(x), np.exp(x)))


@each()
@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ([(2, 3), (4,), ()], "argument 'x' of run has n = 4, but 'a' has n = 3"),
        ([(3,), (3,), ()], r"argument 'a' of run has shape \(3,\), .* last axes to be \(m,n\)"),
        ([(2, 3, 3), (4, 3), ()], r"do not broadcast together: 'a' \(2,\), 'x' \(4,\)"),
    ],
)
def test_arguments_that_do_not_fit(engine, shapes, message):
    f, args = matvec()[0], tuple(map(np.ones, shapes))
    for given in args, engine.array(args):
        with pytest.raises(RuleError, match=message):
            f(*given)


@pytest.mark.parametrize(
    ("signature", "message"),
    [
        ("(n)->()", r"output of <lambda> has shape \(3,\), where its signature gives \(\)"),
        ("(n)->(2)", r"has shape \(3,\), where its signature gives \(2,\)"),
        ("(n)->(n),()", "returned 1 arrays, where its signature has 2"),
        (
            "(n),(n)->(n)",
            r"is for 2 array arguments, and it was given an array of shape \(3,\) as 'x'",
        ),
        ("(2)->(2)", r"last axes to be \(2\)"),
        ("n->n", "give the core shape of each array argument"),
    ],
)
def test_a_signature_that_is_not_the_codes(signature, message):
    with pytest.raises(RuleError, match=message):
        interop.primitive(lambda x: x, signature=signature)(np.ones(3))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"signature": "()->()", "host": False}, "pass host=True"),
        ({"signature": "()->()", "elementwise": True}, "give only one"),
        ({"dtype": int}, "give a float or complex dtype"),
        ({"dtype": "double precision"}, "give a float or complex dtype"),
        ({"nan_on": ValueError(), "signature": "()->()"}, "give a class of exceptions"),
        ({"nan_on": ValueError, "host": True}, "needs the shapes of the outputs"),
        ({"nan_on": ValueError, "elementwise": True}, "pass host=True"),
    ],
)
def test_options_that_mean_nothing(options, message):
    with pytest.raises(RuleError, match=message):
        interop.primitive(lambda x: x, **options)


def test_explain_shows_the_contract():
    f = matvec(dtype=float, nan_on=ZeroDivisionError)[0]
    words = "has the core shapes (m,n),(n),()->(m), computes in float64, gives NaN on ZeroDivision"
    assert words in str(interop.explain(f))


@each(COMPILING)
def test_a_numpy_gufunc_implies_its_signature(engine):
    dot, matmul = interop.primitive(np.vecdot), interop.primitive(np.matmul)
    dot.rrule(lambda a, b: (dot(a, b), lambda dy: (dy * b, dy * a)))
    a, x, _ = arguments()
    gradient = engine.compiled_grad(lambda v: dot(*v))(engine.array((a, x)))
    assert_close(gradient, (x + 0 * a, a.sum(0)))
    assert_close(dot(*engine.array((a, a.T)), axis=0), np.vecdot(a, a.T, axis=0))
    assert_close(engine.compile(engine.vmap(matmul, (None, 0)))(*engine.array((a, a))), a @ a.T)


@each(COMPILING)
def test_elementwise_code_with_several_outputs_compiles(engine):
    sincos = interop.primitive(lambda x: (np.sin(x), np.cos(x)), host=True, elementwise=True)
    sincos.partials(lambda y, x: (y[1], -y[0]))

    def product(x):
        sin, cos = sincos(x)
        return sin * cos

    x = RNG.normal(size=3)
    assert_close(engine.compiled_grad(product)(engine.array(x)), np.cos(2 * x))


@each(COMPILING)
@pytest.mark.parametrize("batched", [True, "w"], ids=str)
def test_batched_code_does_not_misalign_arguments_of_different_ranks(engine, batched):
    scale = interop.primitive(lambda x, w: x * w, host=True, batched=batched)
    scale.rrule(lambda x, w: (x * w, lambda dy: (dy * w, dy * x)))
    x, w = RNG.normal(size=3), RNG.normal(size=3)
    mapped = engine.vmap(scale, (None, 0))
    assert_close(mapped(*engine.array((x, w))), np.outer(w, x))
    assert_close(
        grad(engine, lambda w: mapped(engine.array(x), w))(engine.array(w)), np.full(3, x.sum())
    )
    with pytest.raises(RuleError, match=r"'x' has more axes than another.*signature="):
        mapped(*engine.array((x, w[:2])))


@each(COMPILING)
def test_nor_when_an_axis_of_length_one_would_broadcast(engine):
    total = interop.primitive(lambda x, w: (x * w).sum(-1), host=True, batched=True)
    x, w = RNG.normal(size=(4, 1)), RNG.normal(size=4)
    assert_close(engine.vmap(total)(*engine.array((x, w))), x[:, 0] * w)


@each()
@each_mode
@pytest.mark.parametrize("rule", ["differences", "partials", "array partials"])
def test_a_path_that_returns_only_integers(engine, mode, rule):
    ramp = interop.primitive(lambda x: np.array(0) if x == 0 else np.sin(x), signature="()->()")
    if rule == "differences":
        ramp.finite_differences()
    else:
        ramp.partials(host=rule == "partials")(lambda y, x: interop.namespace(x).cos(x))
    with pytest.raises(RuleError, match="only integers or booleans"):
        mode(engine, lambda x: ramp(x) + x)(engine.array(0.0))


@each()
def test_integers_that_out_declares_are_constants(engine):
    def out(x):
        return interop.Spec(x.shape, np.int64)

    floor = interop.primitive(lambda x: np.floor(x).astype(np.int64), host=True, out=out)
    floor.rrule(lambda x: (floor(x), lambda dy: interop.ZeroTangent))
    assert_close(grad(engine, lambda x: floor(x) * x)(engine.array(2.5)), 2.0)
