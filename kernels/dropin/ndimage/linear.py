"""The linear filters. An integer result is truncated and wrapped after each pass, as SciPy's is."""

import functools
import numbers
import operator
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from adjoint_kernels import dtypes
from adjoint_kernels.arguments import one_axis, operand
from adjoint_kernels.arrays.kinds import Resident, cast, dtype_of, kind_of, namespace, together
from adjoint_kernels.dropin.ndimage.arguments import (
    Output,
    bordered,
    converted,
    each_axis,
    filtered_axes,
    image,
    in_axis_order,
    mirrored,
    padding_of,
    shaped_window,
)
from adjoint_kernels.dropin.torch_scatter.slots import root
from adjoint_kernels.dropin.tracing import traceable
from adjoint_kernels.dtypes import DType
from adjoint_kernels.op import Call, op
from adjoint_kernels.ops.windows import correlation
from adjoint_kernels.ops.windows.reductions import reduce_window
from adjoint_kernels.primitives.geometry import Array, Shape

_NUDGE = 2**-44  # so that a sum which should be whole is not truncated to the integer below
_MOST_WEIGHTS = 21  # of a uniform filter of integers; beyond, a mean and a cast are faster


@op
def _truncated(x: Array, weights: Array, **options: Any) -> Call:
    operation, operands, out = correlation.correlate.__wrapped__(x, weights, **options)  # type: ignore[attr-defined]
    return Call(operation._replace(saturates=False), operands, out)


def _beside(x: Array, weights: Any) -> Any:
    """Weights that were worked out on the host, on the device of a CuPy array. Other kinds take them as they are."""
    if isinstance(weights, tuple):
        return tuple([_beside(x, each) for each in weights])
    return together((x, weights))[1] if isinstance(kind_of(x), Resident) else weights


def _weighted(x: Array, weights: Any, dtype: DType, mode: Any, cval: Any, window: dict[str, Any]) -> Array:
    """Only a floating result may have several arrays of weights."""
    x, border = bordered(x, mode, cval)
    source = dtype_of(x)
    if dtype.kind == "c":
        return cast(correlation.correlate(x, _beside(x, weights), **window, **border), dtype)
    if dtypes.is_float(dtype):
        return correlation.correlate(x, _beside(x, weights), dtype=dtype, **window, **border)
    weights = cast(weights, dtypes.FLOAT64)
    has_fractions, is_small = (weights % 1 != 0).any(), type(weights) is np.ndarray and source.kind in "biu"
    if is_small and not has_fractions and abs(weights).sum() * 256.0**source.itemsize <= 2**24:
        weights = weights.astype(dtypes.FLOAT32)  # which is exact, and twice as fast
    elif dtype.itemsize <= 4:  # a larger integer could be nudged past its neighbours
        weights = weights + weights * _NUDGE * has_fractions
    weights = _beside(x, weights)
    if dtypes.is_float(source) or dtype == dtypes.BOOL:
        return converted(namespace(x).trunc(correlation.correlate(x, weights, **window, **border)), dtype)
    return _truncated(x, weights, dtype=dtype, **window, **border)


class _Pass(NamedTuple):
    axis: int
    weights: Any
    """Or the size of a uniform window."""
    mode: Any
    origin: Any = 0

    @property
    def size(self) -> int:
        return self.weights if isinstance(self.weights, int) else len(self.weights)


def _in_passes(x: Array, passes: Sequence[_Pass], dtype: DType, cval: Any) -> Array:
    """They take one call, unless what lies between them matters: rounding to integers, or a border of its own."""
    modes = {str(each.mode).lower() for each in passes}
    fuses = dtypes.kind(dtype) in "fc" and len(modes) == 1 and not (cval and "constant" in modes.pop())
    for group in [passes] if fuses else [[each] for each in passes]:
        sizes, mode = tuple(each.size for each in group), group[0].mode
        window: dict[str, Any] = {
            "padding": [padding_of(each.size, each.origin) for each in group],
            "axis": [each.axis for each in group],
        }
        weights = tuple(each.weights for each in group)
        if not isinstance(weights[0], int):
            x = _weighted(x, weights if len(group) > 1 else weights[0], dtype, mode, cval, window)
        elif dtype.kind in "iu" and dtype.itemsize <= 4 and sizes[0] <= _MOST_WEIGHTS:
            x = _weighted(x, np.full(sizes, 1 / sizes[0]), dtype, mode, cval, window)
        else:
            x, border = bordered(x, mode, cval)
            wanted = dtype if dtypes.is_float(dtype) else None
            means = reduce_window(x, "mean", sizes, dtype=wanted, **window, **border)
            x = converted(namespace(x).trunc(means) if dtype == dtypes.BOOL else means, dtype)
    return converted(x, dtype)


def _weights(weights: Any, conjugates: bool, flips: bool) -> Array:
    given = operand("weights", weights, "buifc")
    array = given.array.conj() if conjugates and given.dtype.kind == "c" else given.array
    array = cast(array, dtypes.FLOAT64) if given.dtype.kind in "biu" else array
    return namespace(array).flip(array, tuple(range(given.ndim))) if flips else array


