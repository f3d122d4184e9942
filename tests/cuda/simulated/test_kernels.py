"""The kernels on the simulator, with the backend's own plans, grids and arguments."""

import concurrent.futures
import mmap
from fractions import Fraction

import cupy
import filter_cases
import gpu_check
import numpy as np
import pytest
import tuned_cases
from simulator import cublas, stand_in

import adjoint_kernels as K
from adjoint_kernels import registry
from adjoint_kernels.backends.cuda import arguments, blas, large_products, passes, patches, segments, sorting
from adjoint_kernels.backends.cuda.catalogue import KERNELS
from adjoint_kernels.dispatch import apply
from adjoint_kernels.primitives.ages import Ages
from adjoint_kernels.testing import Report, check_backend, check_case

WITHOUT_KERNELS = {"Ages", "AxisSlopes", "Lifted", "Flood"}  # which are asked only of a backend for the CPU


def assert_pass(cases):
    report = Report("cuda", tuple(check_case(registry.named("cuda"), case) for case in cases))
    assert len(report.passed) == len(cases) > 0, report


def test_the_conformance_suite():
    report = check_backend("cuda")
    declined = [outcome.case.primitive for outcome in report.not_supplied]
    whole = [primitive for primitive in declined if not getattr(primitive, "stepwise", False)]
    assert report and {type(p).__name__ for p in whole} == WITHOUT_KERNELS


def test_every_kernel_passes_cases_of_its_own():
    stand_in.machine.launched.clear()
    assert_pass(gpu_check.own_cases())
    assert set(KERNELS) - set(stand_in.machine.launched) == set()


def test_the_cuts_of_tasks_too_large_to_simulate(monkeypatch):
    """Threads that take several planes or long chunks, sorting blocks that take several tiles, and chained products."""
    monkeypatch.setattr(passes, "BUSY_THREADS", 16)
    monkeypatch.setattr(segments, "BUSY_THREADS", 16)
    monkeypatch.setattr(patches, "BUSY_THREADS", 16)
    monkeypatch.setattr(sorting, "BUSY_THREADS", 512)
    monkeypatch.setattr(large_products, "_MOST_BATCHED_RESULTS", 0)
    assert_pass(tuned_cases.cases_of(tuned_cases.large_products))
    for family in (tuned_cases.windows, tuned_cases.gradients, tuned_cases.scatters, *filter_cases.FAMILIES):
        assert_pass(tuned_cases.cases_of(family, seed=1)[::5])
    assert_pass([case for case in tuned_cases.cases_of(tuned_cases.scatters) if case.operands[0].size == 6500])


def test_offsets_beyond_32_bits():
    untouched_pages = np.frombuffer(mmap.mmap(-1, 3 * 2**31 + 4096, mmap.MAP_PRIVATE), np.float16)
    host = np.lib.stride_tricks.as_strided(untouched_pages, (4, 8), (2**31, 2))
    host[...] = values = np.arange(32, dtype=np.float16).reshape(4, 8) % 7
    index = np.array([3, 0, 3])
    for call in (
        lambda x, i: K.reduce_window(x, "argmax", (2, 3)),
        lambda x, i: K.reduce_window(x, "median", (3, 3), padding=1, pad_mode="wrap"),
        lambda x, i: K.reduce_window(x, "max", (3, 3), padding=1, pad_mode="reflect"),
        lambda x, i: K.correlate(x, x[:2, :2]),
        lambda x, i: K.aggregate(x, i, i, 4),
        lambda x, i: K.edge_dot(x, x, i, i),
        lambda x, i: K.sum(x, 0),
        lambda x, i: K.gather(x, i),
        lambda x, i: K.gather(x, (i, i)),
        lambda x, i: K.segment_sum(x[1:], i, 4),
        lambda x, i: K.embedding_bag(x, i[None]),
        lambda x, i: K.fully_connected(x, x),
        lambda x, i: K.fully_connected(x.T, x.T),
        lambda x, i: K.scatter_add(x, (i, i), 1, out=x),
    ):
        got = call(stand_in.wrapped(host, 0), cupy.asarray(index)).get()
        with K.use_backend("reference"):
            np.testing.assert_array_equal(got, call(values, index))


