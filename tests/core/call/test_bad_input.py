"""A mistake is a RuleError that names the function, the argument and the remedy."""

import itertools

import numpy as np
import pytest

import engines
import interop
from engines import COMPILING, assert_close, derivative, each, each_mode, grad
from interop import RuleError, Spec

X = np.array([0.3, 0.7, 1.1])
each_place = pytest.mark.parametrize("host", [False, True], ids=["array", "host"])


def product(host=False, **options):
    def mul(x, w):
        return x * w

    return interop.primitive(mul, host=host, **options)


@each()
@each_place
@pytest.mark.parametrize(
    ("pullback", "message"),
    [
        (lambda dy: (dy,), r"mul gave a tuple of 1 .* tuple of 2, .*\(x, w\)"),
        (lambda dy: (dy, dy, dy), r"mul gave a tuple of 3 .*\(x, w\)"),
        (lambda dy: dy, r"mul gave an array .* tuple of 2"),
        (lambda dy: None, r"mul gave None .* tuple of 2"),
        (lambda dy: (dy[:2], dy), r"'x' of shape \(3,\).* mul gave an array of shape \(2,\)"),
        (lambda dy: (dy.sum(), dy), r"'x' of shape \(3,\).* shape \(\)"),
        (lambda dy: ("dy", dy), r"'x' .* gave a str"),
        (lambda dy: ([dy], dy), r"'x'.* gave a list of 1"),
    ],
)
def test_a_bad_pullback(engine, host, pullback, message):
    f = product(host)
    f.rrule(lambda x, w: (f(x, w), pullback))
    with pytest.raises(RuleError, match=message):
        grad(engine, lambda x: f(x, x))(engine.array(X))


@each()
@pytest.mark.parametrize(
    ("entry", "message"),
    [
        (lambda dy: {"a": dy, "typo": dy}, r"'p'.*keys \['a', 'typo'\] where a dict"),
        (lambda dy: dy, r"'p'.*an array of shape \(3,\) where a dict"),
        (lambda dy: {"a": dy, "b": (dy, dy)}, r"'p\['b'\]'.*a tuple of 2 where a list"),
        (lambda dy: {"a": dy, "b": [None]}, r"no derivative for argument 'p\['b'\]\[0\]'"),
    ],
)
def test_a_tangent_with_another_tree(engine, entry, message):
    f = interop.primitive(lambda p: p["a"] + p["b"][0])
    f.rrule(lambda p: (f(p), entry))
    with pytest.raises(RuleError, match=message):
        grad(engine, lambda x: f({"a": x, "b": [x]}))(engine.array(X))


@each()
@each_place
def test_a_rule_that_returns_the_wrong_things(engine, host):
    f, x = product(host), engine.array(X)
    for attach, rule, mode, message in [
        (f.rrule, lambda x, w: x * w, grad, r"return \(y, pullback\)"),
        (f.frule, lambda t, x, w: t[0], derivative, r"return \(y, dy\)"),
        (f.frule, lambda t, x, w: (x * w, t[0][:2]), derivative, r"shape \(2,\) as the tangent"),
        (f.frule, lambda t, x, w: (x * w, None), derivative, r"no derivative for argument 'x'"),
        (f.partials, lambda y, x, w: w, grad, r"as partials.*tuple of 2"),
        (f.partials, lambda y, x, w: (w[:2], x), grad, r"'x' .* broadcast to the output"),
    ]:
        attach(rule)
        with pytest.raises(RuleError, match=message):
            mode(engine, lambda x: f(x, x))(x)


@each()
@each_mode
def test_partials_of_a_function_that_is_not_holomorphic(engine, mode):
    f = interop.primitive(lambda z: abs(z))
    f.partials(lambda y, z: z / y)
    with pytest.raises(RuleError, match="'z', so it is not holomorphic"):
        mode(engine, f)(engine.array(X + 1j))


@pytest.mark.parametrize(("one", "other"), list(itertools.permutations(engines.NAMES, 2)))
def test_arrays_of_two_engines(one, other):
    one, other, f = engines.load(one), engines.load(other), product()

    def mixed(x):
        return grad(other, lambda w: f(x, {"w": w}))(other.array(X))

    with pytest.raises(
        RuleError, match=rf"mul is running on {one.name}.*'w\['w'\]' is a {other.name}"
    ):
        grad(one, mixed)(one.array(X))


