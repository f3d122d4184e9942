"""Plans the reduction of groups of rows, which bags and sorted scatters share."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from adjoint_kernels.backends.cpu.index.problem import (
    BLOCK_UNIT,
    MOST_POSITIONS,
    PIECE,
    TILE,
    Problem,
    Schedule,
    index_tasks,
    same_bits,
    term_dtype,
    total_dtype,
)
from adjoint_kernels.backends.cpu.machine import Machine
from adjoint_kernels.backends.cpu.planning import (
    LINE_BYTES,
    REDUCER_MEMBERS,
    Target,
    ceil_div,
    dtype_member,
    even_piece,
)
from adjoint_kernels.plugin import Reduction, dtypes

STAGED_BLOCK = 64  # columns; a piece of so many is copied to a core's own cache
_LEAST_BLOCK_BYTES = 256  # narrower blocks of a row waste too much of what is fetched with them
_CACHE_SHARE = 4  # rows read at random stay in the shared cache only if they take at most 1 in so many of its bytes
_NEAR_SHARE = 2  # and in a core's own, beside the index and the results
_TASKS_FOR_A_THREAD, _LONGER = 6, 8  # which let threads end together; any more tasks are so many times the least
_MOST_HEADS = 32  # of a block, whose weights are copied together
ROW_BYTES = 32  # of work for each member and each group, besides their values


class Grouped(NamedTuple):
    """The dtypes of the members' rows, of the arithmetic and of the result."""

    reducer: Reduction
    source: dtypes.DType
    term: dtypes.DType
    dtype: dtypes.DType

    @staticmethod
    def of(reducer: Reduction, source: dtypes.DType, dtype: dtypes.DType, positions: int) -> "Grouped":
        """`positions` is how many its states must tell apart."""
        return Grouped(reducer, source, term_dtype(reducer, source, dtype, positions >= MOST_POSITIONS), dtype)

    def from_zeros(self, problem: Problem) -> Problem:
        """With the arithmetic for results that are 0 where a group is empty."""
        return problem._replace(
            reducer=REDUCER_MEMBERS[self.reducer.name],
            term=dtype_member(self.term),
            total=dtype_member(total_dtype(self.reducer, self.term)),
            has_positions=problem.winners.given,
            counts=self.reducer.empty != 0,
        )

    def scales(self, problem: Problem) -> bool:
        """Whether the members are multiplied by their weights in a pass of their own. The loops of sums do that too."""
        fuses = self.reducer.adds and (dtypes.is_float(self.term) or not problem.has_heads)
        return problem.weights.given and not fuses

    def stages(self, problem: Problem) -> bool:
        """Whether the members must be copied before the loops can read them."""
        if (problem.source.step != 1 and problem.width > 1) or self.scales(problem) or problem.lifts:
            return True
        reads_halves = self.term == dtypes.FLOAT32 and self.reducer.is_tuned and not problem.has_heads
        return not (same_bits(self.source, self.term) or (reads_halves and not problem.winners.given))

    def in_result(self, problem: Problem) -> bool:
        """Whether a group goes from the registers straight to its row of the result."""
        background, is_whole = problem.background, same_bits(self.dtype, self.term)
        if problem.has_positions or len(self.reducer.state) > 1:
            return False
        if background.given:
            starts_right = problem.starts_from_background and background.is_plain(problem.width)
            fits = is_whole and starts_right and not self.reducer.divides
        else:
            fits = is_whole or (self.dtype == self.source and self.term == dtypes.FLOAT32 and not self.stages(problem))
        return fits and problem.result.is_plain(problem.width)

    def work(self, problem: Problem, groups: int) -> float:
        return (problem.lookup.rows + groups) * (problem.width * self.term.itemsize + ROW_BYTES)

    def schedule(self, problem: Problem, groups: int, source_rows: int, target: Target) -> Schedule:
        machine, width, members, item = target.machine, problem.width, problem.lookup.rows, self.term.itemsize
        wanted, in_result, stages = (
            machine.tasks(self.work(problem, groups)),
            self.in_result(problem),
            self.stages(problem),
        )
        # A few long rows are shared out by columns.
        blocks = ceil_div(min(wanted, machine.least_tasks), max(groups, members // PIECE, 1))
        widest = min(
            BLOCK_UNIT if problem.lifts else STAGED_BLOCK if stages else TILE,
            max(width // blocks, _LEAST_BLOCK_BYTES // item),
        )
        if problem.has_heads:
            widest = min(widest, _MOST_HEADS * problem.head_width)
        block = min(even_piece(width, widest, BLOCK_UNIT), width)
        lies_in_lines = (width * item | problem.result.pitch * item) % LINE_BYTES == 0
        source_bytes = source_rows * width * self.source.itemsize
        is_large = 2 * groups * width * item > machine.shared_cache_bytes
        return Schedule(
            tasks=ceil_div(wanted, ceil_div(width, block)),
            index_tasks=index_tasks(target, members + groups),
            block=block,
            in_result=in_result,
            far=source_bytes > machine.core_cache_bytes / _NEAR_SHARE,
            remote=source_bytes > machine.shared_cache_bytes / _CACHE_SHARE,
            streams=in_result and is_large and lies_in_lines and self.dtype.itemsize == item and not problem.in_place,
            stages=stages,
            scales=self.scales(problem),
        )


def for_threads(
    make: Callable[[Problem, Schedule], object], problem: Problem, schedule: Schedule, work: float, machine: Machine
) -> Callable[[int], object]:
    """The kernel for each number of threads, where no cut changes a result. Each task starts with a search."""
    long_tasks = schedule.tasks * machine.tasks(work / _LONGER) // machine.tasks(work)
    return lambda threads: make(
        problem, schedule._replace(tasks=min(schedule.tasks, max(long_tasks, _TASKS_FOR_A_THREAD * threads)))
    )


def sort_tasks(target: Target, rows: int, groups: int) -> int:
    return min(index_tasks(target, 2 * rows + groups), 2 * target.machine.least_tasks)


def plan_dots(
    problem: Problem, source_rows: int, dtypes_read: Sequence[dtypes.DType], term: dtypes.DType, target: Target
) -> tuple[Schedule, float]:
    """The schedule, and the work. `source_rows` are those that are read at random."""
    (first, second), width, rows = dtypes_read, problem.head_width, problem.lookup.rows
    is_strided = width > 1 and (problem.source.step, problem.background.step) != (1, 1)
    stages = is_strided or first != second or not same_bits(dtypes.working(first), term)
    work = rows * (problem.width * term.itemsize + ROW_BYTES)
    schedule = Schedule(
        tasks=min(target.machine.tasks(work), rows),
        index_tasks=index_tasks(target, rows),
        block=even_piece(width, STAGED_BLOCK if stages else PIECE, BLOCK_UNIT),
        far=source_rows * problem.width * first.itemsize > target.machine.core_cache_bytes / _NEAR_SHARE,
        stages=stages,
    )
    return schedule, work


def plan_sorted(
    problem: Problem, grouped: Grouped, source_rows: int, is_sparse: bool, target: Target
) -> tuple[object, float]:
    """The kernel, and its work."""
    every_slot, rows = not (is_sparse or problem.in_place), problem.lookup.rows
    groups = problem.slots if every_slot or problem.starts.given else min(rows, problem.slots)
    background = 0 if every_slot or problem.in_place else problem.slots * problem.width * grouped.dtype.itemsize
    schedule = grouped.schedule(problem, groups, source_rows, target)._replace(
        index_tasks=sort_tasks(target, rows, groups),
        chunks=min(target.machine.tasks(background), problem.slots),
        every_slot=every_slot,
    )
    return target.compiled("index").sorted_scatter(problem, schedule), grouped.work(problem, groups) + background
