"""What scans and deposits promise beyond the conformance suite's tolerances."""

import itertools
import math

import cupy
import numpy as np
import pytest

import adjoint_kernels as K

_STEPS = 6000  # three tiles


def _with(values, elsewhere, at):
    array = np.full(_STEPS, elsewhere, np.float64)
    array[at : at + len(values)] = values
    return array


@pytest.mark.parametrize("at", [1, 6, 2046, 4000])
def test_a_product_is_the_plain_loop_where_regrouping_would_leave_the_range_of_floats(at):
    for factors in ([1e-300, 1e300, 1e300, 1e-300], [1e-200, 1e-200, 1e200, 1e200], [0, 1e300, 1e300, 1e300]):
        x = _with(factors, 1, at)
        np.testing.assert_allclose(K.scan(cupy.asarray(x), "prod").get(), np.cumprod(x), 1e-12)


@pytest.mark.parametrize(
    "x, decay",
    [
        (_with([1], -1, 0), 2.0),  # an unstable fixed point
        (_with([1], 0, 5990), 1e10),
        (_with([1e300], 0, 0), 0.7),  # the gain underflows before the sum does
        (_with([np.inf], 1, 3), 0.5),
    ],
)
def test_so_is_a_recurrence(x, decay):
    plain = list(itertools.accumulate(x.tolist(), lambda y, term: decay * y + term))
    np.testing.assert_allclose(K.recurrence(cupy.asarray(x), decay).get(), plain, 1e-11, 1e-300)


@pytest.mark.parametrize("adjust", [False, True])
def test_the_exponential_mean_of_equal_terms_is_that_term(adjust):
    x = _with([np.nan] * 1500, 1.7e308, 900)
    assert (K.exponential_mean(cupy.asarray(x), 0.01, adjust=adjust).get() == x[0]).all()


def test_each_sum_of_a_deposit_has_a_scale_of_its_own():
    scales = np.array([1e300, 1e-300, 5e-324 * 2**20, 1, 1, 1, 1])
    values = np.random.default_rng(0).standard_normal((300, 7)) * scales
    values[0, 4:], values[1, 6] = (np.inf, np.nan, np.inf), -np.inf
    points = np.broadcast_to(np.arange(7.0), (1, 300, 7))
    found = K.sample_transpose(cupy.asarray(values), cupy.asarray(points), 7).get()
    np.testing.assert_allclose(found, [*map(math.fsum, values.T[:4]), np.inf, np.nan, np.nan], 1e-15)