@each()
@each_mode
def test_host_code_with_no_rule(engine, mode):
    with pytest.raises(RuleError, match=r"mul is host code.*no rule.*Write @mul\.[rf]rule"):
        mode(engine, lambda x: product(True)(x, x))(engine.array(X))


@each(COMPILING)
def test_host_code_compiled_without_out(engine):
    f = product(True)
    with pytest.raises(interop.UnsupportedError, match=r"mul is host code.*out="):
        engine.compile(lambda x: f(x, x))(engine.array(X))


@each()
@pytest.mark.parametrize(
    ("out", "message"),
    [
        (lambda x, w: Spec((2,), x.dtype), r"shape \(3,\).*out= gives shape \(2,\)"),
        (lambda x, w: Spec(x.shape, np.float32), r"float64, where out= .*float32"),
        (lambda x, w: (x, w), r"same tree of outputs"),
        (lambda x, w: x.shape, r"return an interop\.Spec"),
    ],
)
def test_output_that_differs_from_out(engine, out, message):
    f = engine.adapter.register(product(True, out=out))
    with pytest.raises(RuleError, match=message):
        f(X, X)
    if engine.name in COMPILING:
        with pytest.raises(Exception, match=message):
            engines.to_numpy(engine.compile(lambda x: f(x, x))(engine.array(X)))


@each()
def test_host_code_that_is_not_elementwise(engine):
    f = interop.primitive(lambda x: x.sum(), host=True, elementwise=True)
    with pytest.raises(RuleError, match=r"elementwise=True gives shape \(3,\)"):
        engine.adapter.register(f)(X)


@each()
def test_exceptions_of_host_code_propagate(engine):
    @interop.primitive(host=True, elementwise=True)
    def f(x):
        raise ZeroDivisionError("the solver gave up")

    with pytest.raises(ZeroDivisionError, match="the solver gave up"):
        engine.adapter.register(f)(X)
    if engine.name in COMPILING:
        with pytest.raises(Exception, match="the solver gave up"):
            engines.to_numpy(engine.compile(f)(engine.array(X)))


@each()
@each_mode
def test_numpy_in_the_body_of_array_code(engine, mode):
    import scipy.special

    @interop.primitive
    def bessel(x):
        return scipy.special.k0(np.asarray(x))

    with pytest.raises(RuleError, match=r"bessel handed NumPy.*'x'.*host=True"):
        mode(engine, bessel)(engine.array(X))


@each(COMPILING)
def test_numpy_or_a_branch_in_a_compiled_array_rule(engine):
    for slope in (lambda x: np.cos(np.asarray(x)), lambda x: x if x[0] > 0 else -x):
        f = product()
        f.rrule(
            lambda x, w, f=f, slope=slope: (f(x, w), (lambda s: lambda dy: (dy * s, dy))(slope(x)))
        )
        with pytest.raises(RuleError, match=r"mul handed NumPy.*'x'.*host=True"):
            engine.compiled_grad(lambda x, f=f: f(x, x))(engine.array(X))


@each()
def test_a_tree_that_contains_itself(engine):
    tree = [engine.array(X)]
    tree.append(tree)
    with pytest.raises(RuleError, match="contains itself"):
        product()(tree, 2.0)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: interop.primitive(3), "takes a function"),
        (lambda: product().rrule(lambda x: None), r"takes \(x\): write it to take \(x, w\)"),
        (lambda: product().frule(lambda x, w: None), r"take \(tangents, x, w\)"),
        (lambda: product().partials(lambda x, w: None), r"take \(y, x, w\)"),
        (lambda: product().rrule(lambda x, w, dy: None), r"take \(x, w\)"),
        (lambda: product().rrule(lambda x, w: None, engines="pytorch"), "choose from .*'torch'"),
        (lambda: product(differentiable=False).rrule(lambda x, w: None), "never run"),
        (lambda: product(batched=("y",)), r"batched= names 'y'.*\['x', 'w'\]"),
        (lambda: product(out=Spec((), float)), "must be a function"),
        (lambda: interop.Thunk(X), r"Thunk\(lambda"),
        (lambda: interop.rrule_via_ad(np.sin, X), "needs an engine"),
    ],
)
def test_a_mistake_in_a_definition(mistake, message):
    with pytest.raises(RuleError, match=message):
        mistake()


