"""`sample`, its transpose, `warp` and `resize`."""

from collections.abc import Iterable
from typing import Any, SupportsIndex

from adjoint_kernels import dtypes
from adjoint_kernels.arguments import (
    Operand,
    PerAxis,
    axes_argument,
    check_cast,
    dtype_argument,
    flag,
    integer,
    operand,
    per_axis,
    shape_argument,
)
from adjoint_kernels.dtypes import FLOAT64, DType
from adjoint_kernels.op import Call, op
from adjoint_kernels.ops.resampling import rules as _rules  # noqa: F401  (importing a rule registers it)
from adjoint_kernels.ops.windows.sliding import filled_border
from adjoint_kernels.primitives.geometry import Array, Shape
from adjoint_kernels.primitives.resampling import ORDERS, Deposit, Resize, Sample, Sampling, Spline, Stretch

MOST_AXES = 3  # that points can have


@op
def sample(
    x: Array,
    points: Array,
    *,
    order: SupportsIndex = 1,
    axis: PerAxis | None = None,
    pad_mode: str = "constant",
    pad_value: Any = 0,
    dtype: Any = None,
    out: Array | None = None,
) -> Call:
    """`x` at fractional indices. It is extended without end, as `np.pad` would extend it.

    `axis` names one to three consecutive axes, by default all. `points` has a row for each of them, and its other
    axes take their place in the result. `order` is 0 for the nearest element, 1 for linear interpolation, or 3 for the
    cubic spline through the elements. A point that is NaN gives NaN.

    >>> sample([10.0, 20.0, 40.0], [[0.5, 1.25, 2.5]])
    array([15., 25., 20.])
    >>> sample([[1, 2], [3, 4]], [[0.5], [7.0]], pad_mode="edge")
    array([3.])
    """
    data = operand("x", x)
    axes = _sampled_axes(axis, data.shape, "x")
    where = _points_operand(points, axes)
    spline, result = _spline_and_dtype(data, order, pad_mode, pad_value, dtype)
    _check_filled(spline, data.shape, axes, where.shape[1:])
    sampling = Sampling(data.shape, axes, where.shape[1:], spline, where.dtype)
    return Call(Sample(sampling, data.dtype, result), (data, where), out)


@op
def sample_transpose(
    values: Array,
    points: Array,
    input_shape: PerAxis,
    *,
    order: SupportsIndex = 1,
    axis: PerAxis | None = None,
    pad_mode: str = "constant",
    out: Array | None = None,
) -> Call:
    """The transpose of `sample`: each value is added to the elements that its point reads, with the same weights.

    `values` has the shape of the samples of an array of `input_shape`, or is one number for them all.
    At order 1 this is a cloud-in-cell deposit.

    >>> sample_transpose([8.0, 1.0], [[0.25, 2.0]], 3)
    array([6., 2., 1.])
    """
    terms, table = operand("values", values), shape_argument("input_shape", input_shape)
    axes = _sampled_axes(axis, table, "input_shape")
    where = _points_operand(points, axes)
    spline = _spline(order, pad_mode, 0, FLOAT64).linear()
    _check_filled(spline, table, axes, where.shape[1:])
    sampling = Sampling(table, axes, where.shape[1:], spline, where.dtype)
    if terms.shape not in ((), sampling.shape):
        raise ValueError(f"values has shape {terms.shape}, but these points give samples of shape {sampling.shape}")
    result = dtypes.for_mean(terms.dtype) if spline.order else dtypes.for_sum(terms.dtype)
    return Call(Deposit(sampling, terms.dtype if dtypes.is_float(result) else result, result), (terms, where), out)


@op
def warp(
    x: Array,
    matrix: Array,
    shape: PerAxis | None = None,
    *,
    order: SupportsIndex = 1,
    axis: PerAxis | None = None,
    pad_mode: str = "constant",
    pad_value: Any = 0,
    dtype: Any = None,
    out: Array | None = None,
) -> Call:
    """`sample` at `matrix @ (*index, 1)` for each index of `shape`, which is by default that of x along `axis`.

    For n axes, `matrix` has the shape `(n, n + 1)`. It leads from the result to `x`.

    >>> warp([[1.0, 2.0], [3.0, 4.0]], [[0, 1, 0], [1, 0, 0.5]])
    array([[1.5, 3.5],
           [1. , 2. ]])
    """
    data, transform = operand("x", x), operand("matrix", matrix)
    axes = _sampled_axes(axis, data.shape, "x")
    if transform.shape != (wanted := (len(axes), len(axes) + 1)):
        raise ValueError(f"matrix has shape {transform.shape}, but must have shape {wanted} for the axes {axes}")
    grid = tuple(data.shape[each] for each in axes) if shape is None else per_axis("shape", shape, len(axes), least=0)
    spline, result = _spline_and_dtype(data, order, pad_mode, pad_value, dtype)
    _check_filled(spline, data.shape, axes, grid)
    sampling = Sampling(data.shape, axes, grid, spline, transform.dtype, is_matrix=True)
    return Call(Sample(sampling, data.dtype, result), (data, transform), out)


