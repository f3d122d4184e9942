"""What every call on plain PyTorch tensors asks of them. In Python, it would take longer than a small kernel does."""

cimport numpy as cnp

import torch
from torch.autograd import forward_ad

from adjoint_kernels.arguments import dtype_argument
from adjoint_kernels.dispatch import apply
from adjoint_kernels.pyx.runtime import borrow_threads, standard_arithmetic, view_of_tensor

cnp.import_array()

cdef object Tensor = torch.Tensor, Parameter = torch.nn.Parameter, strided = torch.strided
cdef object are_transforms_active = torch._C._are_functorch_transforms_active, is_tracing = torch._C._is_tracing
cdef object count_modes = torch._C._len_torch_dispatch_stack, has_torch_function = torch.overrides.has_torch_function
cdef object unwrap_if_dead = torch._C._functorch.unwrap_if_dead, tensor_of = torch.from_numpy
cdef object is_grad_enabled = torch.is_grad_enabled, get_num_threads = torch.get_num_threads
cdef object is_inference_mode = torch.is_inference_mode_enabled, increment_version = torch._C._increment_version
cdef dict dtypes = {}


cpdef cnp.dtype numpy_dtype(dtype):
    if (found := dtypes.get(dtype)) is None:
        found = dtypes[dtype] = dtype_argument(dtype, "buifc", "the tensor's dtype")
    return found


cpdef bint is_transforming() except -1:
    """Whether a tensor may carry a derivative that `requires_grad` does not show."""
    return forward_ad._current_level >= 0 or are_transforms_active()


cpdef bint are_unobserved(tensors) except -1:
    """Whether they are just memory, with no tracer, mode or subclass that must see the call."""
    for tensor in tensors:
        if type(tensor) is not Tensor and type(tensor) is not Parameter:
            return False
    return not (count_modes() or is_tracing() or is_transforming() or has_torch_function(tensors))


cpdef bint are_plain_on_cpu(values) except -1:
    """Of the tensors among them."""
    tensors = [value for value in values if isinstance(value, Tensor)]
    for tensor in tensors:
        if not tensor.is_cpu or tensor.layout is not strided:
            return False
    return are_unobserved(tensors)


cpdef bint is_recorded(operands) except -1:
    for operand in operands:
        if not cnp.PyArray_CheckExact(operand) and operand.requires_grad:
            return is_grad_enabled()
    return False


cpdef to_numpy(tensor):
    if cnp.PyArray_CheckExact(tensor):
        return tensor
    tensor = unwrap_if_dead(tensor)  # a finished `torch.func` transform leaves wrappers behind
    cdef cnp.dtype dtype = numpy_dtype(tensor.dtype)
    # Otherwise its memory holds its values.
    if tensor.is_neg() or tensor._is_zerotensor() or (dtype.kind == b"c" and tensor.is_conj()):
        tensor = torch.empty_like(tensor).copy_(tensor.detach())
    return view_of_tensor(tensor, dtype)


cpdef from_numpy(cnp.ndarray array):
    return tensor_of(array.view("int16")).view(torch.bfloat16) if array.descr.kind == b"V" else tensor_of(array)


def on_pytorch_threads(function, *args, **kwargs):
    before = borrow_threads(get_num_threads())
    try:
        return function(*args, **kwargs)
    finally:
        borrow_threads(before)


def run_on_cpu(operation, tensors):
    results = on_pytorch_threads(apply, operation, *[to_numpy(tensor) for tensor in tensors])
    return tuple([from_numpy(result) for result in results]) if type(results) is tuple else (from_numpy(results),)


cdef list views_of(tuple values, tuple out):
    """Of the values and then of `out`, if nothing must see them as tensors. One that comes twice has one view."""
    cdef tuple given = values + out
    for value in given:
        if not (isinstance(value, Tensor) or cnp.PyArray_CheckExact(value)):
            return None
    if not are_plain_on_cpu(given) or is_recorded(given):
        return None
    cdef list arrays = []
    cdef dict made = {}
    for value in given:
        if cnp.PyArray_CheckExact(value):
            arrays.append(value)
        elif value.is_nested:
            return None
        else:
            arrays.append(made[id(value)] if id(value) in made else made.setdefault(id(value), to_numpy(value)))
    for tensor, array in zip(out, arrays[len(values):]):
        if tensor is array or not can_write(tensor, array):
            return None
    return arrays


cdef bint can_write(tensor, cnp.ndarray view) except -1:
    cdef int axis
    for axis in range(cnp.PyArray_NDIM(view)):
        if cnp.PyArray_DIM(view, axis) > 1 and not cnp.PyArray_STRIDE(view, axis):
            return False
    return (<object> view).base is tensor and (not tensor.is_inference() or is_inference_mode())


def fill_on_cpu(operation, operands, tuple out):
    """Returns whether it could."""
    cdef list arrays = views_of(tuple(operands), out)
    if arrays is not None:
        on_pytorch_threads(apply, operation, *arrays[:len(operands)], out=tuple(arrays[len(operands):]))
        increment_version(out)
    return arrays is not None


def call_on_views(function, tuple operands, out, tuple options):
    """`function(*operands, out, *options)` on arrays, with its results as tensors; or NotImplemented."""
    cdef list arrays = views_of(operands, () if out is None else (out,))
    if arrays is None:
        return NotImplemented
    if out is None:
        arrays.append(None)
    with standard_arithmetic():
        found = on_pytorch_threads(function, *arrays, *options)
    if out is not None:
        increment_version((out,))
    results = [out if each is arrays[len(operands)] else from_numpy(each) for each in (found if type(found) is tuple else (found,))]
    return tuple(results) if type(found) is tuple else results[0]
