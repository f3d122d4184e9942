"""What differs between tensors and other arrays. `torch.compile` cannot follow the library's own helpers for that."""

from collections.abc import Callable
from typing import Any

import numpy as np

from adjoint_kernels import dtypes
from adjoint_kernels.arrays.kinds import kind_of, namespace
from adjoint_kernels.lazy import loaded
from adjoint_kernels.primitives.geometry import Array, Shape


def is_tensor(array: Any) -> bool:
    return loaded.torch is not None and isinstance(array, loaded.torch.Tensor)


def run(function: Callable[..., Any], src: Array, index: Array, out: Array | None, *options: Any) -> Any:
    """`function(src, index, out, *options)`, on NumPy's views if it can, where each step costs a fraction."""
    if not (hasattr(src, "shape") and hasattr(index, "shape") and (out is None or hasattr(out, "shape"))):
        given = ", ".join(type(each).__name__ for each in (src, index, out))
        raise TypeError(f"src, the index and any out must be arrays, not {given}")
    if is_tensor(src) and not loaded.torch.compiler.is_compiling():
        found = kind_of(src).on_views(function, (src, index), out, options)
        if found is not NotImplemented:
            return found
    return function(src, index, out, *options)


def functions_of(array: Array) -> Any:
    return loaded.torch if is_tensor(array) else namespace(array)


def beside(like: Array) -> dict[str, Any]:
    return {"device": like.device} if is_tensor(like) else {}


def strides_of(array: Array) -> Any:
    return array.stride() if is_tensor(array) else getattr(array, "strides", array.shape)


def is_floating(array: Array) -> bool:
    return bool(array.is_floating_point()) if is_tensor(array) else dtypes.is_float(array.dtype)


def is_whole(array: Array) -> bool:
    return not (array.is_floating_point() or array.is_complex()) if is_tensor(array) else array.dtype.kind in "biu"


def cast_like(array: Array, like: Array) -> Array:
    if array.dtype == like.dtype:
        return array
    return array.to(like.dtype) if is_tensor(array) else array.astype(like.dtype)


def in_c_order(array: Array) -> Array:
    """As torch_scatter's results are, so that a program may `view` them."""
    return (
        np.ascontiguousarray(array) if type(array) is np.ndarray else array.contiguous() if is_tensor(array) else array
    )


def root(squares: Array) -> Array:
    """The square root, through which 0 passes no gradient."""
    xp = functions_of(squares)
    if xp is np:
        with np.errstate(invalid="ignore"):
            return np.sqrt(squares)
    return xp.where(squares == 0, 0, xp.sqrt(xp.where(squares == 0, 1, squares)))


def check_out(out: Array, shape: Shape) -> None:
    """Arithmetic and assignment would broadcast to any other shape."""
    if out.shape != shape:
        raise RuntimeError(f"out has shape {tuple(out.shape)}, but the result has shape {shape}")


def can_fill(out: Array | None, src: Array) -> bool:
    """Whether an op can write straight to `out`. With a gradient to record, it must be assigned to instead."""
    if type(src) is np.ndarray:
        return isinstance(out, np.ndarray) and out.dtype == src.dtype
    if out is None or not (is_tensor(src) and is_tensor(out)) or loaded.torch.compiler.is_compiling():
        return False
    return out.dtype == src.dtype and not (loaded.torch.is_grad_enabled() and (src.requires_grad or out.requires_grad))


def stored(values: Array, out: Array | None) -> Array:
    if out is None:
        return in_c_order(values)
    if values is not out:
        out[...] = values
    return out
