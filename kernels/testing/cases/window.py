"""Cases for `WindowReduce`."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from adjoint_kernels import dtypes
from adjoint_kernels.dtypes import BOOL, FLOAT32, FLOAT64, DType
from adjoint_kernels.ops.windows.sliding import sliding
from adjoint_kernels.primitives import WindowReduce
from adjoint_kernels.primitives.geometry import Bins, Sliding, WindowAxis
from adjoint_kernels.reducers import REDUCERS, offered_by
from adjoint_kernels.testing.case import Case
from adjoint_kernels.testing.cases.draw import REALS, Draw, variants

NAMES = [name for name in offered_by("windows") if not REDUCERS[name].runs_as]


def slide(size: int, window: int = 1, stride: int = 1, padding: int = 0, base: int = 1, dilation: int = 1) -> Sliding:
    return sliding(size, window, stride, (padding, padding), base, dilation)


def _pool(channels: int, spatial: Sequence[WindowAxis], last: bool = False) -> tuple[WindowAxis, ...]:
    return (slide(2), *spatial, slide(channels)) if last else (slide(2), slide(channels), *spatial)


# The shapes that backends have kernels of their own for, and the edges.
_TYPICAL: list[tuple[WindowAxis, ...]] = [
    (),
    (slide(0, 2, 1, 2),),
    (slide(3), slide(0, 1, 1, 1)),
    (slide(4), slide(37)),
    (slide(2, 2, 1, 5), slide(19, 3, 1, 4)),
    (slide(301, 3, 1, 1),),
    (slide(500, 67, 1, 33),),
    (slide(200, 200),),
    (slide(3), slide(260, 40, 7, 5, dilation=2)),
    (slide(90, 33), slide(37)),
    (slide(21, 15, 1, 7), slide(45, 15, 1, 7)),
    (slide(12, 5, 1, 2), slide(35, 5, 1, 2), slide(3)),
    (slide(5, 3, 2, 1), slide(6, 3, 2, 1), slide(37, 3, 2, 1)),
    *(
        _pool(19 if last else 2, axes, last)
        for last, width in ((False, 75), (True, 9))
        for axes in (
            (slide(6, 2, 2), slide(width, 2, 2)),
            (slide(7, 3, 2, 1), slide(width, 3, 2, 1)),
            (slide(5, 3, 1, 1), slide(width, 3, 1, 1)),
            (slide(7, 3, 2, 1).transposed(), slide(width, 3, 2, 1).transposed()),
            (Bins(7, 1), Bins(width, 1)),
            (Bins(7, 3), Bins(width, 7)),
        )
    ),
]
_LARGE: list[tuple[WindowAxis, ...]] = [
    (slide(70_001, 5, 1, 2),),
    (slide(181, 7, 1, 3), slide(403, 7, 1, 3)),
    _pool(12, (slide(57, 3, 2, 1), slide(59, 3, 2, 1))),
    _pool(40, (slide(30, 2, 2), slide(34, 2, 2)), last=True),
]


def _axis(draw: Draw, size: int) -> WindowAxis:
    form = draw.between(0, 9)
    if form < 3:
        return slide(size)
    if form == 3:
        return Bins(size, draw.between(1, size + 2))
    window, stride = draw.between(1, min(size + 1, 12)), draw.one((1, 1, 2, 3))
    padding, base, dilation = (draw.between(-1, 3), draw.between(-1, 3)), draw.one((1, 1, 1, 2, 3)), draw.one((1, 1, 2))
    axis = sliding(size, window, stride, padding, base, dilation, ceil=draw.coin())
    return _axis(draw, size) if axis.outputs == 0 else axis.transposed() if form == 4 else axis


def _counting_padding(axis: WindowAxis) -> WindowAxis:
    if isinstance(axis, Bins):
        return axis
    if axis.base_dilation == 1 and axis.low >= 0:
        return axis._replace(size=axis.size + 2 * axis.low, low=0)
    return Sliding(axis.outputs + axis.window - 1, axis.outputs, axis.window)


def _case(
    draw: Draw, axes: tuple[WindowAxis, ...], reducer: str, source: DType, dtype: DType, returns: Any, *words: str
) -> Case:
    window = WindowReduce(axes, reducer, source, dtype, returns=returns)
    if returns != "values":
        indexed = tuple(place for place, axis in enumerate(axes) if not axis.untouched or draw.between(0, 3) == 0)
        window = window._replace(indexed=indexed)
    if reducer == "mean" and draw.coin():
        window, words = window._replace(counted=tuple(map(_counting_padding, axes))), (*words, "counted")
    if REDUCERS[reducer].takes_init and returns != "positions" and draw.between(0, 3) == 0:
        inits = (1.0, -0.5, 1.0, math.nan) if dtypes.is_float(dtype) else (False, True) if dtype == BOOL else (1, 3)
        window, words = window._replace(init=draw.one(inits)), (*words, "init")
    flavour = draw.flavour(source, reducer)
    arrays = [draw.values(spec, flavour, reducer) for spec in window.operands]
    return draw.case(window, arrays, flavour, *words, layout="contiguous" if "large" in words or draw.coin() else None)


def cases(draw: Draw) -> Iterator[Case]:
    logical = [(reducer, source, BOOL, "values") for reducer in ("max", "min") for source in REALS]
    for variant in (*variants(*NAMES), *logical):
        yield _case(draw, tuple(_axis(draw, size) for size in draw.shape(draw.between(1, 4))), *variant)
        yield _case(draw, draw.one(_TYPICAL), *variant)
    common = (("sum", "values"), ("mean", "values"), ("max", "values"), ("max", "both"))
    for axes in _TYPICAL:
        for reducer, returns in common:
            yield _case(draw, axes, reducer, FLOAT32, FLOAT32, returns)
    for axes in _LARGE:
        for reducer, returns in common[1:]:
            dtype = draw.one((FLOAT32, FLOAT32, FLOAT64))
            yield _case(draw, axes, reducer, dtype, dtype, returns, "large")
