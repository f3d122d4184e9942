"""The kernels of resampling against the reference backend, at sizes that reach their blocks, strips and threads.

CI runs these under the sanitizers too.
"""

import itertools

import numpy as np
import pytest
from support import assert_close, assert_same, assert_same_bits_at_any_thread_count, sample

import adjoint_kernels as K
from adjoint_kernels.dispatch import apply
from adjoint_kernels.primitives.borders import Border
from adjoint_kernels.primitives.resampling import Resize, Spline, Stretch

MODES = ("constant", "edge", "reflect", "symmetric", "wrap")
STRAYS = np.array(
    [np.nan, np.inf, -np.inf, 3e38, -3e38, 2**63, -(2**63), 2**32, 2**31, -(2**31), 2**24, -(2**20) - 1.5]
)


def on_reference(op, *args, **options):
    with K.use_backend("reference"):
        return op(*args, **options)


def assert_as_on_reference(op, *args, scale=4, **options):
    assert_close(op(*args, **options), on_reference(op, *args, **options), scale)


def pulled(op, *args, **options):
    result, pullback = K.vjp(op, *args, **options)
    return result, *pullback(np.ones_like(result))


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("order", [0, 1, 3])
def test_points_that_are_huge_infinite_or_nan_stay_within_the_arrays(cpu, rng, order, mode):
    tables = [((1,), 1), ((37,), 1), ((5, 6), 2), ((2, 1, 3), 2), ((4, 5, 9), 2), ((5, 4, 6), 3)]
    for (shape, rank), dtype in itertools.product(tables, ("float32", "float64")):
        x, options = sample(rng, shape, dtype), {"order": order, "axis": range(rank), "pad_mode": mode}
        strays = np.append(STRAYS, [1e300, -1.7e308] if dtype == "float64" else [])
        points = np.where(rng.random((rank, 70)) < 0.5, rng.choice(strays, (rank, 70)), rng.uniform(-3, 9, (rank, 70)))
        points = points.astype(dtype)
        for got, want in zip(
            pulled(K.sample, x, points, **options), on_reference(pulled, K.sample, x, points, **options), strict=True
        ):
            assert_close(got, want, 100)
        narrow = {**options, "dtype": "uint8"}
        assert K.sample(np.zeros(shape, "uint8"), points.astype(float), **narrow).max() == 0
        for matrix in rng.choice(np.append(strays, [0, 0.5, 1] * 6), (3, rank, rank + 1)):
            result, *_ = pulled(K.warp, x, matrix, 7, **options)
            assert_close(result, on_reference(K.warp, x, matrix, 7, **options), 4)


@pytest.mark.parametrize("dtype", ["float32", "float64", "uint8"])
@pytest.mark.parametrize("channels", [(), (2,), (3,), (4,), (17,)])
def test_images_with_channels_last(cpu, rng, dtype, channels):
    x, scale = sample(rng, (37, 45, *channels), dtype), 1000 if dtype == "uint8" else 4
    for order, mode in zip((0, 1, 1, 3), rng.permutation(MODES), strict=False):
        options = {"order": order, "axis": (0, 1), "pad_mode": mode, "dtype": "float32", "scale": scale}
        assert_as_on_reference(K.warp, x, [[0.75, -0.25, 5.125], [0.375, 0.875, -4]], (33, 50), **options)
        assert_as_on_reference(K.resize, x, rng.integers(9, 100, 2), **options)


def test_the_same_bits_at_any_thread_count(cpu, rng):
    x, matrix = sample(rng, (40, 30, 50)), np.eye(3, 4) + rng.normal(0, 0.1, (3, 4))
    points, mask = rng.uniform(-2, 45, (3, 30_000)), rng.random(x.shape) > 0.001
    for order, mode in ((0, "edge"), (1, "wrap"), (1, "constant"), (3, "reflect")):
        for op, where in (
            (K.sample, points[:, : 5000 if order == 3 else None]),
            (K.warp, matrix),
            (K.resize, (51, 22, 77)),
        ):
            if order < 3 or op is not K.warp:
                assert_same_bits_at_any_thread_count(lambda: pulled(op, x, where, order=order, pad_mode=mode))  # noqa: B023
    assert_same_bits_at_any_thread_count(lambda: pulled(K.sample, x, points[:2, :900], axis=(1, 2)))
    assert_same_bits_at_any_thread_count(lambda: K.distance_transform(mask, (0.3, 1.1, 0.7), dtype="float32"))


