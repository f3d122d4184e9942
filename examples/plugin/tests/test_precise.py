"""Run with the plugin installed and KERNELS_BACKEND=precise."""

import math
import sys
import threading
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

import adjoint_kernels as K
from adjoint_kernels.testing import check_backend
from adjoint_kernels_precise import _kernels

FLOATS = [np.float16, ml_dtypes.bfloat16, np.float32, np.float64]


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def wild(rng, shape, dtype=np.float64, reach=1.0):
    """Values of either sign, over that share of the dtype's exponents."""
    info = ml_dtypes.finfo(dtype)
    exponents = rng.integers(int((info.minexp - info.nmant) * reach), int((info.maxexp - 8) * reach), shape)
    return np.ldexp(rng.uniform(-1, 1, shape), exponents).astype(dtype)


def exact(value):
    return Fraction(float(value))


def assert_nearest(got, want):
    """No neighbour of `got` in its dtype is nearer to the fraction `want`."""
    for direction in (-np.inf, np.inf):
        assert abs(exact(got) - want) <= abs(exact(np.nextafter(got, got.dtype.type(direction))) - want)


def test_conformance():
    report = check_backend("precise")
    assert report
    assert {type(outcome.case.primitive).__name__ for outcome in report.passed} == {"AxisReduce", "Matmul", "Scatter"}


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex128"])
def test_nothing_is_lost_to_cancellation(dtype):
    x = np.array([1e30, 1, -1e30], dtype)
    assert K.sum(x) == 1
    assert K.segment_sum(x, [1, 1, 1], 2).tolist() == [0, 1]
    assert K.scatter_add(x[:1], [0, 0], x[1:]) == 1
    assert K.fully_connected(x.real[1:], np.ones((1, 2), x.real.dtype), x.real[:1]) == 1


def test_gradients_are_exact_too():
    _, pullback = K.vjp(K.gather, np.zeros(1), [0, 0, 0])
    assert pullback(np.array([1e30, 1, -1e30]))[0] == 1


def test_the_built_in_backend_runs_the_rest():
    assert K.explain(K.sum, np.ones(3)).backend == "precise"
    assert K.explain(K.sum, [1, 2, 3]).backend == "cpu"
    assert K.sum([1, 2, 3]) == 6


@pytest.mark.parametrize("reach", [0.01, 0.1, 1.0])
def test_sums_equal_fsum(rng, reach):
    x = wild(rng, (100, 30), reach=reach)
    x = np.concatenate([x, -np.sort(x, axis=1)[:, [0, 1, -2, -1]]], axis=1)  # the largest terms cancel
    assert K.sum(x, 1).tolist() == [math.fsum(row) for row in x]
    assert K.sum(x, 0).tolist() == [math.fsum(column) for column in x.T]
    ids = rng.integers(0, 7, len(x))
    assert K.segment_sum(x, ids, 7).tolist() == [[math.fsum(column) for column in x[ids == i].T] for i in range(7)]


@pytest.mark.parametrize("dtype", FLOATS)
def test_means_and_products_are_rounded_once(rng, dtype):
    x = wild(rng, (200, 7), dtype)
    for got, row in zip(K.mean(x, 1), x, strict=True):
        assert_nearest(got, sum(map(exact, row)) / 7)
    x, weights, bias = (wild(rng, shape, dtype, 0.45) for shape in ((12, 9), (10, 9), 10))
    for (i, j), got in np.ndenumerate(K.fully_connected(x, weights, bias)):
        assert_nearest(got, exact(bias[j]) + sum(exact(a) * exact(b) for a, b in zip(x[i], weights[j], strict=True)))


@pytest.mark.parametrize(
    ("terms", "dtype", "total"),
    [
        ([1, 2**-53], "float64", 1),  # a tie goes to even
        ([1 + 2**-52, 2**-53], "float64", 1 + 2**-51),
        ([-1, -(2**-53), -5e-324], "float64", -1 - 2**-52),  # and the least excess breaks it
        ([1, 2**-24, 2**-100], "float32", 1 + 2**-23),  # rounding through float64 would give 1
        ([1.7e308, 1.7e308, -1.7e308], "float64", 1.7e308),
        ([1.7e308, 1.7e308], "float64", np.inf),
        ([65504, 16], "float16", np.inf),
        ([65504, 16, -(2**-24)], "float16", 65504),
        ([np.inf, 1, -np.inf], "float32", np.nan),
        ([], "float64", 0),
    ],
)
def test_edges_of_rounding(terms, dtype, total):
    np.testing.assert_equal(K.sum(np.array(terms, dtype)), total)


def test_products_beyond_the_range_of_float64():
    most = np.finfo(float).max
    assert K.fully_connected([most, 3.0, most], [[most, 1.0, -most]]) == 3
    assert K.fully_connected([5e-324, 5e-324], [[0.5, 5e-324]]) == 5e-324
    assert K.fully_connected([5e-324], [[0.5]]) == 0


def test_other_threads_run_during_a_kernel():
    x, seen, calls = np.broadcast_to(1.0, (1, 1_000_000)), threading.Event(), []

    def work():
        while not seen.is_set() and len(calls) < 1000:
            calls.append(_kernels.sum_rows(x, False, _kernels.Format(53, -1074)))

    worker, interval = threading.Thread(target=work), sys.getswitchinterval()
    sys.setswitchinterval(100)  # now this thread runs again only if the worker lets go of the GIL, or ends
    try:
        worker.start()
        seen.set()
        worker.join()
    finally:
        sys.setswitchinterval(interval)
    assert len(calls) < 1000
