"""Cases for `Sample`, `Deposit`, `SampleSlopes`, `Resize` and `Distances`."""

import itertools
from collections.abc import Iterator
from typing import Any, get_args

import numpy as np

from adjoint_kernels import dtypes
from adjoint_kernels.dtypes import FLOAT32, FLOAT64, INT64, DType
from adjoint_kernels.primitives.borders import Border, PadMode
from adjoint_kernels.primitives.geometry import Array, Shape, Spec
from adjoint_kernels.primitives.resampling import (
    ORDERS,
    AtPoints,
    Deposit,
    Distances,
    Resize,
    Sample,
    SampleSlopes,
    Sampling,
    Spline,
    Stretch,
)
from adjoint_kernels.testing.case import Case
from adjoint_kernels.testing.cases.draw import FLOATS, INTEGERS, REALS, Draw

_KINDS = list(itertools.product(ORDERS, get_args(PadMode)))
_CHANNELS = ((), (), (), (2,), (3,), (3,), (4,), (5,), (2, 9), (70,), (300,))
_STRAYS = (np.nan, np.inf, -np.inf, 3e38, -1e20, 2.0**31, -(2.0**31) - 256, 2.0**24 + 2, 1000.5, -77.25)


def _spline(draw: Draw, order: int, mode: Any, is_linear: bool = False) -> Spline:
    spline = Spline(order, Border(mode, draw.one((0, 1)) if mode == "constant" else 0), order == 3)
    if draw.between(0, 2) == 0:  # as SciPy has it
        beyonds = {"reflect": ("drop", "cycle", "fold"), "symmetric": ("fold",)}.get(mode, ("extend",))
        beyond: Any = draw.one([each for each in beyonds if each != "fold" or order == 0] or ["extend"])
        spline = spline._replace(prefilter=order == 3 and draw.coin(), beyond=beyond, missing=1, precise=True)
    return spline.linear() if is_linear else spline


def _typing(draw: Draw, order: int) -> tuple[DType, DType]:
    source = draw.one((*REALS, *[FLOAT32] * 6, FLOAT64, np.dtype("uint8")))
    usual = dtypes.for_mean(source) if order else source
    if dtypes.is_float(source) or source == dtypes.BOOL:
        return source, draw.one((usual, usual, usual, FLOAT32, FLOAT64))
    return source, draw.one((usual, source, source, FLOAT32, draw.one(INTEGERS[:6])))


def _sampling(draw: Draw, spline: Spline, may_differentiate: bool = True) -> Sampling:
    rank, before = draw.between(1, 3), draw.one(((), (), (2,), (19,)))
    table = (*before, *draw.shape(rank), *(draw.one(_CHANNELS[: 7 if before or rank == 3 else None])))
    axes, is_matrix = tuple(range(len(before), len(before) + rank)), draw.between(0, 2) == 0
    grid = draw.shape(rank if is_matrix else draw.between(0, 2))
    slopes = draw.one(((), (), (), (0,), (0, rank - 1))) if spline.order and may_differentiate else ()
    dtype = draw.one((FLOAT32, FLOAT32, FLOAT64, FLOAT64, draw.one(FLOATS), INT64))
    spline = spline._replace(missing=0) if slopes else spline
    return Sampling(table, axes[:: draw.one((1, 1, -1))], grid, spline, dtype, is_matrix, slopes)


def _points(draw: Draw, sampling: Sampling, strays: bool) -> Array:
    """Multiples of a small power of two, so that many are whole or are halves."""
    (shape, dtype), rng = sampling.points, draw.arrays
    sizes = np.reshape([sampling.table[axis] for axis in sampling.axes], (-1, *[1] * (len(shape) - 1)))
    points = (
        (rng.uniform(-0.3, 1.3, shape) * sizes + rng.uniform(-2, 2, shape))
        if draw.coin()
        else rng.random(shape) * sizes
    )
    if sampling.is_matrix:
        points[:, :-1] = rng.uniform(-1.2, 1.2, points[:, :-1].shape)
    steps = draw.one((2, 8, 1024))
    points = np.round(points * steps) / steps
    if strays:
        rare = [each for each in _STRAYS if dtypes.is_float(dtype) or abs(each) < 2**62]
        points = np.where(rng.random(shape) < 0.15, rng.choice(rare, shape), points)
    with np.errstate(over="ignore"):
        return points.astype(dtype)


def _values(draw: Draw, spec: Spec, spline: Spline, is_signed: bool) -> tuple[Array, str]:
    """Where weights have both signs, an infinity may give either an infinity or a NaN."""
    flavour = "plain" if is_signed or spline.order == 3 else draw.one(("plain", "nan", "outliers"))
    return draw.values(spec, flavour), flavour


def _words(spline: Spline) -> tuple[str, ...]:
    return f"order-{spline.order}", spline.border.mode, "scipy" * spline.precise


def _at_points(draw: Draw, primitive: AtPoints, size: str = "") -> Case:
    sampling, (first, _, *others) = primitive.sampling, primitive.operands
    strays = not size and draw.between(0, 2) == 0
    values, flavour = _values(draw, first, sampling.spline, bool(sampling.slopes or others))
    operands = [values, _points(draw, sampling, strays), *map(draw.values, others)]
    words = (*_words(sampling.spline), flavour, "matrix" * sampling.is_matrix, "stray-points" * strays, size)
    return draw.case(primitive, operands, *words, layout="contiguous" if size or draw.coin() else None)


