"""The gradients of gathers, scatters and segment reductions."""

import numpy as np
import pytest
from support import FLOATS, assert_close, assert_gradients, assert_same

import adjoint_kernels as K

SCATTERS = ["sum", "prod", "mean", "max", "min", "replace"]
SEGMENTS = ["sum", "prod", "mean", "max", "min", "logsumexp"]
# The table's shape, the axis, the shapes of the index arrays, and the mode.
LOOKUPS = [
    ((5,), 0, [(9,)], "raise"),
    ((4, 3), 0, [(2, 5)], "drop"),
    ((2, 4, 3), -2, [(7,)], "wrap"),
    ((2, 3, 2, 2), 1, [(4, 1), (3,)], "drop"),
    ((3, 2), 1, [()], "clip"),
    ((3, 2), 0, [(0,)], "raise"),
]


def lookups(rng):
    for shape, axis, index_shapes, mode in LOOKUPS:
        spill = 0 if mode == "raise" else 1
        parts = [rng.integers(-spill, shape[axis + i] + spill, s) for i, s in enumerate(index_shapes)]
        table, index, options = rng.standard_normal(shape), tuple(map(np.asarray, parts)), {"axis": axis, "mode": mode}
        yield table, index, rng.standard_normal(K.gather(table, index, **options).shape), options


def test_gather(backend, rng):
    for table, index, _, options in lookups(rng):
        assert_gradients(rng, K.gather, [table, index], [0], **options)


@pytest.mark.parametrize("include_self", [True, False])
@pytest.mark.parametrize("reducer", SCATTERS)
def test_scatter(backend, rng, reducer, include_self):
    for table, index, updates, options in lookups(rng):
        arguments = [table, index, updates, reducer]
        assert_gradients(rng, K.scatter_reduce, arguments, [0, 2], include_self=include_self, **options)
        arguments[2] = rng.standard_normal(updates.shape[-1:])
        assert_gradients(rng, K.scatter_reduce, arguments, [0, 2], include_self=include_self, **options)


@pytest.mark.parametrize("reducer", SEGMENTS)
def test_segments(backend, rng, reducer):
    for table, index, data, options in lookups(rng):
        size = table.shape[options["axis"] :][: len(index)]
        assert_gradients(rng, K.segment_reduce, [data, index, size, reducer], [0], fill_value=3, **options)


@pytest.mark.parametrize(("shape", "index_shape"), [((3, 4), (3, 7)), ((1, 4), (3, 5)), ((2, 3, 2), (1, 6, 2))])
def test_along_axis(backend, rng, shape, index_shape):
    table, index = rng.standard_normal(shape), rng.integers(-1, 5, index_shape)
    assert_gradients(rng, K.gather_along_axis, [table, index, 1], [0], mode="drop")
    updates = rng.standard_normal(K.gather_along_axis(table, index, 1, mode="drop").shape)
    for reducer in SCATTERS:
        for include_self in (True, False):
            arguments = [table, index, updates, 1, reducer]
            assert_gradients(rng, K.scatter_along_axis, arguments, [0, 2], include_self=include_self, mode="drop")


@pytest.mark.parametrize("include_self", [True, False])
@pytest.mark.parametrize("reducer", SCATTERS)
def test_a_tangent_of_none_is_zero(backend, rng, reducer, include_self):
    target, updates, along_target, along_updates = (rng.standard_normal(n) for n in (4, 5, 4, 5))

    def pushed(*tangents):
        return K.jvp(K.scatter_reduce, tangents, target, [0, 2, 2, 0, 3], updates, reducer, include_self=include_self)[
            1
        ]

    assert_close(pushed(along_target, None), pushed(along_target, np.zeros(5)))
    assert_close(pushed(None, along_updates), pushed(np.zeros(4), along_updates))


def segment_gradient(data, index, reducer, cotangent, **options):
    return K.vjp(K.segment_reduce, data, index, len(cotangent), reducer, **options)[1](cotangent)[0]


def test_a_tie_sends_the_gradient_to_the_first(backend):
    assert segment_gradient([7.0, 7.0, 1.0], [0, 0, 0], "max", [-1.0]).tolist() == [-1, 0, 0]
    assert segment_gradient([1.0, np.nan, np.nan], [0, 0, 0], "min", [2.0]).tolist() == [0, 2, 0]
    for_target, for_updates = K.vjp(K.scatter_reduce, [7.0, 0.0], [0, 1, 1], [7.0, 3.0, 3.0], "max")[1]([1.0, 2.0])
    assert (for_target.tolist(), for_updates.tolist()) == ([1, 0], [0, 2, 0])


