"""Sums and means over axes."""

from libcpp.vector cimport vector

from kernel cimport Kernel, i64, wrap


cdef extern from "axes/reduction.hpp":
    cdef enum class DType:
        pass

    cdef struct Axis:
        i64 size, stride, result_stride

    cdef cppclass Reduction:
        DType source, dtype
        vector[Axis] kept, summed
        i64 offset, result_offset
        bint along_lines, mean

    Kernel* plan_reduction(const Reduction& reduction) except +


def reduction(int source, int dtype, kept, summed, offsets, bint along_lines, bint mean):
    """Each axis is `(size, stride, result stride)`. See reduction.hpp."""
    cdef Reduction described
    described.source, described.dtype = <DType> source, <DType> dtype
    for size, stride, result_stride in kept:
        described.kept.push_back(Axis(size, stride, result_stride))
    for size, stride, result_stride in summed:
        described.summed.push_back(Axis(size, stride, result_stride))
    described.offset, described.result_offset = offsets
    described.along_lines, described.mean = along_lines, mean
    return wrap(plan_reduction(described))
