"""The cpu kernels against the reference, at sizes that reach every method, tile edge and thread."""

import os

import numpy as np
import pytest
from support import (
    LAYOUTS,
    REALS,
    TINY_MACHINE,
    assert_close,
    assert_same,
    assert_same_bits_at_any_thread_count,
    sample,
)

import adjoint_kernels as K
from adjoint_kernels.backends.cpu import CpuBackend
from adjoint_kernels.dtypes import is_float

REDUCERS = ["sum", "mean", "max", "min", "argmax", "argmin"]
RARE_REDUCERS = ["prod", "logsumexp", "any", "all", "nansum", "nanmean", "nanmax", "nanmin"]


def assert_matches_reference(op, x, *args, **options):
    got = op(x, *args, **options)
    with K.use_backend("reference"):
        want = op(x, *args, **options)
    for mine, theirs in zip(*(part if isinstance(part, tuple) else (part,) for part in (got, want)), strict=True):
        assert mine.dtype == theirs.dtype
        scale = 30.0 * (1 if is_float(x.dtype) or x.dtype.kind in "bc" else float(np.iinfo(x.dtype).max))
        if "max" in f"{op.__name__}{args[0]}":
            assert_same(mine, theirs)
        else:
            assert_close(mine, theirs, scale)


def random_case(rng):
    rank = int(rng.integers(1, 5))
    longest = [3000, 130, 36, 14][rank - 1]
    shape = [int(rng.choice([1, 2, 3, *rng.integers(1, longest, 9)])) for _ in range(rank)]
    axes = [axis for axis in range(rank) if rng.random() < 0.65] or [rank - 1]
    plain = rng.random() < 0.6

    def each(choices):
        return [int(rng.choice(choices)) for _ in axes]

    window = each(
        [1, 2, 3, 3] if rng.random() < 0.4 else [2, 3, 5, 6, 9, 17, 40, 70, 140][: 11 - rank if rank < 3 else 9 - rank]
    )
    options = {"axis": axes, "strides": each([1, 1, 2] if plain else [1, 1, 2, 3, 7, 40])}
    if not plain:
        options |= {"base_dilation": each([1, 1, 2, 3]), "window_dilation": each([1, 1, 2, 3, 4])}
    pads = [(int(rng.integers(-1, size + 2)), int(rng.integers(-1, size + 2))) for size in window]
    return shape, window, options | {"padding": ["valid", "same", pads][rng.integers(3)]}


@pytest.fixture(params=["usual tiles", "tiny tiles"])
def tiles(request, cpu):
    with K.use_backend(CpuBackend(cpu, TINY_MACHINE if request.param == "tiny tiles" else None)):
        yield request.param


@pytest.mark.parametrize("seed", range(int(os.environ.get("SEEDS", "2"))))
def test_random_geometries(cpu, tiles, seed):
    rng = np.random.default_rng([seed, len(tiles)])
    for _ in range(150):
        shape, window, options = random_case(rng)
        reducer = str(rng.choice(REDUCERS if rng.random() < 0.75 else RARE_REDUCERS))
        dtype = (
            rng.choice(np.array(REALS, object)) if rng.random() < 0.4 else rng.choice(["f4", "f4", "f8", "u1", "i2"])
        )
        x = sample(rng, shape, dtype, ties=rng.random() < 0.5, special=rng.random() < 0.2)
        if reducer == "prod" and is_float(x.dtype):
            x = np.sign(x)
        x = LAYOUTS[rng.choice(["C", "C", "C", "Fortran", "permuted", "sliced", "reversed"])](x)
        if reducer in ("sum", "max", "min", "nanmax") and rng.random() < 0.15:
            options["init"] = True
        case = f"{reducer} of {x.dtype} {shape} by {x.strides}, window {window}, {options}"
        try:
            assert_matches_reference(K.reduce_window, x, reducer, window, **options)
        except AssertionError as error:
            raise AssertionError(f"{case}: {K.explain(K.reduce_window, x, reducer, window, **options)}") from error


