import itertools
import math
import tracemalloc

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from support import (
    COMPLEXES,
    FLOATS,
    LAYOUTS,
    REALS,
    assert_close,
    assert_gradients,
    assert_same,
    assert_same_bits_at_any_thread_count,
    before_an_unreadable_page,
    sample,
)

import adjoint_kernels as K
from adjoint_kernels.dtypes import for_mean, for_sum, is_float


def subsets(rank):
    return [axes for count in range(rank + 1) for axes in itertools.combinations(range(rank), count)]


def exact_sum(x, axes, keepdims=False):
    """Exact for integers, and for floats that hold small ones."""
    wide = np.float64 if is_float(x.dtype) else None
    return np.asarray(x.sum(axes, wide, keepdims=keepdims)).astype(for_sum(x.dtype))


def test_against_plain_loops(backend, rng):
    x = sample(rng, (2, 3, 4), "float64")
    want = np.array([sum(x[i, j, k] for i in range(2) for k in range(4)) for j in range(3)])
    assert_close(K.sum(x, [-1, 0]), want)
    assert_close(K.mean(x, (0, 2)), want / 8)


@given(
    shape=st.lists(st.sampled_from([1, 2, 3, 5, 17, 0, 130]), max_size=4),
    dtype=st.sampled_from(REALS + COMPLEXES),
    layout=st.sampled_from(sorted(LAYOUTS)),
    keepdims=st.booleans(),
)
def test_any_axes_layout_and_dtype(backend, shape, dtype, layout, keepdims):
    assume(math.prod(shape) < 20_000)
    x = sample(np.random.default_rng(0), shape, dtype, ties=True)
    x = np.asarray(x.round()) if dtype.kind == "c" else x
    for axes in subsets(x.ndim):
        assert_same(K.sum(LAYOUTS[layout](x), axes, keepdims=keepdims), exact_sum(x, axes, keepdims))


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "uint8", "int64"])
def test_either_side_of_every_tile_edge(cpu, rng, dtype):
    lengths = [*range(1, 20), *(edge + step for edge in (32, 64, 128, 512, 1024, 2048) for step in (-1, 0, 1))]
    shapes = [*itertools.product((5, 67), lengths), (70_001, 3), (3, 70_001), (4100, 33), (9, 700, 6), (300, 3, 5, 7)]
    for shape in shapes:
        x = sample(rng, shape, dtype, ties=True)
        for axes in subsets(len(shape)):
            assert np.array_equal(K.sum(x, axes), exact_sum(x, axes)), (shape, axes)


@pytest.mark.parametrize("dtype", REALS + COMPLEXES, ids=str)
def test_means(backend, rng, dtype):
    x = sample(rng, (70, 37), dtype)
    wide = x.astype(complex if dtype.kind == "c" else float)
    for axes in subsets(2):
        got = K.mean(x, axes)
        assert got.dtype == for_mean(dtype)
        assert_close(got, wide.mean(axes), np.abs(wide).max())


def test_the_mean_of_nothing_is_nan(backend):
    assert_same(K.mean(np.ones((0, 2), "int8"), 0), np.full(2, np.nan))


@pytest.mark.parametrize("shape", [(100_000, 2), (2, 2_000_000), (20_000, 200)])
def test_float32_does_not_drift_on_any_axis(backend, shape):
    x = np.full(shape, 0.1, "float32")
    for axis, count in ((0, shape[0]), (1, shape[1]), (None, x.size)):
        np.testing.assert_allclose(K.sum(x, axis), count / 10, rtol=1e-5)


@pytest.mark.parametrize("dtype", FLOATS[:2], ids=str)
def test_half_types_round_once(backend, dtype):
    x = np.tile(np.array([0, 1], dtype), 50_000)
    result, pullback = K.vjp(K.mean, x)
    assert_same(result, np.array(0.5, dtype))
    assert_same(pullback(1000.0)[0], np.full(x.shape, 0.01, dtype))  # the count does not fit in float16


@pytest.mark.parametrize("shape", [(5_000_000,), (100_000, 40)])
def test_narrow_integers_do_not_overflow(cpu, shape):
    assert (K.sum(np.full(shape, 65535, "uint16"), 0) == 65535 * shape[0]).all()


