"""`recurrence` against the plain loop."""

import numpy as np
import pytest
from support import FLOATS, assert_close, assert_gradients, assert_same
from support.series import by_lines, plain_recurrence, random_series

import adjoint_kernels as K


def decays_for(rng, shape, draw):
    broadcast = [n if rng.random() < 0.7 else 1 for n in shape][rng.integers(2) :]
    return [0.9, np.asarray(rng.uniform(-1, 1, shape)), np.asarray(rng.uniform(-1.5, 1.5, broadcast))][draw % 3]


def test_it_is_the_plain_loop(backend, rng):
    for draw in range(60):
        shape, options = random_series(rng)
        x, decay, options["reverse"] = rng.standard_normal(shape), decays_for(rng, shape, draw), draw % 4 == 0
        want = by_lines(plain_recurrence, x, decay, **options)
        assert_close(K.recurrence(x.copy("CF"[draw % 2]), decay, **options), want, abs(want).max())


def test_gradients(backend, rng):
    for draw in range(24):
        shape, options = random_series(rng)
        arguments = [rng.standard_normal(shape), decays_for(rng, shape, draw)]
        assert_gradients(rng, K.recurrence, arguments, [0, 1] if draw % 3 else [0], **options, reverse=draw % 2)


@pytest.mark.parametrize("first", [np.nan, np.inf, 1e300])
@pytest.mark.parametrize("by", [None, [0, 1, 0, 1]])
def test_the_first_decay_is_never_read(backend, first, by):
    decay = np.array([first, first if by else 0.5, 0.5, 0.5])
    result, pullback = K.vjp(K.recurrence, np.ones(4), decay, by=by)
    assert result.tolist() == ([1, 1, 1.5, 1.5] if by else [1, 1.5, 1.75, 1.875])
    for_x, for_decay = pullback(np.ones(4))
    assert np.isfinite(for_x).all() and for_decay[0] == 0


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_a_python_number_is_weak_and_is_not_rounded(backend, dtype):
    got, pullback = K.vjp(K.recurrence, np.ones(3000, dtype), 0.999)
    assert got.dtype == dtype and [each.dtype for each in pullback(got)] == [dtype]
    # In float64, each step's rounding lingers for a thousand more, and those of equal terms all fall one way.
    assert_close(got, np.cumsum(0.999 ** np.arange(3000)), 4000 * (dtype == "float64"))


def test_dtypes_promote(backend):
    assert_same(K.recurrence([1, 1, 1], 2), np.array([1.0, 3.0, 7.0]))
    assert_same(K.recurrence(np.float32([1, 1]), np.float64(0.5)), np.array([1, 1.5]))
    assert_same(K.recurrence(np.float32([1, 2, 4]), [True, False, True]), np.float32([1, 2, 6]))


def test_bad_arguments_are_named():
    for decay, error, words in [
        (np.ones(4), ValueError, r"decay has shape \(4,\), which does not broadcast"),
        (np.ones((2, 3)), ValueError, r"decay has shape \(2, 3\)"),
        (1j, TypeError, "decay has dtype complex128"),
        ("0.5", TypeError, "decay"),
        (None, TypeError, "decay"),
        (10**400, ValueError, "decay is 1000"),
    ]:
        with pytest.raises(error, match=words):
            K.recurrence(np.ones(3), decay)
