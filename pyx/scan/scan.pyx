# distutils: sources = pyx/core/converter.cpp
"""Scans, recurrences and exponential means. A kernel is some loops, and a way through the arrays. See scan.hpp."""

from libcpp cimport bool
from libcpp.vector cimport vector

from kernel cimport DType, Kernel, Reducer, fields, i64, wrap


cdef extern from "scan/scan.hpp":
    cpdef enum:
        VECTOR_BYTES

cdef extern from "scan/scan.hpp" namespace "scan":
    cpdef enum:
        BLOCK_UNIT, MOST_INPUTS

    cpdef enum class Decay:
        constant, entering, leaving, slopes

    cdef struct Array:
        int place
        DType dtype
        i64 step, line
        vector[i64] outer
        bool is_staged, is_remainder

    cdef struct Walk:
        vector[Array] arrays
        i64 steps, lines
        vector[i64] outer
        bool reverse, along
        i64 width, piece, depth

    cdef struct Schedule:
        i64 block, tiles_per_task, blocks_per_round

    cdef struct Grouping:
        Array labels
        i64 rows_per_task, shortest_run, widest_span, table_bytes

    cdef cppclass Loops:
        DType stored
        i64 lanes, state_bytes

    Loops* reducer_loops(Reducer reducer, DType working, DType stored, bool finds_positions, double ddof) except +
    Loops* recurrence_loops(Decay kind, DType stored, double decay) except +
    Loops* exponential_loops(DType stored, double alpha, bool adjust) except +
    Loops* min_count_loops(double min_count) except +
    Kernel* make_scan(Loops* loops, const Walk& walk, const Schedule& schedule) except +
    Kernel* make_grouped_scan(Loops* loops, const Walk& walk, const Grouping& grouping) except +


cdef class Arithmetic:
    """Holds some loops until a kernel takes them over."""

    cdef Loops* loops
    cdef readonly DType stored
    cdef readonly i64 lanes, state_bytes

    def __dealloc__(self):
        del self.loops

    cdef Loops* release(self) except NULL:
        cdef Loops* loops = self.loops
        if not loops:
            raise ValueError("these loops belong to a kernel already")
        self.loops = NULL
        return loops

    def kernel(self, walk, schedule):
        cdef Walk own_walk = fields(walk)
        cdef Schedule own_schedule = fields(schedule)
        return wrap(make_scan(self.release(), own_walk, own_schedule))

    def grouped_kernel(self, walk, grouping):
        cdef Walk own_walk = fields(walk)
        cdef Grouping own_grouping = fields(grouping)
        return wrap(make_grouped_scan(self.release(), own_walk, own_grouping))


cdef Arithmetic held(Loops* loops):
    cdef Arithmetic holder = Arithmetic()
    holder.loops, holder.stored = loops, loops.stored
    holder.lanes, holder.state_bytes = loops.lanes, loops.state_bytes
    return holder


def of_reducer(reducer, working, stored, finds_positions, ddof):
    return held(reducer_loops(reducer, working, stored, finds_positions, ddof))


def of_recurrence(kind, stored, decay):
    return held(recurrence_loops(kind, stored, decay))


def of_exponential_mean(stored, alpha, adjust):
    return held(exponential_loops(stored, alpha, adjust))


def of_min_count(min_count):
    return held(min_count_loops(min_count))
