"""Footprints, quantiles, ranks and correlations, which take a window tap by tap."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from adjoint_kernels.backends.cuda import moves, segments
from adjoint_kernels.backends.cuda.arguments import Fields, Pointer
from adjoint_kernels.backends.cuda.axes import position_weights, trimmed, untouched
from adjoint_kernels.backends.cuda.catalogue import NETWORKS, STAGED_REDUCERS
from adjoint_kernels.backends.cuda.patches import Axis
from adjoint_kernels.backends.cuda.program import BUSY_THREADS, MOST_FLOAT32_TERMS, Program, cover, power_of_two
from adjoint_kernels.backends.cuda.reducers import (
    Terms,
    average_of,
    destination,
    key_for,
    number,
    operand,
    quantile_fields,
    terms_of,
    window_results,
)
from adjoint_kernels.backends.cuda.stencils import Stencil, axes_of
from adjoint_kernels.plugin import (
    REDUCERS,
    Correlate,
    Heights,
    Layout,
    Sliding,
    Weights,
    WindowDots,
    WindowReduce,
    dtypes,
)

_LEAST_SHARE = 32  # of the outputs, for a thread of `window_dots`
_MOST_REREADS = 2.5  # of a separable filter's input, beyond which a pass for each axis moves less
_VALUES = {dtypes.FLOAT32: "float", dtypes.FLOAT64: "double", dtypes.INT64: "i64"}


def _stencil_of(program: Program, window: WindowReduce) -> tuple[Stencil, Fields]:
    """With the results. Any heights are its companion, with one for each place of the window."""
    values, layout, second = moves.terms_at(program, 0, REDUCERS[window.reducer].arrays)
    is_exact = window.footprint or window.border
    slidings = [axis if is_exact and isinstance(axis, Sliding) else trimmed(axis) for axis in window.axes]
    weights = position_weights(layout.shape, window.indexed)
    axes = [
        axis._replace(weight=weight, by_tap=axis.place if window.heights else 0)
        for axis, weight in zip(axes_of(slidings, layout), weights, strict=True)
    ]
    results = window_results(window, *program.values_and_positions(window.returns), average_of(window.reducer))
    mask = window.mask.ravel() if window.footprint else None
    return Stencil(values, layout, axes, window.border, mask, second=second), results


def _reduce_generally(program: Program, stencil: Stencil, terms: Terms, **fields: Any) -> None:
    if terms.reducer.name == "Comoments":
        stencil.far(program, "reduce_pair_taps", rule=terms.rule, **fields)
    elif patch := stencil.patch(8):
        stencil.staged(program, f"reduce_taps<{terms.reducer.name}, Staged>", patch, 8, rule=terms.rule, **fields)
    else:
        stencil.far(program, f"reduce_taps<{terms.reducer.name}, Far>", rule=terms.rule, **fields)


def _reduce_with_heights(program: Program, window: WindowReduce, heights: Heights) -> None:
    is_floating = dtypes.is_float(heights.dtype)
    stencil, results = _stencil_of(program, window)
    by_tap = np.zeros(window.mask.shape, np.float64 if is_floating else heights.dtype)
    by_tap[window.mask] = heights.values
    dtype = heights.dtype if is_floating else window.dtype
    terms = terms_of(Pointer(0), window.reducer, window.source, dtype, window.returns != "values", False)
    if results["has_init"]:
        results = {**results, "init": number(window.init, dtype)}  # type: ignore[arg-type]
    companion = operand(moves.inscribe(program, by_tap.tobytes()), by_tap.dtype)
    rounding = {"saturates": window.dtype != heights.dtype, "adds_floats": heights.dtype == dtypes.FLOAT32}
    _reduce_generally(program, stencil, terms, results=results, companion=companion, **rounding)


def reduce(program: Program, window: WindowReduce) -> None:
    if window.heights:
        return _reduce_with_heights(program, window, window.heights)
    stencil, results = _stencil_of(program, window)
    typing = (Pointer(0), window.reducer, window.source, window.dtype, window.returns != "values")
    terms = terms_of(*typing, stencil.taps <= MOST_FLOAT32_TERMS and not window.precise)
    name = terms.reducer.name.replace("Half", "float")  # a patch holds them widened
    if name in STAGED_REDUCERS and (patch := stencil.patch(4)):
        stencil.staged(program, f"reduce_taps<{name}, Staged>", patch, 4, rule=terms.rule, results=results)
    else:
        _reduce_generally(program, stencil, terms_of(*typing, False), results=results)


def quantile(program: Program, window: WindowReduce) -> None:
    stencil, results = _stencil_of(program, window)
    key, key_bytes = key_for(window.source)
    fields: dict[str, Any] = {"results": results, "quantile": quantile_fields(window.reducer, window.statistic)}
    if (patch := stencil.patch(key_bytes)) is None:
        lanes = segments.team_for(stencil.taps)
        along = power_of_two(stencil.row_length, 1, lanes)
        stencil.far(program, "select_far_taps", along, lanes // along, **fields)
    elif stencil.terms <= max(NETWORKS) and window.returns == "values" and not REDUCERS[window.reducer].ranks:
        kernel = f"sort_taps<{key}, {min(size for size in NETWORKS if size >= stencil.terms)}>"
        stencil.staged(program, kernel, patch, key_bytes, lists=True, **fields)
    else:
        stencil.staged(program, f"select_taps<{key}>", patch, key_bytes, **fields)


def _working(correlation: Correlate) -> dtypes.DType:
    """The narrowest dtype that holds the values of x and keeps the result's accuracy."""
    if correlation.dtype.kind in "iu":
        return dtypes.FLOAT64 if any(dtypes.is_float(spec.dtype) for spec in correlation.operands) else dtypes.INT64
    if correlation.precise or correlation.skips_zeros:
        return dtypes.FLOAT64
    ends = correlation.source, correlation.dtype
    fits = all(dtype.itemsize <= (4 if dtypes.is_float(dtype) else 2) for dtype in ends)
    return dtypes.FLOAT32 if fits else dtypes.FLOAT64


