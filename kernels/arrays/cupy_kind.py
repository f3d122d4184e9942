"""CuPy arrays. Imported only once a caller has shown one, or has asked for the cuda backend."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager

import cupy
import numpy as np

from adjoint_kernels.arrays.kinds import Resident
from adjoint_kernels.dtypes import DType
from adjoint_kernels.primitives.geometry import Array, Layout


def _in_its_order(transfer: Callable[[Array], Array], array: Array) -> Array:
    """CuPy's copies to and from the host keep only C and Fortran order."""
    order = Layout(array.shape, array.dtype, array.strides).order
    return transfer(array.transpose(order)).transpose(tuple(map(order.index, range(array.ndim))))


class _CuPy(Resident):
    name, device, xp, classes = "CuPy", "cuda", cupy, (cupy.ndarray,)

    def located(self, arrays: Sequence[Array]) -> AbstractContextManager[object]:
        devices = {array.data.device_id for array in arrays}
        if len(devices) > 1:
            raise ValueError(f"arrays must be on one device, but these are on GPUs {sorted(devices)}")
        context: AbstractContextManager[object] = cupy.cuda.Device(devices.pop())
        return context

    def copy(self, array: Array, dtype: DType) -> Array:
        with array.device:
            return super().copy(array, dtype)

    def constant(self, values: Array, like: Array) -> Array:
        values = np.asarray(values)
        with like.device:
            if values.ndim or values.dtype.kind == "V":
                return self.from_host(values)
            # As a kernel's argument, one number costs no transfer, and a CUDA graph can capture it.
            cupy.copyto(number := cupy.empty((), values.dtype.newbyteorder("=")), values[()])
            return number

    def owned(self, array: Array, others: Iterable[Array]) -> Array:
        with array.device:
            return super().owned(array, others)

    def from_host(self, array: Array) -> Array:
        return _in_its_order(cupy.asarray, array)

    def to_host(self, array: Array) -> Array:
        with array.device:
            return _in_its_order(cupy.asnumpy, array)

    def layout(self, array: Array) -> Layout:
        size = array.itemsize
        if array.data.ptr % size or any(stride % size for stride in array.strides):
            raise ValueError(f"a CuPy array of {array.dtype} must be aligned to {size} bytes, or no kernel can read it")
        return Layout(array.shape, array.dtype, tuple(stride // size for stride in array.strides))

    def empty(self, layout: Layout, like: Array) -> Array:
        size = layout.dtype.itemsize
        with like.device:
            memory = cupy.cuda.alloc(layout.size * size)
        return cupy.ndarray(layout.shape, layout.dtype, memory, tuple(stride * size for stride in layout.strides))

    def address(self, array: Array) -> int:
        return int(array.data.ptr)

    def may_overlap(self, a: Array, b: Array) -> bool:
        """CuPy's own test takes two views of another library's memory to be apart if they start apart."""
        (a_low, a_high), (b_low, b_high) = _bounds(a), _bounds(b)
        return bool(a.size and b.size) and a_low < b_high and b_low < a_high


def _bounds(array: Array) -> tuple[int, int]:
    reaches = [(size - 1) * stride for size, stride in zip(array.shape, array.strides, strict=True)]
    low = array.data.ptr + sum(min(reach, 0) for reach in reaches)
    return low, low + sum(map(abs, reaches)) + array.itemsize


KIND = _CuPy()
