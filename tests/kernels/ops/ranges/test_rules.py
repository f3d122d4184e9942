"""The gradients of ranges."""

import numpy as np
import pytest
import torch
from support import assert_close, assert_gradients, sample
from support.range_loops import random_bounds

import adjoint_kernels as K
from adjoint_kernels.reducers import REDUCERS, offered_by

DIFFERENTIABLE = [name for name in offered_by("series") if REDUCERS[name].gradient and REDUCERS[name].arrays == 1]


@pytest.mark.parametrize("reducer", [*DIFFERENTIABLE, K.Quantile(0.3), K.Quantile([0.2, 0.6], "lower", True)], ids=str)
def test_against_differences(backend, rng, reducer):
    x = sample(rng, (2, 30), "float64")
    if "nan" in str(reducer).replace("skip_nan=False", ""):
        x[rng.random(x.shape) < 0.2] = np.nan
    for ranges in (K.Ranges(*random_bounds(rng, 30, 12)), K.rolling_ranges(6, by=rng.integers(0, 3, 30))):
        for min_count in (None, 4):
            assert_gradients(rng, K.reduce_ranges, (x, reducer, ranges), [0], axis=1, min_count=min_count)


@pytest.mark.parametrize("reducer", ["cov", "nancorr"])
def test_a_pair_that_broadcasts_to_second_order(rng, reducer):
    ranges = K.rolling_ranges(5, by=rng.permutation(np.arange(10) % 2))
    pair = [torch.tensor(sample(rng, shape, "float64"), requires_grad=True) for shape in ((10, 2), (10, 1))]

    def reduced(*pair):
        return K.reduce_ranges(pair, reducer, ranges, min_count=3).nan_to_num()

    assert torch.autograd.gradcheck(reduced, pair) and torch.autograd.gradgradcheck(reduced, pair, fast_mode=True)


def test_the_transpose_of_long_ranges(cpu, rng):
    starts, ends = random_bounds(rng, 50_000, 40_000)
    cotangent = rng.integers(0, 9, 40_000).astype(float)
    want = np.cumsum(np.bincount(starts, cotangent, 50_001) - np.bincount(ends, cotangent, 50_001))[:-1]
    assert_close(K.vjp(K.reduce_ranges, np.ones(50_000), "sum", K.Ranges(starts, ends))[1](cotangent)[0], want)


def test_products_are_right_at_zeros_to_second_order():
    ranges = K.Ranges([0, 0, 0, 1, 4], [1, 3, 4, 6, 6])
    x = torch.tensor([2, 0, 3, 0, 0, 5.0], dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(lambda x: K.reduce_ranges(x, "prod", ranges), x)
    assert torch.autograd.gradgradcheck(lambda x: K.reduce_ranges(x, "prod", ranges), x)


def test_a_softmax_at_any_scale(backend):
    x, ranges = np.array([-1e30, -1e30, 1e17, 1e17, -np.inf, -np.inf]), K.Ranges([0, 1, 3, 4], [2, 4, 5, 6])
    (gradient,) = K.vjp(K.reduce_ranges, x, "logsumexp", ranges)[1]([2.0, 20.0, 200.0, 2000.0])
    assert gradient.tolist() == [1, 1, 10, 210, 0, 0]
    (gradient,) = K.vjp(K.reduce_ranges, [np.inf, 1, np.inf], "logsumexp", K.Ranges([0], [3]))[1]([2.0])
    assert gradient.tolist() == [1, 0, 1]
    assert np.isnan(K.jvp(K.reduce_ranges, [[1.0, 1.0]], [1, np.nan], "logsumexp", K.Ranges([0], [2]))[1])
