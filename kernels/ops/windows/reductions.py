"""Windowed reductions, and the transpose of the windowed sum."""

from typing import Any

from adjoint_kernels import dtypes
from adjoint_kernels.arguments import (
    PerAxis,
    axes_argument,
    is_sequence,
    operand,
    per_axis,
    reduced_dtype,
    reducer_argument,
    scalar,
    shape_argument,
    term_kinds,
)
from adjoint_kernels.dispatch import apply
from adjoint_kernels.op import Call, op
from adjoint_kernels.ops.reducer import Reducer
from adjoint_kernels.ops.reducer.folds import describe_fold
from adjoint_kernels.ops.windows.sliding import margins, paddings, sliding, span
from adjoint_kernels.primitives import WindowReduce
from adjoint_kernels.primitives.composites import Wrapper
from adjoint_kernels.primitives.geometry import Array, Shape, Sliding


@op
def reduce_window(
    x: Array,
    reducer: str | Reducer,
    window: PerAxis,
    strides: PerAxis = 1,
    padding: Any = "valid",
    *,
    base_dilation: PerAxis = 1,
    window_dilation: PerAxis = 1,
    axis: PerAxis | None = None,
    init: Any = None,
    dtype: Any = None,
    out: Array | None = None,
) -> Call:
    """Reduce every window of `x`, with the geometry of `jax.lax.reduce_window`.

    `reducer` is a `Reducer`, or one of sum, prod, max, min, mean, logsumexp, any, all, argmax, argmin, nansum,
    nanmean, nanmax and nanmin. `window`, `strides` and the dilations are one integer, or one for each of `axis`
    (by default, every axis). `padding` is "valid", "same", "same_lower", an integer, or per axis an integer or a
    `(low, high)` pair. Padding and holes contribute nothing. `init` is combined once into each window, first.

    >>> reduce_window([1, 5, 2, 4, 3], "max", 3)
    array([5, 5, 4])
    >>> reduce_window([[1.0, 2.0, 6.0]], "mean", 3, padding="same", axis=1)
    array([[1.5, 3. , 4. ]])
    """

    def geometry(shape: Shape) -> tuple[tuple[Sliding, ...], Shape]:
        return _geometry(shape, window, strides, padding, base_dilation, window_dilation, axis)

    if isinstance(reducer, Reducer):
        return describe_fold(x, reducer, lambda shape: geometry(shape)[0], init, dtype)._replace(out=out)
    if callable(reducer):
        raise TypeError(f"reducer is {reducer!r}, but must be a name, such as 'sum', or Reducer(combine, identity)")
    named_reducer = reducer_argument(reducer, "windows")
    data = operand("x", x, term_kinds(named_reducer))
    axes, named = geometry(data.shape)
    if init is not None and not named_reducer.takes_init:
        raise ValueError(f"reducer {named_reducer.name!r} takes no init")
    result = reduced_dtype(named_reducer, data.dtype, dtype)
    converts_first = named_reducer.result == "same" or result.kind == "c"
    source = result if converts_first else data.dtype
    running = named_reducer if dtypes.is_float(source) else named_reducer.plain
    name = running.runs_as or running.name
    if named_reducer.result == "positions":
        arg = WindowReduce(axes, name, source, source, returns="positions", indexed=tuple(sorted(named)))
        return Call(arg, (data,), out)
    start = None if init is None else scalar("init", init, result)
    if isinstance(start, complex):
        return Call(ComplexSum(WindowReduce(axes, name, source, result), start), (data,), out)
    return Call(WindowReduce(axes, name, source, result, start), (data,), out)


@op
def reduce_window_transpose(
    cotangent: Array,
    input_shape: PerAxis,
    window: PerAxis,
    strides: PerAxis = 1,
    padding: Any = "valid",
    *,
    base_dilation: PerAxis = 1,
    window_dilation: PerAxis = 1,
    axis: PerAxis | None = None,
    out: Array | None = None,
) -> Call:
    """The exact linear transpose of `reduce_window(x, "sum", ...)` for an `x` of `input_shape`.

    Each input position gets the sum of the cotangents of the windows that contain it.

    >>> reduce_window_transpose([1.0, 10.0], 5, 3, 2)
    array([ 1.,  1., 11., 10., 10.])
    """
    data, shape = operand("cotangent", cotangent, "buifc"), shape_argument("input_shape", input_shape)
    axes, _ = _geometry(shape, window, strides, padding, base_dilation, window_dilation, axis)
    if data.shape != (wanted := tuple(each.outputs for each in axes)):
        raise ValueError(f"cotangent has shape {data.shape}, but these windows on {shape} give shape {wanted}")
    transposed = tuple(each.transposed() for each in axes)
    return Call(WindowReduce(transposed, "sum", data.dtype, dtypes.for_sum(data.dtype)), (data,), out)


class ComplexSum(Wrapper[WindowReduce]):
    """A windowed sum with a complex `init`, which kernels that see only pairs of floats cannot add."""

    algorithm = "init added afterwards"

    def run(self, *operands: Array) -> Array:
        return apply(self.inner, *operands) + self.argument


def _geometry(
    shape: Shape, window: Any, strides: Any, padding: Any, base_dilation: Any, window_dilation: Any, axis: Any
) -> tuple[tuple[Sliding, ...], Shape]:
    """One entry for every axis, and the axes that were named."""
    named = axes_argument(axis, len(shape))
    count = len(named)
    windows = per_axis("window", window, count)
    if axis is None and count > 1 and not is_sequence(window):
        raise ValueError(
            f"window is the bare integer {window} for an array of rank {count}, which would mix all its axes; "
            f"name the axes with axis=, or give one size for each, such as {windows}"
        )
    axes = [Sliding(size, size) for size in shape]
    for place, size, stride, pad, base, dilation in zip(
        named,
        windows,
        per_axis("strides", strides, count),
        paddings(padding, count),
        per_axis("base_dilation", base_dilation, count),
        per_axis("window_dilation", window_dilation, count),
        strict=True,
    ):
        pair = margins(pad, shape[place], span(size, dilation), stride)
        axes[place] = sliding(shape[place], size, stride, pair, base, dilation)
    return tuple(axes), named
