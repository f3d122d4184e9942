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
        bool in_result, every_slot, far, remote, streams, halves, carries, stages, scales

    cdef struct Quantile:
        double q
        Interpolation method

    cdef struct Layer:
        Quantile quantile
        i64 offset

    cdef struct Problem:
        Lookup lookup, sources
        i64 slots, width, bags, plane_rows, lanes, head_width
        View source, second, result, winners, background, weights, offsets, order, starts
        Reducer reducer
        double ddof
        DType term, total
        bool lifts, has_positions, starts_from_background, counts, guarded, in_place

cdef extern from "index/gather.hpp":
    Kernel* new_gather "new Gather"(Problem, Schedule) except +

cdef extern from "index/tables.hpp":
    Kernel* new_private_tables "new PrivateTables"(Problem, Schedule) except +

cdef extern from "index/partition.hpp":
    Kernel* new_partition "new Partition"(Problem, Schedule) except +

cdef extern from "index/sorted.hpp":
    Kernel* new_check "new Check"(Problem, Schedule) except +
    Kernel* new_bag_reduction "new BagReduction"(Problem, Schedule) except +
    Kernel* new_sorted_scatter "new SortedScatter"(Problem, Schedule) except +

cdef extern from "index/dots.hpp":
    Kernel* new_bag_dots "new BagDots"(Problem, Schedule) except +
    Kernel* new_edge_dots "new EdgeDots"(Problem, Schedule) except +

cdef extern from "index/edges.hpp":
    Kernel* new_edge_reduction "new EdgeReduction"(Problem, Schedule) except +

cdef extern from "index/quantiles.hpp":
    Kernel* new_segment_quantile "new SegmentQuantile"(Problem, Schedule, vector[Layer]) except +

cdef extern from "index/softmax.hpp":
    Kernel* new_segment_softmax "new SegmentSoftmax"(Problem, Schedule, bool log) except +


def check(problem, schedule):
    return wrap(new_check(fields(problem), fields(schedule)))


def gather(problem, schedule):
    return wrap(new_gather(fields(problem), fields(schedule)))


def private_tables(problem, schedule):
    return wrap(new_private_tables(fields(problem), fields(schedule)))


def partition(problem, schedule):
    return wrap(new_partition(fields(problem), fields(schedule)))


def sorted_scatter(problem, schedule):
    return wrap(new_sorted_scatter(fields(problem), fields(schedule)))


def bag_reduction(problem, schedule):
    return wrap(new_bag_reduction(fields(problem), fields(schedule)))


def bag_dots(problem, schedule):
    return wrap(new_bag_dots(fields(problem), fields(schedule)))


def segment_quantile(problem, schedule, layers):
    return wrap(new_segment_quantile(fields(problem), fields(schedule), fields(layers)))


def segment_softmax(problem, schedule, log):
    return wrap(new_segment_softmax(fields(problem), fields(schedule), log))


def edge_reduction(problem, schedule):
    return wrap(new_edge_reduction(fields(problem), fields(schedule)))


def edge_dots(problem, schedule):
    return wrap(new_edge_dots(fields(problem), fields(schedule)))
