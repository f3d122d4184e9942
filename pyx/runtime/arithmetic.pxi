# The floating-point mode and the memory for the parts of an op that are written in NumPy.

cimport float_mode

from contextvars import Context, copy_context

from cpython.contextvars cimport PyContextVar_Reset, PyContextVar_Set

from numpy import seterr

# NumPy keeps its handling of errors in a context variable. Setting that is several times as fast as `errstate`.
cdef object error_handling, ignoring_errors
((error_handling, ignoring_errors),) = Context().run(lambda: seterr(all="ignore") and copy_context().items())


@cython.final
cdef class standard_arithmetic:
    """A block in which NumPy computes as kernels do: it rounds to nearest, keeps denormals and warns of nothing.

    Its temporaries come from the block cache, since fresh pages cost more than most arithmetic on them.
    """

    cdef float_mode.Mode own_mode
    cdef object token, own_handler

    def __enter__(self):
        self.token = PyContextVar_Set(error_handling, ignoring_errors)
        self.own_handler = PyDataMem_SetHandler(cached_handler)
        self.own_mode = float_mode.enter()

    def __exit__(self, *error):
        float_mode.leave(self.own_mode)
        PyDataMem_SetHandler(self.own_handler)
        PyContextVar_Reset(error_handling, self.token)
