"""Ranges: each block of results fetches the terms from its first range's start to its last one's end."""

from collections.abc import Sequence

import numpy as np

from adjoint_kernels.adapters.dask.graph import Box, Graph, Key, between, cuts, extent, held_values
from adjoint_kernels.dispatch import apply
from adjoint_kernels.primitives.composites import as_tuple
from adjoint_kernels.primitives.geometry import Array, replaced
from adjoint_kernels.primitives.ranges import Bounds, RangeReduce


def reduce_ranges(operation: RangeReduce, operands: Sequence[Array]) -> list[Array]:
    terms, axis, bounds = operands[: operation.arrays], operation.axis, operation.bounds
    graph, parts = Graph(operation, operands), list(map(cuts, operation.shape, *(x.chunks for x in terms)))
    starts, *others = map(held_values, operands[operation.arrays :])
    ends = others[0] if bounds.has_ends else np.arange(1, bounds.ranges + 1, dtype=bounds.dtype)
    if bounds.has_order and len(parts[axis]) > 1:
        raise ValueError(
            f"the ranges' groups are interleaved, so axis {axis} of x must be one chunk, and not {len(parts[axis])}; "
            f"pass x.rechunk({{{axis}: -1}}), or sort the rows by group"
        )
    edges = [part.start for part in parts[axis]]
    # A range for each row keeps the rows' chunks. Others go with the chunk in which they end.
    parts[axis] = between(
        edges if bounds.ranges == bounds.length else np.searchsorted(ends, edges, "right").tolist(), bounds.ranges
    )

    def block(box: Box) -> Key:
        own = box[axis]
        first, end = (0, bounds.length) if bounds.has_order or not own else (int(starts[own.start]), int(ends[own[-1]]))
        reads = replaced(box, axis, range(first, end))
        local = operation._replace(
            shape=extent(reads), bounds=Bounds(end - first, len(own), bounds.dtype, True, bounds.has_order)
        )
        arrays = [starts[own.start : own.stop], ends[own.start : own.stop], *others[bounds.has_ends :]]
        return graph.add("block", _reduce, [local, first, arrays], *(graph.region(x, reads) for x in terms))

    return graph.arrays(parts, block)


def _reduce(local: RangeReduce, first: int, bounds: Sequence[Array], *terms: Array) -> tuple[Array, ...]:
    """The terms start at `first` along the axis."""
    starts, ends, *order = bounds
    results = as_tuple(apply(local, *terms, starts - first, ends - first, *order))
    if local.returns == "values":
        return results
    return *results[:-1], np.where(results[-1] < 0, -1, results[-1] + first)
