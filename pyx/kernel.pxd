# What every kernel family shares with the runtime.
from cpython.pycapsule cimport PyCapsule_GetPointer, PyCapsule_New
from libc.stdint cimport int64_t


cdef extern from "core/names.hpp":
    cdef enum class DType:
        pass

    cdef enum class Interpolation:
        pass

    cdef enum class Mode:
        pass

    cdef enum class Reducer:
        pass

cdef extern from "core/kernel.hpp" nogil:
    ctypedef int64_t i64
    ctypedef void (*Body "Team::Body")(void* context, i64 task, int worker) noexcept

    cdef cppclass Team:
        int threads
        void (*launch)(int workers, i64 tasks, Body body, void* context) noexcept
        void* (*allocate)(size_t size) noexcept
        void (*release)(void* block) noexcept

    cdef cppclass Kernel:
        bint run(char** arrays, const Team& team) except +


cdef inline object fields(object plan):
    """A planner's named record as a dict, which Cython converts to the struct that has those fields.

    Records within it, and lists of them, are converted too. A missing field raises, and a spare one is ignored.
    """
    if not isinstance(plan, (tuple, list)):
        return plan
    names = getattr(plan, "_fields", None)
    if names is not None:
        return {name: fields((<tuple> plan)[place]) for place, name in enumerate(<tuple> names)}
    return [fields(each) for each in plan] if plan and isinstance(plan[0], (tuple, list)) else plan


cdef inline Kernel* unwrap(object capsule) except NULL:
    return <Kernel*> PyCapsule_GetPointer(capsule, "adjoint_kernels.Kernel")


cdef inline void _destroy(object capsule) noexcept:
    cdef Kernel* kernel = unwrap(capsule)
    del kernel


cdef inline object wrap(Kernel* kernel):
    """A capsule that owns the kernel, for `runtime.Driver`."""
    return PyCapsule_New(kernel, "adjoint_kernels.Kernel", _destroy)
