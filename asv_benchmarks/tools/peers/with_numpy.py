"""NumPy, and the BLAS that it ships."""

from functools import singledispatch

import numpy as np

from asv_benchmarks.tools.peers import Entries, Entry
from asv_benchmarks.work import Array, AxisSum, Gather, Job, Linear, ScatterPoints, SegmentSum, Summary, Work


@singledispatch
def entries(work: Work, job: Job) -> Entries:
    yield from ()


@entries.register
def segment_sum(work: SegmentSum, job: Job) -> Entries:
    data, ids = job.operands

    def add_at() -> Array:
        sums = np.zeros(work.size, data.dtype)
        np.add.at(sums, ids, data)
        return sums

    if data.ndim == 1:  # add.at has a fast loop only for single numbers
        yield Entry("NumPy add.at", add_at)
        yield Entry("NumPy bincount", lambda: np.bincount(ids, data, work.size))


@entries.register
def scatter_points(work: ScatterPoints, job: Job) -> Entries:
    target, updates, *coordinates = job.operands

    def add_at_flat() -> Array:
        grid = target.copy()
        np.add.at(grid.reshape(-1), np.ravel_multi_index(coordinates, work.grid), updates)
        return grid

    yield Entry("NumPy add.at, flat index", add_at_flat)


@entries.register
def gather(work: Gather, job: Job) -> Entries:
    table, ids = job.operands
    yield Entry("NumPy", lambda: table.take(ids, axis=0))


@entries.register
def linear(work: Linear, job: Job) -> Entries:
    x, weights, bias = job.operands
    columns = weights.T

    def forward() -> Array:
        y: Array = x @ columns
        y += bias
        return y

    if work.gradient:
        dy = job.cotangent
        yield Entry("NumPy", lambda: (forward(), dy @ weights, dy.T @ x, dy.sum(axis=0)))
    else:
        yield Entry("NumPy", forward)


@entries.register
def axis_sum(work: AxisSum, job: Job) -> Entries:
    (x,) = job.operands
    method = getattr(x, work.reducer)
    yield Entry("NumPy", lambda: method(work.axes))
    if work.axes == tuple(range(x.ndim - 1)):
        rows = x.reshape(-1, x.shape[-1])
        factors = np.full(len(rows), 1 / len(rows) if work.reducer == "mean" else 1, x.dtype)
        yield Entry("NumPy matmul", lambda: factors @ rows)


@entries.register
def summary(work: Summary, job: Job) -> Entries:
    yield Entry("NumPy", lambda: getattr(np, work.reducer)(job.operands[0], 0))
