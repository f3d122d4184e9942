"""Windows and pools: each block of results fetches the inputs that its windows read, however far they reach."""

import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any

import dask.array as da
import numpy as np

from adjoint_kernels.adapters.dask.graph import Box, Cuts, Graph, Key, between, cuts, extent
from adjoint_kernels.dispatch import apply
from adjoint_kernels.ops.reducer.folds import Fold
from adjoint_kernels.ops.windows.floods import Flooding
from adjoint_kernels.ops.windows.transposes import Transposed
from adjoint_kernels.primitives import Correlate, WindowReduce
from adjoint_kernels.primitives.borders import Border, refuse_vast
from adjoint_kernels.primitives.composites import as_tuple
from adjoint_kernels.primitives.correlation import Weights
from adjoint_kernels.primitives.geometry import Array, Shape, Sliding, WindowAxis, replaced

_MOST_TAPS = 2**27  # of a window that is mostly border. Each block is given all of it, filled in.


def reduce_windows(operation: WindowReduce | Correlate | Fold, operands: Sequence[Array]) -> list[Array]:
    count = len(operation.dtypes) if isinstance(operation, Fold) else 1
    borders = operation.borders if isinstance(operation, Fold) else tuple(filter(None, [operation.border]))
    if isinstance(operation, WindowReduce) and len(operands) > 1:
        operands, count, borders = _broadcast(operands), len(operands), borders * len(operands)
    shape, parts = operands[0].shape, list(map(_output_cuts, operation.axes, operands[0].chunks))
    batches = list(map(_batches, operation.axes, parts))
    sources = None
    if borders:
        for axis in () if isinstance(operation, Correlate) else operation.axes:
            refuse_vast([axis])
        refuse_vast(operation.axes, _MOST_TAPS)
        sources = [borders[0].sources(axis.reach, axis.size) for axis in _sliding(operation)]
        operands = [*(map(_padded, operands, itertools.repeat(_sliding(operation)), borders)), *operands[count:]]
    graph = Graph(operation, operands)
    plain = _without_border(operation) if borders else operation

    def block(box: Box) -> Key:
        axes: Any
        axes, reads = _parts(plain.axes, box)
        local, regions = plain._replace(axes=axes), [graph.region(x, reads) for x in operands[:count]]
        if isinstance(local, WindowReduce) and local.counted:
            local = local._replace(counted=_parts(local.counted, box)[0])
        if isinstance(local, Correlate):
            boxes = [_weights_read(each, plain.axes, box) for each in local.weights]
            regions += map(graph.region, operands[1:], boxes)
            pairs = zip(local.weights, boxes, strict=True)
            local = local._replace(weights=tuple(each._replace(shape=extent(part)) for each, part in pairs))
        places = reads if sources is None else [line[p.start : p.stop] for line, p in zip(sources, reads, strict=True)]
        return graph.add("block", _reduce, [local, places, shape], *regions)

    return graph.arrays(parts, block, lambda box: tuple(map(operator.getitem, batches, box)))


def transpose_windows(operation: Transposed, operands: Sequence[Array]) -> list[Array]:
    """The whole border is computed with the rest, and then folded back."""
    box = [axis.reach for axis in _sliding(operation.forward)]
    values = operation.folded(reduce_windows(operation.within(box), operands)[0], box)
    return [values.astype(operation.results[0].dtype)]


def flood(operation: Flooding, operands: Sequence[Array]) -> list[Array]:
    """A chunk is flooded with all that can reach it in so many steps. Chunks that need the same inputs share a task."""
    whole, graph = operation.inner, Graph(operation, operands)

    def reaching(box: Box) -> Box:
        halos = [(axis.window - 1) * whole.steps for axis in whole.axes]
        triples = zip(box, halos, whole.axes, strict=True)
        return tuple(range(max(part.start - halo, 0), min(part.stop + halo, axis.size)) for part, halo, axis in triples)

    def block(box: Box) -> Key:
        axes = tuple(axis._replace(size=n, outputs=n) for axis, n in zip(whole.axes, extent(box), strict=True))
        local = Flooding(whole._replace(axes=axes))
        return graph.add("block", _reduce, [local, (), ()], *(graph.region(x, box) for x in operands))

    return graph.arrays(
        [cuts(axis.size, chunks) for axis, chunks in zip(whole.axes, operands[0].chunks, strict=True)], block, reaching
    )


