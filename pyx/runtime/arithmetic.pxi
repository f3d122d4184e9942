# The floating-point mode and the memory for the parts of an op that are written in NumPy.

cimport float_mode

from numpy import errstate


@cython.final
cdef class standard_arithmetic:
    """A block in which NumPy computes as kernels do: it rounds to nearest, keeps denormals and warns of nothing.

    Its temporaries come from the block cache, since fresh pages cost more than most arithmetic on them.
    """

    cdef float_mode.Mode own_mode
    cdef object silence, own_handler

    def __enter__(self):
        self.silence = errstate(all="ignore")
        self.silence.__enter__()
        self.own_handler = PyDataMem_SetHandler(cached_handler)
        self.own_mode = float_mode.enter()

    def __exit__(self, *error):
        float_mode.leave(self.own_mode)
        PyDataMem_SetHandler(self.own_handler)
        self.silence.__exit__(*error)
