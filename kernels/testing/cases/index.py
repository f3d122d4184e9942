"""Cases for `Gather`, `Scatter`, and the primitives on bags."""

import itertools
from collections.abc import Iterator
from typing import Any, get_args

import numpy as np

from adjoint_kernels import dtypes
from adjoint_kernels.arrays.indices import resolve_index
from adjoint_kernels.dtypes import FLOAT32, FLOAT64, INT32, INT64, DType
from adjoint_kernels.primitives import BagDots, BagReduce, BagScatter, Gather, OnBags, Scatter
from adjoint_kernels.primitives.geometry import Along, Array, Bags, Lookup, Mode, Rows, Shape, Sliding, Spec
from adjoint_kernels.primitives.statistics import Method, Statistic
from adjoint_kernels.reducers import REDUCERS, offered_by
from adjoint_kernels.testing.case import Case
from adjoint_kernels.testing.cases.draw import FLOAT16, FLOATS, INTEGERS, LAYOUTS, REALS, Draw, typings, variants

MODES: tuple[Mode, ...] = ("raise", "wrap", "clip", "drop", "skip")
APART = [layout for layout in LAYOUTS if layout != "broadcast"]  # which would spoil the groups of an index
_INDEX_DTYPES = [*INTEGERS, *[INT64] * 6, *[INT32] * 2]

_EDGES: list[Lookup] = [
    Rows((5,), (0,), (), (INT64,), "raise"),
    Rows((5, 3), (0,), (0,), (INT64,), "raise"),
    Rows((5, 0), (0,), (4,), (INT64,), "raise"),
    Rows((0, 5), (1,), (4,), (INT64,), "wrap"),
    Rows((0, 3), (0,), (4,), (INT64,), "drop"),
    Rows((0, 3), (0,), (0,), (INT64,), "clip"),
    Rows((300,), (0,), (40,), (np.dtype("int8"),), "wrap"),
    Along((), (), (), INT64, "skip"),
    Along((3, 4), (), (3, 4), INT64, "skip"),
    Along((3, 4), (1,), (3, 0), INT64, "raise"),
    Along((3, 0), (1,), (3, 2), INT64, "skip"),
]
_LARGE: list[Lookup] = [
    Rows((300,), (0,), (70_000,), (INT64,), "raise"),
    Rows((90_000,), (0,), (50_000,), (INT32,), "drop"),
    Rows((200, 48), (0,), (1500,), (INT64,), "raise"),
    Rows((5000, 20), (0,), (60,), (INT64,), "raise"),
    Along((2, 9, 61, 63), (2, 3), (2, 9, 31, 32), INT64, "skip"),
]


def _lookup(draw: Draw, form: type, mode: Mode) -> Lookup:
    rank = draw.between(1, 3)
    table, first = draw.shape(rank), draw.between(0, rank - 1)
    if form is Rows:
        axes = tuple(range(first, min(first + draw.one((1, 1, 2, 3)), rank)))
        index_shape = draw.shape(draw.one((1, 1, 2)))
        return Rows(table, axes, index_shape, tuple(draw.one(_INDEX_DTYPES) for _ in axes), mode)
    axes = tuple(sorted({first, *draw.subset(range(rank))})) if draw.coin() else (first,)
    shape = tuple(draw.between(1, 2 * n + 1) if axis in axes else n for axis, n in enumerate(table))
    return Along(table, axes, shape, draw.one(_INDEX_DTYPES), mode)


def _bags(draw: Draw, mode: Mode) -> Bags:
    size, width, count = draw.between(1, 40), draw.one((1, 3, 8, 16, 37, 64, 70)), draw.between(1, 9)
    if draw.coin():
        return Bags(size, width, count, (count, draw.between(0, 12)), draw.one(_INDEX_DTYPES), None, mode)
    return Bags(size, width, count, (draw.between(0, 60),), draw.one(_INDEX_DTYPES), draw.one(_INDEX_DTYPES), mode)


def _index(draw: Draw, spec: Spec, limit: int, mode: Mode) -> Array:
    """Spread out, crowded or sorted, with some of whatever else the mode allows."""
    (shape, dtype), rng, info = spec, draw.arrays, np.iinfo(spec.dtype)
    spread = rng.random(shape) ** draw.one((1, 1, 6))
    if draw.between(0, 3) == 0:
        spread = np.sort(spread, axis=None).reshape(shape)
    index = np.asarray(spread * min(limit, info.max)).astype(dtype)
    strays = [-1] if mode == "skip" else [info.min, -limit - 1, -limit, -2, -1, limit, 2 * limit + 1, info.max]
    allowed = np.array([stray for stray in strays if info.min <= stray <= info.max and mode != "raise"], dtype)
    if allowed.size:
        index = np.where(rng.random(shape) < (0.25 if limit else 1), rng.choice(allowed, shape), index)
    return index


