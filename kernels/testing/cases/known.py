"""Cases whose right results are written out, so that the reference backend is held to something too."""

from collections.abc import Iterator
from math import inf, log, nan
from typing import Any

import numpy as np

from adjoint_kernels.dtypes import FLOAT32, INT64, DType
from adjoint_kernels.primitives import (
    AxisReduce,
    BagReduce,
    BagScatter,
    Gather,
    Matmul,
    Primitive,
    Scatter,
    WindowReduce,
)
from adjoint_kernels.primitives.geometry import Along, Bags, Bins, Mode, Rows, Sliding, WindowAxis
from adjoint_kernels.testing.case import Case
from adjoint_kernels.testing.cases.draw import HALVES, Draw
from adjoint_kernels.testing.cases.window import slide

_Known = tuple[Primitive, list[Any], list[Any]]  # with its operands and its results


def _window(reducer: str, *axes: WindowAxis, dtype: DType = FLOAT32, **options: Any) -> WindowReduce:
    return WindowReduce(axes, reducer, dtype, dtype, **options)


def _winners(reducer: str, *axes: WindowAxis) -> WindowReduce:
    return _window(reducer, *axes, returns="both", indexed=tuple(range(len(axes))))


def _windows() -> Iterator[_Known]:
    yield _window("sum", slide(2, 2, 2), slide(2048, base=2)), [1], [[[2, 0] * 2047 + [2]]]
    yield _window("max", slide(4096, 4096)), [[nan] + [1] * 4095], [[nan]]
    yield _window("prod", slide(3, 2)), [[2, 0, 3]], [[0, 0]]
    yield _window("sum", slide(65, 65), init=1.0), [0], [[1]]
    yield _window("mean", slide(7, 3)), [[1, nan, 1, 1, 1, 1, 1]], [[nan, nan, 1, 1, 1]]
    yield _window("nanmean", slide(4, 2)), [[1, nan, nan, 4]], [[1, nan, 4]]
    yield _window("sum", slide(5, 2)), [[1, 1e17, 1, 1, 1]], [[1e17, 1e17, 2, 2]]
    yield _window("logsumexp", slide(4, 2)), [[1000, 1000, -inf, -inf]], [[1000 + log(2), 1000, -inf]]
    yield _window("max", slide(2, 2), dtype=INT64), [[2**53 + 1, 0]], [[2**53 + 1]]
    yield _window("mean", Bins(5, 3)), [[1, 2, 3, 4, 5]], [[1.5, 3, 4.5]]
    yield _winners("max"), [3], [3, 0]
    yield _winners("max", slide(2, 2, 1, 1, dilation=3)), [[5, 6]], [[-inf], [-1]]
    yield _winners("max", slide(4, 2, 1, 1, dilation=2)), [[9, 1, 2, 3]], [[1, 9, 3, 2], [1, 0, 3, 2]]
    yield _winners("max", slide(4, 2, 2)), [-inf], [[-inf, -inf], [0, 2]]
    yield _winners("max", slide(2, 2), slide(2, 2)), [[[0, 7], [7, 0]]], [[[7]], [[1]]]
    yield _winners("min", slide(4, 4)), [[1, nan, -5, nan]], [[nan], [1]]
    yield _winners("max", slide(2, 2)), [[-0.0, 0.0]], [[0], [0]]
    overhanging = Sliding(4, 3, window=3, stride=2, low=1)
    yield _window("mean", overhanging), [[1, 2, 3, 4]], [[1.5, 3, 4]]
    yield _window("mean", overhanging, counted=(Sliding(6, 3, 3, 2),)), [[1, 2, 3, 4]], [[1, 3, 2]]


def _slots(size: int, *index_shape: int, mode: Mode = "raise") -> Rows:
    return Rows((size,), (0,), index_shape, (INT64,), mode)


