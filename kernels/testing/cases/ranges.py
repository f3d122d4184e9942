"""Cases for `GroupOrder`, `Trailing` and `RangeReduce`."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from adjoint_kernels import dtypes
from adjoint_kernels.dtypes import FLOAT32, FLOAT64, INT32, INT64, DType
from adjoint_kernels.primitives.geometry import Array
from adjoint_kernels.primitives.ranges import Bounds, GroupOrder, RangeReduce, Trailing
from adjoint_kernels.primitives.statistics import Statistic
from adjoint_kernels.reducers import REDUCERS, offered_by
from adjoint_kernels.testing.case import Case
from adjoint_kernels.testing.cases.draw import FLOATS, INTEGERS, REALS, Draw
from adjoint_kernels.testing.cases.index import APART

_LARGE = 12_000  # places, which are enough for ranges that have whole blocks in common


def orders(draw: Draw) -> Iterator[Case]:
    for dtype, kind in itertools.product((*INTEGERS, INT64, INT64), ("few", "sorted", "scattered")):
        length, (least, most) = draw.one((1, 2, 30, 700, 9000)), (np.iinfo(dtype).min, np.iinfo(dtype).max)
        keys = draw.arrays.integers(least, most if kind != "few" else least + 40, draw.between(1, 300), dtype)
        labels = draw.arrays.choice(keys, length)
        yield draw.case(GroupOrder(length, dtype), [np.sort(labels) if kind == "sorted" else labels], kind)


def trails(draw: Draw) -> Iterator[Case]:
    for kind, is_grouped, reach in itertools.product(
        ("rows", "integers", "floats"), (False, True), (0, 1, 3, 40, 700, 2**64 - 1)
    ):
        grouped = is_grouped or kind == "rows"
        length = draw.one((1, 7, 90, 5000))
        source, is_strict = FLOAT64 if kind == "floats" else INT64, kind == "floats" and reach > 0 and draw.coin()
        trailing = Trailing(length, source, reach, kind != "rows", grouped, is_strict)
        starts_group = draw.arrays.random(length) < draw.one((0.002, 0.05, 0.5)) * grouped
        firsts = np.maximum.accumulate(np.arange(length) * starts_group).astype(trailing.dtype)
        steps = np.cumsum(draw.arrays.choice([0, 1, 2, 60], length, p=[0.3, 0.4, 0.29, 0.01]))
        times = steps - steps[firsts] + draw.one((-50, -(2**63), 2**62) if source == INT64 else (-50,))
        operands = [times.astype(source)] * trailing.has_times
        yield draw.case(trailing, operands + [firsts] * grouped, kind, "grouped" * grouped, layout=draw.one(APART))


def _bounds(draw: Draw, length: int) -> tuple[Bounds, list[Array]]:
    """Trailing windows, perhaps in an order; or any ranges at all, some empty and some far apart."""
    dtype, rng = draw.one((INT32, INT64)), draw.arrays
    if length < _LARGE and draw.coin():
        lags = rng.integers(0, draw.one((2, 5, 25)), length)
        starts, has_order = np.maximum.accumulate((np.arange(length) - lags).clip(0)), draw.coin()
        arrays = [starts, *[rng.permutation(length)] * has_order]
        return Bounds(length, length, dtype, False, has_order), [each.astype(dtype) for each in arrays]
    count = draw.between(1, 12)
    starts, ends = np.sort(rng.integers(0, length + 1, (2, count)))
    starts = np.minimum(starts // draw.one((1, 50)), ends)
    return Bounds(length, count, dtype), [starts.astype(dtype), ends.astype(dtype)]


def _reduction(draw: Draw, reducer: str, source: DType, length: int, **options: bool) -> Case:
    record, (bounds, arrays) = REDUCERS[reducer], _bounds(draw, length)
    shape = [draw.one((1, 2, 3, 19)) for _ in range(draw.between(0, 2 * (length < _LARGE)))]
    shape.insert(axis := draw.between(0, len(shape)), bounds.ranges if options.get("transposed") else length)
    statistic, dtype = Statistic(ddof=draw.one((0, 1)) * record.is_moment), dtypes.for_result(reducer, source)
    if record.gradient == "quantile":
        method: Any = draw.one(("linear", "lower", "nearest"))
        q: Any = draw.one((0, 0.3, 0.5, 1, (0.9, 0.25)))
        statistic = Statistic(q=q, method=method)
        dtype = source if statistic.reads_one_term else dtype
    if dtypes.is_float(dtype) and not options:
        statistic = statistic._replace(min_count=draw.one((0, 0, 1, 3)))
    selects = record.selects or (statistic.reads_one_term and not statistic.q_axis)
    returns: Any = draw.one(("values", "positions", "both")) if selects else "values"
    reduction = RangeReduce(tuple(shape), axis, bounds, reducer, source, dtype, returns, statistic, **options)
    flavour = "plain" if reduction.weighted else draw.flavour(source, reducer)
    terms = [draw.values(spec, flavour, reducer) for spec in reduction.operands[: reduction.arrays]]
    words = flavour, *options, "ordered" * bounds.has_order, "large" * (length == _LARGE)
    return draw.case(reduction, [*terms, *arrays], *words, layout=draw.one(APART))


def reductions(draw: Draw) -> Iterator[Case]:
    for reducer in dict.fromkeys(REDUCERS[name].runs_as or name for name in offered_by("series")):
        sources = FLOATS if REDUCERS[reducer].plain.name != reducer else REALS
        for source in (*map(draw.one, [sources] * 5), FLOAT32, FLOAT64, FLOAT64):
            yield _reduction(draw, reducer, source, draw.one((1, 9, 40, 300)))
    for reducer in ("sum", "nanmean", "std", "nancorr", "nanquantile"):
        yield _reduction(draw, reducer, FLOAT64, _LARGE)
    for source in (FLOAT32, FLOAT64, FLOAT64):
        for reducer in ("sum", "max"):
            yield _reduction(draw, reducer, source, 70, transposed=True)
        yield _reduction(draw, "logsumexp", source, 70, weighted=True)
