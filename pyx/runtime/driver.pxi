# Calls a kernel on NumPy arrays.

cdef extern from "core/kernel.hpp" nogil:
    """
    // Where each module carries its own C++ library, one may not know another's exceptions. A planned kernel can only
    // run out of memory.
    static bool run_kernel(const Kernel* kernel, char** arrays, const Team& team) try {
        return kernel->run(arrays, team);
    } catch (const std::exception&) {
        throw;
    } catch (...) {
        throw std::bad_alloc();
    }
    """
    enum:
        MOST_ARRAYS

    bint run_kernel(const Kernel* kernel, char** arrays, const Team& team) except +


@cython.final
cdef class Driver:
    """Calls a kernel on at most `workers` threads. `on_fault(arrays)` raises the error for a bad index.
    For other values that the kernel refuses, it does the work another way and returns True.

    `kernel` is a capsule. Or, where the best cut of the work depends on the number of threads, it is a function from
    that number to a capsule. `table_bytes` is about the size of any lists that it holds, of taps or of tiles.
    """

    cdef object kernel, on_fault
    cdef dict by_threads
    cdef Kernel* fixed
    cdef readonly int workers
    cdef Py_ssize_t table_bytes

    def __cinit__(self, kernel, int workers, on_fault=None, Py_ssize_t table_bytes=0):
        kept_bytes.fetch_add(table_bytes)
        self.table_bytes = table_bytes
        self.kernel, self.workers, self.on_fault, self.by_threads = kernel, workers, on_fault, {}
        if not callable(kernel):
            self.fixed = unwrap(kernel)

    def __dealloc__(self):
        kept_bytes.fetch_sub(self.table_bytes)

    cdef Kernel* kernel_for(self, int count) except NULL:
        if (capsule := self.by_threads.get(count)) is None:
            capsule = self.by_threads.setdefault(count, self.kernel(count))
        return unwrap(capsule)

    def __call__(self, *arrays):
        cdef char* data[MOST_ARRAYS]
        cdef Team team
        cdef bint sound
        cdef Py_ssize_t place
        if len(arrays) > MOST_ARRAYS:
            raise ValueError(f"a kernel takes at most {MOST_ARRAYS} arrays")
        for place in range(len(arrays)):
            data[place] = cnp.PyArray_BYTES(<cnp.ndarray?> arrays[place])
        team.threads = max(min(threads(), self.workers), 1) if self.workers > 1 else 1
        team.launch, team.allocate, team.release = launch if task_log is None else launch_and_log, allocate, release
        cdef Kernel* kernel = self.fixed if self.fixed else self.kernel_for(team.threads)
        own_mode = float_mode.enter()
        try:
            if self.workers == 1:  # a few microseconds, where getting the GIL back could take milliseconds
                sound = run_kernel(kernel, data, team)
            else:
                with nogil:
                    sound = run_kernel(kernel, data, team)
        except MemoryError:
            raise MemoryError("cannot allocate a kernel's scratch memory: a window or an array is too large") from None
        finally:
            float_mode.note_overflow()
            float_mode.leave(own_mode)
        if not sound and self.on_fault(arrays) is not True:
            raise IndexError("an index was out of range, and was changed by another thread during the call")


@cython.final
cdef class OverflowWatch:
    """Calls `run(*arrays)`, and then `on_overflow(*arrays)` if a kernel's arithmetic overflowed in any lane."""

    cdef object run, on_overflow

    def __cinit__(self, run, on_overflow):
        self.run = run
        self.on_overflow = on_overflow

    def __call__(self, *arrays):
        float_mode.take_overflow()
        self.run(*arrays)
        if float_mode.take_overflow():
            self.on_overflow(*arrays)
