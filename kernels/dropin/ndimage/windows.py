"""The window of a filter that picks one of its values: a box, a footprint, or a footprint with heights."""

import functools
import math
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from adjoint_kernels import dtypes
from adjoint_kernels.arguments import on_host
from adjoint_kernels.dropin.ndimage.arguments import (
    Filling,
    each_axis,
    filling,
    filtered_axes,
    in_axis_order,
    mirrored,
    padding_of,
    shaped_window,
    within_range,
)
from adjoint_kernels.dropin.ndimage.filters import Step, converted, in_turn
from adjoint_kernels.dtypes import DType
from adjoint_kernels.ops.statistics import Quantile
from adjoint_kernels.ops.windows.footprint import Footprint
from adjoint_kernels.ops.windows.reductions import reduce_window
from adjoint_kernels.primitives.geometry import Array, Shape

_TALLEST = 2**62  # of the heights of integers, so that an infinite one does not wrap


def warn_of_both(size: Any, footprint: Any) -> None:
    if size is not None and footprint is not None:
        warnings.warn("ignoring size, since a footprint is given", UserWarning, stacklevel=5)


class Window(NamedTuple):
    """Its steps are from an image of dtype `source`, for a result of `dtype`."""

    rank: int
    axes: Shape
    sizes: Shape
    origins: Sequence[Any]
    mode: Any
    cval: Any
    taps: Array = None
    """None for a box."""
    heights: Array = None

    @staticmethod
    def of(
        rank: int, size: Any, footprint: Any, structure: Any, mode: Any, cval: Any, origin: Any, axes: Any
    ) -> "Window":
        named = filtered_axes(axes, rank)
        origins = each_axis("origin", origin, len(named))
        if footprint is None and structure is None:
            if size is None:
                raise RuntimeError("either size or footprint must be given")
            return Window(rank, named, tuple(map(int, each_axis("size", size, len(named)))), origins, mode, cval)
        heights: Array = None if structure is None else on_host("structure", structure).astype(np.float64)
        taps = np.ones(heights.shape, bool) if footprint is None else on_host("footprint", footprint) != 0
        if heights is not None and heights.shape != taps.shape:
            raise RuntimeError(f"structure has shape {heights.shape}, but footprint has shape {taps.shape}")
        if taps.ndim != len(named):
            name = "structure" if footprint is None else "footprint"
            raise RuntimeError(f"{name} has shape {taps.shape}, but needs {len(named)} axes")
        is_box = heights is None and taps.size and taps.all()
        return Window(rank, named, taps.shape, origins, mode, cval, None if is_box else taps, heights)

    @property
    def terms(self) -> int:
        return math.prod(self.sizes) if self.taps is None else int(np.count_nonzero(self.taps))

    @property
    def is_flat(self) -> bool:
        return self.heights is None or not self.heights.any()

    @property
    def place(self) -> dict[str, Any]:
        return shaped_window("footprint", self.sizes, self.origins, self.axes, self.rank)

    def halos(self, passes: int = 1) -> dict[int, int]:
        """They hold for any order of the axes."""
        farthest = max(self.sizes, default=0) // 2 + max(map(abs, self.origins), default=0)
        return dict.fromkeys(self.axes, passes * farthest)

    def mirrored(self) -> "Window":
        taps, heights = (array if array is None else np.flip(array) for array in (self.taps, self.heights))
        return self._replace(origins=mirrored(self.origins, self.sizes), taps=taps, heights=heights)

    def extreme(self, reducer: str, source: DType, dtype: DType) -> Step:
        """The largest of each window plus the heights, or the smallest less them."""
        if self.taps is None:
            return self._of_box(reducer, source, dtype)
        if not self.taps.any():
            raise ValueError("footprint has no nonzero entry")
        if self.is_flat:
            return self._picking(reducer, Footprint(self.taps), source, dtype)
        heights = self.heights if reducer == "max" else -self.heights
        if dtypes.is_float(source) or dtypes.is_float(dtype):
            heights = converted(heights, dtypes.working(dtypes.promote(source, dtype)))
            cval, wanted = self.cval, dtype if dtypes.is_float(dtype) else None
        else:  # whole heights make an erosion undo a dilation exactly, which truncating each result would not
            heights = heights.clip(-_TALLEST, _TALLEST).astype(np.int64)
            cval = math.trunc(within_range(self.cval, source))
            wanted = np.dtype("uint8") if dtype.kind == "b" else dtype
        border = filling(source, self.mode, cval)
        return _step(reducer, Footprint(self.taps, heights), border, dtype, **self.place, dtype=wanted)

    def roomy(self, dtype: DType) -> DType:
        """A dtype that holds the erosion and the dilation of an image of `dtype`, and their difference."""
        if self.is_flat or dtypes.is_float(dtype):
            return dtype
        span = 256**dtype.itemsize + 2 * min(abs(self.heights[self.taps]).max(initial=0), _TALLEST)
        return next((np.dtype(f"int{bits}") for bits in (16, 32) if span < 2 ** (bits - 1)), dtypes.INT64)

    def ranked(self, rank: int, source: DType, dtype: DType) -> Step:
        """The value of that rank in each window, from 0."""
        if rank in (0, self.terms - 1):
            origins = in_axis_order(self.origins, self.axes, self.rank)
            in_order = self._replace(axes=tuple(sorted(self.axes)), origins=origins)
            return in_order.extreme("max" if rank else "min", source, dtype)
        window = self.sizes if self.taps is None else Footprint(self.taps)
        return self._picking(Quantile(rank / (self.terms - 1), "nearest"), window, source, dtype)

    def _picking(self, reducer: Any, window: Any, source: DType, dtype: DType) -> Step:
        return _step(reducer, window, filling(source, self.mode, within_range(self.cval, dtype)), dtype, **self.place)

    def _of_box(self, reducer: str, source: DType, dtype: DType) -> Step:
        """It takes a call for each mode."""
        modes = each_axis("mode", self.mode, len(self.axes))
        groups: dict[str, list[tuple[int, int, tuple[int, int]]]] = {}
        for axis, size, mode, origin in zip(self.axes, self.sizes, modes, self.origins, strict=True):
            if size > 1:
                groups.setdefault(mode, []).append((axis, size, padding_of(size, origin)))
        steps = []
        for mode, group in groups.items():
            named, sizes, padding = zip(*group, strict=True)
            border = filling(source, mode, within_range(self.cval, dtype))
            steps.append(_step(reducer, sizes, border, border.dtype, padding=padding, axis=named))
            source = border.dtype
        return in_turn([*steps, functools.partial(converted, dtype=dtype)])


def _step(reducer: Any, window: Any, border: Filling, result: DType, /, **options: Any) -> Step:
    reduce: Step = functools.partial(reduce_window, **options, **border.options)
    return lambda x: converted(reduce(converted(x, border.dtype), reducer, window), result)
