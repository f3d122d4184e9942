import dask.array as da
import numpy as np
import pytest
from support import assert_close

import adjoint_kernels as K


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "symmetric", "wrap"])
@pytest.mark.parametrize("order", [0, 1, 3])
def test_chunks_are_resized_as_the_whole_is(rng, order, mode):
    x = rng.standard_normal((150, 2, 9))
    for shape, corners in (((401, 4), False), ((37, 20), True)):
        options = {"order": order, "axis": (0, 2), "pad_mode": mode, "align_corners": corners}
        lazy = K.resize(da.from_array(x, ((1, 59, 0, 50, 40), 1, 5)), shape, **options)
        assert lazy.numblocks[0] > 2
        assert_close(lazy.compute(scheduler="sync"), K.resize(x, shape, **options), 100)


def test_a_block_reads_only_the_chunks_beneath_it():
    def chunk(block_id):
        assert block_id[0] < 2
        return np.ones(100)

    x = da.map_blocks(chunk, chunks=((100,) * 50,), meta=np.empty(0))
    assert_close(K.resize(x, 12_000, order=3).blocks[0].compute(scheduler="sync"), np.ones(240))


def test_ops_that_may_read_any_chunk_are_refused():
    with pytest.raises(TypeError, match="do not take Dask arrays"):
        K.warp(da.ones((4, 4)), np.eye(2, 3))
