"""Plans the permuting kernel: how many outputs share a vector, and tiles that stay in cache."""

import math

from adjoint_kernels.backends.cpu.planning import ceil_div, even_piece
from adjoint_kernels.backends.cpu.window.problem import FLOAT32_ADDITIONS, Job, interior
from adjoint_kernels.backends.cpu.window.records import Grouping
from adjoint_kernels.lazy import cached_property
from adjoint_kernels.plugin import Plan, Sliding, dtypes

_MOST_DIMS = 8  # the kernel's MOST_PERMUTED_DIMS
_MOST_LISTED_TAPS = 8192  # of the outputs that have permutations of their own
_TAP_BYTES, _OUTPUT_BYTES = 16, 64  # in the kernel's tables, for those

# Beyond these, a pass for each axis is less work.
_MOST_READS = 5.5, 16  # of each input down the rows, for values and for positions
_SHARE_BESIDE_PERMUTES = 3 / 4  # of those, if the columns have windows too
_MOST_PERMUTES = 3, 5  # of each input: where the other would read the source in place, and where it would copy it
_MOST_PLAIN_ROWS = 9, 48  # of a window, likewise in place: for extremes or bins, and for other sums
_SHORT_ROW_VECTORS = 2  # which the other would transpose at any stride

_CHUNK_COST, _GROUP_COST = 1, 3  # in loads or permutations, beyond their own
_LEAST_TILE_CYCLES = 16  # to repay listing a tile's rows
_LEAST_SHARED_TILES = 4  # so that two threads end together
_CACHED_SHARE = 1 / 2  # of the shared cache. Prefetching what lies there costs a tenth or more.


def accepts(job: Job) -> bool:
    window, reducer, dims = job.window, job.reducer, job.dims
    if not (job.compiled.HAS_PERMUTES and window.init is None and _has_loops(job)):
        return False
    if len(dims) > _MOST_DIMS or dims[-1].source_stride != 1:
        return False
    if any(dim.source_stride < 0 or not dim.axis.size * dim.axis.outputs for dim in dims):
        return False
    if window.returns == "values":
        return True
    # It keeps the first of equal values by visiting rows in order.
    strides = [dim.position_stride for dim in dims[:-1] if dim.axis.most_taps > 1]
    return reducer.prefers_largest and strides == sorted(strides, reverse=True)


def _has_loops(job: Job) -> bool:
    source, dtype, reducer, working = job.window.source, job.window.dtype, job.reducer, job.working
    is_extreme, is_sum = reducer.compares and not reducer.skips_nan, reducer.adds and not reducer.skips_nan
    if working.kind != "f" or dtypes.working(dtype) != working:
        return False
    if dtype == working:
        return source == working and (is_extreme or reducer.adds or reducer.counts)
    return source in (dtype, working) if is_sum else source == dtype and is_extreme and reducer.prefers_largest


