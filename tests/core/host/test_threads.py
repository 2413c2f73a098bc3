"""Large ufunc calls are split over threads, within the user's settings."""

import numpy as np
import pytest
import scipy.special

import interop
from engines import assert_close, each
from interop._host import threads
from interop.rules import special

X = np.linspace(0.5, 30, 5000)


@pytest.fixture
def splits(monkeypatch):
    """The thread count of each split, as on three cores where all work is long enough."""
    counts, share = [], threads._share

    def counted(fill, start, stop, count):
        counts.append(count)
        share(fill, start, stop, count)

    monkeypatch.setattr(threads, "_share", counted)
    monkeypatch.setattr(threads, "thread_limit", lambda: 3)
    monkeypatch.setattr(threads, "_MIN_SECONDS", 0)
    return counts


def run(ufunc, *args):
    return threads.run_ufunc(ufunc, args, lambda: 8)


@pytest.mark.parametrize("shapes", [[(3000,), ()], [(3, 1), (2, 1, 4000)], [(0, 1), (5000,)]])
def test_a_split_gives_the_same_bits(shapes, splits):
    v, x = (np.random.default_rng(0).uniform(0, 1, shape) for shape in shapes)
    for ufunc, args in (
        (scipy.special.jv, (v, x)),
        (scipy.special.ellipj, (v, x)),
        (np.add, (2, v + x)),
    ):
        np.testing.assert_array_equal(run(ufunc, *args), ufunc(*args), strict=True)
    assert splits == [3] * 3 * bool(v.size)


def test_omp_num_threads_is_a_limit(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert threads.thread_limit() == 1


def test_error_settings_hold_in_every_thread(splits):
    x = np.linspace(1, 0, 5000)
    with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
        run(np.float_power, x, -1.5)
    with scipy.special.errstate(all="raise"), pytest.raises(scipy.special.SpecialFunctionError):
        run(scipy.special.k0, x)
    assert splits == [3]


def test_only_plain_numbers_are_split(splits):
    masked = np.ma.masked_greater(X, 3)
    np.testing.assert_array_equal(run(np.add, X, masked).mask, masked.mask)
    np.testing.assert_array_equal(run(np.add, X.astype(object), 1), X + 1)
    out = np.empty_like(X)
    assert run(np.add, X, 1, out) is out
    assert splits == []


def test_a_ufunc_called_by_host_code_is_split_only_for_an_engine(splits):
    import autograd

    j1 = interop.primitive(scipy.special.j1)
    host = interop.primitive(lambda x: 2 * j1(x), host=True, differentiable=False)
    assert_close(autograd.grad(lambda x: (x * host(x)).sum())(X), 2 * scipy.special.j1(X))
    assert splits == [3]
    host(X)
    assert splits == [3]


@each(["torch"])
@pytest.mark.parametrize("allowed", [1, 2])
def test_torchs_setting_holds_for_a_value_and_its_derivative(engine, allowed, splits, monkeypatch):
    torch = engine.torch
    monkeypatch.setattr(torch, "get_num_threads", lambda: allowed)
    x = torch.tensor(X, requires_grad=True)
    special.jv(2, x).sum().backward()
    assert_close(x.grad, scipy.special.jvp(2, X))
    assert splits == ([2, 2] if allowed == 2 else [])
