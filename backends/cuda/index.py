"""Gathers, scatters and bags."""

import math
from collections.abc import Sequence

from adjoint_kernels.backends.cuda import dots, lookups, moves, segments, window
from adjoint_kernels.backends.cuda.arguments import Fields, Pointer
from adjoint_kernels.backends.cuda.program import Program, count_of, extents
from adjoint_kernels.backends.cuda.reducers import (
    average_of,
    destination,
    fits_32_bits,
    operand,
    quantile_fields,
    terms_of,
    with_statistic,
)
from adjoint_kernels.backends.cuda.segments import Entries, Numbering, Slots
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
    moves.clear(program, None, positions)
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
    first, record = int(primitive.fill is None), REDUCERS[primitive.reducer]
    lookups.check_lookup(program, lookup, first)
    if result.size == 0 or window.gather_winners(program, primitive):
        return
    values, positions = _start_results(program, primitive)
    if operands[-1].size == 0:
        return

    source, updates, second = moves.terms_at(program, len(operands) - record.arrays, record.arrays)
    order, plane = _entry_axes(primitive, operands[first])
    keyed = range(len(lookup.table)) if isinstance(lookup, Along) else lookup.axes
    slot_stride, key_strides, first_slot, limit = _units(result, keyed)
    row_stride, row_strides, _, row_range = _units(updates, order)
    tunable = fits_32_bits(operands[first].size, limit, row_range) and dtypes.is_float(primitive.source)
    tunable &= record.has_state
    terms = terms_of(source, primitive.reducer, primitive.source, primitive.dtype, positions is not None, tunable)
    terms = terms._replace(second=second)

    indices, index_strides, scale = lookups.locate(program, lookup, first, key_strides)
    axes = extents(updates.shape, *lookups.spread(lookup, index_strides, key_strides), row_strides, order=order)
    (_, (step,)), *uneven = extents(updates.shape, row_strides, order=order)
    numbering = Numbering(indices, axes, {"scale": scale, "first_slot": first_slot})
    _, result_strides = lookups.spread(lookup, index_strides, result.strides)
    across = sorted(set(range(len(updates.shape))) - set(order), key=lambda axis: -abs(result_strides[axis]))
    columns = extents(updates.shape, updates.strides, result_strides, order=across)

    order_at = lookups.order_at(lookup, first)
    needs_order = uneven or positions or order_at is not None or not record.has_state
    if count_of(columns) == 1 and segments.can_carry(terms) and not needs_order:
        terms, entries = segments.carried(program, terms, row_stride * step, numbering, limit)
    else:
        entries = segments.grouped(program, terms.reducer, numbering, bool(uneven), limit, order_at)
        entries = entries._replace(row_stride=row_stride * (1 if uneven else step), plane=plane)
    results = destination(values, positions, primitive.dtype, average_of(primitive.reducer))
    results = with_statistic(results, primitive.reducer, primitive.statistic)
    slots = Slots(results, slot_stride, first_slot, primitive.include_self and primitive.fill is None)
    if not record.has_state:
        quantile = quantile_fields(primitive.reducer, primitive.statistic)
        segments.select(program, terms, quantile, entries, columns, slots, limit)
    else:
        segments.reduce(program, terms, entries, columns, slots)


def _members(program: Program, bags: Bags) -> Numbering:
    """Each member's key is its row of the table, and its source is its bag."""
    operands, offsets = program.task.operands, len(bags.indices)
    if bags.offsets_dtype is None:
        owners: Fields = {"per_bag": bags.index_shape[1]}
    else:
        starts = lookups.indices_at(program, offsets, "drop", 0)
        owners = {"offsets": starts, "offset_stride": operands[offsets].strides[0]}
    indices = lookups.indices_at(program, 1, bags.mode, bags.size)
    return Numbering(indices, extents(bags.index_shape, operands[1].strides), {"bags": bags.bags, **owners})


def _bags(program: Program, primitive: BagReduce | BagScatter, reducer: str, returns: str) -> None:
    """A bag's reduction and its transpose differ in which of an entry's bag and row is the key."""
    bags, operands = primitive.bags, program.task.operands
    forward, ragged = isinstance(primitive, BagReduce), bags.offsets_dtype is not None
    lookups.check_bags(program, bags)
    values, positions = program.values_and_positions(returns)
    per_bag = 0 if ragged else bags.index_shape[1]
    if not (forward and per_bag and bags.mode in ("raise", "wrap", "clip")):  # otherwise every bag has a term
        moves.clear(program, values, positions)
    if 0 in (bags.members, bags.bags, bags.size, bags.width):
        return

    tunable = fits_32_bits(bags.members, bags.size, bags.bags) and dtypes.is_float(primitive.source)
    tunable &= not primitive.weighted or REDUCERS[reducer].adds
    terms = terms_of(Pointer(0), reducer, primitive.source, primitive.dtype, positions is not None, tunable)
    weights = None
    if primitive.weighted:
        dense = moves.dense(program, Pointer(len(operands) - 1), operands[-1], tuple(range(len(bags.index_shape))))
        weights = operand(dense, operands[-1].dtype)
    if forward:
        rows, owners = segments.numbered(program, terms.reducer.key, _members(program, bags), True)
        assert owners is not None
        entries = Entries(bags.members, owners, 0, rows)
    else:
        order_at = lookups.order_at(bags.lookup, 1)
        entries = segments.grouped(program, terms.reducer, _members(program, bags), True, bags.size, order_at)
    entries = entries._replace(row_stride=operands[0].strides[0], weights=weights, plane=bags.members)
    results = destination(values, positions, primitive.dtype, average_of(reducer))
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
        moves.clear(program, program.result(), None)
        return
    slots, owners = segments.numbered(program, ("i64", 8), _members(program, bags), True)
    left = dots.Side(Pointer(0), table, lookups.located(slots), 1)
    right = dots.Side(Pointer(len(program.task.operands) - 1), rows, lookups.located(owners), 1)
    dots.launch(program, left, right, bags.members, 0)
