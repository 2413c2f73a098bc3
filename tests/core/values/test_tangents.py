import dataclasses
import pickle

import numpy as np
import pytest

from interop import RuleError, Thunk, ZeroTangent, accumulate, not_implemented, unthunk


@dataclasses.dataclass
class Point:
    x: object
    y: object


@pytest.mark.parametrize(
    ("a", "b", "total"),
    [
        (1.0, 2.0, 3.0),
        (ZeroTangent, [1.0], [1.0]),
        (ZeroTangent, ZeroTangent(), ZeroTangent),
        ((), (1.0, 2.0), (1.0, 2.0)),
        ({}, 2.0, 2.0),
        ({"a": 1.0}, {"a": 2.0, "b": [3.0]}, {"a": 3.0, "b": [3.0]}),
        ((1.0, [ZeroTangent, {}]), (2.0, [4.0, {"k": 1.0}]), (3.0, [4.0, {"k": 1.0}])),
        (Point(1.0, 2.0), Point(ZeroTangent, 3.0), Point(1.0, 5.0)),
        (None, 1.0, None),
    ],
)
def test_accumulate_in_either_order(a, b, total):
    assert accumulate(a, b) == accumulate(b, a) == total


def test_a_dict_adds_to_a_dataclass():
    assert accumulate(Point(1.0, 2.0), {"y": 1.0}) == Point(1.0, 3.0)
    assert accumulate({"y": 1.0}, Point(1.0, 2.0)) == Point(1.0, 3.0)


def test_accumulate_changes_nothing_and_forces_nothing():
    a, forced = np.ones(2), []
    total = accumulate({"k": a}, Thunk(lambda: forced.append(1) or {"k": a}))
    assert not forced
    assert unthunk(total)["k"].tolist() == unthunk(total)["k"].tolist() == [2, 2]
    assert (a.tolist(), forced) == ([1, 1], [1])


def test_a_missing_derivative_keeps_its_reason():
    missing = not_implemented("why")
    for other in (1.0, None, ZeroTangent, Thunk(lambda: 1.0)):
        assert accumulate(missing, other) is accumulate(other, missing) is missing


@pytest.mark.parametrize("other", [(1.0,), 1.0, {"a": 1.0}])
def test_accumulate_refuses_other_trees(other):
    with pytest.raises(RuleError, match="cannot add a tuple of 2"):
        accumulate((1.0, 2.0), other)


def test_zero_survives_pickling():
    assert pickle.loads(pickle.dumps(ZeroTangent)) is ZeroTangent