@each()
def test_a_mistake_in_registration(engine):
    with pytest.raises(RuleError, match=r"wrap the function with interop\.primitive"):
        engine.adapter.register(np.sin)
    for wrt in ("y", 2, ("x", "y")):
        with pytest.raises(RuleError, match=r"wrt= names .* mul: choose from \['x', 'w'\]"):
            engine.adapter.register(product(), wrt=wrt)


@pytest.mark.parametrize(
    ("kind", "rule", "message"),
    [
        ("partials", lambda x, w, y: (w, x), r"takes \(x, w, y\): write it to take \(y, x, w\)"),
        ("frule", lambda x, w, t: None, r"write it to take \(tangents, x, w\)"),
        ("rrule", lambda w, x: None, r"write it to take \(x, w\)"),
    ],
)
def test_a_rule_with_its_parameters_in_another_order(kind, rule, message):
    with pytest.raises(RuleError, match=message):
        getattr(product(), kind)(rule)


@each()
def test_a_rule_may_name_its_parameters_as_it_likes(engine):
    f = interop.primitive(lambda x, y: x * y)
    for rule in (lambda y, x, b: (b, x), lambda out, x, y: (y, x), lambda x, a, b: (b, a)):
        f.partials(rule)
        assert_close(grad(engine, lambda x: f(x, 2 * x))(engine.array(X)), 4 * X)


def test_names_that_only_look_misordered():
    f = interop.primitive(lambda t: t)
    assert f.frule(rule := lambda t, x: (x, t[0])) is rule
    with pytest.raises(RuleError, match=r"write it to take \(y_, y, x\)"):
        interop.primitive(lambda y, x: y * x).partials(lambda y, x, out: (x, y))


def test_a_misspelt_option_or_tag():
    with pytest.raises(RuleError, match=r"no option hots=.*'host'"):
        interop.primitive(abs, hots=True)
    f = product()
    f.partials(lambda y, x, w: (w, x), tags="matrices")
    with pytest.warns(UserWarning, match="did you mean 'matrices'"), interop.opt_out("matrixes"):
        pass


@each()
@pytest.mark.parametrize(
    ("pullback", "message"),
    [
        (lambda dy: (interop.not_implemented, dy), r"gave a function.*Thunk.*not_implemented\("),
        (lambda dy: (dy, dy) * interop.Thunk(lambda: dy), "arithmetic inside it"),
        (lambda dy: (interop.Thunk(lambda dy: dy), dy), "takes no arguments"),
    ],
)
def test_a_misused_thunk(engine, pullback, message):
    f = product()
    f.rrule(lambda x, w: (f(x, w), pullback))
    with pytest.raises((RuleError, TypeError), match=message):
        grad(engine, lambda x: f(x, x))(engine.array(X))


@each()
@each_mode
def test_tangents_taken_for_an_array(engine, mode):
    f = interop.primitive(lambda x: x * x)
    f.frule(lambda t, x: (x * x, 2 * x * t))
    with pytest.raises((RuleError, TypeError), match=r"a tuple, even of one tangent"):
        mode(engine, f)(engine.array(X))


@each()
def test_other_mistakes_of_a_newcomer(engine):
    x, f = engine.array(X), product(host=True)
    f.rrule(lambda x, w: (lambda dy: dy, x * w))
    with pytest.raises(RuleError, match=r"returned \(a function, an array"):
        grad(engine, lambda x: f(x, x))(x)
    f.rrule(lambda x, w: (x * w, lambda dy: (dy.__imul__(w), dy)))
    with pytest.raises(RuleError, match="overwrote a cotangent"):
        grad(engine, lambda x: f(x, x))(x)
    f.rrule(lambda x, w: None, when=lambda x, w: len(x) == 3 and x[0] > 0)
    with pytest.raises(RuleError, match="not its value"):
        grad(engine, lambda x: f(x, x))(x)
    with pytest.raises(RuleError, match="stack them"):
        grad(engine, lambda x: interop.primitive(np.sin)([x[0], x[1]]))(x)


@pytest.mark.parametrize(
    "examples", [[], lambda: [], lambda rng: None, lambda rng: interop.Example(X), lambda rng: [X]]
)
def test_examples_that_are_not_yielded(examples):
    f = product()
    with pytest.raises(RuleError, match=r"examples of mul .* function of rng"):
        f.examples(examples) and f.make_examples(np.random.default_rng(0))
