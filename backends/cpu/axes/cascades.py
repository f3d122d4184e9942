"""Plans the reducers that have a state: its types, the tiles of results, and the shares of their terms."""

from typing import Any, NamedTuple

from adjoint_kernels.backends.cpu.axes.job import Job, Walk
from adjoint_kernels.backends.cpu.copies import RESULT, SOURCE
from adjoint_kernels.backends.cpu.planning import REDUCER_MEMBERS, ceil_div, dtype_member, even_piece, round_up
from adjoint_kernels.plugin import Loop, Plan, dtypes
from adjoint_kernels.pyx import runtime

_UINT8 = dtypes.DType("uint8")
_WIDENED = (_UINT8, dtypes.INT32), (dtypes.INT32, dtypes.INT64)  # as they are loaded, by a plain sum
_WORD = 4  # bytes, in the narrow lanes that sums run in
_VARIANCE_ORDER = 2
_CONTIGUOUS = Loop(1, (1, 1, 1))

# These count values.
_SMALLEST_PANEL = 32  # that are worth a call of an inner loop
_SMALLEST_TILE = 128  # that are worth one, if the longest kept axis could be read with a stride instead
_JOINED_LINE = 256  # in the lines of all the results, which a call takes as long as to copy
_SHORTEST_LINE = 8  # that is worth converting on its own
_LINES_AT_ONCE = 4  # along lines; a lone line is read as so many
_GATHERED_RESULTS = 128, 512  # in a tile whose terms are copied together: for many terms, and for few
_GATHERED_PANEL = 192  # in the largest panel of contiguous results that is better copied so
_GATHERED_LINE = 4  # and in the longest contiguous line of terms
_STREAMS = 8  # lines that are read at once, across lines
_WIDE_TILE = 64  # short lines, which together make a run of memory that the hardware prefetches
_COLUMN_UNIT = 16  # the lanes of the widest vector of float32

# A float32 sum is carried into float64 after so many steps, which keeps it accurate.
_ALONG_STEPS = 512  # of each lane, in one panel
_ALONG_PANELS = 32
_MOMENT_STEPS = 128  # likewise for the sums of powers of float64, which have nothing wider to be carried into
_ACROSS_LINES, _CONVERTED_LINES = 128, 64  # in one panel
_ACROSS_STEPS = 256  # of the running results, in all their panels
_NEVER = 2**62

_FEW_TERMS = 256  # merging their shares would take as long as summing them
_MOST_SHARES = 64  # which one thread merges
_LEAST_SHARE = 32  # lines in a share, likewise

# Lines that are read as one are added up at the end. So many lines repay that, for few joined values and for more.
_FEW_JOINED, _LINES_FOR_FEW, _LINES_FOR_MORE = 32, 16, 128
_MOST_JOINED_STATES = 128  # whose merge is costly
_LINES_FOR_A_MERGE = 32  # in a panel, whose states take as long to merge as several lines to read
_UNREAD_PANELS = 4  # times the size of one that is read again, and so must stay in cache
_SEARCHED_SHARES = 4  # times fewer, since a share's first panels are the likeliest to hold its winner


class Types(NamedTuple):
    """pyx/axes/plans.hpp describes the fields of these four records."""

    source: Any
    term: Any
    running: Any
    total: Any
    result: Any


class Schedule(NamedTuple):
    width: int
    height: int
    fold: int
    joined: int
    run: int
    most_values: int
    most_panels: int
    share: int
    tiles_per_task: int


class Finishing(NamedTuple):
    terms: int
    ddof: float
    min_count: int
    gives_slopes: bool = False


class Reduction(NamedTuple):
    reducer: int
    lift: int
    types: Types
    walk: Walk
    schedule: Schedule
    finishing: Finishing
    along_lines: bool
    gathers: bool
    converts: bool
    subtracts: bool
    has_values: bool
    has_positions: bool
    operands: int


class Panels(NamedTuple):
    """The part of a `Schedule` that depends on the way of the inner loops."""

    width: int
    fold: int
    run: int
    most_panels: int
    share_unit: int
    most_results: int = _NEVER


def _selecting_types(job: Job) -> tuple[dtypes.DType, dtypes.DType]:
    """The term's type, and the state's. A position shares its lanes with a value that is as wide."""
    source, is_logical = job.reduction.source, job.reduction.dtype == dtypes.BOOL
    lane = _UINT8 if is_logical else dtypes.working(source)
    widest = dtypes.FLOAT64 if dtypes.is_float(lane) else lane if lane == dtypes.UINT64 else dtypes.INT64
    if not job.reducer.compares:
        return widest, widest
    if is_logical and source != dtypes.BOOL and (job.has_positions or source.itemsize > 1):
        return dtypes.BOOL, widest if job.has_positions else lane
    if job.has_positions:
        return lane, widest
    return source if is_logical or job.reducer.is_tuned else lane, lane


