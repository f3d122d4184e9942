"""Where a result goes: SciPy's `output` is an array, a dtype, or None for the input's dtype."""

import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from adjoint_kernels import dtypes
from adjoint_kernels.arguments import dtype_argument
from adjoint_kernels.arrays.kinds import Resident, dtype_of, kind_of, namespace, spec_of
from adjoint_kernels.dropin.ndimage.filters import Filter, Image, converted, filter_for
from adjoint_kernels.primitives.geometry import Array, Shape

# A slab's elements: enough to repay its calls, and few beside the array's.
_LEAST_SLAB, _MOST_SLAB, _LEAST_SLABS = 2**15, 2**19, 32


def is_array(output: Any) -> bool:
    return hasattr(output, "shape") and not isinstance(output, type | np.dtype)


class Output:
    """For a result of the shape of `x`, unless another is given."""

    def __init__(self, output: Any, x: Array, is_complex: bool = False, shape: Shape | None = None) -> None:
        self.x, self.array = x, None
        self.source = self.dtype = x.dtype if type(x) is np.ndarray and x.dtype.isnative else dtype_of(x)
        is_complex |= self.dtype.kind == "c"
        if output is not None and is_array(output):
            self.array, (given, self.dtype) = output, spec_of(output)
            if given != (wanted := tuple(x.shape) if shape is None else shape):
                raise RuntimeError(f"output has shape {given}, but the result has shape {wanted}")
        elif output is dtypes.BOOL:
            self.dtype = output
        elif output is not None:
            try:
                self.dtype = dtype_argument(output, "buifc", "output")
            except TypeError as error:
                raise RuntimeError(str(error)) from None
        if is_complex and self.dtype.kind != "c":
            if self.array is not None or isinstance(output, str):
                raise RuntimeError(f"output has dtype {self.dtype}, but the result is complex")
            if output is not None:
                warnings.warn(f"output is {self.dtype}, but the result is complex, so it is promoted", stacklevel=3)
            self.dtype = dtypes.promote(self.dtype, np.dtype("complex64"))

    @property
    def direct(self) -> Array | None:
        """The array, if one op on `x` can take it as its `out` and need no copy of either."""
        is_plain = self._is_apart(self.x) and isinstance(kind_of(self.x), Resident) and self.x.dtype.isnative
        return self.array if is_plain else None

    def filled(self, result: Array) -> Array:
        if self.array is None:
            found = converted(result, self.dtype)
            return kind_of(found).owned(found, [self.x])
        if result is not self.array:
            self._write(..., result)
        return self.array

    def filtered(
        self, build: Callable[..., Filter], *options: Any, others: Sequence[Array] = (), is_stepwise: bool = False
    ) -> Array:
        """The result of the filter `build(image, *options)`, which is run on `x` and any `others`.

        An array is filled by the op itself or slab by slab, so that nothing else of its size is ever made.
        """
        image = Image(self.x.ndim, self.source, self.dtype, is_stepwise)
        run, halos, takes_out, _ = filter_for(build, image, options)
        arrays = self.x, *others
        if self.array is None or math.prod(self.x.shape) <= _LEAST_SLAB or not all(map(self._is_apart, arrays)):
            return self.filled(run(*arrays))
        if takes_out and self.direct is not None:
            return run(self.x, out=self.direct)
        axis, thickness = self._slabs(halos)
        length, before = self.x.shape[axis], (slice(None),) * axis
        for start in range(0, length, thickness):
            stop = min(start + thickness, length)
            parts, first = _with_halos(start, stop, length, halos.get(axis, 0))
            found = run(*(_joined([array[(*before, part)] for part in parts], axis) for array in arrays))
            own = found[(*before, slice(first, first + stop - start))]
            self._write((*before, slice(start, stop)), own)
        return self.array

    def _write(self, part: Any, values: Array) -> None:
        """NumPy converts as it assigns."""
        with np.errstate(invalid="ignore", over="ignore"):
            self.array[part] = values if isinstance(self.array, np.ndarray) else converted(values, self.dtype)  # type: ignore[index]

    def _is_apart(self, x: Array) -> bool:
        kind = kind_of(x)
        return isinstance(self.array, kind.classes) and not kind.may_overlap(x, self.array)

    def _slabs(self, halos: Mapping[int, int]) -> tuple[int, int]:
        """Their axis and thickness. It is the outermost axis on which they are not much larger than they need be."""
        shape, size = self.x.shape, math.prod(self.x.shape)
        wanted = min(max(size // _LEAST_SLABS, _LEAST_SLAB), _MOST_SLAB)
        thickness = [max(wanted * n // size, 2 * halos.get(axis, 0), 1) for axis, n in enumerate(shape)]
        elements = [(thickness[axis] + 2 * halos.get(axis, 0)) * size // n for axis, n in enumerate(shape)]
        strides = self.x.strides if isinstance(kind_of(self.x), Resident) else self.x.stride()
        fitting = [axis for axis, count in enumerate(elements) if count <= 2 * min(elements)]
        axis = max(fitting, key=lambda axis: abs(strides[axis]))
        return axis, thickness[axis] if elements[axis] < size else shape[axis]


def _with_halos(start: int, stop: int, length: int, halo: int) -> tuple[list[slice], int]:
    """The parts of an axis that a slab reads, and where the slab starts once they are joined.

    Near one end it also gets the other, which a border may wrap round to. The seam only spoils values that are cut off.
    """
    low, high = max(start - halo, 0), min(stop + halo, length)
    head = min(halo, low) if stop + halo > length else 0
    tail = max(length - halo, high) if start < halo else length
    parts = slice(0, head), slice(low, high), slice(tail, length)
    return [part for part in parts if part.stop > part.start], head + start - low


def _joined(parts: list[Array], axis: int) -> Array:
    return namespace(parts[0]).concatenate(parts, axis) if parts[1:] else parts[0]
