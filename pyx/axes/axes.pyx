# distutils: sources = pyx/core/converter.cpp
"""Reductions over whole axes, and copies. See plans.hpp."""

from libcpp cimport bool
from libcpp.vector cimport vector

from kernel cimport DType, Interpolation, Kernel, Reducer, fields, i64, wrap


cdef extern from "axes/plans.hpp":
    cpdef enum:
        VECTOR_BYTES, MOST_RESULTS, CONVERTED, MOST_SEARCHED, WIDENS_INTEGERS

    cdef struct Axis:
        i64 size, stride, result_stride, second_stride

    cdef struct Offsets:
        i64 source, result, second

    cdef struct Walk:
        vector[Axis] kept, reduced
        Offsets start, first_term

    cdef struct Schedule:
        i64 width, height, fold, joined, run, most_values, most_panels, share, tiles_per_task

    cdef struct Types:
        DType source, term, running, total, result

    cdef struct Finishing:
        i64 terms
        double ddof
        i64 min_count
        bool gives_slopes

    cpdef enum class Lift:
        none, square, is_nan

    cdef struct Reduction:
        Reducer reducer
        Lift lift
        Types types
        Walk walk
        Schedule schedule
        Finishing finishing
        bool along_lines, gathers, converts, subtracts, has_values, has_positions
        int operands

    cdef struct Slopes:
        Reduction reduction
        bool measures
        vector[Axis] axes
        i64 results, tasks

    cdef struct Quantile:
        double q
        Interpolation method

    cdef struct Ranking:
        vector[Quantile] quantiles
        i64 quantile_stride
        bool skips_nan
        DType source, term, result
        Walk walk
        bool along_lines, sorts
        i64 group, tasks
        bool has_values, has_positions, gives_slopes

    cdef struct Trails:
        Reducer reducer
        DType source, result
        i64 window, min_count
        Axis along
        vector[Axis] others
        bool in_lanes
        i64 stretch, tasks

    cdef struct Copying:
        i64 item
        vector[Axis] axes
        i64 tasks

    Kernel* make_reduction(const Reduction&) except +
    Kernel* make_slopes(const Slopes&) except +
    Kernel* make_ranking(const Ranking&) except +
    Kernel* make_ages(const Trails&) except +
    Kernel* make_long_sums(const Trails&) except +
    Kernel* make_copy(const Copying&) except +
    Kernel* make_transpose(const Copying&) except +


def reduction(plan):
    return wrap(make_reduction(fields(plan)))


def slopes(plan):
    return wrap(make_slopes(fields(plan)))


def ranking(plan):
    return wrap(make_ranking(fields(plan)))


def ages(plan):
    return wrap(make_ages(fields(plan)))


def long_sums(plan):
    return wrap(make_long_sums(fields(plan)))


def copy(plan):
    return wrap(make_copy(fields(plan)))


def transpose(plan):
    return wrap(make_transpose(fields(plan)))
