"""Gathers and scatters. An index may name any chunk of the table, so each block of indices meets each of them.

The exception is a scatter by labels that are at hand and sorted, where each chunk of the table has its own updates.
"""

import functools
import itertools
import math
from bisect import bisect_left, bisect_right
from collections.abc import Sequence

import numpy as np
from dask import config
from dask.array.core import normalize_chunks
from dask.utils import parse_bytes

from adjoint_kernels.adapters.dask.graph import Box, Cuts, Graph, Key, between, boxes, cuts, extent, held_values
from adjoint_kernels.adapters.dask.partials import Moments, Partial
from adjoint_kernels.arrays.indices import check_range, index_name, resolve_index
from adjoint_kernels.dispatch import apply
from adjoint_kernels.dtypes import INT64
from adjoint_kernels.primitives import Gather, Scatter
from adjoint_kernels.primitives.composites import as_tuple
from adjoint_kernels.primitives.geometry import Along, Array, Lookup, Rows
from adjoint_kernels.reducers import REDUCERS

_MOST_CHUNKS = 2**15  # of a scatter's slots: 4 TiB at Dask's usual size, whose tasks take seconds to list


class _Blocks:
    """A lookup's axes: those that the indices name in the table, those that they span, and those that are carried."""

    def __init__(self, graph: Graph, lookup: Lookup, indices: Sequence[Array]) -> None:
        self.graph, self.lookup, self.spanned, rank = graph, lookup, lookup.spanned, len(lookup.shape)
        self.indices = indices[: len(lookup.limits)]  # a chunk has no use for groups
        self.of_index = self.spanned if isinstance(lookup, Rows) else range(rank)
        in_table = (axis for axis in range(len(lookup.table)) if axis not in lookup.axes)
        self.to_table = dict(zip((axis for axis in range(rank) if axis not in self.spanned), in_table, strict=True))
        self.from_table = {axis: place for place, axis in self.to_table.items()}
        self.resolved = functools.cache(self._resolved)

    def value_cuts(self, table: Array | None, *updates: Array) -> list[Cuts]:
        """Of what is looked up."""
        found = []
        for axis, size in enumerate(self.lookup.shape):
            chunkings = [each.chunks[axis] for each in updates]
            chunkings += [x.chunks[self.of_index.index(axis)] for x in self.indices if axis in self.of_index]
            chunkings += [table.chunks[self.to_table[axis]]] if table is not None and axis in self.to_table else []
            found.append(cuts(size, *chunkings))
        return found

    def table_cuts(self, chunks: Sequence[Sequence[int]], values: Sequence[Cuts]) -> list[Cuts]:
        return [
            values[self.from_table[axis]] if axis in self.from_table else cuts(size, chunks[axis])
            for axis, size in enumerate(self.lookup.table)
        ]

    def local(self, table: Box, values: Box) -> tuple[Lookup, Key]:
        """The lookup between these two parts, and its indices."""
        box = tuple(values[axis] for axis in self.of_index)
        local: Lookup = Along(extent(table), self.lookup.axes, extent(values), INT64, "drop")
        if isinstance(self.lookup, Rows):
            local = Rows(extent(table), self.lookup.axes, extent(box), (INT64,) * len(self.indices), "drop")
        named = tuple(table[axis] for axis in self.lookup.axes)
        return local, self.graph.add("shift", _shift, [self.lookup, named], self.resolved(box))

    def _resolved(self, box: Box) -> Key:
        origins = [tuple(part.start * (n > 1) for part, n in zip(box, x.shape, strict=True)) for x in self.indices]
        return self.graph.add(
            "check", _resolve, [self.lookup, origins], *(self.graph.region(x, box) for x in self.indices)
        )


def _resolve(lookup: Lookup, origins: Sequence[tuple[int, ...]], *indices: Array) -> list[Array]:
    for part, (index, limit) in enumerate(zip(indices, lookup.limits, strict=True)):
        check_range(index_name(lookup, part), np.asarray(index), limit, lookup.mode, origins[part])
    return [resolve_index(np.asarray(x), limit, lookup.mode) for x, limit in zip(indices, lookup.limits, strict=True)]


def _shift(lookup: Lookup, named: Box, indices: Sequence[Array]) -> list[Array]:
    """Indices into the `named` part of the table. Those for other parts fall outside it."""
    if len(indices) == len(named):
        return [np.asarray(index - part.start) for index, part in zip(indices, named, strict=True)]
    rest, inside, position, stride = indices[0], indices[0] >= 0, 0, 1
    for axis, part in zip(reversed(lookup.axes), reversed(named), strict=True):
        rest, place = np.divmod(rest, max(lookup.table[axis], 1))
        inside = inside & (place >= part.start) & (place < part.stop)
        position, stride = position + (place - part.start) * stride, stride * len(part)
    return [np.where(inside, position, -1)]


def gather(operation: Gather, operands: Sequence[Array]) -> list[Array]:
    graph, (table, *indices) = Graph(operation, operands), operands
    blocks = _Blocks(graph, operation.lookup, indices)
    values = blocks.value_cuts(table)
    tables = blocks.table_cuts(table.chunks, values)

    def partial(part: Box, box: Box) -> Key:
        local, shifted = blocks.local(part, box)
        return graph.add("partial", _read, [operation._replace(lookup=local)], graph.region(table, part), shifted)

    def block(box: Box) -> Key:
        parts = [[box[blocks.from_table[a]]] if a in blocks.from_table else each for a, each in enumerate(tables)]
        return graph.tree(_overlaid, [partial(part, box) for part in boxes(parts)])

    return graph.arrays(values, block)