def indices_for(draw: Draw, lookup: Lookup) -> list[Array]:
    indices = [_index(draw, *each, lookup.mode) for each in zip(lookup.indices, lookup.limits, strict=False)]
    if isinstance(lookup, Rows) and lookup.grouped:
        (size,), (dtype,) = lookup.limits, lookup.index_dtypes
        slots = resolve_index(indices[0], size, lookup.mode) % (size + 1)
        starts = np.searchsorted(np.sort(slots), np.arange(size + 1))
        indices += [np.argsort(slots, kind="stable").astype(dtype), starts.astype(dtype)]
    return indices


def flat_rows(draw: Draw, table: Shape, count: int, axis: int = 0, grouped: bool | None = None) -> Rows:
    """A lookup by one flat index, which by default may be grouped or not."""
    if draw.coin() if grouped is None else grouped:
        return Rows(table, (axis,), (count,), (draw.one((INT32, INT64)),), draw.one(("raise", "drop")), grouped=True)
    return Rows(table, (axis,), (count,), (draw.one(_INDEX_DTYPES),), draw.one(MODES[:4]))


def _operands(draw: Draw, primitive: Gather | Scatter | OnBags, flavour: str) -> list[Array]:
    specs, reducer = primitive.operands, getattr(primitive, "reducer", "sum")
    if isinstance(primitive, OnBags):
        bags = primitive.bags
        operands = [draw.values(specs[0], flavour), *indices_for(draw, bags.lookup)]
        if bags.offsets_dtype is not None:
            starts = np.sort(draw.arrays.integers(0, operands[1].size + 1, bags.bags))
            operands.append(np.where(np.arange(bags.bags) > 0, starts, 0).astype(bags.offsets_dtype))
        if isinstance(primitive, BagDots):
            operands.append(draw.values(specs[-1], flavour))
        elif primitive.weighted and reducer in ("max", "min"):  # exact products, so that rounding picks no winner
            operands.append(draw.arrays.choice([-2, -1, 1, 2], specs[-1].shape).astype(specs[-1].dtype))
        elif primitive.weighted:
            operands.append(draw.values(specs[-1]))
        return operands
    lookup = primitive.lookup
    first = 0 if isinstance(primitive, Scatter) and primitive.fill is not None else 1
    indices = indices_for(draw, lookup)
    before, after = (
        [draw.values(spec, flavour, reducer) for spec in part]
        for part in (specs[:first], specs[first + len(indices) :])
    )
    return [*before, *indices, *after]


def _case(draw: Draw, primitive: Gather | Scatter | OnBags, *words: str, in_place: bool = False) -> Case:
    flavour = draw.flavour(getattr(primitive, "source", primitive.dtype), getattr(primitive, "reducer", "sum"))
    layout = "contiguous" if "large" in words else draw.one(APART) if "grouped" in words else None
    return draw.case(primitive, _operands(draw, primitive, flavour), flavour, *words, layout=layout, in_place=in_place)


def gathers(draw: Draw) -> Iterator[Case]:
    for dtype, form, mode in itertools.product(REALS, (Rows, Along), MODES):
        yield _case(draw, Gather(_lookup(draw, form, mode), dtype))
    for lookup in _EDGES:
        yield _case(draw, Gather(lookup, FLOAT32))
    for lookup in _LARGE:
        yield _case(draw, Gather(lookup, FLOAT32), "large")


def _filled(draw: Draw, lookup: Lookup, reducer: str, source: DType, dtype: DType, returns: Any) -> Scatter:
    fill = draw.one((dtypes.identity(reducer, dtype), dtype.type(0).item(), dtype.type(7).item()))
    return Scatter(lookup, reducer, source, dtype, fill, returns=returns)


def _onto(draw: Draw, lookup: Lookup, reducer: str, dtype: DType, returns: Any, *words: str) -> Case:
    scatter = Scatter(lookup, reducer, dtype, dtype, None, draw.between(0, 2) > 0, returns)
    return _case(draw, scatter, "target", *words, in_place=returns == "values" and draw.coin())


