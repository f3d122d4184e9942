"""Chooses the separable kernel's method for each dim, the order of its passes, and tiles that stay in cache."""

import math

from adjoint_kernels.backends.cpu.planning import ceil_div
from adjoint_kernels.backends.cpu.window.problem import POSITION_BYTES, Job
from adjoint_kernels.backends.cpu.window.records import Stage
from adjoint_kernels.backends.cpu.window.separable.stages import doublings, stretches
from adjoint_kernels.plugin import Bins, Layout, Plan, Sliding, WindowAxis
from adjoint_kernels.pyx import runtime

# Choosing a method. Reads are of each input, and a pair of figures is for cheap combines and for costly ones.
_MOST_FOLDED_READS = 5, 3  # beyond these, van Herk's three combines are fewer
_LANE_SUM_VECTORS, _MOST_LANE_SUM_READS = 4, 4  # a window so long repays combining across lanes
_LONG_ROW_VECTORS, _MOST_ROW_LANES = 6, 16  # a shorter row is better transposed
_NARROWEST_DOUBLED_IN_LANES = 4  # bytes; shifting narrower values across lanes is slow
_LONGEST_COSTLY_IN_LANES, _LEAST_WINDOWS_IN_LANE = 16, 4  # with both exceeded, transposed rows save combines
_FEW_PARTS = 4  # of a state that can be doubled within lanes, as in passes.hpp
_LONG_WINDOW_VECTORS = 2, 8  # for rows that fill half the lanes at most, and for more: too long to transpose
# The longest window to double through memory. Small values take many shuffles to transpose, so they go on longer.
_LONGEST_DOUBLED, _LONGEST_DOUBLED_SMALL, _LONGEST_DOUBLED_COSTLY = 64, 1024, 3
_GROWTH = 1.5  # a pass with so many outputs for each input comes last
_WIDE_VECTORS = 4  # of transposed rows, side by side: the kernel's MOST_INTERLEAVED_VECTORS
_MOST_BLOCK_SCRATCH = 4  # times the usual scratch, for a block of transposed rows
_WIDE_ROW_VECTORS, _MOST_STREAMS = 16, 6  # rows so wide are streams of their own, and the CPU follows only so many
_ANY_STREAMS = 2**31

# Cutting tiles.
_HALO_SHARE = 4  # a tile is this many times as long as the inputs that it shares with its neighbour
_LONG_OVERLAP = 256  # of windows; beyond it, a shorter tile saves more than its halo costs
_SHORTEST_ROW_VECTORS, _SHORTEST_SHARED_ROW_VECTORS = 8, 4  # when it is cut to save scratch, and for more cores
_SHARED_WORK = 1 / 4  # of the machine's large work, from which many cores must have tiles
_SHORTEST_PIECE = 64  # inputs
_LISTED_BYTES, _PATTERN_BYTES = 100, 20_000  # in the kernel's tables: a tile or a sweep; and positions

# The members of the C++ `Method`.
_METHODS = {
    "fold": "tap by tap",
    "scan": "van Herk scans",
    "shifts": "doubling",
    "lane_doubling": "doubling in registers",
    "lanes": "lane sums",
}


