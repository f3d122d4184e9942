"""The distance transform, an axis at a time."""

import sys

from adjoint_kernels.backends.cuda.arguments import Fields, Pointer
from adjoint_kernels.backends.cuda.lines import Lines, Placed, scratch_array
from adjoint_kernels.backends.cuda.program import Program, cover
from adjoint_kernels.backends.cuda.reducers import destination
from adjoint_kernels.backends.cuda.scans import Scanner
from adjoint_kernels.plugin import Distances, Layout, Series, Spec, dtypes

_REFINEMENT = 8  # as cuda/distances.cu has it


def _gaps(program: Program, mask: Placed, lines: Lines, result: Fields) -> None:
    """The steps since the last zero are a recurrence, with the mask as both its terms and its decays."""
    spec = Spec(mask.layout.shape, dtypes.for_index(lines.steps))
    since, until = (scratch_array(program, spec, lines.order).values for _ in range(2))
    for counts, reverse in ((since, False), (until, True)):
        scanner = Scanner(program, Series(spec.shape, lines.axis, reverse), lines.order)
        scanner.recur("entering", [mask, mask], destination(counts, None, spec.dtype), is_fragile=False)
    sizes = {"count": mask.layout.size, "steps": lines.steps, "inner": lines.inner}
    program.launch("gaps", mask.layout.size, since=since, until=until, dtype=spec.dtype.name, result=result, **sizes)


def _envelope(program: Program, squares: Pointer, lines: Lines, result: Fields) -> None:
    pace, coarser, dtype = 1, None, dtypes.for_index(lines.steps)
    while pace * _REFINEMENT < lines.steps:
        pace *= _REFINEMENT
    while pace:
        outputs = cover(lines.steps, pace)
        count = lines.number * outputs
        winners = program.scratch(count, dtype.itemsize) if pace > 1 else None
        arrays = {"squares": squares, "coarser": coarser, "winners": winners, "dtype": dtype.name, "result": result}
        program.launch(
            "envelope", count, **arrays, count=count, steps=lines.steps, pace=pace, outputs=outputs, inner=lines.inner
        )
        pace, coarser = pace // _REFINEMENT, winners


def distances(program: Program, primitive: Distances) -> None:
    """The longest axis goes first, since a thread of the others may go through a whole line."""
    (layout,), order = program.task.operands, program.task.results[0].order
    axes = sorted(zip(primitive.axes, primitive.spacing, strict=True), key=lambda each: -layout.shape[each[0]])
    if not axes:
        axes, order = [(len(order), 1.0)], (*order, len(order))
        layout = Layout((*layout.shape, 1), layout.dtype, (*layout.strides, 0))
    squares = [program.scratch(layout.size, 8) for _ in axes[1:3]]
    for turn, (axis, spacing) in enumerate(axes):
        is_last, lines = turn == len(axes) - 1, Lines([layout], axis, order)
        values, dtype = (program.result(), primitive.dtype) if is_last else (squares[turn % 2], dtypes.FLOAT64)
        scales = {"spacing": min(spacing / primitive.unit, sys.float_info.max), "unit": primitive.unit}
        result = {"values": values, "dtype": dtype.name, "takes_root": is_last, **scales}
        if turn == 0:
            _gaps(program, Placed(Pointer(0), layout), lines, result)
        else:
            _envelope(program, squares[(turn - 1) % 2], lines, result)
