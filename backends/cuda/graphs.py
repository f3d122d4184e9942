"""Messages along edges, and the softmax within segments."""

import math

from adjoint_kernels.backends.cuda import dots, lookups, moves, segments
from adjoint_kernels.backends.cuda.arguments import Pointer
from adjoint_kernels.backends.cuda.program import Program, extents, walk
from adjoint_kernels.backends.cuda.reducers import STORED, average_of, destination, fits_32_bits, operand, terms_of
from adjoint_kernels.backends.cuda.segments import Numbering, Slots
from adjoint_kernels.plugin import (
    REDUCERS,
    EdgeDots,
    EdgeReduce,
    Edges,
    Layout,
    Loop,
    Rows,
    SegmentSoftmax,
    Spec,
    dtypes,
)


def _checked_ends(program: Program, edges: Edges) -> tuple[Numbering, Numbering]:
    """The sources and the targets."""

    def end(lookup: Rows, place: int) -> Numbering:
        lookups.check_lookup(program, lookup, place)
        indices = lookups.indices_at(program, place, lookup.mode, lookup.table[0])
        return Numbering(indices, [Loop(lookup.index_shape[0], program.task.operands[place].strides)])

    return end(edges.source, 1), end(edges.target, 1 + len(edges.source.indices))


def edge_reduce(program: Program, primitive: EdgeReduce) -> None:
    """A scatter to the targets, whose entries read rows of `x`."""
    edges, operands, result = primitive.edges, program.task.operands, program.task.results[0]
    x, count, limit = operands[0], edges.shape[0], result.shape[0]
    sources, targets = _checked_ends(program, edges)
    values, positions = program.values_and_positions(primitive.returns)
    moves.clear(program, values, positions)
    if 0 in (count, x.size, result.size):
        return

    tunable = fits_32_bits(count, limit, x.shape[0]) and dtypes.is_float(primitive.source)
    tunable &= not primitive.weighted or REDUCERS[primitive.reducer].adds
    terms = terms_of(Pointer(0), primitive.reducer, primitive.source, primitive.dtype, positions is not None, tunable)
    rows, _ = segments.numbered(program, terms.reducer.key, sources, False)
    order_at = lookups.order_at(edges.target, 1 + len(edges.source.indices))
    entries = segments.grouped(program, terms.reducer, targets, False, limit, order_at)
    entries, by_column = entries._replace(rows=rows, row_stride=x.strides[0], plane=count), [0] * len(x.shape)
    if primitive.weighted:
        weights = operand(Pointer(len(operands) - 1), primitive.dtype)
        by_column[: len(edges.shape)] = operands[-1].strides
        entries = entries._replace(weights=weights, weight_stride=by_column[0])
    columns = extents(x.shape, x.strides, result.strides, by_column, order=range(1, len(x.shape)))
    results = destination(values, positions, primitive.dtype, average_of(primitive.reducer))
    segments.reduce(program, terms, entries, columns, Slots(results, result.size // limit))


def edge_dots(program: Program, primitive: EdgeDots) -> None:
    edges, operands = primitive.edges, program.task.operands
    left, right = (
        dots.Side(Pointer(place), operands[place], end.indices, end.axes[0].strides[0])
        for place, end in zip((0, len(operands) - 1), _checked_ends(program, edges), strict=True)
    )
    if program.task.results[0].size:
        dots.launch(program, left, right, edges.shape[0], edges.head_axes)


def segment_softmax(program: Program, softmax: SegmentSoftmax) -> None:
    """Reductions over one grouping of the entries, with elementwise steps between them."""
    lookup, operands, result = softmax.lookup, program.task.operands, program.task.results[0]
    lookups.check_lookup(program, lookup, 1)
    if result.size == 0:
        return
    if (limit := math.prod(lookup.limits)) == 0:
        lowest = -math.inf if softmax.log and not softmax.backward else 0
        return moves.fill(program, program.result(), result.size, lowest, softmax.dtype)

    order, count, working = tuple(range(len(result.shape))), operands[1].size, dtypes.working(softmax.dtype)
    data = moves.dense(program, Pointer(0), operands[0], order)
    cotangent = moves.dense(program, Pointer(len(operands) - 1), operands[-1], order) if softmax.backward else None
    table, inner = Layout.dense(Spec(lookup.table, working)), math.prod(lookup.table[lookup.axes[-1] + 1 :])
    key_strides = tuple(stride // inner for stride in table.strides)
    indices, index_strides, scale = lookups.locate(program, lookup, 1, key_strides)
    tunable = fits_32_bits(count, limit) and dtypes.is_float(softmax.source)
    summing = terms_of(data, "sum", working, working, False, tunable).reducer
    numbering = Numbering(indices, extents(lookup.index_shape, index_strides), {"scale": scale})
    entries = segments.grouped(program, summing, numbering, False, limit, lookups.order_at(lookup, 1))
    outer = result.size // (count * inner)
    columns = extents((outer, inner), (count * inner, 1), (limit * inner, 1))

    def by_slot(reducer: str, values: Pointer, dtype: dtypes.DType) -> Pointer:
        """Only the slots that have entries are written, and no others are read."""
        terms = terms_of(values, reducer, dtype, dtype if tunable else working, False, tunable)
        found = program.scratch(table.size, working.itemsize)
        slots = Slots(destination(found, None, working), inner)
        segments.reduce(program, terms, entries._replace(row_stride=inner), columns, slots)
        return found

    def step(stage: str, tops: Pointer | None, totals: Pointer | None) -> Pointer:
        """The last step, which has the totals, gives the result."""
        found = program.result() if totals else program.scratch(result.size, working.itemsize)
        program.launch(
            f"softmax<{STORED[working.name]}>",
            moves.sharing(result.size),
            indices=indices,
            terms=data,
            cotangent=cotangent,
            tops=tops,
            totals=totals,
            result=found,
            stage=stage,
            source=softmax.source.name,
            dtype=(softmax.dtype if totals else working).name,
            count=result.size,
            scale=scale * inner,
            walk=walk(extents(result.shape, *lookups.spread(lookup, index_strides, table.strides))),
        )
        return found

    if cotangent is None:
        tops = by_slot("max", data, softmax.source)
        totals = by_slot("sum", step("exponentials", tops, None), working)
        step("log_softmax" if softmax.log else "softmax", tops, totals)
    elif softmax.log:
        step("log_gradient", by_slot("max", data, softmax.source), by_slot("sum", cotangent, softmax.source))
    else:
        step("gradient", None, by_slot("sum", step("products", None, None), working))