def _read(local: Gather, table: Array, indices: Sequence[Array]) -> tuple[Array]:
    return (apply(local, table, *indices),)


def _overlaid(a: tuple[Array], b: tuple[Array]) -> tuple[Array]:
    """One of the two read each value, and the other has zeros. Adding them would lose the sign of a zero."""
    bits = a[0].ravel().view(np.uint8) | b[0].ravel().view(np.uint8)
    return (bits.view(a[0].dtype).reshape(a[0].shape),)


def _selected(local: Scatter, indices: Sequence[Array], updates: Array) -> tuple[Array, ...]:
    return as_tuple(apply(local, *indices, updates))


def _sorted_labels(lookup: Lookup, indices: Sequence[Array]) -> Array | None:
    """The one flat index, if its values are at hand and never decrease."""
    if not isinstance(lookup, Rows) or len(indices) > 1 or len(lookup.index_shape) != 1 or 0 in lookup.index_shape:
        return None
    labels = held_values(indices[0])
    if labels is None:
        return None
    if lookup.mode == "wrap":
        labels = resolve_index(labels, lookup.limits[0], "wrap")
    return labels if np.all(labels[1:] >= labels[:-1]) else None


def _rows_of(slots: range, size: int, labels: Array, chunks: Cuts) -> Cuts:
    """Where the sorted labels of some slots lie. Those that are out of range go with the slots at that end."""
    start = bisect_left(labels, slots.start) if slots.start > 0 else 0
    stop = bisect_left(labels, slots.stop) if slots.stop < size else len(labels)
    first, last = (bisect_right(chunks, row, key=lambda chunk: chunk.start) for row in (start, stop - 1))
    edges = [start, *(chunk.start for chunk in chunks[first:last]), stop]
    return list(itertools.starmap(range, itertools.pairwise(edges)))


def _refuse_vast(operation: Scatter, carried: Sequence[Cuts]) -> None:
    """Its slots get chunks of Dask's usual size, each with its own tasks, however few the updates are."""
    table, usual = operation.lookup.table, parse_bytes(config.get("array.chunk-size"))
    slots = math.prod(table[axis] for axis in operation.lookup.axes)
    slot_bytes = math.prod(max(map(len, parts)) for parts in carried) * operation.dtype.itemsize
    chunks = min(slots, slots * slot_bytes // usual)
    if chunks > _MOST_CHUNKS:
        raise MemoryError(
            f"a result of shape {table} is too vast: its {slots} slots would be cut into about {chunks} chunks, and "
            f"at most {_MOST_CHUNKS} are allowed; give it fewer slots, or raise Dask's setting array.chunk-size"
        )


def scatter(operation: Scatter, operands: Sequence[Array]) -> list[Array]:
    graph, lookup, reducer = Graph(operation, operands), operation.lookup, REDUCERS[operation.reducer]
    updates = operands[-reducer.arrays :]
    target = operands[0] if operation.fill is None else None
    blocks = _Blocks(graph, lookup, operands[target is not None : -reducer.arrays])
    values = blocks.value_cuts(target, *updates)
    spanned = tuple(lookup.shape[axis] for axis in blocks.spanned)
    labels, along = _sorted_labels(lookup, blocks.indices), lookup.axes[0]
    state = Moments if reducer.is_moment else Partial

    def partial(box: Box, part: Box) -> Key:
        local, shifted = blocks.local(box, part)
        constants = [operation._replace(lookup=local), tuple(part[axis] for axis in blocks.spanned), spanned]
        if not reducer.has_state:
            return graph.add(
                "select", _selected, constants[:1], shifted, *(graph.region(each, part) for each in updates)
            )
        return graph.add("partial", state.of, constants, shifted, *(graph.region(each, part) for each in updates))

    def block(box: Box) -> Key:
        parts = [[box[blocks.to_table[a]]] if a in blocks.to_table else each for a, each in enumerate(values)]
        if labels is not None:
            parts[along] = _rows_of(box[along], lookup.table[along], labels, values[along])
        if not reducer.has_state:  # which needs all the terms of a slot at once
            parts = [[range(each[0].start, each[-1].stop)] for each in parts]
        total = graph.tree(state.then, [partial(box, part) for part in boxes(parts)])
        if not reducer.has_state:
            return total
        return graph.add("finish", state.finished, [], total, *([] if target is None else [graph.region(target, box)]))

    if target is not None:
        return graph.arrays(blocks.table_cuts(target.chunks, values), block)
    _refuse_vast(operation, [values[place] for place in blocks.to_table])
    carried = {axis: tuple(map(len, values[place])) for axis, place in blocks.from_table.items()}
    wanted = tuple(carried.get(axis, "auto" if all(lookup.table) else -1) for axis in range(len(lookup.table)))
    tables = blocks.table_cuts(normalize_chunks(wanted, lookup.table, dtype=operation.dtype), values)
    if labels is not None:  # a chunk of the result starts wherever one of the updates does
        edges = [int(labels[rows.start]) for rows in values[along][1:]]
        tables[along] = between([*edges, *(slots.start for slots in tables[along])], lookup.table[along])
    return graph.arrays(tables, block)
