"""Cuts a window task into padded tiles, and says where each tap lies within one."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from adjoint_kernels.backends.cpu.planning import Target, ceil_div, dtype_member, round_up
from adjoint_kernels.backends.cpu.window.problem import position_stride
from adjoint_kernels.backends.cpu.window.tiled.records import Segment, TileDim, Tiling
from adjoint_kernels.plugin import Array, Border, Layout, Loop, Plan, Shape, Sliding, dtypes, merged_axes
from adjoint_kernels.pyx import runtime

ROW_BYTES = 512  # starting a row of a tile takes as long as loading this much
PIXEL_BYTES = 192  # a last dim that is no longer is better loaded as part of the rows
SHORT_ROW, LONG_ROW = 4, 16  # values: rows of the first length are slower than strided ones of the second
BYTES_PER_CYCLE = 5  # to count arithmetic as work
_LOADED_PER_CYCLE = 16  # bytes
_ALIGNED_ROW = 3  # vectors; a shorter row would waste too much on starting with a whole one
_SET_STRIDE = 16  # vectors; rows that lie a multiple of this apart fall into few of the cache's sets
_MOST_ENTRIES = 2**56  # more would overflow a count of bytes
# How much more work halving a tile may make: if its scratch is too large; if it is the only one, so that one core works
# alone; if it outgrows the cache, or a large job has too few; and otherwise.
_FOR_SCRATCH, _FOR_SECOND_CORE, _FOR_CACHE, _FOR_BALANCE = 1.7, 1.3, 1.17, 1.05
_TAP_BYTES = 8  # in a kernel's list of them
_POSITIONS = 2  # among a dim's strides


class Dim(NamedTuple):
    """An axis of x, or several untouched ones. Its strides are in the source, the result, positions and weights."""

    place: int
    axis: Sliding
    strides: Shape
    strands: int = 1
    """If above 1, `axis` has only the first of so many sets of outputs, which alternate."""
    all_outputs: int = 0
    """Of all those sets."""

    @property
    def loop(self) -> Loop:
        return Loop(self.axis.size, self.strides)

    @property
    def phases(self) -> int:
        """Taps in different phases of the stride have entries of their own."""
        return min(self.axis.window, self.axis.stride // math.gcd(self.axis.stride, self.axis.dilation))

    @property
    def gap(self) -> int:
        """The strides from one tap of a phase to the next."""
        return self.axis.dilation // math.gcd(self.axis.stride, self.axis.dilation)

    @property
    def is_adjacent(self) -> bool:
        """Whether neighbouring taps have neighbouring entries."""
        return self.phases == self.gap == 1

    @property
    def renewed(self) -> float:
        """The share of its taps that a window does not have in common with its neighbour."""
        return self.phases / self.axis.window if self.gap == 1 else 1

    def in_strands(self) -> "Dim":
        """Outputs that are a gap apart share most of their taps, as neighbours do without dilation."""
        axis, strands, (source, result, *others) = self.axis, self.gap, self.strides
        first = axis._replace(outputs=ceil_div(axis.outputs, strands), stride=axis.stride * strands)
        return Dim(self.place, first, (source, result * strands, *others), strands, axis.outputs)


UNIT = Dim(-1, Sliding(1, 1), (0, 0, 0, 0))


def _joined(outer: Dim, inner: Dim, size: int) -> Dim | None:
    return inner._replace(axis=Sliding(size, size)) if outer.axis.untouched and inner.axis.untouched else None


def dims_of(axes: Sequence[Any], source: Layout, result: Layout, indexed: Shape = (), weights: Shape = ()) -> list[Dim]:
    """In the result's memory order. `weights` has their strides along the untouched axes."""
    dims, sizes = [], {place: axes[place].size for place in indexed}
    for place in result.order:
        own = position_stride(place, sizes), weights[place] if weights else 0
        if not (axes[place].untouched and axes[place].size == 1):
            dims.append(Dim(place, axes[place], (source.strides[place], result.strides[place], *own)))
    dims = merged_axes(dims, _joined)
    # Rows run along the last dim, which takes a vector and the start of a row however short it is.
    long = [number for number, dim in enumerate(dims) if dim.axis.outputs >= LONG_ROW]
    later = dims[long[-1] + 1 :] if long else []
    if math.prod([dim.axis.size for dim in later]) <= SHORT_ROW and not all(dim.axis.untouched for dim in later):
        return later + dims[: -len(later)]
    return dims


