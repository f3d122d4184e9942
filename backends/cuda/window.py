"""Windows and whole axes, as passes over a few axes at a time. Ties go by position, so any order of passes will do."""

import math
from collections.abc import Sequence

from adjoint_kernels.backends.cuda import filters, moves, passes, stencils, tiles
from adjoint_kernels.backends.cuda.arguments import Fields, Pointer
from adjoint_kernels.backends.cuda.axes import Dimension, Padding, Pass, magnitude, merged, position_weights, untouched
from adjoint_kernels.backends.cuda.program import Program, count_of, extents
from adjoint_kernels.backends.cuda.reducers import (
    STORED,
    STRUCTS,
    Terms,
    destination,
    fits_32_bits,
    number,
    takes_bits,
    terms_of,
    window_results,
    with_statistic,
)
from adjoint_kernels.plugin import (
    REDUCERS,
    Along,
    AxisReduce,
    Layout,
    Loop,
    Scatter,
    Sliding,
    Spec,
    Statistic,
    WindowAxis,
    WindowReduce,
    dtypes,
)

_MOST_OVERLAP = 32  # of windows at one input, beyond which sorting their winners is less work


def _made_dense(dimensions: Sequence[Dimension]) -> list[Dimension]:
    strides = Layout.dense(Spec(tuple(each.size for each in dimensions), dtypes.BOOL)).strides
    return [each._replace(stride=stride) for each, stride in zip(dimensions, strides, strict=True)]


def _as_pass(terms: Terms, dimensions: Sequence[Dimension], start: int, stop: int) -> Pass | None:
    """None if the other axes do not come down to one stride on each side."""
    planes, channels = (
        extents(tuple(each.size for each in side), [each.stride for each in side])
        for side in (dimensions[:start], dimensions[stop:])
    )
    if count_of(planes) == 0:
        planes = [Loop(0, (0,))]
    if len(planes) > 1 or len(channels) > 1:
        return None
    return Pass(terms, planes[0], tuple(dimensions[start:stop]), channels[0])


def _next_pass(terms: Terms, dimensions: list[Dimension]) -> tuple[Pass, int, int] | None:
    """The innermost axes that are left, as many as one kernel does well."""
    stop = max((place + 1 for place, each in enumerate(dimensions) if each.active), default=len(dimensions))
    for start in range(max(stop - 3, 0), stop):
        step = _as_pass(terms, dimensions, start, stop)
        if step is None:
            continue
        suits = passes.suits_direct(step, 9) or tiles.patch_for(step)
        if start == stop - 1 or (suits and all(each.active for each in step.windows)):
            return step, start, stop
    return None


def _is_narrow(axes: Sequence[WindowAxis], layout: Layout) -> bool:
    """Whether the offsets, coordinates and thread numbers of every pass fit 32 bits."""
    reach = sum(size * abs(stride) for size, stride in zip(layout.shape, layout.strides, strict=True))
    largest = math.prod(max(axis.size, axis.outputs) for axis in axes)
    return fits_32_bits(reach - sum(map(abs, layout.strides)), largest, *map(magnitude, axes))


def _constant(window: WindowReduce, terms: Terms, copies: int) -> Fields | None:
    """What a constant border holds once earlier passes have each made one value of several taps."""
    if window.border is None or window.border.copies:
        return None
    value, reducer = stencils.border_value(window.border, window.source).item(), REDUCERS[window.reducer]
    if reducer.skips_nan and value != value:
        return None
    lifted = 1 if reducer.counts else bool(value) if window.dtype == dtypes.BOOL else value
    is_whole = terms.reducer.partial.kind in "iu" or takes_bits(reducer, window.source)
    computed_in = dtypes.INT64 if is_whole else dtypes.FLOAT64
    return {"value": number(lifted, computed_in), "copies": copies}


def _dimensions(window: WindowReduce, layout: Layout, positions: bool) -> list[Dimension]:
    weights = position_weights(layout.shape, (window.indexed or window.touched) if positions else ())
    found = list(map(Dimension, window.axes, layout.strides, weights, window.counted or [None] * len(weights)))
    for place, axis in enumerate(window.axes):
        if window.border and isinstance(axis, Sliding) and not axis.full:
            padding = Padding(axis.size, axis.low, window.border)
            found[place] = found[place]._replace(axis=axis.padded(), padding=padding)
    return [found[axis] for axis in layout.order]


def _is_tunable(window: WindowReduce, layout: Layout, dimensions: Sequence[Dimension]) -> bool:
    periods = [4 * (each.size + each.axis.size) for each in dimensions if each.padding]
    counted = map(magnitude, window.counted or ())
    return _is_narrow([each.axis for each in dimensions], layout) and fits_32_bits(*periods, *counted)


def _tuned_further(terms: Terms, window: WindowReduce, counts: bool) -> Terms:
    """For sums and maxima of floats that the plain tuned reducers cannot take, and that want no positions."""
    record = REDUCERS[window.reducer]
    is_general = terms.reducer.name == "General<double>" and terms.rule["lift"] == "itself"
    if not (is_general and (record.adds or record.compares)):
        return terms
    if not (counts or record.skips_nan or record.compares):
        return terms._replace(reducer=STRUCTS["Precise"])
    ends = window.source, window.dtype
    is_single = not window.precise and all(dtypes.is_float(dtype) and dtype.itemsize <= 4 for dtype in ends)
    return terms._replace(reducer=STRUCTS["Counted<float>" if is_single else "Counted<double>"])


