"""Plans the reducers that have a state: the tiles of results, and the panels and shares of their terms."""

from typing import NamedTuple

from adjoint_kernels.backends.cpu.axes.arithmetic import WORD, Types, reads_in_place, subtracts, types_of
from adjoint_kernels.backends.cpu.axes.directions import GATHERED_RESULTS, LINES_AT_ONCE, STREAMS, arranged, joins_lines
from adjoint_kernels.backends.cpu.axes.job import Job, Walk
from adjoint_kernels.backends.cpu.copies import SOURCE
from adjoint_kernels.backends.cpu.planning import REDUCER_MEMBERS, ceil_div, dtype_member, even_piece, round_up
from adjoint_kernels.plugin import Loop, Plan, dtypes

_CONTIGUOUS = Loop(1, (1, 1, 1))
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
_NARROWEST_SHARE = 4  # their columns are shared instead, in at least 1 in so many of the widest tile's
_MOST_SHARES = 64  # which one thread merges
_LEAST_SHARE = 32  # lines in a share, likewise

# Lines that are read as one are added up at the end. So many lines repay that, for few joined values and for more.
_FEW_JOINED, _LINES_FOR_FEW, _LINES_FOR_MORE = 32, 16, 128
_MOST_JOINED_STATES = 128  # whose merge is costly
_LINES_FOR_A_MERGE = 32  # in a panel, whose states take as long to merge as several lines to read
_UNREAD_PANELS = 4  # times the size of one that is read again, and so must stay in cache
_SEARCHED_SHARES = 4  # times fewer, since a share's first panels are the likeliest to hold its winner


class Schedule(NamedTuple):
    """pyx/axes/plans.hpp describes the fields of these three records."""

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


class _Planner:
    def __init__(self, job: Job, along: bool, gathers: bool) -> None:
        job, self.gathers = job if gathers else arranged(job), gathers
        self.job, self.along, self.types = job, along, types_of(job)
        self.compiled, self.machine, reducer = job.target.compiled("axes"), job.target.machine, job.reducer
        self.joins = along and joins_lines(job)
        line = _CONTIGUOUS if gathers else (job.reduced if along else job.kept)[0]
        self.converts = self.joins or not reads_in_place(job, line)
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
        longest = _ALONG_STEPS * self.compiled.VECTOR_BYTES // min(self.term_bytes, WORD)
        if job.reducer.is_moment and self.types.term == dtypes.FLOAT64:
            longest = _MOMENT_STEPS * self.compiled.VECTOR_BYTES // self.term_bytes
        # Short lines under a reduced outer axis are read in longer runs of memory by a wide tile.
        is_large = job.terms * columns >= _WIDE_TILE // LINES_AT_ONCE * self.task_values
        least = _WIDE_TILE if len(job.reduced) > 1 and line <= longest and is_large else 0
        widest = min(max(round_up(self.worth_a_task, LINES_AT_ONCE), least), self.compiled.MOST_RESULTS)
        width = min(even_piece(columns, widest, LINES_AT_ONCE), columns)
        run = min(longest, self.most_values // LINES_AT_ONCE)
        if width < LINES_AT_ONCE and not self.converts:
            run *= LINES_AT_ONCE
        run = min(run, line)
        return Panels(width, 1, run, _ALONG_PANELS, run)

    def across_lines(self) -> Panels:
        job, columns, tile = self.job, self.job.kept[0].size, self.compiled.MOST_RESULTS
        if self.converts:
            widest = self.most_values // (_LINES_FOR_A_MERGE if self.revisits else STREAMS)
        elif job.terms < _FEW_TERMS:  # they are shared out by columns
            widest = min(max(self.worth_a_task, tile // _NARROWEST_SHARE), tile)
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
        in_a_panel = min(max(job.reduced[0].size // fold, STREAMS), lines)
        return Panels(width, fold, fold * lines, max(_ACROSS_STEPS // in_a_panel, 1), STREAMS * fold)

    def gathered(self) -> Panels:
        job, columns, values = self.job, self.job.kept[0].size, self.compiled.CONVERTED
        fewest, most = GATHERED_RESULTS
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
            subtracts(self.job)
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
        height, joined = (1, self.most_values // LINES_AT_ONCE // run) if self.joins else (height, 1)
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
            subtracts=subtracts(self.job),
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
    return job.target.driven(job.target.compiled("axes").reduction(reduction), work)
