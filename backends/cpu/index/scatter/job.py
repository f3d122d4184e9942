"""A scatter as the planners see it: its sizes, its arithmetic, and the problem that its kernel is given."""

import math

import numpy as np

from adjoint_kernels.backends.cpu.index import problem
from adjoint_kernels.backends.cpu.index.folding import Folded, Roles, fold
from adjoint_kernels.backends.cpu.index.problem import (
    BLOCK_UNIT,
    INDEX_BYTES,
    MOST_POSITIONS,
    PIECE,
    SPARSE,
    TILE,
    Problem,
    View,
)
from adjoint_kernels.backends.cpu.planning import (
    LINE_BYTES,
    REDUCER_MEMBERS,
    Target,
    ceil_div,
    dtype_member,
    even_piece,
)
from adjoint_kernels.lazy import cached_property
from adjoint_kernels.plugin import REDUCERS, Along, Plan, Scatter, Task, dtypes
from adjoint_kernels.pyx import runtime

_NARROW_BYTES = 32  # a longer row is better fetched where it lies than copied to a bucket
WIDE_BYTES = 256  # from here on, sorting costs little beside the rows themselves
_CONVERTED_SPARSE = 16 * SPARSE  # for narrow updates that must be converted, which cost that much more to sort
_NARROW_BRIEF = 4  # so many times the work is still brief for narrow rows, which cost the most to cut up

_BY_SIZE = {dtype.itemsize: dtype for dtype in map(np.dtype, ("uint8", "uint16", "float32", "int64"))}


