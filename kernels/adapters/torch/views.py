"""Checks tensors, and runs operations into their memory on either device."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from adjoint_kernels.arrays.kinds import resident_on
from adjoint_kernels.dispatch import apply
from adjoint_kernels.dtypes import DType
from adjoint_kernels.primitives.composites import Operation, as_tuple
from adjoint_kernels.primitives.geometry import Array, Layout, Spec
from adjoint_kernels.pyx import crossing
from adjoint_kernels.pyx.crossing import numpy_dtype, torch_dtype
from adjoint_kernels.registry.protocol import BackendError


def checked_dtype(tensor: Tensor) -> DType:
    if tensor.is_nested:
        raise TypeError("a nested tensor has no one shape; pass its .to_padded_tensor(value), or its .values()")
    if hasattr(tensor, "get_mask"):
        raise TypeError(f"a {type(tensor).__name__} means more than its values; pass its .to_tensor(value)")
    return numpy_dtype(tensor.dtype)


def to_cupy(tensor: Tensor) -> Array:
    """By address: the exchange protocols would make one stream wait for another, and lack bfloat16."""
    cupy, size = _cupy(), tensor.element_size()
    tensor = tensor.resolve_conj().resolve_neg()
    storage = tensor.untyped_storage()
    memory = cupy.cuda.UnownedMemory(storage.data_ptr(), storage.nbytes(), tensor, tensor.device.index)
    # An empty view may have an offset though it has no memory, which CuPy refuses.
    start = cupy.cuda.MemoryPointer(memory, tensor.storage_offset() * size if tensor.numel() else 0)
    strides = tuple(stride * size for stride in tensor.stride())
    return cupy.ndarray(tuple(tensor.shape), numpy_dtype(tensor.dtype), start, strides)


def _cupy() -> Any:
    try:
        return resident_on("cuda").xp
    except ImportError as error:
        raise BackendError("CUDA tensors need CuPy, which the extras cuda12 and cuda13 install") from error


def empty(layout: Layout, like: Tensor) -> Tensor:
    return like.new_empty_strided(layout.shape, layout.strides, dtype=torch_dtype(layout.dtype))


def check_place(tensors: Sequence[Tensor]) -> None:
    if len(devices := {tensor.device for tensor in tensors}) > 1:
        names = " and ".join(sorted(map(str, devices)))
        raise ValueError(f"tensors must be on one device, but these are on {names}")
    for tensor in tensors:
        if not (tensor.is_cpu or tensor.is_cuda or tensor.is_meta):
            raise TypeError(f"tensors must be on the CPU or a CUDA device, not on {tensor.device}")
        if tensor.layout is not torch.strided:
            raise TypeError(f"tensors must be dense, not {tensor.layout}; pass its .to_dense()")


def run_into(operation: Operation, tensors: Sequence[Tensor], out: Sequence[Tensor]) -> None:
    """Fill `out`. On a GPU, the work is queued on PyTorch's current stream."""
    if not out[0].is_cuda:
        crossing.run_into(operation, tensors, out)
        return
    with _on_current_stream(out[0]):
        apply(operation, *map(to_cupy, tensors), out=tuple(map(to_cupy, out)))


def run_ragged_on_gpu(operation: Operation, tensors: Sequence[Tensor]) -> list[Tensor]:
    """Its results cannot be allocated first, so they are copied into PyTorch's memory."""
    with _on_current_stream(tensors[0]):
        arrays = as_tuple(apply(operation, *map(to_cupy, tensors)))
        results = [empty(Layout.dense(Spec(array.shape, array.dtype)), tensors[0]) for array in arrays]
        for result, array in zip(results, arrays, strict=True):
            to_cupy(result)[...] = array
    return results


@contextlib.contextmanager
def _on_current_stream(tensor: Tensor) -> Iterator[None]:
    """Temporaries come from PyTorch's allocator too, which keeps them for a CUDA graph that is being captured."""
    cuda, index = _cupy().cuda, tensor.device.index

    def allocate(size: int) -> Any:
        block = tensor.new_empty(size, dtype=torch.uint8)
        return cuda.MemoryPointer(cuda.UnownedMemory(block.data_ptr(), size, block, index), 0)

    with cuda.Device(index), cuda.using_allocator(allocate):
        before = cuda.get_current_stream()  # leaving a `with` of a stream would forget one that was chosen by use()
        cuda.Stream.from_external(torch.cuda.current_stream(index)).use()
        try:
            yield
        finally:
            before.use()