@pytest.mark.parametrize("reducer", ["sum", "max", "argmin"])
@pytest.mark.parametrize("window", [5, 6, 9, 10, 16, 17, 64, 65])
def test_either_side_of_each_switch(cpu, rng, reducer, window):
    for shape, axis in [((700,), 0), ((9, 150), 1), ((90, 37), 0), ((3, 80, 3), 1)]:
        x = sample(rng, shape, ties=True)
        assert_matches_reference(K.reduce_window, x, reducer, window, padding="same", axis=axis)


@pytest.mark.parametrize(("dtype", "reducer"), [("uint8", "max"), ("float32", "sum"), ("int16", "sum")])
@pytest.mark.parametrize("window", [1024, 1025])
def test_either_side_of_the_long_window_switches(cpu, rng, dtype, reducer, window):
    assert_matches_reference(K.reduce_window, sample(rng, 2300, dtype, ties=True), reducer, window)


@pytest.mark.parametrize("window", [32767, 32768, 65537])
def test_integer_sums_never_overflow_a_narrow_accumulator(cpu, window):
    x = np.full(window + 1, 65535, np.uint16)
    assert K.reduce_window(x, "sum", window).tolist() == [65535 * window] * 2


@pytest.mark.parametrize("reducer", ["sum", "mean", "nanmean", "max", "argmax"])
@pytest.mark.parametrize(("shape", "window"), [((2, 700), (1, 690)), ((600, 9), (600, 2)), ((150, 170), (150, 170))])
def test_few_outputs_of_very_long_windows(cpu, tiles, rng, reducer, shape, window):
    assert_matches_reference(K.reduce_window, sample(rng, shape, "float16", ties=True), reducer, window)


@pytest.mark.parametrize("width", [*range(1, 20), 31, 32, 33, 63, 64, 65, 66, 129, 4500])
def test_pools_of_every_width(cpu, rng, width):
    for dtype, op in [
        ("f4", K.max_pool_with_indices),
        ("f8", K.max_pool_with_indices),
        ("u1", K.max_pool),
        ("f4", K.avg_pool),
    ]:
        x = sample(rng, (1, 2, 3, width), dtype, ties=True, special=op is not K.avg_pool)
        for stride in (1, 2):
            assert_matches_reference(op, x, 3, stride, 1)
            assert_matches_reference(op, x, 2, stride, 1, channels_last=True)


@pytest.mark.parametrize("dtype", ["f4", "f8", "f2", "u1", "i2", "i8"])
@pytest.mark.parametrize("shape", [(1, 64, 7, 7), (3, 47, 13, 13), (5, 131, 4, 9), (2, 70, 11), (1, 65, 3, 4, 5)])
def test_small_planes_in_lanes(cpu, rng, shape, dtype):
    x, window = sample(rng, shape, dtype, ties=True, special=True), (3,) * len(shape[2:])
    engine = "a pass for each axis" if dtype in ("f2", "i8") else "one fused pass"
    with K.use_backend(CpuBackend(cpu, forced=f"{engine} with a plane in each lane")):
        assert "a plane in each lane" in str(K.explain(K.max_pool, x, window, 2, 1))
        for op in (K.max_pool, K.max_pool_with_indices):
            assert_matches_reference(op, x, window, 2, 1)
            assert_matches_reference(op, x[:, 1:], window)
        assert_matches_reference(K.avg_pool, sample(rng, shape, dtype), window, 2, 1, count_include_pad=False)


