"""Gathers, scatters and bags. Each function makes a kernel from the planner's `Problem`."""

from libc.stdint cimport uint64_t
from libcpp.vector cimport vector

from kernel cimport Kernel, i64, wrap


cdef extern from "index/problem.hpp":
    cdef enum class DType:
        pass

    cdef enum class Mode:
        pass

    cdef enum class Reducer:
        pass

    cdef struct Axis:
        i64 extent, stride

    cdef cppclass View:
        int place
        DType dtype
        vector[Axis] rows
        i64 step
        uint64_t constant

    cdef cppclass Problem:
        i64 planes, count, slots, width, repeats, bags
        vector[View] parts
        vector[i64] limits
        View source, result, winners, background, weights, offsets
        Mode mode
        Reducer reducer
        bint lanes, seeded, neutral, guarded, in_place


cdef extern from "index/gather.hpp":
    cdef cppclass Check(Kernel):
        Check(const Problem& problem) except +

    cdef cppclass Gather(Kernel):
        Gather(const Problem& problem) except +


cdef extern from "index/accumulate.hpp":
    cdef cppclass Accumulation(Kernel):
        Accumulation(const Problem& problem) except +


cdef extern from "index/tables.hpp":
    cdef cppclass Tables(Kernel):
        Tables(const Problem& problem) except +


cdef extern from "index/grouped.hpp":
    Kernel* new_sorted_scatter(const Problem& problem) except +
    Kernel* new_bag_reduction(const Problem& problem) except +


cdef View view(given) except *:
    cdef View made
    cdef int dtype
    made.place, dtype, rows, made.step, made.constant = given
    made.dtype = <DType> dtype
    made.rows.clear()
    for extent, stride in rows:
        made.rows.push_back(Axis(extent, stride))
    return made


cdef Problem problem(given) except *:
    cdef Problem made
    made.planes, made.count, made.slots, made.width = given.planes, given.positions, given.slots, given.width
    made.repeats, made.bags, made.limits = given.repeats, given.bags, given.limits
    for part in given.parts:
        made.parts.push_back(view(part))
    made.source, made.result, made.winners = view(given.source), view(given.result), view(given.winners)
    made.background, made.weights, made.offsets = view(given.background), view(given.weights), view(given.offsets)
    made.mode, made.reducer = <Mode> <int> given.mode, <Reducer> <int> given.reducer
    made.lanes, made.seeded, made.neutral = given.lanes, given.seeded, given.neutral
    made.guarded, made.in_place = given.guarded, given.in_place
    return made


def check(given):
    return wrap(new Check(problem(given)))


def gather(given):
    return wrap(new Gather(problem(given)))


def accumulation(given):
    return wrap(new Accumulation(problem(given)))


def tables(given):
    return wrap(new Tables(problem(given)))


def sorted_scatter(given):
    return wrap(new_sorted_scatter(problem(given)))


def bag_reduction(given):
    return wrap(new_bag_reduction(problem(given)))