@op
def resize(
    x: Array,
    shape: PerAxis,
    *,
    order: SupportsIndex = 1,
    axis: PerAxis | None = None,
    align_corners: bool = False,
    pad_mode: str = "edge",
    pad_value: Any = 0,
    dtype: Any = None,
    out: Array | None = None,
) -> Call:
    """`x` resampled to the sizes `shape` along `axis`: any axes, by default all. It is not blurred first.

    The old and the new elements cover the same extent. With `align_corners`, it is the centres of the first and the
    last that coincide. The other arguments are those of `sample`.

    >>> resize([0.0, 4.0], 4)
    array([0., 1., 3., 4.])
    >>> resize([0.0, 3.0], 4, align_corners=True)
    array([0., 1., 2., 3.])
    """
    data = operand("x", x)
    axes = axes_argument(axis, data.ndim)
    sizes = per_axis("shape", shape, len(axes), least=0)
    stretch = _between_centres if flag("align_corners", align_corners) else _between_edges
    stretches = tuple(stretch(data.shape[each], size) for each, size in zip(axes, sizes, strict=True))
    spline, result = _spline_and_dtype(data, order, pad_mode, pad_value, dtype)
    _check_filled(spline, data.shape, axes, sizes)
    return Call(Resize(data.shape, axes, stretches, spline, data.dtype, result), (data,), out)


# Both multiply before they divide, so that a position which is a tie is found exactly.
def _between_edges(size: int, outputs: int) -> Stretch:
    return Stretch(size, outputs, lead=0.5, scale=size, divisor=outputs, shift=-0.5)


def _between_centres(size: int, outputs: int) -> Stretch:
    return Stretch(size, outputs, scale=size - 1, divisor=max(outputs - 1, 1))


def _sampled_axes(axis: Any, shape: Shape, name: str) -> Shape:
    axes = axes_argument(axis, len(shape))
    if not 1 <= len(axes) <= MOST_AXES or max(axes) - min(axes) >= len(axes):
        given = f"by default it is all {len(shape)} of {name}" if axis is None else f"it is {axis!r}"
        raise ValueError(f"axis must name one to three consecutive axes, but {given}")
    return axes


def _points_operand(points: Any, axes: Shape) -> Operand:
    where = operand("points", points, "uif")
    if where.shape[:1] != (len(axes),):
        raise ValueError(
            f"points has shape {where.shape}, but must be ({len(axes)}, ...): a row for each axis of {axes}"
        )
    return where


def _spline(order: Any, pad_mode: Any, pad_value: Any, dtype: DType) -> Spline:
    if (degree := integer("order", order)) not in ORDERS:
        raise ValueError(f"order must be 0, 1 or 3, not {degree}")
    return Spline(degree, filled_border(pad_mode, pad_value, dtype), prefilter=degree == 3)


def _spline_and_dtype(data: Operand, order: Any, pad_mode: Any, pad_value: Any, dtype: Any) -> tuple[Spline, DType]:
    result = dtypes.for_mean(data.dtype) if integer("order", order) else data.dtype
    if dtype is not None:
        result = dtype_argument(dtype, "buif" if result == dtypes.BOOL else "uif")
        if dtypes.is_float(data.dtype):
            check_cast("x", data.dtype, result)
    # Integers that become floats may have a border of NaN.
    extended = FLOAT64 if dtypes.is_float(result) and not dtypes.is_float(data.dtype) else data.dtype
    return _spline(order, pad_mode, pad_value, extended), result


def _check_filled(spline: Spline, shape: Shape, axes: Iterable[int], grid: Shape) -> None:
    empty = [axis for axis in axes if shape[axis] == 0]
    if empty and spline.border.copies and 0 not in grid:
        raise ValueError(f"pad_mode {spline.border.mode!r} has nothing to copy, since axis {empty[0]} is empty")