def _reduce(program: Program, window: WindowReduce, values: Pointer | None, extra: Pointer | None) -> Terms:
    """The results are dense in the operand's order. `extra` gets the positions, or the counts of what has none.

    Returns what the last pass read.
    """
    reducer = REDUCERS[window.reducer]
    source, layout, second = moves.terms_at(program, 0, reducer.arrays)
    positions = (extra is not None and reducer.selects) or reducer.picks_an_end
    dimensions = _dimensions(window, layout, positions)
    rounds = reducer.divides and not dtypes.is_float(window.dtype)  # so it must divide once, or a tie would be lost
    wants_count = reducer.keeps_count or rounds or window.statistic.min_count > 0 or extra is not None
    counts, tunable = wants_count and not (reducer.selects and positions), _is_tunable(window, layout, dimensions)
    is_plain = tunable and not counts and not window.precise
    terms = terms_of(source, window.reducer, window.source, window.dtype, positions, is_plain)
    terms = _tuned_further(terms, window, counts) if tunable and not positions else terms
    terms = terms._replace(carries=terms.carries or (counts and terms.reducer.tiles), second=second)
    average = "total" if not reducer.divides else "by_terms" if counts and not window.counted else "by_count"
    final, taps_done = window_results(window, values, extra, average), 1

    while True:
        dimensions = merged(dimensions) or [Dimension(untouched(1), 0)]
        found = _next_pass(terms, dimensions)
        if found is None:  # only the operand itself can have such strides
            terms = terms._replace(values=moves.copy(program, terms.values, layout, layout.order))
            dimensions = _made_dense(dimensions)
            continue
        step, start, stop = found
        step = step._replace(constant=_constant(window, terms, 1 if average == "by_count" else taps_done))
        dimensions[start:stop] = [Dimension(untouched(each.axis.outputs), 0) for each in step.windows]
        if not any(each.active for each in dimensions):
            passes.launch_best(program, step, final)
            return terms
        results, terms = program.partials(terms, step.outputs, "total" if average == "by_terms" else average)
        if step.outputs:
            passes.launch_best(program, step, results)
        dimensions, taps_done = _made_dense(dimensions), taps_done * math.prod(each.taps for each in step.windows)


def window_reduce(program: Program, window: WindowReduce) -> None:
    reducer, (values, winners) = REDUCERS[window.reducer], program.values_and_positions(window.returns)
    if not reducer.has_state:
        return filters.quantile(program, window)
    # Along a border, ties go by tap and not by position. Passes would also load from an empty operand.
    if window.footprint or (window.border and (winners or reducer.picks_an_end or program.task.operands[0].size == 0)):
        return filters.reduce(program, window)
    terms = _reduce(program, window, values, winners)
    if reducer.selects and window.statistic.min_count and not terms.reducer.counts:
        results = with_statistic(destination(values, winners, window.dtype), window.reducer, window.statistic)
        with moves.censoring(program, window.reducer, results) as (counter, counts):
            _reduce(program, window._replace(reducer=counter.name, init=None, statistic=Statistic()), None, counts)


def axis_reduce(program: Program, reduction: AxisReduce) -> None:
    """A window over the whole of each axis, taken in the operand's order and then put in the result's."""
    window, task, results = reduction.window, program.task, (program.result(0), program.result(1))
    reduced = tuple(Layout.dense(spec, task.operands[0].order) for spec in window.results)
    program.task = task._replace(primitive=window, results=reduced)
    if reduced[0].is_dense():
        return window_reduce(program, window)
    aside = [program.scratch(each.size, each.dtype.itemsize) for each in reduced]
    program.first_result = aside[0].place
    window_reduce(program, window)
    for values, layout, result in zip(aside, reduced, results, strict=False):
        moves.copy(program, values, layout, tuple(range(len(layout.shape))), result)


def gather_winners(program: Program, scatter: Scatter) -> bool:
    """Plan the gradient of a window maximum as a gather, if the windows are known and few meet at any input."""
    lookup, dtype = scatter.lookup, scatter.dtype
    if not (isinstance(lookup, Along) and lookup.windows and scatter == Scatter(lookup, "sum", dtype, dtype)):
        return False
    (index, updates), axes = program.task.operands, [axis.transposed() for axis in lookup.windows]
    reducer, order = STRUCTS.get(f"Chosen<{STORED.get(dtype.name)}>"), index.order
    if not (reducer and index.size and index.is_dense(order) and _is_narrow(axes, index)):
        return False
    weights = position_weights(lookup.table, lookup.axes)
    dimensions = merged([Dimension(axes[axis], index.strides[axis], weights[axis]) for axis in order])
    active = [place for place, each in enumerate(dimensions) if each.active]
    terms = terms_of(Pointer(1), "sum", dtype, dtype, False, True)._replace(reducer=reducer, extra=Pointer(0))
    step = _as_pass(terms, dimensions, active[0], active[-1] + 1) if active else None
    if step is None or len(step.windows) > 3:
        return False
    patch = tiles.winners_patch(step)
    if patch is None and not passes.suits_direct(step, _MOST_OVERLAP):
        return False
    step = step._replace(terms=terms._replace(values=moves.dense(program, Pointer(1), updates, order)))
    results = destination(program.result(), None, dtype)
    if patch:
        tiles.launch(program, f"winners<{STORED[dtype.name]}>", step, patch, results)
    else:
        passes.direct(program, step, results)
    return True
