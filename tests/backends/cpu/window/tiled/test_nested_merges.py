"""Quantiles along one axis, against NumPy and against the kernel that sorts each tile."""

import warnings

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from support import assert_same, threads

import adjoint_kernels as K
from adjoint_kernels.backends.cpu import CpuBackend
from adjoint_kernels.backends.cpu.window.tiled import nested_merges, ranked_tiles

METHODS = ["linear", "lower", "higher", "nearest", "midpoint"]


def by(kernel, isa, *args, **options):
    with K.use_backend(CpuBackend(isa, forced=kernel.name)), threads(2):
        assert K.explain(K.reduce_window, *args, **options).algorithm.startswith(kernel.name)
        return K.reduce_window(*args, **options)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("window", [*range(2, 10), 15, 16, 17, 31, 32, 50, 64, 127, 300])
def test_every_size_of_block(cpu, rng, window, dtype):
    x = rng.integers(-300, 300, (3, 2 * window + 37)).astype(dtype)
    x[1:, window:][rng.random((2, window + 37)) < [[0.1], [0.7]]] = np.nan
    for rows, skips in [(x[:1], False), (x, False), (x, True)]:
        with warnings.catch_warnings(action="ignore"):
            want = (np.nanmedian if skips else np.median)(sliding_window_view(rows, window, 1), 2)
        assert_same(by(nested_merges.KERNEL, cpu, rows, "nan" * skips + "median", window, axis=1), want)


@pytest.mark.parametrize("method", METHODS)
def test_missing_terms_leave_every_quantile_within_reach(cpu, rng, method):
    for _ in range(25):
        window, lines = int(rng.choice([2, 3, 6, 11, 21, 41, 101, 1100])), int(rng.choice([1, 5, 19]))
        x = rng.integers(-999, 999, (window + 150, lines)).astype(rng.choice(["float32", "float64"]))
        x[rng.random(x.shape) < rng.choice([0.02, 0.3, 0.9])] = np.nan
        q = [0, 1, 0.5, 0.9, 0.1, 1 / 3, 0.7 - 1e-9, 1e-60, 1 - 1e-12, rng.random()]
        arguments = x, K.Quantile(q, method=method, skip_nan=bool(rng.integers(4))), window
        options = {"padding": rng.choice(["causal", "same"]), "axis": 0, "min_count": int(rng.integers(window + 1))}
        got, want = (by(each.KERNEL, cpu, *arguments, **options) for each in (nested_merges, ranked_tiles))
        np.testing.assert_allclose(got, want, rtol=0, atol=1e-3)
