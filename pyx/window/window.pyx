"""Window kernels, from the planner's description of a problem."""

from libcpp cimport bool
from libcpp.memory cimport unique_ptr
from libcpp.string cimport string
from libcpp.utility cimport move
from libcpp.vector cimport vector

from kernel cimport Kernel, i64, wrap


cdef extern from "window/problem.hpp":
    const int VECTOR_SIZE "VECTOR_BYTES"

    cdef enum class DType:
        pass

cdef extern from "window/problem.hpp" namespace "window":
    cdef enum class Reducer:
        pass

    cdef enum class Method:
        pass

    cdef struct Axis:
        i64 size, outputs, window, stride, low, base_dilation, dilation, first_bin

    cdef struct Dim:
        Axis axis, counted
        i64 source_stride, result_stride, position_stride

    cdef struct Stage:
        Method method
        i64 tile, piece, interleave, segments

    cdef cppclass Problem:
        vector[Dim] dims
        Reducer reducer
        bool skips_nan, has_values, has_positions, has_winners
        DType source, dtype, working
        string init, empty

cdef extern from "window/kernels.hpp" namespace "window":
    cdef struct Planes:
        i64 total, source_stride, inputs, outputs, group

    cdef cppclass Splittable(Kernel):
        pass

    Splittable* make_direct(const Problem& problem, i64 channels) except +
    Splittable* make_spread(const Problem& problem) except +
    Splittable* make_separable(const Problem& problem, const vector[Stage]& stages, const vector[int]& order,
                               bool copies) except +
    Splittable* make_across_planes(unique_ptr[Splittable] inner, Planes planes) except +

VECTOR_BYTES = VECTOR_SIZE


cdef Axis to_axis(axis):
    if len(axis) == 2:  # bins
        return Axis(axis.size, axis.outputs, 0, axis.size, 0, axis.outputs, 1, 0)
    return Axis(axis.size, axis.outputs, axis.window, axis.stride, axis.low, axis.base_dilation, axis.dilation, 0)


cdef int describe(Problem& problem, dims, arithmetic) except -1:
    cdef int reducer, source, dtype, working
    for axis, counted, source_stride, result_stride, position_stride in dims:
        problem.dims.push_back(Dim(to_axis(axis), to_axis(counted), source_stride, result_stride, position_stride))
    (reducer, problem.skips_nan, problem.has_values, problem.has_positions,
     source, dtype, working, problem.init, problem.empty, problem.has_winners) = arithmetic
    problem.reducer = <Reducer> reducer
    problem.source, problem.dtype, problem.working = <DType> source, <DType> dtype, <DType> working
    return 0


cdef object finished(Splittable* kernel, planes):
    """With `planes`, the kernel given is for one group of them."""
    if planes is None:
        return wrap(kernel)
    cdef unique_ptr[Splittable] inner = unique_ptr[Splittable](kernel)
    return wrap(make_across_planes(move(inner), planes._asdict()))


def direct(dims, i64 channels, arithmetic, planes):
    cdef Problem problem
    describe(problem, dims, arithmetic)
    return finished(make_direct(problem, channels), planes)


def spread(dims, arithmetic):
    cdef Problem problem
    describe(problem, dims, arithmetic)
    return wrap(make_spread(problem))


def separable(dims, arithmetic, stages, order, bool copies, planes):
    cdef Problem problem
    cdef vector[Stage] planned
    cdef int method
    describe(problem, dims, arithmetic)
    for method, tile, piece, interleave, segments in stages:
        planned.push_back(Stage(<Method> method, tile, piece, interleave, segments))
    return finished(make_separable(problem, planned, order, copies), planes)
