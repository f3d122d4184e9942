"""Runs kernels: their threads, their scratch memory and their results' memory."""

cimport numpy as cnp
cimport openmp
from cpython.pycapsule cimport PyCapsule_New
from cpython.ref cimport Py_INCREF
from libc.string cimport memcpy, memset

from kernel cimport Body, Kernel, Team, i64, unwrap

cnp.import_array()

cdef extern from "core/pool.hpp" namespace "pool" nogil:
    cdef cppclass Mutex "std::mutex":
        void lock()
        void unlock()

    Mutex pool_lock "pool::lock"
    const size_t SMALLEST_KEPT
    void* allocate(size_t size) noexcept
    void release(void* block) noexcept
    size_t block_size "pool::size"(void* block) noexcept

cdef extern from "core/crew.hpp" nogil:
    cdef cppclass Crew:
        bint uses_openmp
        void before_fork()
        void after_fork(bint in_child)

    Crew crew "Crew::get()"
    void launch "Crew::launch"(int workers, i64 tasks, Body body, void* context) noexcept

cdef extern from "<pthread.h>" nogil:
    int pthread_atfork(void (*prepare)() noexcept, void (*parent)() noexcept, void (*child)() noexcept)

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

cdef extern from *:
    """
    static int x86_level() {
    #if defined(__x86_64__)
    #define HAS __builtin_cpu_supports
        if (!(HAS("avx2") && HAS("fma") && HAS("bmi") && HAS("bmi2"))) return 0;
        return HAS("avx512f") && HAS("avx512bw") && HAS("avx512cd") && HAS("avx512dq") && HAS("avx512vl") ? 2 : 1;
    #else
        return 0;
    #endif
    }
    """
    int x86_level()

cdef enum:
    MOST_AXES = 64
    MOST_ARRAYS = 72  # an index for each axis, and the rest


def supported_isas():
    """The instruction sets that this CPU runs, the best last."""
    return ("baseline", "avx2", "avx512")[: x86_level() + 1]


# ---- threads

cdef int thread_setting = 0
cdef int openmp_default = openmp.omp_get_max_threads()


def set_threads(int count):
    global thread_setting
    thread_setting = count


cpdef int threads() noexcept nogil:
    """The setting (0 before there is one), lowered by any limit put on OpenMP since, as threadpoolctl does."""
    cdef int limit = openmp.omp_get_max_threads()
    return thread_setting if limit == openmp_default else min(thread_setting, limit)


def limit_threads(int count):
    """Put such a limit on this thread alone. Returns the one before."""
    before = openmp.omp_get_max_threads()
    openmp.omp_set_num_threads(count)
    return before


def use_openmp_threads():
    """From now on, for a process whose other work keeps them spinning."""
    crew.uses_openmp = True


cdef void before_fork() noexcept nogil:
    crew.before_fork()
    pool_lock.lock()


cdef void in_parent() noexcept nogil:
    pool_lock.unlock()
    crew.after_fork(False)


cdef void in_child() noexcept nogil:
    pool_lock.unlock()
    crew.after_fork(True)


pthread_atfork(before_fork, in_parent, in_child)


cdef class Driver:
    """Calls a kernel on NumPy arrays, without the GIL. `on_fault(arrays)` raises the error for a bad index."""

    cdef Kernel* kernel
    cdef object capsule, on_fault

    def __cinit__(self, capsule, on_fault=None):
        self.kernel, self.capsule, self.on_fault = unwrap(capsule), capsule, on_fault

    def __call__(self, *arrays):
        cdef char* data[MOST_ARRAYS]
        cdef Team team
        cdef bint sound
        cdef Py_ssize_t place
        if len(arrays) > MOST_ARRAYS:
            raise ValueError(f"a kernel takes at most {MOST_ARRAYS} arrays")
        for place in range(len(arrays)):
            data[place] = cnp.PyArray_BYTES(<cnp.ndarray?> arrays[place])
        team.threads, team.launch, team.allocate, team.release = max(threads(), 1), launch, allocate, release
        with nogil:
            sound = self.kernel.run(data, team)
        if not sound:
            self.on_fault(arrays)
            raise IndexError("an index was out of range, and was changed by another thread during the call")


# ---- results

cdef void* pool_malloc(void* context, size_t size) noexcept nogil:
    return allocate(size)


cdef void* pool_calloc(void* context, size_t count, size_t size) noexcept nogil:
    cdef void* block = allocate(count * size)
    return memset(block, 0, count * size) if block else NULL


cdef void* pool_realloc(void* context, void* block, size_t size) noexcept nogil:
    cdef void* moved = allocate(size)
    if moved and block:
        memcpy(moved, block, min(size, block_size(block)))
        release(block)
    return moved


cdef void pool_free(void* context, void* block, size_t size) noexcept nogil:
    release(block)


cdef PyDataMem_Handler handler
memcpy(handler.name, b"adjoint_kernels", 16)
handler.version = 1
handler.allocator = PyDataMemAllocator(malloc=pool_malloc, calloc=pool_calloc, realloc=pool_realloc, free=pool_free)
cdef object pooled = PyCapsule_New(&handler, "mem_handler", NULL)


cpdef empty(tuple shape, cnp.dtype dtype, tuple strides):
    """An uninitialised array with the strides of a dense layout, in elements. Large ones come from the pool."""
    cdef cnp.npy_intp extents[MOST_AXES]
    cdef cnp.npy_intp steps[MOST_AXES]
    cdef Py_ssize_t rank = len(shape), axis
    cdef double size = dtype.itemsize
    if rank > MOST_AXES:
        raise ValueError(f"the result would have {rank} axes, but NumPy allows {MOST_AXES}")
    for axis in range(rank):
        extents[axis] = shape[axis]
        steps[axis] = <cnp.npy_intp> strides[axis] * dtype.itemsize
        size *= extents[axis]
    previous = PyDataMem_SetHandler(pooled) if size >= SMALLEST_KEPT else None
    try:
        Py_INCREF(dtype)  # the array takes this reference
        return PyArray_NewFromDescr(cnp.ndarray, dtype, rank, extents, steps, NULL, 0, NULL)
    finally:
        if previous is not None:
            PyDataMem_SetHandler(previous)
