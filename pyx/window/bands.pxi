# The kernel on bands of lines.

cdef extern from "window/bands/bands.hpp" namespace "window":
    cpdef enum class Fold:
        max, min, sum, mean, weighted, median

    cpdef enum class Sharing:
        none, three_taps, fours, eights, running

    cdef struct Extent:
        i64 size, outputs, window, low, source_stride, result_stride
        Sharing sharing
        i64 together, cuts

    cdef struct Batch:
        i64 size, source_stride, result_stride

    cdef struct Factors:
        int operand
        DType dtype
        vector[i64] offsets

    cdef struct Divisor:
        i64 terms, multiplier, shift

    cdef struct Banding:
        vector[Batch] batches
        Extent planes, lines, columns
        i64 pixel, pitch
        vector[Step] steps
        Fold fold
        vector[Factors] weights
        Divisor divisor
        Padding padding
        string constant
        DType source, working, finished, dtype
        bool prefetches
        i64 operands, tasks

    Kernel* make_bands(Banding) except +
    cpdef bool weighs_in_registers(DType lines, i64 taps)


def bands(banding):
    return wrap(make_bands(fields(banding)))
