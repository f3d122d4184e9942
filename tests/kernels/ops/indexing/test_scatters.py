"""Gathers, scatters and segment reductions against plain loops, NumPy and PyTorch."""

import tracemalloc

import numpy as np
import pytest
from support import (
    COMPLEXES,
    FLOATS,
    INTEGERS,
    REALS,
    assert_close,
    assert_gradients,
    assert_same,
    assert_same_bits_at_any_thread_count,
    held,
    pick,
    sample,
)
from support.index_loops import MODES, along_routes, gathered, random_index, row_routes, scattered

import adjoint_kernels as K
from adjoint_kernels.dtypes import INT64, for_mean, for_sum, identity

SCATTERS = ["sum", "prod", "mean", "max", "min", "replace"]
SEGMENTS = ["sum", "prod", "mean", "max", "min", "logsumexp", "argmax", "argmin"]


def dtypes_for(reducer):
    return 3 * (REALS + COMPLEXES * (reducer in ("sum", "mean")))


def lengths(rng, count):
    return tuple(pick(rng, [0, *[1] * 3, *[2, 3, 4] * 6]) for _ in range(count))


def random_rows(rng):
    """A table's shape, an index into it, the other arguments, and the index's routes."""
    before, count, after, mode = rng.integers(2), pick(rng, [1, 1, 2, 3]), rng.integers(3), pick(rng, MODES)
    sizes, index_shape = tuple(map(int, rng.integers(1, 5, count))), lengths(rng, pick(rng, [0, 1, 1, 2, 2]))
    shape = (*lengths(rng, before), *sizes, *lengths(rng, after))
    shapes = [index_shape, *(index_shape[rng.integers(2) :] for _ in sizes[1:])]
    parts = [random_index(rng, s, size, mode, pick(rng, INTEGERS)) for s, size in zip(shapes, sizes, strict=True)]
    index = tuple(held(rng, part) for part in parts)
    options = {"axis": before - pick(rng, [0, len(shape)]), "mode": mode}
    return shape, index if count > 1 else index[0], options, *row_routes(shape, parts, before, mode)


def random_along(rng):
    shape, mode = tuple(max(n, 1) for n in lengths(rng, rng.integers(1, 4))), pick(rng, MODES)
    axis = rng.integers(len(shape))
    index_shape = [pick(rng, [n, n, 1] if n > 1 else [0, 1, 3]) for n in shape]
    index_shape[axis] = rng.integers(7)
    index = random_index(rng, index_shape, shape[axis], mode, pick(rng, INTEGERS))
    options = {"axis": axis - pick(rng, [0, len(shape)]), "mode": mode}
    return shape, held(rng, index), options, *along_routes(shape, index, axis, mode)


def terms(rng, shape, dtype, reducer):
    """Few distinct values, so that ties are common and float sums and products are exact."""
    return sample(rng, shape, dtype, ties=reducer != "replace", special=True)


def scale(dtype):
    return 2.0 ** (8 * dtype.itemsize) if dtype in INTEGERS else 8


@pytest.mark.parametrize(("op", "case"), [(K.gather, random_rows), (K.gather_along_axis, random_along)])
def test_gathers_match_loops(backend, rng, op, case):
    for dtype in dtypes_for("sum"):
        shape, index, options, looked_up, routes = case(rng)
        table = sample(rng, shape, dtype, special=True)
        assert_same(op(held(rng, table), index, **options), gathered(table, looked_up, routes))


@pytest.mark.parametrize("reducer", SCATTERS)
@pytest.mark.parametrize(("op", "case"), [(K.scatter_reduce, random_rows), (K.scatter_along_axis, random_along)])
def test_scatters_match_loops(backend, rng, op, case, reducer):
    for dtype in 8 * (FLOATS + COMPLEXES) if reducer == "mean" else dtypes_for(reducer):
        shape, index, options, looked_up, routes = case(rng)
        target, include_self = terms(rng, shape, dtype, reducer), pick(rng, [True, False])
        updates = terms(rng, looked_up[pick(rng, [0, 0, 1]) :], dtype, reducer)
        want = scattered(target, routes, np.broadcast_to(updates, looked_up), reducer, include_self)
        given = held(rng, target.copy())
        out = given if given.flags.writeable and pick(rng, [True, False]) else None
        got = op(given, index, held(rng, updates), reducer=reducer, include_self=include_self, out=out, **options)
        assert got is out or np.array_equal(given, target, equal_nan=dtype in FLOATS)
        assert got.dtype.type is dtype.type
        assert_close(got.astype(dtype), want, 8)


