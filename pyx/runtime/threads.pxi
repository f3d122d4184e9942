# How many threads a call may use, and whose they are.

import sys

cdef extern from "runtime/thread_pool.hpp" nogil:
    """
    static thread_local int thread_limit = 0;

    // threadpoolctl knows a library by its file's name and by one of its symbols.
    extern "C" Py_EXPORTED_SYMBOL void adjoint_kernels_runtime() {}
    """
    cdef cppclass ThreadPool:
        void before_fork()
        void after_fork()

    ThreadPool thread_pool "ThreadPool::get()"
    int thread_limit
    int borrowed_size "borrowed_team.size"
    void launch(int workers, i64 tasks, Body body, void* context) noexcept

cdef extern from "runtime/platform.hpp" namespace "platform":
    bint was_forked()

cdef bint is_forked = was_forked()
cdef int setting = 0, openmp_default = 0
cdef dict modules = sys.modules


def set_threads(int count):
    global setting
    setting = count


def set_openmp_default(int count):
    """The count that PyTorch starts with. Any lower one is the user's limit."""
    global openmp_default
    openmp_default = count


def thread_setting():
    """0 before there is one."""
    return setting


def limit_threads(int count):
    """Lower the count for calls from this thread alone; 0 is no limit. Returns the limit before."""
    global thread_limit
    before, thread_limit = thread_limit, count
    return before


cpdef int own_threads() noexcept:
    return min(setting, thread_limit) if thread_limit else setting


cpdef int threads() except -1:
    """The setting, lowered by this thread's limit and by PyTorch's."""
    cdef int count = own_threads(), theirs = borrowed_size
    if count > 1 and not theirs and (torch := modules.get("torch._C")) is not None:
        theirs = torch.get_num_threads()
    return min(count, theirs) if 0 < theirs < openmp_default else count


def borrow_threads(int count):
    """Run this thread's calls on PyTorch's team, which has `count` threads; 0 ends that. Returns the count before."""
    global borrowed_size
    before, borrowed_size = borrowed_size, 0 if is_forked else count  # in a child, the team would wait for ever
    return before