def pullback_of(op, x, *args, **options):
    def gradient(cotangent):
        return K.vjp(op, x, *args, **options)[1](cotangent)[0]

    return gradient


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("op", [K.max_pool, K.avg_pool])
def test_gradients_of_strided_pools(cpu, rng, op, dtype):
    for _ in range(60):
        rank, last = int(rng.integers(1, 4)), bool(rng.integers(2))
        window, stride = rng.integers(1, 6 - rank + 1, rank), rng.integers(1, 4, rank)
        spatial = rng.integers(6, 14, rank)
        if not last:
            spatial[-1], stride[-1] = rng.choice([13, 47, 48, 49, 64, 97, 4200][: 8 - rank]), 2
        shape = (2, *spatial, rng.choice([12, 16, 35])) if last else (1, 3, *spatial)
        x = sample(rng, shape, dtype, ties=True, special=op is K.max_pool)
        arguments = (window, stride, [tuple(rng.integers(0, size + 1, 2)) for size in window])
        options = {"channels_last": last, "ceil_mode": bool(rng.integers(2))}
        gradient = pullback_of(op, x, *arguments, **options)
        cotangent = sample(rng, op(x, *arguments, **options).shape, dtype, special=True)
        with K.use_backend("reference"):
            want = gradient(cotangent)
        assert_close(gradient(cotangent), want, 30)


@pytest.mark.parametrize(("shape", "last"), [((2, 3, 1024, 1024), False), ((2, 224, 224, 64), True)])
def test_gradients_too_large_for_the_caches(cpu, rng, shape, last):
    x = sample(rng, shape, ties=True)
    values, indices = K.max_pool_with_indices(x, 3, 2, 1, channels_last=last)
    gradient = pullback_of(K.max_pool, x, 3, 2, 1, channels_last=last)
    assert_same(gradient(values), K.max_pool_backward(values, indices, shape, channels_last=last))
    assert_same_bits_at_any_thread_count(lambda: gradient(values / 3))


@pytest.mark.parametrize("width", [2048, 2051])
def test_results_too_large_for_the_caches(cpu, rng, width):
    x = sample(rng, (4200, width), ties=True)
    assert_same(K.reduce_window(x, "max", (1, 2)), np.maximum(x[:, 1:], x[:, :-1]))


@pytest.mark.parametrize("reducer", ["sum", "mean", "argmax"])
@pytest.mark.parametrize(
    ("shape", "window"),
    [((300_000,), (3,)), ((300_000,), (200,)), ((500, 600), (3, 3)), ((500, 600), (15, 15)), ((70, 5000), (30, 1))],
)
def test_same_bits_at_any_thread_count(cpu, rng, reducer, shape, window):
    x = sample(rng, shape)
    assert_same_bits_at_any_thread_count(lambda: K.reduce_window(x, reducer, window, padding="same"))


@pytest.mark.parametrize("window", [(3, 3), (7, 7), (1, 70)])
def test_threaded_sizes(cpu, rng, window):
    x = sample(rng, (1, 1, 210, 330), ties=True)
    assert_matches_reference(K.max_pool_with_indices, x, window, 1, "same")
    assert_matches_reference(K.avg_pool, x, window, 1, "same", count_include_pad=False)


@pytest.mark.parametrize("shape", [(3_000_000,), (1_500_000, 2), (2, 1_500_000)])
def test_long_float32_sums_stay_accurate(cpu, shape):
    window = [max(n - 2, 1) for n in shape]
    total = K.reduce_window(np.full(shape, 0.1, np.float32), "sum", window)
    np.testing.assert_allclose(total, 0.1 * max(window), rtol=1e-6)


def test_windows_over_a_vast_array_with_no_values(cpu):
    x = np.empty((2**34, 0), "float16")
    got = K.reduce_window(x, "sum", (2, 1), (2**33 - 1, 1), ((0, 0), (1, 1)), window_dilation=(3, 1))
    assert got.tolist() == [[0, 0]] * 2


def test_two_narrow_axes_with_an_edge_on_the_last(cpu):
    x = 2 ** np.arange(9).reshape(3, 3)
    got = K.reduce_window(x, "sum", (2, 2), 1, ((0, 0), (0, 1)), window_dilation=(1, 2))
    assert got.tolist() == [[45, 18], [360, 144]]


