# distutils: sources = pyx/core/converter.cpp
"""Window kernels, from the planner's description of a problem."""

from libcpp cimport bool
from libcpp.memory cimport unique_ptr
from libcpp.string cimport string
from libcpp.utility cimport move
from libcpp.vector cimport vector

from kernel cimport DType, Interpolation, Kernel, Reducer, fields, i64, wrap


cdef extern from "window/problem.hpp":
    cpdef enum:
        VECTOR_BYTES

cdef extern from "window/problem.hpp" namespace "window":
    cpdef enum class Method:
        none, fold, scan, shifts, lane_doubling, lanes

    cpdef enum class AxisKind:
        sliding, bins

    cdef struct Axis:
        AxisKind kind
        i64 size, outputs, window, stride, low, base_dilation, dilation

    cdef struct Walking:
        i64 channels, row_tiles, block_lines
        bool streams

    cdef struct Dim:
        Axis axis, counted
        i64 source_stride, result_stride, position_stride

    cdef struct Stretch:
        i64 begin, end, tile, segments

    cdef struct Doubling:
        i64 window
        vector[i64] of_last, of_row

    cdef struct Stage:
        Method method
        vector[Stretch] stretches
        i64 piece, interleave, most_streams
        vector[Doubling] doublings

    cdef struct Problem:
        vector[Dim] dims
        Reducer reducer
        bool has_values, has_positions, has_winners, has_second
        DType source, second, dtype, working
        string init, empty
        double ddof
        i64 min_count, tasks

cdef extern from "window/kernels.hpp" namespace "window":
    cdef struct Planes:
        i64 total, source_stride, inputs, outputs, group

    cdef struct PixelDim:
        Axis axis
        i64 source_stride, result_stride, weight_stride

    cdef struct Pixels:
        PixelDim images, lines, columns
        i64 channels, channel_weight_stride, tasks
        DType dtype, weights_dtype
        bool prefetches

    cdef cppclass Splittable(Kernel):
        pass

    Splittable* make_fused(const Problem& problem, Walking walking) except +
    Splittable* make_unpool(const Problem& problem, Walking walking) except +
    Splittable* make_separable(const Problem& problem, const vector[Stage]& stages, const vector[int]& order,
                               bool copies) except +
    Splittable* make_across_planes(unique_ptr[Splittable] inner, Planes planes) except +
    Kernel* make_depthwise(const Pixels& pixels) except +


cdef object finished(Splittable* kernel, planes):
    """With `planes`, the kernel given is for one group of them."""
    if planes is None:
        return wrap(kernel)
    cdef unique_ptr[Splittable] inner = unique_ptr[Splittable](kernel)
    return wrap(make_across_planes(move(inner), fields(planes)))


def fused(problem, walking, planes):
    return finished(make_fused(fields(problem), fields(walking)), planes)


def unpool(problem, walking):
    return wrap(make_unpool(fields(problem), fields(walking)))


def depthwise(pixels):
    return wrap(make_depthwise(fields(pixels)))


def separable(problem, stages, order, copies, planes):
    return finished(make_separable(fields(problem), fields(stages), order, copies), planes)


include "flood.pxi"
include "permuted.pxi"
include "tiled.pxi"
include "bands.pxi"
