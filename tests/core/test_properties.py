"""Seeded random trees, shapes, dtypes and nestings of transforms, against the engine's own."""

import collections
import dataclasses

import numpy as np
import pytest

import interop
from engines import COMPILING, assert_close, each, ones_like, to_numpy
from interop import Thunk
from interop.adapter import flatten, unflatten

Pair = collections.namedtuple("Pair", "a b")


@dataclasses.dataclass
class Record:
    a: object
    b: object
    label: str = "static"


def random_tree(rng, leaves):
    if len(leaves) == 1 and rng.random() < 0.6:
        return leaves[0]
    if len(leaves) == 1:
        return [{"only": leaves[0]}, (None, leaves[0]), [leaves[0], "text"]][rng.integers(3)]
    cut = rng.integers(1, len(leaves))
    a, b = random_tree(rng, leaves[:cut]), random_tree(rng, leaves[cut:])
    return [(a, b), [a, b], {"z": a, "a": b}, Pair(a, b), Record(a, b)][rng.integers(5)]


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


@each()
@pytest.mark.parametrize(
    "seed", [pytest.param(seed, marks=[pytest.mark.slow] * (seed >= 4)) for seed in range(60)]
)
def test_random_case(engine, seed):
    rng = np.random.default_rng(seed)
    shape = rng.integers(1, 4, rng.integers(0, 4))
    single = rng.random() < 0.25
    values = []
    for _ in range(rng.integers(1, 4)):
        own = [size if rng.random() < 0.7 else 1 for size in shape[rng.integers(len(shape) + 1) :]]
        value = rng.uniform(0.1, 0.5, own) + (0.3j if rng.random() < 0.3 else 0)
        narrow = np.complex64 if np.iscomplexobj(value) else np.float32
        values.append(np.asarray(value, narrow if single else None))
    steps = ["reverse", "forward"] + ["vmap"] * (engine.name in COMPILING)
    nesting = rng.choice(steps + ["jit"] * (engine.name == "jax"), rng.integers(1, 4))
    primitive = make_primitive(["rrule", "frule", "both", "host"][seed % 4])

    def ours(xs):
        y = primitive(random_tree(np.random.default_rng(seed), list(xs)))
        return y["square"], y["sum"][0]

    def run(f):
        xp = engine.np
        g = lambda xs: (lambda a, b: xp.real(xp.sum(a) + (seed % 3) * b * b))(*f(xs))  # noqa: E731
        for name in nesting:
            g = _step(engine, name, g)
        return to_numpy(g(engine.array(values)))

    assert_close(run(ours), run(lambda xs: formula(engine.np, xs)), 2e-5 if single else 1e-11)
