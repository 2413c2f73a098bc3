"""The six directions in which a function can cross, and one formula written for each engine."""

import itertools

import pytest

import interop
from engines import COMPILING, NAMES


def each_direction(sources=NAMES, callers=NAMES):
    """Parametrize a test by the `source` engine and the calling `engine`."""
    installed = {*NAMES, *(["torch.func"] if "torch" in NAMES else [])}
    pairs = [
        pytest.param(source, caller, id=f"{source} in {caller}")
        for source, caller in itertools.product(sources, callers)
        if {source, caller} <= installed and not caller.startswith(source)
    ]
    return pytest.mark.parametrize(("source", "engine"), pairs, indirect=True)


def each_compiled(sources=NAMES):
    return each_direction(sources, COMPILING)


def crossed(source, formula, **options):
    """`formula(np, ...)` in the source's own array module, which takes no other engine's arrays."""
    module = source.np
    return interop.foreign(lambda *a, **k: formula(module, *a, **k), source.name, **options)


def native(engine, formula):
    return lambda *args, **kwargs: formula(engine.np, *args, **kwargs)
