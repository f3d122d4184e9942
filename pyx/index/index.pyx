# distutils: sources = pyx/core/converter.cpp
"""Gathers, scatters, bags and graphs. Each function makes a kernel from the planner's `Problem` and `Schedule`."""

from libc.stdint cimport uint64_t
from libcpp.vector cimport vector

from kernel cimport DType, Interpolation, Kernel, Mode, Reducer, i64, wrap


cdef extern from "index/problem.hpp":
    cdef struct Axis:
        i64 extent, stride

    cdef cppclass View:
        int place
        DType dtype
        vector[Axis] rows
        i64 step
        uint64_t constant

    cdef cppclass IndexPart:
        View values, slots
        i64 limit

    cdef cppclass Lookup:
        i64 rows
        vector[IndexPart] parts
        View origins
        Mode mode

    cdef struct Schedule:
        i64 tasks, index_tasks, block, planes, planes_at_once, chunks, owners
        int bucket_bits, page_bits
        bint in_result, every_slot, far, remote, streams, halves, carries

    cdef struct Quantile:
        double q
        Interpolation method

    cdef cppclass Problem:
        Lookup lookup, sources
        i64 slots, width, bags, plane_rows, lanes, head_width
        View source, result, winners, background, weights, offsets, order, starts
        Reducer reducer
        double ddof
        Quantile quantile
        DType term, total
        bint has_positions, starts_from_background, counts, guarded, in_place
        Schedule schedule

cdef extern from "index/gather.hpp":
    cdef cppclass Gather(Kernel):
        Gather(const Problem& problem) except +

cdef extern from "index/tables.hpp":
    cdef cppclass PrivateTables(Kernel):
        PrivateTables(const Problem& problem) except +

cdef extern from "index/partition.hpp":
    cdef cppclass Partition(Kernel):
        Partition(const Problem& problem) except +

cdef extern from "index/sorted.hpp":
    cdef cppclass Check(Kernel):
        Check(const Problem& problem) except +

    cdef cppclass BagReduction(Kernel):
        BagReduction(const Problem& problem, bint stages) except +

    cdef cppclass SortedScatter(Kernel):
        SortedScatter(const Problem& problem, bint stages) except +

cdef extern from "index/dots.hpp":
    cdef cppclass BagDots(Kernel):
        BagDots(const Problem& problem, bint stages) except +

    cdef cppclass EdgeDots(Kernel):
        EdgeDots(const Problem& problem, bint stages) except +

cdef extern from "index/edges.hpp":
    cdef cppclass EdgeReduction(Kernel):
        EdgeReduction(const Problem& problem, bint stages) except +

cdef extern from "index/quantiles.hpp":
    cdef cppclass SegmentQuantile(Kernel):
        SegmentQuantile(const Problem& problem) except +

cdef extern from "index/softmax.hpp":
    cdef cppclass SegmentSoftmax(Kernel):
        SegmentSoftmax(const Problem& problem, bint log) except +


cdef int set_rows(View& view, rows) except -1:
    view.rows.clear()
    for extent, stride in rows:
        view.rows.push_back(Axis(extent, stride))
    return 0


cdef int set_view(View& view, given) except -1:
    if given is None:
        return 0
    view.place, view.dtype, rows, view.step, view.constant = given
    return set_rows(view, rows)


cdef int set_lookup(Lookup& lookup, given) except -1:
    cdef IndexPart part
    if given is None:
        return 0
    lookup.rows, parts, origins, lookup.mode = given
    for values, part.limit, slots in parts:
        set_view(part.values, values)
        set_rows(part.slots, slots)
        lookup.parts.push_back(part)
    return set_rows(lookup.origins, origins)


cdef Problem to_problem(given, schedule) except *:
    cdef Problem problem
    cdef Schedule* cut = &problem.schedule
    set_lookup(problem.lookup, given.lookup)
    set_lookup(problem.sources, given.sources)
    problem.slots, problem.width, problem.bags = given.slots, given.width, given.bags
    set_view(problem.source, given.source)
    set_view(problem.result, given.result)
    set_view(problem.winners, given.winners)
    set_view(problem.background, given.background)
    set_view(problem.weights, given.weights)
    set_view(problem.offsets, given.offsets)
    set_view(problem.order, given.order)
    set_view(problem.starts, given.starts)
    problem.head_width = given.head_width or given.width
    problem.ddof, problem.quantile.q, problem.quantile.method = given.statistic
    problem.plane_rows, problem.lanes = given.plane_rows, given.lanes
    problem.guarded, problem.in_place = given.guarded, given.in_place
    (problem.reducer, problem.term, problem.total,
     problem.has_positions, problem.starts_from_background, problem.counts) = given.arithmetic
    (cut.tasks, cut.index_tasks, cut.block, cut.planes, cut.planes_at_once, cut.chunks,
     cut.bucket_bits, cut.page_bits, cut.in_result, cut.every_slot, cut.far, cut.remote, cut.streams,
     cut.owners, cut.halves, cut.carries) = schedule
    return problem


def check(problem, schedule):
    return wrap(new Check(to_problem(problem, schedule)))


def gather(problem, schedule):
    return wrap(new Gather(to_problem(problem, schedule)))


def private_tables(problem, schedule):
    return wrap(new PrivateTables(to_problem(problem, schedule)))


def partition(problem, schedule):
    return wrap(new Partition(to_problem(problem, schedule)))


def sorted_scatter(problem, schedule, bint stages):
    return wrap(new SortedScatter(to_problem(problem, schedule), stages))


def bag_reduction(problem, schedule, bint stages):
    return wrap(new BagReduction(to_problem(problem, schedule), stages))


def bag_dots(problem, schedule, bint stages):
    return wrap(new BagDots(to_problem(problem, schedule), stages))


def segment_quantile(problem, schedule):
    return wrap(new SegmentQuantile(to_problem(problem, schedule)))


def segment_softmax(problem, schedule, bint log):
    return wrap(new SegmentSoftmax(to_problem(problem, schedule), log))


def edge_reduction(problem, schedule, bint stages):
    return wrap(new EdgeReduction(to_problem(problem, schedule), stages))


def edge_dots(problem, schedule, bint stages):
    return wrap(new EdgeDots(to_problem(problem, schedule), stages))
