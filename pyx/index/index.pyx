# distutils: sources = pyx/core/converter.cpp
"""Gathers, scatters, bags and graphs. Each function makes a kernel from the planner's `Problem` and `Schedule`."""

from libc.stdint cimport uint64_t
from libcpp cimport bool
from libcpp.vector cimport vector

from kernel cimport DType, Interpolation, Kernel, Mode, Reducer, fields, i64, wrap


cdef extern from "index/problem.hpp":
    cdef struct Axis:
        i64 extent, stride

    cdef struct View:
        int place
        DType dtype
        vector[Axis] rows
        i64 step
        uint64_t constant

    cdef struct IndexPart:
        View values, slots
        i64 limit

    cdef struct Lookup:
        i64 rows
        vector[IndexPart] parts
        View origins
        Mode mode
        bool ranged

    cdef struct Schedule:
        i64 tasks, index_tasks, block, planes, planes_at_once, chunks, owners
        int bucket_bits, page_bits
        bool in_result, every_slot, far, remote, streams, halves, carries, stages, scales, revisits

    cdef struct Quantile:
        double q
        Interpolation method

    cdef struct Problem:
        Lookup lookup, sources
        i64 slots, width, bags, plane_rows, lanes, head_width
        View source, second, result, winners, background, weights, offsets, order, starts
        Reducer reducer
        double ddof
        DType term, total
        bool lifts, has_positions, starts_from_background, counts, guarded, in_place, sources_are_grouped

cdef extern from "index/kernels.hpp":
    cdef struct Layer:
        Quantile quantile
        i64 offset

    Kernel* make_gather(Problem, Schedule) except +
    Kernel* make_turned_gather(Problem, Schedule) except +
    Kernel* make_private_tables(Problem, Schedule) except +
    Kernel* make_partition(Problem, Schedule) except +
    Kernel* make_sorted_scatter(Problem, Schedule) except +
    Kernel* make_segment_quantile(Problem, Schedule, vector[Layer]) except +
    Kernel* make_check(Problem, Schedule) except +
    Kernel* make_bag_reduction(Problem, Schedule) except +
    Kernel* make_bag_dots(Problem, Schedule) except +
    Kernel* make_edge_reduction(Problem, Schedule) except +
    Kernel* make_edge_dots(Problem, Schedule) except +
    Kernel* make_segment_softmax(Problem, Schedule, bool log) except +


def check(problem, schedule):
    return wrap(make_check(fields(problem), fields(schedule)))


def gather(problem, schedule):
    return wrap(make_gather(fields(problem), fields(schedule)))


def turned_gather(problem, schedule):
    return wrap(make_turned_gather(fields(problem), fields(schedule)))


def private_tables(problem, schedule):
    return wrap(make_private_tables(fields(problem), fields(schedule)))


def partition(problem, schedule):
    return wrap(make_partition(fields(problem), fields(schedule)))


def sorted_scatter(problem, schedule):
    return wrap(make_sorted_scatter(fields(problem), fields(schedule)))


def bag_reduction(problem, schedule):
    return wrap(make_bag_reduction(fields(problem), fields(schedule)))


def bag_dots(problem, schedule):
    return wrap(make_bag_dots(fields(problem), fields(schedule)))


def segment_quantile(problem, schedule, layers):
    return wrap(make_segment_quantile(fields(problem), fields(schedule), fields(layers)))


def segment_softmax(problem, schedule, log):
    return wrap(make_segment_softmax(fields(problem), fields(schedule), log))


def edge_reduction(problem, schedule):
    return wrap(make_edge_reduction(fields(problem), fields(schedule)))


def edge_dots(problem, schedule):
    return wrap(make_edge_dots(fields(problem), fields(schedule)))
