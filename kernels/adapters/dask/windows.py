"""Windows and pools: each block of results fetches the inputs that its windows read, however far they reach."""

import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any

from adjoint_kernels.adapters.dask.graph import Box, Cuts, Graph, Key, between, in_whole
from adjoint_kernels.dispatch import apply
from adjoint_kernels.ops.reducer.folds import Fold
from adjoint_kernels.primitives import WindowReduce
from adjoint_kernels.primitives.composites import as_tuple
from adjoint_kernels.primitives.geometry import Array, Shape, Sliding, WindowAxis


def reduce_windows(operation: WindowReduce | Fold, operands: Sequence[Array]) -> list[Array]:
    graph = Graph(operation, operands)

    cuts = list(map(_output_cuts, operation.axes, operands[0].chunks))
    batches = list(map(_batches, operation.axes, cuts))

    def block(box: Box) -> Key:
        axes, reads = _parts(operation.axes, box)
        local = operation._replace(axes=axes)
        if isinstance(local, WindowReduce) and local.counted:
            local = local._replace(counted=_parts(local.counted, box)[0])
        regions = [graph.region(x, reads) for x in operands]
        return graph.add("block", _reduce, [local, reads, operands[0].shape], *regions)

    return graph.arrays(cuts, block, lambda box: tuple(map(operator.getitem, batches, box)))


def _batches(axis: WindowAxis, cuts: Cuts) -> dict[range, range]:
    """The outputs that each part is computed with. Parts much shorter than a window would each read it all."""
    least = axis.span // axis.stride // 4 if isinstance(axis, Sliding) else 0
    batches: dict[range, range] = {}
    waiting: Cuts = []
    for part in cuts:
        waiting.append(part)
        if part.stop - waiting[0].start >= least or part is cuts[-1]:
            batches |= dict.fromkeys(waiting, range(waiting[0].start, part.stop))
            waiting = []
    return batches


def _reduce(local: Any, reads: Box, shape: Shape, *regions: Array) -> tuple[Array, ...]:
    results = as_tuple(apply(local, *regions))
    if isinstance(local, Fold) or local.returns == "values":
        return results
    box, plane = tuple(reads[axis] for axis in local.indexed), tuple(shape[axis] for axis in local.indexed)
    return *results[:-1], in_whole(results[-1], box, plane)


def _output_cuts(axis: WindowAxis, chunks: Sequence[int]) -> Cuts:
    """They follow the input's, so a stride of 1 keeps its chunks. Bins are cut only where their pattern repeats."""
    edges = itertools.accumulate(chunks[:-1])
    if isinstance(axis, Sliding):
        return between([-(-edge * axis.base_dilation // axis.stride) for edge in edges], axis.outputs)
    repeats = math.gcd(axis.size, axis.outputs)
    return between([edge * repeats // axis.size * (axis.outputs // repeats) for edge in edges], axis.outputs)


def _parts(axes: Sequence[WindowAxis], box: Box) -> tuple[tuple[WindowAxis, ...], Box]:
    parts = [axis.part(outputs) for axis, outputs in zip(axes, box, strict=True)]
    return tuple(axis for axis, _ in parts), tuple(reads for _, reads in parts)