def _broadcast(arrays: Sequence[Array]) -> Sequence[Array]:
    """Dask would not stretch an axis of one value that has empty chunks too."""
    joined = (x.rechunk({axis: -1 for axis, size in enumerate(x.shape) if size == 1}) for x in arrays)
    return da.broadcast_arrays(*joined)  # type: ignore[no-any-return]


def _sliding(operation: Any) -> Sequence[Sliding]:
    return operation.axes  # type: ignore[no-any-return]


def _without_border(operation: Any) -> Any:
    padded = operation._replace(axes=tuple(axis.padded() for axis in operation.axes))
    return padded._replace(borders=()) if isinstance(operation, Fold) else padded._replace(border=None)


def _padded(x: Array, axes: Sequence[Sliding], border: Border) -> Array:
    """Lazily, with each side of the border in chunks of its own."""
    for place, axis in enumerate(axes):
        before, (start, stop) = (slice(None),) * place, (axis.reach.start, axis.reach.stop)
        pieces = [x[(*before, slice(max(start, 0), max(stop, 0)))]]
        for at, margin in ((1, range(max(start, axis.size), stop)), (0, range(start, min(stop, 0)))):
            chunks = replaced(x.chunks, place, (len(margin),))
            if margin and border.copies:
                sources = border.sources(margin, axis.size)
                copied = x[(*before, slice(sources.min(), sources.max() + 1))].rechunk({place: -1})
                pieces.insert(
                    at, copied.map_blocks(np.take, sources - sources.min(), place, meta=x._meta, chunks=chunks)
                )
            elif margin:
                pieces.insert(at, da.full(tuple(map(sum, chunks)), border.value, dtype=x.dtype, chunks=chunks))
        x = da.concatenate(pieces, place)
    return x


def _weights_read(weights: Weights, axes: Sequence[WindowAxis], box: Box) -> Box:
    pairs = zip(weights.axes, weights.shape, strict=True)
    return tuple(box[place] if axes[place].untouched and n > 1 else range(n) for place, n in pairs)


def _batches(axis: WindowAxis, parts: Cuts) -> dict[range, range]:
    """The outputs that each part is computed with. Parts much shorter than a window would each read it all."""
    least = axis.span // axis.stride // 4 if isinstance(axis, Sliding) else 0
    batches: dict[range, range] = {}
    waiting: Cuts = []
    for part in parts:
        waiting.append(part)
        if part.stop - waiting[0].start >= least or part is parts[-1]:
            batches |= dict.fromkeys(waiting, range(waiting[0].start, part.stop))
            waiting = []
    return batches


def _reduce(local: Any, places: Sequence[Any], shape: Shape, *regions: Array) -> tuple[Array, ...]:
    """`places` has, for each axis, the input that each value of the regions is: -1 for a constant."""
    results = as_tuple(apply(local, *regions))
    if getattr(local, "returns", "values") == "values" or not local.indexed or 0 in regions[0].shape:
        return results
    within = np.unravel_index(np.maximum(results[-1], 0), [len(places[axis]) for axis in local.indexed])
    whole, is_real = 0, results[-1] >= 0
    for axis, place in zip(local.indexed, within, strict=True):
        source = np.asarray(places[axis])[place]
        whole, is_real = whole * shape[axis] + source, is_real & (source >= 0)
    return *results[:-1], np.where(is_real, whole, -1)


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
