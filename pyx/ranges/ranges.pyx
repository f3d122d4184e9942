# distutils: sources = pyx/core/converter.cpp
"""Ranges: finding them from times and labels, and reducing them. Each function makes a kernel from a planner's record."""

from libc.stdint cimport uint64_t
from libcpp cimport bool
from libcpp.vector cimport vector

from kernel cimport DType, Interpolation, Kernel, Reducer, fields, i64, wrap


cdef extern from "ranges/kernels.hpp":
    cdef struct Flat:
        int place
        DType dtype
        i64 stride

    cdef struct Ordering:
        Flat labels
        i64 length, tasks
        DType place
        int digit_bits

    Kernel* make_group_order(Ordering) except +

    cdef struct Trail:
        Flat times, firsts
        i64 length, tasks
        DType place
        uint64_t whole_reach
        double reach
        bool is_strict, has_nat

    Kernel* make_trailing(Trail) except +

    cdef struct Lines:
        Flat along
        vector[i64] strides
        i64 origin
        bool is_staged

    cdef struct Tiling:
        i64 least, most, growth, block, least_gap

    cdef struct Quantile:
        double q
        Interpolation method

    cdef struct Problem:
        i64 length, ranges, min_count, lines_at_once, tasks
        vector[i64] sizes
        Flat starts, ends, order
        vector[Lines] terms, results
        bool is_transposed, has_values, has_positions, is_weighted, counts_apart
        Reducer reducer
        DType lane
        uint64_t missing
        double ddof
        vector[Quantile] quantiles
        Tiling tiling

    Kernel* make_range_folds(Problem) except +
    Kernel* make_ranked_ranges(Problem) except +


def group_order(ordering):
    return wrap(make_group_order(fields(ordering)))


def trailing(trail):
    return wrap(make_trailing(fields(trail)))


def folds(problem):
    return wrap(make_range_folds(fields(problem)))


def ranked(problem):
    return wrap(make_ranked_ranges(fields(problem)))