class Permuting:
    """The last of its dims has the columns, which are pixels of a few channels. The taps on the others are rows."""

    def __init__(self, job: Job) -> None:
        self.job, self.lanes, self.dims, self.channels = job, job.lanes, job.dims, 1
        *outer, last = job.dims
        has_channels = outer and last.untouched and not last.position_stride
        if has_channels and outer[-1].source_stride == last.axis.size < self.lanes:
            self.dims, self.channels = outer, last.axis.size
        self.columns, self.axis = self.dims[-1], self.dims[-1].axis
        self.rows = math.prod([dim.axis.most_taps for dim in self.dims[:-1]])

    @property
    def is_modest(self) -> bool:
        """Whether its tables are small, and its sums short."""
        taps = max(self.axis.most_taps, 1)
        return self.rows + taps <= FLOAT32_ADDITIONS and self._listed_outputs * taps <= _MOST_LISTED_TAPS

    def has_few_reads(self) -> bool:
        reads = math.prod([dim.reads for dim in self.dims[:-1]])
        share = 1 if self.columns.untouched else _SHARE_BESIDE_PERMUTES
        most = share * _MOST_READS[self.job.window.returns != "values"]
        return reads <= most and self.columns.reads <= _MOST_PERMUTES[self._saves_a_copy]

    def saves_a_pass(self) -> bool:
        """With many rows that need no copy, all but the first pass over them cost little."""
        is_regular_sum = isinstance(self.axis, Sliding) and not self.job.reducer.compares
        return self._saves_a_copy or self.rows <= _MOST_PLAIN_ROWS[is_regular_sum]

    def plan(self) -> Plan:
        job, machine, work, regular = self.job, self.job.target.machine, self.job.work, self._regular
        group = min(self._cycle * self.channels, self.lanes)
        prefetches = work >= _CACHED_SHARE * machine.shared_cache_bytes
        grouping = Grouping(self.channels, self._cycle, group, regular.start, regular.stop, self._tile(), prefetches)
        kernel = job.compiled.permuted(job.problem(self.dims, machine.tasks(work)), grouping)
        table_bytes = self._listed_outputs * (self.axis.most_taps * _TAP_BYTES + _OUTPUT_BYTES)
        return job.target.driven(kernel, work, f", {group} outputs at a time", table_bytes=table_bytes)

    @property
    def _saves_a_copy(self) -> bool:
        """Whether a pass for each axis would first convert or transpose the whole source."""
        job, row = self.job, max(self.axis.size, self.axis.outputs) * self.channels
        is_short = not self.columns.untouched and row <= _SHORT_ROW_VECTORS * self.lanes
        return is_short or job.window.returns != "values" or job.reducer.skips_nan or job.window.source != job.working

    @cached_property
    def _cycle(self) -> int:
        """The pixels after which the windows' pattern repeats, and that fill a vector best."""
        axis, most = self.axis, self.lanes // self.channels
        period = axis.base_dilation // math.gcd(axis.base_dilation, axis.stride) if isinstance(axis, Sliding) else 1
        if period > most or self.columns.untouched:
            return max(period, most)
        return min(range(most - most % period, 0, -period), key=self._cost)

    def _cost(self, pixels: int) -> int:
        """Of a row that is taken in groups of so many."""
        axis, lanes, taps, taken = self.axis, self.lanes, self.axis.most_taps, min(pixels, self.axis.outputs)
        halvings = lanes.bit_length() - 1 - (taken * self.channels - 1).bit_length()
        chunks = min(ceil_div(axis.most_inputs(taken) * self.channels, lanes), taken * taps)
        permutations = ceil_div(min(taps, ceil_div(lanes, self.channels)), 1 << halvings)
        group = chunks * (self.rows + permutations + _CHUNK_COST) + halvings + _GROUP_COST
        return ceil_div(axis.outputs, pixels) * group

    @cached_property
    def _regular(self) -> range:
        """The cycles that no end of the row touches."""
        axis, counted = self.axis, self.columns.counted
        if not (isinstance(axis, Sliding) and isinstance(counted, Sliding)):
            return range(0)
        if counted.base_dilation > 1 and (counted.base_dilation, counted.stride) != (axis.base_dilation, axis.stride):
            return range(0)
        own, theirs = interior(axis), interior(counted)
        return range(ceil_div(max(own.start, theirs.start), self._cycle), min(own.stop, theirs.stop) // self._cycle)

    @property
    def _listed_outputs(self) -> int:
        return (self.axis.outputs - max(len(self._regular) - 1, 0) * self._cycle) * self.channels

    def _tile(self) -> list[int]:
        """The last dims are whole, as far as they fit."""
        machine, work = self.job.target.machine, self.job.work
        counts = [*(dim.axis.outputs for dim in self.dims[:-1]), ceil_div(self.axis.outputs, self._cycle)]
        tiles = max(work / machine.tile_bytes, _LEAST_SHARED_TILES if machine.workers(work) > 1 else 1)
        room, tile = max(math.ceil(math.prod(counts) / tiles), _LEAST_TILE_CYCLES), []
        for count in reversed(counts):
            tile.append(even_piece(count, max(room, 1)))
            room //= count
        return tile[::-1]
