"""Values against mpmath: at random points, and where SciPy's are far off."""

import numpy as np
import pytest

from engines import COMPILING, each, to_numpy
from interop.rules import special
from rules.special import reference, sweeps

FAR_OFF_IN_SCIPY = [
    ("gammainc", (1e7, 1e7 - 2e4)),
    ("gammainc", (3e8, 3e8 - 6e5)),
    ("gammaincc", (1e7, 1e7 - 1.5e4)),
    ("gammaincinv", (2e6, 1e-10)),
    ("betainc", (2255755.0, 33.5, 0.99966928)),
    ("betaincinv", (5.628203929586654, 6.425073040316605, 2.0552740461125354e-91)),
    ("betaincinv", (2.0, 17.0, 3.6e-239)),
    ("stdtr", (0.01, -1e160)),
    ("stdtr", (0.01, 1e160)),
    ("stdtrit", (3.0, 1e-200)),
    ("stdtrit", (5.0, 1e-300)),
    ("stdtrit", (0.005, 0.05)),
    ("yv", (-121.5, 0.15)),
    ("iv", (-33.00000000066804, 0.09j)),
    ("ive", (-33.00000000066804, 0.09)),
    ("kve", (-89.9, -27.6 + 88j)),
    ("hyp1f1", (0.004836154100924829, -18.000000000245198, -66.84127597977574)),
    ("hyp1f1", (9.0, -13.9, -784j)),
    ("hyp2f1", (-44.0000044069553, 29.0, -15.5, -2.0852046888116105e-06)),
    ("hyp2f1", (-0.234, -2.713, -42.156, -1.22 + 1e-9j)),
    ("lambertw", (-1 / np.e + 1e-10, -1)),
]


@pytest.mark.parametrize(("name", "args"), FAR_OFF_IN_SCIPY, ids=str)
def test_where_scipy_is_far_off(name, args):
    computed = getattr(special, name)(*args)
    np.testing.assert_allclose(computed, reference.value(name, args), rtol=1e-11)


@pytest.mark.slow
@pytest.mark.parametrize(
    "sweep",
    [s for s in sweeps.SWEEPS if s.wrt == (0,) and s.function not in reference.QUANTILES],
    ids=str,
)
def test_sweep(sweep):
    args = sweeps.points(sweep, 20, seed=2)
    expected = [reference.value(sweep.function, row) for row in zip(*(a.tolist() for a in args))]
    np.testing.assert_allclose(getattr(special, sweep.function)(*args), expected, rtol=1e-10)


@each()
@pytest.mark.parametrize(("dtype", "rtol"), [(np.float32, 2e-7), (np.float64, 1e-11)])
def test_only_the_doubtful_elements_of_an_array_change(engine, dtype, rtol):
    a, x = dtype([[1e7], [3.0]]), dtype([1e7 - 2e4, 2.0, 1e7 + 3e3])
    expected = [[reference.value("gammainc", (s.item(), t.item())).real for t in x] for s in a]
    functions = [special.gammainc]
    if engine.name in COMPILING:
        functions.append(engine.compile(special.gammainc))
    for function in functions:
        computed = to_numpy(function(*engine.array((a, x))))
        assert computed.dtype == dtype
        np.testing.assert_allclose(computed, expected, rtol=rtol)


def test_a_quantile_at_the_ends_of_its_range():
    np.testing.assert_array_equal(special.stdtrit(3.0, [0, 1, 2]), [-np.inf, np.inf, np.nan])
    assert special.stdtrit(1e-3, 0.01) == -np.inf  # It is about -1e1697.