def scatters(draw: Draw) -> Iterator[Case]:
    for reducer, source, dtype, returns in variants("sum", "prod", "mean", "logsumexp", "max", "min", "replace"):
        for form in (Rows, Along) if returns == "values" else (draw.one((Rows, Along)),):
            yield _case(draw, _filled(draw, _lookup(draw, form, draw.one(MODES)), reducer, source, dtype, returns))
            if reducer != "logsumexp" and (reducer != "mean" or dtypes.is_float(source)):
                yield _onto(draw, _lookup(draw, form, draw.one(MODES)), reducer, source, returns)
    for lookups, size in ((_EDGES, ""), (_LARGE, "large")):
        for lookup in lookups:
            yield _case(draw, Scatter(lookup, "sum", FLOAT32, FLOAT32), size)
            yield _case(draw, _filled(draw, lookup, "max", FLOAT32, FLOAT32, "both"), size)
            yield _onto(draw, lookup, "sum", draw.one((FLOAT32, FLOAT64)), "values", size)
    for dtype, _ in itertools.product((FLOAT32, FLOAT64), range(4)):
        yield _pool_gradient(draw, dtype)


def _statistic(draw: Draw, lookup: Lookup, reducer: str, source: DType, *words: str) -> Case:
    record, statistic, dtype = REDUCERS[reducer], draw.statistic(reducer, source), dtypes.for_result(reducer, source)
    if record.combine == "quantile":
        statistic = Statistic(q=draw.one((0, 0.1, 0.5, 0.5, 0.9, 1)), method=draw.one(get_args(Method)))
        dtype = source if statistic.reads_one_term else dtype
    gives_a_term = record.selects or (record.combine == "quantile" and statistic.reads_one_term)
    returns = draw.one(("values", "positions", "both")) if gives_a_term else "values"
    scatter = _filled(draw, lookup, reducer, source, dtype, returns)._replace(statistic=statistic)
    return _case(draw, scatter, *words)


def statistics(draw: Draw) -> Iterator[Case]:
    own = [name for name in offered_by("segments") if name not in offered_by("scatters") and not REDUCERS[name].runs_as]
    for reducer in (*own, "quantile", "nanquantile"):
        sources = FLOATS if reducer.startswith("nan") else REALS
        for source in (*sources, FLOAT32, FLOAT32, FLOAT64, FLOAT64):
            yield _statistic(draw, _lookup(draw, draw.one((Rows, Rows, Along)), draw.one(MODES)), reducer, source)
        yield _statistic(draw, draw.one(_EDGES), reducer, FLOAT32)
        yield _statistic(draw, flat_rows(draw, (3, 9, 2), 60, 1, True), reducer, FLOAT64, "grouped")
        for lookup in (Rows((3,), (0,), (20_000,), (INT64,), "drop"), Rows((40, 3), (0,), (3000,), (INT32,), "raise")):
            yield _statistic(draw, lookup, reducer, draw.one((FLOAT32, FLOAT64)), "large")


def grouped(draw: Draw) -> Iterator[Case]:
    for reducer, dtype in itertools.product(("sum", "mean", "max", "replace"), (FLOAT16, FLOAT32, FLOAT64)):
        table = draw.shape(rank := draw.between(1, 3))
        lookup = flat_rows(draw, table, draw.between(0, 80), draw.between(0, rank - 1), True)
        yield _case(draw, Gather(lookup, dtype), "grouped")
        yield _case(draw, _filled(draw, lookup, reducer, dtype, dtype, "values"), "grouped")
        yield _onto(draw, lookup, reducer, dtype, "values", "grouped")
        each = Bags(
            draw.between(1, 40), draw.one((1, 8, 37)), 5, (50,), INT32, INT64, draw.one(("raise", "drop")), True
        )
        yield _case(draw, BagScatter(each, dtype, dtype, draw.coin()), "grouped")
        yield _case(draw, BagReduce(each, "sum", dtype, dtype, draw.coin()), "grouped")
        yield _case(draw, BagDots(each, (dtype, dtype), dtypes.working(dtype)), "grouped")