@pytest.mark.parametrize("dtype", ["float32", "float16", "float64"])
def test_a_packed_row_has_the_same_bits_from_every_kernel(dtype):
    rng = np.random.default_rng(0)
    x = cupy.asarray(rng.standard_normal((20, 1301)).astype(dtype))
    packed = K.pack_weights(cupy.asarray(rng.standard_normal((5, 1301)).astype(dtype)))
    batches = [x[:rows] for rows in (1, 3, 20)]
    assert len({K.explain(K.fully_connected, batch, packed).algorithm for batch in batches}) == 3
    assert len({K.fully_connected(batch, packed).get()[0].tobytes() for batch in batches}) == 1


def test_which_products_go_to_cublas(monkeypatch):
    def algorithm(m, k, n, pack=lambda weights: weights):
        x, weights = (cupy.zeros((rows, k), "float32") for rows in (m, n))
        return K.explain(K.fully_connected, x, pack(weights)).algorithm

    assert algorithm(256, 512, 256) == algorithm(17, 1024, 1024) == "cuBLAS"
    kept = algorithm(16, 4096, 1024), algorithm(256, 512, 256, K.pack_weights)
    monkeypatch.setattr(blas, "is_installed", lambda: False)
    assert not any("cuBLAS" in each for each in (*kept, algorithm(257, 512, 256)))


def test_a_long_product_is_one_call_of_cublas_and_threads_share_a_handle():
    x, before = cupy.asarray(np.ones((32, 2**16), np.float32)), sum(each.calls for each in cublas.handles[1:])
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        results = [K.fully_connected(x, x), pool.submit(K.fully_connected, x, x).result()]
    assert all((result.get() == 2**16).all() for result in results)
    assert sum(each.calls for each in cublas.handles[1:]) == before + 2 and len(cublas.handles[1:]) <= 2  # GPUs


def test_a_packed_index_is_neither_checked_nor_sorted_again():
    rows, index = cupy.asarray(np.ones((3000, 4))), cupy.asarray(np.arange(3000) % 300)
    packed, waits = K.pack_index(index, 300), stand_in.machine.waits
    stand_in.machine.launched.clear()
    for op, *args in (
        (K.segment_sum, rows, packed, 300),
        (K.segment_softmax, rows, packed, 300),
        (K.gather, rows[:300], packed),
        (K.aggregate, rows[:300], packed, packed, 300),
    ):
        result, pullback = K.vjp(op, *args)
        pullback(result)
    assert stand_in.machine.waits == waits
    assert not [kernel for kernel in stand_in.machine.launched if "digits" in kernel or kernel == "check"]


def test_a_small_scatter_takes_four_launches():
    rows, index = cupy.asarray(np.ones((60, 4))), cupy.asarray(np.arange(60) % 7)
    stand_in.machine.launched.clear()
    K.segment_sum(rows, index, 7, mode="drop")
    assert stand_in.machine.launched.total() == 4


