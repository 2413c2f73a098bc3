"""Every reported hard derivative is right to 1e-8, on every engine and compiled."""

import pytest

import hard_gradients


@pytest.mark.parametrize(
    "runner",
    [
        pytest.param(runner, marks=[pytest.mark.slow] if "jax" in runner else [])
        for runner in hard_gradients.RUNNERS
    ],
)
@pytest.mark.parametrize("case", hard_gradients.CASES, ids=lambda case: case["id"])
def test_derivative(case, runner):
    assert hard_gradients.error(case, runner) < 1e-8
