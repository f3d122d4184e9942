"""Footprints, quantiles and correlations, which take a window tap by tap."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from adjoint_kernels.backends.cuda import moves, segments
from adjoint_kernels.backends.cuda.arguments import Fields, Pointer
from adjoint_kernels.backends.cuda.axes import position_weights, untouched
from adjoint_kernels.backends.cuda.catalogue import NETWORKS, STAGED_REDUCERS
from adjoint_kernels.backends.cuda.program import BUSY_THREADS, MOST_FLOAT32_TERMS, Program, cover
from adjoint_kernels.backends.cuda.reducers import (
    average_of,
    destination,
    number,
    operand,
    quantile_fields,
    terms_of,
    window_results,
)
from adjoint_kernels.backends.cuda.stencils import Axis, Stencil, axes_of, trimmed
from adjoint_kernels.plugin import Correlate, Heights, Layout, Sliding, Weights, WindowDots, WindowReduce, dtypes

_LEAST_SHARE = 32  # of the outputs, for a thread of `window_dots`


def _stencil_of(program: Program, window: WindowReduce) -> tuple[Stencil, Fields]:
    """With the results."""
    (layout,), is_exact = program.task.operands, window.footprint or window.border
    slidings = [axis if is_exact and isinstance(axis, Sliding) else trimmed(axis) for axis in window.axes]
    weights = position_weights(layout.shape, window.indexed)
    axes = [axis._replace(weight=weight) for axis, weight in zip(axes_of(slidings, layout), weights, strict=True)]
    results = window_results(window, *program.values_and_positions(window.returns), average_of(window.reducer))
    return Stencil(Pointer(0), layout, axes, window.border), results


def _footprint(program: Program, window: WindowReduce) -> Pointer | None:
    return moves.inscribe(program, bytes.fromhex(window.footprint)) if window.footprint else None


def _reduce_with_heights(program: Program, window: WindowReduce, heights: Heights) -> None:
    is_floating = dtypes.is_float(heights.dtype)
    stencil, results = _stencil_of(program, window)
    by_tap = np.zeros(window.mask.shape, np.float64 if is_floating else heights.dtype)
    by_tap[window.mask] = heights.values
    dtype = heights.dtype if is_floating else window.dtype
    terms = terms_of(Pointer(0), window.reducer, window.source, dtype, window.returns != "values", False)
    if results["has_init"]:
        results = {**results, "init": number(window.init, dtype)}  # type: ignore[arg-type]
    box = stencil.box(8)
    stencil.launch(
        program,
        f"reduce_taps<{terms.reducer.name}, {'Far' if box is None else 'Staged'}>",
        box,
        rule=terms.rule,
        results=results,
        footprint=_footprint(program, window),
        companion=operand(moves.inscribe(program, by_tap.tobytes()), heights.dtype),
        saturates=window.dtype != heights.dtype,
    )


def reduce(program: Program, window: WindowReduce) -> None:
    if window.heights:
        return _reduce_with_heights(program, window, window.heights)
    stencil, results = _stencil_of(program, window)
    typing = (Pointer(0), window.reducer, window.source, window.dtype, window.returns != "values")
    terms, box = terms_of(*typing, stencil.taps <= MOST_FLOAT32_TERMS and not window.precise), stencil.box(4)
    name = terms.reducer.name.replace("Half", "float")  # a patch holds them widened
    if box is None or name not in STAGED_REDUCERS:
        terms, box = terms_of(*typing, False), stencil.box(8)
        name = terms.reducer.name
    kernel = f"reduce_taps<{name}, {'Far' if box is None else 'Staged'}>"
    stencil.launch(program, kernel, box, rule=terms.rule, results=results, footprint=_footprint(program, window))


def quantile(program: Program, window: WindowReduce) -> None:
    stencil, results = _stencil_of(program, window)
    key, key_bytes = ("u64", 8) if window.source.itemsize == 8 else ("u32", 4)
    box, taps = (
        stencil.box(key_bytes),
        np.flatnonzero(window.mask).tolist() if window.footprint else range(stencil.taps),
    )
    fields: dict[str, Any] = {"results": results, "quantile": quantile_fields(window.reducer, window.statistic)}
    if box is None:
        lanes = segments.team_for(stencil.taps)
        fields |= {"footprint": _footprint(program, window), "share": lanes}
        stencil.launch(program, "select_far_taps", None, stencil.outputs * lanes, **fields)
    elif len(taps) <= max(NETWORKS) and window.returns == "values":
        kernel = f"sort_taps<{key}, {min(size for size in NETWORKS if size >= len(taps))}>"
        stencil.launch(program, kernel, box, **fields, listed=len(taps), cells=stencil.cells(box, taps))
    else:
        stencil.launch(program, f"select_taps<{key}>", box, **fields, footprint=_footprint(program, window))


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


def _correlate_once(
    program: Program, step: Correlate, x: tuple[Pointer, Layout], place: int, result: Pointer, constant: Pointer | None
) -> None:
    """For one array of weights, which is the operand at `place`."""
    (described,), weights, layout = step.weights, Pointer(place), program.task.operands[place]
    whole = program.task.primitive
    assert isinstance(whole, Correlate)
    working, axes = _working(whole), axes_of(step.axes, x[1])
    plain = Stencil(*x, axes, step.border)
    if working == dtypes.FLOAT32 and (plain.taps > MOST_FLOAT32_TERMS or plain.box(4) is None):
        working = dtypes.FLOAT64
    if working not in (layout.dtype, dtypes.INT64):
        weights, layout = moves.convert(program, weights, layout, working)
    stencil = Stencil(*x, _weighted(axes, described, layout), step.border)
    box = stencil.box(working.itemsize)
    value = {dtypes.FLOAT32: "float", dtypes.FLOAT64: "double", dtypes.INT64: "i64"}[working]
    stencil.launch(
        program,
        f"correlate<{value}, {'Far' if box is None else 'Staged'}>",
        box,
        companion=operand(weights, layout.dtype),
        results=destination(result, None, step.dtype),
        saturates=step.saturates,
        precise=step.precise,
        skips_zeros=step.skips_zeros,
        border_term=constant,
    )


def correlate(program: Program, correlation: Correlate) -> None:
    """A pass for each array of weights. The first also takes the axes that have none."""
    axes, border, working = correlation.axes, correlation.border, _working(correlation)
    arrays = sorted(enumerate(correlation.weights, 1), key=lambda each: all(axes[a].untouched for a in each[1].axes))
    x, constant, order = (Pointer(0), program.task.operands[0]), None, program.task.operands[0].order
    for turn, (place, weights) in enumerate(arrays):
        later = {axis for _, each in arrays[turn + 1 :] for axis in each.axes}
        now = tuple(untouched(axis.size) if at in later else axis for at, axis in enumerate(axes))
        step = correlation._replace(axes=now, weights=(weights,))
        if turn == len(arrays) - 1:
            return _correlate_once(program, step, x, place, program.result(), constant)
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
    """A tap's number is its weight's place in the result. An axis with a weight for each value is one long window."""
    (x, y), (result,), (weights,) = program.task.operands, program.task.results, dots.of.weights
    if y.size == 0:
        return moves.clear(program, program.result(), None)
    rank, axes = len(x.shape), []
    sizes, places = weights.aligned(weights.shape, rank, 1), weights.aligned(result.strides, rank, 1)
    for axis, size, place, stride, y_stride in zip(dots.of.axes, sizes, places, x.strides, y.strides, strict=True):
        if axis.window == 1 and size > 1:
            axes.append(Axis(Sliding(size, 1, size), stride, place, by_tap=y_stride))
        else:
            axes.append(Axis(axis, stride, place, by_output=y_stride))
    stencil = Stencil(Pointer(0), x, axes, dots.of.border)
    share = max(cover(stencil.outputs * result.size, BUSY_THREADS), _LEAST_SHARE)
    parts = cover(stencil.outputs, share)
    sums, dtype = (
        (program.scratch(parts * result.size, 8), dtypes.FLOAT64) if parts > 1 else (program.result(), dots.dtype)
    )
    companion, results = operand(Pointer(1), y.dtype), destination(sums, None, dtype)
    stencil.launch(program, "window_dots", None, parts * result.size, companion=companion, results=results, share=share)
    if parts > 1:
        moves.total(program, sums, parts, result.size, dtype, {"result": program.result(), "dtype": dots.dtype.name})
