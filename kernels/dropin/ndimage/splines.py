"""Resampling with SciPy's modes and arithmetic: ops that take its arguments, which its functions are written in."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from adjoint_kernels import dtypes
from adjoint_kernels.arguments import Operand, choice, dtype_argument, operand
from adjoint_kernels.arrays.kinds import NUMPY, kind_of
from adjoint_kernels.dropin.ndimage.arguments import within_range
from adjoint_kernels.dropin.ndimage.output import Output
from adjoint_kernels.dropin.originals import Unsupported
from adjoint_kernels.dtypes import BOOL, DType
from adjoint_kernels.op import Call, op
from adjoint_kernels.ops.resampling.interpolation import MOST_AXES
from adjoint_kernels.primitives.borders import Border, PadMode
from adjoint_kernels.primitives.geometry import Array, Shape
from adjoint_kernels.primitives.resampling import ORDERS, Beyond, Resize, Sample, Sampling, Spline, Stretch

_MOST_ORDER = 5

# For each mode: the border that taps read, what becomes of a position outside, and the border of `spline_filter`.
_MODES: dict[str, tuple[PadMode, Beyond, PadMode]] = {
    "constant": ("reflect", "drop", "reflect"),
    "grid-constant": ("constant", "extend", "reflect"),
    "nearest": ("edge", "extend", "symmetric"),
    "reflect": ("symmetric", "fold", "symmetric"),
    "grid-mirror": ("symmetric", "fold", "symmetric"),
    "mirror": ("reflect", "fold", "reflect"),
    "wrap": ("reflect", "cycle", "reflect"),
    "grid-wrap": ("wrap", "extend", "wrap"),
}


def check_order(order: Any, least: int = 0) -> None:
    if not least <= order <= _MOST_ORDER:
        raise RuntimeError(f"order must be between {least} and {_MOST_ORDER}, not {order}")
    if order not in ORDERS:
        raise Unsupported


def _mode(mode: Any) -> tuple[PadMode, Beyond, PadMode]:
    try:
        return _MODES[choice("mode", mode, _MODES)]
    except (TypeError, ValueError) as error:
        raise RuntimeError(str(error)) from None


def _as_element(value: float, dtype: DType) -> dtypes.Scalar:
    """What SciPy would store for it."""
    if dtypes.is_float(dtype):
        return value
    if dtype == BOOL:
        return abs(value) >= 1
    return 0 if math.isnan(value) else int(within_range(value + math.copysign(0.5, value), dtype))


def _spline(data: Operand, dtype: DType, order: Any, mode: Any, cval: Any, prefilter: Any) -> Spline:
    border, beyond, _ = _mode(mode)
    if 0 in data.shape:
        border, beyond, _ = _MODES["grid-constant"]
    value = _as_element(float(cval), dtype) if order == 0 and data.dtype == dtype else float(cval)
    return Spline(
        int(order),
        Border(border, (value or 0) if border == "constant" else 0),
        prefilter=bool(prefilter) and order > 1,
        beyond="extend" if beyond == "fold" and order else beyond,  # folding changes only ties
        missing=None if order and border in ("constant", "edge") else value,
        precise=True,
    )


@op
def spline_at_points(x: Array, points: Array, dtype: Any, *how: Any, out: Array | None = None) -> Call:
    """`how` has SciPy's `order`, `mode`, `cval` and `prefilter`, here and below."""
    data, where = operand("input", x), operand("coordinates", points)
    dtype = dtype_argument(dtype)  # a traced call holds its name
    if data.ndim > MOST_AXES:
        raise Unsupported
    sampling = Sampling(data.shape, tuple(range(data.ndim)), where.shape[1:], _spline(data, dtype, *how), where.dtype)
    return Call(Sample(sampling, data.dtype, dtype), (data, where), out)


@op
def warped(
    x: Array, matrix: Array, axes: Shape, grid: Shape, dtype: DType, *how: Any, out: Array | None = None
) -> Call:
    data, transform = operand("input", x), operand("matrix", matrix)
    if max(len(axes), len(grid)) > MOST_AXES:
        raise Unsupported
    sampling = Sampling(data.shape, axes, grid, _spline(data, dtype, *how), transform.dtype, is_matrix=True)
    return Call(Sample(sampling, data.dtype, dtype), (data, transform), out)


@op
def stretched(x: Array, moves: tuple[tuple[Any, ...], ...], dtype: DType, *how: Any, out: Array | None = None) -> Call:
    """`moves` has, for each axis, the `outputs`, `lead`, `scale` and `shift` of a `Stretch`."""
    data = operand("input", x)
    stretches = tuple(
        Stretch(size, outputs, lead, scale, shift=shift)
        for size, (outputs, lead, scale, shift) in zip(data.shape, moves, strict=True)
    )
    spline = _spline(data, dtype, *how)
    return Call(Resize(data.shape, tuple(range(data.ndim)), stretches, spline, data.dtype, dtype), (data,), out)


@op
def coefficients(x: Array, dtype: DType, order: Any, mode: Any, *_: Any, out: Array | None = None) -> Call:
    data, spline = operand("input", x), Spline(0, Border(_mode(mode)[2]), prefilter=True, precise=True)
    stretches = tuple(Stretch(size, size) for size in data.shape)
    return Call(Resize(data.shape, tuple(range(data.ndim)), stretches, spline, data.dtype, dtype), (data,), out)


def resampled(
    run: Callable[..., Array], output: Output, args: tuple[Any, ...], order: Any, mode: Any, cval: Any, prefilter: Any
) -> Array:
    """The result of one of those ops, given the `args` that follow its `x`. Complex numbers go a part at a time."""
    x, dtype = output.x, output.dtype
    if output.source.kind != "c":
        if dtype.kind == "c" or (dtype == BOOL and (order or output.source != BOOL)):  # SciPy truncates to a byte
            raise Unsupported
        result = run(x, *args, dtype, order, mode, cval, prefilter, out=output.direct)
        return result if output.array is None else output.filled(result)
    real, imaginary = (
        run(part, *args, dtypes.real(dtype), order, mode, value, prefilter)
        for part, value in ((x.real, np.real(cval)), (x.imag, np.imag(cval)))
    )
    if kind_of(x) is NUMPY:  # where multiplying by 1j would spread a NaN or an infinity to the other part
        return output.filled(np.stack([real, imaginary], -1).view(dtype)[..., 0])
    return output.filled(real + 1j * imaginary)
