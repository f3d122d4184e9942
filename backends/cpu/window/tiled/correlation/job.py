"""A correlation on padded tiles: how they are cut, and where each weight's tap lies in one."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from adjoint_kernels.backends.cpu.planning import Target, ceil_div, dtype_member
from adjoint_kernels.backends.cpu.window.problem import FLOAT32_ADDITIONS
from adjoint_kernels.backends.cpu.window.steps import runs_in
from adjoint_kernels.backends.cpu.window.tiled.tiles import UNIT, Dim, Tiles, dims_of
from adjoint_kernels.lazy import cached_property
from adjoint_kernels.plugin import Array, Correlate, Layout, Plan, Shape, dtypes

BLOCK_ROWS = 4  # of outputs, which the kernel holds in registers
ROW_VECTORS = 8  # or so many vectors of one row, for a pass along it
LEAST_CHAIN = 1.5  # the mean length of such chains
STORE_CYCLES = 4  # to start and to store a vector of sums, where a tap takes one
_WEIGHTS = 3  # among a dim's strides


class Chain(NamedTuple):
    """This and the next three are the structs of pyx/window/tiled/kernels.hpp, which explains their fields."""

    offset: int
    length: int


class Filter(NamedTuple):
    operand: int
    row_dim: int
    dtype: int
    dims: list[int]
    chains: list[Chain]
    chain_step: int
    weights: list[int]


class Channels(NamedTuple):
    strides: list[int]
    outer: list[int]
    inner: int
    inner_stride: int


class Summing(NamedTuple):
    saturates: bool
    precise: bool
    skips_zeros: bool
    stepwise: bool
    mends_means: bool


def on_fault(plan: Callable[[], Plan]) -> Callable[[tuple[Array, ...]], bool]:
    """For a kernel that pads with zeros, and so refuses factors that are not finite: it runs that plan instead."""
    planned = functools.cache(plan)

    def run(arrays: tuple[Array, ...]) -> bool:
        planned().run(*arrays)
        return True

    return run


class Job:
    """For the gradient of the weights, `result` is still the correlation's, which that reads."""

    def __init__(
        self,
        correlation: Correlate,
        source: Layout,
        result: Layout,
        weights: tuple[Layout, ...],
        target: Target,
        is_gradient: bool = False,
    ) -> None:
        self.correlation, self.source, self.result, self.weights = correlation, source, result, weights
        self.target, self.is_gradient = target, is_gradient
        self.taps = [math.prod([correlation.axes[a].window for a in each.axes]) for each in correlation.weights]
        """Of each array of weights."""

    @cached_property
    def working(self) -> dtypes.DType:
        own = self.correlation
        if own.precise:
            return dtypes.FLOAT64
        operands = dtypes.promote(own.source, *(each.dtype for each in own.weights))
        if not (dtypes.is_float(operands) or dtypes.is_float(own.dtype)):
            return dtypes.INT64
        least = operands if self.is_gradient or not dtypes.is_float(own.dtype) else dtypes.FLOAT32
        is_narrow = dtypes.FLOAT64 not in (least, own.source, own.dtype) and sum(self.taps) <= FLOAT32_ADDITIONS
        return dtypes.FLOAT32 if is_narrow else dtypes.FLOAT64

    @property
    def lanes(self) -> int:
        return int(self.target.compiled("window").VECTOR_BYTES // self.working.itemsize)

    @property
    def has_spare_digits(self) -> bool:
        """Whether float64 sums are so much finer than the operand and the result that their rounding cannot show."""
        own = self.correlation
        is_narrow = own.source.itemsize <= dtypes.FLOAT32.itemsize
        return dtypes.working(own.dtype) == dtypes.FLOAT32 and is_narrow and not own.stepwise

    def weights_along(self, place: int) -> int:
        """The number of the array of weights that has taps along that axis."""
        return next(number for number, each in enumerate(self.correlation.weights) if place in each.axes)

    def strides(self, number: int) -> Shape:
        """Of that array of weights, along each axis of x."""
        layout, weights = self.weights[number], self.correlation.weights[number]
        strides = tuple([stride * (n > 1) for n, stride in zip(layout.shape, layout.strides, strict=True)])
        return weights.aligned(strides, len(self.correlation.axes), 0)

    @property
    def channel_strides(self) -> Shape:
        """Of the weights, along the axes that are untouched."""
        return tuple([step * axis.untouched for step, axis in zip(self.strides(0), self.correlation.axes, strict=True)])

    def _dims(self) -> list[Dim]:
        """Weights that differ along an untouched dim are the same for a whole plane, unless that dim is the last."""
        dims = dims_of(self.correlation.axes, self.source, self.result, weights=self.channel_strides)
        planes = max((dim for dim in dims if dim.axis.untouched), key=lambda dim: dim.axis.size, default=None)
        if planes and planes.axis.size >= self.lanes >= 2 * dims[-1].axis.outputs and not dims[-1].axis.untouched:
            dims.append(dims.pop(dims.index(planes)))  # short rows leave lanes empty, so each plane gets a lane
        inner = dims[-1:] if dims and dims[-1].strides[_WEIGHTS] else []
        outer = [dim for dim in dims if dim.strides[_WEIGHTS] and dim not in inner]
        shared = [dim for dim in dims if not dim.strides[_WEIGHTS]]
        units = [UNIT] * ((3 if shared and shared[-1].axis.untouched and not inner else 2) - len(shared))
        return [*outer, *units, *shared, *inner]

    def passes(self, tiles: Tiles) -> list[tuple[int, list[int]]]:
        """The number of each array of weights, with the dims that it has taps along, in the order of their passes.

        Going from the outermost leaves the fewest rows for the pass along them, whose loads are not aligned.
        """
        own = self.correlation
        found = enumerate([d for d in tiles.touched if tiles.dims[d].place in each.axes] for each in own.weights)
        return list(found) if own.precise and not self.has_spare_digits else sorted(found, key=lambda each: each[1])

    @cached_property
    def tiles(self) -> Tiles:
        tiles = Tiles(self._dims(), self.working, self.target)
        row, last_first = tiles.row_dim, self.passes(tiles)[::-1]
        tiles.units[row - 1] = BLOCK_ROWS
        if any(self._chains_along_rows(tiles, *each) for each in last_first):
            tiles.units[row] = ROW_VECTORS * tiles.lanes // tiles.pixel

        def cycles() -> float:
            """A pass also computes the halos of those after it."""
            total, counts, extents = tiles.loading(), list(tiles.tile), tiles.extents
            for number, dims in last_first:
                vectors = math.prod(counts[:row]) * ceil_div(math.prod(counts[row:]), tiles.lanes)
                total += vectors * (self.taps[number] + STORE_CYCLES)
                for d in dims:
                    counts[d] = extents[d]
            return total

        values = self.target.machine.tile_bytes // dtypes.FLOAT32.itemsize  # as many in any dtype
        tiles.cut(values * self.working.itemsize, cycles)
        return tiles

    def _chains_along_rows(self, tiles: Tiles, number: int, dims: list[int]) -> bool:
        """Whether a pass has taps along the rows alone, and enough that are a vector apart to repay that."""
        is_shared = not (self.is_gradient or self.correlation.stepwise or tiles.dims[-1].strides[_WEIGHTS])
        is_long = math.prod([dim.axis.outputs for dim in tiles.dims[tiles.row_dim :]]) >= 2 * ROW_VECTORS * tiles.lanes
        period = tiles.lanes // tiles.pixel if tiles.lanes % tiles.pixel == 0 else math.inf
        return is_shared and is_long and dims == [tiles.row_dim] and self.taps[number] >= LEAST_CHAIN * period

    def filters(self) -> list[Filter]:
        tiles, pitches, passes = self.tiles, self.tiles.pitches, self.passes(self.tiles)
        stepwise = self.correlation.stepwise  # then the taps keep their order, and otherwise they make long chains
        found: list[Filter] = []
        for number, dims in passes:
            is_last, strides = number == passes[-1][0], self.strides(number)
            row_dim = tiles.row_dim - 1 if is_last or not dims else min(dims[0], tiles.row_dim - 1)
            offsets: Array = np.zeros((), np.int64)
            weights = offsets
            for d in sorted(dims, key=lambda d: tiles.dims[d].place if stepwise else d == row_dim):
                entries = tiles.entries(d)
                order = np.arange(len(entries)) if stepwise else np.argsort(entries)
                offsets = np.add.outer(offsets, entries[order] * pitches[d])
                weights = np.add.outer(weights, order * strides[tiles.dims[d].place])
            offsets, weights, step = offsets.ravel(), weights.ravel(), pitches[row_dim]
            if self._chains_along_rows(tiles, number, dims):
                step, order = tiles.lanes, np.argsort(offsets % tiles.lanes, kind="stable")
                offsets, weights = offsets[order], weights[order]
            starts, lengths = runs_in(offsets, step)
            chains = list(map(Chain, starts.tolist(), lengths.tolist()))
            dtype = dtype_member(self.weights[number].dtype)
            found.append(Filter(number, row_dim, dtype, dims, chains, step, weights.tolist()))
        return found

    def channels(self) -> Channels:
        *others, last = self.tiles.dims
        strides: list[int] = []
        starts = np.zeros(1, np.int64)
        for dim in reversed(others):
            strides.insert(0, len(starts) if dim.strides[_WEIGHTS] else 0)
            if dim.strides[_WEIGHTS]:
                starts = np.add.outer(np.arange(dim.axis.size) * dim.strides[_WEIGHTS], starts).ravel()
        return Channels(
            strides, starts.tolist(), last.axis.size if last.strides[_WEIGHTS] else 1, last.strides[_WEIGHTS]
        )

    def plan(self) -> Plan:
        own, tiles = self.correlation, self.tiles
        tiling = tiles.tiling(own.border, own.source, own.dtype)
        summing = Summing(own.saturates, own.precise, own.skips_zeros, own.stepwise, not self.has_spare_digits)
        kernel = tiles.compiled.correlation(tiling, self.filters(), self.channels(), summing)
        passes = ", a pass for each axis" * (len(self.weights) > 1)
        return tiles.driven(kernel, f" in {tiles.working.type.__name__}{passes}")