@pytest.mark.parametrize("reducer", SEGMENTS)
def test_segments_match_loops(backend, rng, reducer):
    for dtype in dtypes_for(reducer):
        shape, index, options, looked_up, routes = random_rows(rng)
        data, size = terms(rng, looked_up, dtype, reducer), shape[options["axis"] :]
        widens = {"sum": for_sum, "prod": for_sum, "mean": for_mean, "logsumexp": for_mean}
        wanted = widens[reducer](dtype) if reducer in widens else dtype
        wanted, empty = (INT64, -1) if reducer.startswith("arg") else (wanted, identity(reducer, wanted))
        fill = pick(rng, [None, True])
        size = size[: len(index)] if isinstance(index, tuple) else size[0]
        got = K.segment_reduce(held(rng, data), index, size, reducer, fill_value=fill, **options)
        assert got.dtype == wanted
        assert_close(got, scattered(np.full(shape, fill or empty, wanted), routes, data, reducer), scale(dtype))


def test_matches_numpy(backend, rng):
    x, index = sample(rng, (6, 50, 7)), rng.integers(-70, 120, (9, 11))
    for mode in ("wrap", "clip"):
        assert_same(K.gather(x, index, axis=1, mode=mode), np.take(x, index, 1, mode=mode))
    order = x.argsort(1)
    assert_same(K.gather_along_axis(x, order, 1), np.sort(x, 1))
    assert_same(K.scatter_along_axis(x, order, np.sort(x, 1), 1, "replace"), x)
    points, updates, want = (rng.integers(0, 6, 900), rng.integers(0, 50, 900)), sample(rng, (900, 7)), x.copy()
    np.add.at(want, points, updates)
    assert_close(K.scatter_add(x, points, updates), want, 8)
    assert_same(K.segment_sum(1, points[1], 50), np.bincount(points[1], minlength=50))


def test_axis_none_flattens_as_in_numpy(backend, rng):
    x, index = np.asfortranarray(rng.standard_normal((3, 4))), np.array([11, 0, 5, 5])
    assert_same(K.gather_along_axis(x, index, None), np.take_along_axis(x, index, None))
    assert_close(K.scatter_along_axis(x, index, 1, None), x + np.bincount(index).reshape(3, 4))
    assert_gradients(rng, K.gather_along_axis, [x, index, None], [0])
    assert_gradients(rng, K.scatter_along_axis, [x, index, rng.standard_normal(4), None, "prod"], [0, 2])


@pytest.mark.parametrize("include_self", [True, False])
@pytest.mark.parametrize("reducer", SCATTERS[:-1])
def test_values_and_gradients_match_pytorch(backend, rng, reducer, include_self):
    torch = pytest.importorskip("torch")
    target, updates, cotangent = (rng.standard_normal((n, 19)) for n in (300, 1000, 300))
    index, leaves = rng.integers(0, 300, 1000), [torch.tensor(each, requires_grad=True) for each in (target, updates)]
    spread, name = torch.tensor(index)[:, None].expand(1000, 19), {"max": "amax", "min": "amin"}.get(reducer, reducer)
    want = leaves[0].scatter_reduce(0, spread, leaves[1], name, include_self=include_self)
    theirs = [want.detach(), *torch.autograd.grad(want, leaves, torch.tensor(cotangent))]
    for op, arguments in ((K.scatter_reduce, (index, updates)), (K.scatter_along_axis, (spread.numpy(), updates, 0))):
        got, pullback = K.vjp(op, target, *arguments, reducer, include_self=include_self)
        for ours, each in zip([got, *pullback(cotangent)], theirs, strict=True):
            assert_close(ours, each.numpy(), 8)


