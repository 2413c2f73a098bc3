"""The small rules that show the format."""

import numpy as np
import pytest

import interop
from engines import COMPILING, MODES, assert_close, each, each_mode, grad, to_numpy
from interop.rules.basic import concat, diagm, masked_min, tanh

X = np.array([-0.8, 0.3, 1.1])


@pytest.mark.slow
@each()
@each_mode
def test_tanh_to_second_order(engine, mode):
    first = mode(engine, tanh)
    assert_close(first(engine.array(X)), np.cosh(X) ** -2)
    for outer in MODES.values():
        assert_close(outer(engine, first)(engine.array(X)), -2 * np.tanh(X) / np.cosh(X) ** 2)


@each()
@each_mode
def test_tanh_keeps_the_digits_of_its_tails(engine, mode):
    x = np.array([-300.0, -20.0, 1e-20, 0.6, 30.0])
    first = mode(engine, tanh)
    second = grad(engine, first)(engine.array(x))
    np.testing.assert_allclose(to_numpy(first(engine.array(x))), np.cosh(x) ** -2, rtol=1e-14)
    np.testing.assert_allclose(to_numpy(second), -2 * np.tanh(x) / np.cosh(x) ** 2, rtol=1e-14)


@each()
def test_an_engine_can_opt_out_of_tanh(engine):
    def rules_run():
        with interop.record() as ran:
            assert_close(grad(engine, tanh)(engine.array(X)), np.cosh(X) ** -2)
        return len(ran)

    with interop.opt_out("reuses-output", engine=engine.name):
        assert rules_run() == 0
    assert rules_run() == 1


@each()
def test_diagm_pads_short_vectors_and_reads_back_each_diagonal(engine):
    diagonals = {1: X[:1], -2: X[1:], 0: X}
    weights = np.arange(16.0).reshape(4, 4)
    y, pullback = engine.vjp(diagm, engine.array(diagonals))
    assert_close(y, np.diag([X[0], 0, 0], 1) + np.diag(X[1:], -2) + np.diag([*X, 0]))
    found = pullback(engine.array(weights))
    assert_close([found[k] for k in (1, -2, 0)], list(map(np.array, ([1], [8, 13], [0, 5, 10]))))


def test_diagm_keeps_infinities_on_their_diagonal_and_promotes():
    found = diagm({0: np.array([np.inf, 1], np.float32), np.int64(1): np.array([2j], np.complex64)})
    np.testing.assert_array_equal(
        found, np.array([[np.inf, 2j], [0, 1]], np.complex64), strict=True
    )


@pytest.mark.parametrize("diagonals", [{}, {0.5: X}, {0: np.eye(2)}, {0: [1.0]}, X])
def test_diagm_refuses_what_is_no_dict_of_vectors(diagonals):
    with pytest.raises(interop.RuleError, match="integer offsets to 1-D arrays"):
        diagm(diagonals)


@each()
def test_masked_min_shares_ties_and_ignores_what_is_masked(engine):
    x = np.array([[1.0, np.nan, 1.0, 1.0], [3.0, -5.0, 2.0, 4.0], [1.0, 2.0, 3.0, 4.0]])
    mask = np.array([[1, 0, 1, 0], [1, 0, 1, 1], [0, 0, 0, 0]], bool)

    def least(x):
        return masked_min(x, mask, axis=-1)

    np.testing.assert_array_equal(least(engine.array(x)), [1, 2, np.inf])
    expected = np.array([[0.5, 0, 0.5, 0], [0, 0, 1, 0], [0, 0, 0, 0]])
    assert_close(grad(engine, least)(engine.array(x)), expected)
    assert_close(
        engine.jvp(least, engine.array(x), engine.array(mask * 2.0))[1], np.array([2, 2, 0])
    )


@pytest.mark.slow
@each(COMPILING)
def test_masked_min_maps_over_masks(engine):
    def gradient(mask):
        return grad(engine, lambda x: masked_min(x, mask))(engine.array(X))

    assert_close(engine.vmap(gradient)(engine.array(np.triu(np.ones((3, 3), bool)))), np.eye(3))


@each()
@pytest.mark.parametrize("sequence", [list, tuple])
@pytest.mark.parametrize("widths", [[2], [1, 0, 3]])
def test_concat_splits_its_cotangent(engine, sequence, widths):
    whole = np.arange(2.0 * sum(widths)).reshape(2, -1)
    parts = sequence(np.split(whole, np.cumsum(widths)[:-1], axis=1))
    y, pullback = engine.vjp(lambda parts: concat(parts, axis=-1), engine.array(parts))
    assert_close((y, pullback(engine.array(whole))), (whole, parts))


@pytest.mark.parametrize("arrays", [[], X])
def test_concat_refuses_what_is_no_list_of_arrays(arrays):
    with pytest.raises(interop.RuleError, match="at least one array"):
        concat(arrays)
