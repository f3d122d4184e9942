"""Indirect reads and writes, through the flat address in the table of every element looked up."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from adjoint_kernels.backends.reference.reducers import UFUNCS, are_numbers, moment, numbered, quantile, widened
from adjoint_kernels.plugin import (
    REDUCERS,
    Array,
    BagDots,
    BagReduce,
    Bags,
    BagScatter,
    EdgeDots,
    EdgeReduce,
    Edges,
    Gather,
    Lookup,
    Rows,
    Scatter,
    SegmentSoftmax,
    dtypes,
    resolve_index,
)


def _addresses(lookup: Lookup, indices: Sequence[Array]) -> tuple[Array, Array, Array]:
    """A mask of the elements that are not dropped, then the address and the position of each of those."""
    slots = [resolve_index(index, limit, lookup.mode) for index, limit in zip(indices, lookup.limits, strict=False)]
    grid, spanned = list(np.indices(lookup.shape, sparse=True)), lookup.axes
    if isinstance(lookup, Rows):
        first = lookup.axes[0]
        spanned = tuple(range(first, first + len(lookup.index_shape)))
        trailing = (1,) * (len(lookup.table) - lookup.axes[-1] - 1)
        slots = [slot.reshape(slot.shape + trailing) for slot in slots]
        grid[first : first + len(spanned)] = slots
    else:
        rest = slots[0]
        for axis in reversed(lookup.axes):
            rest, grid[axis] = np.divmod(rest, max(lookup.table[axis], 1))
    kept = np.broadcast_to(functools.reduce(np.minimum, slots) >= 0, lookup.shape)
    address = sum(coordinate * math.prod(lookup.table[axis + 1 :]) for axis, coordinate in enumerate(grid))
    return kept, np.broadcast_to(address, lookup.shape)[kept], numbered(lookup.shape, spanned)[kept]


def gather(primitive: Gather, table: Array, *indices: Array) -> Array:
    kept, addresses, _ = _addresses(primitive.lookup, indices)
    result = np.zeros(kept.shape, table.dtype)
    result[kept] = table.ravel()[addresses]
    return result


def _reduce_into(result: Array, reducer: str, addresses: Array, terms: Array, positions: Array) -> tuple[Array, Array]:
    """Overwrite each slot that has terms with their reduction. Also returns the winners' positions."""
    flat, winners = result.flatten(), np.full(result.size, -1)
    combine = REDUCERS[reducer].combine
    if not REDUCERS[reducer].selects:
        flat[addresses] = dtypes.identity(combine, flat.dtype)
        UFUNCS[combine].at(flat, addresses, terms)
        if REDUCERS[reducer].divides:
            flat /= np.maximum(np.bincount(addresses, minlength=flat.size), 1)
    else:
        candidates = np.arange(terms.size)[:: 1 if combine == "first" else -1]
        if REDUCERS[reducer].compares:
            flat[addresses] = terms
            {"max": np.maximum, "min": np.minimum}[combine].at(flat, addresses, terms)
            (candidates,) = np.nonzero((terms == flat[addresses]) | (terms != terms))
        slots, first = np.unique(addresses[candidates], return_index=True)
        flat[slots], winners[slots] = terms[candidates[first]], positions[candidates[first]]
    return flat.reshape(result.shape), winners.reshape(result.shape)


def _statistic_into(
    result: Array, primitive: Scatter, addresses: Array, arrays: Sequence[Array], positions: Array
) -> tuple[Array, Array]:
    """The same for moments or a quantile, which takes the slots that have equally many terms together."""
    flat, winners, reducer = result.flatten(), np.full(result.size, -1), REDUCERS[primitive.reducer]
    order = np.argsort(addresses, kind="stable")
    slots, starts, counts = np.unique(addresses[order], return_index=True, return_counts=True)
    for count in np.unique(counts):
        own, members = slots[counts == count], order[starts[counts == count, None] + np.arange(count)]
        is_term = np.ones(members.shape, bool)
        if reducer.is_moment:
            flat[own] = moment(reducer, [terms[members] for terms in arrays], is_term, primitive.statistic)
        else:
            flat[own], places = quantile(arrays[0][members], is_term, primitive.statistic, primitive.dtype)
            winners[own] = np.where(places < 0, -1, positions[members[np.arange(len(own)), places]])
    return flat.reshape(result.shape), winners.reshape(result.shape)


def scatter(primitive: Scatter, *operands: Array) -> tuple[Array, Array]:
    lookup, dtype, has_target = primitive.lookup, primitive.dtype, primitive.fill is None
    start = widened(operands[0] if has_target else np.full(lookup.table, primitive.fill, dtype), dtype)
    reducer = REDUCERS[primitive.reducer]
    kept, addresses, positions = _addresses(lookup, operands[has_target : -reducer.arrays])
    arrays = [updates[kept] for updates in operands[-reducer.arrays :]]
    if reducer.counts:
        reducer, arrays = REDUCERS["sum"], [are_numbers(arrays)]
    if reducer.skips_nan:
        np.put(start, addresses, reducer.empty)
        is_term = are_numbers(arrays)
        addresses, positions, *arrays = (each[is_term] for each in (addresses, positions, *arrays))
    if reducer.is_moment or not reducer.has_state:
        arrays = [widened(terms, terms.dtype) for terms in arrays]
        return _statistic_into(start, primitive, addresses, arrays, positions)
    terms = widened(arrays[0], dtype)
    if primitive.include_self:
        named = np.unique(addresses)
        addresses, terms = np.concatenate([named, addresses]), np.concatenate([start.ravel()[named], terms])
        positions = np.concatenate([np.full(named.size, -1), positions])
    return _reduce_into(start, reducer.plain.name, addresses, terms, positions)