def test_many_deposits_in_one_place_lose_nothing(cpu):
    total = K.sample_transpose(np.float32(0.1), np.full((1, 300_000), 0.25, "float32"), 2)
    np.testing.assert_allclose(total, [22_500, 7500], 1e-6)
    np.testing.assert_allclose(K.vjp(K.resize, np.ones(1, "float32"), 300_000)[1](0.1)[0], 30_000, 1e-6)


def test_an_axis_too_long_for_float32_to_count(cpu):
    x = np.zeros(2**24 + 9, "uint8")
    x[-3:] = 10, 20, 40
    assert_same(K.sample(x, [[2**24 + 6.5, 2**24 + 7.25]], dtype="float32"), np.array([15, 25], "float32"))


def test_a_long_row_is_resized_in_strips(cpu, rng):
    x = sample(rng, (2, 9000))
    for order, size, mode in ((1, 20_001, "wrap"), (3, 5000, "edge"), (0, 17, "edge"), (1, 17, "reflect")):
        options = {"order": order, "axis": 1, "pad_mode": mode}
        for got, want in zip(
            pulled(K.resize, x, size, **options), on_reference(pulled, K.resize, x, size, **options), strict=True
        ):
            assert_close(got, want, 4)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_distances_when_neighbouring_lines_have_nothing_in_common(cpu, dtype):
    mask = np.ones((2, 1500, 19), bool)
    mask[0, 0, ::2] = mask[1, -1, 1::2] = mask[1, 700, 4] = False
    assert_same(
        K.distance_transform(mask, axis=(0, 1), dtype=dtype),
        on_reference(K.distance_transform, mask, axis=(0, 1), dtype=dtype),
    )


@pytest.mark.parametrize("order", [1, 3])
def test_a_volume_of_one_sheet_in_any_layout(cpu, rng, order):
    def both_ways(x, shape):
        resized, pullback = K.vjp(K.resize, x, shape, order=order, pad_mode="reflect")
        return resized, *pullback(np.arange(resized.size, dtype=x.dtype).reshape(shape))

    for axes, (before, after) in itertools.product(
        itertools.permutations(range(3)), itertools.permutations([(6, 2, 3), (1, 1, 5), (1, 4, 5), (4, 1, 1)], 2)
    ):
        x = rng.standard_normal([before[axis] for axis in axes]).transpose(np.argsort(axes))
        with K.use_backend("reference"):
            wanted = both_ways(x, after)
        for got, want in zip(both_ways(x, after), wanted, strict=True):
            np.testing.assert_allclose(got, want, atol=1e-10)


def test_vast_arrays_are_refused(cpu):
    with pytest.raises(MemoryError, match="cannot allocate"):
        K.sample_transpose(np.ones(2, "float32"), [[1.0, 2.0]], (2**60 + 1,))
    with pytest.raises(MemoryError, match="cannot allocate"):
        K.sample(np.broadcast_to(np.float16(1), 2**61), [[1.0, 2.0]], order=3)


@pytest.mark.parametrize("order", [0, 1, 3])
def test_the_transpose_of_a_vast_resizing(cpu, order):
    def transposed(rows):
        stretches, values = (Stretch(3, rows), Stretch(4, 10**18)), np.broadcast_to(np.float32(1), (rows, 10**18))
        spline = Spline(order, Border("edge"), prefilter=order == 3)
        return apply(Resize((3, 4), (0, 1), stretches, spline, values.dtype, values.dtype, transposed=True), values)

    assert_same(transposed(0), np.zeros((3, 4), "float32"))
    with pytest.raises(MemoryError, match="cannot allocate"):
        transposed(1)


@pytest.mark.parametrize(("dtype", "order"), [("int16", 0), ("float32", 1), ("float32", 3), ("float64", 3)])
@pytest.mark.parametrize(
    ("shape", "axis", "pad_mode"), [((15_000,), 0, "edge"), ((2, 40_000), 1, "constant"), ((9_000, 3), 0, "reflect")]
)
def test_long_signals_are_resized_by_sampling(cpu, rng, dtype, order, shape, axis, pad_mode):
    x, options = rng.integers(-99, 99, shape).astype(dtype), {"axis": axis, "order": order, "pad_mode": pad_mode}

    def both_ways():
        if dtype == "int16":
            return K.resize(x, 19_997, **options)
        y, pullback = K.vjp(K.resize, x, 19_997, **options)
        return np.concatenate([y.ravel(), pullback(y)[0].ravel()])

    assert "long axis" in K.explain(K.resize, x, 19_997, **options).algorithm
    found = both_ways()
    with K.use_backend("reference"):
        np.testing.assert_allclose(found, both_ways(), rtol=0, atol=2e-4 if dtype == "float32" else 1e-9)
