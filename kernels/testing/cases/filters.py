"""Cases for footprints, borders, statistics and correlations."""

import itertools
from collections.abc import Iterator
from typing import Any, get_args

import numpy as np

from adjoint_kernels import dtypes
from adjoint_kernels.dtypes import FLOAT32, FLOAT64, DType
from adjoint_kernels.ops.windows.sliding import sliding
from adjoint_kernels.primitives import Correlate, Flood, Heights, WindowDots, WindowReduce
from adjoint_kernels.primitives.borders import Border, PadMode
from adjoint_kernels.primitives.correlation import Weights
from adjoint_kernels.primitives.geometry import Sliding, Spec, packed_bits
from adjoint_kernels.primitives.statistics import Method, Statistic
from adjoint_kernels.reducers import REDUCERS
from adjoint_kernels.testing.case import Case
from adjoint_kernels.testing.cases.draw import FLOATS, INTEGERS, REALS, Draw, variants
from adjoint_kernels.testing.cases.window import NAMES, slide

_TYPICAL: list[tuple[Sliding, ...]] = [
    (slide(150, 9, 1, 4),),
    (slide(3), slide(130, 40, 1, 20)),
    (slide(20), slide(30, 6, 1, 3), slide(3)),
    (slide(60, 12, 1, 5), slide(37)),
    *((slide(11, side, 1, side // 2), slide(70, side, 1, side // 2)) for side in (3, 5, 7)),
    (slide(9, 5, 1, 2), slide(25, 5, 1, 2), slide(3)),
    (slide(6, 3, 1, 1), slide(5, 3, 1, 1), slide(21, 3, 1, 1)),
    (slide(2), slide(3), slide(9, 3, 2, 1), slide(39, 3, 2, 1)),
    (slide(2), slide(7, 3, 2, 1), slide(6, 3, 2, 1), slide(19)),
    (slide(5, 3, 1, 1), slide(4, 3, 1, 1), slide(300)),
    (slide(2), slide(200, 7, 1, 9, dilation=3)),
    (slide(30, 3, 1, 2, dilation=2), slide(31, 3, 1, 2, dilation=2)),
]


def _axes(draw: Draw, has_border: bool) -> tuple[Sliding, ...]:
    def axis(size: int) -> Sliding:
        window, padding = draw.between(1, 6), (draw.between(-1, 6), draw.between(-1, 6))
        steps = (
            draw.one((1, 1, 1, 2, 3)),
            padding,
            1 if has_border else draw.one((1, 1, 1, 2)),
            draw.one((1, 1, 1, 2, 5)),
        )
        found = slide(size) if draw.between(0, 2) == 0 else sliding(size, window, *steps)
        return found if found.outputs else axis(size)

    return draw.one(_TYPICAL) if draw.coin() else tuple(map(axis, draw.shape(draw.between(1, 3))))


def _border(draw: Draw) -> Border | None:
    mode = draw.one((None, None, *get_args(PadMode)))
    return mode and Border(mode, draw.one((0, 1)) if mode == "constant" else 0)


def _window(draw: Draw, reducer: str, source: DType, dtype: DType, returns: Any, statistic: Statistic) -> Case:
    border = _border(draw)
    axes = _axes(draw, bool(border))
    while REDUCERS[reducer].ranks and sum(axis.window > 1 for axis in axes) > 1:
        axes = _axes(draw, bool(border))
    window = WindowReduce(axes, reducer, source, dtype, returns=returns, border=border)
    if border and border.value:
        statistic = statistic._replace(second=None)
    mask = draw.arrays.random([axis.window for axis in axes]) < 0.7
    if draw.between(0, 2) == 0 and mask.any() and not mask.all():
        window = window._replace(footprint=packed_bits(mask))
    if dtypes.is_float(dtype) and draw.between(0, 2) == 0:
        statistic = statistic._replace(min_count=draw.one((draw.between(1, window.most_taps + 1), window.most_taps)))
    if REDUCERS[reducer].takes_init and returns != "positions" and draw.between(0, 5) == 0:
        window = window._replace(init=1)
    window = window._replace(statistic=statistic, indexed=window.touched if returns != "values" else ())
    flavour = draw.flavour(source, reducer)
    x, *others = (draw.values(spec, flavour, reducer) for spec in window.operands)
    if reducer == "mean" and source.itemsize == 8 and not dtypes.is_float(dtype):
        x = x >> 24  # so that the sum is exact in float64, and a tie is one
    words = "min_count" * bool(statistic.min_count), flavour
    return draw.case(window, [x, *others], *words, layout="contiguous" if draw.coin() else None)


def windows(draw: Draw) -> Iterator[Case]:
    for variant in variants(*NAMES):
        yield _window(draw, *variant, draw.statistic(*variant[:2]))
    for source in INTEGERS:
        yield _window(draw, "mean", source, draw.one((source, *INTEGERS[:4])), "values", Statistic())
    for dtype, (height, width) in zip(
        [INTEGERS[1]] * 5 + [FLOAT32] * 3, itertools.cycle([(3, 3), (5, 5), (7, 7), (9, 30), (4, 2)])
    ):
        axes = (
            slide(12, height, 1, height // 2),
            slide(draw.between(20, 80), width, 1, width // 2),
            slide(draw.one((1, 3))),
        )
        median = WindowReduce(
            axes, "quantile", dtype, dtype, border=Border("edge"), statistic=Statistic(method="lower")
        )
        yield draw.case(median, [draw.values(median.operands[0], draw.flavour(dtype))])
    for source in (*REALS, *REALS[1:5], *FLOATS[-2:] * 3):
        for method in get_args(Method) + get_args(Method)[1:2] * 2:  # "lower" has kernels of its own
            statistic = Statistic(q=draw.one((0.5, 0.5, 0.5, 0.25, 0.875, 0, 1)), method=method)
            reducer = draw.one(("quantile", "nanquantile")) if dtypes.is_float(source) else "quantile"
            dtype = draw.one((source, source, FLOAT64))
            finds = statistic.reads_one_term and dtype == source
            yield _window(
                draw, reducer, source, dtype, draw.one(("values", "values", "both")) if finds else "values", statistic
            )


def ranks(draw: Draw) -> Iterator[Case]:
    for source in (*REALS, *REALS, *FLOATS[-2:] * 10):
        yield _window(draw, "rank", source, dtypes.for_result("rank", source), "values", Statistic())
    for source in (*REALS[-6:], *FLOATS[-2:] * 3):
        yield _window(draw, "signedrank", source, dtypes.for_result("rank", source), "values", Statistic())


def equal_windows(draw: Draw) -> Iterator[Case]:
    """Along one axis, every window has every input."""
    axes = (slide(3), slide(6, 14, 1, 7), slide(20, 1, 2))
    median = WindowReduce(axes, "nanquantile", FLOAT32, FLOAT32)
    for window in (
        median._replace(reducer="rank"),
        median._replace(statistic=Statistic(q=(0.25, 1))),
        median._replace(statistic=Statistic(method="lower"), returns="both", indexed=(1, 2)),
    ):
        yield draw.case(window, [draw.values(window.operands[0], "nan")], "nan")


def several_quantiles(draw: Draw) -> Iterator[Case]:
    for source, method in zip((*REALS, *FLOATS[-2:] * 6), itertools.cycle(get_args(Method))):
        reducer = draw.one(("quantile", "nanquantile")) if dtypes.is_float(source) else "quantile"
        statistic = Statistic(q=draw.one(((0.5,), (0.25, 0.75), (1, 0.5, 0, 0.5))), method=method)
        yield _window(draw, reducer, source, draw.one((source, FLOAT64)), "values", statistic)


def _weights(draw: Draw, axes: tuple[Sliding, ...], dtype: DType, is_single: bool) -> tuple[Weights, ...]:
    touched = [place for place, axis in enumerate(axes) if not axis.untouched]
    form = draw.between(0, 1 if is_single or not touched else 2)
    if form == 2:
        return tuple(Weights((place,), (axes[place].window,), dtype) for place in touched)
    places = tuple(range(len(axes)) if form else draw.arrays.permutation(touched).tolist())
    sizes = (axes[place].window if place in touched else draw.one((1, *[axes[place].size] * 3)) for place in places)
    return (Weights(places, tuple(sizes), dtype),)


def correlations(draw: Draw) -> Iterator[Case]:
    typings = [(source, draw.one((source, *FLOATS[-2:], INTEGERS[0]))) for source in REALS * 3]
    for source, of_weights in (*typings, *[(FLOAT32, FLOAT32)] * 50, *[(FLOAT64, FLOAT64)] * 15):
        for is_gradient in (False, True)[: 1 + (dtypes.is_float(source) and dtypes.is_float(of_weights))]:
            border, natural = _border(draw), dtypes.for_sum(dtypes.promote(source, of_weights))
            weights = _weights(draw, axes := _axes(draw, bool(border)), of_weights, is_gradient)
            saturates = source.itemsize == 1 and draw.coin()
            forward = Correlate(
                axes,
                weights,
                source,
                draw.one(INTEGERS[:4]) if saturates else natural,
                border,
                saturates and draw.coin(),
            )
            primitive = WindowDots(forward) if is_gradient else forward
            flavour = draw.one(("plain", "plain", "nan", "outliers")) if dtypes.is_float(source) else "plain"
            x, *others = primitive.operands
            rest = [_small(draw, spec) if saturates else draw.values(spec) for spec in others]
            yield draw.case(
                primitive, [draw.values(x, flavour), *rest], flavour, layout="contiguous" if draw.coin() else None
            )


def _small(draw: Draw, spec: Spec) -> Any:
    """Whole numbers and halves, whose sums are exact."""
    return np.asarray(draw.arrays.integers(0, 4, spec.shape) / (2 if dtypes.is_float(spec.dtype) else 1)).astype(
        spec.dtype
    )


def heights(draw: Draw) -> Iterator[Case]:
    for source, of_heights in itertools.product(REALS, (INTEGERS[0], INTEGERS[1], FLOAT32, FLOAT64)):
        border, natural = _border(draw), dtypes.for_sum(dtypes.promote(source, of_heights))
        axes = _axes(draw, bool(border))
        mask = draw.arrays.random([axis.window for axis in axes]) < 0.8
        mask.flat[0] = True
        values = (draw.arrays.integers(0, 9, mask.sum()) / 2).astype(of_heights).astype(dtypes.working(natural))
        saturates = not dtypes.is_float(source) and natural != dtypes.UINT64 and draw.coin()
        dtype = draw.one(INTEGERS[:4]) if saturates else natural
        reducer = draw.one(("max", "min", "nanmax", "nanmin")[: 4 if dtypes.is_float(dtype) else 2])
        window = WindowReduce(axes, reducer, source, dtype, footprint=packed_bits(mask), border=border)
        window = window._replace(heights=Heights.of(values), init=draw.one((None, None, None, 1)))
        if not saturates and draw.coin():
            window = window._replace(returns="both", indexed=window.touched)
        flavour = draw.flavour(source, reducer)
        yield draw.case(window, [draw.values(window.operands[0], flavour, reducer)], "heights", flavour)


def precise_correlations(draw: Draw) -> Iterator[Case]:
    """Means, first and second differences, and weights with zeros among them."""
    for source, form in itertools.product((*FLOATS, INTEGERS[1], *FLOATS[-2:] * 3), ("mean", "odd", "even", "zeros")):
        border = _border(draw)
        axes = _axes(draw, bool(border))
        touched = tuple(place for place, axis in enumerate(axes) if not axis.untouched)
        groups = [(place,) for place in draw.arrays.permutation(touched).tolist()]
        groups = groups if groups and form != "zeros" and draw.coin() else [touched]
        described = tuple(Weights(own, tuple(axes[place].window for place in own), FLOAT64) for own in groups)
        weights = [_of_form(draw.arrays.random(each.shape), form) for each in described]
        dtype = source if dtypes.is_float(source) else FLOAT32
        correlation = Correlate(axes, described, source, dtype, border, precise=True, skips_zeros=form == "zeros")
        flavour = draw.one(("plain", "nan")) if dtypes.is_float(source) else "plain"
        yield draw.case(correlation, [draw.values(correlation.operands[0], flavour), *weights], "precise", flavour)


def stepwise_correlations(draw: Draw) -> Iterator[Case]:
    """Their results are integers, which show any other order of the sums."""
    for dtype, form in itertools.product(INTEGERS[:4], ("mean", "odd", "even", "zeros")):
        axes = _axes(draw, True)
        touched = tuple(place for place, axis in enumerate(axes) if not axis.untouched)
        groups = [touched] if form == "zeros" or not touched else [(place,) for place in touched]
        described = tuple(Weights(own, tuple(axes[place].window for place in own), FLOAT64) for own in groups)
        weights = [_of_form(draw.arrays.random(each.shape), form) for each in described]
        correlation = Correlate(axes, described, dtype, dtype, Border("edge"), precise=True, stepwise=True)
        correlation = correlation._replace(skips_zeros=form == "zeros")
        yield draw.case(correlation, [draw.values(correlation.operands[0], "plain"), *weights], "stepwise")


def _of_form(weights: Any, form: str) -> Any:
    forms = {"mean": weights / weights.sum(), "odd": weights - np.flip(weights), "even": weights - weights.mean()}
    return np.asarray(forms.get(form, weights * (weights < 0.5)))


def floods(draw: Draw) -> Iterator[Case]:
    for steps in (1, 2, 3, 7, 2**62) * 4:
        sides = [(size, draw.between(1, 4)) for size in draw.shape(draw.between(1, 3))]
        axes = tuple(Sliding(size, size, side, low=draw.between(0, side - 1)) for size, side in sides)
        mask = draw.arrays.random([axis.window for axis in axes]) < 0.6
        mask.flat[-1] = True
        flood = Flood(axes, "" if mask.all() else packed_bits(mask), draw.between(0, 3) == 0, steps)
        yield draw.case(flood, [draw.arrays.random(flood.operands[0].shape) < share for share in (0.05, 0.8)])
