"""`Ranges` are checked once, cannot be changed, and can be pickled."""

import copy
import pickle

import jax
import numpy as np
import pytest
import torch
from support.range_loops import rows_of

import adjoint_kernels as K
from adjoint_kernels.ops.ranges import bounds


@pytest.mark.parametrize(
    ("starts", "ends", "error", "words"),
    [
        ([0, 2, 1], [3, 3, 3], ValueError, r"starts\[2\] is 1, after 2"),
        (np.uint8([0, 0]), np.uint8([3, 2]), ValueError, r"ends\[1\] is 2, after 3"),
        ([-1], [0], ValueError, "must not be negative"),
        ([0, 3], [1, 2], ValueError, r"starts\[1\] is 3, but must not be above its end"),
        ([0], np.uint64([2**63]), ValueError, "overflows"),
        ([0], [1, 2], ValueError, "both must be flat"),
        (0, 1, ValueError, "both must be flat"),
        ([0.0], [1], TypeError, "starts has dtype float64"),
    ],
)
def test_bad_bounds_are_refused(starts, ends, error, words):
    with pytest.raises(error, match=words):
        K.Ranges(starts, ends)


def test_nothing_changes_them():
    starts = np.array([0, 1], "int32")
    ranges = K.Ranges(starts, starts + 1)
    starts[:], ranges.starts[:], ranges.ends[:] = 9, 9, 9
    assert rows_of(ranges) == [[0], [1]] and copy.deepcopy(ranges) is ranges
    with pytest.raises(AttributeError, match="immutable"):
        ranges.starts = starts


@pytest.mark.parametrize(
    "ranges",
    [
        K.Ranges([], []),
        K.Ranges([0, 1], [1, 4]),
        K.rolling_ranges(2, by=[1, 0, 1]),
        K.rolling_ranges(2, times=[0, 1], closed="left"),
    ],
)
def test_a_pickle_gives_the_same_ranges(ranges):
    assert rows_of(pickle.loads(pickle.dumps(ranges))) == rows_of(ranges)


def test_bounds_beyond_32_bits_are_kept():
    assert pickle.loads(pickle.dumps(K.Ranges([1], [2**40]))).ends.tolist() == [2**40]


def test_a_damaged_or_later_pickle_is_refused():
    (state,) = K.Ranges([0], [2]).__reduce__()[1]
    for change, words in (({"version": 2}, "version 2"), ({"end": 1}, "damaged"), ({"arrays": None}, "damaged")):
        with pytest.raises(ValueError, match=words):
            bounds.restore(state | change)


@pytest.mark.parametrize("reducer", ["sum", "median"])
def test_the_kernels_stay_within_their_arrays_if_the_bounds_are_altered(cpu, rng, reducer):
    for part, value in ((0, -5), (0, 10**9), (1, 10**9), (1, -5), (2, 3000), (2, -1)):
        ranges = K.rolling_ranges(5, by=rng.integers(0, 3, 3000), closed="left")
        ranges._call_parts[part][rng.choice([0, 700, 2999])] = value
        with pytest.raises(ValueError, match="not as they were made"):
            K.reduce_ranges(np.ones(3000), reducer, ranges)


TWO_WAYS = K.rolling_ranges(2, by=[0, 1, 0, 1]), K.rolling_ranges(2, by=[1, 0, 0, 1])
SUMS = [1, 2, 5, 10], [1, 2, 6, 9]


def total(x, ranges):
    return K.reduce_ranges(x, "sum", ranges)


def test_a_compiled_function_follows_its_ranges():
    x, compiled = (
        torch.tensor([1.0, 2, 4, 8], requires_grad=True),
        torch.compile(total, backend="aot_eager", fullgraph=True),
    )
    for ranges, sums in zip(TWO_WAYS, SUMS, strict=True):
        assert compiled(x, ranges).tolist() == jax.jit(total)(x.detach().numpy(), ranges).tolist() == sums
    assert torch.autograd.grad(compiled(x, ranges).sum(), x)[0].tolist() == [2, 2, 1, 1]


def test_an_exported_program_holds_its_ranges(tmp_path):
    class Rolling(torch.nn.Module):
        def forward(self, x):
            return total(x, TWO_WAYS[0])

    x = torch.tensor([1.0, 2, 4, 8])
    torch.export.save(torch.export.export(Rolling(), (x,)), tmp_path / "rolling.pt2")
    assert torch.export.load(tmp_path / "rolling.pt2").module()(x).tolist() == SUMS[0]
