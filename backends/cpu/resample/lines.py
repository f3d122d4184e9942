"""Plans passes along one axis at a time, in which the lines of an array take a lane each."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from adjoint_kernels.backends.cpu.planning import dtype_member, round_up
from adjoint_kernels.backends.cpu.resample.records import Job, Walk, walk
from adjoint_kernels.plugin import Array, Layout, Spec, dtypes
from adjoint_kernels.pyx import runtime

_PANEL_ROW_BYTES = 256  # a shorter row costs more to find than to copy
_SHORTEST_ROW = 8  # values; fewer neighbouring lines are copied a line at a time
_FEW_VECTORS = 4  # of lines; with fewer, a copy of one vector of them is much of the array
_FEWEST_LINES = 3  # that repay a vector's width of memory and arithmetic


class LineSide(NamedTuple):
    dtype: int
    lines: Walk
    step: int
    by_rows: bool


class Lines(NamedTuple):
    working: int
    source: LineSide
    result: LineSide
    length: int
    width: int
    tasks: int


class Pass(NamedTuple):
    axis: int
    make: Callable[[Lines], Any]
    """Gives its kernel."""
    cost: int
    """For each value, as bytes moved."""


def panel_width(job: Job, layout: Layout, axis: int, working: dtypes.DType) -> int:
    """1 if the lines are few, and so long that a vector of them would be much of the array."""
    length, machine, vector_bytes = layout.shape[axis], job.target.machine, job.compiled.VECTOR_BYTES
    lanes, count = vector_bytes // working.itemsize, layout.size // length
    if count < _FEWEST_LINES or (length * vector_bytes > machine.scratch_bytes and count < _FEW_VECTORS * lanes):
        return 1
    row_bytes = min(_PANEL_ROW_BYTES, machine.table_bytes // 2 // length)
    return min(max(row_bytes // vector_bytes, 1) * lanes, round_up(count, lanes))


def _side(layout: Layout, axis: int, others: Sequence[int]) -> LineSide:
    lines = walk((layout.shape[each] for each in others), (layout.strides[each] for each in others))
    step = layout.strides[axis]
    by_rows = abs(lines.strides[-1]) < abs(step) and lines.sizes[-1] >= _SHORTEST_ROW
    return LineSide(dtype_member(layout.dtype), lines, step, by_rows)


def plan_passes(
    job: Job, passes: Sequence[Pass], source: Layout, result: Layout, working: dtypes.DType, spoils: bool = False
) -> Callable[[Array, Array], None]:
    """The first reads the source, and the last writes the result.

    Between them the values are kept in the source if this `spoils` it, or else in the result if its dtype allows.
    """
    machine, drivers = job.target.machine, []
    is_apart = result.dtype != working and len(passes) > 1 and not spoils
    between = Layout.dense(Spec(result.shape, working), result.order) if is_apart else source if spoils else result
    for number, (axis, make, cost) in enumerate(passes):
        read, written = between if number else source, between if number < len(passes) - 1 else result
        others = [each for each in result.order if each != axis]
        width, work = panel_width(job, result, axis, working), result.size * cost
        sides = _side(read, axis, others), _side(written, axis, others)
        if not any(side.by_rows for side in sides):  # a panel is then filled a vector of lines at a time anyway
            width = min(width, job.compiled.VECTOR_BYTES // working.itemsize)
        lines = Lines(dtype_member(working), *sides, result.shape[axis], width, machine.tasks(work))
        drivers.append(job.target.driven(make(lines), work).run)

    def run(given: Array, wanted: Array) -> None:
        held = runtime.empty(*between) if is_apart else given if spoils else wanted
        for driver in drivers[:-1]:
            driver(given, held)
            given = held
        drivers[-1](given, wanted)

    return run
