"""From index arrays to offsets in a table, and the check that they are in range."""

import math
from typing import NamedTuple

from adjoint_kernels.backends.cuda.arguments import Fields, Pointer
from adjoint_kernels.backends.cuda.moves import sharing
from adjoint_kernels.backends.cuda.program import Program, count_of, extents, walk
from adjoint_kernels.plugin import Along, Bags, Layout, Lookup, Mode, Rows, Shape, Spec, dtypes


class Located(NamedTuple):
    """One array of indices, with its strides. Each index, times `scale`, is an offset in the table."""

    indices: Fields
    strides: Shape
    scale: int


def indices_at(program: Program, place: int, mode: Mode, limit: int) -> Fields:
    dtype, kept = program.task.operands[place].dtype, mode if mode in ("wrap", "clip") else "drop"
    return {"values": Pointer(place), "dtype": dtype.name, "mode": kept, "limit": limit}


def _check(program: Program, place: int, mode: Mode, limit: int, ascending: bool = False) -> None:
    layout = program.task.operands[place]
    if mode == "drop" or (mode in ("wrap", "clip") and limit > 0) or layout.size == 0:
        return
    axes = extents(layout.shape, layout.strides, order=layout.order)
    program.launch(
        "check",
        sharing(layout.size),
        indices=indices_at(program, place, mode, limit),
        count=layout.size,
        least=-1 if mode == "skip" and layout.dtype.kind == "i" else 0,
        ascending=ascending,
        fault=Pointer(program.first_scratch),
        walk=walk(axes),
    )


def located(offsets: Pointer | None) -> Fields:
    """An index that an earlier launch has resolved."""
    return {"values": offsets, "dtype": "int64", "mode": "located", "limit": 0}


def order_at(lookup: Lookup, first: int) -> int | None:
    """Where among the operands a packed index has its order. Packing has checked and sorted such an index."""
    return first + 1 if isinstance(lookup, Rows) and lookup.grouped else None


def check_lookup(program: Program, lookup: Lookup, first: int) -> None:
    """`first` is the place of the first index array among the operands."""
    if not lookup.trusted and order_at(lookup, first) is None:
        for place, limit in enumerate(lookup.limits, first):
            _check(program, place, lookup.mode, limit)


def check_bags(program: Program, bags: Bags) -> None:
    check_lookup(program, bags.lookup, 1)
    if bags.offsets_dtype is not None:
        _check(program, len(bags.indices), "raise", bags.members + 1, ascending=True)


def locate(program: Program, lookup: Lookup, first: int, table_strides: Shape) -> Located:
    """The index itself where its axes have one stride in the table, and otherwise offsets computed from it."""
    index = program.task.operands[first]
    sizes, strides = (tuple(each[axis] for axis in lookup.axes) for each in (lookup.table, table_strides))
    axes = extents(sizes, strides)
    if len(lookup.limits) == 1 and (len(axes) == 1 or 0 in sizes):
        return Located(indices_at(program, first, lookup.mode, lookup.limits[0]), index.strides, axes[0].strides[0])

    scale = math.gcd(*(stride for size, stride in zip(sizes, strides, strict=True) if size > 1)) or 1
    offsets = program.scratch(index.size, 8)
    for part, (size, stride) in enumerate(zip(sizes, strides, strict=True)):
        place, divisor = (first, math.prod(sizes[part + 1 :])) if isinstance(lookup, Along) else (first + part, 1)
        visited = extents(index.shape, program.task.operands[place].strides, order=index.order)
        program.launch(
            "locate",
            sharing(count_of(visited)),
            indices=indices_at(program, place, lookup.mode, lookup.limits[place - first]),
            count=index.size,
            first=part == 0,
            stride=stride // scale,
            divisor=divisor,
            size=max(size, 1),
            offsets=offsets,
            walk=walk(visited),
        )
    return Located(located(offsets), Layout.dense(Spec(index.shape, dtypes.INT64), index.order).strides, scale)


def spread(lookup: Lookup, index_strides: Shape, table_strides: Shape) -> tuple[Shape, Shape]:
    """The strides of the index and of the table along each axis of what is looked up."""
    return lookup.spread(index_strides), lookup.carried(table_strides)
