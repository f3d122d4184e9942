"""Cases for `AxisReduce`, `AxisSlopes`, `Lifted` and `Ages`, and for long causal sums."""

import itertools
import math
from collections.abc import Iterator
from typing import Any, get_args

from adjoint_kernels import dtypes
from adjoint_kernels.dtypes import BOOL, FLOAT32, FLOAT64, INT32, INT64, DType
from adjoint_kernels.primitives import Ages, AxisReduce, AxisSlopes, Lifted, WindowReduce
from adjoint_kernels.primitives.geometry import Shape, Sliding
from adjoint_kernels.primitives.statistics import Method, Statistic
from adjoint_kernels.reducers import REDUCERS, offered_by
from adjoint_kernels.testing.case import Case
from adjoint_kernels.testing.cases.draw import FLOATS, INTEGERS, REALS, Draw, variants

_NAMES = [name for name in offered_by("axes") if not REDUCERS[name].runs_as]

# Shapes and axes: the edges, then each side of the usual tile sizes.
_TYPICAL: list[tuple[Shape, Shape]] = [
    *(((), ()), ((5, 3), ()), ((0,), (0,)), ((4, 0, 3), (1,)), ((1, 1), (0,)), ((1000,), (0,)), ((300, 3), (0,))),
    *(((300, 3), (1,)), ((9, 130), (0,)), ((9, 130), (1,)), ((4, 5, 6, 7), (0, 2, 3)), ((4, 5, 6, 7), (1, 3))),
    *(((37, n), (1,)) for n in (2, 5, 6, 7, 16)),
]
_QS: list[Any] = [0.5, 0.5, 0.25, 0.875, 0, 1, (0.5,), (1, 0.5, 0, 0.5, 0.125)]
_LARGE: list[tuple[Shape, Shape]] = [((200_003,), (0,)), ((401, 500), (0,)), ((401, 500), (1,))]


def _case(draw: Draw, reduction: AxisReduce, *words: str) -> Case:
    flavour, layout = draw.flavour(reduction.source, reduction.reducer), "contiguous" if "large" in words else None
    arrays = [draw.values(spec, flavour, reduction.reducer) for spec in reduction.operands]
    rounds = reduction.reducer == "mean" and not dtypes.is_float(reduction.dtype)
    if reduction.source in INTEGERS[-2:] and rounds:
        arrays = [each >> 24 for each in arrays]  # so that the sum is exact in float64, and a tie is one
    return draw.case(reduction._replace(keepdims=draw.coin()), arrays, flavour, *words, layout=layout)


def sums(draw: Draw) -> Iterator[Case]:
    for reducer, source, dtype, _ in variants("sum", "mean"):
        shape = draw.shape(draw.between(1, 4))
        yield _case(draw, AxisReduce(shape, draw.subset(range(len(shape))), reducer, source, dtype))
        yield _case(draw, AxisReduce(*draw.one(_TYPICAL), reducer, source, dtype))
    for geometries, size in ((_TYPICAL, ""), (_LARGE, "large")):
        for (shape, axes), (reducer, dtype) in itertools.product(geometries, (("sum", FLOAT32), ("mean", FLOAT64))):
            yield _case(draw, AxisReduce(shape, axes, reducer, dtype, dtype), size)


def _geometry(draw: Draw) -> tuple[Shape, Shape]:
    shape = draw.shape(draw.between(1, 4))
    return draw.one(_TYPICAL) if draw.coin() else (shape, draw.subset(range(len(shape))))


def _statistic(draw: Draw, reducer: str, source: DType, dtype: DType, returns: Any, statistic: Statistic) -> Case:
    reduction = AxisReduce(*_geometry(draw), reducer, source, dtype, returns=returns)
    is_plain_sum = REDUCERS[reducer].adds and not REDUCERS[reducer].skips_nan
    if dtypes.is_float(dtype) and not is_plain_sum and draw.between(0, 3) == 0:
        statistic = statistic._replace(min_count=draw.between(1, reduction.terms + 1))
    return _case(draw, reduction._replace(statistic=statistic), "min_count" * bool(statistic.min_count))


