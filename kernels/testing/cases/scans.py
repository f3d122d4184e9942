"""Cases for `Scan`, `Recurrence` and `ExponentialMean`."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from adjoint_kernels import dtypes
from adjoint_kernels.dtypes import FLOAT32, FLOAT64, INT32, INT64
from adjoint_kernels.primitives.geometry import Array, Shape, Spec
from adjoint_kernels.primitives.scans import ExponentialMean, OnSeries, Recurrence, Scan, Series
from adjoint_kernels.primitives.statistics import Statistic
from adjoint_kernels.reducers import REDUCERS, offered_by
from adjoint_kernels.testing.case import Case
from adjoint_kernels.testing.cases.draw import FLOATS, INTEGERS, REALS, Draw, variants

# Long enough to be cut into blocks or staged in pieces: along one line, along a few, and across narrow and wide rows.
_LONG: list[tuple[Shape, int]] = [((2100,), 0), ((2, 2050), 1), ((300, 3), 0), ((9, 530), 0)]


def _series(draw: Draw, long: tuple[Shape, int] | None = None) -> Series:
    shape = draw.shape(draw.between(1, 3))
    series = Series(*(long or (shape, draw.between(0, len(shape) - 1))), draw.coin())
    if long or draw.between(0, 2):
        return series
    label_dtype = draw.one((INT32, INT64, draw.one(INTEGERS)))
    return series._replace(label_dtype=label_dtype, drops=label_dtype.kind == "i" and draw.between(0, 3) == 0)


def _labels(draw: Draw, spec: Spec) -> Array:
    """A few, which lie close together or far apart, and may be sorted."""
    ends = np.iinfo(spec.dtype)
    low, high = draw.one(((max(ends.min, -1), 3), (ends.min, ends.max)))
    labels = draw.arrays.choice(draw.arrays.integers(low, high, draw.between(1, 4), spec.dtype, True), spec.shape)
    return np.sort(labels) if draw.coin() else labels


def _case(draw: Draw, primitive: OnSeries, arrays: list[Array], *words: str) -> Case:
    series = primitive.series
    labels = [_labels(draw, spec) for spec in series.labels]
    return draw.case(primitive, [*arrays, *labels], *words, "reverse" * series.reverse, "labels" * len(labels))


def _scan(draw: Draw, series: Series, reducer: str, source: dtypes.DType, dtype: dtypes.DType, returns: Any) -> Case:
    record, flavour = REDUCERS[reducer], draw.flavour(source, reducer)
    takes_min_count = dtypes.is_float(dtype) and returns == "values" and draw.between(0, 3) == 0
    statistic = Statistic(draw.between(1, 4) * takes_min_count, draw.between(0, 1) * record.is_moment)
    flavour = "plain" if record.is_moment and flavour in ("subnormal", "outliers") else flavour
    arrays = [draw.values(Spec(series.shape, source), flavour, reducer) for _ in range(record.arrays)]
    return _case(draw, Scan(series, reducer, source, dtype, returns, statistic), arrays, flavour)


def scans(draw: Draw) -> Iterator[Case]:
    reducers = [name for name in offered_by("scans") if not REDUCERS[name].runs_as]
    for reducer, source, dtype, returns in variants(*(name for name in reducers if not REDUCERS[name].counts)):
        if not REDUCERS[reducer].is_moment or source in (FLOAT32, FLOAT64, INT32):
            yield _scan(draw, _series(draw), reducer, source, dtype, returns)
    for source in REALS:
        yield _scan(draw, _series(draw), "count", source, INT64, "values")
    for long, (reducer, returns) in itertools.product(_LONG, (("sum", "values"), ("prod", "values"), ("min", "both"))):
        dtype = FLOAT64 if reducer == "prod" else FLOAT32
        yield _scan(draw, _series(draw, long), reducer, dtype, dtype, returns)


def recurrences(draw: Draw) -> Iterator[Case]:
    forms: tuple[Any, ...] = ("entering", "entering", "leaving", "slopes")
    for long, (number, form) in itertools.product([*_LONG, *[None] * 12], enumerate(forms)):
        series, source = _series(draw, long), draw.one((FLOAT32, FLOAT64, draw.one(REALS)))
        flavour, largest = draw.flavour(source), draw.one((1, 1, 1.01))
        arrays = [draw.values(Spec(series.shape, source), flavour)]
        if number:
            decays = draw.arrays.uniform(-largest, largest, series.shape) * (draw.arrays.random(series.shape) < 0.95)
            arrays.append(np.asarray(decays).astype(draw.one((dtypes.for_mean(source), draw.one(FLOATS)))))
        if form == "slopes":
            arrays.append(draw.values(Spec(series.shape, dtypes.for_mean(source))))
        sources, constant = (
            tuple(each.dtype for each in arrays),
            None if number else draw.one((0.9, -0.5, largest, 0.0)),
        )
        recurrence = Recurrence(series, sources, dtypes.for_mean(dtypes.promote(*sources)), constant, form)
        yield _case(draw, recurrence, arrays, flavour, form)


def exponential_means(draw: Draw) -> Iterator[Case]:
    for long, adjust in itertools.product([*_LONG, *[None] * 16], (False, True)):
        series, source = _series(draw, long), draw.one((FLOAT32, FLOAT64, draw.one(REALS)))
        flavour = draw.one(("plain", "nan", "ties"))
        alpha, min_count = draw.one((0.001, 0.1, 0.5, 0.9)), draw.one((0, 0, 3))
        mean = ExponentialMean(series, alpha, adjust, source, dtypes.for_mean(source), min_count)
        yield _case(draw, mean, [draw.values(Spec(series.shape, source), flavour)], flavour)
