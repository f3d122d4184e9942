"""`segment_softmax`, against plain loops."""

import numpy as np
import pytest
import scipy.special
from support import assert_close, assert_same, assert_same_bits_at_any_thread_count

import adjoint_kernels as K


@pytest.mark.parametrize("log", [False, True])
@pytest.mark.parametrize("row", [(), (3,), (8,), (70,)])
def test_softmax_of_short_and_long_segments(backend, rng, log, row):
    index = rng.permutation(np.repeat(np.arange(6), [1, 2, 17, 0, 512, 1300]))
    data, want = 1000 + 5 * rng.standard_normal((len(index), *row), "float32"), np.empty((len(index), *row))
    for slot in np.unique(index):
        want[index == slot] = scipy.special.log_softmax(data[index == slot].astype(float), 0)
    np.testing.assert_allclose(
        K.segment_softmax(data, index, 6, log=log), want if log else np.exp(want), 2e-5, 1e-5 if log else 0
    )
    np.testing.assert_array_equal(
        K.segment_softmax(data.T, index, 6, axis=-1, log=log).T, K.segment_softmax(data, index, 6, log=log)
    )


@pytest.mark.parametrize("log", [False, True])
@pytest.mark.parametrize("heads", [1, 3, 4, 8])
@pytest.mark.parametrize("order", [np.sort, np.copy])
def test_many_segments_with_moderate_and_large_terms(cpu, rng, log, heads, order):
    size, count = 900, 12_000
    index = order(((size + 1) * rng.random(count) ** 3).astype(int))  # the first is long, and the last is dropped
    data, cotangent = rng.standard_normal((2, count, heads), "float32")
    data += np.select([index % 200 == 7, index % 200 == 107, index % 2 == 0], [300, -300, 35], -35)[:, None]

    def both_ways():
        result, pullback = K.vjp(K.segment_softmax, data, K.pack_index(index, size, mode="drop"), size, log=log)
        return result, *pullback(cotangent)

    def totals(terms):
        return np.stack([np.bincount(index, column)[index] for column in terms.T], 1)

    (result, gradient), is_kept = both_ways(), index[:, None] < size
    powers = np.exp(data.astype(float))
    want = is_kept * powers / totals(powers)
    np.testing.assert_allclose(np.exp(result) if log else result, want, 3e-6)
    slopes = cotangent - want * totals(cotangent) if log else want * (cotangent - totals(want * cotangent))
    assert_close(gradient, is_kept * slopes)
    assert_same_bits_at_any_thread_count(both_ways)


@pytest.mark.parametrize("log", [False, True])
def test_softmax_of_dropped_and_infinite_terms(backend, log):
    data, index = [-np.inf, -np.inf, 3, -np.inf, np.nan, np.inf, 1], [0, 0, 1, 1, 7, 2, 2]
    result, pullback = K.vjp(K.segment_softmax, data, index, 3, log=log, mode="drop")
    assert_same(np.exp(result) if log else result, np.array([0, 0, 1, 0, 0, np.nan, np.nan]))
    assert_same(pullback([np.nan, 1, 1, 0, np.nan, 1, 1])[0], np.array([0, 0, 0, 0, 0, np.nan, np.nan]))


@pytest.mark.parametrize("log", [False, True])
def test_a_half_softmaxs_gradient_rounds_once(backend, rng, log):
    data, cotangent, index = *rng.standard_normal((2, 60)).astype("float16"), rng.integers(0, 3, 60)
    half, exact = (K.vjp(K.segment_softmax, x, index, 3, log=log)[1](cotangent)[0] for x in (data, data.astype(float)))
    assert_close(half, exact)
