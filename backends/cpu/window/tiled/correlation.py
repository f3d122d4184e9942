"""Plans correlations, and their gradients for the weights."""

import itertools
import math
import operator
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from adjoint_kernels.backends.cpu.copies import via_dense_copy
from adjoint_kernels.backends.cpu.planning import Kernel, Target, ceil_div, dtype_member
from adjoint_kernels.backends.cpu.window import splits
from adjoint_kernels.backends.cpu.window.problem import FLOAT32_ADDITIONS
from adjoint_kernels.backends.cpu.window.tiled.tiles import UNIT, Segment, TileDim, Tiles, dims_of
from adjoint_kernels.plugin import Array, Correlate, Layout, Plan, Shape, Sliding, Task, WindowDots, dtypes

MOST_PHASES = 16
_WEIGHTS = 3  # among a dim's strides


class Chain(NamedTuple):
    """This and the next two are the structs of pyx/window/tiled/kernels.hpp, which explains their fields."""

    offset: int
    length: int


class Filter(NamedTuple):
    operand: int
    row_dim: int
    dtype: int
    dims: list[int]
    chains: list[Chain]
    weights: list[int]


class Channels(NamedTuple):
    strides: list[int]
    outer: list[int]
    inner: int
    inner_stride: int


class Job(NamedTuple):
    correlation: Correlate
    source: Layout
    result: Layout
    """Of the correlation, which its gradient reads."""
    weights: tuple[Layout, ...]
    is_gradient: bool
    target: Target

    @property
    def working(self) -> dtypes.DType:
        own = self.correlation
        operands = dtypes.promote(own.source, *(each.dtype for each in own.weights))
        if not (dtypes.is_float(operands) or dtypes.is_float(own.dtype)):
            return dtypes.INT64
        least = operands if self.is_gradient or not dtypes.is_float(own.dtype) else dtypes.FLOAT32
        is_narrow = dtypes.FLOAT64 not in (least, own.source, own.dtype) and sum(self.taps) <= FLOAT32_ADDITIONS
        return dtypes.FLOAT32 if is_narrow else dtypes.FLOAT64

    @property
    def taps(self) -> list[int]:
        """Of each array of weights."""
        return [math.prod([self.correlation.axes[a].window for a in each.axes]) for each in self.correlation.weights]

    def strides(self, number: int) -> Shape:
        """Of that array of weights, along each axis of x."""
        layout, weights = self.weights[number], self.correlation.weights[number]
        strides = tuple([stride * (n > 1) for n, stride in zip(layout.shape, layout.strides, strict=True)])
        return weights.aligned(strides, len(self.correlation.axes), 0)

    def tiles(self) -> Tiles:
        """Weights that differ along an untouched dim are the same for a whole plane, unless that dim is the last."""
        axes = self.correlation.axes
        channels = tuple([stride * axis.untouched for stride, axis in zip(self.strides(0), axes, strict=True)])
        dims = dims_of(axes, self.source, self.result, weights=channels)
        lanes = self.target.compiled("window").VECTOR_BYTES // self.working.itemsize
        planes = max((dim for dim in dims if dim.axis.untouched), key=lambda dim: dim.axis.size, default=None)
        if planes and planes.axis.size >= lanes >= 2 * dims[-1].axis.outputs and not dims[-1].axis.untouched:
            dims.append(dims.pop(dims.index(planes)))  # short rows leave lanes empty, so each plane gets a lane
        inner = dims[-1:] if dims and dims[-1].strides[_WEIGHTS] else []
        outer = [dim for dim in dims if dim.strides[_WEIGHTS] and dim not in inner]
        shared = [dim for dim in dims if not dim.strides[_WEIGHTS]]
        units = [UNIT] * ((3 if shared and shared[-1].axis.untouched and not inner else 2) - len(shared))
        tiles = Tiles([*outer, *units, *shared, *inner], self.working, self.target)
        rows, taps = tiles.row_dim - 1, sum(self.taps)
        tiles.units[rows] = 4

        def cycles() -> float:
            vectors = ceil_div(math.prod(tiles.tile[rows + 1 :]), tiles.lanes) * math.prod(tiles.tile[: rows + 1])
            return tiles.loading() * len(self.weights) + vectors * (taps + 4)

        tiles.cut(self.target.machine.tile_bytes, cycles)
        return tiles

    def filters(self, tiles: Tiles) -> list[Filter]:
        """One for each array of weights, outermost first."""
        pitches = tiles.pitches
        found: list[Filter] = []
        own_dims = [[d for d in tiles.touched if tiles.dims[d].place in each.axes] for each in self.correlation.weights]
        for number, dims in sorted(enumerate(own_dims), key=lambda each: each[1]):
            is_last, strides = len(found) == len(own_dims) - 1, self.strides(number)
            row_dim = tiles.row_dim - 1 if is_last or not dims else min(dims[0], tiles.row_dim - 1)
            offsets: Array = np.zeros((), np.int64)
            weights = offsets
            for d in sorted(dims, key=lambda d: d == row_dim):
                entries = tiles.entries(d)
                offsets = np.add.outer(offsets, np.sort(entries) * pitches[d])
                weights = np.add.outer(weights, np.argsort(entries) * strides[tiles.dims[d].place])
            offsets = offsets.ravel()
            firsts = np.flatnonzero(np.diff(offsets, prepend=offsets[0]) != pitches[row_dim])
            chains = list(map(Chain, offsets[firsts].tolist(), np.diff(firsts, append=len(offsets)).tolist()))
            dtype = dtype_member(self.weights[number].dtype)
            found.append(Filter(number, row_dim, dtype, dims, chains, weights.ravel().tolist()))
        return found


