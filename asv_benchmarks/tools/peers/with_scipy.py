"""SciPy's image filters, and scatters as sparse products."""

import math
from functools import reduce, singledispatch

import numpy as np
from scipy import ndimage, sparse

from asv_benchmarks.resampling import Deform, Distances, Resize
from asv_benchmarks.tools.peers import Entries, Entry
from asv_benchmarks.work import Array, Blur, Bordered, Filter, Job, Moving, SegmentSum, Work

MOST_READS = 5e7  # on larger images it takes seconds, where OpenCV takes milliseconds


@singledispatch
def entries(work: Work, job: Job) -> Entries:
    yield from ()


@entries.register
def moving(work: Moving, job: Job) -> Entries:
    (x,) = job.operands
    whole = slice(work.length // 2, len(x) - (work.length - 1) // 2)
    filter1d, scale = (
        (ndimage.maximum_filter1d, 1) if work.reducer == "max" else (ndimage.uniform_filter1d, work.length)
    )
    if work.reducer != "std":
        yield Entry("SciPy", lambda: filter1d(x, work.length, axis=0), lambda y: y[whole] * scale)


@entries.register
def image_filter(work: Filter, job: Job) -> Entries:
    (x,) = job.operands
    if work.gradient:
        return
    if work.reducer == "max":
        yield Entry("SciPy", lambda: ndimage.maximum_filter(x, work.window, mode="nearest"))
    else:
        area = math.prod(work.window)
        yield Entry("SciPy", lambda: ndimage.uniform_filter(x, work.window, mode="constant"), lambda y: y * area)


@entries.register
def bordered(work: Bordered, job: Job) -> Entries:
    (x,), mask = job.operands, work.mask
    if work.reducer != "mean" and (x.ndim > 2 or x.size * mask.size < MOST_READS):  # it truncates a mean twice
        rank_filter = ndimage.maximum_filter if work.reducer == "max" else ndimage.median_filter
        yield Entry("SciPy", lambda: rank_filter(x, footprint=mask, mode="nearest"))


@entries.register
def blur(work: Blur, job: Job) -> Entries:
    (x,), bell = job.operands, work.bell
    yield Entry(
        "SciPy", lambda: reduce(lambda y, axis: ndimage.correlate1d(y, bell, axis, mode="nearest"), range(x.ndim), x)
    )


@entries.register
def resize(work: Resize, job: Job) -> Entries:
    (x,), factors = job.operands, np.divide(work.new_sides, work.sides)
    if not work.colours:
        yield Entry("SciPy", lambda: ndimage.zoom(x, factors, order=work.order, mode="nearest", grid_mode=True))


@entries.register
def deform(work: Deform, job: Job) -> Entries:
    if not work.gradient:
        yield Entry("SciPy", lambda: ndimage.map_coordinates(*job.operands, order=work.order, mode="nearest"))


@entries.register
def distances(work: Distances, job: Job) -> Entries:
    if len(work.shape) > 2:
        yield Entry("SciPy", lambda: ndimage.distance_transform_edt(*job.operands))


class SparseScatter:
    """Adds row i of its argument to each of the rows `ids[i]` of a table of zeros."""

    def __init__(self, ids: Array, size: int, dtype: str) -> None:
        self.parts = np.ones(ids.size, dtype), ids.ravel(), np.arange(0, ids.size + 1, ids[0].size)
        self.shape = size, len(ids)

    def __call__(self, rows: Array) -> Array:
        sums: Array = sparse.csc_array(self.parts, self.shape) @ rows
        return sums


@entries.register
def segment_sum(work: SegmentSum, job: Job) -> Entries:
    data, ids = job.operands
    scatter = SparseScatter(ids, work.size, work.dtype)
    yield Entry("SciPy sparse", lambda: scatter(data))
