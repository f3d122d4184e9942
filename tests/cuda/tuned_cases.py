"""Conformance cases that reach every kernel of the cuda backend, and every way in which it launches one."""

import dataclasses
import itertools

import filter_cases
import numpy as np
import resampling_cases
import series_cases

from adjoint_kernels import dtypes
from adjoint_kernels.backends.reference.window import window_reduce
from adjoint_kernels.dtypes import BOOL, FLOAT32, FLOAT64, INT64
from adjoint_kernels.primitives import (
    PANEL,
    AxisReduce,
    BagDots,
    BagReduce,
    BagScatter,
    Gather,
    Matmul,
    Scatter,
    WindowReduce,
)
from adjoint_kernels.primitives.geometry import Along, Bags, Bins, Rows
from adjoint_kernels.primitives.graphs import EdgeDots, EdgeReduce, Edges, SegmentSoftmax
from adjoint_kernels.primitives.statistics import Statistic
from adjoint_kernels.testing.cases.draw import FLOATS, HALVES, Draw
from adjoint_kernels.testing.cases.window import slide

# One for each reducer of reducers.cuh that a task can start with.
_REDUCTIONS = [
    *((reducer, dtype, "values") for reducer in ("mean", "min") for dtype in FLOATS),
    *(("max", dtype, "both") for dtype in FLOATS),
    ("sum", FLOAT32, "values"),
    ("min", FLOAT32, "positions"),
    ("max", np.dtype("uint8"), "values"),
    ("min", BOOL, "values"),
    ("nanmean", FLOAT32, "values"),
    ("min", np.dtype("uint64"), "both"),
]
_POOLS = [
    (slide(3), slide(size, *window), slide(size + 1, *window), *channels)
    for channels in ((), (slide(16),))
    for size, window in ((6, (2, 2)), (9, (3, 2, 1)))
]
_WINDOWS = [
    *_POOLS,
    (slide(2), slide(11, 3, 1, 1), slide(270, 5, 1, 2)),  # two tiles across
    (slide(70, 45, 1, 13), slide(9)),  # cores down the columns
    (slide(2500, 203, 1, 77),),  # cores along one long row
    (slide(3), slide(5, 3, 2, 1), slide(6, 2, 2), slide(7, 3, 2, 1), slide(8, 2, 2)),  # two passes
    (slide(2), Bins(300, 1), slide(8)),
]
_RARE_WINDOWS = [
    (slide(2), slide(2100, 6, 1, -3)),
    (slide(9), slide(130, 8, 1, 4, dilation=3)),
    (slide(700, 30, 1, 15), slide(3)),
    (slide(400, 120, 1, 60), slide(3)),
    (slide(9), slide(300, 104, 1, -5)),
    (slide(3000, 2000, 1, 1500),),  # cores of cores
    (slide(20, 10**12, 1, 5 * 10**11),),
    (slide(40, 32, 1, 9), slide(120, 97, 1, 48)),
    (slide(40, 33, 1, 16), slide(30, 9, 1, 4), slide(20)),
    (slide(20_000, 19_990, 5),),  # parts
    (slide(30, 5, 3, 7, base=4, dilation=6), slide(30, 4, 2, 9, base=3, dilation=5)),
    (slide(2), Bins(7, 1), Bins(7, 1), slide(70)),
    (slide(3), slide(0, 1, 1, 1), slide(4), slide(5, 2)),  # a pass with nothing to do
]


def _case(draw, primitive, operands=None, layout="contiguous", **options):
    flavour = draw.flavour(primitive.operands[0].dtype, getattr(primitive, "reducer", "sum"))
    operands = operands or [draw.values(spec, flavour) for spec in primitive.operands]
    return draw.case(primitive, operands, layout=layout, **options)


def _window(axes, reducer, dtype, returns):
    indexed = tuple(place for place, axis in enumerate(axes) if not axis.untouched and returns != "values")
    return WindowReduce(axes, reducer, dtype, dtype, returns=returns, indexed=indexed)


def windows(draw):
    for axes, reduction in itertools.product(_WINDOWS, _REDUCTIONS):
        yield _case(draw, _window(axes, *reduction))
    for axes, (reducer, returns) in itertools.product(_RARE_WINDOWS, (("mean", "values"), ("max", "both"))):
        yield _case(draw, _window(axes, reducer, FLOAT32, returns), layout=draw.one(("contiguous", "reversed")))
    opposed = np.where(np.arange(300) % 2, np.inf, -np.inf).astype(FLOAT32)  # a NaN that arises is not skipped
    opposed[:100] = opposed[110:] = 1
    yield _case(draw, _window((slide(300, 200),), "nansum", FLOAT32, "values"), [opposed])
    for shape, axes in (((9000, 8), (0,)), ((3, 40_000), (1,)), ((6, 5, 300), (0, 2)), ((500, 300), (0,))):
        yield _case(draw, AxisReduce(shape, axes, "mean", dtype := draw.one(FLOATS), dtype))


