"""The table in docs/functions.md, held to the code."""

import importlib
import inspect
import pkgutil
import re
from pathlib import Path

import numpy as np
import pytest

import interop
import interop.rules
from engines import load
from interop.tree import flatten, unflatten

PAGE = Path(__file__).parents[1] / "docs" / "functions.md"
ROW = re.compile(r"^\| (.*) \| `(\w+)\((.*)\)` \| (.*) \|$", re.M)


def _library():
    """By name, each function and the modules that offer it."""
    functions, modules = {}, {}
    for info in pkgutil.iter_modules(interop.rules.__path__):
        if not info.name.startswith("_"):
            module = importlib.import_module(f"interop.rules.{info.name}")
            for name in module.__all__:
                if not isinstance(getattr(module, name), type):
                    functions[name] = getattr(module, name)
                    modules.setdefault(name, []).append(info.name)
    return functions, modules


FUNCTIONS, MODULES = _library()
ROWS = {name: cells for modules, name, *cells in ROW.findall(PAGE.read_text("utf-8"))}


def parameters(function):
    if getattr(function, "ufunc", None):
        return list(function.signature.names)
    return list(inspect.signature(function).parameters)


def row_for(name):
    modules = ", ".join(f"`{module}`" for module in MODULES[name])
    return f"| {modules} | `{name}({', '.join(parameters(FUNCTIONS[name]))})` |"


def test_the_table_has_each_function_once():
    lines = PAGE.read_text("utf-8").splitlines()
    missing = [row for row in map(row_for, FUNCTIONS) if not any(map(_starts(row), lines))]
    assert not missing, (
        "Add or mend these rows of docs/functions.md, each followed by the arguments in which the "
        "function is differentiable:\n" + "\n".join(missing)
    )
    assert sorted(match[1] for match in ROW.findall("\n".join(lines))) == sorted(FUNCTIONS)


def _starts(row):
    return lambda line: line.startswith(row)


def _is_float(leaf):
    return isinstance(leaf, np.ndarray | np.generic | float) and np.asarray(leaf).dtype.kind in "fc"


def has_derivative(function, args, kwargs, position):
    """Whether a gradient reaches the floats in one argument. It is None if there are none."""
    leaves, structure = flatten(args[position])
    if function.elementwise and type(args[position]) is int:
        leaves = [float(args[position])]
    floats = {i: np.asarray(leaf) for i, leaf in enumerate(leaves) if _is_float(leaf)}
    if not floats:
        return None

    def outputs(floats):
        tree = unflatten(structure, [floats.get(i, leaf) for i, leaf in enumerate(leaves)])
        result = function(*args[:position], tree, *args[position + 1 :], **kwargs)
        return [y for y in flatten(result)[0] if np.dtype(y.dtype).kind in "fc"]

    engine, rng = load("autograd"), np.random.default_rng(0)
    try:
        ys, pullback = engine.vjp(outputs, floats)
        gradient = pullback([rng.normal(size=y.shape).astype(y.dtype) for y in ys])
    except (interop.RuleError, TypeError):  # SciPy refuses a float for some integers.
        return False
    return any(np.any(g != 0) for g in gradient.values())


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in FUNCTIONS if name in ROWS])
def test_the_arguments_that_a_row_names_are_those_with_derivatives(name):
    function, names = FUNCTIONS[name], parameters(FUNCTIONS[name])
    listed = set(re.findall(r"`(\w+)[.\w]*`", re.sub(r"what `\w+` captures", "", ROWS[name][1])))
    assert listed <= set(names)
    found = {}
    for example in function.make_examples(np.random.default_rng(0)):
        for position, parameter in enumerate(names[: len(example.args)]):
            if not found.get(parameter) and not callable(example.args[position]):
                answer = has_derivative(function, example.args, example.kwargs, position)
                found |= {} if answer is None else {parameter: answer}
    assert found == {parameter: parameter in listed for parameter in found}
