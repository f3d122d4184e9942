"""Embedding bags, their gradients, and the sparse backward pass."""

import itertools
import tracemalloc

import numpy as np
import pytest
from support import (
    COMPLEXES,
    FLOATS,
    INTEGERS,
    LAYOUTS,
    REALS,
    assert_close,
    assert_gradients,
    assert_same,
    assert_same_bits_at_any_thread_count,
    sample,
)
from support.index_loops import MODES, bagged, random_index, resolve

import adjoint_kernels as K
from adjoint_kernels.dispatch import apply
from adjoint_kernels.dispatch.gradients import rule_for
from adjoint_kernels.dtypes import FLOAT64, INT64, for_mean, for_sum
from adjoint_kernels.op import op
from adjoint_kernels.primitives import BagDots, BagScatter
from adjoint_kernels.primitives.geometry import Bags

REDUCERS = ["sum", "mean", "max", "min"]


def members(rng, size, mode, dtype="int64"):
    """Indices with their offsets: even bags, uneven and empty ones, and none at all."""
    for shape, offsets in [((3, 4), None), ((9,), [0, 0, 5, 6, 9]), ((2, 0), None), ((0, 3), None), ((2,), [])]:
        yield random_index(rng, shape, size, mode, dtype), offsets if offsets is None else np.array(offsets, dtype)


@pytest.mark.parametrize("reducer", REDUCERS)
def test_bags_match_loops(backend, rng, reducer):
    table_dtypes = REALS + COMPLEXES * (reducer in ("sum", "mean"))
    for dtype, index_dtype, mode in zip(
        table_dtypes, itertools.cycle(INTEGERS), itertools.cycle(MODES[1:] + MODES[:2])
    ):
        table = sample(rng, (6, 3), dtype, special=True)
        wanted = {"sum": for_sum(dtype), "mean": for_mean(dtype)}.get(reducer, dtype)
        for index, offsets in members(rng, 6, mode, index_dtype):
            some_weights = sample(rng, index.shape, dtype) if dtype in FLOATS + COMPLEXES else index % 2 == 0
            for weights in (None, some_weights):
                got = K.embedding_bag(table, index, offsets, reducer=reducer, weights=weights, mode=mode)
                assert got.dtype == wanted
                want = bagged(table, index, offsets, reducer, weights, mode, wanted)
                assert_close(got, want, 2.0 ** (8 * dtype.itemsize) if dtype in INTEGERS else 4)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout(backend, rng, layout):
    table, index, offsets, weights = sample(rng, (7, 5)), rng.integers(0, 7, 9), np.array([0, 4]), sample(rng, 9)
    held = LAYOUTS[layout]
    want = K.embedding_bag(table, index, offsets, weights=weights)
    assert_close(K.embedding_bag(held(table), held(index), held(offsets), weights=held(weights)), want)
    rows, gradients = K.embedding_bag_backward(want, index, 7, offsets, weights=weights)
    got = K.embedding_bag_backward(held(want), held(index), 7, held(offsets), weights=held(weights))
    assert_same(got[0], rows)
    assert_close(got[1], gradients)


@pytest.mark.parametrize("reducer", ["sum", "mean", "max"])
def test_bags_match_pytorch(backend, rng, reducer):
    torch = pytest.importorskip("torch")
    table, index, cotangent = sample(rng, (500, 37)), rng.integers(0, 500, 5000), sample(rng, (200, 37))
    offsets, weights = np.sort([0, *rng.integers(0, 5000, 199)]), sample(rng, 5000) if reducer == "sum" else None
    leaves = [torch.tensor(array, requires_grad=True) for array in (table, weights) if array is not None]
    want = torch.nn.functional.embedding_bag(
        torch.tensor(index), leaves[0], torch.tensor(offsets), mode=reducer, per_sample_weights=[*leaves, None][1]
    )
    got, pullback = K.vjp(K.embedding_bag, table, index, offsets, reducer=reducer, weights=weights)
    assert_close(got, want.detach().numpy(), 30)
    for ours, theirs in zip(
        pullback(cotangent), torch.autograd.grad(want, leaves, torch.tensor(cotangent)), strict=True
    ):
        assert_close(ours, theirs.numpy(), 30)


def weighted(reducer, mode):
    """A bag whose weights come by position."""

    def bag(table, index, offsets, weights):
        return K.embedding_bag.__wrapped__(table, index, offsets, reducer=reducer, weights=weights, mode=mode)

    return op(bag)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("reducer", REDUCERS)
