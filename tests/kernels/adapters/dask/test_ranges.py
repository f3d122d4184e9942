"""Ranges stay lazy, and a chunk of the result reads only what its ranges cover."""

import dask.array as da
import numpy as np
import pytest
from support import assert_close, sample
from support.range_loops import random_bounds

import adjoint_kernels as K


@pytest.mark.parametrize("reducer", ["nanmean", "argmax", "std", K.Quantile([0.2, 0.5])], ids=str)
def test_any_ranges_on_any_chunks(rng, reducer):
    x = sample(rng, (3, 50), "float64", special=True)
    by = rng.integers(0, 4, 50)
    some = [(K.Ranges(*random_bounds(rng, 50, count)), 7) for count in (0, 9, 50, 80)]
    for ranges, chunk in (*some, (K.rolling_ranges(9, by=np.sort(by)), 7), (K.rolling_ranges(9, by=by), 50)):
        lazy = K.reduce_ranges(da.from_array(x, (2, chunk)), reducer, ranges, axis=1)
        assert_close(lazy.compute(scheduler="sync"), K.reduce_ranges(x, reducer, ranges, axis=1), scale=30)


def test_a_block_reads_only_its_halo_and_keeps_the_chunks():
    read = []
    x = da.arange(100.0, chunks=10).map_blocks(lambda block: read.append(block[0]) or block, meta=np.empty(0))
    lazy = K.reduce_ranges(x, "mean", K.rolling_ranges(15, times=np.arange(100)))
    assert lazy.chunks == x.chunks and not read
    lazy.blocks[5].compute(scheduler="sync")
    assert sorted(read) == [30, 40, 50]


def test_interleaved_groups_need_one_chunk():
    with pytest.raises(ValueError, match=r"interleaved.*rechunk\(\{0: -1\}\)"):
        K.reduce_ranges(da.ones(4, chunks=2), "sum", K.rolling_ranges(2, by=[0, 1, 0, 1]))