def _members(bags: Bags, operands: Sequence[Array], weighted: bool) -> tuple[Array, Array, Array, Array]:
    """The position, the row, the bag and the weight of each index that is not dropped."""
    rows = resolve_index(operands[0].ravel(), bags.size, bags.mode)
    starts = (
        np.arange(bags.bags) * bags.index_shape[1] if bags.offsets_dtype is None else operands[len(bags.indices) - 1]
    )
    owners = np.searchsorted(starts.astype(np.int64), np.arange(rows.size), "right") - 1
    (kept,) = np.nonzero((rows >= 0) & (owners >= 0))
    return kept, rows[kept], owners[kept], operands[-1].ravel()[kept, None] if weighted else np.ones(1, bool)


def _reduce_rows(size: int, reducer: str, slots: Array, rows: Array, positions: Array) -> tuple[Array, Array]:
    width = rows.shape[1]
    addresses = slots[:, None] * width + np.arange(width)
    zeros = np.zeros((size, width), rows.dtype)
    return _reduce_into(zeros, reducer, addresses.ravel(), rows.ravel(), positions.repeat(width))


def bag_reduce(primitive: BagReduce, table: Array, *operands: Array) -> tuple[Array, Array]:
    positions, rows, owners, weights = _members(primitive.bags, operands, primitive.weighted)
    terms = widened(table[rows], primitive.dtype) * widened(weights, primitive.dtype)
    return _reduce_rows(primitive.bags.bags, primitive.reducer, owners, terms, positions)


def bag_scatter(primitive: BagScatter, bag_rows: Array, *operands: Array) -> Array:
    positions, rows, owners, weights = _members(primitive.bags, operands, primitive.weighted)
    terms = widened(bag_rows[owners], primitive.dtype) * widened(weights, primitive.dtype)
    return _reduce_rows(primitive.bags.size, "sum", rows, terms, positions)[0]


def bag_dots(primitive: BagDots, table: Array, *operands: Array) -> Array:
    positions, rows, owners, _ = _members(primitive.bags, operands, False)
    dots = np.zeros(primitive.bags.members)
    dots[positions] = (widened(table[rows], primitive.dtype) * widened(operands[-1][owners], primitive.dtype)).sum(1)
    return dots.reshape(primitive.bags.index_shape)


def _ends(edges: Edges, indices: Sequence[Array]) -> tuple[Array, Array, Array]:
    """The number, the source and the target of each edge that is not dropped."""
    sources = resolve_index(indices[0], edges.source.table[0], edges.source.mode)
    targets = resolve_index(indices[len(edges.source.indices)], edges.target.table[0], edges.target.mode)
    (kept,) = np.nonzero((sources >= 0) & (targets >= 0))
    return kept, sources[kept], targets[kept]


def edge_reduce(primitive: EdgeReduce, x: Array, *operands: Array) -> tuple[Array, ...]:
    numbers, sources, targets = _ends(primitive.edges, operands)
    terms, shape = widened(x[sources], primitive.dtype), primitive.edges.target.table
    if primitive.weighted:
        terms = (terms.T * widened(operands[-1][numbers], primitive.dtype).T).T
    rows = terms.reshape(len(numbers), math.prod(shape[1:]))
    return tuple(each.reshape(shape) for each in _reduce_rows(shape[0], primitive.reducer, targets, rows, numbers))


def edge_dots(primitive: EdgeDots, a: Array, *operands: Array) -> Array:
    numbers, sources, targets = _ends(primitive.edges, operands)
    products = widened(a[sources], primitive.dtype) * widened(operands[-1][targets], primitive.dtype)
    dots = np.zeros(primitive.edges.shape, products.dtype)
    dots[numbers] = products.sum(tuple(range(dots.ndim, a.ndim)))
    return dots


def segment_softmax(primitive: SegmentSoftmax, data: Array, *operands: Array) -> Array:
    kept, addresses, positions = _addresses(primitive.lookup, operands)
    terms = widened(data[kept], primitive.dtype)

    def of_own_slot(reducer: str, values: Array) -> Array:
        slots = np.zeros(math.prod(primitive.lookup.table))
        return _reduce_into(slots, reducer, addresses, values, positions)[0][addresses]

    top, result = of_own_slot("max", terms), np.zeros(kept.shape)
    if not primitive.backward:
        logs = terms - top - np.log(of_own_slot("sum", np.exp(terms - top)))
        result[...], result[kept] = -np.inf, np.where(top == -np.inf, -np.inf, logs)
        return result if primitive.log else np.exp(result)
    cotangent = widened(operands[-1][kept], primitive.dtype)
    if primitive.log:
        result[kept] = np.where(top == -np.inf, 0, cotangent - np.exp(terms) * of_own_slot("sum", cotangent))
    else:
        total = of_own_slot("sum", np.where(terms == 0, 0, terms * cotangent))
        result[kept] = np.where(terms == 0, 0, terms * (cotangent - total))
    return result
