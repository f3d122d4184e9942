"""Indirect reads and writes, through the flat address in the table of every element looked up."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from adjoint_kernels.backends.reference.reducers import UFUNCS, widened
from adjoint_kernels.plugin import (
    REDUCERS,
    Array,
    BagDots,
    BagReduce,
    Bags,
    BagScatter,
    Gather,
    Lookup,
    Rows,
    Scatter,
    Shape,
    dtypes,
    resolve_index,
)


def _numbered(shape: Shape, axes: Sequence[int]) -> Array:
    """Each element's row-major position within `axes`."""
    plane = [n if axis in axes else 1 for axis, n in enumerate(shape)]
    return np.broadcast_to(np.arange(math.prod(plane)).reshape(plane), shape)


def _addresses(lookup: Lookup, indices: Sequence[Array]) -> tuple[Array, Array, Array]:
    """A mask of the elements that are not dropped, then the address and the position of each of those."""
    slots = [resolve_index(index, limit, lookup.mode) for index, limit in zip(indices, lookup.limits, strict=True)]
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
    return kept, np.broadcast_to(address, lookup.shape)[kept], _numbered(lookup.shape, spanned)[kept]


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
        candidates = np.arange(terms.size)[::-1]
        if combine != "replace":
            flat[addresses] = terms
            {"max": np.maximum, "min": np.minimum}[combine].at(flat, addresses, terms)
            (candidates,) = np.nonzero((terms == flat[addresses]) | (terms != terms))
        slots, first = np.unique(addresses[candidates], return_index=True)
        flat[slots], winners[slots] = terms[candidates[first]], positions[candidates[first]]
    return flat.reshape(result.shape), winners.reshape(result.shape)


def scatter(primitive: Scatter, *operands: Array) -> tuple[Array, Array]:
    lookup, dtype, has_target = primitive.lookup, primitive.dtype, primitive.fill is None
    start = widened(operands[0] if has_target else np.full(lookup.table, primitive.fill, dtype), dtype)
    kept, addresses, positions = _addresses(lookup, operands[has_target:-1])
    terms = widened(operands[-1][kept], dtype)
    if primitive.include_self:
        named = np.unique(addresses)
        addresses, terms = np.concatenate([named, addresses]), np.concatenate([start.ravel()[named], terms])
        positions = np.concatenate([np.full(named.size, -1), positions])
    return _reduce_into(start, primitive.reducer, addresses, terms, positions)


def _members(bags: Bags, operands: Sequence[Array], weighted: bool) -> tuple[Array, Array, Array, Array]:
    """The position, the row, the bag and the weight of each index that is not dropped."""
    rows = resolve_index(operands[0].ravel(), bags.size, bags.mode)
    starts = np.arange(bags.bags) * bags.index_shape[1] if bags.offsets_dtype is None else operands[1].astype(np.int64)
    owners = np.searchsorted(starts, np.arange(rows.size), "right") - 1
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