def _channels(tiles: Tiles) -> Channels:
    *others, last = tiles.dims
    strides: list[int] = []
    starts = np.zeros(1, np.int64)
    for dim in reversed(others):
        strides.insert(0, len(starts) if dim.strides[_WEIGHTS] else 0)
        if dim.strides[_WEIGHTS]:
            starts = np.add.outer(np.arange(dim.axis.size) * dim.strides[_WEIGHTS], starts).ravel()
    return Channels(strides, starts.tolist(), last.axis.size if last.strides[_WEIGHTS] else 1, last.strides[_WEIGHTS])


def _plan_correlation(job: Job) -> Plan:
    own, tiles = job.correlation, job.tiles()
    tiling = tiles.tiling(own.border, own.source, own.dtype)
    kernel = tiles.compiled.correlation(tiling, job.filters(tiles), _channels(tiles), own.saturates)
    return tiles.driven(
        kernel, f" in {tiles.working.type.__name__}" + ", a pass for each axis" * (len(job.weights) > 1)
    )


def _of_outputs(dim: TileDim) -> TileDim:
    """For loading the same tiles of an array that is laid out as the result is."""
    return TileDim(
        size=dim.outputs,
        outputs=dim.outputs,
        stride=1,
        low=0,
        base_dilation=1,
        source_stride=dim.result_stride,
        result_stride=0,
        position_stride=0,
        order_stride=0,
        tile=dim.tile,
        segments=[Segment(0, dim.tile)],
    )


