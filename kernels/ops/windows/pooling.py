"""Pools: thin fronts over the window primitive, with PyTorch's shapes and indices."""

from typing import Any, NamedTuple

from adjoint_kernels import dtypes
from adjoint_kernels.arguments import (
    Operand,
    PerAxis,
    entries,
    flag,
    index_operand,
    integer,
    is_sequence,
    operand,
    per_axis,
    shape_argument,
)
from adjoint_kernels.op import Call, op
from adjoint_kernels.ops.windows.sliding import margins, paddings, sliding, span
from adjoint_kernels.primitives import Scatter, WindowReduce
from adjoint_kernels.primitives.geometry import Along, Array, Bins, Shape, Sliding, WindowAxis


class _Pool(NamedTuple):
    x: Operand
    spatial: Shape
    axes: tuple[WindowAxis, ...]
    padded: tuple[WindowAxis, ...] | None = None
    """The same windows, on an input that includes the padding."""

    def maximum(self, out: Any = None) -> Call:
        return Call(WindowReduce(self.axes, "max", self.x.dtype, self.x.dtype), (self.x,), out)

    def maximum_with_indices(self, out: Any = None) -> Call:
        dtype = self.x.dtype
        return Call(WindowReduce(self.axes, "max", dtype, dtype, returns="both", indexed=self.spatial), (self.x,), out)

    def average(self, count_padding: bool = False, out: Any = None) -> Call:
        dtype, counted = self.x.dtype, self.padded if count_padding and self.padded != self.axes else None
        return Call(WindowReduce(self.axes, "mean", dtype, dtypes.for_mean(dtype), counted=counted), (self.x,), out)


@op
def max_pool(
    x: Array,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: Any = 0,
    dilation: PerAxis = 1,
    *,
    ceil_mode: bool = False,
    channels_last: bool = False,
    out: Array | None = None,
) -> Call:
    """The maximum of each window of `x`, which is `(N, C, *spatial)`, or `(N, *spatial, C)` with `channels_last`.

    `stride` defaults to `kernel_size`. `padding` takes the forms that `reduce_window` takes, but is never negative.

    >>> max_pool([[[1, 3, 2, 0, 5]]], (2,), ceil_mode=True)
    array([[[3, 2, 5]]])
    """
    return _sliding(operand("x", x), kernel_size, stride, padding, dilation, ceil_mode, channels_last).maximum(out)


@op
def max_pool_with_indices(
    x: Array,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: Any = 0,
    dilation: PerAxis = 1,
    *,
    ceil_mode: bool = False,
    channels_last: bool = False,
    out: tuple[Array, Array] | None = None,
) -> Call:
    """`max_pool`, and the int64 row-major position of each maximum within its channel's plane.

    The first maximum wins, or the first NaN. A window that lies wholly in padding has index -1.

    >>> max_pool_with_indices([[[[1, 7], [7, 2]]]], 2)
    (array([[[[7]]]]), array([[[[1]]]]))
    """
    pool = _sliding(operand("x", x), kernel_size, stride, padding, dilation, ceil_mode, channels_last)
    return pool.maximum_with_indices(out)


@op
def avg_pool(
    x: Array,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: Any = 0,
    dilation: PerAxis = 1,
    *,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    channels_last: bool = False,
    out: Array | None = None,
) -> Call:
    """The mean of each window. The divisor counts padding if `count_include_pad`, but never `ceil_mode`'s overhang.

    >>> avg_pool([[[1.0, 2.0, 3.0, 4.0]]], (3,), 2, 1, ceil_mode=True)
    array([[[1., 3., 2.]]])
    """
    pool = _sliding(operand("x", x, "buifc"), kernel_size, stride, padding, dilation, ceil_mode, channels_last)
    return pool.average(flag("count_include_pad", count_include_pad), out)


@op
def adaptive_max_pool(x: Array, output_size: Any, *, channels_last: bool = False) -> Call:
    """The maximum of each of `output_size` near-equal bins. None in `output_size` keeps that axis.

    >>> adaptive_max_pool([[[1, 4, 2, 0, 3]]], (2,))
    array([[[4, 3]]])
    """
    return _adaptive(operand("x", x), output_size, channels_last).maximum()


@op
def adaptive_max_pool_with_indices(x: Array, output_size: Any, *, channels_last: bool = False) -> Call:
    """`adaptive_max_pool`, with indices as in `max_pool_with_indices`.

    >>> adaptive_max_pool_with_indices([[[1, 4, 2, 0, 3]]], (2,))
    (array([[[4, 3]]]), array([[[1, 4]]]))
    """
    return _adaptive(operand("x", x), output_size, channels_last).maximum_with_indices()


@op
def adaptive_avg_pool(x: Array, output_size: Any, *, channels_last: bool = False) -> Call:
    """The mean of each of `output_size` near-equal bins. An `output_size` of 1 is a global average.

    >>> adaptive_avg_pool([[[[1.0, 2.0], [3.0, 6.0]]]], 1)
    array([[[[3.]]]])
    """
    return _adaptive(operand("x", x, "buifc"), output_size, channels_last).average()


