"""The one problem that the index kernels solve. pyx/index/problem.hpp describes each field."""

import functools
import sys
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from adjoint_kernels.backends.cpu.planning import REDUCER_MEMBERS, Quantile, Target, dtype_member
from adjoint_kernels.plugin import (
    REDUCERS,
    Indirect,
    Layout,
    Loop,
    Mode,
    Plan,
    Reduction,
    Task,
    check_indices,
    dtypes,
    merged_loops,
)
from adjoint_kernels.pyx import runtime

TILE = 1024  # values, as in pyx/index/problem.hpp
PIECE = TILE // 2  # about the most terms that are combined in float32 one after another
INDEX_BYTES = 8  # of work, for each row that is looked up
SPARSE = 8  # with more slots than this for each update, visiting them all costs more than the updates do

BLOCK_UNIT = 16  # columns, which fill whole vectors of every width
MOST_POSITIONS = 2**31  # that float32 states can hold beside their values, and that one table can have
MODES = {"raise": runtime.Mode["refuse"], **runtime.Mode.__members__}
SUM = REDUCERS["sum"]  # the arithmetic of dot products and transposes
_INT64 = dtype_member(dtypes.INT64)


class Axis(NamedTuple):
    extent: int
    stride: int


RowAxes: TypeAlias = Sequence[Axis]  # innermost first
ONE_ROW: RowAxes = (Axis(1, 0),)


class View(NamedTuple):
    """One of a kernel's arrays as a matrix, or with no `place`, a matrix full of the bits of `constant`."""

    place: int = -1
    dtype: int = _INT64
    rows: RowAxes = ONE_ROW
    step: int = 0
    constant: int = 0

    @property
    def given(self) -> bool:
        return self.place >= 0

    @property
    def pitch(self) -> int:
        return self.rows[0].stride

    def is_plain(self, width: int) -> bool:
        """Whether its rows are dense and evenly spaced."""
        return len(self.rows) == 1 and (self.step == 1 or width == 1)


class IndexPart(NamedTuple):
    values: View
    limit: int
    slots: View = View()


class Lookup(NamedTuple):
    rows: int = 0
    parts: Sequence[IndexPart] = ()
    mode: int = MODES["raise"]
    origins: View = View()
    ranged: bool = False


class Layer(NamedTuple):
    quantile: Quantile
    offset: int


class Problem(NamedTuple):
    lookup: Lookup
    slots: int = 0
    width: int = 1
    source: View = View()
    result: View = View()
    guarded: bool = False
    winners: View = View()
    background: View = View()
    in_place: bool = False
    plane_rows: int = sys.maxsize
    lanes: int = 1
    weights: View = View()
    offsets: View = View()
    bags: int = 0
    order: View = View()
    starts: View = View()
    sources: Lookup = Lookup()
    sources_are_grouped: bool = False
    head_width: int = 1
    reducer: int = REDUCER_MEMBERS[SUM.name]
    second: View = View()
    lifts: bool = False
    ddof: float = 0
    term: int = _INT64
    total: int = _INT64
    has_positions: bool = False
    starts_from_background: bool = False
    counts: bool = False

    @property
    def has_heads(self) -> bool:
        return self.weights.given and self.head_width < self.width

    def grouped_as(self, lookup: object, task: Task, place: int) -> "Problem":
        """With the order and the starts that follow the index at `place`, if the lookup has them, or its bounds."""
        if self.lookup.ranged:
            return self._replace(starts=flat_view(place, task.operands[place]))
        if not getattr(lookup, "grouped", False):
            return self
        order, starts = (flat_view(each, task.operands[each]) for each in (place + 1, place + 2))
        return self._replace(order=order, starts=starts, plane_rows=max(task.operands[place].size, 1))


class Schedule(NamedTuple):
    tasks: int
    index_tasks: int
    block: int
    planes: int = 1
    planes_at_once: int = 1
    chunks: int = 1
    bucket_bits: int = 0
    page_bits: int = 0
    in_result: bool = False
    every_slot: bool = True
    far: bool = False
    remote: bool = False
    streams: bool = False
    owners: int = 1
    halves: bool = False
    carries: bool = False
    stages: bool = False
    scales: bool = False
    revisits: bool = False


