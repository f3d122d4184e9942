"""The drop-in for Bottleneck, where Bottleneck's own tests do not reach."""

import itertools
import math

import bottleneck
import dask.array as da
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from support import LAYOUTS, assert_same, assert_same_bits_at_any_thread_count, peak_bytes, sample

from adjoint_kernels.dropin import bottleneck as dropin

NAN, INF = math.nan, math.inf
MOVING = [name for name in dropin.RUNS_HERE if name.startswith("move_")]
REDUCTIONS = [name for name in dropin.RUNS_HERE if name not in (*MOVING, "push")]


@pytest.mark.parametrize("window", [2, 5, 64, 401])
@pytest.mark.parametrize(("shape", "axis"), [((9000,), 0), ((30, 700), 1), ((700, 30), 0), ((2, 900, 3), 1)])
def test_the_drop_in_matches_bottleneck_at_any_thread_count(cpu, rng, shape, axis, window):
    x = np.where(rng.random(shape) < 0.1, NAN, np.round(rng.standard_normal(shape), 2))
    for name, min_count in itertools.product(MOVING, (None, window // 2)):
        got, want = (getattr(module, name)(x, window, min_count, axis) for module in (dropin, bottleneck))
        np.testing.assert_allclose(got, want, atol=1e-6 if "std" in name else 1e-11)
    assert_same_bits_at_any_thread_count(
        lambda: (dropin.move_std(x, window, 1, axis), dropin.move_median(x, window, 1, axis))
    )


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # from NumPy, which Bottleneck calls for some dtypes
@pytest.mark.parametrize("name", REDUCTIONS)
def test_reductions_give_bottlenecks_values_types_and_dtypes(cpu, rng, name):
    for dtype, layout in zip(("f8", "f4", "i4", "i8", "u1", ">f8", "f8", "f8"), LAYOUTS.values(), strict=True):
        x = (rng.random((30, 41, 70)) * 100).astype(dtype)
        if x.dtype.kind == "f":
            x[rng.random(x.shape) < rng.choice([0.001, 0.3])] = NAN
            x[4, 5] = x[:, 6, 7] = NAN if "arg" not in name else 0
        for axis in (None, 0, 1, -1):
            got, want = (getattr(module, name)(layout(x), axis) for module in (dropin, bottleneck))
            assert type(got) is type(want) and np.asarray(got).dtype == np.asarray(want).dtype
            if (name, dtype) != ("ss", "u1"):  # whose squares wrap in Bottleneck
                np.testing.assert_allclose(got, want, 1e-3 if dtype == "f4" else 1e-12)


@pytest.mark.parametrize("name", ["move_argmax", "move_argmin"])
@pytest.mark.parametrize(("shape", "axis"), [((60_000,), 0), ((300, 21), 0), ((40, 9, 3), 1), ((500, 7), 1)])
def test_the_latest_of_equal_extremes_wins(cpu, rng, name, shape, axis):
    for dtype, window in itertools.product(
        ("f8", "f4", "i4", "i8", "i2"), (1, 2, 7, shape[axis] * 2 // 3, shape[axis])
    ):
        x = sample(rng, shape, dtype, ties=True, special=True)
        x[x < 1] = NAN if x.dtype.kind == "f" else 0
        want = getattr(bottleneck, name)(x.astype("i4") if dtype == "i2" else x, window, 1, axis)
        assert_same(getattr(dropin, name)(x, window, 1, axis), want)


def test_a_nan_ties_with_the_losing_infinity_as_in_bottleneck(backend):
    x = np.array([-INF, NAN, NAN, -INF, NAN, NAN, NAN, NAN])
    for given in (x, x.astype(">f8")):
        np.testing.assert_array_equal(dropin.move_argmax(given, 3, 1), [0, 0, 0, 0, 0, 0, NAN, NAN])


@pytest.mark.parametrize("name", ["move_argmax", "move_rank", "ss", "anynan"])
def test_no_temporary_is_as_large_as_the_array(cpu, rng, name):
    x = rng.random(2_000_000)
    result, peak = peak_bytes(lambda: getattr(dropin, name)(x, *[50] * (name in MOVING)))
    assert peak < np.asarray(result).nbytes + x.nbytes / 4


@pytest.mark.parametrize("n", [None, 0, 1, 3, 10**6])
def test_push(backend, rng, n):
    x = np.where(rng.random((40, 30)) < 0.7, NAN, rng.random((40, 30)))
    for given, axis in ((x, 0), (x.astype("f4"), -1), (x.astype(">f8"), 1), (np.arange(5), 0)):
        got = dropin.push(given, n, axis)
        assert_same(got, bottleneck.push(given, n, axis))
        assert not np.shares_memory(got, given)


@pytest.mark.parametrize(
    "convert", [torch.from_numpy, jnp.asarray, lambda x: da.from_array(x, 4)], ids=["torch", "jax", "dask"]
)
def test_other_kinds_of_array(rng, convert):
    x = np.where(rng.random((9, 6)) < 0.2, NAN, rng.random((9, 6))).astype("f4")
    calls = [
        *((name, (0,)) for name in REDUCTIONS),
        ("move_rank", (3, 1, 0)),
        ("move_argmin", (3, 2, 0)),
        ("push", (1,)),
    ]
    for name, arguments in calls:
        got = getattr(dropin, name)(convert(x), *arguments)
        assert type(got) is type(convert(x))
        np.testing.assert_allclose(np.asarray(got), getattr(bottleneck, name)(x, *arguments), 1e-5, 1e-6)


def test_complex_numbers_go_to_bottleneck():
    assert dropin.nanvar([1j, -1j, NAN]) == 1


@pytest.mark.parametrize("name", ["move_sum", "move_mean"])
@pytest.mark.parametrize("window", [4096, 4097, 30_000, 70_001])
def test_windows_that_are_a_large_part_of_their_series(cpu, rng, name, window):
    x = np.where(rng.random((70_001, 2)) < [0.01, 0], NAN, rng.integers(-9, 9, (70_001, 2)))
    for given in (x, x[::-1, 0], x[:, 1].astype("i4")):
        got, want = (getattr(module, name)(given, window, window // 2, 0) for module in (dropin, bottleneck))
        np.testing.assert_allclose(got, want, 1e-15)