def _plan_dots(job: Job) -> Plan:
    own = job.correlation
    if job.result.size == 0:
        return Plan("", lambda x, y, result: result.fill(0))
    tiles, machine = job.tiles(), job.target.machine
    tiling = tiles.tiling(own.border, own.source, tiles.working)
    totals = 8 * job.weights[0].size  # each task has its own
    tasks = max(min(tiling.tasks, 2 * machine.least_tasks, int(max(tiles.work / 10, machine.tile_bytes)) // totals), 1)
    seeds = tiles.tiling(None, own.dtype, tiles.working)._replace(
        dims=list(map(_of_outputs, tiling.dims)),
        row_pitch=tiles.tile[tiles.row_dim] * tiles.pixel,
        prefetches=False,
        tasks=tasks,
    )
    (only,) = job.filters(tiles)
    kernel = tiles.compiled.window_dots(tiling._replace(tasks=tasks), seeds, only, _channels(tiles))
    return tiles.driven(kernel, f" in {tiles.working.type.__name__}")


def _phases(axis: Sliding) -> list[tuple[Sliding, slice, slice]]:
    """The windows among holes as a few sets without any: each one's axis, its outputs and its taps."""
    base, found = axis.base_dilation, []
    period, tap_period = (base // math.gcd(base, step) for step in (axis.stride, axis.dilation))
    for first in range(min(period, axis.outputs)):
        start, outputs = first * axis.stride - axis.low, len(range(first, axis.outputs, period))
        taps = range(min(tap_period, axis.window))
        if (tap := next((tap for tap in taps if (start + tap * axis.dilation) % base == 0), None)) is None:
            return []
        window, low = len(range(tap, axis.window, tap_period)), -(start + tap * axis.dilation) // base
        steps = period * axis.stride // base, low, 1, tap_period * axis.dilation // base if window > 1 else 1
        found.append(
            (Sliding(axis.size, outputs, window, *steps), slice(first, None, period), slice(tap, None, tap_period))
        )
    return found


def _splits_into_phases(job: Job) -> bool:
    bases = [axis.base_dilation for axis in job.correlation.axes]
    return not job.is_gradient and 1 < math.prod(bases) <= MOST_PHASES and all(map(_phases, job.correlation.axes))


def _sliced(layout: Layout, box: Sequence[slice]) -> Layout:
    parts = [range(n)[part] for n, part in zip(layout.shape, box, strict=True)]
    strides = tuple([stride * part.step for stride, part in zip(layout.strides, parts, strict=True)])
    return Layout(tuple(map(len, parts)), layout.dtype, strides)


def _plan_phases(job: Job) -> Plan:
    """As the gradient of a strided correlation has. Its holes would take most of the multiplications."""
    own, parts = job.correlation, []
    for phases in itertools.product(*map(_phases, own.axes)):
        axes, outputs, taps = zip(*phases, strict=True)
        boxes = [tuple(taps[axis] for axis in each.axes) for each in own.weights]
        weights = tuple(map(_sliced, job.weights, boxes))
        described = tuple(each._replace(shape=part.shape) for each, part in zip(own.weights, weights, strict=True))
        correlation = own._replace(axes=axes, weights=described)
        part = job._replace(correlation=correlation, result=_sliced(job.result, outputs), weights=weights)
        parts.append((_plan_correlation(part), [(...,), *boxes, outputs]))

    def run(*arrays: Array) -> None:
        for part, boxes in parts:
            part.run(*map(operator.getitem, arrays, boxes))

    return Plan(parts[0][0].algorithm, run)


def _is_separable(job: Job) -> bool:
    """A constant border would have to be filtered by the first pass too."""
    border = job.correlation.border
    return len(job.weights) > 1 and job.source.size > 0 and not (border and border.value)


def _plan_in_turn(job: Job) -> Plan:
    task = Task(job.correlation, (job.source, *job.weights), (job.result,))
    return splits.plan_in_turn(task, job.correlation, job.target, plan)


def plan(task: Task, target: Target) -> Plan:
    primitive, (source, *others) = task.primitive, task.operands
    if isinstance(primitive, WindowDots):
        if source.is_dense(source.order) and 0 not in others[0].strides and not others[0].is_dense(source.order):
            return via_dense_copy(task, 1, target, plan, source.order)  # tiles follow it, and must suit both
        return target.choose(KERNELS, Job(primitive.of, source, others[0], task.results, True, target))
    assert isinstance(primitive, Correlate)
    return target.choose(KERNELS, Job(primitive, source, task.results[0], tuple(others), False, target))


KERNELS: tuple[Kernel[Job], ...] = (
    Kernel("a dot product for each tap", _plan_dots, accepts=lambda job: job.is_gradient),
    Kernel(
        "a correlation along one axis, then the others",
        _plan_in_turn,
        accepts=_is_separable,
        suits=lambda job: splits.dwarfs_its_arrays(job.correlation.axes, job.target),
    ),
    Kernel(
        "a correlation for each phase of the holes",
        _plan_phases,
        accepts=_splits_into_phases,
        suits=lambda job: job.result.size * sum(job.taps) > job.target.machine.task_bytes,
    ),
    Kernel("weighted taps in register blocks", _plan_correlation, accepts=lambda job: not job.is_gradient),
)
