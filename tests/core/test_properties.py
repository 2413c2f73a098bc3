"""Generated trees, shapes, dtypes and nestings of transforms, against the engine's own."""

import collections
import dataclasses

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as numpy_st

import interop
from engines import COMPILING, assert_close, each, ones_like, to_numpy, tree_map
from interop import Thunk
from interop.tree import flatten, unflatten

# The same examples on every run, however busy the machine is.
REPEATABLE = settings(
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
each_kind = pytest.mark.parametrize("kind", ["rrule", "frule", "both", "host"])

Pair = collections.namedtuple("Pair", "a b")


@dataclasses.dataclass
class Record:
    a: object
    b: object
    label: str = "static"


@st.composite
def trees(draw, leaves):
    """Containers that hold `leaves` in order, among static values."""
    if len(leaves) == 1:
        (leaf,) = leaves
        return draw(st.just(leaf) | st.sampled_from([{"only": leaf}, (None, leaf), [leaf, "text"]]))
    cut = draw(st.integers(1, len(leaves) - 1))
    a, b = draw(trees(leaves[:cut])), draw(trees(leaves[cut:]))
    return draw(st.sampled_from([(a, b), [a, b], {"z": a, "a": b}, Pair(a, b), Record(a, b)]))


@st.composite
def broadcastable_arrays(draw):
    """One to three arrays in the same precision, each of which is real or complex."""
    shapes = numpy_st.mutually_broadcastable_shapes(
        num_shapes=draw(st.integers(1, 3)), max_dims=3, max_side=3
    )
    real, complex_ = draw(
        st.sampled_from([(np.float64, np.complex128), (np.float32, np.complex64)])
    )
    arrays = []
    for shape in draw(shapes).input_shapes:
        # Not floats, among which Hypothesis mixes constants from whichever modules are imported.
        x = draw(numpy_st.arrays(int, shape, elements=st.integers(10, 50), fill=st.nothing())) / 100
        arrays.append(
            np.asarray(x + 0.3j, complex_) if draw(st.booleans()) else np.asarray(x, real)
        )
    return arrays


@st.composite
def nestings(draw, engine):
    """One to three transforms, innermost first."""
    names = ["reverse", "forward"]
    if engine.name in COMPILING:
        names.append("vmap")
    if engine.name == "jax":
        names.append("jit")
    return [draw(st.sampled_from(names)) for _ in range(draw(st.integers(1, 3)))]


def arrays_of(tree):
    return [leaf for leaf in flatten(tree)[0] if hasattr(leaf, "shape")]


def formula(xp, xs):
    """Two outputs, of a sum in which every argument is broadcast."""
    total = sum((k + 1) * xp.sin(x) for k, x in enumerate(xs))
    return total * total, xp.sum(total)


def make_primitive(kind):
    host = kind == "host"

    def out(tree):
        specs = arrays_of(tree)
        dtype = np.result_type(*(spec.dtype for spec in specs))
        shape = np.broadcast_shapes(*(spec.shape for spec in specs))
        return {"square": interop.Spec(shape, dtype), "sum": [interop.Spec((), dtype)]}

    @interop.primitive(host=host, out=out)
    def f(tree):
        square, total = formula(interop.namespace(tree), arrays_of(tree))
        return interop.stop_gradient({"square": square, "sum": [total]})

    def parts(tree):
        xp, xs = interop.namespace(tree), arrays_of(tree)
        total = sum((k + 1) * xp.sin(x) for k, x in enumerate(xs))
        return xp, total, [(k + 1) * xp.cos(x) for k, x in enumerate(xs)]

    def rrule(tree):
        xp, total, slopes = parts(tree)
        leaves, structure = flatten(tree)
        is_array = [hasattr(leaf, "shape") for leaf in leaves]

        def pullback(dy):
            g = dy["square"] * xp.conj(2 * total) + dy["sum"][0]
            thunks = iter([Thunk(lambda slope=slope: g * xp.conj(slope)) for slope in slopes])
            return (unflatten(structure, [next(thunks) if a else None for a in is_array]),)

        return f(tree), pullback

    def frule(tangents, tree):
        xp, total, slopes = parts(tree)
        change = sum(slope * t for slope, t in zip(slopes, arrays_of(tangents)))
        return f(tree), {"sum": [xp.sum(change)], "square": 2 * total * change}

    if kind != "frule":
        f.rrule(rrule)
    if kind != "rrule":
        f.frule(frule)
    if host:
        f.rrule(rrule, host=False)
    return f


def _step(engine, name, f):
    xp = engine.np

    def reverse(xs):
        y, pullback = engine.vjp(f, xs)
        return sum(xp.sum(xp.real(g * x)) for g, x in zip(pullback(ones_like(engine, y)), xs))

    return {
        "reverse": reverse,
        "forward": lambda xs: engine.jvp(f, xs, [xp.cos(x) for x in xs])[1],
        "vmap": lambda xs: engine.vmap(lambda x: f([x, *xs[1:]]))(
            xp.stack([xs[0], xs[0] / 2])
        ).sum(),
        "jit": lambda xs: engine.compile(f)(xs),
    }[name]


def assert_rule_agrees_with_formula(engine, kind, draw):
    values = draw(broadcastable_arrays())
    nesting = draw(nestings(engine))
    positions = draw(trees(range(len(values))))
    weight = draw(st.sampled_from([1, 2, 0]))
    primitive, xp = make_primitive(kind), engine.np

    def ours(xs):
        y = primitive(tree_map(lambda i: xs[i] if isinstance(i, int) else i, positions))
        return y["square"], y["sum"][0]

    def run(f):
        def loss(xs):
            square, total = f(xs)
            return xp.real(xp.sum(square) + weight * total * total)

        for name in nesting:
            loss = _step(engine, name, loss)
        return to_numpy(loss(engine.array(values)))

    single = np.finfo(values[0].dtype).bits == 32
    assert_close(run(ours), run(lambda xs: formula(xp, xs)), 2e-5 if single else 1e-11)


@pytest.mark.slow
@each()
@each_kind
@settings(REPEATABLE, max_examples=2)
@given(st.data())
def test_the_simplest_case_and_one_more(engine, kind, data):
    assert_rule_agrees_with_formula(engine, kind, data.draw)


@pytest.mark.slow
@each()
@each_kind
@settings(REPEATABLE, max_examples=20)
@given(st.data())
def test_many_cases(engine, kind, data):
    assert_rule_agrees_with_formula(engine, kind, data.draw)
