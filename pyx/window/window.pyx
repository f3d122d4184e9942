"""Window kernels, from the planner's description of a problem."""

from libcpp cimport bool
from libcpp.memory cimport unique_ptr
from libcpp.string cimport string
from libcpp.utility cimport move
from libcpp.vector cimport vector

from kernel cimport DType, Interpolation, Kernel, Reducer, i64, wrap

from adjoint_kernels.plugin import Bins


cdef extern from "window/problem.hpp":
    cpdef enum:
        VECTOR_BYTES

cdef extern from "window/problem.hpp" namespace "window":
    cpdef enum class Method:
        none, fold, scan, shifts, lane_doubling, lanes

    cdef enum class AxisKind:
        sliding, bins

    cdef struct Axis:
        AxisKind kind
        i64 size, outputs, window, stride, low, base_dilation, dilation, first_bin

    cdef struct Walking:
        i64 channels, row_tiles, block_lines
        bool streams

    cdef struct Dim:
        Axis axis, counted
        i64 source_stride, result_stride, position_stride

    cdef struct Stage:
        Method method
        i64 tile, piece, interleave, segments

    cdef cppclass Problem:
        vector[Dim] dims
        Reducer reducer
        bool has_values, has_positions, has_winners
        DType source, dtype, working
        string init, empty
        double ddof
        i64 tasks

cdef extern from "window/kernels.hpp" namespace "window":
    cdef struct Planes:
        i64 total, source_stride, inputs, outputs, group

    cdef cppclass Splittable(Kernel):
        pass

    Splittable* make_direct(const Problem& problem, Walking walking) except +
    Splittable* make_spread(const Problem& problem, Walking walking) except +
    Splittable* make_separable(const Problem& problem, const vector[Stage]& stages, const vector[int]& order,
                               bool copies) except +
    Splittable* make_across_planes(unique_ptr[Splittable] inner, Planes planes) except +


cdef Axis to_axis(axis):
    if isinstance(axis, Bins):
        return Axis(AxisKind.bins, axis.size, axis.outputs, 1, axis.size, 0, axis.outputs, 1, 0)
    size, outputs, window, stride, low, base_dilation, dilation = axis
    return Axis(AxisKind.sliding, size, outputs, window, stride, low, base_dilation, dilation, 0)


cdef Problem to_problem(dims, arithmetic, i64 tasks) except *:
    cdef Problem problem
    for axis, counted, source_stride, result_stride, position_stride in dims:
        problem.dims.push_back(Dim(to_axis(axis), to_axis(counted), source_stride, result_stride, position_stride))
    (problem.reducer, problem.has_values, problem.has_positions, problem.source, problem.dtype, problem.working,
     problem.init, problem.empty, problem.ddof, problem.has_winners) = arithmetic
    problem.tasks = tasks
    return problem


cdef Walking to_walking(given) except *:
    cdef Walking walking
    walking.channels, walking.row_tiles, walking.block_lines, walking.streams = given
    return walking


cdef object finished(Splittable* kernel, planes):
    """With `planes`, the kernel given is for one group of them."""
    if planes is None:
        return wrap(kernel)
    cdef unique_ptr[Splittable] inner = unique_ptr[Splittable](kernel)
    return wrap(make_across_planes(move(inner), planes._asdict()))


def direct(dims, arithmetic, tasks, walking, planes):
    return finished(make_direct(to_problem(dims, arithmetic, tasks), to_walking(walking)), planes)


def spread(dims, arithmetic, tasks, walking):
    return wrap(make_spread(to_problem(dims, arithmetic, tasks), to_walking(walking)))


def separable(dims, arithmetic, tasks, stages, order, bool copies, planes):
    cdef vector[Stage] planned
    for method, tile, piece, interleave, segments in stages:
        planned.push_back(Stage(method, tile, piece, interleave, segments))
    return finished(make_separable(to_problem(dims, arithmetic, tasks), planned, order, copies), planes)


include "tiled.pxi"