def statistics(draw: Draw) -> Iterator[Case]:
    logical = [(reducer, source, BOOL, "values") for reducer in ("max", "min") for source in REALS]
    rounded = [("mean", source, draw.one((source, *INTEGERS[:4])), "values") for source in INTEGERS]
    for variant in (*variants(*(name for name in _NAMES if name not in ("sum", "mean"))), *logical, *rounded):
        yield _statistic(draw, *variant, Statistic(ddof=draw.one((0, 1)) if REDUCERS[variant[0]].is_moment else 0))


def quantiles(draw: Draw) -> Iterator[Case]:
    for source, method in itertools.product((*REALS, *FLOATS[-2:]), get_args(Method)):
        statistic = Statistic(q=draw.one(_QS), method=method)
        reducer = draw.one(("quantile", "nanquantile")) if dtypes.is_float(source) else "quantile"
        dtype = draw.one((source, source, FLOAT64))
        finds = statistic.reads_one_term and dtype == source and not statistic.q_axis
        yield _statistic(draw, reducer, source, dtype, draw.one(("values", "both")) if finds else "values", statistic)


def slopes(draw: Draw) -> Iterator[Case]:
    for reducer, dtype in itertools.product(_NAMES, (FLOAT32, FLOAT64) * 3):
        statistic = Statistic(ddof=draw.one((0, 1)) if REDUCERS[reducer].is_moment else 0)
        if not REDUCERS[reducer].has_state:
            statistic = Statistic(q=draw.one(_QS), method=draw.one(("linear", *get_args(Method))))
        reduction = AxisReduce(*_geometry(draw), reducer, dtype, dtype, statistic=statistic)
        if AxisSlopes.takes(reduction):
            (terms, cotangent), flavour = AxisSlopes(reduction).operands, draw.one(("plain", "ties", "nan"))
            yield draw.case(AxisSlopes(reduction), [draw.values(terms, flavour), draw.values(cotangent)], flavour)


def lifted(draw: Draw) -> Iterator[Case]:
    for source in (FLOAT32, FLOAT64, FLOAT32, FLOAT64, INT32, INT64) * 3:
        for primitive in (
            Lifted(AxisReduce(*_geometry(draw), "sum", source, source), "square"),
            *(Lifted(AxisReduce(*_geometry(draw), reducer, source, BOOL), "is_nan") for reducer in ("max", "min")),
        ):
            x = draw.values(primitive.operands[0])
            if dtypes.is_float(source):
                x[draw.arrays.random(x.shape) < draw.one((0, 0.01, 0.5, 0.99))] = math.nan
            yield draw.case(primitive, [x])


def ages(draw: Draw) -> Iterator[Case]:
    for source, reducer in itertools.product((FLOAT32, FLOAT64, INT32, INT64) * 6, ("max", "min")):
        shape = draw.shape(draw.between(1, 3))
        axis = draw.between(0, len(shape) - 1)
        window = draw.between(1, shape[axis])
        primitive = Ages(shape, axis, reducer, window, draw.one((1, draw.between(1, window))), source)
        flavour = draw.flavour(source, reducer)
        yield draw.case(primitive, [draw.values(primitive.operands[0], flavour)], flavour)


def causal_sums(draw: Draw) -> Iterator[Case]:
    for source, divides in itertools.product((*FLOATS, *INTEGERS[-4::2], *FLOATS[-2:]), (False, True)):
        size, other = draw.between(600, 1500), Sliding(*[draw.between(1, 3)] * 2)
        window = draw.one((draw.between(1, 20), draw.between(500, size), size + 3))
        axes = (Sliding(size, size, window, low=window - 1), other)[:: draw.one((1, -1))]
        reducer = "nan" * dtypes.is_float(source) + ("mean" if divides else "sum")
        statistic = Statistic(draw.one((0, 1, window // 2)))
        primitive = WindowReduce(axes, reducer, source, dtypes.for_mean(source), statistic=statistic)
        flavour = draw.flavour(source, reducer)
        yield draw.case(primitive, [draw.values(primitive.operands[0], flavour)], flavour)
