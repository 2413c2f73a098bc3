"""What the iterative solvers share: running on shards of their parameters."""

import numpy as np
import pytest

from engines import NAMES, assert_close, each, grad
from interop.rules.implicit import fixed_point, linear_solve, root
from interop.rules.ode import odeint

ONES = np.ones(70)
RECIPROCALS = {
    "linear_solve": lambda p: linear_solve(lambda x, p: p * x, ONES, p),
    "fixed_point": lambda p: fixed_point(lambda x, p: x + (1 - p * x) / 2, ONES, p),
    "root": lambda p: root(lambda x, _: p * x - 1, ONES, None),
    "odeint": lambda p: odeint(lambda y, t, p: (1 - p) * y * y, ONES, [0.0, 1.0], p)[-1],
}


@each([name for name in NAMES if name == "jax"])
@pytest.mark.slow
@pytest.mark.parametrize("reciprocal", RECIPROCALS.values(), ids=RECIPROCALS)
def test_under_shard_map_where_only_the_parameters_vary(engine, reciprocal):
    jax, p = engine.jax, np.linspace(1, 2, 4 * len(ONES))
    with jax.set_mesh(jax.make_mesh((4,), ("i",), (jax.sharding.AxisType.Auto,))):
        sharded = jax.shard_map(reciprocal, in_specs=jax.P("i"), out_specs=jax.P("i"))
        assert_close(jax.jit(grad(engine, sharded))(p), -(p**-2), rtol=1e-7)