def at_points(draw: Draw) -> Iterator[Case]:
    for order, mode in _KINDS * 8:
        yield _at_points(draw, Sample(_sampling(draw, _spline(draw, order, mode)), *_typing(draw, order)))
    for order, mode in _KINDS * 3:
        source, sampling = (
            draw.one((*FLOATS, FLOAT32, FLOAT32, INT64)),
            _sampling(draw, _spline(draw, order, mode, True)),
        )
        yield _at_points(draw, Deposit(sampling, source, dtypes.for_mean(source) if order else source))
        if order:
            sources = draw.one((*FLOATS, FLOAT32, FLOAT32, np.dtype("uint8"))), draw.one((*FLOATS, FLOAT32, FLOAT32))
            sampling = _sampling(draw, _spline(draw, order, mode))
            yield _at_points(draw, SampleSlopes(sampling, sources, draw.one((FLOAT32, FLOAT64))))
    unusual: tuple[tuple[Shape, Shape, Shape, str], ...] = (
        ((0, 4), (0, 1), (3, 5), ""),
        ((4, 5), (0, 1), (0, 3), ""),
        ((0, 4, 5), (1, 2), (3, 2), ""),
        ((4, 5, 0), (0, 1), (3, 2), ""),
        ((90, 110, 3), (0, 1), (70, 130), "large"),
        ((2, 20, 30, 25), (1, 2, 3), (11, 17, 40), "large"),
    )
    for (table, axes, grid, size), order in itertools.product(unusual, ORDERS):
        sampling = Sampling(table, axes, grid, Spline(order, Border("constant", 1), order == 3), FLOAT32, draw.coin())
        primitives: list[AtPoints] = [Sample(sampling, FLOAT32, FLOAT32), Deposit(sampling.linear(), FLOAT32, FLOAT32)]
        primitives += [SampleSlopes(sampling, (FLOAT32, FLOAT32), FLOAT32)] * (order > 0)
        if order < 3 or len(axes) < 3:  # the reference is slow with so many taps
            yield from (_at_points(draw, each, size) for each in primitives if 0 not in each.results[0].shape)


def _stretch(draw: Draw, size: int, spline: Spline) -> Stretch:
    outputs = draw.one((size, 2 * size, draw.between(1, size), draw.between(1, 3 * size), draw.between(1, 40)))
    if spline.precise:  # SciPy's shifts reach any distance beyond the ends
        return Stretch(size, outputs, draw.between(-24, 24) / 4, draw.one((1, 1, 0.75, -2.5)))
    if draw.coin():
        return Stretch(size, outputs, 0.5, size, outputs, -0.5)
    return Stretch(size, outputs, 0, size - 1, max(outputs - 1, 1))


def _resized(draw: Draw, resize: Resize, size: str = "") -> Case:
    values, flavour = _values(draw, resize.operands[0], resize.spline, resize.spline.prefilter)
    words = (*_words(resize.spline), flavour, "transposed" * resize.transposed, size)
    return draw.case(resize, [values], *words, layout="contiguous" if size or draw.coin() else None)


def resizes(draw: Draw) -> Iterator[Case]:
    for (order, mode), transposed in itertools.product(_KINDS * 3, (False, False, True)):
        spline, rank = _spline(draw, order, mode, transposed), draw.between(1, 4)
        shape, axes = (
            (*draw.shape(rank), *draw.one(_CHANNELS[: -1 if rank < 3 else 7])),
            draw.subset(range(rank)) or (rank - 1,),
        )
        typing = (draw.one(FLOATS), draw.one((FLOAT32, FLOAT64))) if transposed else _typing(draw, order)
        stretches = tuple(_stretch(draw, shape[axis], spline) for axis in axes)
        yield _resized(draw, Resize(shape, axes, stretches, spline, *typing, transposed))
    for mode, transposed in itertools.product(get_args(PadMode) * 2, (False, True)):
        shape, spline = draw.shape(draw.between(1, 3)), Spline(0, Border(mode), True, missing=0, precise=draw.coin())
        axes = draw.subset(range(len(shape))) or (0,)
        stretches = tuple(Stretch(shape[axis], draw.one((shape[axis], shape[axis], 1))) for axis in axes)
        yield _resized(draw, Resize(shape, axes, stretches, spline, draw.one(FLOATS), draw.one(FLOATS), transposed))
    unusual = (
        ((), ()),
        ((0, 3), (2, 4)),
        ((3, 4), (0, 2)),
        ((2, 900), (3, 2)),
        ((9000,), (21000,)),
        ((70, 90), (150, 61)),
    )
    for (shape, new), order, transposed in itertools.product(unusual, ORDERS, (False, True)):
        stretches = tuple(Stretch(n, m, 0.5, n, m, -0.5) for n, m in zip(shape, new, strict=True))
        spline = Spline(order, Border("constant", int(not transposed)), order == 3)
        resize = Resize(shape, tuple(range(len(shape))), stretches, spline, FLOAT32, FLOAT32, transposed)
        if 0 not in resize.results[0].shape:
            yield _resized(draw, resize, "large" * (sum(new) > 100))


def distances(draw: Draw) -> Iterator[Case]:
    shapes = [draw.shape(draw.between(1, 4)) for _ in range(40)]
    for shape in (*shapes, (), (1, 1), (2, 700), (130, 150), (30, 41, 37)):
        is_large = np.prod(shape) > 1000
        axes = tuple(range(len(shape))) if is_large or draw.coin() else draw.subset(range(len(shape)))[::-1]
        spacing = tuple(
            draw.one(steps) for steps in [draw.one(((1.0,), (0.5, 2.5), (0.3, 1.7, 1e3), (1e-200,)))] * len(axes)
        )
        dtype = FLOAT64 if 1e-200 in spacing else draw.one((*FLOATS, FLOAT32, FLOAT64))
        mask = np.asarray(draw.arrays.random(shape) > draw.one((0.001, 0.01) if is_large else (0, 0.02, 0.1, 0.5)))
        yield draw.case(Distances(shape, axes, spacing, dtype), [mask], "large" * bool(is_large))