@pytest.mark.parametrize("dtype, mean, tolerance", [("float32", 1e5, 1e-5), ("float64", 1e9, 1e-9)])
def test_a_variance_far_from_zero(dtype, mean, tolerance):
    x = (mean + np.random.default_rng(0).standard_normal(3000)).astype(dtype)
    windows = np.lib.stride_tricks.sliding_window_view(x.astype(np.float64) - mean, 500)
    np.testing.assert_allclose(K.reduce_window(cupy.asarray(x), "var", 500).get(), windows.var(1), tolerance)
    segments = K.segment_reduce(cupy.asarray(x), cupy.asarray(np.arange(3000) // 500), 6, "var")
    np.testing.assert_allclose(segments.get(), windows[::500].var(1), tolerance)


@pytest.mark.parametrize(("dtype", "origin"), [("int64", -(2**63)), ("uint64", 2**64 - 99)])
def test_large_integers_are_subtracted_before_they_round(dtype, origin):
    small, index = np.random.default_rng(0).integers(0, 99, (12, 9)).astype(dtype), np.arange(12) % 3
    for call in (
        lambda x, pad: K.reduce_window(x, "std", 4, axis=0),
        lambda x, pad: K.reduce_window(x, "var", (3, 5), padding=1, pad_mode="constant", pad_value=pad),
        lambda x, pad: K.reduce_window(x, "var", K.Footprint(np.eye(3)), padding=1, pad_mode="constant", pad_value=pad),
        lambda x, pad: K.segment_reduce(x, index, 3, "var"),
    ):
        with K.use_backend("reference"):
            want = call(small, 7)
        with K.use_backend("cuda"):
            np.testing.assert_allclose(call(small + np.array(origin, dtype), origin + 7), want, 1e-12)


@pytest.mark.parametrize("backend", ["cuda", "reference"])
@pytest.mark.parametrize("reducer", ["var", "nanstd"])
def test_a_variance_overflows_to_infinity_and_underflows_to_zero(backend, reducer):
    """In the second row even the differences overflow."""
    rows = np.tile([[1e200, -1e200], [1e308, -1e308], [1e-170, 2e-170], [1e308, -np.inf]], 20)
    with K.use_backend(backend):
        for found in (
            K.reduce_window(rows, reducer, 40, axis=1)[:, 0],
            K.reduce_window(rows, reducer, 5, axis=1)[:, 0],
            K.segment_reduce(rows.ravel(), np.arange(4).repeat(40), 4, reducer),
        ):
            np.testing.assert_array_equal(found, [np.inf, np.inf, 0, np.nan])
            assert not np.signbit(found[2])


def test_a_quantile_of_large_integers_is_rounded_once():
    x = np.random.default_rng(0).integers(-(2**63), 2**63 - 1, (200, 2))
    exact = [round(low + (high - low) * Fraction(7, 8)) for low, high in np.sort(x).tolist()]
    assert K.reduce_window(cupy.asarray(x), K.Quantile(0.875), (1, 2), dtype="int64").get().ravel().tolist() == exact
    exact = [round(low + (high - low) * Fraction(1e-5)) for low, high in np.sort(x).tolist()]
    assert K.reduce_window(cupy.asarray(x), K.Quantile(1e-5), (1, 2), dtype="int64").get().ravel().tolist() == exact
    assert K.reduce_window(cupy.asarray(np.array([-(2**62), 2**62 + 3])), "median", 2).get().tolist() == [1.5]


def test_so_is_their_mean():
    x = np.random.default_rng(0).integers(-(2**63), 2**63 - 1, (200, 3))
    exact = [round(Fraction(sum(terms), 3)) for terms in x.tolist()]
    assert K.reduce_window(cupy.asarray(x), "mean", (1, 3), dtype="int64").get().ravel().tolist() == exact


def test_a_statistic_without_a_kernel_is_refused_by_ranges_too(monkeypatch):
    monkeypatch.delitem(arguments.ENUMS, "SKEW")
    with pytest.raises(K.BackendError, match="'cuda' has no kernel for RangeReduce"):
        K.reduce_ranges(cupy.asarray(np.ones(5)), "skew", K.Ranges([0], [5]))


def test_a_primitive_without_a_kernel_says_where_to_run_it():
    with pytest.raises(K.BackendError, match=r"'cuda' has no kernel for Ages.* 'cpu' backend"):
        apply(Ages((3,), 0, "nanmax", 2, 1, np.dtype(float)), cupy.asarray(np.ones(3)))