def _running_dtype(job: Job) -> dtypes.DType:
    """The narrowest that is right for a few hundred terms."""
    reducer, source, dtype = job.reducer, job.reduction.source, job.reduction.dtype
    if dtypes.is_float(source):
        is_narrow = source.itemsize <= _WORD and (reducer.counts or (reducer.accumulates and dtype.itemsize <= _WORD))
        return dtypes.FLOAT32 if is_narrow else dtypes.FLOAT64
    wraps = not (dtypes.is_float(dtype) or reducer.divides)
    if reducer.adds and (source.itemsize < _WORD or (wraps and dtype.itemsize <= _WORD)):
        return dtypes.INT32
    return dtypes.INT64 if wraps else dtypes.FLOAT64


def types_of(job: Job) -> Types:
    reducer, source, dtype = job.reducer, job.reduction.source, job.reduction.dtype
    if job.searches:
        return Types(source, source, source, source, dtype)
    if reducer.selects:
        term, state = _selecting_types(job)
        return Types(source, term, state, state, dtype)
    term = running = _running_dtype(job)
    widens_integers = (source, running) in _WIDENED and job.target.compiled("axes").WIDENS_INTEGERS
    is_same_bits = running == dtypes.INT64 and source == dtypes.UINT64
    if is_same_bits or (reducer.is_tuned and (running == dtypes.FLOAT32 or widens_integers)):
        term = source
    elif dtypes.working(source) == dtypes.FLOAT32 and (reducer.divides or reducer.is_tuned or _is_variance(job)):
        term = dtypes.FLOAT32
    total = dtypes.FLOAT64 if dtypes.is_float(running) or dtypes.is_float(dtype) or reducer.divides else dtypes.INT64
    return Types(source, term, running, total, dtype)


def _is_variance(job: Job) -> bool:
    return job.reducer.order == _VARIANCE_ORDER and job.reducer.arrays == 1


def _reads_in_place(job: Job, line: Loop) -> bool:
    """Whether the inner loops take the terms along that line as they lie. A search takes any stride."""
    return job.searches or (
        line.strides[SOURCE] == 1 and types_of(job).term == job.reduction.source and job.reducer.arrays == 1
    )


def _subtracts(job: Job) -> bool:
    return job.reducer.is_moment and job.reduction.source in (dtypes.INT64, dtypes.UINT64)


def _follows(outer: Loop, inner: Loop) -> bool:
    """Whether two reduced loops' positions are those of one."""
    return outer.strides[RESULT] == inner.size * inner.strides[RESULT]


def _joins_lines(job: Job) -> bool:
    """Whether a few results have so many short lines that those are better copied end to end."""
    line, *outer = job.reduced
    if not (outer and job.reduces_innermost and line.size >= _SHORTEST_LINE) or _subtracts(job):
        return False
    return _follows(outer[0], line) and job.kept[0].size * line.size <= _JOINED_LINE and outer[0].size >= _LINES_AT_ONCE


def _arranged(job: Job) -> Job:
    """Where the innermost loops would make tiny panels, the longest loop is the faster, however it is strided."""
    panel = job.kept[0].size * job.reduced[0].size
    kept, reduced = (sorted(loops, key=lambda loop: -loop.size) for loops in (job.kept, job.reduced))
    if not job.reduces_innermost and job.kept[0].size >= _SMALLEST_PANEL and job.reduced[0].size < _STREAMS:
        job = job._replace(reduced=reduced)  # long lines are read as fast in any order, and best several at once
        panel = job.kept[0].size * reduced[0].size
    if kept[0].size > reduced[0].size:
        lie_end_to_end = (
            job.reduces_innermost and job.kept[1].strides[SOURCE] == job.kept[0].size * job.kept[0].strides[SOURCE]
        )
        return job._replace(kept=kept) if panel < _SMALLEST_TILE and not lie_end_to_end else job
    return job._replace(reduced=reduced) if panel < _SMALLEST_PANEL and not _joins_lines(job) else job


def suits_along(job: Job) -> bool:
    """Whether the inner loops should run along a reduced axis, as they mostly do if that is the innermost of all."""
    job = _arranged(job)
    along = job.reduces_innermost
    line, other = (job.reduced[0], job.kept[0]) if along else (job.kept[0], job.reduced[0])
    if job.kept[0].size == 1 or not line.size < 2 * _SHORTEST_LINE <= other.size:
        return along
    # Very short lines with gaps between them would be converted one by one, so the other axis does better.
    has_gaps = other.strides[SOURCE] != line.size * line.strides[SOURCE]
    return along != (has_gaps and not _reads_in_place(job, line))


