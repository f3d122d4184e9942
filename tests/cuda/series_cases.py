"""Conformance cases that reach every kernel of scans and ranges, and every way in which tiles wait for each other."""

import numpy as np

from adjoint_kernels.dtypes import FLOAT32, FLOAT64, INT32, INT64
from adjoint_kernels.primitives.ranges import Bounds, GroupOrder, RangeReduce, Trailing
from adjoint_kernels.primitives.scans import ExponentialMean, Recurrence, Scan, Series
from adjoint_kernels.primitives.statistics import Statistic
from adjoint_kernels.reducers import REDUCERS

# Tiles that make a tree of three levels, of two levels with a line to a block, and lines that leave threads idle.
_DEEP, _LONG, _UNEVEN = Series((4200, 32), 0), Series((70_000,), 0, True), Series((2, 1500, 3), 1)
_GROUPED = Series((700, 40), 0, True, INT32, True)


def _case(draw, primitive, *arrays):
    reducer = getattr(primitive, "reducer", "nansum")
    flavour = "nan" if REDUCERS[reducer].selects else "plain"
    drawn = [
        draw.values(spec, flavour, reducer) for spec in primitive.operands[: len(primitive.operands) - len(arrays)]
    ]
    return draw.case(primitive, [*drawn, *arrays], layout="contiguous")


def scans(draw):
    labels = draw.arrays.choice([-1, 3, 2**20, 5], 700, p=[0.05, 0.75, 0.1, 0.1]).astype(INT32)
    yield _case(draw, Scan(_LONG, "sum", INT32, INT64))
    yield _case(draw, Scan(_UNEVEN, "sum", FLOAT32, FLOAT32))
    yield _case(draw, Scan(_GROUPED, "nanmax", FLOAT32, FLOAT32, "both"), labels)
    for reducer in ("var", "kurtosis", "corr"):
        yield _case(draw, Scan(Series((70, 32), 0), reducer, FLOAT64, FLOAT64))
    decays = draw.arrays.uniform(0.99, 1, _GROUPED.shape)
    yield _case(draw, Recurrence(_DEEP, (FLOAT32,), FLOAT32, 0.999))
    yield _case(draw, Recurrence(_GROUPED, (FLOAT64,) * 2, FLOAT64, None, "leaving"), decays, labels)
    for adjust in (False, True):
        gaps = np.where(np.arange(1500)[:, None] % 700 < 300, np.nan, draw.arrays.random(_UNEVEN.shape))
        yield _case(draw, ExponentialMean(_UNEVEN, 0.01, adjust, FLOAT64, FLOAT64, 2), gaps)


def ranges(draw):
    starts, order = np.arange(300).clip(70) - 70, draw.arrays.permutation(300)
    reduction = RangeReduce((2, 300, 2), 1, Bounds(300, 300, INT64, False, True), "", FLOAT32, FLOAT32)
    for changes in (
        *({"reducer": reducer} for reducer in ("mean", "std", "skew", "cov", "rank")),
        {"reducer": "nanmin", "returns": "both", "statistic": Statistic(30)},
        {"reducer": "sum", "source": INT32, "dtype": INT64},
        {"reducer": "logsumexp", "weighted": True},
        {"reducer": "quantile", "statistic": Statistic(q=(0.3, 0.5))},
    ):
        yield _case(draw, reduction._replace(**changes), starts, order)
    yield _case(draw, GroupOrder(300, INT64), order % 7 - 3)
    yield _case(draw, Trailing(300, INT64, 9), starts)


FAMILIES = (scans, ranges)