def _along(input: Any, weights: Array, axis: Any, output: Any, mode: Any, cval: Any, origin: Any) -> Array:
    x = image(input, takes_complex=True)
    bordered(x[(slice(0),) * x.ndim], mode, cval)  # SciPy finds fault with these first
    if weights.ndim != 1 or not len(weights):
        raise RuntimeError(f"weights has shape {tuple(weights.shape)}, but must have one axis, and a weight on it")
    result = Output(output, x, dtype_of(weights).kind == "c")
    return result.filled(_in_passes(x, [_Pass(one_axis(axis, x.ndim), weights, mode, origin)], result.dtype, cval))


@traceable
def correlate1d(
    input: Array,
    weights: Array,
    axis: int = -1,
    output: Any = None,
    mode: str = "reflect",
    cval: Any = 0.0,
    origin: int = 0,
) -> Array:
    """The weighted sum of each window along one axis."""
    return _along(input, _weights(weights, True, False), axis, output, mode, cval, origin)


@traceable
def convolve1d(
    input: Array,
    weights: Array,
    axis: int = -1,
    output: Any = None,
    mode: str = "reflect",
    cval: Any = 0.0,
    origin: int = 0,
) -> Array:
    """`correlate1d` with the weights reversed."""
    flipped = _weights(weights, False, True)
    return _along(input, flipped, axis, output, mode, cval, *(mirrored([origin], flipped.shape) or [origin]))


def _over(input: Any, weights: Any, output: Any, mode: Any, cval: Any, origin: Any, axes: Any, flips: bool) -> Array:
    x, weights = image(input, takes_complex=True), _weights(weights, not flips, flips)
    named, result = filtered_axes(axes, x), Output(output, x, dtype_of(weights).kind == "c")
    if flips and weights.ndim == len(named):
        origins = in_axis_order(each_axis("origin", origin, len(named)), named, x.ndim)
        origin, named = mirrored(origins, weights.shape), tuple(sorted(named))
    window = shaped_window("weights", tuple(weights.shape), origin, named, x.ndim)
    return result.filled(_weighted(x, weights, result.dtype, mode, cval, window))