@pytest.mark.parametrize(
    ("source", "dtype"),
    [("int64", "int8"), ("bool", "float16"), ("float16", "float64"), ("float64", "float32"), ("int8", "complex64")],
)
def test_dtype_argument(backend, rng, source, dtype):
    x = sample(rng, (40, 3), source, ties=True)
    assert_same(K.sum(x, 0, dtype=dtype), x.sum(0, dtype))


def test_nan_and_infinity_stay_in_their_own_sums(backend):
    x = np.ones((300, 5, 7), "float32")
    x[0, 1, 0], x[-1, 3, -1] = np.nan, np.inf
    for axes in subsets(3):
        assert_same(K.sum(x, axes), exact_sum(x, axes))


def test_views_are_summed_without_a_copy(cpu, rng):
    x = sample(rng, (40, 100, 120), ties=True)
    views = [
        x.transpose(2, 0, 1),
        x[::-1, ::2, ::-3],
        np.broadcast_to(x[0], x.shape),
        np.broadcast_to(x[..., :1], x.shape),
    ]
    for view, axes in itertools.product(views, [(0, 1), (0, 2), (1, 2)]):
        assert_same(K.sum(view, axes), exact_sum(view, axes))
        tracemalloc.start()
        K.sum(view, axes)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 20_000


@pytest.mark.parametrize("shape", [(300_000, 3), (2000, 500), (8, 64, 2000)])
def test_same_bits_at_any_thread_count(cpu, rng, shape):
    x = rng.random(shape)
    assert_same_bits_at_any_thread_count(lambda: tuple(K.sum(x, axes) for axes in subsets(x.ndim)[1:]))


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "uint8"])
def test_nothing_past_the_end_of_an_array_is_touched(cpu, rng, dtype):
    for shape, axis in itertools.product(itertools.product((1, 4, 301), (1, 3, 5, 13, 70)), (0, 1)):
        x = sample(rng, shape, dtype, ties=True)
        want = exact_sum(x, axis)
        assert_same(K.sum(before_an_unreadable_page(x), axis, out=before_an_unreadable_page(0 * want)), want)


def test_out_may_overlap_the_input(backend):
    x = np.arange(9.0).reshape(3, 3)
    out = x[:, 0]
    assert K.sum(x, 0, out=out) is out
    assert out.tolist() == [9, 12, 15]


def test_a_gradient_is_spread_along_the_summed_axis(backend):
    (gradient,) = K.vjp(K.sum, np.ones((3, 3)), 1)[1]([1, 2, 3])
    assert gradient.tolist() == [[1, 1, 1], [2, 2, 2], [3, 3, 3]]


@pytest.mark.parametrize("op", [K.sum, K.mean])
@pytest.mark.parametrize("keepdims", [False, True])
def test_gradients_on_a_cube(backend, rng, op, keepdims):
    for shape, axes in [((), None), *(((3, 3, 3), axes) for axes in subsets(3))]:
        assert_gradients(rng, op, [sample(rng, shape, "float64"), axes], [0], keepdims=keepdims)


@pytest.mark.parametrize("axis", [0, -1, (), (3, 0), [1, -1], np.int8(2)])
def test_expand_dims(rng, axis):
    x = sample(rng, (3, 3), "float64").T
    assert_same(K.expand_dims(x, axis), np.expand_dims(x, axis))
    assert np.shares_memory(K.expand_dims(x, axis), x)
    assert_gradients(rng, K.expand_dims, [x, axis], [0])


@pytest.mark.parametrize(
    ("op", "options", "error", "words"),
    [
        (K.sum, {"axis": 2}, ValueError, "axis 2 is out of range"),
        (K.sum, {"axis": (0, -2)}, ValueError, "names an axis twice"),
        (K.sum, {"axis": 1.0}, TypeError, "axis must be an integer"),
        (K.sum, {"keepdims": "no"}, TypeError, "keepdims must be True or False"),
        (K.sum, {"dtype": int}, TypeError, "does not cast same_kind"),
        (K.mean, {"dtype": int}, TypeError, "must be floating or complex"),
        (K.expand_dims, {"axis": 3}, ValueError, "axis 3 is out of range"),
        (K.expand_dims, {"axis": (1, 1)}, ValueError, "names an axis twice"),
        (K.expand_dims, {"axis": None}, TypeError, "axis must be an integer"),
    ],
)
def test_bad_arguments(op, options, error, words):
    with pytest.raises(error, match=words):
        op(np.ones((2, 3)), **options)
