"""After `opt_out` no rule runs, and the engine's own derivative is the same one."""

import pytest

import engines
import interop
from engines import assert_close
from interop.rules import linalg
from rules.linalg.calls import CALLS, benign, both_modes


@engines.each([pytest.param(n, marks=[pytest.mark.slow] * (n == "jax")) for n in engines.NAMES])
@pytest.mark.parametrize("name", ["solve", "expm", "pinv", "lstsq", "polar", "low_rank"])
def test_no_private_rule_remains(engine, name):
    arguments = engine, CALLS[name].fn, benign(3, 3), benign(3, 3, seed=1)
    expected = both_modes(*arguments)
    with interop.opt_out(getattr(linalg, name)), interop.record() as ran:
        if (name, engine.name) == ("solve", "autograd"):  # It has no derivative of LU.
            with pytest.raises(interop.RuleError, match="lu_factor"):
                both_modes(*arguments)
        else:
            assert_close(both_modes(*arguments), expected)
    assert not ran
