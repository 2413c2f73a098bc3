"""Containers that hold more than their items or fields."""

import collections
import dataclasses
from typing import Any

import numpy as np
import pytest

import interop
import interop.adapter
from engines import COMPILING, assert_close, each, each_mode
from interop.rules.implicit import root


class Line(list):
    def __init__(self, coefficients, center=0.0):
        super().__init__(coefficients)
        self.center = center


class Settings(dict):
    scale = 1.0


@each()
@each_mode
def test_a_list_or_a_dict_keeps_its_attributes(engine, mode):
    f = interop.primitive(lambda line, x, s: s.scale * s["k"] * line[0] * (x - line.center) ** 2)
    settings = Settings(k=1.0)
    settings.scale = 5.0
    slope = mode(engine, lambda x: f(Line([2.0], center=1.0), x, settings))
    assert_close(slope(engine.array(np.array(3.0))), 40.0)


@each()
def test_an_array_in_such_an_attribute(engine):
    x = engine.array(np.ones(2))
    first = interop.primitive(lambda line: line[0])
    with pytest.raises(interop.RuleError, match="Line holds an array in its attribute 'center'"):
        interop.adapter.load_engine(engine.name).call(first, (Line([x], center=x),), {})


@dataclasses.dataclass
class Spring:
    k: Any

    def __post_init__(self):
        self.square = self.k**2


def energy(spring):
    return spring.k + spring.square


RULES = {
    "rrule_via_ad": ("rrule", lambda s: interop.rrule_via_ad(energy, s)),
    "frule_via_ad": ("frule", lambda t, s: interop.frule_via_ad(t, energy, s)),
    "a new instance": ("rrule", lambda s: (energy(s), lambda dy: (Spring(dy * (1 + 2 * s.k)),))),
    "a sum of two": (
        "rrule",
        lambda s: (energy(s), lambda dy: interop.accumulate(Spring(dy), Spring(2 * s.k * dy))),
    ),
}


@each()
@pytest.mark.parametrize(("kind", "rule"), RULES.values(), ids=RULES)
def test_what_post_init_sets_has_a_derivative(engine, kind, rule):
    f = interop.primitive(energy)
    getattr(f, kind)(rule)
    assert_close(engine.grad(lambda k: f(Spring(k)))(engine.array(np.array(2.0))), 5.0)


@each(["torch", "autograd"])
@each_mode
def test_a_solver_takes_it(engine, mode):
    slope = mode(engine, lambda k: root(lambda x, p: x - p.square, 0.0, Spring(k)))
    assert_close(slope(engine.array(np.array(2.0))), 4.0)


@dataclasses.dataclass
class Declared(Spring):
    square: Any = dataclasses.field(init=False)


@each()
@pytest.mark.parametrize("rule", ["rrule_via_ad", "frule_via_ad", "a dict"])
def test_a_field_that_post_init_sets_has_a_derivative(engine, rule):
    by_field = "rrule", lambda s: (energy(s), lambda dy: {"k": dy, "square": dy})
    f, (kind, rule) = interop.primitive(energy), RULES.get(rule, by_field)
    getattr(f, kind)(rule)
    assert_close(engine.grad(lambda k: f(Declared(k)))(engine.array(np.array(2.0))), 5.0)


@each()
def test_what_post_init_makes_of_a_cotangent_is_not_that_fields(engine):
    f = interop.primitive(energy)
    f.rrule(lambda s: (energy(s), lambda dy: Declared(dy * (1 + 2 * s.k))))
    with pytest.raises(interop.NoDerivativeError, match=r"square.*dict by field"):
        engine.grad(lambda k: f(Declared(k)))(engine.array(np.array(2.0)))


@each()
@pytest.mark.parametrize("kind", [Spring, Declared])
@pytest.mark.parametrize("host", [False, True])
def test_an_output_keeps_what_post_init_sets(engine, kind, host):
    f = interop.primitive(lambda k: kind(k), host=host)
    f.rrule(lambda k: (kind(k), lambda d: d.k + 2 * k * d.square))
    assert_close(engine.grad(lambda k: energy(f(k)))(engine.array(np.array(2.0))), 5.0)


@pytest.mark.slow
@each(COMPILING)
@pytest.mark.parametrize("kind", [Spring, Declared])
def test_and_so_does_a_compiled_one(engine, kind):
    f = interop.primitive(lambda s: kind(energy(s)))
    f.rrule(lambda s: interop.rrule_via_ad(f.fn, s))
    slope = engine.compiled_grad(lambda k: f(kind(k)).square)
    assert_close(slope(engine.array(np.array(2.0))), 60.0)


@each()
def test_another_namedtuple_with_the_same_fields_is_read_by_name(engine):
    pair, swapped = collections.namedtuple("P", "a b"), collections.namedtuple("G", "b a")
    f = interop.primitive(lambda p: 2 * p.a + 5 * p.b)
    f.rrule(lambda p: (f(p), lambda dy: (swapped(a=2 * dy, b=5 * dy),)))
    assert_close(engine.grad(lambda a: f(pair(a, 1.0)))(engine.array(np.array(2.0))), 2.0)


@each()
@pytest.mark.parametrize("kind", [Spring, Declared])
def test_an_frule_has_to_give_the_tangent_of_what_post_init_sets(engine, kind):
    f, k = interop.primitive(lambda k: kind(k)), engine.array(np.array(2.0))
    f.frule(lambda t, k: (kind(k), kind(t[0])))
    with pytest.raises(interop.NoDerivativeError, match="dict by field"):
        engine.jvp(lambda k: f(k).square, k, k)
    f.frule(lambda t, k: (kind(k), {"k": t[0], "square": 2 * k * t[0]}))
    assert_close(engine.jvp(lambda k: f(k).square, k, k)[1], 8.0)
