"""Code that runs later sees static arguments as they were at the call."""

import collections
import dataclasses
import operator
import types

import numpy as np
import pytest
import scipy.sparse

import interop
from engines import assert_close, each, grad
from interop import RuleError

X = np.array([0.3, 0.7, 1.1])


class Settings:
    k = 0.0

    def read(self):
        return self.k


@dataclasses.dataclass
class Record:
    k: float = 0.0


def cyclic():
    settings = Settings()
    settings.me = [settings]
    return settings


def with_own_method():
    settings = Settings()
    settings.get = settings.read
    return settings


@dataclasses.dataclass(slots=True)
class Slotted:
    k: float = 0.0


class Attributes(dict):
    def __init__(self):
        self.__dict__ = self


class Scaled(list):
    def __init__(self, first, scale):
        super().__init__([first])
        self.scale = scale


def item(key):
    return operator.itemgetter(key), lambda held, k: held.__setitem__(key, k)


ATTRIBUTE = operator.attrgetter("k"), lambda held, k: setattr(held, "k", k)
# How to make a static value, how to read a number from it, and how to change that number.
HOLDERS = {
    "dict": (dict, *item("k")),
    "defaultdict": (lambda: collections.defaultdict(float), *item("k")),
    "list": (list, lambda held: held[-1], list.append),
    "set": (set, max, set.add),
    "object": (Settings, *ATTRIBUTE),
    "cyclic": (cyclic, lambda held: held.me[0].k, ATTRIBUTE[1]),
    "own method": (with_own_method, lambda held: held.get(), ATTRIBUTE[1]),
    "slots": (Slotted, *ATTRIBUTE),
    "attribute dict": (Attributes, *ATTRIBUTE),
    "list subclass": (lambda: Scaled(0, 1), lambda held: held[0] * held.scale, item(0)[1]),
    "deque": (lambda: collections.deque(maxlen=2), lambda d: d[-1], collections.deque.append),
    "read-only": (lambda: np.broadcast_to(np.zeros(1), 2), np.max, lambda a, k: a.base.fill(k)),
    "ordered": (collections.OrderedDict, *item("k")),
    "dataclass": (Record, *ATTRIBUTE),
    "namespace": (types.SimpleNamespace, *ATTRIBUTE),
    "method": (lambda: Settings().read, operator.call, lambda m, k: setattr(m.__self__, "k", k)),
    "nested": (lambda: ({"a": [0]},), lambda t: t[0]["a"][0], lambda t, k: t[0]["a"].insert(0, k)),
    "array within": (lambda: {"a": np.zeros(1)}, lambda d: d["a"][0], lambda d, k: d["a"].fill(k)),
    "sparse": (lambda: scipy.sparse.eye_array(1).tocsr(), np.sum, lambda a, k: a.data.fill(k)),
}


@each()
@pytest.mark.parametrize("host", [False, True], ids=["array", "host"])
@pytest.mark.parametrize("kind", ["rrule", "partials"])
@pytest.mark.parametrize("holder", HOLDERS)
def test_a_static_value_that_a_loop_edits(engine, host, kind, holder):
    make, read, write = HOLDERS[holder]
    f = interop.primitive(lambda x, *, o: x * x * float(read(o)), host=host, elementwise=True)
    if kind == "partials":
        f.partials(lambda y, x, *, o: 2 * x * float(read(o)))
    else:
        f.rrule(lambda x, *, o: (f(x, o=o), lambda dy: dy * 2 * x * float(read(o))))

    def total(x):
        held, result = make(), 0
        for k in (1.0, 10.0):
            write(held, k)
            result = result + f(x, o=held)
        return result

    x = engine.array(X)
    assert_close(grad(engine, total)(x), 22 * X)
    if holder in ("dict", "object"):
        if not host:
            assert_close(grad(engine, grad(engine, total))(x), np.full(3, 22.0))
        if engine.name == "jax":
            assert_close(engine.compile(total)(x), 11 * X**2)
            assert_close(engine.compiled_grad(total)(x), 22 * X)
            assert_close(grad(engine, engine.compile(total))(x), 22 * X)


@each()
@pytest.mark.parametrize("host", [False, True], ids=["array", "host"])
def test_a_static_value_keeps_its_identity_and_what_its_function_wrote(engine, host):
    cache, marker, seen = {}, Settings(), []

    def rule(x, marker, *, cache):
        cache["slope"] = 3.0

        def pullback(dy):
            seen.extend([marker, cache])
            return dy * cache["slope"], None

        return 3 * x, pullback

    f = interop.primitive(lambda x, marker, *, cache: 3 * x, host=host)
    f.rrule(rule)
    assert_close(grad(engine, lambda x: f(x, marker, cache=cache))(engine.array(X)), 3 * X**0)
    assert seen[0] is marker
    assert seen[1] is cache


@each()
def test_only_what_has_changed_is_copied(engine):
    marker = Settings()
    f = interop.primitive(lambda x, *, o: x * o["k"])
    f.partials(lambda y, x, *, o: o["k"] if o["marker"] is marker else np.nan)
    options = {"marker": marker, "k": 2.0}
    _, pullback = engine.vjp(lambda x: f(x, o=options), engine.array(X))
    options["k"] = 5.0
    assert_close(pullback(engine.array(X)), 2 * X)


@each()
@pytest.mark.parametrize("w", [np.ma.masked_array(X, [0, 1, 0]), X.view(np.recarray)])
def test_a_subclass_of_numpys_array(engine, w):
    f = interop.primitive(lambda x, w: x * w)
    with pytest.raises(RuleError, match=rf"'w' .* {type(w).__name__}.*asarray"):
        grad(engine, lambda x: f(x, w))(engine.array(X))


@each()
@pytest.mark.parametrize(
    ("make", "view"),
    [
        (scipy.sparse.csr_array, lambda a: a.T),
        (lambda a: types.SimpleNamespace(data=a.T.copy().T), lambda o: o.data.T[::-1][::-1]),
    ],
    ids=["sparse", "dense"],
)
def test_a_pullback_that_keeps_a_view(engine, make, view):
    matrix = np.triu(np.arange(1.0, 10).reshape(3, 3))

    def rule(x, *, a):
        transposed = view(a)
        return transposed.T @ x, lambda dy: transposed @ dy

    f, a = interop.primitive(lambda x, *, a: rule(x, a=a)[0], host=True), make(matrix)
    f.rrule(rule)
    _, pullback = engine.vjp(lambda x: f(x, a=a), engine.array(X))
    a.data *= 10
    assert_close(pullback(engine.array(X)), matrix.T @ X)


@each(["torch"])
def test_a_tensor_within_a_static_object(engine):
    f, held = interop.primitive(lambda x, *, o: x * o.w), types.SimpleNamespace(w=engine.array(X))
    f.partials(lambda y, x, *, o: o.w)
    _, pullback = engine.vjp(lambda x: f(x, o=held), engine.array(X))
    held.w *= 10
    assert_close(pullback(engine.array(X)), X * X)


@each()
@pytest.mark.parametrize("holder", ["object", "array within", "read-only"])
def test_a_static_value_in_one_keyword_with_an_engines_array(engine, holder):
    make, read, write = HOLDERS[holder]
    f = interop.primitive(lambda x, *, o: x * o[0] * float(read(o[1])))
    f.partials(lambda y, x, *, o: o[0] * float(read(o[1])))

    def total(x):
        held, result = make(), 0
        for k in (1.0, 10.0):
            write(held, k)
            result = result + f(x, o=(engine.array(X), held))
        return result

    assert_close(grad(engine, total)(engine.array(X)), 11 * X)