def row_axes(loops: Sequence[Loop], array: int, unit: int = 1) -> RowAxes:
    """The walk of one of the loops' arrays."""
    if len(loops) == 1:
        return (Axis(loops[0].size or 1, loops[0].strides[array] * unit),)
    own = [Loop(size, (strides[array] * unit,)) for size, strides in loops if size]
    return [Axis(size, strides[0]) for size, strides in reversed(merged_loops(own) if len(own) > 1 else own)] or ONE_ROW


def loops_of(layout: Layout) -> list[Loop]:
    return [Loop(size, (stride,)) for size, stride in zip(layout.shape, layout.strides, strict=True)]


def flat_view(place: int, layout: Layout) -> View:
    """A row for each element, in row-major order."""
    return View(place, dtype_member(layout.dtype), row_axes(loops_of(layout), 0))


def flat_lookup(task: Task, place: int, limit: int, mode: Mode, slot_stride: int = 1) -> Lookup:
    """Of the one index that is the operand at `place`."""
    index = task.operands[place]
    part = IndexPart(flat_view(place, index), limit, View(rows=[Axis(limit, slot_stride)]))
    return Lookup(index.size, [part], MODES[mode])


@functools.lru_cache(maxsize=256)
def filled(value: dtypes.Scalar, dtype: dtypes.DType, stored_as: dtypes.DType | None = None) -> View:
    bits = int.from_bytes(np.full((), value, dtype).tobytes().ljust(8, b"\0"), sys.byteorder)
    return View(-1, dtype_member(dtype if stored_as is None else stored_as), constant=bits)


def term_dtype(
    reducer: Reduction, source: dtypes.DType, dtype: dtypes.DType, many_positions: bool = False
) -> dtypes.DType:
    """The narrowest type that the kernels compute in, and that holds the terms, the results and any position."""
    if reducer.counts or reducer.is_moment:
        return dtypes.FLOAT64
    if not dtypes.is_float(dtype):
        compares = reducer.compares or reducer.replaces or not reducer.has_state
        return dtypes.UINT64 if dtype == dtypes.UINT64 and compares else dtypes.INT64
    narrow = dtypes.is_float(source) and dtypes.FLOAT64 not in (source, dtype) and not many_positions
    return dtypes.FLOAT32 if narrow else dtypes.FLOAT64


def total_dtype(reducer: Reduction, term: dtypes.DType) -> dtypes.DType:
    """The type in which any number of terms are combined accurately."""
    return dtypes.FLOAT64 if term == dtypes.FLOAT32 and not reducer.selects else term


def same_bits(a: dtypes.DType, b: dtypes.DType) -> bool:
    return a == b or {a, b} == {dtypes.INT64, dtypes.UINT64}


def driven(kernel: object, task: Task, target: Target, work: float, details: str = "") -> Plan:
    primitive: Any = task.primitive
    return target.driven(kernel, work, details, on_fault=functools.partial(check_indices, primitive))


def how_grouped(problem: Problem) -> str:
    """What `explain` says after the name of a kernel that sorts."""
    return ", which the packed index has done" if problem.starts.given else ", unless the index is sorted already"


def index_tasks(target: Target, rows: int) -> int:
    return target.machine.tasks(INDEX_BYTES * rows)


def plan_check(task: Task, target: Target, first: int, limits: Iterable[int], mode: Mode, **bags: Any) -> Plan:
    """For a result that is empty. The index is the operands from `first` on."""
    assert isinstance(task.primitive, Indirect)
    parts = [IndexPart(flat_view(place, task.operands[place]), limit) for place, limit in enumerate(limits, first)]
    rows = task.operands[first].size
    problem, tasks = Problem(Lookup(rows, parts, MODES[mode]), **bags), index_tasks(target, rows)
    kernel = target.compiled("index").check(problem, Schedule(tasks, tasks, 1))
    return driven(kernel, task, target, INDEX_BYTES * rows, "nothing to compute but a check of the index")
