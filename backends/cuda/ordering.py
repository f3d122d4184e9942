"""The stable order of the terms of some lines, or of rows by their labels."""

from typing import NamedTuple

import numpy as np

from adjoint_kernels.backends.cuda import lookups, moves, segments
from adjoint_kernels.backends.cuda.arguments import Fields, Pointer
from adjoint_kernels.backends.cuda.lines import Lines, Placed
from adjoint_kernels.backends.cuda.program import Program
from adjoint_kernels.backends.cuda.reducers import STRUCTS, operand
from adjoint_kernels.plugin import Loop, dtypes


class Sorted(NamedTuple):
    keys: Pointer
    order: Pointer
    wide: bool
    size: int


def _sorted_by(program: Program, keys: Pointer, count: int, bits: int) -> tuple[Pointer, Pointer]:
    """Unsigned keys, by 32 bits at a time. With their order."""
    halves, order = 1 + (bits > 32), None

    def taken(values: Pointer, itemsize: int, by: Pointer) -> Pointer:
        result = program.scratch(count, itemsize)
        moves.move(program, [Loop(count, (1, 0))], itemsize, values, result, lookups.located(by), 1)
        return result

    for half in range(halves):
        digits = {**lookups.located(keys._replace(offset=4 * half)), "dtype": "uint32"}
        numbering = segments.Numbering(digits, [Loop(count, (halves,))])
        step = segments.grouped(program, STRUCTS["General<i64>"], numbering, False, 2 ** min(bits, 32) - 1, None).order
        assert step is not None
        keys, order = taken(keys, 4 * halves, step), taken(order, 8, step) if order else step
    assert order is not None
    return keys, order


def sorted_terms(program: Program, values: Pointer, lines: Lines, bounds: Fields | None = None) -> Sorted:
    """All together, numbered line after line. `bounds` may give the steps an order. NaN is the greatest."""
    dtype, count = lines.layouts[0].dtype, lines.number * lines.steps
    key_bytes = max(dtype.itemsize, 4)
    keys, wide = program.scratch(count, key_bytes), key_bytes == 8
    terms = {"terms": operand(values, dtype), "lines": lines.fields, "steps": lines.steps}
    program.launch("line_keys", count, **terms, bounds=bounds, keys=keys, wide=wide)
    bits = 8 * (dtype.itemsize if dtype.kind == "u" else key_bytes)
    return Sorted(*_sorted_by(program, keys, count, bits), wide, count)


def sorted_labels(program: Program, labels: Placed, dtype: dtypes.DType) -> Sorted:
    """By their bits, taken as that dtype."""
    return sorted_terms(program, labels.values, Lines([labels.layout._replace(dtype=dtype)], 0, (0,)))


def grouped_labels(program: Program, labels: Placed) -> Sorted:
    """With equal labels together, in the fewest passes."""
    return sorted_labels(program, labels, np.dtype(f"u{labels.layout.dtype.itemsize}"))