def aligned_pitch(values: int, lanes: int) -> int:
    """Rows start on whole vectors, but not so that a column falls into few of the cache's sets."""
    vectors = ceil_div(values, lanes)
    return (vectors + (vectors % _SET_STRIDE == 0)) * lanes


class Tiles:
    """`tile` has the outputs along each dim, and `extents` the entries."""

    def __init__(self, dims: list[Dim], working: dtypes.DType, target: Target, aligns: bool = True) -> None:
        self.aligns = aligns
        self.working, self.target, self.compiled = working, target, target.compiled("window")
        self.lanes: int = self.compiled.VECTOR_BYTES // working.itemsize
        last = dims[-1].axis if dims else UNIT.axis
        self.has_pixels = len(dims) > 1 and last.untouched and last.size * working.itemsize <= PIXEL_BYTES
        self.dims = [UNIT] * (2 + self.has_pixels - len(dims)) + dims
        self.row_dim = len(self.dims) - 1 - self.has_pixels
        self.pixel = last.size if self.has_pixels else 1
        self.touched = [d for d, dim in enumerate(self.dims) if not dim.axis.untouched]
        self.tile = [dim.axis.outputs for dim in self.dims]
        self.outputs = math.prod(self.tile)
        self._layouts = [(dim.phases, dim.axis.window - dim.phases, dim.gap) for dim in self.dims]
        self.units = [1] * len(self.dims)
        """What each size of a tile should be a multiple of."""
        self.units[self.row_dim] = self.lanes // math.gcd(self.lanes, self.pixel)

    @property
    def extents(self) -> list[int]:
        pairs = zip(self._layouts, self.tile, strict=True)
        return [phases * tile + others * min(gap, tile) for (phases, others, gap), tile in pairs]

    @property
    def pitches(self) -> list[int]:
        extents, row = self.extents, self.row_dim
        pitch = extents[row] * self.pixel
        if self.aligns and pitch >= _ALIGNED_ROW * self.lanes:
            pitch = aligned_pitch(pitch, self.lanes)
        return [math.prod(extents[d + 1 : row]) * pitch for d in range(row)] + [self.pixel, 1][: len(extents) - row]

    @property
    def size(self) -> int:
        return self.extents[0] * self.pitches[0]

    @property
    def count(self) -> int:
        return math.prod(
            [dim.strands * ceil_div(dim.axis.outputs, tile) for dim, tile in zip(self.dims, self.tile, strict=True)]
        )

    def loading(self) -> float:
        """The cycles that it takes to load a tile."""
        extents = self.extents
        row_bytes = extents[self.row_dim] * self.pixel * self.working.itemsize
        return math.prod(extents[: self.row_dim]) * (row_bytes + ROW_BYTES) / _LOADED_PER_CYCLE

    def cut(self, most_bytes: int, cycles: Callable[[], float]) -> None:
        """Halve whichever dim adds the least to the work, while tiles are too large or too few and that is little."""
        machine, item = self.target.machine, self.working.itemsize
        count = self.count
        work = count * cycles() * BYTES_PER_CYCLE
        while True:
            size = math.prod(self.extents) * item
            is_few = count < min(machine.tasks(work), 2 * machine.least_tasks)
            if size <= most_bytes and not is_few:
                break
            options = []
            for d, own in enumerate(self.tile[: self.row_dim + 1]):
                outputs = self.dims[d].axis.outputs
                half = ceil_div(outputs, 2 * ceil_div(outputs, own))
                self.tile[d] = round_up(half, self.units[d]) if own > self.units[d] else half
                if self.tile[d] < own:
                    options.append((self.count * cycles() * BYTES_PER_CYCLE, d, self.tile[d]))
                self.tile[d] = own
            if not options:
                break
            more, d, half = min(options)
            is_large = work >= machine.large_bytes and count < machine.least_tasks
            if size > machine.scratch_bytes:
                limit = _FOR_SCRATCH
            elif count == 1:
                limit = _FOR_SECOND_CORE
            else:
                limit = _FOR_CACHE if size > most_bytes or is_large else _FOR_BALANCE
            if more > limit * work:
                break
            self.tile[d], work = half, more
            count = self.count
        self.work = work

    def entries(self, d: int) -> Array:
        """The entry of each tap along a dim, for the first output."""
        dim, tile = self.dims[d], self.tile[d]
        if dim.axis.window > _MOST_ENTRIES:
            raise MemoryError(f"cannot allocate a tile for a window of {dim.axis.window} taps")
        step, (rounds, phase) = min(dim.gap, tile), np.divmod(np.arange(dim.axis.window), dim.phases)
        whole, longer = divmod(dim.axis.window, dim.phases)
        return phase * (tile + (whole - 1) * step) + (np.minimum(phase, longer) + rounds) * step

    def step(self, d: int) -> int:
        """The offset from a tap to its neighbour in the same phase."""
        return min(self.dims[d].gap, self.tile[d]) * self.pitches[d]

    def sums_by_tap(self, per_dim: Callable[[int], Array], mask: Array | None = None) -> Array:
        """For each tap, in the order of the dims, the sum of its values along each touched dim."""
        total = np.zeros((), np.int64)
        for d in self.touched:
            total = np.add.outer(total, per_dim(d))
        if mask is None:
            return total.ravel()
        places = [self.dims[d].place for d in self.touched]
        return total[np.moveaxis(mask, places, range(len(places))).reshape(total.shape)]

    def taps(self, mask: Array | None = None) -> Array:
        pitches = self.pitches
        return self.sums_by_tap(lambda d: self.entries(d) * pitches[d], mask)

    def _segments(self, d: int) -> list[Segment]:
        dim, tile = self.dims[d], self.tile[d]
        by_phase = [range(phase, dim.axis.window, dim.phases) for phase in range(dim.phases)]
        if dim.gap > tile:
            return [Segment(tap * dim.axis.dilation, tile) for taps in by_phase for tap in taps]
        return [Segment(taps[0] * dim.axis.dilation, tile + (len(taps) - 1) * dim.gap) for taps in by_phase]

    def _tile_dim(self, d: int, extents: list[int]) -> TileDim:
        place, axis, (source_stride, result_stride, of_positions, _), strands, all_outputs = self.dims[d]
        return TileDim(
            size=axis.size,
            outputs=all_outputs or axis.outputs,
            stride=axis.stride,
            low=axis.low,
            base_dilation=axis.base_dilation,
            source_stride=source_stride,
            result_stride=result_stride,
            position_stride=of_positions,
            order_stride=math.prod([n for other, n in zip(self.dims, extents, strict=True) if other.place > place]),
            tile=self.tile[d],
            segments=self._segments(d),
            strands=strands,
        )

    def tiling(self, border: Border | None, source: dtypes.DType, dtype: dtypes.DType) -> Tiling:
        runtime.empty((min(self.size, _MOST_ENTRIES),), self.working, (1,))  # fails before anything lists the taps
        extents = self.extents
        moved = math.prod([dim.axis.size for dim in self.dims]) * source.itemsize + self.outputs * dtype.itemsize
        return Tiling(
            dims=[self._tile_dim(d, extents) for d in range(len(self.dims))],
            has_pixels=self.has_pixels,
            row_pitch=self.pitches[self.row_dim - 1],
            prefetches=moved > self.target.machine.core_cache_bytes,
            padding=self.compiled.Padding[border.mode if border else "none"],
            constant=np.asarray(border.value if border else 0).astype(source).astype(self.working).tobytes(),
            source=dtype_member(source),
            working=dtype_member(self.working),
            dtype=dtype_member(dtype),
            tasks=self.target.machine.tasks(self.work),
        )

    def driven(self, kernel: object, details: str = "") -> Plan:
        sizes = "x".join(str(tile) for tile, dim in zip(self.tile, self.dims, strict=True) if dim.place >= 0)
        taps = min(math.prod([dim.axis.window for dim in self.dims]), self.size)
        ties = self.size * any(dim.strides[_POSITIONS] for dim in self.dims)  # their order is listed too
        details += f", on tiles of {sizes or 1}"
        return self.target.driven(kernel, self.work, details, table_bytes=_TAP_BYTES * (taps + ties))