def test_gradients(backend, rng, reducer, mode):
    table = rng.standard_normal((5, 3))
    for index, offsets in members(rng, 5, mode):
        assert_gradients(rng, K.embedding_bag, [table, index, offsets], [0], reducer=reducer, mode=mode)
        assert_gradients(
            rng, weighted(reducer, mode), [table, index, offsets, rng.standard_normal(index.shape)], [0, 3]
        )


@pytest.mark.parametrize("offsets", [None, np.array([0, 5])])
def test_the_gradients_have_gradients(backend, rng, offsets):
    index = rng.integers(-1, 5, (2, 3) if offsets is None else 6)
    bags = Bags(4, 3, 2, index.shape, INT64, None if offsets is None else INT64, "drop")
    for operation in (BagScatter(bags, FLOAT64, FLOAT64, True), BagDots(bags, (FLOAT64, FLOAT64), FLOAT64)):
        (first, d_first), (last, d_last) = (rng.standard_normal((2, *operation.operands[i].shape)) for i in (0, -1))
        indices = [index] if offsets is None else [index, offsets]
        rule = rule_for(operation)(operation, [first, *indices, last])
        (pushed,) = rule.pushforward([d_first, *[None] * len(indices), d_last])
        assert_close(pushed, apply(operation, d_first, *indices, last) + apply(operation, first, *indices, d_last))
        cotangent = rng.standard_normal(pushed.shape)
        gradients = rule.pullback([0, len(indices) + 1], cotangent)
        assert sum(map(np.vdot, gradients, (d_first, d_last))) == pytest.approx(np.vdot(cotangent, pushed))


@pytest.mark.parametrize("reducer", REDUCERS)
def test_an_empty_bag_and_a_dropped_index_pass_no_gradient(backend, reducer):
    options = {"reducer": reducer, "weights": [np.inf, 2.0], "mode": "drop"}
    _, pullback = K.vjp(K.embedding_bag, [[np.nan], [3.0]], [7, 1], [0, 1], **options)
    assert [gradient.tolist() for gradient in pullback([[np.inf], [5.0]])] == [[[0], [10]], [0, 15]]
    assert K.vjp(K.embedding_bag, np.ones((0, 2)), [[0]], reducer=reducer, mode="drop")[1](1.0)[0].shape == (0, 2)


def test_the_first_maximum_takes_the_gradient(backend):
    _, pullback = K.vjp(K.embedding_bag, [[7.0], [7.0]], [[1, 0, 1]], reducer="max")
    assert pullback(1.0)[0].tolist() == [[0], [1]]


@pytest.mark.parametrize("dtype", FLOATS[:2])
def test_half_bags_round_once(backend, dtype):
    table, index = np.array([[0], [1]], dtype), np.arange(4096).reshape(1, -1) % 2
    result, pullback = K.vjp(K.embedding_bag, table, index, reducer="mean")
    assert_same(result, np.full((1, 1), 0.5, dtype))
    assert_same(pullback(1.0)[0], np.full((2, 1), 0.5, dtype))
    assert_same(K.embedding_bag_backward(table[1:], index, 2, reducer="mean")[1], np.full((2, 1), 0.5, dtype))


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("reducer", ["sum", "mean"])
def test_the_sparse_gradient_is_the_dense_one(backend, rng, reducer, mode):
    for index_dtype in ("int8", "uint8", "int64", "uint64"):
        for index, offsets in members(rng, 20, mode, index_dtype):
            for weights in (None, sample(rng, index.shape)):
                options = {"reducer": reducer, "weights": weights, "mode": mode}
                result, pullback = K.vjp(K.embedding_bag, sample(rng, (20, 3)), index, offsets, **options)
                cotangent = sample(rng, result.shape)
                rows, gradients = K.embedding_bag_backward(cotangent, index, 20, offsets, **options)
                read = {resolve(value, 20, mode) for value in index.flat if len(result)} - {None}
                assert_same(rows, np.array(sorted(read), np.int64))
                assert gradients.dtype == np.float32
                assert_close(K.segment_sum(gradients, rows, 20), pullback(cotangent)[0])


