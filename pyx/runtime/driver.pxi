# Calls a kernel on NumPy arrays.

cdef enum:
    MOST_ARRAYS = 72  # an index for each axis, and the rest


@cython.final
cdef class Driver:
    """Calls a kernel without the GIL. `on_fault(arrays)` raises the error for a bad index."""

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
        own_mode = float_mode.enter()
        try:
            with nogil:
                sound = self.kernel.run(data, team)
        finally:
            float_mode.leave(own_mode)
        if not sound:
            self.on_fault(arrays)
            raise IndexError("an index was out of range, and was changed by another thread during the call")
