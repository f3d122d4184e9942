"""Cases for `EdgeReduce`, `EdgeDots` and `SegmentSoftmax`."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from adjoint_kernels import dtypes
from adjoint_kernels.dtypes import FLOAT32, FLOAT64, INT64, DType
from adjoint_kernels.primitives.geometry import Array, Rows, Shape
from adjoint_kernels.primitives.graphs import EdgeDots, EdgeReduce, Edges, SegmentSoftmax
from adjoint_kernels.reducers import REDUCERS
from adjoint_kernels.testing.case import Case
from adjoint_kernels.testing.cases.draw import FLOATS, REALS, Draw
from adjoint_kernels.testing.cases.index import APART, flat_rows, indices_for

_ROWS = ((), (1,), (3,), (16,), (37,), (70,), (4, 16), (8, 8), (3, 5), (2, 3, 7), (2, 80))
# The numbers of sources, of targets and of edges, and the shape of a row.
_UNUSUAL = ((5, 4, 0, (3,)), (5, 4, 9, (0,)), (5, 4, 9, (2, 0)), (5, 0, 0, (3,)), (0, 4, 0, (3,)))
_LARGE = ((900, 700, 9000, (32,)), (50, 3, 6000, (4, 8)), (9, 30, 90, (3, 700)))


def _edges(draw: Draw, sizes: tuple[int, int, int, Shape] | None = None) -> Edges:
    sources, targets, count, row = sizes or (
        draw.between(1, 30),
        draw.between(1, 12),
        draw.between(1, 70),
        draw.one(_ROWS),
    )
    return Edges(
        flat_rows(draw, (sources, *row), count), flat_rows(draw, (targets, *row), count), draw.between(0, len(row))
    )


def _operands(draw: Draw, primitive: EdgeReduce | EdgeDots, flavour: str) -> list[Array]:
    (first, *_, last), edges = primitive.operands, primitive.edges
    operands = [draw.values(first, flavour), *indices_for(draw, edges.source), *indices_for(draw, edges.target)]
    if isinstance(primitive, EdgeDots):
        return [*operands, draw.values(last)]
    if primitive.weighted and REDUCERS[primitive.reducer].selects:  # exact products, so that rounding picks no winner
        return [*operands, draw.arrays.choice([-2, -1, 1, 2], last.shape).astype(last.dtype)]
    return [*operands, draw.values(last)] if primitive.weighted else operands


def _case(draw: Draw, primitive: EdgeReduce | EdgeDots, size: str = "") -> Case:
    flavour = draw.flavour(primitive.operands[0].dtype, getattr(primitive, "reducer", "sum"))
    layout = "contiguous" if size else draw.one(APART)
    return draw.case(primitive, _operands(draw, primitive, flavour), flavour, size, layout=layout)


def _reduction(draw: Draw, edges: Edges, reducer: str, source: DType) -> EdgeReduce:
    weighted = draw.coin() and (dtypes.is_float(source) or reducer == "sum")
    returns: Any = draw.one(("values", "both")) if REDUCERS[reducer].selects else "values"
    return EdgeReduce(edges, reducer, source, dtypes.for_result(reducer, source), weighted, returns)


def edges(draw: Draw) -> Iterator[Case]:
    for reducer, source in itertools.product(("sum", "sum", "mean", "max", "min"), (*REALS, *[FLOAT32] * 6, FLOAT64)):
        yield _case(draw, _reduction(draw, _edges(draw), reducer, source))
    for sources in (*itertools.product(FLOATS, FLOATS), *((each, each) for each in (*REALS, *[FLOAT32] * 8))):
        yield _case(draw, EdgeDots(_edges(draw), sources, dtypes.for_sum(dtypes.promote(*sources))))
    for sizes in (*_UNUSUAL, *_LARGE):
        size = "large" * (sizes in _LARGE)
        yield _case(draw, EdgeReduce(_edges(draw, sizes), "sum", FLOAT32, FLOAT32, weighted=True), size)
        yield _case(draw, _reduction(draw, _edges(draw, sizes), draw.one(("mean", "max")), FLOAT32), size)
        yield _case(draw, EdgeDots(_edges(draw, sizes), (FLOAT32, FLOAT32), FLOAT32), size)


def _softmax(draw: Draw, lookup: Rows, source: DType, backward: bool, size: str = "") -> Case:
    softmax = SegmentSoftmax(lookup, source, dtypes.for_mean(source), draw.coin(), backward)
    flavour = draw.one(("plain", "ties", "nan")) if dtypes.is_float(source) else "ties"
    operands = [draw.values(softmax.operands[0], flavour), *indices_for(draw, lookup)]
    if backward:  # from values that a softmax could have given
        results = -abs(draw.values(softmax.operands[0]).astype(FLOAT64))
        results[draw.arrays.random(results.shape) < 0.2] = -np.inf
        operands[0] = (results if softmax.log else np.exp(results)).astype(source)
        operands.append(draw.values(softmax.operands[0]))
    return draw.case(softmax, operands, flavour, size, layout="contiguous" if size else draw.one(APART))


def softmaxes(draw: Draw) -> Iterator[Case]:
    for source, backward in (*itertools.product(REALS, [False]), *itertools.product(FLOATS * 6, (False, True))):
        table = draw.shape(rank := draw.between(1, 3))
        lookup = flat_rows(draw, table, draw.between(0, 60), draw.between(0, rank - 1))
        if rank > 1 and draw.between(0, 3) == 0:
            lookup = Rows(table, (0, 1), draw.shape(2), (INT64, INT64), "drop")
        yield _softmax(draw, lookup, source, backward)
    for (table, count), backward in itertools.product(
        (((3,), 9000), ((40, 4), 5000), ((2, 70), 1300), ((9000,), 50)), (False, True)
    ):
        yield _softmax(draw, flat_rows(draw, table, count), FLOAT32, backward, "large")


def faults(draw: Draw) -> Iterator[Case]:
    """One bad end of the last edge."""
    for row, value, place in itertools.product(((), (0,), (20,)), (9, -1, 2**32), (1, 2)):
        source, target = (Rows((9, *row), (0,), (70,), (INT64,), "raise"),) * 2
        reduction = EdgeReduce(Edges(source, target), draw.one(("sum", "max")), FLOAT32, FLOAT32)
        for primitive in (reduction, EdgeDots(reduction.edges, (FLOAT32, FLOAT32), FLOAT32)):
            operands = _operands(draw, primitive, "plain")
            operands[place][-1] = value
            yield draw.case(primitive, operands, "bad-index", layout="contiguous", protected=draw.coin())
        softmax = SegmentSoftmax(target, FLOAT32, FLOAT32)
        operands = [draw.values(softmax.operands[0]), np.append(np.arange(69) % 9, value)]
        yield draw.case(softmax, operands, "bad-index", layout="contiguous", protected=place == 1)
