"""Conformance cases for the cuda backend's kernels of borders, variances, footprints, quantiles and correlations."""

import itertools
from typing import get_args

import numpy as np

from adjoint_kernels import dtypes
from adjoint_kernels.dtypes import FLOAT32, FLOAT64, INT64
from adjoint_kernels.primitives import Correlate, WindowDots, WindowReduce
from adjoint_kernels.primitives.borders import Border, PadMode
from adjoint_kernels.primitives.correlation import Weights
from adjoint_kernels.primitives.geometry import Bins, packed_bits
from adjoint_kernels.primitives.statistics import Statistic
from adjoint_kernels.testing.cases.window import slide

_UINT8 = np.dtype("uint8")
_BORDERS = [Border(mode, 2 * (mode == "constant")) for mode in get_args(PadMode)]
_SEPARABLE = [
    (slide(11, 3, 1, 1), slide(270, 5, 1, 2)),
    (slide(9, 5, 1, 2), slide(12, 3, 1, 1), slide(3)),
    (slide(40, 45, 1, 30), slide(6, 7, 2, 9)),  # cores, and padding that is longer than the axis
    (slide(300, 203, 1, 77),),
]
_STAGED = (slide(2), slide(19, 3, 1, 1), slide(40, 5, 1, 2))
_FAR = tuple(slide(3, 2, 1, 1) for _ in range(4))  # more axes than a patch takes


def _case(draw, primitive, flavour="plain"):
    x, *others = primitive.operands
    return draw.case(primitive, [draw.values(x, flavour), *map(draw.values, others)], layout="contiguous")


def borders(draw):
    typings = [*itertools.product(("sum", "min"), (FLOAT32, FLOAT64, INT64)), ("max", _UINT8), ("mean", FLOAT32)]
    typings += [("nanmean", FLOAT32), ("logsumexp", FLOAT64), ("std", FLOAT32), ("skew", FLOAT64), ("cov", INT64)]
    for (reducer, dtype), axes in itertools.product(typings, _SEPARABLE):
        for border in (_BORDERS[0], draw.one(_BORDERS[1:])):
            yield _case(draw, WindowReduce(axes, reducer, dtype, FLOAT64 if reducer == "cov" else dtype, border=border))
    yield _case(draw, WindowReduce((slide(0, 2, 1, 2), slide(3)), "sum", FLOAT32, FLOAT32, border=_BORDERS[0]))


def statistics(draw):
    long = [(slide(2500, 700, 1, 77),), (slide(9000, 8990, 5),)]
    for axes in (*_SEPARABLE, *long, (slide(8, 2, 2), slide(8, 2, 2))):
        yield _case(draw, WindowReduce(axes, "nanvar", FLOAT64, FLOAT64, statistic=Statistic(2, 1)), "outliers")
        yield _case(draw, WindowReduce(axes, "nankurtosis", FLOAT64, FLOAT64, statistic=Statistic(2, 1)))
        yield _case(draw, WindowReduce(axes, "nancorr", FLOAT32, FLOAT32), "nan")
    bins = (Bins(7, 3), Bins(5, 4))  # which no patch takes
    for reducer in ("var", "skew", "cov"):
        yield _case(draw, WindowReduce(bins, reducer, FLOAT64, FLOAT64))
    for axes in (bins, _SEPARABLE[0], long[1]):
        yield _case(draw, WindowReduce(axes, "nanmean", FLOAT64, FLOAT64), "nan")
        yield _case(draw, WindowReduce(axes, "sum", FLOAT32, FLOAT32, precise=True))
    yield _case(draw, WindowReduce(long[0], "nanlast", FLOAT32, FLOAT32), "nan")
    yield _case(draw, WindowReduce(long[0], "nanmax", FLOAT32, FLOAT32, statistic=Statistic(650)), "nan")
    yield _case(draw, WindowReduce(_STAGED, "count", FLOAT32, FLOAT64, statistic=Statistic(12)), "nan")
    for axes in ((slide(300, 40, 1, 39),), (slide(13_000, 12_990, 5),)):
        yield _case(draw, WindowReduce(axes, "rank", FLOAT64, FLOAT64), "ties")
    squares = [(slide(12, side, 1, side // 2), slide(30, side, 1, side // 2)) for side in (3, 5, 7)]
    for axes, dtype in itertools.product((*squares, _FAR, long[1], (Bins(30, 7),)), (FLOAT32, FLOAT64)):
        window = WindowReduce(axes, "nanquantile", dtype, dtype, statistic=Statistic(q=0.3))
        yield _case(draw, window, "nan")
        lower = Statistic(q=0.3, method="lower")
        yield _case(draw, window._replace(returns="both", indexed=window.touched, statistic=lower), "ties")


def footprints(draw):
    typings = [("sum", FLOAT32), ("min", FLOAT32), ("max", _UINT8), ("max", FLOAT64), ("sum", INT64)]
    typings += [("var", FLOAT32), ("skew", FLOAT32), ("cov", FLOAT32)]
    huge = (slide(130, 130), slide(131, 130))  # whose bits take two launches to write
    for (reducer, dtype), axes in (*itertools.product(typings, (_STAGED, _FAR)), (typings[0], huge)):
        mask = packed_bits(draw.arrays.random([axis.window for axis in axes]) < 0.7)
        yield _case(draw, WindowReduce(axes, reducer, dtype, dtype, footprint=mask, border=draw.one((None, *_BORDERS))))


def correlations(draw):
    for dtype, axes in itertools.product((FLOAT32, FLOAT64, INT64), (_STAGED, _FAR, (slide(1200, 1100, 1, 3),))):
        windows = tuple(axis.window for axis in axes)
        whole = Correlate(axes, (Weights(tuple(range(len(axes))), windows, dtype),), dtype, dtype, _BORDERS[0])
        yield _case(draw, whole)
        yield _case(draw, whole._replace(weights=tuple(Weights((at,), (n,), dtype) for at, n in enumerate(windows))))
        if dtypes.is_float(dtype):
            yield _case(draw, WindowDots(whole))


FAMILIES = (borders, statistics, footprints, correlations)
