"""Windowed reductions, and the transpose of the windowed sum."""

from collections.abc import Callable
from typing import Any, NamedTuple, SupportsIndex

import numpy as np

from adjoint_kernels import dtypes
from adjoint_kernels.arguments import (
    Operand,
    PerAxis,
    axes_argument,
    integer,
    is_sequence,
    operand,
    per_axis,
    scalar,
    shape_argument,
)
from adjoint_kernels.op import Call, op
from adjoint_kernels.ops.integer_means import exactly
from adjoint_kernels.ops.reducer import Reducer
from adjoint_kernels.ops.reducer.folds import Fold, describe_fold
from adjoint_kernels.ops.statistics import (
    Quantile,
    check_holds_nan,
    statistic_arguments,
    statistic_dtype,
    terms_argument,
)
from adjoint_kernels.ops.windows.complex_parts import ComplexSum, InParts, needs_parts
from adjoint_kernels.ops.windows.footprint import Footprint
from adjoint_kernels.ops.windows.heights import check_takes_heights, has_heights, heights_argument
from adjoint_kernels.ops.windows.sliding import border_argument, sliding_axes
from adjoint_kernels.ops.windows.transposes import transpose_of
from adjoint_kernels.primitives import WindowReduce
from adjoint_kernels.primitives.geometry import Array, Shape, Sliding, packed_bits
from adjoint_kernels.reducers import REDUCERS


@op
def reduce_window(
    x: Array,
    reducer: str | Quantile | Reducer,
    window: PerAxis | Footprint,
    strides: PerAxis = 1,
    padding: Any = "valid",
    *,
    base_dilation: PerAxis = 1,
    window_dilation: PerAxis = 1,
    axis: PerAxis | None = None,
    init: Any = None,
    dtype: Any = None,
    out: Array | None = None,
    pad_mode: str | None = None,
    pad_value: Any = 0,
    min_count: SupportsIndex | None = None,
    ddof: float = 0,
) -> Call:
    """Reduce every window of `x`, with the geometry of `jax.lax.reduce_window`.

    `reducer` is one of sum, prod, max, min, mean, var, std, skew, kurtosis, median, first, last, logsumexp, count, any,
    all, argmax and argmin; cov or corr, with a tuple of two arrays for `x`; the nan form of one, such as nanmean; along
    one axis, rank; a `Quantile`; or a `Reducer`. `window`, `strides` and the dilations are one integer, or one for each
    of `axis` (by default, every axis), and `window` may be a `Footprint`.
    `padding` is "valid", "same", "same_lower", "causal", an integer, or per axis an integer or a `(low, high)` pair.
    It contributes nothing, unless `pad_mode` fills it as that mode of `np.pad` would. `init` is combined once into
    each window, first. A window of fewer than `min_count` terms gives NaN, and `ddof` is that of `np.var`.

    >>> reduce_window([1, 5, 2, 4, 3], "max", 3)
    array([5, 5, 4])
    >>> reduce_window([[1.0, 2.0, 6.0]], "mean", 3, padding="same", axis=1)
    array([[1.5, 3. , 4. ]])
    """

    def geometry(shape: Shape) -> _Geometry:
        return _geometry(shape, window, strides, padding, base_dilation, window_dilation, axis)

    check_takes_heights(window, reducer)
    if isinstance(reducer, Reducer):
        fold, arrays = checked_fold(x, reducer, lambda shape: geometry(shape).axes, init, dtype, min_count, ddof)
        values = pad_value if isinstance(pad_value, tuple) and fold.variadic else (pad_value,) * len(arrays)
        if len(values) != len(arrays):
            raise ValueError(f"pad_value has {len(values)} entries, but x has {len(arrays)} arrays")
        pairs = zip(values, arrays, strict=True)
        borders = [border_argument(pad_mode, value, each.dtype, fold.axes, base_dilation) for value, each in pairs]
        footprint = geometry(arrays[0].shape).footprint
        return Call(fold._replace(footprint=footprint, borders=tuple(filter(None, borders))), arrays, out)
    if callable(reducer):
        raise TypeError(f"reducer is {reducer!r}, but must be a name, such as 'sum', or Reducer(combine, identity)")
    named_reducer, statistic = statistic_arguments(reducer, "series", min_count, ddof)
    arrays, data, source, statistic = terms_argument("x", x, named_reducer, statistic)
    axes, named, footprint = geometry(data.shape)
    if named_reducer.ranks:
        _check_one_axis(window, named)
    if init is not None and not named_reducer.takes_init:
        raise ValueError(f"reducer {named_reducer.name!r} takes no init")
    if has_heights(window):
        heights, result = heights_argument(window, named, data, dtype)
        check_holds_nan(result, min_count)
    else:
        heights, result = None, statistic_dtype(named_reducer, statistic, data, dtype, min_count)
    converts_first = (named_reducer.result == "same" and not heights) or result.kind == "c"
    border = border_argument(pad_mode, pad_value, data.dtype, axes, base_dilation)
    if border and border.value:  # one constant must serve both arrays of a pair
        source, statistic = data.dtype, statistic._replace(second=None)
    source = result if converts_first else source
    holds_nan = dtypes.is_float(result if heights or converts_first else data.dtype)
    running = named_reducer if holds_nan else named_reducer.plain
    reduction = WindowReduce(
        axes, running.runs_as or running.name, source, result, footprint=footprint, border=border, statistic=statistic
    )
    if named_reducer.result == "positions":
        return Call(reduction._replace(dtype=source, returns="positions", indexed=tuple(sorted(named))), (data,), out)
    start = None if init is None else scalar("init", init, result)
    if isinstance(start, complex):
        return Call(ComplexSum(reduction, start), (data,), out)
    reduction = _on_one_term(reduction._replace(init=start, heights=heights if footprint else None))
    return Call(InParts(reduction) if needs_parts(reduction) else exactly(reduction, reduction.most_taps), arrays, out)


