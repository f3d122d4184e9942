"""The filters that pick one value of each window by its rank."""

import functools
import math
import operator
import warnings
from typing import Any

import numpy as np

from adjoint_kernels import dtypes
from adjoint_kernels.arguments import on_host, one_axis
from adjoint_kernels.arrays.kinds import cast, dtype_of, namespace
from adjoint_kernels.dropin.ndimage.arguments import (
    Output,
    bordered,
    each_axis,
    filtered_axes,
    image,
    padding_of,
    shaped_window,
)
from adjoint_kernels.dropin.tracing import traceable
from adjoint_kernels.ops.statistics import Quantile
from adjoint_kernels.ops.windows.footprint import Footprint
from adjoint_kernels.ops.windows.reductions import reduce_window
from adjoint_kernels.primitives.geometry import Array, Shape


def _taps(size: Any, footprint: Any) -> Array | None:
    if footprint is None:
        return None
    if size is not None:
        warnings.warn("ignoring size, since a footprint is given", UserWarning, stacklevel=4)
    return on_host("footprint", footprint) != 0


def _of_box(x: Array, reducer: str, size: Any, mode: Any, cval: Any, origin: Any, axes: Shape) -> Array:
    """It takes a call for each mode."""
    settings = zip(
        axes, *map(each_axis, ("size", "mode", "origin"), (size, mode, origin), [len(axes)] * 3), strict=True
    )
    groups: dict[str, list[tuple[int, int, tuple[int, int]]]] = {}
    for axis, own_size, own_mode, own_origin in settings:
        if own_size > 1:
            groups.setdefault(own_mode, []).append((axis, int(own_size), padding_of(int(own_size), own_origin)))
    for own_mode, group in groups.items():
        (named, sizes, padding), (x, border) = zip(*group, strict=True), bordered(x, own_mode, cval)
        x = reduce_window(x, reducer, sizes, 1, padding, axis=named, **border)
    return x


def _of_taps(x: Array, reducer: Any, taps: Array, mode: Any, cval: Any, origin: Any, axes: Shape) -> Array:
    window, (x, border) = shaped_window("footprint", taps.shape, origin, axes, x.ndim), bordered(x, mode, cval)
    return reduce_window(x, reducer, Footprint(taps), **window, **border)


def extreme(
    input: Any,
    reducer: str,
    size: Any,
    footprint: Any,
    structure: Any,
    output: Any,
    mode: Any,
    cval: Any,
    origin: Any,
    axes: Any,
) -> Array:
    """The largest of each window plus the structure, or the smallest of it less the structure."""
    x, taps = image(input), _taps(size, footprint)
    named, result = filtered_axes(axes, x), Output(output, x)
    if taps is not None and not taps.any():
        raise ValueError("footprint has no nonzero entry")
    if structure is None:
        if taps is not None and not taps.all():
            return result.filled(_of_taps(x, reducer, taps, mode, cval, origin, named))
        if taps is None and size is None:
            raise RuntimeError("either size or footprint must be given")
        return result.filled(_of_box(x, reducer, size if taps is None else taps.shape, mode, cval, origin, named))
    heights = on_host("structure", structure).astype(float) * (1 if reducer == "max" else -1)
    if taps is not None and taps.shape != heights.shape:
        raise RuntimeError(f"structure has shape {heights.shape}, but footprint has shape {taps.shape}")
    taps = np.ones(heights.shape, bool) if taps is None else taps
    shaped_window("structure", heights.shape, origin, named, x.ndim)

    def at_height(height: float) -> Array:
        found = _of_taps(x, reducer, taps & (heights == height), mode, cval, origin, named)
        return cast(found, dtypes.for_mean(dtype_of(found))) + height if heights.any() else found

    better = namespace(x).maximum if reducer == "max" else namespace(x).minimum
    return result.filled(functools.reduce(better, map(at_height, np.unique(heights[taps]).tolist())))


def _along(input: Any, reducer: str, size: Any, axis: Any, output: Any, mode: Any, cval: Any, origin: Any) -> Array:
    x = image(input)
    along = one_axis(axis, x.ndim)
    if operator.index(size) < 1:
        raise RuntimeError(f"size must be at least 1, not {size}")
    padding_of(size, origin)
    return Output(output, x).filled(_of_box(x, reducer, size, [mode], cval, [origin], (along,)))


def _ranked(
    input: Any, rank_of: Any, size: Any, footprint: Any, output: Any, mode: Any, cval: Any, origin: Any, axes: Any
) -> Array:
    x, taps = image(input), _taps(size, footprint)
    named = filtered_axes(axes, x)
    if taps is None and size is None:
        raise RuntimeError("either size or footprint must be given")
    taps = np.ones(each_axis("size", size, len(named)), bool) if taps is None else taps
    window, count = shaped_window("footprint", taps.shape, origin, named, x.ndim), int(taps.sum())
    if not -count <= (rank := rank_of(count)) < count:
        raise RuntimeError(f"rank {rank} is out of range for a window of {count} values")
    if (rank := rank % count) in (0, count - 1):
        origins = [low - n // 2 for (low, _), n in zip(window["padding"], taps.shape, strict=True)]
        return extreme(x, "max" if rank else "min", None, taps, None, output, mode, cval, origins, window["axis"])
    return Output(output, x).filled(
        _of_taps(x, Quantile(rank / (count - 1), "nearest"), taps, mode, cval, origin, named)
    )


@traceable
def maximum_filter1d(
    input: Array, size: int, axis: int = -1, output: Any = None, mode: str = "reflect", cval: Any = 0.0, origin: int = 0
) -> Array:
    """The maximum of each window along one axis."""
    return _along(input, "max", size, axis, output, mode, cval, origin)


@traceable
def maximum_filter(
    input: Array,
    size: Any = None,
    footprint: Any = None,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Array:
    """The maximum of each window."""
    return extreme(input, "max", size, footprint, None, output, mode, cval, origin, axes)


@traceable
def minimum_filter1d(
    input: Array, size: int, axis: int = -1, output: Any = None, mode: str = "reflect", cval: Any = 0.0, origin: int = 0
) -> Array:
    """The minimum of each window along one axis."""
    return _along(input, "min", size, axis, output, mode, cval, origin)


@traceable
def minimum_filter(
    input: Array,
    size: Any = None,
    footprint: Any = None,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Array:
    """The minimum of each window."""
    return extreme(input, "min", size, footprint, None, output, mode, cval, origin, axes)


@traceable
def rank_filter(
    input: Array,
    rank: int,
    size: Any = None,
    footprint: Any = None,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Array:
    """The value of that rank in each window. A negative rank counts from the largest."""
    return _ranked(input, lambda _: operator.index(rank), size, footprint, output, mode, cval, origin, axes)


@traceable
def median_filter(
    input: Array,
    size: Any = None,
    footprint: Any = None,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Array:
    """The median of each window: for an even number of values, the upper of the middle two."""
    return _ranked(input, lambda count: count // 2, size, footprint, output, mode, cval, origin, axes)


@traceable
def percentile_filter(
    input: Array,
    percentile: float,
    size: Any = None,
    footprint: Any = None,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Array:
    """The value at that percentile of each window. A negative one counts from 100."""
    if not -100 <= percentile <= 100:
        raise RuntimeError(f"percentile must be between -100 and 100, not {percentile}")
    share = percentile + 100 * (percentile < 0)
    return _ranked(
        input,
        lambda count: min(math.floor(count * share / 100), count - 1),
        size,
        footprint,
        output,
        mode,
        cval,
        origin,
        axes,
    )
