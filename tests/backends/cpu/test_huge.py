"""Arrays of more than 2**31 elements. Most are untouched zeros with a few marks, which take little memory."""

import numpy as np
import pytest

import adjoint_kernels as K

pytestmark = pytest.mark.heavy

SIDE = 46_400  # its square is just past 2**31
COUNT = SIDE**2
PLACES = np.array([5, 2**30 + 1, 2**31 - 1, 2**31 + 20 * SIDE + 999, COUNT - 1])
VALUES = np.arange(1, 6)


def marked(dtype, shape=COUNT):
    x = np.zeros(COUNT, dtype)
    x[PLACES] = VALUES
    return x.reshape(shape)


def assert_marked(array, places=PLACES, values=VALUES):
    """It is zeros but for `values` at the row-major `places`."""
    bits = array.reshape(-1).view(f"u{array.itemsize}")
    assert np.count_nonzero(bits) == len(places)
    assert array.reshape(-1)[places].tolist() == list(values)


def pooled(side):
    rows, columns = np.divmod(PLACES, SIDE)
    return rows // side * (SIDE // side) + columns // side


@pytest.mark.parametrize("window", [2, 100])
def test_a_sliding_maximum(cpu, window):
    result = K.reduce_window(marked("uint8"), "max", window, padding=[(window - 1, 0)])
    covered = {place: v for p, v in zip(PLACES, VALUES, strict=True) for place in range(p, min(p + window, COUNT))}
    assert_marked(result, list(covered), covered.values())


@pytest.mark.parametrize(("dtype", "side"), [("float32", 4), ("float32", 100), ("int8", 8)])
def test_window_sums(cpu, dtype, side):
    assert_marked(K.reduce_window(marked(dtype, (SIDE, SIDE)), "sum", (side, side), side), pooled(side))


def test_one_window_over_everything(cpu):
    assert K.reduce_window(marked("uint8"), "argmax", COUNT).tolist() == [COUNT - 1]
    assert K.reduce_window(marked("float32"), "mean", COUNT) == pytest.approx(15 / COUNT, rel=1e-6)


def test_a_transposed_window(cpu):
    result = K.reduce_window_transpose(np.array([1, 2], "float16"), COUNT, 3, COUNT - 3)
    assert_marked(result, [0, 1, 2, -3, -2, -1], [1, 1, 1, 2, 2, 2])


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_pool_indices(cpu, dtype):
    values, indices = K.max_pool_with_indices(marked(dtype, (1, 1, SIDE, SIDE)), 8)
    assert_marked(values, pooled(8))
    assert indices.reshape(-1)[pooled(8)].tolist() == PLACES.tolist()
    assert_marked(K.max_unpool(values.astype("uint8"), indices, (1, 1, SIDE, SIDE)))


@pytest.mark.parametrize("last", [False, True])
def test_many_small_planes(cpu, last):
    shape = (COUNT // 1024, *((4, 4, 64) if last else (64, 4, 4)))
    places = PLACES // 1024 * 64 + PLACES % 64 if last else PLACES // 16
    assert_marked(K.avg_pool(marked("float32", shape), 4, channels_last=last), places, VALUES / 16)


@pytest.mark.parametrize("width", [1, 64])
def test_a_huge_table(cpu, width):
    table, rows = marked("uint8", (-1, width)), PLACES // width
    picked = table[rows]
    assert np.array_equal(K.gather(table, rows), picked)
    assert np.array_equal(K.embedding_bag(table, rows[None]), [picked.sum(0)])
    assert_marked(K.segment_reduce(picked, rows, len(table), "max"))
    assert_marked(K.scatter_add(table, rows, picked, out=table), values=2 * VALUES)


def test_a_huge_index(cpu):
    index = marked("uint8")
    assert K.segment_sum(True, index, 6).tolist() == [COUNT - 5, 1, 1, 1, 1, 1]
    assert K.segment_reduce(index, index, 6, "argmax").tolist() == [0, *PLACES]
    assert K.embedding_bag(np.arange(6.0)[:, None], index, [0, 2**31]).tolist() == [[6], [9]]
    assert_marked(K.gather(np.arange(6, dtype="uint8"), index))
    with pytest.raises(IndexError, match=rf"index\[{COUNT - 1}\] is 5"):
        K.segment_sum(True, index, 5)


def test_huge_updates(cpu):
    totals = K.segment_sum(marked("float32", (-1, 1024)), np.arange(COUNT // 1024) % 3, 3)
    assert_marked(totals, PLACES // 1024 % 3 * 1024 + PLACES % 1024)


@pytest.mark.parametrize("few", [1, 30])
def test_huge_factors(cpu, few):
    matrix, ones = marked("float32", (-1, 64)), np.ones((1, 64), "float32")
    assert_marked(K.fully_connected(matrix, ones), PLACES // 64)
    square, ones = matrix.reshape(SIDE, SIDE), np.ones((few, SIDE), "float32")
    assert_marked(K.fully_connected(ones, square)[-1], PLACES // SIDE)


def test_a_huge_inner_size(cpu):
    line = marked("float32", (1, -1))
    assert K.fully_connected(line, line).tolist() == [[55]]


def test_a_huge_product(cpu):
    column = np.zeros((SIDE, 1), "float16")
    column[[0, -1], 0] = 2, 3
    assert_marked(K.fully_connected(column, column), [0, SIDE - 1, -SIDE, -1], [4, 6, 6, 9])


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_axis_sums(cpu, dtype):
    x = marked(dtype, (SIDE, SIDE))
    assert K.sum(x) == 15
    assert_marked(K.sum(x, 0), PLACES % SIDE)
    assert_marked(K.sum(x, 1), PLACES // SIDE)
    assert K.mean(np.broadcast_to(np.ones((), dtype), COUNT)) == 1


def test_a_huge_sum_of_pairs(cpu):
    assert_marked(K.sum(np.broadcast_to(marked("uint8"), (2, COUNT)), 0, dtype="uint8"), values=2 * VALUES)
