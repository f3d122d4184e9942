"""Windows and axis sums, as passes over a few axes at a time. Ties go by position, so any order of passes will do."""

import math
from collections.abc import Sequence

from adjoint_kernels.backends.cuda import moves, passes
from adjoint_kernels.backends.cuda.arguments import Pointer
from adjoint_kernels.backends.cuda.axes import Dimension, magnitude, merged, untouched, whole
from adjoint_kernels.backends.cuda.passes import Pass
from adjoint_kernels.backends.cuda.program import Program, count_of, extents
from adjoint_kernels.backends.cuda.reducers import STORED, STRUCTS, Terms, destination, fits_32_bits, number, terms_of
from adjoint_kernels.plugin import (
    REDUCERS,
    Along,
    AxisReduce,
    Layout,
    Loop,
    Scatter,
    Shape,
    Spec,
    WindowAxis,
    WindowReduce,
    dtypes,
)

_MOST_OVERLAP = 32  # of windows at one input, beyond which sorting their winners is less work


def _weights(shape: Shape, indexed: Shape) -> list[int]:
    sizes = [size if axis in indexed else 1 for axis, size in enumerate(shape)]
    return [math.prod(sizes[axis + 1 :]) if size > 1 else 0 for axis, size in enumerate(sizes)]


def _made_dense(dimensions: Sequence[Dimension]) -> list[Dimension]:
    strides = Layout.dense(Spec(tuple(each.axis.size for each in dimensions), dtypes.BOOL)).strides
    return [each._replace(stride=stride) for each, stride in zip(dimensions, strides, strict=True)]


def _as_pass(terms: Terms, dimensions: Sequence[Dimension], start: int, stop: int) -> Pass | None:
    """None if the other axes do not come down to one stride on each side."""
    planes, channels = (
        extents(tuple(each.axis.size for each in side), [each.stride for each in side])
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
        suits = passes.suits_direct(step, 9) or passes.suits_tile(step)
        if start == stop - 1 or (suits and all(each.active for each in step.windows)):
            return step, start, stop
    return None


def _is_narrow(axes: Sequence[WindowAxis], layout: Layout) -> bool:
    """Whether the offsets, coordinates and thread numbers of every pass fit 32 bits."""
    reach = sum(size * abs(stride) for size, stride in zip(layout.shape, layout.strides, strict=True))
    largest = math.prod(max(axis.size, axis.outputs) for axis in axes)
    return fits_32_bits(reach - sum(map(abs, layout.strides)), largest, *map(magnitude, axes))


def _reduce(program: Program, window: WindowReduce, values: Pointer | None, winners: Pointer | None) -> None:
    """The results are dense in the operand's order."""
    (layout,), positions = program.task.operands, winners is not None
    order = layout.order
    counted = window.counted or (None,) * len(order)
    narrow = _is_narrow(window.axes, layout) and fits_32_bits(*map(magnitude, window.counted or ()))
    terms = terms_of(Pointer(0), window.reducer, window.source, window.dtype, positions, narrow)
    reducer = REDUCERS[window.reducer]
    average = "by_count" if reducer.divides else "total"
    by_terms = "count" in reducer.state and window.counted is None
    init = None if window.init is None else number(window.init, window.dtype)
    if reducer.selects and reducer.skips_nan and window.init != window.init:
        init = None
    final = destination(values, winners, window.dtype, "by_terms" if by_terms else average, init)

    weights = _weights(layout.shape, window.indexed if positions else ())
    dimensions = [Dimension(window.axes[axis], layout.strides[axis], weights[axis], counted[axis]) for axis in order]
    while True:
        dimensions = merged(dimensions) or [Dimension(untouched(1), 0)]
        found = _next_pass(terms, dimensions)
        if found is None:  # only the operand itself can have such strides
            terms = terms._replace(values=moves.copy(program, terms.values, layout, order))
            dimensions = _made_dense(dimensions)
            continue
        step, start, stop = found
        dimensions[start:stop] = [Dimension(untouched(each.axis.outputs), 0) for each in step.windows]
        if not any(each.active for each in dimensions):
            return passes.launch_best(program, step, final)
        results, terms = program.partials(terms, step.outputs, "total" if by_terms else average)
        if step.outputs:
            passes.launch_best(program, step, results)
        dimensions = _made_dense(dimensions)


def window_reduce(program: Program, window: WindowReduce) -> None:
    _reduce(program, window, *program.values_and_positions(window.returns))


def axis_reduce(program: Program, reduction: AxisReduce) -> None:
    """A window over the whole of each axis, taken in the operand's order and then put in the result's."""
    axes = tuple(whole(n) if axis in reduction.axes else untouched(n) for axis, n in enumerate(reduction.shape))
    window = WindowReduce(axes, reduction.reducer, reduction.source, reduction.dtype)
    order = program.task.operands[0].order
    reduced = Layout.dense(window.results[0], order)
    if reduced.is_dense():
        return _reduce(program, window, program.result(), None)
    values = program.scratch(reduced.size, reduced.dtype.itemsize)
    _reduce(program, window, values, None)
    moves.copy(program, values, reduced, tuple(range(len(order))), program.result())


def gather_winners(program: Program, scatter: Scatter) -> bool:
    """Plan the gradient of a window maximum as a gather, if the windows are known and few meet at any input."""
    lookup, dtype = scatter.lookup, scatter.dtype
    if not (isinstance(lookup, Along) and lookup.windows and scatter == Scatter(lookup, "sum", dtype, dtype)):
        return False
    (index, updates), axes = program.task.operands, [axis.transposed() for axis in lookup.windows]
    reducer, order = STRUCTS.get(f"Chosen<{STORED.get(dtype.name)}>"), index.order
    if not (reducer and index.size and index.is_dense(order) and _is_narrow(axes, index)):
        return False
    weights = _weights(lookup.table, lookup.axes)
    dimensions = merged([Dimension(axes[axis], index.strides[axis], weights[axis]) for axis in order])
    active = [place for place, each in enumerate(dimensions) if each.active]
    terms = terms_of(Pointer(1), "sum", dtype, dtype, False, True)._replace(reducer=reducer, extra=Pointer(0))
    step = _as_pass(terms, dimensions, active[0], active[-1] + 1) if active else None
    if step is None or len(step.windows) > 3 or not passes.suits_direct(step, _MOST_OVERLAP):
        return False
    terms = terms._replace(values=moves.dense(program, Pointer(1), updates, order))
    passes.direct(program, step._replace(terms=terms), destination(program.result(), None, dtype))
    return True