@pytest.mark.parametrize("mode", MODES)
def test_the_sparse_gradient_never_builds_the_table(backend, mode):
    rows, gradients = K.embedding_bag_backward([[6.0]], [2**62, 5, 5], 2**63 - 1, [0], reducer="mean", mode=mode)
    assert (rows.tolist(), gradients.tolist()) == ([5, 2**62], [[4], [2]])


def test_rows_are_never_all_gathered(cpu, rng):
    table, index = sample(rng, (100, 256)), rng.integers(0, 100, (64, 512))
    weights = sample(rng, index.shape)
    tracemalloc.start()
    for_weights = K.vjp(K.embedding_bag, table, index, weights=weights)[1](1.0)[1]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < index.size * table[0].nbytes / 8
    assert_close(for_weights, table.sum(1, np.float64)[index], 256)


def test_same_bits_at_any_thread_count(cpu, rng):
    table, index = sample(rng, (3000, 40)), rng.zipf(1.3, (500, 60)) % 3000
    weights, cotangent = sample(rng, index.shape), sample(rng, (500, 40))

    def everything():
        result, pullback = K.vjp(K.embedding_bag, table, index, reducer="mean", weights=weights)
        return result, *pullback(cotangent), *K.embedding_bag_backward(cotangent, index, 3000)

    assert_same_bits_at_any_thread_count(everything)


TABLE = np.ones((3, 2))


@pytest.mark.parametrize(
    ("arguments", "options", "error", "message"),
    [
        (([0, 1, 2], [0, 2, 1]), {}, ValueError, r"offsets\[2\] is 1"),
        (([0, 1, 2], [1, 2, 2]), {}, ValueError, r"offsets\[0\] is 1"),
        (([0, 1, 2], [0, 1, 4]), {}, ValueError, r"offsets\[2\] is 4"),
        (([0, 1, 2], [[0, 1, 2]]), {}, ValueError, "offsets has shape"),
        (([0, 1, 2], [0.0, 1.0, 2.0]), {}, TypeError, "offsets has dtype float64"),
        (([0, 1, 2], None), {}, ValueError, "flat with offsets"),
        (([[0, 1, 2]], [0]), {}, ValueError, "flat when offsets"),
        (([[0], [1], [3]], None), {}, IndexError, r"index\[2, 0\] is 3, outside the valid range \[0, 3\)"),
        (([[0], [1], [2]], None), {"weights": [1.0]}, ValueError, "weights has shape"),
        (([[0], [1], [2]], None), {"reducer": "prod"}, ValueError, "reducer must be one of"),
        (([[0], [1], [2]], None), {"mode": "skip"}, ValueError, "mode must be one of"),
    ],
)
def test_bad_bags_are_refused(backend, arguments, options, error, message):
    (index, offsets), out = arguments, np.full((3, 2), 7.0)
    with pytest.raises(error, match=message):
        K.embedding_bag(TABLE, index, offsets, out=out, **options)
    assert (out == 7).all()
    with pytest.raises(error, match=message):
        K.embedding_bag_backward(TABLE, index, 3, offsets, **options)


def test_other_refusals():
    with pytest.raises(ValueError, match=r"table has shape \(3,\)"):
        K.embedding_bag(np.ones(3), [[0]])
    with pytest.raises(ValueError, match="one row for each of 1 bags"):
        K.embedding_bag_backward(TABLE, [[0]], 3)
    with pytest.raises(TypeError, match="embedding_bag_backward has no gradient"):
        K.vjp(K.embedding_bag_backward, np.ones((1, 2)), [[0]], 3)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("width", [8, 17, 32, 50, 64, 100, 128, 129, 200, 300, 1030])
def test_each_column_of_a_row_is_rounded_once_to_even(cpu, rng, dtype, width):
    table = rng.integers(-256, 257, (40, width)).astype(dtype)  # whose sums are exact in float32, and often tie
    table[0, ::3], table[1, ::2], table[2, ::5] = np.inf, -np.inf, np.nan
    index, weights = rng.integers(0, 40, (30, 3)), rng.integers(1, 9, (30, 3)).astype(dtype)
    rows = table[index].astype("float32")
    with np.errstate(invalid="ignore"):
        weighted = (rows * weights.astype("float32")[..., None]).sum(1)
        assert_same(K.embedding_bag(table, index, weights=weights), weighted.astype(dtype))
        assert_same(K.embedding_bag(table, index), rows.sum(1).astype(dtype))
        assert_same(K.embedding_bag(table, index, reducer="max"), rows.max(1).astype(dtype))