@pytest.mark.parametrize(
    ("terms", "want"),
    [
        ([2, 0, 3], [0, 6, 0]),
        ([0, 5, 0], [0, 0, 0]),
        ([2, np.inf, 3], [np.inf, 6, np.inf]),
        ([2.0**-600, 2.0**-600], [2.0**-600, 2.0**-600]),
        ([2.0**600, 2.0**600], [2.0**600, 2.0**600]),
        ([np.nan], [1]),
    ],
)
def test_products_are_right_where_division_is_not(backend, terms, want):
    data, index = np.array([np.nan, *terms, np.inf, np.inf]), [1, *[0] * len(terms), -1, 9]
    assert segment_gradient(data, index, "prod", [1.0, 4.0], mode="drop").tolist() == [4, *want, 0, 0]


@pytest.mark.parametrize("length", [1, 2, 3, 4, 5, 6, 9, 10, 33, 34])
def test_a_product_reaches_every_term_of_a_long_segment(backend, length):
    assert (
        segment_gradient(np.full(length, 2.0), [0] * length, "prod", [1.0]).tolist() == [2.0 ** (length - 1)] * length
    )


@pytest.mark.parametrize("dtype", FLOATS)
def test_logsumexp_at_the_extremes(backend, dtype):
    data = np.array([-np.inf, -np.inf, 60000, 60000, np.inf, 1, 3, -np.inf, np.nan], dtype)
    got = segment_gradient(data, [0, 0, 1, 1, 2, 2, 3, 3, 4], "logsumexp", np.ones(4, dtype), mode="drop")
    assert_same(got, np.array([0, 0, 0.5, 0.5, 1, 0, 1, 0, 0], dtype))


@pytest.mark.parametrize("dtype", FLOATS[:2])
def test_half_gradients_round_once(backend, dtype):
    index, one = np.zeros(4096, int), np.ones(1, dtype)
    assert_same(K.vjp(K.gather, one, index)[1](np.ones(4096, dtype))[0], np.full(1, 4096, dtype))
    assert_same(K.vjp(K.scatter_add, one, index, one)[1](one)[1], np.full(1, 4096, dtype))
    many = np.zeros(70_000, int)  # more than float16 can count
    got = segment_gradient(np.ones(70_000, dtype), many, "mean", np.full(1, 1024, dtype))
    assert_same(got, np.full(70_000, 1024 / 70_000).astype(dtype))


def test_gradients_have_their_operands_dtypes_and_own_their_memory(backend):
    cotangent = np.ones(3, np.float32)
    for_target, for_updates = K.vjp(K.scatter_add, np.zeros(3, np.float32), [0, 0], np.ones(2))[1](cotangent)
    assert (for_target.dtype, for_updates.dtype) == (np.float32, np.float64)
    assert not np.shares_memory(for_target, cotangent)
    _, pullback = K.vjp(K.segment_sum, np.ones(2, np.float16), [1, 1], 2, dtype="float64")
    assert_same(pullback([3.0, 5.0])[0], np.full(2, 5, np.float16))


def test_unpooling_counts_a_duplicate_once(backend):
    (values, indices), through_pool = K.vjp(K.max_pool_with_indices, [[[1.0, 9.0, 2.0]]], (2,), 1)
    _, through_unpool = K.vjp(K.max_unpool, values, indices, (1, 1, 3))
    assert through_pool(*through_unpool(1.0))[0].tolist() == [[[0, 1, 0]]]


@pytest.mark.parametrize(
    "call",
    [
        lambda: K.vjp(K.gather, [1, 2], [0]),
        lambda: K.vjp(K.gather, [1j], [0]),
        lambda: K.vjp(K.scatter_add, [1.0], [0], [1]),
        lambda: K.vjp(K.segment_reduce, [1.0], [0], 1, "argmax"),
        lambda: K.vjp(K.segment_reduce, [1.0], [0], 1, "argmax", fill_value=0),
        lambda: K.vjp(K.gather, [1.0], [0], out=np.zeros(1)),
    ],
)
def test_what_has_no_gradient_is_refused(call):
    with pytest.raises(TypeError, match=r"gradient|out="):
        call()


def test_wrt_picks_gradients_and_the_others_need_not_be_floating():
    target, index, updates = np.zeros(3), [2, 2], np.array([1, 5])
    for wrt in (0, [0], np.array([0])):
        gradient, other = K.vjp(K.scatter_add, target, index, updates, wrt=wrt)[1]([1.0, 2.0, 3.0])
        assert gradient.tolist() == [1, 2, 3] and other is None
    table, weights = K.vjp(K.embedding_bag, [[1], [7]], [[1, 0]], weights=[[1.0, 2.0]], wrt=[1])[1](2.0)
    assert table is None and weights.tolist() == [[14, 2]]
    assert K.vjp(K.sum, target, wrt=())[1](1) == (None,)
    with pytest.raises(TypeError, match="updates has dtype int64"):
        K.vjp(K.scatter_add, target, index, updates, wrt=1)
    with pytest.raises(ValueError, match=r"wrt has 2, but must list places .* \(target, updates\)"):
        K.vjp(K.scatter_add, target, index, updates, wrt=[2])
