# Whose memory a kernel's results get: the block cache's, or that of the library whose arrays they will become.

from cpython.ref cimport PyObject

cdef extern from *:
    "static thread_local PyObject* lender = Py_None;"
    PyObject* lender


def borrow_memory(allocate):
    """This thread's results will come from `allocate`, which the caller keeps alive, or with None from `empty`.

    Returns the choice before.
    """
    global lender
    before, lender = <object> lender, <PyObject*> allocate
    return before


def new_result(tuple shape, cnp.dtype dtype, tuple strides):
    if <object> lender is None:
        return new_array(shape, dtype, strides, NULL)
    return (<object> lender)(shape, dtype, strides)
