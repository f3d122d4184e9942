"""Gathers, scatters and bags."""

import math
from collections.abc import Sequence

from adjoint_kernels.backends.cuda import lookups, moves, segments, window
from adjoint_kernels.backends.cuda.arguments import Fields, Pointer
from adjoint_kernels.backends.cuda.catalogue import WARP
from adjoint_kernels.backends.cuda.program import Program, count_of, extents, walk
from adjoint_kernels.backends.cuda.reducers import destination, fits_32_bits, terms_of
from adjoint_kernels.backends.cuda.segments import Entries, Slots
from adjoint_kernels.plugin import (
    REDUCERS,
    Along,
    BagDots,
    BagReduce,
    Bags,
    BagScatter,
    Gather,
    Layout,
    Loop,
    Scatter,
    Shape,
    dtypes,
)

_MOST_SERIAL_ROWS = 256


def gather(program: Program, primitive: Gather) -> None:
    lookup, table, (result,) = primitive.lookup, program.task.operands[0], program.task.results
    lookups.check_lookup(program, lookup, 1)
    if result.size:
        indices, strides, scale = lookups.locate(program, lookup, 1, table.strides)
        axes = extents(result.shape, *lookups.spread(lookup, strides, table.strides), order=result.order)
        moves.move(program, axes, result.dtype.itemsize, Pointer(0), program.result(), indices, scale)


def _number_entries(
    program: Program, key: tuple[str, int], indices: Fields, axes: Sequence[Loop], wants_sources: bool, **fields: object
) -> tuple[Pointer, Pointer | None]:
    """Each entry's slot and, if wanted, its source."""
    (index, itemsize), count = key, count_of(axes)
    slots, sources = program.scratch(count, itemsize), program.scratch(count, itemsize) if wants_sources else None
    fields = {"scale": 1, "first_slot": 0, "offsets": None, "bags": 0, "offset_stride": 0, "per_bag": 1, **fields}
    kernel, arrays = f"entries<{index}>", {"indices": indices, "slots": slots, "sources": sources}
    program.launch(kernel, moves.sharing(count), **arrays, count=count, walk=walk(axes), **fields)
    return slots, sources