def gradients(draw):
    """Of a window maximum, with the windows known."""
    overlapping = [(slide(2), slide(9, 5, 1, 2), slide(11, 4, 1, 1, dilation=2)), (slide(90, 50, 1, 10),)]
    aligned = [*_POOLS, (Bins(7, 3), Bins(5, 4), slide(16))]
    for axes, dtype in itertools.product([*aligned, *overlapping, (Bins(7, 3), slide(4), Bins(5, 8))], FLOATS):
        window = _window(axes, "max", dtype, "both")
        _, winners = window_reduce(window, draw.values(window.operands[0], "ties"))
        lookup = Along(window.operands[0].shape, window.indexed, winners.shape, INT64, "skip", True, axes)
        scatter = Scatter(lookup, "sum", dtype, dtype)
        layout = "contiguous" if axes in aligned else draw.one(("contiguous", "fortran", "sliced"))
        yield _case(draw, scatter, [winners, draw.values(scatter.operands[1])], layout)


def _skewed(draw, shape, size):
    """Half of them are one hot index, whose run crosses many chunks. A few are out of range."""
    return np.where(draw.arrays.random(shape) < 0.5, size // 2, draw.arrays.integers(-1, size + 1, shape))


def scatters(draw):
    for (reducer, dtype, returns), width in itertools.product(_REDUCTIONS[:14], (1, 3, 5, 8)):
        rows = Rows((40, width), (0,), (1100 if width == 1 else 300,), (INT64,), "drop")
        scatter = Scatter(rows, reducer, dtype, dtype, None, True, returns)
        target, _, updates = (draw.values(spec, draw.flavour(dtype, reducer)) for spec in scatter.operands)
        yield _case(draw, scatter, [target, _skewed(draw, rows.index_shape, 40), updates], in_place=returns == "values")
    for size, dtype in ((255, FLOAT32), (256, INT64), (70_000, FLOAT32)):
        scatter = Scatter(Rows((size,), (0,), (6500,), (INT64,), "drop"), "sum", dtype, dtype)
        yield _case(draw, scatter, [_skewed(draw, 6500, size), draw.values(scatter.operands[1])])
    gather = Gather(Rows((5, 3), (0,), (1100,), (INT64,), "raise"), BOOL)
    yield _case(draw, gather, [draw.values(gather.operands[0]), np.arange(1100) % 5])
    for per_bag, dtype in itertools.product((70, 300), (*HALVES, FLOAT32)):
        bags = Bags(30, 16, 3, (3, per_bag), INT64, None, "drop")
        for primitive in (BagReduce(bags, "mean", dtype, FLOAT32, True), BagScatter(bags, dtype, dtype, True)):
            rows, _, weights = map(draw.values, primitive.operands)
            yield _case(draw, primitive, [rows, _skewed(draw, (3, per_bag), 30), weights])
    for dtype in (FLOAT32, INT64, FLOAT64):  # a block for each slot
        median = Scatter(Rows((2,), (0,), (4200,), (INT64,), "clip"), "quantile", dtype, dtype)
        median = median._replace(returns="both", statistic=Statistic(method="nearest"))
        yield _case(draw, median, [_skewed(draw, 4200, 2), draw.values(median.operands[1], "ties")])
    wide = Scatter(Rows((3, 37), (0,), (70,), (INT64,), "drop"), "nanquantile", FLOAT32, FLOAT32)
    yield _case(draw, wide, [_skewed(draw, 70, 3), draw.values(wide.operands[1], "nan")])
    for reducer, width in itertools.product(("nanvar", "nankurtosis", "nancov"), (2, 5)):
        moments = Scatter(Rows((40, width), (0,), (1500,), (INT64,), "drop"), reducer, FLOAT32, FLOAT32)
        yield _case(
            draw, moments, [_skewed(draw, 1500, 40), *(draw.values(each, "nan") for each in moments.operands[1:])]
        )
    nodes = Rows((40, 2, 24), (0,), (300,), (INT64,), "drop")
    for dtype in (HALVES[0], FLOAT32, FLOAT64, INT64):
        for primitive in (
            EdgeDots(Edges(nodes, nodes, 1), (dtype, dtype), dtype),
            EdgeReduce(Edges(nodes, nodes, 1), "sum", dtype, dtype, True),
        ):
            first, _, _, last = map(draw.values, primitive.operands)
            yield _case(draw, primitive, [first, _skewed(draw, 300, 40), _skewed(draw, 300, 40), last])
    for dtype in map(np.dtype, ("int8", "uint16")):  # the products wrap before they are compared
        widest = EdgeReduce(Edges(nodes, nodes), "max", dtype, dtype, True)
        x, _, _, weights = map(draw.values, widest.operands)
        yield _case(draw, widest, [x, _skewed(draw, 300, 40), _skewed(draw, 300, 40), weights])
    widened = BagScatter(Bags(30, 2, 3, (3, 9), INT64, None, "drop"), np.dtype("int32"), INT64, True)  # and here not
    rows, _, weights = map(draw.values, widened.operands)
    yield _case(draw, widened, [rows, _skewed(draw, (3, 9), 30), weights])
    for dtype in (FLOAT32, FLOAT64):
        softmax = SegmentSoftmax(nodes, dtype, dtype)
        yield _case(draw, softmax, [draw.values(softmax.operands[0]), _skewed(draw, 300, 40)])
    dots = BagDots(Bags(30, 70, 3, (3, 9), INT64, None, "drop"), (FLOAT32, FLOAT32), FLOAT32)
    table, _, rows = map(draw.values, dots.operands)
    yield _case(draw, dots, [table, _skewed(draw, (3, 9), 30), rows])


def products(draw):
    sizes = [(1, 1100, 18, 4096), (11, 1100, 18, 516), (3, 20_000, 2, 500), (70, 600, 130, 4096), (2, 300, 6, 4)]
    for number, (weights, packed) in enumerate(itertools.product(FLOATS, (False, True))):
        for m, k, n, k_slice in sizes[: 5 if weights == FLOAT32 else 3 if weights == FLOAT64 else 2]:
            dtype = dtypes.working(weights)
            product = Matmul((m,), k, n, (dtype, weights), dtype, k_slice, number % 4 < 3, (-20.0, 30.0), packed)
            operands = list(map(draw.values, product.operands))
            if packed:
                operands[1][-1, :, n % PANEL :] = 0
            yield _case(draw, product, operands)
    transposed = Matmul((2,), 700, 34, (FLOAT32, FLOAT32), FLOAT32, 4096)
    case = _case(draw, transposed, list(map(draw.values, transposed.operands)))
    yield dataclasses.replace(case, placements=(case.placements[0], draw.placement("fortran", 2)))


def drifts(draw):
    """Long sums of one value, where a float32 accumulator is at its worst."""
    for primitive in (
        AxisReduce((60_000,), (0,), "sum", FLOAT32, FLOAT32),
        Matmul((1,), 60_000, 1, (FLOAT32, FLOAT32), FLOAT32, 60_000),
        BagReduce(Bags(1, 1, 1, (1, 60_000), INT64, None, "clip"), "sum", FLOAT32, FLOAT32),
    ):
        yield _case(draw, primitive, [np.full(shape, 0.1).astype(dtype) for shape, dtype in primitive.operands])


def large_products(draw):
    """Those that go to cuBLAS: in pieces and slices, with every layout that it takes and some that it does not."""
    half, single = HALVES[0], FLOAT32
    typings = [*((dtype, dtype, dtype) for dtype in FLOATS), (half, half, single), (single, half, single)]
    for (*sources, dtype), layout in itertools.product(typings, ("contiguous", "fortran", "sliced")):
        rows, clamp = draw.one(((96,), (2, 48))), draw.one(((-20.0, 30.0), (-np.inf, np.inf)))
        product = Matmul(rows, 2700, 65, tuple(sources), dtype, draw.one((2700, 1300)), draw.coin(), clamp)
        yield _case(draw, product, list(map(draw.values, product.operands)), layout)
    for dtype, k_slice in ((half, 600), (half, 300), (single, 600), (single, 300)):  # which cuBLAS may finish
        product = Matmul((17,), 600, 1700, (dtype, dtype), dtype, k_slice, True)
        yield _case(draw, product, list(map(draw.values, product.operands)))


FAMILIES = (windows, gradients, scatters, products, drifts, large_products, *filter_cases.FAMILIES)
FAMILIES += (*series_cases.FAMILIES, *resampling_cases.FAMILIES)


def cases_of(family, seed=0):
    return list(family(Draw(seed, FAMILIES.index(family))))
