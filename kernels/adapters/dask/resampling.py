"""`resize`: each block of results fetches the part of the input that it lies over."""

import itertools
import math
from collections.abc import Sequence

from adjoint_kernels.adapters.dask.graph import Box, Cuts, Graph, Key, between, cuts, extent, results_of
from adjoint_kernels.primitives.geometry import Array
from adjoint_kernels.primitives.resampling import Resize, Spline, Stretch

_TAPS_REACH = 2
_PREFILTER_REACH = 32  # what lies further off changes a coefficient by less than float64 can hold


def resize(operation: Resize, operands: Sequence[Array]) -> list[Array]:
    (x,), stretches = operands, dict(zip(operation.axes, operation.stretches, strict=True))
    graph = Graph(operation, operands)

    def block(box: Box) -> Key:
        parts = {axis: _part(stretch, box[axis], operation.spline) for axis, stretch in stretches.items()}
        reads = tuple(parts[axis][1] if axis in parts else outputs for axis, outputs in enumerate(box))
        local = operation._replace(shape=extent(reads), stretches=tuple(stretch for stretch, _ in parts.values()))
        return graph.add("block", results_of, [local], graph.region(x, reads))

    outputs = [
        _output_cuts(stretches[axis], chunks) if axis in stretches else cuts(x.shape[axis], chunks)
        for axis, chunks in enumerate(x.chunks)
    ]
    return graph.arrays(outputs, block)


def _output_cuts(stretch: Stretch, chunks: Sequence[int]) -> Cuts:
    """In proportion to the input's."""
    edges = itertools.accumulate(chunks[:-1])
    return between([edge * stretch.outputs // max(stretch.size, 1) for edge in edges], stretch.outputs)


def _part(stretch: Stretch, outputs: range, spline: Spline) -> tuple[Stretch, range]:
    """The stretch that gives just these outputs, from the inputs that come with it."""
    reads = _inputs(stretch, outputs, spline) if outputs else range(0)
    lead, shift = stretch.lead + outputs.start, stretch.shift - reads.start
    return stretch._replace(size=len(reads), outputs=len(outputs), lead=lead, shift=shift), reads


def _inputs(stretch: Stretch, outputs: range, spline: Spline) -> range:
    """They include any end of the axis that the outputs reach past, so that the border is the same."""
    size, reach = stretch.size, _TAPS_REACH + _PREFILTER_REACH * spline.prefilter
    least, most = sorted(
        (i + stretch.lead) * stretch.scale / stretch.divisor + stretch.shift for i in (outputs[0], outputs[-1])
    )
    if not -size / 2 < least <= most < 3 * size / 2:
        return range(size)
    start, stop = math.floor(least) - reach, math.floor(most) + reach + 1
    if (start < 0 or stop > size) and (spline.border.mode == "wrap" or spline.beyond == "cycle"):
        return range(size)
    start, stop = min(start, 2 * size - 2 - stop), max(stop, 2 - start)  # with their mirror images
    return range(max(start, 0), min(stop, size))