def _check_one_axis(window: Any, named: Shape) -> None:
    sizes = window.shape if isinstance(window, Footprint) else per_axis("window", window, len(named))
    if sum(size > 1 for size in sizes) > 1:
        raise ValueError(
            f"reducer 'rank' needs a window along one axis, but this one is {sizes} along the axes {named}"
        )


@op
def mean_as_filter(x: Array, window: PerAxis, **options: Any) -> Call:
    """`reduce_window`'s mean of real numbers, summed in float64, for the drop-ins."""
    operation, operands, out = reduce_window.__wrapped__(x, "mean", window, **options)  # type: ignore[attr-defined]
    return Call(operation._replace(precise=True) if isinstance(operation, WindowReduce) else operation, operands, out)


def checked_fold(
    x: Any, reducer: Reducer, geometry: Callable[[Shape], Any], init: Any, dtype: Any, min_count: Any, ddof: Any
) -> tuple[Fold, tuple[Operand, ...]]:
    if ddof:
        raise ValueError(f"ddof is {ddof}, but a Reducer takes none: only var and std do")
    fold, arrays, _ = describe_fold(x, reducer, geometry, init, dtype)
    assert isinstance(fold, Fold)
    for component in fold.dtypes:
        check_holds_nan(component, min_count)
    return fold._replace(min_count=0 if min_count is None else integer("min_count", min_count, 0)), arrays


def _on_one_term(window: WindowReduce) -> WindowReduce:
    """A quantile that always falls on a term, as the median of an odd number does, only has to find it."""
    reducer = REDUCERS[window.reducer]
    if reducer.combine != "quantile" or reducer.skips_nan or (count := window.constant_count) is None:
        return window
    statistic, terms = window.statistic, np.int64(min(count, 2**62))
    if statistic.reads_one_term or any(statistic._replace(q=q).ranks(terms)[1] for q in statistic.qs):
        return window
    return window._replace(statistic=statistic._replace(method="lower"))


@op
def reduce_window_transpose(
    cotangent: Array,
    input_shape: PerAxis,
    window: PerAxis | Footprint,
    strides: PerAxis = 1,
    padding: Any = "valid",
    *,
    base_dilation: PerAxis = 1,
    window_dilation: PerAxis = 1,
    axis: PerAxis | None = None,
    out: Array | None = None,
    pad_mode: str | None = None,
) -> Call:
    """The exact linear transpose of `reduce_window(x, "sum", ...)` for an `x` of `input_shape`.

    Each input position gets the sum of the cotangents of the windows that contain it.

    >>> reduce_window_transpose([1.0, 10.0], 5, 3, 2)
    array([ 1.,  1., 11., 10., 10.])
    """
    check_takes_heights(window, "sum")
    data, shape = operand("cotangent", cotangent, "buifc"), shape_argument("input_shape", input_shape)
    axes, _, footprint = _geometry(shape, window, strides, padding, base_dilation, window_dilation, axis)
    if data.shape != (wanted := tuple(each.outputs for each in axes)):
        raise ValueError(f"cotangent has shape {data.shape}, but these windows on {shape} give shape {wanted}")
    border, result = border_argument(pad_mode, 0, data.dtype, axes, base_dilation), dtypes.for_sum(data.dtype)
    forward = WindowReduce(axes, "sum", result, data.dtype, footprint=footprint, border=border)
    return Call(transpose_of(forward, data.dtype, result), (data,), out)


class _Geometry(NamedTuple):
    axes: tuple[Sliding, ...]
    named: Shape
    footprint: str


def _geometry(
    shape: Shape, window: Any, strides: Any, padding: Any, base_dilation: Any, window_dilation: Any, axis: Any
) -> _Geometry:
    named = axes_argument(axis, len(shape))
    count = len(named)
    if isinstance(window, Footprint) and len(window.shape) != count:
        raise ValueError(
            f"the footprint's mask has shape {window.shape}, but needs one axis for each of the axes {named} of {shape}"
        )
    if getattr(window, "ndim", 0) > 1 or getattr(window, "dtype", None) == dtypes.BOOL:
        raise TypeError(f"window is an array of shape {tuple(window.shape)}; for a mask, pass Footprint(mask)")
    sizes = window.shape if isinstance(window, Footprint) else per_axis("window", window, count)
    if axis is None and count > 1 and not (is_sequence(window) or isinstance(window, Footprint)):
        raise ValueError(
            f"window is the bare integer {window} for an array of rank {count}, which would mix all its axes; "
            f"name the axes with axis=, or give one size for each, such as {sizes}"
        )
    axes = sliding_axes(shape, named, sizes, strides, padding, base_dilation, window_dilation)
    is_box = not isinstance(window, Footprint) or (window.mask.all() and not has_heights(window))
    if is_box or any(each.outputs == 0 for each in axes):
        return _Geometry(axes, named, "")
    return _Geometry(axes, named, packed_bits(window.mask.transpose(np.argsort(named))))
