"""`copy.deepcopy` of a primitive, as when a model is copied."""

import copy

import numpy as np

import interop
from engines import assert_close, each
from interop.rules import linalg


class Gain:
    def __init__(self, k):
        self.k = k
        self.apply = interop.primitive(self.scale)
        self.apply.partials(self.slope)

    def scale(self, x):
        return self.k * x

    def slope(self, y, x):
        return self.k


@each()
def test_a_copy_of_an_object_has_its_own_primitive(engine):
    original = Gain(2.0)
    twin = copy.deepcopy(original)
    twin.k, x = 10.0, engine.array(np.array(2.0))
    assert_close([f.apply(x) for f in (original, twin)], [4.0, 20.0])
    assert_close([engine.grad(f.apply)(x) for f in (original, twin)], [2.0, 10.0])


def test_a_function_is_its_own_copy():
    for f in linalg.solve, interop.primitive(lambda x: x), interop.primitive(np.sin):
        assert copy.deepcopy(f) is f