def _weighted(axes: Sequence[Axis], weights: Weights, layout: Layout) -> list[Axis]:
    """The axes, with `layout` as their companion's."""
    strides = tuple(stride if size > 1 else 0 for size, stride in zip(layout.shape, layout.strides, strict=True))
    return [
        axis._replace(by_tap=stride) if axis.sliding.window > 1 else axis._replace(by_output=stride)
        for axis, stride in zip(axes, weights.aligned(strides, len(axes), 0), strict=True)
    ]


def _rounding(step: Correlate, result: Pointer, constant: Pointer | None) -> dict[str, Any]:
    options = {name: getattr(step, name) for name in ("saturates", "precise", "skips_zeros")}
    return {**options, "results": destination(result, None, step.dtype), "border_term": constant}


def _sweep(
    program: Program, step: Correlate, x: tuple[Pointer, Layout], first: int, working: dtypes.DType, fields: Fields
) -> bool:
    """Apply 1-D weights, the operands from `first` on, in one launch. Returns whether they are such, and it pays."""
    axes, weights = axes_of(step.axes, x[1]), {}
    for place, each in enumerate(step.weights, first):
        taps = step.axes[each.axes[0]].window if len(each.axes) == 1 else 1
        if taps == 1 or (working == dtypes.FLOAT32 and taps > MOST_FLOAT32_TERMS):
            return False
        (axis,), layout = each.axes, program.task.operands[place]
        axes[axis] = axes[axis]._replace(swept=True)
        weights[axes[axis].place] = {"weights": Pointer(place), "dtype": each.dtype.name, "by_tap": layout.strides[0]}
    stencil = Stencil(*x, axes, step.border)
    patch = stencil.patch(working.itemsize) if stencil.is_gapless else None
    if patch is None or (len(weights) > 1 and patch.rereads > _MOST_REREADS):
        return False
    numbers = {axis.place: number for number, axis in enumerate(stencil.axes) if axis.swept}
    by_number = {numbers[place]: own for place, own in weights.items()}
    stencil.staged(program, f"separable<{_VALUES[working]}>", patch, working.itemsize, by_number, **fields)
    return True


