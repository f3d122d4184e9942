"""What all kernels share in one process: threads, memory, and the driver that lends them both."""

cimport cython
cimport numpy as cnp

from kernel cimport Body, Kernel, Team, i64, unwrap

cnp.import_array()

include "cpu.pxi"
include "names.pxi"
include "arithmetic.pxi"
include "threads.pxi"
include "memory.pxi"
include "results.pxi"
include "task_log.pxi"
include "keeping.pxi"
include "driver.pxi"

cdef extern from "runtime/platform.hpp" namespace "platform" nogil:
    void on_fork(void (*before)() noexcept, void (*in_parent)() noexcept, void (*in_child)() noexcept)


cdef void before_fork() noexcept nogil:
    thread_pool.before_fork()
    cache_lock.lock()


cdef void in_parent() noexcept nogil:
    cache_lock.unlock()
    thread_pool.after_fork()


cdef void in_child() noexcept nogil:
    global is_forked
    is_forked = True
    in_parent()


on_fork(before_fork, in_parent, in_child)
