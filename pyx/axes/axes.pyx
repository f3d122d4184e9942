"""Reductions over whole axes. Each axis is a loop over the source and the result. See reduction.hpp."""

from libcpp.vector cimport vector

from kernel cimport DType, Kernel, Reducer, i64, wrap


cdef extern from "axes/reduction.hpp":
    cpdef enum:
        VECTOR_BYTES

    cdef struct Axis:
        i64 size, stride, result_stride

    cdef cppclass Reduction:
        i64 width, height, fold, run, most_panels, share, tiles_per_task
        Reducer reducer
        DType source, running, dtype
        vector[Axis] kept, reduced
        i64 offset, result_offset, divisor
        bint along_lines, converts

    Kernel* make_reduction(const Reduction& reduction) except +
    Kernel* make_copy(i64 item, const vector[Axis]& axes, i64 tasks) except +
    Kernel* make_transpose(i64 item, const vector[Axis]& axes, i64 tasks) except +


cdef vector[Axis] to_axes(loops) except *:
    cdef vector[Axis] axes
    for size, (stride, result_stride) in loops:
        axes.push_back(Axis(size, stride, result_stride))
    return axes


def reduction(reducer, source, running, dtype, kept, reduced, offsets, divisor, along_lines, converts, schedule):
    cdef Reduction made
    made.reducer, made.source, made.running, made.dtype = reducer, source, running, dtype
    made.kept, made.reduced = to_axes(kept), to_axes(reduced)
    made.offset, made.result_offset = offsets
    made.divisor, made.along_lines, made.converts = divisor, along_lines, converts
    made.width, made.height, made.fold, made.run, made.most_panels, made.share, made.tiles_per_task = schedule
    return wrap(make_reduction(made))


def copy(item, loops, tasks):
    return wrap(make_copy(item, to_axes(loops), tasks))


def transpose(item, loops, tasks):
    return wrap(make_transpose(item, to_axes(loops), tasks))