def _correlate_once(
    program: Program, step: Correlate, x: tuple[Pointer, Layout], place: int, result: Pointer, constant: Pointer | None
) -> None:
    """For one array of weights, which is the operand at `place`."""
    whole, layout = program.task.primitive, program.task.operands[place]
    assert isinstance(whole, Correlate)
    working, fields = _working(whole), _rounding(step, result, constant)
    if _sweep(program, step, x, place, working, fields):
        return
    stencil = Stencil(*x, _weighted(axes_of(step.axes, x[1]), step.weights[0], layout), step.border)
    if working == dtypes.FLOAT32 and (stencil.taps > MOST_FLOAT32_TERMS or stencil.patch(4) is None):
        working = dtypes.FLOAT64
    fields["companion"] = operand(Pointer(place), layout.dtype)
    if patch := stencil.patch(working.itemsize):
        stencil.staged(program, f"correlate<{_VALUES[working]}, Staged>", patch, working.itemsize, **fields)
    else:
        stencil.far(program, f"correlate<{_VALUES[working]}, Far>", **fields)


def correlate(program: Program, correlation: Correlate) -> None:
    """One launch if that pays, or a pass for each array of weights. The first also takes the axes that have none."""
    axes, border, working = correlation.axes, correlation.border, _working(correlation)
    fields = _rounding(correlation, program.result(), None)
    if _sweep(program, correlation, (Pointer(0), program.task.operands[0]), 1, working, fields):
        return
    arrays = sorted(enumerate(correlation.weights, 1), key=lambda each: all(axes[a].untouched for a in each[1].axes))
    x, constant, order = (Pointer(0), program.task.operands[0]), None, program.task.operands[0].order
    for turn, (place, weights) in enumerate(arrays):
        later = {axis for _, each in arrays[turn + 1 :] for axis in each.axes}
        now = tuple(untouched(axis.size) if at in later else axis for at, axis in enumerate(axes))
        step = correlation._replace(axes=now, weights=(weights,))
        if turn == len(arrays) - 1:
            _correlate_once(program, step, x, place, program.result(), constant)
            return
        step = step._replace(dtype=working, saturates=False)
        layout = Layout.dense(step.results[0], order)
        passed = program.scratch(layout.size, working.itemsize)
        if layout.size:
            _correlate_once(program, step, x, place, passed, constant)
        if border and not border.copies and border.value != 0:
            # The next pass's border holds what this one makes of a window that has only the constant.
            outside = step._replace(axes=tuple(Sliding(0, 1, axis.window) for axis in now))
            constant, before = program.scratch(1, working.itemsize), constant
            _correlate_once(program, outside, x, place, constant, before)
        x, axes = (
            (passed, layout),
            tuple(axis if at in later else untouched(axis.outputs) for at, axis in enumerate(axes)),
        )


def window_dots(program: Program, dots: WindowDots) -> None:
    """A correlation with the cotangent, in which outputs and taps have changed places."""
    (x, y), (result,), (weights,) = program.task.operands, program.task.results, dots.of.weights
    if y.size == 0:
        return moves.clear(program, program.result(), None)
    rank, axes = len(x.shape), []
    sizes, places = weights.aligned(weights.shape, rank, 1), weights.aligned(result.strides, rank, 1)
    for axis, size, stride, y_stride in zip(dots.of.axes, sizes, x.strides, y.strides, strict=True):
        if axis.window == 1 and size > 1:
            axes.append(Axis(axis, stride, by_output=y_stride))
        else:
            swapped = axis._replace(
                outputs=axis.window, window=axis.outputs, stride=axis.dilation, dilation=axis.stride
            )
            axes.append(Axis(swapped, stride, by_tap=y_stride))
    stencil = Stencil(Pointer(0), x, axes, dots.of.border, order=sorted(range(rank), key=lambda axis: -places[axis]))
    wanted = min(cover(BUSY_THREADS, result.size), cover(stencil.taps, _LEAST_SHARE))
    across = min(wanted, stencil.taps // stencil.row_length)
    along = wanted // across
    parts = along * across
    sums, dtype = (
        (program.scratch(parts * result.size, 8), dtypes.FLOAT64) if parts > 1 else (program.result(), dots.dtype)
    )
    companion, results = operand(Pointer(1), y.dtype), destination(sums, None, dtype)
    stencil.far(program, "window_dots", along, across, companion=companion, results=results)
    if parts > 1:
        moves.total(program, sums, parts, result.size, dtype, {"result": program.result(), "dtype": dots.dtype.name})
