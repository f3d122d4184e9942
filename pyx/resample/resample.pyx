# distutils: sources = pyx/core/converter.cpp
"""Resampling and distances, from the planners' records. kernels.hpp describes their fields."""

from libc.stdint cimport uint64_t
from libcpp cimport bool
from libcpp.vector cimport vector

from kernel cimport DType, Kernel, fields, i64, wrap


cdef extern from "resample/kernels.hpp":
    cpdef enum:
        VECTOR_BYTES

cdef extern from "resample/kernels.hpp" namespace "resample":
    cpdef enum class Extension:
        constant, edge, reflect, symmetric, wrap

    cpdef enum class Beyond:
        extend, drop, cycle, fold

    cdef struct Walk:
        vector[i64] sizes, strides

    cdef struct Spline:
        i64 taps
        Extension extension
        Beyond beyond
        bool has_tails, rounds_away
        uint64_t pad, missing

    cdef struct Basis:
        vector[double] polynomials
        double total

    cdef struct SampledAxis:
        i64 size, stride, coordinate
        Basis basis, slope

    cdef struct Points:
        DType dtype
        bool is_matrix, in_double
        Walk grid
        i64 coordinate_stride, column_stride

    cdef struct Values:
        DType dtype
        Walk points, planes
        i64 channel_stride

    cdef struct Sampling:
        DType working, table_dtype
        Spline spline
        vector[SampledAxis] axes
        Walk planes
        i64 channels, chunk, end
        bool has_runs, weighs_corners, moves
        Points points
        Values values
        i64 block, spans, plane_groups

    cdef struct Stretch:
        i64 size, outputs
        double lead, scale, divisor, shift

    cdef struct ResizedAxis:
        Stretch stretch
        i64 source_stride, result_stride

    cdef struct Resizing:
        DType working, source, dtype
        Spline spline
        Basis basis
        bool transposed
        Walk source_planes, result_planes
        vector[ResizedAxis] outer
        ResizedAxis row
        bool resizes_row
        i64 channels, slab, strip
        bool keeps_tables
        i64 tasks

    cdef struct LineSide:
        DType dtype
        Walk lines
        i64 step
        bool by_rows

    cdef struct Lines:
        DType working
        LineSide source, result
        i64 length, width, tasks

    cdef struct Prefilter:
        Lines lines
        double end_scale_before, end_term, end_scale_after, near_end, far_end
        i64 horizon

    cdef struct DistancePass:
        Lines lines
        double spacing
        bool is_first, is_last
        double unit

    Kernel* make_sample(const Sampling& plan) except +
    Kernel* make_slopes(const Sampling& plan, DType dtype) except +
    Kernel* make_deposit(const Sampling& plan, DType dtype, i64 size) except +
    Kernel* make_resize(const Resizing& plan) except +
    Kernel* make_prefilter(const Prefilter& plan) except +
    Kernel* make_distance_pass(const DistancePass& plan) except +


def sample(plan):
    return wrap(make_sample(fields(plan)))


def slopes(plan, dtype):
    return wrap(make_slopes(fields(plan), dtype))


def deposit(plan, dtype, size):
    return wrap(make_deposit(fields(plan), dtype, size))


def resize(plan):
    return wrap(make_resize(fields(plan)))


def prefilter(plan):
    return wrap(make_prefilter(fields(plan)))


def distance_pass(plan):
    return wrap(make_distance_pass(fields(plan)))