def _units(layout: Layout, axes: Sequence[int]) -> tuple[int, Shape, int, int]:
    """The largest unit of the strides along `axes`; in it, those strides, the lowest offset and the range of all."""
    strides = [stride if axis in axes and layout.shape[axis] > 1 else 0 for axis, stride in enumerate(layout.strides)]
    unit = math.gcd(*strides)
    counted = tuple(stride // (unit or 1) for stride in strides)
    reaches = [stride * (size - 1) for size, stride in zip(layout.shape, counted, strict=True)]
    return unit, counted, sum(min(reach, 0) for reach in reaches), sum(map(abs, reaches)) + 1


def _start_results(program: Program, scatter: Scatter) -> tuple[Pointer | None, Pointer | None]:
    """Give every slot what it holds if no index names it. From here on a scatter is in place."""
    result = program.task.results[0]
    values, positions = program.values_and_positions(scatter.returns)
    if positions:
        moves.fill(program, positions, result.size, -1, dtypes.INT64)
    if scatter.fill is not None and values:
        moves.fill(program, values, result.size, scatter.fill, scatter.dtype)
    elif scatter.fill is None and (values or scatter.include_self) and not program.task.in_place:
        values = moves.copy(program, Pointer(0), program.task.operands[0], result.order, values)
    return values, positions


def _entry_axes(scatter: Scatter, index: Layout) -> tuple[Shape, int]:
    """The axes of the updates that make entries, in the order of their numbers, and how many make one position."""
    lookup = scatter.lookup
    if not isinstance(lookup, Along):
        return tuple(range(lookup.axes[0], lookup.axes[0] + len(index.shape))), index.size
    if scatter.returns == "values" and tuple(axis for axis in index.order if axis in lookup.axes) == lookup.axes:
        return index.order, index.size
    others = tuple(axis for axis in index.order if axis not in lookup.axes)
    return (*others, *lookup.axes), math.prod(index.shape[axis] for axis in lookup.axes)


def scatter(program: Program, primitive: Scatter) -> None:
    lookup, operands, result = primitive.lookup, program.task.operands, program.task.results[0]
    first, updates = int(primitive.fill is None), operands[-1]
    lookups.check_lookup(program, lookup, first)
    if result.size == 0 or window.gather_winners(program, primitive):
        return
    values, positions = _start_results(program, primitive)
    if updates.size == 0:
        return

    order, plane = _entry_axes(primitive, operands[first])
    keyed = range(len(lookup.table)) if isinstance(lookup, Along) else lookup.axes
    slot_stride, key_strides, first_slot, limit = _units(result, keyed)
    row_stride, row_strides, _, row_range = _units(updates, order)
    tunable = fits_32_bits(operands[first].size, limit, row_range) and dtypes.is_float(primitive.source)
    source = Pointer(len(operands) - 1)
    terms = terms_of(source, primitive.reducer, primitive.source, primitive.dtype, positions is not None, tunable)

    indices, index_strides, scale = lookups.locate(program, lookup, first, key_strides)
    axes = extents(updates.shape, *lookups.spread(lookup, index_strides, key_strides), row_strides, order=order)
    (_, (step,)), *uneven = extents(updates.shape, row_strides, order=order)
    keys, rows = _number_entries(
        program, terms.reducer.key, indices, axes, bool(uneven), scale=scale, first_slot=first_slot
    )
    entries = Entries(count_of(axes), keys, row_stride * (1 if uneven else step), rows, plane=plane)

    _, result_strides = lookups.spread(lookup, index_strides, result.strides)
    across = sorted(set(range(len(updates.shape))) - set(order), key=lambda axis: -abs(result_strides[axis]))
    columns = extents(updates.shape, updates.strides, result_strides, order=across)
    results = destination(
        values, positions, primitive.dtype, "by_count" if REDUCERS[primitive.reducer].divides else "total"
    )
    slots = Slots(results, slot_stride, first_slot, primitive.include_self and primitive.fill is None)
    segments.reduce(program, terms, segments.sort(program, entries, limit, terms.reducer), columns, slots)


def _members(program: Program, bags: Bags, key: tuple[str, int]) -> tuple[Pointer, Pointer]:
    """Each member's row of the table, and its bag."""
    operands, ragged = program.task.operands, bags.offsets_dtype is not None
    rows, owners = _number_entries(
        program,
        key,
        lookups.indices_at(program, 1, bags.mode, bags.size),
        extents(bags.index_shape, operands[1].strides),
        True,
        bags=bags.bags,
        per_bag=1 if ragged else bags.index_shape[1],
        offsets=lookups.indices_at(program, 2, "drop", 0) if ragged else None,
        offset_stride=operands[2].strides[0] if ragged else 0,
    )
    assert owners is not None
    return rows, owners


def _bags(program: Program, primitive: BagReduce | BagScatter, reducer: str, returns: str) -> None:
    """A bag's reduction and its transpose differ in which of an entry's bag and row is the key."""
    bags, operands, result = primitive.bags, program.task.operands, program.task.results[0]
    forward, ragged = isinstance(primitive, BagReduce), bags.offsets_dtype is not None
    lookups.check_bags(program, bags)
    values, positions = program.values_and_positions(returns)
    per_bag = 0 if ragged else bags.index_shape[1]
    if not (forward and per_bag and bags.mode in ("raise", "wrap", "clip")):  # otherwise every bag has a term
        for pointer, value, dtype in ((values, 0, primitive.dtype), (positions, -1, dtypes.INT64)):
            if pointer:
                moves.fill(program, pointer, result.size, value, dtype)
    if 0 in (bags.members, bags.bags, bags.size, bags.width):
        return

    tunable = fits_32_bits(bags.members, bags.size, bags.bags) and dtypes.is_float(primitive.source)
    tunable &= not primitive.weighted or REDUCERS[reducer].adds
    terms = terms_of(Pointer(0), reducer, primitive.source, primitive.dtype, positions is not None, tunable)
    weights = None
    if primitive.weighted:
        dense = moves.dense(program, Pointer(len(operands) - 1), operands[-1], tuple(range(len(bags.index_shape))))
        weights = {"values": dense, "extra": None, "dtype": operands[-1].dtype.name}
    rows, owners = _members(program, bags, terms.reducer.key)
    keys, sources = (owners, rows) if forward else (rows, owners)
    entries = Entries(bags.members, keys, operands[0].strides[0], sources, weights=weights, plane=bags.members)
    if not forward:
        entries = segments.sort(program, entries, bags.size, terms.reducer)
    results = destination(values, positions, primitive.dtype, "by_count" if REDUCERS[reducer].divides else "total")
    columns = [Loop(bags.width, (operands[0].strides[1], 1))]
    chunk = per_bag if forward and 0 < per_bag <= _MOST_SERIAL_ROWS else None
    segments.reduce(program, terms, entries, columns, Slots(results, bags.width), chunk)


def bag_reduce(program: Program, primitive: BagReduce) -> None:
    _bags(program, primitive, primitive.reducer, primitive.returns)


def bag_scatter(program: Program, primitive: BagScatter) -> None:
    _bags(program, primitive, "sum", "values")


def bag_dots(program: Program, primitive: BagDots) -> None:
    bags, (table, *_, rows) = primitive.bags, program.task.operands
    lookups.check_bags(program, bags)
    if 0 in (bags.members, bags.bags):
        moves.fill(program, program.result(), bags.members, 0, primitive.dtype)
        return
    slots, owners = _members(program, bags, ("i64", 8))
    program.launch(
        "bag_dots",
        bags.members * WARP,
        table=Pointer(0),
        rows=Pointer(len(program.task.operands) - 1),
        slots=slots,
        bags=owners,
        result=program.result(),
        table_dtype=table.dtype.name,
        rows_dtype=rows.dtype.name,
        dtype=primitive.dtype.name,
        count=bags.members,
        width=bags.width,
        table_stride=table.strides[0],
        table_step=table.strides[1],
        rows_stride=rows.strides[0],
        rows_step=rows.strides[1],
    )
