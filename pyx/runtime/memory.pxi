# NumPy arrays over the block cache's memory, or over another library's.

from cpython.pycapsule cimport PyCapsule_New
from cpython.ref cimport Py_INCREF
from libc.string cimport memcpy, memset

cdef extern from "runtime/block_cache.hpp" namespace "block_cache" nogil:
    cdef cppclass Mutex "std::mutex":
        void lock()
        void unlock()

    Mutex cache_lock "block_cache::lock"
    const size_t SMALLEST_KEPT, MOST_BLOCKS_KEPT
    size_t budget() noexcept
    void* allocate(size_t size) noexcept
    void release(void* block) noexcept
    void advise_huge(void* start, size_t bytes) noexcept
    size_t capacity(void* block) noexcept

cdef extern from "runtime/platform/heap.hpp" namespace "platform":
    cpdef void keep_freed_heap(size_t bytes)

cdef extern from "numpy/arrayobject.h":
    ctypedef struct PyDataMemAllocator:
        void* (*malloc)(void* context, size_t size) noexcept nogil
        void* (*calloc)(void* context, size_t count, size_t size) noexcept nogil
        void* (*realloc)(void* context, void* block, size_t size) noexcept nogil
        void (*free)(void* context, void* block, size_t size) noexcept nogil

    ctypedef struct PyDataMem_Handler:
        char name[127]
        unsigned char version
        PyDataMemAllocator allocator

    object PyDataMem_SetHandler(object handler)
    object PyArray_NewFromDescr(type cls, cnp.dtype dtype, int rank, cnp.npy_intp* shape, cnp.npy_intp* strides,
                                void* data, int flags, void* owner)

cdef enum:
    MOST_AXES = 64


cdef void* cached_malloc(void* context, size_t size) noexcept nogil:
    return allocate(size)


cdef void* cached_calloc(void* context, size_t count, size_t size) noexcept nogil:
    cdef void* block = allocate(count * size)
    return memset(block, 0, count * size) if block else NULL


cdef void* cached_realloc(void* context, void* block, size_t size) noexcept nogil:
    cdef void* moved = allocate(size)
    if moved and block:
        memcpy(moved, block, min(size, capacity(block)))
        release(block)
    return moved


cdef void cached_free(void* context, void* block, size_t size) noexcept nogil:
    release(block)


cdef PyDataMem_Handler handler
memcpy(handler.name, b"adjoint_kernels", 16)
handler.version = 1
handler.allocator = PyDataMemAllocator(
    malloc=cached_malloc, calloc=cached_calloc, realloc=cached_realloc, free=cached_free
)
cdef object cached_handler = PyCapsule_New(&handler, "mem_handler", NULL)


cdef new_array(tuple shape, cnp.dtype dtype, tuple strides, void* data):
    """Strides count elements. With no `data`, it has memory of its own: from the cache, if it is large."""
    cdef cnp.npy_intp extents[MOST_AXES]
    cdef cnp.npy_intp steps[MOST_AXES]
    cdef Py_ssize_t rank = len(shape), axis
    cdef double size = dtype.itemsize
    if rank > MOST_AXES:
        raise ValueError(f"an array would have {rank} axes, but NumPy allows {MOST_AXES}")
    for axis in range(rank):
        extents[axis] = shape[axis]
        steps[axis] = <cnp.npy_intp> strides[axis] * dtype.itemsize
        size *= extents[axis]
    if size >= 2.0**62 and not data:
        raise MemoryError(f"cannot allocate an array of shape {shape} and dtype {dtype}")
    previous = PyDataMem_SetHandler(cached_handler) if size >= SMALLEST_KEPT and not data else None
    try:
        Py_INCREF(dtype)  # the array takes this reference
        flags = cnp.NPY_ARRAY_WRITEABLE if data else 0
        return PyArray_NewFromDescr(cnp.ndarray, dtype, rank, extents, steps, data, flags, NULL)
    finally:
        if previous is not None:
            PyDataMem_SetHandler(previous)


def empty(tuple shape, cnp.dtype dtype, tuple strides):
    """An uninitialised array with the strides of a dense layout."""
    return new_array(shape, dtype, strides, NULL)


def address(cnp.ndarray array not None):
    return <size_t> cnp.PyArray_DATA(array)


def broadcast_view(cnp.ndarray array, tuple shape, tuple strides):
    view = new_array(shape, array.descr, strides, cnp.PyArray_DATA(array))
    cnp.set_array_base(view, array)
    return view


def view_at(size_t address, shape, cnp.dtype dtype, tuple strides, owner):
    """Of another library's memory, which `owner` keeps alive."""
    array = new_array(<tuple> shape, dtype, strides, <void*> address)
    cnp.set_array_base(array, owner)
    return array


def advise_huge_pages(cnp.ndarray array):
    """For a dense array in another library's memory, before it is first written."""
    advise_huge(cnp.PyArray_DATA(array), cnp.PyArray_NBYTES(array))


def cache_limits():
    """The most blocks that the cache keeps, and the most bytes."""
    return MOST_BLOCKS_KEPT, budget()
