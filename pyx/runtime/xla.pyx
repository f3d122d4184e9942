"""The handler that a program compiled by XLA calls for each op.

A call's one attribute is a text that says all there is to know. So a program holds no address, and may outlive any plan.
"""

cimport cython
cimport float_mode
cimport numpy as cnp
from cpython.object cimport PyObject_CallObject
from cpython.pycapsule cimport PyCapsule_New
from cpython.ref cimport Py_INCREF
from libc.stdint cimport int64_t
from libcpp.atomic cimport atomic

import atexit
import os
import time

cnp.import_array()

cdef extern from "Python.h" nogil:
    void* PyGILState_GetThisThreadState()
    void PyGILState_Ensure()
    void PyEval_SaveThread()

cdef extern from "numpy/arrayobject.h":
    object PyArray_NewFromDescr(type cls, cnp.dtype dtype, int rank, cnp.npy_intp* shape, cnp.npy_intp* strides,
                                void* data, int flags, void* owner)

cdef extern from "runtime/xla.hpp" namespace "xla_ffi" nogil:
    const int TEXT

    cdef cppclass Buffer:
        void* data
        int64_t rank
        int64_t* shape

    cdef cppclass Buffers:
        int64_t count
        Buffer** items

    cdef cppclass Text:
        const char* data
        size_t size

    cdef cppclass Attributes:
        int64_t count
        int* kinds
        void** values

    cdef cppclass Frame:
        Buffers operands, results
        Attributes attributes

    bint answer_query(const Frame* frame)
    void* error(const Frame* frame, const char* message)

cdef object prepared
cdef atomic[int] calls_running, is_closed

MISMATCH = "this call's arrays are not those that it was traced with"


cdef list views(Buffers* buffers, tuple specs, int flags):
    cdef Buffer* buffer
    cdef cnp.dtype dtype
    cdef list arrays = []
    if buffers.count != len(specs):
        raise ValueError(MISMATCH)
    for place in range(len(specs)):
        buffer = buffers.items[place]
        shape, dtype = <tuple> specs[place]
        if not has_shape(buffer, shape):
            raise ValueError(MISMATCH)
        Py_INCREF(dtype)  # the array takes this reference
        arrays.append(
            PyArray_NewFromDescr(
                cnp.ndarray, dtype, buffer.rank, <cnp.npy_intp*> buffer.shape, NULL, buffer.data, flags, NULL
            )
        )
    return arrays


cdef bint has_shape(Buffer* buffer, tuple shape) except -1:
    if buffer.rank != len(shape):
        return False
    for axis in range(len(shape)):
        if buffer.shape[axis] != <int64_t> shape[axis]:
            return False
    return True


cdef void* run(Frame* frame) noexcept with gil:
    cdef Text* text
    own_mode = float_mode.enter()  # XLA's threads flush denormals
    try:
        if frame.attributes.count != 1 or frame.attributes.kinds[0] != TEXT:
            raise ValueError("this call has unknown attributes; upgrade adjoint-kernels to run it")
        text = <Text*> frame.attributes.values[0]
        fill, given, wanted = prepared(text.data[:text.size])
        arrays = views(&frame.operands, given, 0) + views(&frame.results, wanted, cnp.NPY_ARRAY_WRITEABLE)
        PyObject_CallObject(fill, tuple(arrays))
        return NULL
    except BaseException as problem:
        message = f"{type(problem).__name__}: {problem}".encode(errors="replace")
        return error(frame, message)
    finally:
        float_mode.leave(own_mode)


cdef void* handle(Frame* frame) noexcept nogil:
    cdef void* failure
    if answer_query(frame):
        return NULL
    calls_running.fetch_add(1)
    if is_closed.load():
        failure = error(frame, "Python is exiting")
    else:
        if not PyGILState_GetThisThreadState():  # kept for good: a new one for each call takes many microseconds
            PyGILState_Ensure()
            PyEval_SaveThread()
        failure = run(frame)
    calls_running.fetch_sub(1)
    return failure


@cython.final
cdef class Closer:
    """Its end lets running calls finish, and refuses later ones: an exiting Python kills a thread that wants the GIL."""

    cdef long process

    def __cinit__(self):
        self.process = os.getpid()

    def __dealloc__(self):
        is_closed.store(True)
        while calls_running.load() and os.getpid() == self.process:  # a forked child has none of the threads
            time.sleep(0.001)


# `atexit` drops this only after all of its functions have run, so they can still call compiled programs.
atexit.register(id, Closer())


def handler(prepare):
    """The capsule for XLA. `prepare(text)` gives `fill(*operands, *results)`, the operands' specs and the results'."""
    global prepared
    prepared = prepare
    return PyCapsule_New(<void*> handle, NULL, NULL)
