cdef extern from "window/permuted/permuted.hpp" namespace "window":
    cpdef enum:
        HAS_PERMUTES

    cdef struct Grouping:
        i64 channels, cycle, group, first_regular, end_regular
        vector[i64] tile
        bool prefetches

    Splittable* make_permuted(const Problem& problem, const Grouping& grouping) except +


def permuted(problem, grouping):
    return wrap(make_permuted(fields(problem), fields(grouping)))
