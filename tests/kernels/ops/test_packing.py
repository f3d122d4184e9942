import copy
import pickle

import numpy as np
import pytest
from support import FLOATS, LAYOUTS, TESTS, assert_close, assert_same, sample

import adjoint_kernels as K
from adjoint_kernels.ops import packing


@pytest.mark.parametrize("stored", FLOATS, ids=str)
@pytest.mark.parametrize(
    ("k", "n", "block"),
    [
        (37, 70, 16384),
        (1100, 70, None),
        (9000, 70, 16384),
        (300, 70, 100),
        (3, 4, None),
        (8, 5, None),
        (1500, 2, None),
        (16, 1, None),
        (200, 7, 400),
        (45, 5, None),
        (700, 11, None),
        (2500, 9, 8000),
        (900, 13, None),
    ],
)
def test_a_row_has_the_same_bits_in_any_batch(cpu, rng, stored, k, n, block):
    dtype = np.promote_types(stored, "float32")
    x, bias = sample(rng, (300 if k < 2000 else 16, k), dtype), sample(rng, n, dtype)
    weights = K.pack_weights(sample(rng, (n, k), dtype), dtype=stored)
    whole = K.fully_connected(x, weights, bias, k_block_bytes=block)
    for rows in (3, *(slice(1, 1 + count) for count in (*range(1, 15), 25, 50))):
        assert K.fully_connected(x[rows], weights, bias, k_block_bytes=block).tobytes() == whole[rows].tobytes()


@pytest.mark.parametrize("stored", ["float16", "bfloat16"])
@pytest.mark.parametrize("rows", [1, 6, 20])
def test_half_storage_keeps_float32_arithmetic(backend, rng, stored, rows):
    x, weights = sample(rng, (rows, 600)), sample(rng, (40, 600))
    packed = K.pack_weights(weights, dtype=stored)
    assert 2 * packed.nbytes == K.pack_weights(weights).nbytes
    assert_same(K.fully_connected(x, packed), K.fully_connected(x, K.pack_weights(packed, dtype="float32")))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("shape", [(0, 3), (3, 0), (16, 2), (35, 5)])
def test_values_survive_packing_and_pickling(rng, layout, shape):
    for dtype in FLOATS:
        weights = sample(rng, shape, dtype, special=True)
        packed = pickle.loads(pickle.dumps(K.pack_weights(LAYOUTS[layout](weights))))
        assert (packed.shape, packed.dtype) == (shape, dtype)
        assert_same(packed.unpack(), weights)


def test_it_is_an_immutable_copy():
    weights = np.ones((16, 1))
    packed = K.pack_weights(weights)
    weights[...] = packed.unpack()[...] = 7
    assert_same(K.fully_connected([1.0], packed), np.ones(16))
    assert copy.deepcopy(packed) is packed
    with pytest.raises(AttributeError, match="immutable"):
        packed.shape = (1, 16)


def test_a_warm_call_tells_weights_apart():
    for n in (3, 4):  # the same shape of panels
        for value in (1.0, 2.0):
            assert_same(K.fully_connected(np.ones(1), K.pack_weights(np.full((n, 1), value))), np.full(n, value))


def test_gradients_leave_out_the_weights(backend, rng):
    x, weights, bias, cotangent = (sample(rng, shape) for shape in ((2, 3, 5), (19, 5), 19, (2, 3, 19)))
    packed = K.pack_weights(weights)
    for_x, for_weights, for_bias = K.vjp(K.fully_connected, x, packed, bias)[1](cotangent)
    assert for_weights is None
    assert_close(for_x, cotangent @ weights, 10)
    assert_close(for_bias, cotangent.sum((0, 1)), 10)
    assert_close(K.jvp(K.fully_connected, (x, None, bias), x, packed, bias)[1], x @ weights.T + bias, 10)
    with pytest.raises(TypeError, match="weights is constant"):
        K.jvp(K.fully_connected, (None, weights), x, packed)


def test_the_first_version_of_the_pickle_still_opens(backend):
    packed = pickle.loads((TESTS / "data" / "packed_weights_v1.pickle").read_bytes())
    weights = np.arange(57).reshape(19, 3).astype("float16")
    assert_same(packed.unpack(), weights)
    assert_same(K.fully_connected(np.ones(3, "float32"), packed), weights.sum(1, "float32"))


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"version": 3}, "has version 3, but must have 1 to 2"),
        ({"version": 2}, "checksum does not match"),
        ({"data": b"\0" * 100}, "100 bytes of data, not 384"),
        ({"shape": (2, 2**60)}, "384 bytes of data"),
        ({"shape": (-2, 3)}, "must hold a shape"),
        ({"data": None}, "must hold a shape"),
        ({"dtype": "int64"}, "must be floating"),
    ],
)
def test_a_damaged_or_foreign_pickle_is_refused(changes, words):
    restore, (state,) = K.pack_weights(np.ones((2, 3))).__reduce__()
    del state["checksum"]
    with pytest.raises((ValueError, TypeError), match=words):
        restore({**state, "version": 1, **changes})


def test_any_flipped_bit_of_the_contents_is_noticed():
    restore, (state,) = K.pack_weights(np.ones((2, 3), "float16")).__reduce__()
    whole = int.from_bytes(state["data"])
    changes = [{"data": (whole ^ 1 << bit).to_bytes(96)} for bit in range(768)]
    for change in [*changes, {"shape": (3, 3)}, {"dtype": "bfloat16"}]:
        with pytest.raises(ValueError, match="checksum does not match"):
            restore(state | change)


def test_a_truncated_pickle_is_refused():
    with pytest.raises(pickle.UnpicklingError, match="truncated"):
        pickle.loads(pickle.dumps(K.pack_weights(np.ones((2, 3))))[:-50])


@pytest.mark.parametrize(
    ("weights", "dtype", "error", "words"),
    [
        ([1.0], None, ValueError, r"weights must have shape \(n, k\)"),
        ([[1]], None, TypeError, "weights has dtype int64"),
        ([[1.0]], "int8", TypeError, "dtype is int8"),
        ([[1e5]], "float16", ValueError, "too large for dtype float16"),
    ],
)
def test_bad_arguments(weights, dtype, error, words):
    with pytest.raises(error, match=words):
        K.pack_weights(weights, dtype=dtype)


def test_the_gradient_packs_the_transpose_once_and_frees_it(rng):
    weights, x = rng.standard_normal((37, 21)), rng.standard_normal((5, 21))
    before, packed = len(packing._derived), K.pack_weights(weights)
    for _ in range(3):
        result, pullback = K.vjp(K.fully_connected, x, packed)
        np.testing.assert_allclose(pullback(result)[0], result @ weights)
    assert len(packing._derived) == before + 2  # the panels, and those of their transpose
    del packed, pullback
    assert len(packing._derived) <= before
