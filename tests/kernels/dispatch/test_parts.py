"""An `out` that a kernel cannot write is filled part by part."""

import numpy as np
import pytest
from support import assert_same, peak_bytes

import adjoint_kernels as K

ROWS = np.arange(2000)[::-1]
CALLS = {
    "window": lambda x, **out: K.reduce_window(x, "sum", (5, 3), padding="same", pad_mode="wrap", **out),
    "positions": lambda x, **out: K.reduce_window(x, "argmax", (3, 3), (1, 1), **out),
    "pool": lambda x, **out: K.avg_pool(x[None, None], 2, 1, 1, **out),
    "correlate": lambda x, **out: K.correlate(x, np.ones((len(x), 3), "float32"), axis=1, **out),
    "gather": lambda x, **out: K.gather(x, ROWS, **out),
    "dense": lambda x, **out: K.fully_connected(x[:, :4], x[:1000, :4], **out),
}


@pytest.mark.parametrize("name", CALLS)
def test_no_temporary_has_the_size_of_out(rng, name):
    x = rng.integers(0, 9, (2000, 1000)).astype("float32")
    want = CALLS[name](x)
    for out in (np.empty_like(want, order="F"), np.empty((*want.shape, 2), want.dtype)[..., 0]):
        CALLS[name](x, out=out)
        assert_same(out, want)
        assert peak_bytes(lambda: CALLS[name](x, out=out))[1] < want.nbytes / 3  # noqa: B023


def test_a_bad_index_is_found_before_any_part_is_written():
    out = np.zeros((2001, 200), order="F")
    with pytest.raises(IndexError, match=r"index\[2000\] is 2000"):
        K.gather(np.ones((2000, 200)), np.arange(2001), out=out)
    assert not out.any()
