import itertools
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import (
    FLOATS,
    LAYOUTS,
    assert_close,
    assert_gradients,
    assert_same,
    assert_same_bits_at_any_thread_count,
    before_an_unreadable_page,
    peak_bytes,
    sample,
)

import adjoint_kernels as K
from adjoint_kernels.dtypes import promote

WEIGHTS = {"rows": lambda w: w, "columns": np.asfortranarray, "packed": K.pack_weights}
each_way = pytest.mark.parametrize("held", WEIGHTS.values(), ids=WEIGHTS)


def layer(rng, rows, k, n, dtypes=("float32",) * 3):
    """Small integers, whose sums are exact in any order: one term missed or doubled shows."""
    shapes = ((*np.atleast_1d(rows).astype(int), k), (n, k), (n,))
    return [rng.integers(-3, 4, shape).astype(dtype) for shape, dtype in zip(shapes, dtypes, strict=True)]


def in_float64(x, weights, bias, clamp=(-np.inf, np.inf)):
    total = np.einsum("...k,nk->...n", x.astype(float), weights.astype(float)) + bias.astype(float)
    return total.clip(*clamp).astype(promote(x.dtype, weights.dtype, bias.dtype))


def around(*edges):
    return sorted({edge + step for edge in edges for step in (-1, 0, 1)})


def test_against_plain_loops(backend, rng):
    x, weights, bias = (sample(rng, shape, "float64") for shape in ((3, 5), (4, 5), 4))
    want = [[bias[j] + sum(x[i, p] * weights[j, p] for p in range(5)) for j in range(4)] for i in range(3)]
    assert_close(K.fully_connected(x, weights, bias), np.array(want))


EDGES = [
    *itertools.product([*range(1, 15), *around(24)], (7, 421), (33,)),
    *itertools.product((1, 5, 13), around(1, 4, 8, 16, 32, 128, 256, 512, 1024, 2048, 4096), (19,)),
    *itertools.product((2, 7, 70), (9, 130), [*range(1, 6), *around(8, 12, 16, 32, 48, 64, 128, 256)]),
    *itertools.product(around(48, 264, 1024, 4096), (40,), (2, 17)),
    *itertools.product((1, 8), (35,), around(1024, 4096)),
    *itertools.product((64, 95, 4200), (1, 2, 3, 4, 5, 8, 9, 16, 17), (1, 2, 3, 4, 5, 8, 9, 16, 17)),
    *itertools.product((1, 3, 8, 12), around(1280, 2048), (300,)),
    *itertools.product((2, 3, 7, 26), (*range(17, 21), *around(64, 768)), (21, 90)),
    *itertools.product((90, 2100), (18, 67), (2, 3, 6, 13)),
    *itertools.product((7, 24, 25), (70, 1500), (83, 700)),
    (2, 1100, 700),
    (60, 1100, 150),
    (30, 1030, 600),
]


@each_way
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_either_side_of_every_tile_and_slice_edge(cpu, rng, held, dtype):
    for m, k, n in EDGES:
        x, weights, bias = layer(rng, m, k, n, (dtype,) * 3)
        got = K.fully_connected(x, held(weights), bias, clamp=(-40, 50))
        assert np.array_equal(got, in_float64(x, weights, bias, (-40, 50))), (m, k, n)


@given(
    rows=st.lists(st.sampled_from([0, 1, 2, 3, 7, 40]), max_size=2) | st.just([2, 3, 5]),
    k=st.sampled_from([0, 1, 3, 17, 70, 530]),
    n=st.sampled_from([0, 1, 5, 16, 35, 270]),
    dtypes=st.tuples(*[st.sampled_from(FLOATS)] * 3) | st.sampled_from(FLOATS).map(lambda dtype: (dtype,) * 3),
    layouts=st.tuples(*[st.sampled_from(sorted(LAYOUTS))] * 3),
    block=st.sampled_from([None, 16384, 100, 1]),
    packed=st.booleans(),
)
def test_any_layout_dtype_and_slice(backend, rows, k, n, dtypes, layouts, block, packed):
    clean = layer(np.random.default_rng(0), rows, k, n, dtypes)
    x, weights, bias = (LAYOUTS[layout](array) for layout, array in zip(layouts, clean, strict=True))
    got = K.fully_connected(x, K.pack_weights(weights) if packed else weights, bias, k_block_bytes=block)
    assert_same(got, in_float64(*clean))


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))), ids=str)
@pytest.mark.parametrize("n", [3, 40])
def test_leading_axes_in_any_order_need_no_copy(cpu, rng, order, n):
    x, weights, bias = layer(rng, (19, 21), 100, n)
    permuted = x.transpose(order).copy().transpose(np.argsort(order))
    assert "copy" not in K.explain(K.fully_connected, permuted, weights).algorithm
    assert_same(K.fully_connected(permuted, weights, bias), in_float64(x, weights, bias))