class Job:
    def __init__(self, task: Task, scatter: Scatter, target: Target, folded: Folded | None = None) -> None:
        self.task, self.scatter, self.target, self.machine = task, scatter, target, target.machine
        self.reducer, count = REDUCERS[scatter.reducer], len(task.operands)
        self.updates = count - self.reducer.arrays
        self.folded = folded or fold(
            Roles(scatter.lookup, task.operands + task.results, scatter.fill is None, range(self.updates, count))
        )
        self.is_ranged, self.has_state = getattr(scatter.lookup, "ranged", False), self.reducer.has_state
        self.is_grouped = self.is_ranged or getattr(scatter.lookup, "grouped", False)
        self.planes, self.width = self.folded.plane_count, self.folded.columns.size
        self.plane_rows, self.plane_slots = self.folded.plane_rows, self.folded.plane_slots
        self.rows, self.slots = self.planes * self.plane_rows, self.planes * self.plane_slots
        self.has_winners = scatter.returns != "values"
        self.has_positions = self.has_winners or self.reducer.picks_an_end
        self.fits_tables = self.has_state and self.reducer.arrays == 1
        """Whether the loops that fold terms into tables can take them."""
        self.term = problem.term_dtype(self.reducer, scatter.source, scatter.dtype, self.rows >= MOST_POSITIONS)
        self.total = problem.total_dtype(self.reducer, self.term) if self.most_terms() > PIECE else self.term
        self.row_bytes = self.width * self.term.itemsize
        self.is_narrow = self.row_bytes <= _NARROW_BYTES
        self.work = self.rows * (self.row_bytes + 2 * INDEX_BYTES) + self.slots * self.width * self.total.itemsize
        self.block = min(
            LINE_BYTES // self.term.itemsize if folded else even_piece(self.width, TILE, BLOCK_UNIT), self.width
        )
        self.panels = self.planes * ceil_div(self.width, self.block)

    @cached_property
    def side_by_side(self) -> "Job | None":
        """The same job, with planes that share the index for its columns. A table takes a cache line of them."""
        folded = self.folded.with_columns()
        return None if folded is self.folded else Job(self.task, self.scatter, self.target, folded)

    def most_terms(self) -> int:
        """That any slot can have."""
        lookup = self.scatter.lookup
        if isinstance(lookup, Along) and lookup.windows:
            return math.prod(axis.transposed().most_taps for axis in lookup.windows)
        return self.plane_rows // self.folded.lane_count

    @property
    def is_sparse(self) -> bool:
        """Whether there are too few updates to be worth visiting every slot."""
        is_plain = problem.same_bits(self.scatter.dtype, self.term) and not (self.reducer.divides or self.has_winners)
        return self.slots > (_CONVERTED_SPARSE if self.is_narrow and not is_plain else SPARSE) * self.rows

    @property
    def is_brief(self) -> bool:
        """Whether one thread takes about a millisecond at most. Cutting it for many would cost more than it saves."""
        return self.work < self.machine.large_bytes * (_NARROW_BRIEF if self.is_narrow else 1)

    @property
    def threads(self) -> int:
        """That would run it now. Only for what `explain` says, since a plan outlives the setting."""
        return min(runtime.threads(), self.machine.workers(self.work))

    @property
    def rounds(self) -> bool:
        """Whether the bits depend on where the updates are cut. If not, the cut may follow the number of threads."""
        return dtypes.is_float(self.term) and not self.reducer.selects

    @property
    def carries(self) -> bool:
        """Whether a private table of long sums stays in float32. Its rows must outweigh the counts that it needs."""
        is_plain_sum = self.reducer.adds and not self.reducer.skips_nan
        return is_plain_sum and self.total != self.term and self.block * self.term.itemsize > _NARROW_BYTES

    @property
    def must_sort(self) -> bool:
        """So that the cost in place does not depend on the target's size, and unused slots are not converted."""
        may_be_in_place = self.task.in_place or (self.rounds and self.scatter.fill is None)
        converts = self.scatter.dtype != self.total and not self.reducer.replaces
        return (may_be_in_place or converts) and self.is_sparse and self.slots * self.width > TILE

    @property
    def starts_from_background(self) -> bool:
        scatter = self.scatter
        if self.reducer.replaces or (scatter.fill is None and scatter.include_self):
            return True
        is_identity = scatter.fill == dtypes.identity(scatter.reducer, scatter.dtype)
        return is_identity and not self.has_positions and not self.reducer.counts

    @property
    def counts(self) -> bool:
        """Whether each slot's number of updates matters. It does not if a state with no terms finishes as the fill."""
        reducer, fill = self.reducer, self.scatter.fill
        if reducer.skips_nan or reducer.is_moment:
            return not (fill == reducer.empty or (fill != fill and math.isnan(reducer.empty)))
        return reducer.divides or not self.starts_from_background

    @property
    def slot_bytes(self) -> int:
        """Of a table's states for one block of columns, with any count."""
        parts = 2 if self.has_positions else len(self.reducer.state)
        return self.block * self.total.itemsize * parts + dtypes.INT64.itemsize * self.counts

    @property
    def table_bytes(self) -> int:
        """Of the private table for one block of one plane."""
        carried = self.block * self.term.itemsize + dtypes.INT64.itemsize
        return self.plane_slots * (carried if self.carries else self.slot_bytes)

    def problem(
        self, folded: Folded, term: dtypes.DType, total: dtypes.DType, stored_as: dtypes.DType | None = None
    ) -> Problem:
        scatter, updates, statistic, fill = self.scatter, self.updates, self.scatter.statistic, self.scatter.fill
        return Problem(
            folded.lookup(),
            folded.plane_count * folded.plane_slots,
            folded.columns.size,
            source=folded.view(updates, stored_as),
            result=problem.filled(0, scatter.dtype)
            if scatter.returns == "positions"
            else folded.view(len(self.task.operands), stored_as),
            second=folded.view(updates + 1) if self.reducer.arrays > 1 else View(),
            guarded=self.task.protected,
            winners=folded.view(len(folded.arrays) - 1) if self.has_winners else View(),
            background=folded.view(0, stored_as) if fill is None else problem.filled(fill, scatter.dtype, stored_as),
            in_place=self.task.in_place,
            plane_rows=max(folded.plane_rows, 1),
            lanes=folded.lane_count,
            reducer=REDUCER_MEMBERS[scatter.reducer],
            ddof=statistic.ddof,
            term=dtype_member(term),
            total=dtype_member(total),
            has_positions=self.has_positions,
            starts_from_background=self.starts_from_background,
            counts=self.counts,
        ).grouped_as(scatter.lookup, self.task, folded.indices.start)

    def in_tables(self, merges: bool, carries: bool = False) -> tuple[Problem, bool]:
        """The problem for the kernels that fold into tables, and whether the first can be the result itself."""
        replaces = self.reducer.replaces
        # Only by positions can the tables of a replacement be merged. Otherwise it just moves bits.
        has_positions = self.has_positions or (merges and replaces)
        bits = _BY_SIZE[self.scatter.dtype.itemsize] if replaces and not has_positions else None
        folded = self.problem(self.folded, *((self.term, self.total) if bits is None else (bits, bits, bits)))
        is_simple = len(self.reducer.state) == 1 and not (
            has_positions or folded.counts or (merges and self.task.protected)
        )
        lies_dense = folded.result.is_plain(self.width) and (self.slots == 1 or folded.result.pitch == self.width)
        holds_states = bits is not None or problem.same_bits(self.scatter.dtype, self.term if carries else self.total)
        in_result = is_simple and lies_dense and holds_states and self.block == self.width
        counts = folded.counts or (self.task.in_place and not in_result)  # only slots that have updates may be written
        return folded._replace(has_positions=has_positions, counts=counts), in_result

    def driven(self, kernel: object, work: float, details: str = "") -> Plan:
        return problem.driven(kernel, self.task, self.target, work, details)
