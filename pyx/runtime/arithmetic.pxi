# The floating-point mode, for the parts of an op that are written in NumPy.

cimport float_mode

from numpy import errstate


@cython.final
cdef class standard_arithmetic:
    """A block in which NumPy computes as kernels do: it rounds to nearest, keeps denormals and warns of nothing."""

    cdef float_mode.Mode own_mode
    cdef object silence

    def __enter__(self):
        self.silence = errstate(all="ignore")
        self.silence.__enter__()
        self.own_mode = float_mode.enter()

    def __exit__(self, *error):
        float_mode.leave(self.own_mode)
        self.silence.__exit__(*error)