def _overlap(axis: WindowAxis) -> int:
    """How many consecutive windows can share an input."""
    if isinstance(axis, Bins):
        return axis.outputs // max(axis.size, 1) + 1
    return min((axis.span - 1) // axis.stride + 1, axis.outputs)


class Passes:
    def __init__(self, job: Job) -> None:
        dims, window, reducer, self.machine, self.job = job.dims, job.window, job.reducer, job.target.machine, job
        if job.work > self.machine.shared_cache_bytes:  # a plan lists every tile, so fail at once for a vast result
            runtime.empty(*Layout.dense(window.results[0]))
        has_positions, item = window.returns != "values", job.working.itemsize
        self.axes = [dim.axis for dim in dims]
        self.value_bytes = POSITION_BYTES if has_positions else item
        self.state_bytes = 2 * item if has_positions else item * len(reducer.state)
        self.lanes: int = job.compiled.VECTOR_BYTES // self.value_bytes
        self.has_small_values = self.value_bytes < _NARROWEST_DOUBLED_IN_LANES
        self.parts = len(reducer.state)
        self.costly = reducer.is_costly or (has_positions and item == POSITION_BYTES)
        converts = (
            window.source != job.working
            or has_positions
            or self.state_bytes > item
            or (reducer.skips_nan and not reducer.selects)
        )
        lengths = [max(axis.size, axis.outputs) for axis in self.axes]
        self.inner = [math.prod(lengths[place + 1 :]) for place in range(len(dims))]
        touched = [place for place, axis in enumerate(self.axes) if not axis.untouched]
        # From this dim on, less than a vector lies between taps, so the passes work along contiguous rows.
        self.narrow = next((place for place in touched if self.inner[place] < self.lanes), len(dims))
        self.methods = [self._method(place) if place in touched else "none" for place in range(len(dims))]
        self.order = sorted(touched, key=self._turn)
        step, self.copies = 1, False
        for dim in reversed(dims[min(self.narrow, len(dims) - 1) :]):
            self.copies |= dim.source_stride != step
            step *= dim.axis.size
        self.encodes = converts or self.copies or not touched
        decodes = reducer.divides or has_positions or window.dtype != job.working
        self.work = job.work * (len(touched) + self.encodes + decodes)
        self.interleave, self.segments = [1] * len(dims), [1] * len(dims)
        for place in touched:
            if place >= self.narrow and self.methods[place] in ("fold", "scan"):
                self._interleave(place)
        self.tile = [axis.outputs for axis in self.axes]
        self._cut_tiles()
        if job.work >= _SHARED_WORK * self.machine.large_bytes and not job.planes:
            self._cut_for_many_cores()
        self.piece = self._extents()
        self._cut_pieces()

    def plan(self) -> Plan:
        job, tasks = self.job, self.machine.tasks(self.work)
        stages = [self._stage(place) for place in range(len(self.axes))]
        kernel = job.compiled.separable(job.problem(job.dims, tasks), stages, self.order, self.copies, job.planes)
        details = f" in {job.working.type.__name__} ({self})"
        return job.target.driven(kernel, self.work, details, table_bytes=self._table_bytes())

    def _stage(self, place: int) -> Stage:
        axis, method, compiled = self.axes[place], self.methods[place], self.job.compiled
        done = self.order[: self.order.index(place)] if place in self.order else ()
        inner = math.prod([(self.tile if p in done else self.piece)[p] for p in range(place + 1, len(self.axes))])
        is_wide = inner * self.interleave[place] > _WIDE_ROW_VECTORS * self.lanes
        return Stage(
            method=compiled.Method[method],
            stretches=stretches(axis, self.tile[place], self.segments[place]),
            piece=self.piece[place],
            interleave=self.interleave[place],
            most_streams=_MOST_STREAMS if is_wide else _ANY_STREAMS,
            doublings=doublings(getattr(axis, "window", 1), self.job.reducer.selects) if method == "shifts" else [],
        )

    def _table_bytes(self) -> int:
        """It lists each dim's tiles, the sweeps of a tile, and for positions a pattern of them."""
        entries = sum(map(ceil_div, (axis.outputs for axis in self.axes), self.tile))
        entries += sum(self.tile[p] // self.segments[p] for p in self.order if self.methods[p] in ("fold", "scan"))
        return entries * _LISTED_BYTES + (self.job.window.returns != "values") * _PATTERN_BYTES

    def __str__(self) -> str:
        passes = (_METHODS[self.methods[p]] + " of transposed rows" * (self.interleave[p] > 1) for p in self.order)
        return ", then ".join(passes) or "a copy"

    def _method(self, place: int) -> str:
        axis, count, reads = self.axes[place], self.axes[place].most_taps, self.job.dims[place].reads
        if place >= self.narrow:
            plain = isinstance(axis, Sliding) and axis.base_dilation == 1
            contiguous = self.inner[place] == 1 and (isinstance(axis, Bins) or axis.dilation == 1)
            if contiguous and count >= _LANE_SUM_VECTORS * self.lanes and reads <= _MOST_LANE_SUM_READS:
                return "lanes"
            if isinstance(axis, Sliding) and plain and axis.stride == 1:
                if self._suits_lane_doubling(axis, place):
                    return "lane_doubling"
                if self._suits_doubling(axis, place):
                    return "shifts"
        return "fold" if reads <= _MOST_FOLDED_READS[self.costly] else "scan"

    def _has_long_rows(self, axis: Sliding, place: int) -> bool:
        """Shorter ones are better transposed. These are longer than any vector, so no earlier dim is narrow."""
        return axis.outputs * self.inner[place] >= _LONG_ROW_VECTORS * min(self.lanes, _MOST_ROW_LANES)

    def _suits_lane_doubling(self, axis: Sliding, place: int) -> bool:
        """It takes more combines than transposed rows do, but no shuffling through memory, and needs only one row."""
        is_one_row = place == self.narrow and self.inner[place] == 1  # a narrow dim before it allows no margins
        if not is_one_row or axis.dilation > 1 or self.has_small_values or abs(axis.low) > axis.outputs:
            return False
        if self.parts > _FEW_PARTS:
            return False
        rows = math.prod([other.outputs for other in self.axes[:place]])
        fills_lanes = rows * axis.outputs >= _LEAST_WINDOWS_IN_LANE * self.lanes * axis.window
        if self.costly and axis.window > _LONGEST_COSTLY_IN_LANES and fills_lanes:
            return False
        is_long = axis.window > _LONG_WINDOW_VECTORS[2 * rows > self.lanes] * self.lanes
        return is_long or self._has_long_rows(axis, place)

    def _suits_doubling(self, axis: Sliding, place: int) -> bool:
        usual = _LONGEST_DOUBLED_SMALL if self.has_small_values else _LONGEST_DOUBLED
        longest = _LONGEST_DOUBLED_COSTLY if self.costly else usual
        reach = max(axis.span - 1, abs(axis.low))
        return axis.window <= longest and self._has_long_rows(axis, place) and reach <= axis.outputs

    def _turn(self, place: int) -> tuple[int, int]:
        """Passes along rows cost the most, so they come when the tile is smallest."""
        grows = self.axes[place].outputs >= _GROWTH * self.axes[place].size
        return (1 if place >= self.narrow else 2 if grows else 0), place

    def _interleave(self, place: int) -> None:
        axis, vector = self.axes[place], self.lanes * self.state_bytes * self.inner[place]
        rows = math.prod(other.outputs for other in self.axes[:place])
        block = axis.most_inputs(min(axis.outputs, 2 * _overlap(axis))) * vector
        if block > _MOST_BLOCK_SCRATCH * self.machine.scratch_bytes and _overlap(axis) > 1:
            return
        # Segments cut their dim, and a pass along rows needs every later dim whole.
        if (
            isinstance(axis, Sliding)
            and place == self.narrow
            and block <= _MOST_BLOCK_SCRATCH * self.machine.scratch_bytes
        ):
            most = axis.outputs // max(axis.base_dilation, _overlap(axis) // 2)
            self.segments[place] = max(min(self.lanes // rows, most), 1)
        if rows * self.segments[place] <= 2 * self.inner[place] and self.inner[place] > 1:
            self.segments[place] = 1  # too few rows to fill the lanes any better than the later dims do
            return
        # Several vectors side by side hide each combine's latency, while the block stays small.
        wide_bytes = max(axis.size, axis.outputs) * vector * _WIDE_VECTORS
        is_wide = rows >= _WIDE_VECTORS * self.lanes and wide_bytes <= self.machine.tile_bytes
        self.interleave[place] = self.lanes * (_WIDE_VECTORS if is_wide else 1)

    def _extents(self) -> list[int]:
        """How many inputs a tile has. Taking a few unused ones keeps rows contiguous."""
        extents = []
        for place, (axis, tile) in enumerate(zip(self.axes, self.tile, strict=True)):
            needed = axis.most_inputs(tile)
            whole = tile == axis.outputs and (place > self.narrow or 2 * needed > axis.size)
            extents.append(axis.size if whole else needed)
        return extents

    def _bytes(self, extents: list[int]) -> int:
        """The size of a tile's largest buffer."""
        extents = list(extents)
        largest = math.prod(extents) if self.encodes else 0
        for place in self.order:
            if self.interleave[place] > 1:
                rows = self.interleave[place] // self.segments[place]
                largest = max(largest, rows * extents[place] * self.inner[place])
            extents[place] = self.tile[place]
            largest = max(largest, math.prod(extents))
        return largest * self.state_bytes

    def _shortest(self, place: int) -> int:
        """The shortest tile that wastes neither work nor lanes."""
        axis, method = self.axes[place], self.methods[place]
        outgrows_cache = place < self.narrow and _overlap(axis) > _LONG_OVERLAP
        shortest = (2 if outgrows_cache else _HALO_SHARE) * (_overlap(axis) - 1) * self.segments[place]
        if self.order[:1] == [place] and place < self.narrow and not self.encodes:
            shortest = _overlap(axis) if method == "scan" else 2  # it reads the source in place: a halo is free
        elif place == len(self.axes) - 1 or (place == self.narrow and method != "lanes"):
            per_output = self.value_bytes * self.inner[place] * max(axis.size // axis.outputs, 1)
            shortest = max(shortest, self.machine.run_bytes // per_output, self.segments[place])
        for later in self.order:
            if later > place and self.interleave[later] > 1:
                rows = math.prod(self.tile[other] for other in range(later) if other != place)
                shortest = max(shortest, ceil_div(self.interleave[later], self.segments[later] * rows))
        return max(shortest, 1)

    def _shorten(self, place: int, shortest: int, most_bytes: int) -> None:
        """Halve a tile, in multiples of `shortest`, until its buffers fit."""
        while self.tile[place] > shortest and self._bytes(self._extents()) > most_bytes:
            self.tile[place] = shortest * max(self.tile[place] // shortest // 2, 1)

    def _cut_tiles(self) -> None:
        if self.narrow < len(self.axes) and self.methods[self.narrow] in ("shifts", "lane_doubling"):
            self._shorten(self.narrow, self._shortest(self.narrow), 0)  # all steps on a row stay in the L1 cache
        cuttable = range(min(self.narrow + 1, len(self.axes)))
        is_brief = self.work < 2 * self.machine.table_bytes  # then threads need more tiles to share
        for place in sorted(cuttable, key=lambda place: self.methods[place] != "none"):  # untouched dims have no halo
            self._shorten(place, self._shortest(place), self.machine.tile_bytes >> is_brief)
        last = cuttable[-1]
        if self.methods[last] == "none":
            self._shorten(last, _SHORTEST_ROW_VECTORS * self.lanes, self.machine.scratch_bytes // 2)

    def _cut_for_many_cores(self) -> None:
        """Halve whichever tile then spends the least on its halo, until there are enough."""

        def can_halve(place: int) -> bool:
            size, segments = ceil_div(self.tile[place], 2), self.segments[place]
            if not max(2 * (_overlap(self.axes[place]) - 1), 1) * segments <= size < self.tile[place]:
                return False
            if place == min(self.narrow, len(self.axes) - 1):
                row = self.axes[place].most_inputs(size) * self.inner[place]
                return row >= _SHORTEST_SHARED_ROW_VECTORS * self.lanes * segments
            rows = {later: math.prod(self.tile[:later]) // 2 for later in self.order if later > place}
            return all(count * self.segments[later] >= self.interleave[later] for later, count in rows.items())

        while math.prod(map(ceil_div, (axis.outputs for axis in self.axes), self.tile)) < self.machine.least_tasks:
            places = list(filter(can_halve, range(min(self.narrow + 1, len(self.axes)))))
            if not places:
                return
            place = min(places, key=lambda place: (_overlap(self.axes[place]) - 1) / self.tile[place])
            self.tile[place] = ceil_div(self.tile[place], 2)

    def _cut_pieces(self) -> None:
        """Where a few outputs read very many inputs, take those a piece at a time."""
        for place in sorted(self.order):
            shortest = max(_HALO_SHARE * self.tile[place], _SHORTEST_PIECE)
            while (
                self.segments[place] == 1
                and self.piece[place] > 2 * shortest
                and self._bytes(self.piece) > self.machine.scratch_bytes // 2
            ):
                if not self.encodes and place == self.order[0] and self.interleave[place] == 1:
                    break
                self.piece[place] = ceil_div(self.piece[place], 2)
        self.piece = [max(piece, 1) for piece in self.piece]
