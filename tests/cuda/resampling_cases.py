"""Conformance cases that reach every kernel of resampling and distances, and every way of staging a table."""

import numpy as np

from adjoint_kernels.dtypes import FLOAT32, FLOAT64
from adjoint_kernels.primitives.borders import Border
from adjoint_kernels.primitives.resampling import (
    Deposit,
    Distances,
    Resize,
    Sample,
    SampleSlopes,
    Sampling,
    Spline,
    Stretch,
)

_TURN = np.array([[0.75, -0.5, 20], [0.5, 0.75, -9]])


def _case(draw, primitive, *given):
    first, *others = map(draw.values, primitive.operands)
    return draw.case(primitive, [first, *given, *others[len(given) :]], layout="contiguous")


def samplings(draw):
    for table, axes, order, mode, dtype, matrix in (
        ((70, 90), (0, 1), 1, "wrap", FLOAT32, _TURN),
        ((5, 40, 50), (1, 2), 1, "reflect", FLOAT64, _TURN),  # planes, of which the last group has one
        ((30, 40, 19), (0, 1), 0, "constant", FLOAT32, _TURN),
        ((150, 150), (0, 1), 1, "edge", FLOAT32, _TURN * 2),  # a patch that is cut short
        ((40, 45), (0, 1), 3, "edge", FLOAT32, _TURN),
    ):
        grid = tuple(min(table[axis], 70) for axis in axes)
        sampling = Sampling(table, axes, grid, Spline(order, Border(mode), order == 3), FLOAT64, True)
        yield _case(draw, Sample(sampling, dtype, dtype), matrix)
    yield _case(draw, SampleSlopes(sampling, (FLOAT32, FLOAT32), FLOAT64), matrix)

    index = np.indices((9, 17, 40), FLOAT32)
    points = index + np.round(16 * np.sin(index[::-1] / 3)) / 8
    points.flat[::97] = np.nan
    sampling = Sampling(index.shape[1:], (0, 1, 2), index.shape[1:], Spline(1, Border("constant", 1)), FLOAT32)
    yield _case(draw, Sample(sampling, FLOAT32, FLOAT32), points)
    for dtype in (FLOAT32, FLOAT64):
        yield _case(draw, Deposit(sampling.linear(), dtype, dtype), points)
    stretches = (Stretch(30, 45, 0.5, 30, 45, -0.5), Stretch(50, 41, 0.5, 50, 41, -0.5))
    yield _case(draw, Resize((30, 50, 3), (0, 1), stretches, Spline(1, Border("edge")), FLOAT32, FLOAT32))


def distances(draw):
    mask = draw.arrays.random((70, 80)) > 0.002
    yield draw.case(Distances(mask.shape, (0, 1), (1.0, 0.3), FLOAT64), [mask])


FAMILIES = (samplings, distances)
