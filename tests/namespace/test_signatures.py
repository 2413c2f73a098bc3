"""The torch namespace's wrappers show the arguments that they take."""

import inspect
import operator

import pytest

from engines import each
from namespace.test_names import FUNCTIONS

VARIADIC = {"broadcast_arrays", "broadcast_shapes", "einsum", "meshgrid", "result_type"}


@each(["torch"])
def test_only_variadic_functions_show_star_args(engine):
    found = set()
    for name in FUNCTIONS:
        function = operator.attrgetter(name)(engine.xp)
        if inspect.isfunction(function) and inspect.getfullargspec(function).varargs:
            found.add(name)
    assert found == VARIADIC


@each(["torch"])
@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("sin", "x"),
        ("add", "x1 x2"),
        ("clip", "x min max"),
        ("sum", "x axis dtype keepdims"),
        ("vecdot", "x1 x2 axis"),
        ("zeros", "shape dtype device"),
        ("zeros_like", "x dtype device"),
        ("fft.rfft", "x n axis norm"),
        ("fft.fftfreq", "n d dtype device"),
    ],
)
def test_the_arguments_are_the_standard_ones(engine, name, arguments):
    function = operator.attrgetter(name)(engine.xp)
    found = inspect.getfullargspec(function)
    assert found.args + found.kwonlyargs == arguments.split()
    assert function.__name__ == name.rpartition(".")[2]
