"""At the edge of a domain a derivative is its one-sided limit, and beyond it NaN."""

import numpy as np
import pytest

from interop.rules import special
from rules.special.derivatives import elementwise

INF, NAN = np.inf, np.nan

LIMITS = [
    ("jv", ([0, 0.5, 1, -1, 2, -0.5], 0), (1,), [0, INF, 0.5, -0.5, 0, -INF]),
    ("jv", ([0, 0.5, 1, 1.5, 2], 0), (1, 1), [-0.5, -INF, 0, INF, 0.25]),
    ("jv", ([0, 0.5, 2], 0), (0,), [-INF, 0, 0]),
    ("jv", (2, [1e-200, INF]), (1,), [2.5e-201, 0]),
    ("jv", (2e5, 2e5), (0,), NAN),
    ("jv", ([2, 2.5], -1), (0,), NAN),
    ("jv", (2.5, -1), (1,), NAN),
    ("iv", ([0, 0.5, 1, -1], 0), (1,), [0, INF, 0.5, 0.5]),
    ("iv", (1, 800), (1,), INF),
    ("iv", (1, 800), (0,), -INF),
    ("iv", (0, 20), (0, 1), NAN),
    ("ive", ([0, 1, 2], 0), (1,), [0, 0.5, 0]),
    ("yv", ([0, 1, -1, -0.5, -1.5], 0), (1,), [INF, INF, -INF, INF, 0]),
    ("yv", (300, 1), (1,), INF),
    ("kv", (1, [0, 800, INF, -1]), (1,), [-INF, 0, 0, NAN]),
    ("kv", (1, [0, 800, INF, -1]), (0,), [INF, 0, 0, NAN]),
    ("kv", (0, [1e-300, 1]), (0,), 0),
    ("kv", (300, 1), (0,), INF),
    ("kve", ([0, 300], [0, 1]), (1,), -INF),
    ("j0", ([0, INF, -INF],), (0,), 0),
    ("j0", (0,), (0, 0), -0.5),
    ("k0", ([0, INF, -1],), (0,), [-INF, 0, NAN]),
    ("gammainc", (2, [0, INF, 1e300, -1]), (0,), [0, 0, 0, NAN]),
    ("gammainc", ([0.5, 1, 2, 500, -1], 0), (1,), [INF, 1, 0, 0, NAN]),
    ("gammainc", ([0.5, 1, 1.5, 2, 3], 0), (1, 1), [-INF, -1, INF, 1, 0]),
    ("gammainc", (3, 1e-200), (1, 1), 1e-200),
    ("gammaincc", ([1, 2], 0), (0, 1), [INF, 0]),
    ("gammaincc", (0, 1), (0,), 0.21938393439552029),  # E1(1)
    ("gammaincinv", ([0.5, 1, 2], 0), (1,), [0, 1, INF]),
    ("gammaincinv", ([0.25, 0.5, 1], 0), (1, 1), [0, np.pi / 2, 1]),
    ("gammaincinv", (2, [0, 1, 1.5]), (0,), [0, INF, NAN]),
    ("gammaincinv", (1e-4, 0.1), (0,), 0),
    ("gammaincinv", (1e9, 0.3), (0, 0), NAN),
    ("gammaincinv", (1e20, 0.5), (0,), 1),
    ("gammainc", (1e-300, 1), (0,), -0.21938393439552029),
    ("gammainc", (1e30, 1e30), (0,), -1e-15 / np.sqrt(2 * np.pi)),
    ("betainc", (2, 3, [0, 1, 1.5]), (0,), [0, 0, NAN]),
    ("betainc", (0, 1, 0.5), (0,), np.log(0.5)),  # x^a
    ("betainc", (0, 1, 0.5), (1,), 0),
    ("betainc", (1, 3, [0, 1]), (2,), [3, 0]),
    ("betainc", (3, 1, [0, 1]), (2,), [0, 3]),
    ("betainc", (3, 1, 1), (2, 2), 6),
    ("betainc", (3, 1, 1), (0, 2), 1),
    ("betainc", (1e10, 1e10, 0.5), (0,), NAN),
    ("betaincinv", (2, 3, [0, 1]), (1,), 0),
    ("betaincinv", (3, 1, [0, 1]), (2,), [INF, 1 / 3]),
    ("betaincinv", (3, 1, 1), (2, 2), -2 / 9),
    ("stdtr", (3, [-INF, 0, INF, 1e300]), (0,), 0),
    ("stdtr", ([INF, 0, -1], 1), (0,), [0, NAN, NAN]),
    ("stdtr", (INF, 1), (1,), np.exp(-0.5) / np.sqrt(2 * np.pi)),
    ("stdtr", (1e40, 1), (0,), np.exp(-0.5) / np.sqrt(2 * np.pi) / 2e80),
    ("stdtrit", (3, [0, 0.5, 1]), (0,), [INF, 0, -INF]),
    ("stdtrit", (3, [0, 0.5, 1]), (1,), [INF, np.pi * 3**0.5 / 2, INF]),
    ("hyp1f1", (2, 4, 0), (0,), 0),
    ("hyp1f1", (2, 4, 0), (2,), 0.5),
    ("hyp1f1", (2, 4, 0), (0, 2), 0.25),
    ("hyp1f1", (2, -3, 1), (0,), NAN),
    ("hyp1f1", (2, 4, 1e4), (0,), INF),
    ("hyp1f1", (-1, -3, 2), (2,), 1 / 3),  # 1 + x/3
    ("hyp1f1", (-2, -3, 2), (2,), 4 / 3),  # 1 + 2x/3 + x²/6
    ("hyp1f1", (0, 2, [-1e5, 1e5]), (1,), 0),
    ("hyp2f1", (0.5, 0.5, 2, 1.5), (0,), NAN),
    ("hyp2f1", (0.5, 0.5, 2, 1.5), (3,), NAN),
    ("hyp2f1", (-1, 3, 2, [1, 5]), (1,), [-0.5, -2.5]),  # 1 - bx/c
    ("hyp2f1", (-1, 3, 2, 5), (0,), NAN),
    ("hyp2f1", (1, 1, [4, 3, 2], 1), (3,), [1.5, INF, INF]),
    ("ellipk", ([0, 1, -INF, 2],), (0,), [np.pi / 8, INF, 0, NAN]),
    ("ellipk", ([0, 1, 2],), (0, 0), [9 * np.pi / 64, INF, NAN]),
    ("ellipe", ([0, 1, -INF, 2],), (0,), [-np.pi / 8, -INF, 0, NAN]),
    ("lambertw", ([0, 1e-320, INF],), (0,), [1, 1, 0]),
    ("lambertw", (0,), (0, 0), -2),
    ("lambertw", (0,), (0, 0, 0), 9),
    ("erfcx", ([0, INF, -30, -INF],), (0,), [-2 / np.pi**0.5, 0, -INF, -INF]),
    ("wofz", ([0, INF],), (0,), [2j / np.pi**0.5, 0]),
]


@pytest.mark.parametrize(("name", "args", "wrt", "expected"), LIMITS, ids=lambda value: str(value))
@np.errstate(invalid="ignore")
def test_limit(name, args, wrt, expected):
    args = [np.asarray(arg, float) for arg in args]
    computed = elementwise(getattr(special, name), args, wrt)
    np.testing.assert_allclose(computed, expected, rtol=1e-12)


ARGUMENTS = {name: args for name, args, _, _ in LIMITS}


@pytest.mark.parametrize("name", ARGUMENTS)
def test_nan_in_any_argument_gives_nan(name):
    count = len(ARGUMENTS[name])
    args = np.where(np.eye(count), NAN, 0.4)
    for i in range(count):
        assert np.isnan(elementwise(getattr(special, name), list(args), (i,))).all()
