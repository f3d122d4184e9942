"""What every call on plain PyTorch tensors asks of them. In Python, it would take longer than a small kernel does."""

cimport cython
cimport numpy as cnp

import torch
from torch.autograd import forward_ad

from adjoint_kernels.adapters.operations import recording, stand_in
from adjoint_kernels.arguments import dtype_argument
from adjoint_kernels.arrays.kinds import NUMPY
from adjoint_kernels.dispatch import applier, apply, copy_into
from adjoint_kernels.ops.reducer.folds import Fold
from adjoint_kernels.primitives.composites import as_tuple
from adjoint_kernels.primitives.geometry import Layout, Spec
from adjoint_kernels.pyx.runtime import (
    advise_huge_pages,
    borrow_memory,
    borrow_threads,
    cache_limits,
    standard_arithmetic,
    view_at,
)

cnp.import_array()

include "storages.pxi"
include "tensors.pxi"
include "recording.pxi"

cdef object Tensor = torch.Tensor, Parameter = torch.nn.Parameter, strided = torch.strided
cdef object are_transforms_active = torch._C._are_functorch_transforms_active, is_tracing = torch._C._is_tracing
cdef object count_modes = torch._C._len_torch_dispatch_stack, has_torch_function = torch.overrides.has_torch_function
cdef object is_grad_enabled = torch.is_grad_enabled, get_num_threads = torch.get_num_threads
cdef object is_inference_mode = torch.is_inference_mode_enabled, increment_version = torch._C._increment_version
cdef object is_autocasting = torch._C._is_any_autocast_enabled
cdef dict no_options = {}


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


@cython.final
cdef class for_pytorch:
    """A block whose kernels run on PyTorch's threads. If it `lends`, their results are in PyTorch's memory too."""

    cdef object lender, threads_before, lender_before

    def __cinit__(self, bint lends=True):
        self.lender = lent if lends else None

    def __enter__(self):
        self.threads_before, self.lender_before = borrow_threads(get_num_threads()), borrow_memory(self.lender)

    def __exit__(self, *error):
        borrow_threads(self.threads_before)
        borrow_memory(self.lender_before)


cdef tuple applied(run, tensors):
    with for_pytorch():
        results = run(tuple([to_numpy(tensor) for tensor in tensors]), no_options)
        return tuple([as_result(result) for result in results]) if type(results) is tuple else (as_result(results),)


def run_on_cpu(operation, tensors):
    return applied(applier(operation), tensors)


@cython.final
cdef class DirectCall:
    """An operation on plain CPU tensors, without the dispatcher. `record` is the `apply` of an autograd function."""

    cdef object operation, record, run, forward, run_forward

    def __cinit__(self, record, operation):
        self.operation, self.record, self.run = operation, record, applier(operation)

    def __call__(self, operands):
        """As a `Kind`'s shortcut."""
        if is_autocasting() or not are_plain_on_cpu(operands):
            return NotImplemented
        cdef tuple found = self.results(operands)
        return found if len(found) > 1 else found[0]

    cpdef tuple results(self, operands):
        if not is_recorded(operands):
            return applied(self.run, operands)
        if self.run_forward is None:
            self.forward = recording(self.operation)
            self.run_forward = applier(self.forward.operation)
        return self.record(self, *operands)[: self.forward.results]


def direct_forward(context, DirectCall call, *operands):
    outputs = applied(call.run_forward, operands)
    context.to_save = tuple(save(context, call.forward, operands, outputs, context.needs_input_grad[1:]))
    return outputs


cpdef run_into(operation, operands, out):
    with for_pytorch(lends=False):
        apply(operation, *[to_numpy(x) for x in operands], out=tuple([to_numpy(y) for y in out]))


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
        run_into(operation, arrays[:len(operands)], arrays[len(operands):])
        increment_version(out)
    return arrays is not None


def call_on_views(function, tuple operands, out, tuple options):
    """`function(*operands, out, *options)` on arrays, with its results as tensors; or NotImplemented."""
    cdef list arrays = views_of(operands, () if out is None else (out,))
    if arrays is None:
        return NotImplemented
    if out is None:
        arrays.append(None)
    with standard_arithmetic(), for_pytorch(lends=out is None):
        found = function(*arrays, *options)
        results = [out if each is arrays[len(operands)] else as_result(each) for each in as_tuple(found)]
    if out is not None:
        increment_version((out,))
    return tuple(results) if type(found) is tuple else results[0]
