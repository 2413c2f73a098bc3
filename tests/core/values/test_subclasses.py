"""Containers that hold more than their items or fields."""

import dataclasses
from typing import Any

import numpy as np
import pytest

import interop
import interop.adapter
from engines import assert_close, each, each_mode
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
