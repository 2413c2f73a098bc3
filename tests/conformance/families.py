"""Right reverse rules over scale, size and dtype, and wrong ones made from them by mutation.

The tests and benchmarks/checkers.py both score checkers on these. Everything is NumPy.
`SETTINGS` has rules that are right on their example as given, and wrong on a variation of it.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

import interop


@dataclass(frozen=True)
class Case:
    family: str
    name: str
    f: Callable
    vjp: Callable
    x: np.ndarray
    # The least relative error in the derivative that the function's values can reveal.
    finest: float = 1e-6
    # The entries in which they can reveal it.
    visible: np.ndarray | None = None
    mutation: str | None = None

    def primitive(self):
        function = interop.primitive(lambda x: self.f(x), host=True)
        function.rrule(lambda x: (self.f(x), lambda dy: self.vjp(x, dy)))
        return function


def elementwise(family, name, f, slope, x, **options):
    return Case(family, name, f, lambda x, g: g * np.conj(slope(x)), x, **options)


SMOOTH = {
    "sin": (np.sin, np.cos),
    "exp": (np.exp, np.exp),
    "log": (np.log, np.reciprocal),
    "sqrt": (np.sqrt, lambda x: 0.5 / np.sqrt(x)),
    "cube": (lambda x: x**3, lambda x: 3 * x * x),
    "reciprocal": (np.reciprocal, lambda x: -1 / (x * x)),
    "arctan": (np.arctan, lambda x: 1 / (1 + x * x)),
    "tanh": (np.tanh, lambda x: 1 - np.tanh(x) ** 2),
}


def _pick(rng, names=tuple(SMOOTH)):
    name = rng.choice(names)
    return name, *SMOOTH[name]


def _unit(rng, size=None):
    return rng.uniform(0.5, 1.4, rng.choice([1, 2, 5, 30]) if size is None else size)


def _power(rng, low, high):
    return 10.0 ** rng.uniform(low, high)


def ordinary(rng):
    name, f, slope = _pick(rng)
    return elementwise("ordinary", name, f, slope, _unit(rng))


def scaled(rng):
    name, f, slope = _pick(rng)
    a, b = _power(rng, -20, 20), _power(rng, -20, 20)
    return elementwise(
        "scaled 1e-20 to 1e20",
        f"{b:.0e} {name}(x / {a:.0e})",
        lambda x: b * f(x / a),
        lambda x: b / a * slope(x / a),
        a * _unit(rng),
    )


def mixed(rng):
    name, f, slope = _pick(rng, ("log", "sqrt", "cube", "reciprocal"))
    x, b = 10.0 ** rng.uniform(-20, 20, (2, 8))
    return elementwise("mixed scales", name, lambda x: b * f(x), lambda x: b * slope(x), x)


def tiny_or_zero(rng):
    name, f, slope = _pick(rng, ("sin", "exp", "arctan", "tanh"))
    x = _unit(rng, 6) * rng.choice([0, 1e-20, 1e-9, 1], 6)
    if rng.random() < 0.5:
        return elementwise("zeros and tiny inputs", name, f, slope, x)
    return Case(
        "zeros and tiny inputs", f"sum {name}", lambda x: f(x).sum(), lambda x, g: g * slope(x), x
    )


def flat(rng):
    name, f, slope, still = [
        ("tanh", *SMOOTH["tanh"], 25 * _unit(rng, 3)),
        (
            "expit",
            special.expit,
            lambda x: special.expit(x) * special.expit(-x),
            80 * _unit(rng, 3),
        ),
        ("cos", np.cos, lambda x: -np.sin(x), np.array([0, np.pi, -np.pi])),
        ("relu", lambda x: np.maximum(x, 0), lambda x: 1.0 * (x > 0), -_unit(rng, 3)),
    ][rng.integers(4)]
    x = np.concatenate([still, _unit(rng, 2)])
    return elementwise("zero and saturated slopes", name, f, slope, x, visible=np.array([3, 4]))


def fast(rng):
    k = _power(rng, 2, 6)
    if rng.random() < 0.5:
        f, slope = lambda x: np.sin(k * x), lambda x: k * np.cos(k * x)
        return elementwise("fast", f"sin({k:.0e} x)", f, slope, _unit(rng, 8))
    f, slope = lambda x: np.exp(k * (x - 1)), lambda x: k * np.exp(k * (x - 1))
    return elementwise("fast", f"exp({k:.0e} (x - 1))", f, slope, 1 + _unit(rng) / k)


def edge(rng):
    name, f, slope = _pick(rng, ("log", "sqrt", "reciprocal"))
    gap, at = _power(rng, -10, -2), rng.choice([1.0, 3.7, -250.0])
    x = at - abs(at) * gap * _unit(rng)
    return elementwise(
        "domain edge", f"{name} {gap:.0e}", lambda x: f(at - x), lambda x: -slope(at - x), x
    )


def kink(rng):
    gap, at = _power(rng, -7, -1), rng.choice([0.0, 1.0, -4.2])
    x = at + gap * _unit(rng, 6) * rng.choice([-1, 1], 6)
    return elementwise(
        "near a kink",
        f"{gap:.0e} from {at}",
        lambda x: abs(x - at) + (x - at) * np.cos(x) / 2,
        lambda x: np.sign(x - at) + (np.cos(x) - (x - at) * np.sin(x)) / 2,
        x,
    )


def cancellation(rng):
    big, small = _power(rng, 3, 9), _power(rng, -12, -4)
    name, f, slope, x, finest = [
        ("offset", lambda x: big + np.sin(x), np.cos, _unit(rng), big * 1e-12),
        ("offset removed", lambda x: (big + np.sin(x)) - big, np.cos, _unit(rng), big * 1e-12),
        (
            "shift",
            lambda x: np.exp((x + big) - big) + x,
            lambda x: np.exp(x) + 1,
            _unit(rng),
            big * 1e-12,
        ),
        ("exp(x) - 1", lambda x: np.exp(x) - 1, np.exp, small * _unit(rng), 0),
        ("log(1 + x)", lambda x: np.log(1 + x), lambda x: 1 / (1 + x), small * _unit(rng), 0),
        ("1 - cos(x)", lambda x: 1 - np.cos(x), np.sin, small**0.4 * _unit(rng), 0),
    ][rng.integers(6)]
    return elementwise("cancellation", name, f, slope, x, finest=max(1e-6, finest))


def _kepler(x, tolerance):
    """y = x + sin(y) / 2, by an iteration that stops on its step."""
    y = x
    for _ in range(200):
        y, last = x + np.sin(y) / 2, y
        if np.max(abs(y - last)) < tolerance:
            break
    return y


def noise(rng):
    size = _power(rng, -13, -8)
    name, f, slope = [
        ("white", lambda x: np.sin(x) + size * np.sin(1e17 * x), np.cos),
        ("rounded", lambda x: np.round(np.sin(x) / size) * size, np.cos),
        ("iterated", lambda x: _kepler(x, size), lambda x: 1 / (1 - np.cos(_kepler(x, 1e-15)) / 2)),
    ][rng.integers(3)]
    return elementwise(
        "solver noise", f"{name} {size:.0e}", f, slope, _unit(rng), finest=max(1e-6, 1e4 * size)
    )


def single(rng):
    case = [ordinary, dense, complex_valued][rng.integers(3)](rng)
    dtype = np.complex64 if np.iscomplexobj(case.x) else np.float32
    return replace(
        case,
        family="float32",
        f=lambda x: case.f(x).astype(x.dtype),
        vjp=lambda x, g: case.vjp(x, g).astype(x.dtype),
        x=case.x.astype(dtype),
        finest=1e-3,
    )


def dense(rng):
    n = rng.choice([2, 4, 9])
    m, x = rng.normal(size=(n, n)), rng.normal(size=n)

    def softmax_vjp(x, g):
        return special.softmax(x) * (g - g @ special.softmax(x))

    def inverse_vjp(a, g):
        return -np.linalg.inv(a).T @ g @ np.linalg.inv(a).T

    return Case("dense", *[
        ("linear", lambda x: m @ x, lambda x, g: m.T @ g, x),
        ("layer", lambda x: np.sin(m @ x), lambda x, g: m.T @ (g * np.cos(m @ x)), x),
        ("softmax", special.softmax, softmax_vjp, x),
        ("cumsum", np.cumsum, lambda x, g: np.cumsum(g[::-1])[::-1], x),
        ("inverse", np.linalg.inv, inverse_vjp, m[:3, :3] + 3 * np.eye(min(n, 3))),
    ][rng.integers(5)])  # fmt: skip


def complex_valued(rng):
    name, f, slope = _pick(rng, ("sin", "exp", "log", "sqrt", "cube"))
    x = _unit(rng, 4) + 1j * _unit(rng, 4) * rng.choice([-1, 1], 4)
    if rng.random() < 0.25:
        return Case("complex", "|z|^2", lambda z: z * z.conj(), lambda z, g: 2 * g.real * z, x)
    return elementwise("complex", name, f, slope, x)


def large(rng):
    name, f, slope = _pick(rng)
    x = _unit(rng, 1000)
    if rng.random() < 0.5:
        return elementwise("1,000 inputs", name, f, slope, x)
    return Case("1,000 inputs", f"sum {name}", lambda x: f(x).sum(), lambda x, g: g * slope(x), x)


FAMILIES = [
    ordinary,
    scaled,
    mixed,
    tiny_or_zero,
    flat,
    fast,
    edge,
    kink,
    cancellation,
    noise,
    single,
    dense,
    complex_valued,
    large,
]


def mutants(case, rng):
    """Wrong rules for the same function: each kind of error that applies to it."""
    vjp, x = case.vjp, case.x
    one = np.zeros(x.shape, x.real.dtype)
    one.flat[rng.choice(x.size if case.visible is None else case.visible)] = 1
    wrong = {
        "sign": lambda x, g: -vjp(x, g),
        "zero": lambda x, g: 0 * vjp(x, g),
        "factor 2": lambda x, g: 2 * vjp(x, g),
        "one entry off by 1%": lambda x, g: vjp(x, g) * (1 + one / 100),
        "cotangent ignored": lambda x, g: vjp(x, np.ones_like(g)),
        "abs of the cotangent": lambda x, g: vjp(x, abs(g).astype(g.dtype)),
    }
    for error in (1e-3, 1e-6):
        if error >= case.finest:
            wrong[f"off by {error:.0e}"] = lambda x, g, error=error: (1 + error) * vjp(x, g)
    if np.iscomplexobj(x):
        wrong["conjugate"] = lambda x, g: vjp(x, g.conj()).conj()
    if x.size > 1 and case.name != "relu":
        wrong["entries out of order"] = lambda x, g: np.roll(vjp(x, g), 1)
    # Some mutations change nothing, as reordering does to a gradient with equal entries.
    g = np.asarray(-rng.uniform(1, 2, np.shape(case.f(x))), np.asarray(case.f(x)).dtype)
    return [
        replace(case, vjp=rule, mutation=name)
        for name, rule in wrong.items()
        if not np.allclose(rule(x, g), vjp(x, g), rtol=9e-7, atol=0)
    ]


def generate(seed, count):
    """`count` right rules of each family, each followed by its mutants."""
    rng = np.random.default_rng(seed)
    rights = [family(rng) for family in FAMILIES for _ in range(count)]
    return [case for right in rights for case in (right, *mutants(right, rng))]


def batching(f, slope, wrong):
    """The frule sums over the batch too."""
    function = interop.primitive(
        lambda x: f(x).sum(-1),
        host=True,
        batched=True,
        out=lambda x: interop.Spec(x.shape[:-1], x.dtype),
    )
    function.rrule(lambda x: (f(x).sum(-1), lambda dy: dy[..., None] * slope(x)))

    @function.frule
    def _(tangents, x):
        y = f(x).sum(-1)
        return y, 0 * y + (tangents[0] * slope(x)).sum(None if wrong else -1)

    return function


def unused_output(f, slope, wrong):
    """The pullback gives up if the first output is not used."""
    function, zero = interop.primitive(lambda x: (f(x), 3 * x), host=True), interop.ZeroTangent

    def pull(x, first, second):
        if first is zero:
            return zero if wrong else 3 * second
        return first * slope(x) + (0 if second is zero else 3 * second)

    function.rrule(lambda x: ((f(x), 3 * x), lambda dy: pull(x, *dy)), lazy=True)
    return function


def unreached_rule(f, slope, wrong):
    """The rule for matrices has no example, and is wrong."""
    function = interop.primitive(lambda x: f(x), host=True, elementwise=True)
    function.partials(lambda y, x: slope(x))
    function.partials(lambda y, x: slope(x) + wrong, when=lambda x: x.ndim == 2)
    if not wrong:
        function.examples(lambda rng: [interop.Example(_unit(rng, (2, 2)))])
    return function


def _as_doubles(x):
    """What a C function of `double *` sees."""
    return np.frombuffer(x.tobytes().ljust(8 * x.size, b"\0")).reshape(x.shape)


def other_precision(f, slope, wrong):
    """The pullback reads a float32 cotangent as float64."""
    read = _as_doubles if wrong else np.asarray
    function = interop.primitive(lambda x: f(x), host=True, elementwise=True)
    function.rrule(lambda x: (f(x), lambda dy: read(dy) * slope(x)))
    return function


def strided_input(f, slope, wrong):
    """The function reads memory in order, which only interop's host code may do."""

    def in_order(x):
        return np.lib.stride_tricks.as_strided(x, strides=[x.itemsize]) if wrong else x

    inner = interop.primitive(lambda x: f(x), host=True, elementwise=True)
    inner.partials(lambda y, x: slope(x))
    return interop.primitive(lambda x: inner(in_order(x) if type(x) is np.ndarray else x))


SETTINGS = [batching, unused_output, unreached_rule, other_precision, strided_input]


def in_setting(setting, rng, wrong):
    """A primitive with an example."""
    _, f, slope = _pick(rng)
    function, x = setting(f, slope, wrong), _unit(rng, rng.choice([2, 5, 30]))
    given = function.make_examples(rng)
    function.examples(lambda rng: [interop.Example(x), *given])
    return function