def _pool_gradient(draw: Draw, dtype: DType) -> Case:
    """Each position lies in its own window, as the lookup promises."""
    table, window = (2, draw.between(3, 12), draw.between(3, 70)), draw.between(2, 3)
    windows = (Sliding(2, 2), *(Sliding(size, (size - window) // 2 + 1, window, 2) for size in table[1:]))
    shape = tuple(axis.outputs for axis in windows)
    row, column = (2 * start + draw.arrays.integers(0, window, shape) for start in np.indices(shape)[1:])
    scatter = Scatter(Along(table, (1, 2), shape, INT64, "skip", trusted=True, windows=windows), "sum", dtype, dtype)
    return draw.case(scatter, [row * table[2] + column, draw.values(Spec(shape, dtype))], "pool", layout="contiguous")


def bags(draw: Draw) -> Iterator[Case]:
    for reducer, source, dtype, returns in variants("sum", "mean", "max", "min"):
        weighted = draw.coin() and (source == dtype if dtypes.is_float(dtype) else reducer == "sum")
        yield _case(draw, BagReduce(_bags(draw, draw.one(MODES[:4])), reducer, source, dtype, weighted, returns))
    for reducer in ("sum", "mean", "max", "min"):
        yield _case(draw, BagReduce(_bags(draw, "drop"), reducer, FLOAT16, FLOAT32, weighted=True))
    for (source, dtype), weighted in itertools.product(typings("sum"), (False, True)):
        if dtypes.is_float(source):
            yield _case(draw, BagScatter(_bags(draw, draw.one(MODES[:4])), source, dtype, weighted))
    for table, rows in itertools.product(FLOATS, FLOATS):
        dtype = dtypes.working(dtypes.promote(table, rows))
        yield _case(draw, BagDots(_bags(draw, draw.one(MODES[:4])), (table, rows), dtype))
    for each, size in (
        (Bags(5, 0, 2, (2, 3), INT64, None, "raise"), ""),
        (Bags(5, 4, 0, (0, 3), INT64, None, "raise"), ""),
        (Bags(5, 4, 0, (0,), INT64, INT64, "raise"), ""),
        (Bags(5, 4, 0, (3,), INT64, INT64, "drop"), ""),
        (Bags(0, 4, 2, (5,), INT64, INT64, "drop"), ""),
        (Bags(7, 1100, 300, (90,), INT64, INT64, "drop"), "large"),
        (Bags(900, 32, 120, (120, 20), INT64, None, "raise"), "large"),
        (Bags(50, 20, 3, (4000,), INT32, INT32, "raise"), "large"),
    ):
        yield _case(draw, BagReduce(each, "sum", FLOAT32, FLOAT32), size)
        yield _case(draw, BagReduce(each, "max", FLOAT32, FLOAT32, returns="both"), size)
        yield _case(draw, BagScatter(each, FLOAT32, FLOAT32, weighted=True), size)
        yield _case(draw, BagDots(each, (FLOAT32, FLOAT32), FLOAT32), size)


def _spoiled(
    draw: Draw, primitive: Gather | Scatter | OnBags, place: int, at: int, value: int, in_place: bool = False
) -> Case:
    operands = _operands(draw, primitive, "plain")
    operands[place].flat[at] = value
    layout = draw.one(("contiguous", "contiguous", "mixed"))
    return draw.case(primitive, operands, "bad-index", layout=layout, protected=draw.coin(), in_place=in_place)


def faults(draw: Draw) -> Iterator[Case]:
    """One bad index or offset, mostly the last, so that a kernel has had every chance to write before it."""
    for lookup in (
        Rows((9,), (0,), (70,), (INT64,), "raise"),
        Rows((9, 33), (0,), (5, 4), (INT64,), "raise"),
        Rows((2, 4, 9), (1, 2), (20,), (INT32, INT64), "raise"),
        Rows((9, 0), (0,), (3,), (INT64,), "raise"),
        Rows((0, 3), (0,), (3,), (INT64,), "wrap"),
        Rows((0, 3), (0,), (3,), (INT64,), "clip"),
        Along((4, 9), (1,), (4, 20), INT64, "raise"),
        Along((2, 3, 3, 18), (1, 2), (2, 2, 2, 18), INT64, "skip"),
    ):
        last = len(lookup.indices)
        for value in (9, -2 if lookup.mode == "skip" else -1, 2**32, -(2**63)):
            reducer, in_place = draw.one(("sum", "sum", "max", "mean", "replace")), draw.between(0, 2) > 0
            yield _spoiled(draw, Gather(lookup, FLOAT32), last, -1, value)
            yield _spoiled(draw, Scatter(lookup, reducer, FLOAT32, FLOAT32), last - 1, -1, value)
            yield _spoiled(draw, Scatter(lookup, reducer, FLOAT32, FLOAT32, None, True), last, -1, value, in_place)
    for width in (0, 20):
        ragged = Bags(9, width, 4, (30,), INT64, INT64, "raise")
        for spoil in ((1, -1, 9), (1, 0, -1), (1, -1, 2**32), (2, 0, 1), (2, -1, 31), (2, -1, -1), (2, 1, 2**40)):
            yield _spoiled(draw, BagReduce(ragged, draw.one(("sum", "max")), FLOAT32, FLOAT32), *spoil)
            yield _spoiled(draw, BagScatter(ragged, FLOAT32, FLOAT32), *spoil)
            yield _spoiled(draw, BagDots(ragged, (FLOAT32, FLOAT32), FLOAT32), *spoil)