def test_broadcast_operands(backend, rng):
    x, weights, bias = layer(rng, 20, 70, 30)
    for rows, columns in ((1, None), (None, 1), (1, 1)):
        wide = [np.broadcast_to(array[:rows, :columns], array.shape) for array in (x, weights)]
        same = np.broadcast_to(bias[:1], bias.shape)
        assert_same(K.fully_connected(*wide, same), in_float64(*wide, same))


@each_way
@pytest.mark.parametrize("m", [1, 20])
def test_each_slice_is_its_own_product_with_the_bias_in_the_first(cpu, rng, held, m):
    x, weights, bias = sample(rng, (m, 8192)), sample(rng, (9, 8192)), sample(rng, 9)
    first = K.fully_connected(x[:, :4096], held(weights[:, :4096]), bias)
    second = K.fully_connected(x[:, 4096:], held(weights[:, 4096:]))
    assert_same(K.fully_connected(x, held(weights), bias), first + second)


@pytest.mark.parametrize(
    ("dtype", "block", "words"),
    [("f4", 16384, "3 slices of 4096"), ("f8", 16384, "5 slices of 2048"), ("f2", 1, "10000 slices of 1")],
)
def test_explain_shows_the_slices(backend, dtype, block, words):
    x = np.ones((2, 10_000), dtype)
    assert words in K.explain(K.fully_connected, x, x, k_block_bytes=block).algorithm
    assert "1 slice" in K.explain(K.fully_connected, x, x, k_block_bytes=None).algorithm


@each_way
@pytest.mark.parametrize("block", [None, 16384, 4])
def test_a_million_terms_do_not_drift(cpu, held, block):
    x, weights = np.full((2, 2**20), 0.1, "float32"), np.ones((2, 2**20), "float32")
    np.testing.assert_allclose(K.fully_connected(x, held(weights), k_block_bytes=block), 2**20 * 0.1, rtol=5e-5)


@pytest.mark.parametrize("dtype", FLOATS[:2], ids=str)
def test_half_types_round_once(backend, dtype):
    x = np.ones((3, 20_000), dtype)
    result, pullback = K.vjp(K.fully_connected, x.T, x[:1, :3], x[0, :1])
    assert_same(K.fully_connected(x, x), np.full((3, 3), 20_000, dtype))
    for gradient in pullback(np.ones_like(result))[1:]:
        assert_same(gradient, np.full(gradient.shape, 20_000, dtype))


@each_way
@pytest.mark.parametrize(
    "shape", [(1, 50_000, 20), (7, 9000, 300), (300, 300, 300), (20_000, 20, 3), (3, 900, 300), (270, 4200, 250)]
)
def test_same_bits_at_any_thread_count(cpu, rng, held, shape):
    m, k, n = shape
    x, weights = rng.random((m, k), "float32"), held(rng.random((n, k), "float32"))
    assert_same_bits_at_any_thread_count(lambda: K.fully_connected(x, weights))


@each_way
@pytest.mark.parametrize("shape", [(3, 75, 21), (14, 9, 21), (80, 9, 3), (80, 21, 3), (9, 70, 83)])
def test_nan_and_infinity_stay_in_their_own_row_and_column(backend, rng, held, shape):
    x, weights, bias = layer(rng, *shape)
    x[1, -1], weights[-1, 0] = np.nan, np.inf
    with np.errstate(invalid="ignore"):
        want = in_float64(x, weights, bias, (-5, 5))
    assert_same(K.fully_connected(x, held(weights), bias, clamp=(-5, 5)), want)


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16"])
def test_nothing_past_the_end_of_an_array_is_touched(cpu, rng, dtype):
    for m, k, n in itertools.product((1, 5, 31, 80), (1, 3, 83), (1, 3, 13, 267)):
        arguments = layer(rng, m, k, n, (dtype,) * 3)
        want = in_float64(*arguments)
        for held in (before_an_unreadable_page, lambda array: before_an_unreadable_page(array.T).T):
            assert_same(K.fully_connected(*map(held, arguments), out=before_an_unreadable_page(0 * want)), want)


def test_out_may_be_strided_or_an_input(backend, rng):
    x, weights, bias = layer(rng, 20, 20, 20)
    want = in_float64(x, weights, bias)
    for out in (np.empty((20, 40), "float32")[:, ::2], x):
        assert K.fully_connected(x, weights, bias, out=out) is out
        assert_same(out, want)