@traceable
def correlate(
    input: Array,
    weights: Array,
    output: Any = None,
    mode: str = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Array:
    """The weighted sum of each window."""
    return _over(input, weights, output, mode, cval, origin, axes, flips=False)


@traceable
def convolve(
    input: Array,
    weights: Array,
    output: Any = None,
    mode: str = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Array:
    """`correlate` with the weights reversed."""
    return _over(input, weights, output, mode, cval, origin, axes, flips=True)


@traceable
def uniform_filter1d(
    input: Array, size: int, axis: int = -1, output: Any = None, mode: str = "reflect", cval: Any = 0.0, origin: int = 0
) -> Array:
    """The mean of each window along one axis."""
    x = image(input, takes_complex=True)
    along, result = _Pass(one_axis(axis, x.ndim), operator.index(size), mode, origin), Output(output, x)
    if size < 1:
        raise RuntimeError(f"size must be at least 1, not {size}")
    return result.filled(_in_passes(x, [along], result.dtype, cval))


@traceable
def uniform_filter(
    input: Array,
    size: Any = 3,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Array:
    """The mean of each window."""
    x = image(input, takes_complex=True)
    named, result = filtered_axes(axes, x), Output(output, x)
    sizes, modes, origins = map(each_axis, ("size", "mode", "origin"), (size, mode, origin), [len(named)] * 3)
    passes = [each for each in map(_Pass, named, map(int, sizes), modes, origins) if each.size > 1]
    return result.filled(_in_passes(x, passes, result.dtype, cval))


def _bell(sigma: Any, order: Any, truncate: Any, radius: Any) -> Array:
    """A Gaussian's derivative of that order, as the weights of a correlation."""
    radius = int(truncate * float(sigma) + 0.5) if radius is None else radius
    if not isinstance(radius, numbers.Integral) or int(radius) < 0:
        raise ValueError(f"radius must be an integer of at least 0, not {radius!r}")
    if order < 0:
        raise ValueError(f"order must be at least 0, not {order}")
    return _sampled_bell(float(sigma), operator.index(order), int(radius))


@functools.lru_cache(maxsize=64)
def _sampled_bell(sigma: float, order: int, radius: int) -> Array:
    steps = np.arange(-radius, radius + 1) * (1 / sigma)
    bell = np.exp(-(steps**2) / 2)
    return bell / bell.sum() * np.polynomial.hermite_e.hermeval(steps, [0] * order + [1]) / sigma**order


@traceable
def gaussian_filter1d(
    input: Array,
    sigma: float,
    axis: int = -1,
    order: int = 0,
    output: Any = None,
    mode: str = "reflect",
    cval: Any = 0.0,
    truncate: float = 4.0,
    *,
    radius: int | None = None,
) -> Array:
    """A Gaussian blur along one axis, or its derivative of that `order`."""
    return _along(input, _bell(sigma, order, truncate, radius), axis, output, mode, cval, 0)


def _blurred(
    x: Array,
    dtype: DType,
    axes: Shape,
    sigma: Any,
    order: Any,
    mode: Any,
    cval: Any,
    truncate: Any = 4.0,
    radius: Any = None,
) -> Array:
    names, values = ("sigma", "order", "mode", "radius"), (sigma, order, mode, radius)
    settings = zip(axes, *map(each_axis, names, values, [len(axes)] * 4), strict=True)
    passes = [_Pass(axis, _bell(s, n, truncate, r), m) for axis, s, n, m, r in settings if s > 1e-15]
    return _in_passes(x, passes, dtype, cval)


@traceable
def gaussian_filter(
    input: Array,
    sigma: Any,
    order: Any = 0,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    truncate: float = 4.0,
    *,
    radius: Any = None,
    axes: Any = None,
) -> Array:
    """A Gaussian blur, or its derivative of that `order` along each axis."""
    x = image(input, takes_complex=True)
    result = Output(output, x)
    return result.filled(_blurred(x, result.dtype, filtered_axes(axes, x), sigma, order, mode, cval, truncate, radius))


_SLOPE, _CURVE = np.array([-1.0, 0.0, 1.0]), np.array([1.0, -2.0, 1.0])


def _edges(input: Any, smoothing: Array, axis: Any, output: Any, mode: Any, cval: Any) -> Array:
    x = image(input, takes_complex=True)
    along, result, modes = one_axis(axis, x.ndim), Output(output, x), each_axis("mode", mode, x.ndim)
    others = [_Pass(other, smoothing, modes[other]) for other in range(x.ndim) if other != along]
    return result.filled(_in_passes(x, [_Pass(along, _SLOPE, modes[along]), *others], result.dtype, cval))


@traceable
def prewitt(input: Array, axis: int = -1, output: Any = None, mode: Any = "reflect", cval: Any = 0.0) -> Array:
    """The central difference along `axis`, summed over three values along each other axis."""
    return _edges(input, np.ones(3), axis, output, mode, cval)


@traceable
def sobel(input: Array, axis: int = -1, output: Any = None, mode: Any = "reflect", cval: Any = 0.0) -> Array:
    """The central difference along `axis`, with weights of 1, 2 and 1 along each other axis."""
    return _edges(input, abs(_CURVE), axis, output, mode, cval)


def _total(parts: Iterable[Array], otherwise: Array) -> Array:
    first = next(rest := iter(parts), otherwise)
    return functools.reduce(operator.iadd if type(first) is np.ndarray else operator.add, rest, first)


@traceable
def laplace(input: Array, output: Any = None, mode: Any = "reflect", cval: Any = 0.0, *, axes: Any = None) -> Array:
    """The sum of the second differences along the axes."""
    x = image(input, takes_complex=True)
    named, result = filtered_axes(axes, x), Output(output, x)
    modes = each_axis("mode", mode, len(named))
    parts = (
        _in_passes(x, [_Pass(axis, _CURVE, own)], result.dtype, cval) for axis, own in zip(named, modes, strict=True)
    )
    return result.filled(_total(parts, x))


def _derivatives(
    x: Array, dtype: DType, named: Shape, sigma: Any, order: int, mode: Any, cval: Any, options: dict[str, Any]
) -> Iterable[Array]:
    every = tuple(range(x.ndim))
    for axis, own in zip(named, each_axis("mode", mode, len(named)), strict=True):
        found = _blurred(x, dtype, every, sigma, [order * (other == axis) for other in every], own, cval, **options)
        yield kind_of(found).owned(found, [x])


@traceable
def gaussian_laplace(
    input: Array,
    sigma: Any,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    *,
    axes: Any = None,
    **kwargs: Any,
) -> Array:
    """The sum of a Gaussian blur's second derivatives along the axes."""
    x = image(input, takes_complex=True)
    named, result, every = filtered_axes(axes, x), Output(output, x), tuple(range(x.ndim))
    sigmas = dict(zip(named if len(named) < x.ndim else every, each_axis("sigma", sigma, len(named)), strict=True))
    parts = _derivatives(x, result.dtype, named, [sigmas.get(axis, 0) for axis in every], 2, mode, cval, kwargs)
    return result.filled(_total(parts, x))


@traceable
def gaussian_gradient_magnitude(
    input: Array,
    sigma: Any,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    *,
    axes: Any = None,
    **kwargs: Any,
) -> Array:
    """The length of a Gaussian blur's gradient."""
    x = image(input, takes_complex=True)
    named, result = filtered_axes(axes, x), Output(output, x)
    squares = (part * part for part in _derivatives(x, result.dtype, named, sigma, 1, mode, cval, kwargs))
    total = _total(squares, x)
    floats = cast(total, dtypes.promote(dtype_of(total), dtypes.FLOAT32))
    return result.filled(root(floats) if named else x)
