"""Lookups by ranges, and extremes of sorted runs, against plain loops at sizes that reach each kernel."""

import numpy as np
import pytest

import adjoint_kernels as K
from adjoint_kernels.ops.indexing.slots import read_slots, reduce_slots

# The shape of the terms, the axis, and the number of ranges.
FORMS = [
    ((5,), 0, 9),
    ((70_000,), 0, 30),
    ((9000,), 0, 700),
    ((3000,), 0, 200_000),
    ((2500, 3), 0, 40),
    ((1500, 21), 0, 7),
    ((1300, 70), 0, 50),
    ((3, 1500), 1, 60),
    ((40, 9), 1, 4),
    ((3, 600, 70), 1, 500),
    ((50, 3, 5), 0, 8),
]


def drawn_bounds(rng, length, size):
    """Some positions lie before the first range, and the last may end beyond the axis."""
    return np.sort(rng.integers(1, length + 2, size + 1))


@pytest.mark.parametrize("form", FORMS, ids=str)
@pytest.mark.parametrize("dtype", ["float32", "float64", "int64"])
def test_reductions_of_ranges(backend, rng, form, dtype):
    shape, dim, size = form
    src, bounds = rng.integers(-40, 40, shape).astype(dtype), drawn_bounds(rng, shape[dim], size)
    if dtype != "int64":
        src[rng.random(shape) < 0.001] = np.nan
        src[: shape[0] // 5] = -np.inf
    lines, ends = np.moveaxis(src, dim, 0), bounds.clip(None, shape[dim])
    sums, largest, places = (np.full((size, *lines.shape[1:]), fill) for fill in (0.0, 0.0, -1))
    for slot in np.flatnonzero(np.diff(ends)):
        own = lines[ends[slot] : ends[slot + 1]]
        sums[slot], largest[slot], places[slot] = own.sum(0), own.max(0), own.argmax(0) + ends[slot]
    index = np.searchsorted(bounds, np.arange(shape[dim]), "right") - 1
    for terms in (src, np.asfortranarray(src), np.repeat(src, 2, -1)[..., ::2]):
        for given in ((terms, bounds, dim, size, "ranges"), (terms, index, dim, size, "drop")):
            found = reduce_slots(*given, "sum"), *reduce_slots(*given, "max", returns="both")
            for got, want in zip(found, (sums, largest, places), strict=True):
                np.testing.assert_array_equal(np.moveaxis(got, dim, 0), want)


@pytest.mark.parametrize("form", [*FORMS, ((200_000,), 0, 300)], ids=str)
def test_reads_of_ranges(backend, rng, form):
    shape, dim, size = form
    table, bounds = rng.random((*shape[:dim], size, *shape[dim + 1 :])), drawn_bounds(rng, shape[dim], size)
    want = K.gather(table, np.searchsorted(bounds, np.arange(shape[dim]), "right") - 1, axis=dim, mode="drop")
    for src, indptr, out in [
        (table, bounds, None),
        (np.asfortranarray(table), bounds.astype(np.int32), None),
        (table.astype(">f8"), np.repeat(bounds, 2)[::2], None),
        (table, bounds, np.repeat(np.ones(shape), 2, -1)[..., ::2]),
    ]:
        np.testing.assert_array_equal(read_slots(src, indptr, dim, shape[dim], "ranges", out=out), want)


@pytest.mark.parametrize(("bounds", "message"), [([0, 2, 1], r"indptr\[2\] is 1"), ([-1, 0, 2], r"indptr\[0\] is -1")])
def test_bad_bounds_are_named_before_anything_is_written(backend, bounds, message):
    out = np.ones(2)
    with pytest.raises(IndexError, match=message):
        reduce_slots(np.zeros(3), np.array(bounds), 0, 2, "ranges", "sum", out=out)
    assert out.all()