def test_an_empty_segment_does_not_take_its_neighbour(backend):
    assert K.segment_sum([10, 20, 30], [0, 2, 2], 3).tolist() == [10, 0, 50]


def test_updates_broadcast(backend):
    assert K.scatter_add(np.zeros(3), [[0, 1], [2, 0]], [1, 10]).tolist() == [11, 10, 1]


@pytest.mark.parametrize("dtype", FLOATS[:2])
def test_half_precision_does_not_saturate(backend, dtype):
    data, index = (np.arange(4096) % 2).astype(dtype), np.zeros(4096, int)
    assert_same(K.segment_reduce(data, index, 1, "mean"), np.array([0.5], dtype))
    assert_same(K.scatter_add(np.zeros(1, dtype), index, 1), np.array([4096], dtype))


@pytest.mark.parametrize("width", [(), (3,)])
def test_twenty_million_float32_updates_to_one_slot(cpu, width):
    index, target = np.zeros(20_000_000, np.uint8), np.zeros((2, *width), np.float32)
    K.scatter_add(target, index, np.float32(0.1), out=target)
    np.testing.assert_allclose(target[0], 2e6, 1e-4)


@pytest.mark.parametrize("reducer", ["sum", "mean", "logsumexp"])
def test_same_bits_at_any_thread_count(cpu, rng, reducer):
    for width in (1, 3, 40):
        data, index = sample(rng, (300_000 // width, width)), rng.zipf(1.3, 300_000 // width) % 999
        assert_same_bits_at_any_thread_count(lambda: K.segment_reduce(data, index, 999, reducer))  # noqa: B023


def test_an_update_in_place_leaves_the_rest_of_the_target_alone(cpu, rng):
    target, index = np.zeros((10_000_000, 4), np.float32), rng.integers(0, 10_000_000, 100)  # untouched pages are free
    tracemalloc.start()
    assert K.scatter_add(target, index, 1.0, out=target) is target
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**20
    assert (target[index] == 1).all()


def test_out_may_overlap_any_operand(backend):
    x = np.array([2, 0, 1, 1])
    assert K.gather(x, x, out=x).tolist() == [1, 2, 0, 0]
    assert K.scatter_add(x, x, x, out=x).tolist() == [1, 3, 2, 0]
    assert K.scatter_add(x[:3], [0, 0], x[2:], out=x[1:]).tolist() == [3, 3, 2]
    assert K.segment_sum(x[:2], [1, 0], 2, out=x[::2]).tolist() == [3, 1]


def test_dtypes_that_are_asked_for(backend):
    assert_same(K.segment_sum(np.int8([100, 100]), [0, 0], 1, dtype="int8"), np.int8([-56]))
    assert_same(K.segment_sum([1.0, 2.0], [0, 0], 1, dtype="complex64"), np.complex64([3]))
    assert_same(K.segment_reduce([1j], [0], 2, "sum", fill_value=2 - 1j), np.array([1j, 2 - 1j]))
    assert_same(K.scatter_add(np.float32([1]), [0], np.float64([2])), np.float32([3]))
    assert_same(K.scatter_add(np.uint8([1]), [0], 2), np.uint8([3]))
    assert_same(K.scatter_add(np.complex64([1j]), [0], [2.0]), np.complex64([2 + 1j]))


def test_empty_lists_and_letter_case(backend):
    assert K.gather([[1, 2]], []).shape == (0, 2)
    assert K.scatter_reduce([1, 2], [], [], "MAX", mode="Clip").tolist() == [1, 2]
    assert K.gather(np.ones((0, 2)), [3], mode="drop").tolist() == [[0, 0]]
    assert K.segment_sum([], [], 0).shape == (0,)


@pytest.mark.parametrize("width", [1, 33])
@pytest.mark.parametrize("reducer", SCATTERS)
def test_a_bad_index_leaves_the_target_untouched(backend, reducer, width):
    target, index = np.zeros((5, width)), np.array([*[0, 1, 2, 3] * 500, 5])
    with pytest.raises(IndexError, match=r"index\[2000\] is 5, outside the valid range \[0, 5\)"):
        K.scatter_reduce(target, index, 1.0, reducer, out=target)
    assert not target.any()


X = np.ones((3, 2))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: K.gather(X, [0, -1]), IndexError, r'index\[1\] is -1.*mode="wrap".*mode="drop"'),
        (lambda: K.gather(X, ([0, 1], [1, 2])), IndexError, r"index\[1\]\[1\] is 2, .* \[0, 2\)"),
        (lambda: K.gather(X, np.uint64([2**64 - 1])), IndexError, str(2**64 - 1)),
        (lambda: K.gather(X[:, :0], [3]), IndexError, "is 3"),
        (lambda: K.gather(X[:0], [0], mode="wrap"), IndexError, r"\[0, 0\)"),
        (lambda: K.gather_along_axis(X, [[0], [2], [0]], 1), IndexError, r"index\[1, 0\] is 2"),
        (lambda: K.segment_sum([1], [1], 1), IndexError, "is 1"),
        (lambda: K.gather(X, [True, False]), TypeError, "index has dtype bool"),
        (lambda: K.gather(X, np.zeros(0)), TypeError, "index has dtype float64"),
        (lambda: K.gather(X, (0, 1)), TypeError, "pass a list"),
        (lambda: K.gather(X, ()), TypeError, "pass a list"),
        (lambda: K.gather(X, slice(2)), TypeError, "index must be an array of numbers"),
        (lambda: K.gather(np.ma.array(X), [0]), TypeError, "masked"),
        (lambda: K.gather(X, ([0], [0]), axis=1), ValueError, "index has 2 arrays, but x has only 1"),
        (lambda: K.gather(X, ([0, 1], [0, 1, 1])), ValueError, "do not broadcast"),
        (lambda: K.gather(1.0, [0]), ValueError, "axis 0 is out of range"),
        (lambda: K.gather(X, [0], mode="skip"), ValueError, "mode must be one of"),
        (lambda: K.gather(X, [0], out=np.ones(2)), ValueError, "out has shape"),
        (lambda: K.gather_along_axis(X, [0], 0), ValueError, "must have the rank of x"),
        (lambda: K.gather_along_axis(X, [[0], [0]], 1), ValueError, "broadcast against"),
        (lambda: K.gather_along_axis(X, [[0]], None), ValueError, "needs a flat index"),
        (lambda: K.scatter_add(X, [0], np.ones(3)), ValueError, r"must broadcast to \(1, 2\)"),
        (lambda: K.scatter_add(X, [0], np.ones((2, 2))), ValueError, r"must broadcast to \(1, 2\)"),
        (lambda: K.scatter_add([1], [0], 0.5), TypeError, "same_kind"),
        (lambda: K.scatter_add(np.uint8([1]), [0], 256), ValueError, "does not fit in uint8"),
        (lambda: K.scatter_reduce([1], [0], 1, "mean"), TypeError, "needs a floating target"),
        (lambda: K.scatter_reduce([1j], [0], 1, "max"), TypeError, "needs a real target"),
        (lambda: K.scatter_reduce(X, [0], 1, "amax"), ValueError, "reducer must be one of"),
        (lambda: K.scatter_reduce(X, [0], 1, "max", include_self="no"), TypeError, "include_self"),
        (lambda: K.segment_sum(X, [0, 1], 2), ValueError, "must have index's shape"),
        (lambda: K.segment_sum(X, [0, 1, 1], None), TypeError, "size must be an integer"),
        (lambda: K.segment_sum(X, [0, 1, 1], -1), ValueError, "size must be at least 0"),
        (lambda: K.segment_sum(X, ([0, 1, 1],) * 2, (2,)), ValueError, "size has length 1"),
        (lambda: K.segment_sum(X, [0, 1, 1], 2**62), ValueError, "overflows 64 bits"),
        (lambda: K.segment_reduce([1], [0], 2, "max", fill_value=np.nan), TypeError, "fill_value"),
    ],
)
def test_bad_arguments_are_refused(backend, call, error, message):
    with pytest.raises(error, match=message):
        call()