@op
def max_pool_backward(
    cotangent: Array, indices: Array, input_shape: PerAxis, *, channels_last: bool = False, out: Array | None = None
) -> Call:
    """A max pool's gradient: each cotangent is added at its index, in zeros of `input_shape`. -1 is skipped.

    >>> max_pool_backward([[[1.0, 10.0]]], [[[1, 1]]], (1, 1, 3))
    array([[[ 0., 11.,  0.]]])
    """
    data = operand("cotangent", cotangent, "buifc")
    lookup, index = _planes(data, indices, input_shape, channels_last)
    return Call(Scatter(lookup, "sum", data.dtype, dtypes.for_sum(data.dtype)), (index, data), out)


@op
def max_unpool(
    values: Array, indices: Array, input_shape: PerAxis, *, channels_last: bool = False, out: Array | None = None
) -> Call:
    """Put each value back at its index, in zeros of `input_shape`. The last duplicate wins, and -1 is skipped.

    >>> max_unpool([[[3, 9]]], [[[0, 3]]], (1, 1, 4))
    array([[[3, 0, 0, 9]]])
    """
    data = operand("values", values)
    lookup, index = _planes(data, indices, input_shape, channels_last)
    return Call(Scatter(lookup, "replace", data.dtype, data.dtype), (index, data), out)


def _spatial_axes(name: str, shape: Shape, channels_last: Any) -> Shape:
    last = flag("channels_last", channels_last)
    if len(shape) < 3:
        form = "(N, *spatial, C)" if last else "(N, C, *spatial)"
        raise ValueError(f"{name} has shape {shape}, but must be {form} with at least one spatial axis")
    return tuple(range(1, len(shape) - 1) if last else range(2, len(shape)))


def _refuse_ambiguous(name: str, size: Any, x: Operand) -> None:
    if x.ndim == 3 and not is_sequence(size):
        raise ValueError(
            f"{name} is the bare integer {integer(name, size)} for a 3-D x, which could be sequences or an unbatched "
            f"image; pass {name}=({size},) for sequences, or give an image a batch axis with x[None]"
        )


def _sliding(
    x: Operand, kernel_size: Any, stride: Any, padding: Any, dilation: Any, ceil_mode: Any, channels_last: Any
) -> _Pool:
    spatial, ceil = _spatial_axes("x", x.shape, channels_last), flag("ceil_mode", ceil_mode)
    _refuse_ambiguous("kernel_size", kernel_size, x)
    count = len(spatial)
    windows = per_axis("kernel_size", kernel_size, count)
    strides = windows if stride is None else per_axis("stride", stride, count)
    axes = [Sliding(size, size) for size in x.shape]
    padded = axes.copy()
    for place, window, step, pad, spacing in zip(
        spatial, windows, strides, paddings(padding, count, least=0), per_axis("dilation", dilation, count), strict=True
    ):
        size, reach = x.shape[place], span(window, spacing)
        pair = margins(pad, size, reach, step)
        axes[place] = sliding(size, window, step, pair, 1, spacing, ceil)
        if axes[place].outputs < 1:
            raise ValueError(
                f"kernel_size spans {reach} on axis {place} of x, which has only {size} values and padding {pair}, "
                "so the output would be empty"
            )
        padded[place] = axes[place]._replace(size=size + sum(pair), low=0)
    return _Pool(x, spatial, tuple(axes), tuple(padded))


def _adaptive(x: Operand, output_size: Any, channels_last: Any) -> _Pool:
    spatial = _spatial_axes("x", x.shape, channels_last)
    if output_size is not None:
        _refuse_ambiguous("output_size", output_size, x)
    axes: list[WindowAxis] = [Sliding(size, size) for size in x.shape]
    for place, wanted in zip(spatial, entries("output_size", output_size, len(spatial)), strict=True):
        size = x.shape[place]
        if size == 0:
            raise ValueError(f"x has shape {x.shape}, but an adaptive pool needs values along each spatial axis")
        outputs = size if wanted is None else integer("output_size", wanted, least=1)
        integer("output_size times the input's size", size * outputs)
        width = size // outputs
        axes[place] = (
            Sliding(size, outputs, width, width if outputs != 1 else 1)
            if width * outputs == size
            else Bins(size, outputs)
        )
    return _Pool(x, spatial, tuple(axes))


def _planes(data: Operand, indices: Array, input_shape: Any, channels_last: Any) -> tuple[Along, Operand]:
    """The lookup that takes pooled values from an array of `input_shape`."""
    index, shape = index_operand("indices", indices), shape_argument("input_shape", input_shape)
    spatial = _spatial_axes(data.name, data.shape, channels_last)
    if index.shape != data.shape:
        raise ValueError(f"indices has shape {index.shape}, but must have the shape of {data.name}, {data.shape}")
    if len(shape) != data.ndim or any(shape[a] != data.shape[a] for a in range(data.ndim) if a not in spatial):
        raise ValueError(
            f"input_shape is {shape}, but must be the pooled array's whole shape, "
            f"with the rank, batch size and channels of {data.name}, whose shape is {data.shape}"
        )
    return Along(shape, spatial, data.shape, index.dtype, "skip"), index