def can_gather(job: Job) -> bool:
    """Whether either the terms or a few results are contiguous, and any positions are evenly spaced."""
    results, terms = job.kept[0], job.reduced[0]
    if not job.reducer.has_state or job.reducer.arrays > 1:
        return False
    has_runs = results.size <= _GATHERED_RESULTS[0] if results.strides[SOURCE] == 1 else terms.strides[SOURCE] == 1
    return has_runs and all(map(_follows, job.reduced[1:], job.reduced))


def suits_gathering(job: Job) -> bool:
    results, terms, reducer = job.kept[0], job.reduced[0], job.reducer
    if results.size * job.kept[1].size < _GATHERED_RESULTS[0]:
        return False
    if results.strides[SOURCE] == 1:
        return results.size * terms.size <= _GATHERED_PANEL
    if reducer.is_costly or job.has_positions:
        return terms.size <= 2 * _GATHERED_LINE
    has_short_loops = not reducer.skips_nan and (reducer.adds or reducer.compares)
    return terms.size <= _GATHERED_LINE and not has_short_loops


class _Planner:
    def __init__(self, job: Job, along: bool, gathers: bool) -> None:
        job, self.gathers = job if gathers else _arranged(job), gathers
        self.job, self.along, self.types = job, along, types_of(job)
        self.compiled, self.machine, reducer = job.target.compiled("axes"), job.target.machine, job.reducer
        self.joins = along and _joins_lines(job)
        line = _CONTIGUOUS if gathers else (job.reduced if along else job.kept)[0]
        self.converts = self.joins or not _reads_in_place(job, line)
        # Those that search for a position or a centre pass over a panel again, and then merge its states.
        self.revisits = reducer.is_costly or job.has_positions
        self.term_bytes = (self.types.term if job.has_positions else self.types.running).itemsize
        self.term_work = self.term_bytes * (len(reducer.state) if reducer.is_costly else 1 + job.has_positions)
        self.task_values = max(self.machine.task_bytes * 2 // self.term_work, 1)
        self.worth_a_task = ceil_div(self.task_values, job.terms)
        self.most_values = _NEVER
        if self.converts:
            self.most_values = self.compiled.CONVERTED
        elif self.revisits:  # but the first term is centre enough for the moments of float32
            room = _UNREAD_PANELS if reducer.is_moment and self.types.term == dtypes.FLOAT32 else 1
            self.most_values = room * self.machine.tile_bytes // self.types.term.itemsize

    def along_lines(self) -> Panels:
        job, columns, line = self.job, self.job.kept[0].size, self.job.reduced[0].size
        if self.joins:
            return Panels(1, 1, line, _ALONG_PANELS, line)
        longest = _ALONG_STEPS * self.compiled.VECTOR_BYTES // min(self.term_bytes, _WORD)
        if job.reducer.is_moment and self.types.term == dtypes.FLOAT64:
            longest = _MOMENT_STEPS * self.compiled.VECTOR_BYTES // self.term_bytes
        # Short lines under a reduced outer axis are read in longer runs of memory by a wide tile.
        is_large = job.terms * columns >= _WIDE_TILE // _LINES_AT_ONCE * self.task_values
        least = _WIDE_TILE if len(job.reduced) > 1 and line <= longest and is_large else 0
        widest = min(max(round_up(self.worth_a_task, _LINES_AT_ONCE), least), self.compiled.MOST_RESULTS)
        width = min(even_piece(columns, widest, _LINES_AT_ONCE), columns)
        run = min(longest, self.most_values // _LINES_AT_ONCE)
        if width < _LINES_AT_ONCE and not self.converts:
            run *= _LINES_AT_ONCE
        run = min(run, line)
        return Panels(width, 1, run, _ALONG_PANELS, run)

    def across_lines(self) -> Panels:
        job, columns, tile = self.job, self.job.kept[0].size, self.compiled.MOST_RESULTS
        if self.converts:
            widest = self.most_values // (_LINES_FOR_A_MERGE if self.revisits else _STREAMS)
        elif job.terms < _FEW_TERMS:  # they are shared out by columns
            widest = min(max(self.worth_a_task, tile // 4), tile)
        else:
            widest = tile
        widest = min(widest, tile * 2 // len(job.reducer.state))  # so that all the parts stay in cache
        width = min(even_piece(columns, widest, _COLUMN_UNIT), columns)
        fold = self._fold(
            _MOST_JOINED_STATES if self.revisits else min(widest, tile // 2) if self.converts else tile // 2
        )
        lines = self.most_values // (width * fold)
        if not self.revisits:
            lines = min(lines, _CONVERTED_LINES if self.converts else _ACROSS_LINES)
        elif not self.converts:
            lines = max(lines, _LINES_FOR_A_MERGE)
        if job.has_positions:
            lines = min(lines, self.compiled.MOST_SEARCHED)
        in_a_panel = min(max(job.reduced[0].size // fold, _STREAMS), lines)
        return Panels(width, fold, fold * lines, max(_ACROSS_STEPS // in_a_panel, 1), _STREAMS * fold)

    def gathered(self) -> Panels:
        job, columns, values = self.job, self.job.kept[0].size, self.compiled.CONVERTED
        fewest, most = _GATHERED_RESULTS
        results = min(max(values // job.terms // _COLUMN_UNIT * _COLUMN_UNIT, fewest), most)
        width = min(even_piece(columns, results, _COLUMN_UNIT), columns)
        lines = min(values // results, job.terms)
        rows_ascend = job.kept[1].strides[SOURCE] >= (columns - 1) * job.kept[0].strides[SOURCE]
        return Panels(
            width,
            1,
            lines,
            max(_ACROSS_STEPS // lines, 1),
            lines,
            results if width == columns and rows_ascend else width,
        )

    def _fold(self, most_joined: int) -> int:
        """Narrow lines that lie end to end are read several at a time, as one."""
        (columns, strides), (lines, line_strides) = self.job.kept[0], self.job.reduced[0]
        if (
            _subtracts(self.job)
            or self.job.searches
            or not Loop(lines, line_strides[::2]).continues(Loop(columns, strides[::2]))
        ):
            return 1
        fold = 2
        while fold * columns <= most_joined and lines >= fold * (
            _LINES_FOR_FEW if fold * columns <= _FEW_JOINED or self.revisits else _LINES_FOR_MORE
        ):
            fold *= 2
        return fold // 2

    def reduction(self) -> tuple[Reduction, float]:
        job, types, reducer = self.job, self.types, self.job.reducer
        panels = self.gathered() if self.gathers else self.along_lines() if self.along else self.across_lines()
        width, fold, run, most_panels, share_unit, most_results = panels
        columns, rows = job.kept[0].size, job.kept[1].size
        most_results = min(most_results, self.compiled.MOST_RESULTS // fold, self.worth_a_task)
        height = max(min(most_results // width, rows), 1)
        height, joined = (1, self.most_values // _LINES_AT_ONCE // run) if self.joins else (height, 1)
        tiles = ceil_div(columns, width) * ceil_div(rows, height) * job.results // (columns * rows)
        work = job.results * (job.terms + 2) * self.term_work / 2
        tasks = self.machine.tasks(work)
        most_shares = ceil_div(
            min(tasks, _MOST_SHARES), _SEARCHED_SHARES if job.has_positions and tasks > _SEARCHED_SHARES else 1
        )
        least_share = max(ceil_div(self.task_values, width * height), _LEAST_SHARE * fold)
        shares = max(min(job.terms // least_share, ceil_div(most_shares, tiles)), 1)
        share = round_up(ceil_div(job.terms, 1 if job.searches else shares), share_unit)
        if reducer.selects or reducer.is_moment:  # their states do not drift
            most_panels = _NEVER
        reduction = Reduction(
            REDUCER_MEMBERS[reducer.name],
            self.compiled.Lift[job.lift],
            Types(*map(dtype_member, types)),
            job.walk,
            Schedule(width, height, fold, joined, run, self.most_values, most_panels, share, max(tiles // tasks, 1)),
            Finishing(job.divisor, job.reduction.statistic.ddof, job.reduction.statistic.min_count),
            along_lines=self.along,
            gathers=self.gathers,
            converts=self.converts,
            subtracts=_subtracts(self.job),
            has_values=job.has_values,
            has_positions=job.has_positions,
            operands=reducer.arrays,
        )
        return reduction, work


def described(job: Job, along: bool, gathers: bool = False) -> tuple[Reduction, float]:
    """With its work."""
    return _Planner(job, along, gathers).reduction()


def plan(job: Job, along: bool, gathers: bool = False) -> Plan:
    reduction, work = described(job, along, gathers)
    return Plan("", runtime.Driver(job.target.compiled("axes").reduction(reduction), job.target.machine.workers(work)))