def _lookups() -> Iterator[_Known]:
    single: Any = {"source": FLOAT32, "dtype": FLOAT32}
    yield Gather(_slots(3, 3, mode="wrap"), FLOAT32), [[10, 20, 30], [-1, 4, 0]], [[30, 20, 10]]
    yield Gather(_slots(3, 3, mode="clip"), FLOAT32), [[10, 20, 30], [-1, 4, 1]], [[10, 30, 20]]
    yield Gather(_slots(3, 3, mode="drop"), FLOAT32), [[10, 20, 30], [-1, 4, 1]], [[0, 0, 20]]
    yield Gather(Along((2, 2), (1,), (2, 1), INT64, "raise"), FLOAT32), [[[1, 2], [3, 4]], [[1], [0]]], [[[2], [3]]]
    yield Scatter(_slots(1, 3), "max", returns="both", **single), [0, [7, 7, 1]], [[7], [0]]
    yield Scatter(_slots(3, 3), "sum", **single), [[0, 2, 2], [10, 20, 30]], [[10, 0, 50]]
    yield Scatter(_slots(3, 2), "replace", returns="both", **single), [1, [5, 6]], [[0, 6, 0], [-1, 1, -1]]
    onto: Any = {"fill": None, "include_self": True, **single}
    yield Scatter(_slots(3, 2, 2), "sum", **onto), [0, [[0, 1], [2, 0]], [1, 10]], [[11, 10, 1]]
    yield Scatter(_slots(2, 2), "mean", **onto), [[1, 9], 0, [2, 6]], [[3, 9]]
    yield Scatter(_slots(2, 2), "max", returns="both", **onto), [7, [0, 1], [7, 8]], [[7, 8], [-1, 1]]
    ragged, table = Bags(3, 1, 3, (4,), INT64, INT64, "drop"), [[1], [2], [4]]
    yield BagReduce(ragged, "mean", **single), [table, [0, 9, 2, 1], [0, 3, 3]], [[[2.5], [0], [2]]]
    yield BagScatter(ragged, weighted=True, **single), [table, [0, 9, 2, 0], [0, 3, 3], 2], [[[10], [0], [2]]]


def _products() -> Iterator[_Known]:
    clamped = Matmul((1,), 3, 2, (FLOAT32, FLOAT32), FLOAT32, k_slice=1, biased=True, clamp=(0.0, 20.0))
    yield clamped, [[[1, 2, 3]], [[1, 1, 1], [-9, 9, 9]], [10, -1]], [[[16, 20]]]
    yield clamped, [[[1, nan, 3]], 1, 0], [[[nan, nan]]]


def _long_sums() -> Iterator[_Known]:
    """A plain float32 loop drifts by more than 1e-4 on these, and a half-precision one stalls."""
    single: Any = {"source": FLOAT32, "dtype": FLOAT32}
    count, alternating = 100_000, np.arange(4096) % 2
    yield AxisReduce((count, 2), (0,), "sum", **single), [0.1], [[10_000, 10_000]]
    yield AxisReduce((2, 8 * count), (1,), "mean", **single), [0.1], [[0.1, 0.1]]
    yield _window("sum", slide(20_000, 20_000), slide(2)), [0.1], [[[2000, 2000]]]
    yield Scatter(_slots(2, count), "sum", **single), [1, 0.1], [[0, 10_000]]
    yield Scatter(Along((2,), (0,), (count,), INT64, "raise"), "sum", **single), [1, 0.1], [[0, 10_000]]
    one_bag = Bags(1, 2, 1, (1, count), INT64, None, "raise")
    yield BagReduce(one_bag, "sum", **single), [0.1, 0], [[[10_000, 10_000]]]
    yield BagScatter(one_bag, **single), [0.1, 0], [[[10_000, 10_000]]]
    yield Matmul((), count, 2, (FLOAT32, FLOAT32), FLOAT32, k_slice=count), [0.1, 1], [[10_000, 10_000]]
    for half in HALVES:
        yield Scatter(_slots(1, 4096), "mean", half, half), [0, alternating], [[0.5]]
        yield AxisReduce((4096,), (0,), "mean", half, half), [alternating], [0.5]


def cases(draw: Draw) -> Iterator[Case]:
    for source in (_windows, _lookups, _products, _long_sums):
        words = ("known", "accuracy", "large") if source is _long_sums else ("known",)
        for primitive, operands, results in source():
            arrays = [np.full(shape, x, dtype) for x, (shape, dtype) in zip(operands, primitive.operands, strict=True)]
            yield draw.case(primitive, arrays, *words, layout="contiguous", protected=False, known=tuple(results))