@pytest.mark.parametrize("rows", [(), (4,), (2, 4)])
@pytest.mark.parametrize("options", [{}, {"clamp": (0, None)}, {"clamp": (-1, 1), "k_block_bytes": 16}])
def test_gradients(backend, rng, rows, options):
    arguments = [sample(rng, shape, "float64") for shape in ((*rows, 4), (4, 4), 4)]
    assert_gradients(rng, K.fully_connected, arguments, [0, 1, 2], **options)
    assert_gradients(rng, K.fully_connected, arguments[:2], [0, 1], **options)


def test_each_tangent_alone(backend, rng):
    x, weights, bias = arguments = layer(rng, 3, 4, 5)
    for place, want in enumerate([x @ weights.T, x @ weights.T, np.tile(bias, (3, 1))]):
        tangents = [array if each == place else None for each, array in enumerate(arguments)]
        assert_same(K.jvp(K.fully_connected, tangents, *arguments)[1], want)


def test_gradients_have_their_operands_dtypes(backend, rng):
    x, weights, bias = arguments = layer(rng, 3, 4, 5, ("float16", "float64", "float32"))
    result, pullback = K.vjp(K.fully_connected, *arguments)
    for got, want, like in zip(
        pullback(result), (result @ weights, result.T @ x, result.sum(0)), arguments, strict=True
    ):
        assert_same(got, want.astype(like.dtype))
    assert result.dtype == np.float64 != bias.dtype


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_no_gradient_passes_at_a_bound_even_if_the_result_is_changed(backend, dtype):
    x, weights = np.array([[-1], [0], [0.05], [0.1], [7]], dtype), np.ones((1, 1), dtype)
    result, pullback = K.vjp(K.fully_connected, x, weights, clamp=(0, 0.1))
    result[...] = 0.05
    assert_same(pullback(np.full((5, 1), np.inf, dtype))[0], np.array([[0], [0], [np.inf], [0], [0]], dtype))


@pytest.mark.parametrize(
    ("changes", "error", "words"),
    [
        ({"x": np.ones((2, 3), int)}, TypeError, "x has dtype int64"),
        ({"weights": np.ones((4, 3), complex)}, TypeError, "weights has dtype complex128"),
        ({"x": np.ones((3, 2))}, ValueError, r"x has shape \(3, 2\), but must be \(..., 3\)"),
        ({"x": 1.0}, ValueError, r"x has shape \(\)"),
        ({"weights": np.ones(3)}, ValueError, r"weights must have shape \(n, k\)"),
        ({"bias": np.ones((1, 4))}, ValueError, r"bias has shape \(1, 4\)"),
        ({"bias": 1.0}, ValueError, r"bias has shape \(\)"),
        ({"clamp": 0}, TypeError, "clamp must be a pair"),
        ({"clamp": (0, 1, 2)}, ValueError, "clamp must be a pair"),
        ({"clamp": (1, 0)}, ValueError, "low <= high"),
        ({"clamp": (math.nan, None)}, ValueError, "no NaN"),
        ({"clamp": ("0", None)}, TypeError, "clamp has dtype"),
        ({"k_block_bytes": 0}, ValueError, "k_block_bytes must be at least 1"),
        ({"k_block_bytes": 16.0}, TypeError, "k_block_bytes must be an integer"),
        ({"out": np.ones((2, 4), "f4")}, TypeError, "out has dtype float32"),
    ],
)
def test_bad_arguments(changes, error, words):
    with pytest.raises(error, match=words):
        K.fully_connected(**{"x": np.ones((2, 3)), "weights": np.ones((4, 3)), **changes})


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(("rows", "k", "n"), [(1, 300, 200), (5, 70, 300), (70, 130, 90), (200, 3, 3), (2, 400, 5)])
def test_operands_at_any_address(cpu, rng, dtype, rows, k, n):
    x, weights, bias = layer(rng, rows, k, n, (dtype,) * 3)
    unaligned = LAYOUTS["unaligned"]
    for left, right in itertools.product(*[(unaligned(each), unaligned(each.T).T) for each in (x, weights)]):
        assert_same(K.fully_connected(left, right, unaligned(bias)), K.fully_connected(x, weights, bias))


def test_unaligned_weights_are_not_copied(cpu):
    x, weights = np.ones((1, 512), "float32"), LAYOUTS["unaligned"](np.ones((2048, 512), "float32"))
    found, peak = peak_bytes(lambda: K.fully_connected(x, weights))
    assert (found == 512).all() and peak < weights.nbytes / 4
