# Tensors as arrays, and arrays as tensors.

cdef object unwrap_if_dead = torch._C._functorch.unwrap_if_dead, tensor_of = torch.from_numpy
cdef object empty_strided = torch._C._dynamo.guards._empty_strided_cpu  # half the cost of the public one
cdef object cpu = torch.device("cpu"), new_tuple = tuple.__new__
cdef dict numpy_dtypes = {}, torch_dtypes = {}


cpdef cnp.dtype numpy_dtype(dtype):
    if (found := numpy_dtypes.get(dtype)) is None:
        found = numpy_dtypes[dtype] = dtype_argument(dtype, "buifc", "the tensor's dtype")
    return found


cpdef torch_dtype(cnp.dtype dtype):
    if (found := torch_dtypes.get(dtype)) is None:
        found = torch_dtypes[dtype] = getattr(torch, dtype.name)
    return found


cpdef spec_of(tensor):
    shape = tuple([size if type(size) is int else int(size) for size in <tuple> tensor.shape])  # fixes a symbolic size
    return new_tuple(Spec, (shape, numpy_dtype(tensor.dtype)))


cpdef to_numpy(tensor):
    """A view of its memory. `Tensor.numpy()` would forbid resizing its storage ever after."""
    if cnp.PyArray_CheckExact(tensor):
        return tensor
    tensor = unwrap_if_dead(tensor)  # a finished `torch.func` transform leaves wrappers behind
    cdef cnp.dtype dtype = numpy_dtype(tensor.dtype)
    # Otherwise its memory holds its values.
    if tensor.is_neg() or tensor._is_zerotensor() or (dtype.kind == b"c" and tensor.is_conj()):
        tensor = torch.empty_like(tensor).copy_(tensor.detach())
    cdef size_t address = tensor.data_ptr()
    shape = tensor.shape
    if address > <size_t> tensor.storage_offset() * dtype.itemsize:
        return view_at(address, shape, dtype, tensor.stride(), tensor)
    if 0 not in shape:
        raise ValueError(f"a tensor has shape {tuple(shape)} but no memory: has its storage been freed?")
    return cnp.ndarray(shape, dtype)


cpdef from_numpy(cnp.ndarray array):
    """A view of its memory, whose storage cannot be resized."""
    return tensor_of(array.view("int16")).view(torch.bfloat16) if array.descr.kind == b"V" else tensor_of(array)


cpdef new_tensor(tuple shape, cnp.dtype dtype, tuple strides):
    """Uninitialised, with the strides of a dense layout."""
    size = <object> dtype.itemsize
    for extent in shape:
        size *= extent
    if size < SMALLEST_KEPT:
        return empty_strided(shape, strides, torch_dtype(dtype))
    if (storage := idle_storage(size)) is None:
        storage = new_storage(size)
    if storage is None:
        raise MemoryError(f"cannot allocate a tensor of shape {shape} and dtype {dtype}")
    tensor = empty_strided((), (), torch_dtype(dtype)).set_(storage, 0, shape, strides)
    keep_storage(storage, size)
    return tensor


@cython.final
cdef class Loan:
    """The base of an array whose memory is a new tensor's. One result may claim that tensor."""

    cdef object tensor
    cdef bint is_claimed


def _lent(tuple shape, cnp.dtype dtype, tuple strides):
    cdef Loan loan = Loan.__new__(Loan)
    loan.tensor = new_tensor(shape, dtype, strides)
    return view_at(loan.tensor.data_ptr(), shape, dtype, strides, loan)


cdef object lent = _lent


cdef claim(cnp.ndarray array):
    """The tensor that was lent for it, or for what it is a view of. None if it must be copied."""
    base = cnp.get_array_base(array)
    cdef cnp.ndarray whole = base if cnp.PyArray_CheckExact(base) else array
    if type(owner := cnp.get_array_base(whole)) is not Loan:
        return None
    cdef Loan loan = owner
    if loan.is_claimed:
        return None
    if array is not whole:
        layout = NUMPY.layout(array)
        if layout is None or layout.dtype != whole.dtype or not layout.is_dense(layout.order):
            return None
        offset = (cnp.PyArray_BYTES(array) - cnp.PyArray_BYTES(whole)) // array.itemsize
        loan.tensor.as_strided_(layout.shape, Layout.dense(NUMPY.spec(array), layout.order).strides, offset)
    loan.is_claimed = True
    return loan.tensor


cpdef as_result(value):
    """A tensor like any of PyTorch's own: it shares its memory with no other, and its storage can be resized."""
    cdef cnp.ndarray array = cnp.PyArray_FROM_O(value)  # arithmetic at rank 0 gives a scalar
    if (tensor := claim(array)) is not None:
        return tensor
    layout = NUMPY.layout(array)
    copy = lent(*Layout.dense(NUMPY.spec(array), layout and layout.order))
    copy_into(copy, array)
    return claim(copy)