@pytest.mark.parametrize("count", [3, 7, 10, 49, 1000])
def test_means_round_as_a_division_does(cpu, rng, count):
    sums = np.concatenate([rng.standard_normal(3000) * 10.0 ** rng.integers(-320, 308, 3000), [0, np.inf, 1.7e308]])
    x = np.zeros((count, sums.size))
    x[0] = sums
    for reducer in ("mean", "nanmean"):
        assert_same(K.reduce_window(x, reducer, count, padding=((0, 1),), axis=0)[0], sums / count)


@pytest.mark.parametrize("reducer", ["sum", "mean"])
@pytest.mark.parametrize(("shape", "block"), [((90, 210), (3, 7)), ((40, 480, 3), (2, 160, 1)), ((5, 9000), (5, 1))])
def test_the_gradient_of_blocks_repeats_each_cotangent(cpu, rng, reducer, shape, block):
    result, pullback = K.vjp(K.reduce_window, sample(rng, shape), reducer, block, block)
    want = np.kron(result / (np.prod(block) if reducer == "mean" else 1), np.ones(block))
    assert_close(pullback(result)[0], want.astype(result.dtype))


@pytest.mark.parametrize(
    ("reducer", "dtype"), [("sum", "float32"), ("mean", "int64"), ("max", "float64"), ("argmin", "float32")]
)
def test_every_length_of_window_along_a_row(cpu, rng, reducer, dtype):
    x = rng.integers(-99, 99, (2, 700)).astype(dtype)
    for window in (*range(1, 131), 191, 192, 193, 320, 599):
        views = np.lib.stride_tricks.sliding_window_view(x, window, 1)
        starts = np.arange(views.shape[1]) if reducer == "argmin" else 0
        assert np.array_equal(K.reduce_window(x, reducer, window, axis=1), getattr(views, reducer)(2) + starts), window


@pytest.mark.parametrize("reducer", ["sum", "argmax"])
def test_a_long_padded_window_over_short_rows(cpu, rng, reducer):
    x = sample(rng, (20, 3))
    assert_matches_reference(K.reduce_window, x, reducer, (2, 140), padding=((0, 1), (0, 138)))


@pytest.mark.parametrize(
    "reducer", ["argmax", "prod", "nanmean", "var", "count", "median", K.Quantile([0, 1])], ids=str
)
@pytest.mark.parametrize(("shape", "window"), [((50,), (10**8,)), ((50, 50), (10**4,) * 2), ((3, 4), (3, 2**40))])
def test_a_vast_window_with_a_border_is_refused_before_its_taps_are_listed(backend, shape, window, reducer):
    with pytest.raises(MemoryError, match="too vast for an array of shape"):
        K.reduce_window(np.ones(shape), reducer, window, padding="same", pad_mode="wrap")


def test_so_is_its_transpose():
    with pytest.raises(MemoryError, match="too vast"):
        K.reduce_window_transpose(np.ones((50, 50)), (50, 50), (10**5, 10**5), padding="same", pad_mode="edge")


@pytest.mark.parametrize("pad_mode", ["edge", "reflect", "wrap"])
def test_a_vast_maximum_needs_no_border(cpu, rng, pad_mode):
    x = sample(rng, (5, 50))
    found = K.reduce_window(x, "max", 10**12, padding="same", axis=1, pad_mode=pad_mode)
    assert (found == x.max(1, keepdims=True)).all()


def test_a_vast_median_is_found_once(cpu, rng):
    x = rng.random((600, 601))
    assert K.explain(K.reduce_window, x, "median", (10**9,) * 2, padding="same").algorithm.startswith(
        "one of the equal"
    )
    np.testing.assert_allclose(K.reduce_window(x, "median", (10**9,) * 2, padding="same"), np.median(x), 1e-15)
