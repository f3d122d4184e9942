# The kernels that work on padded tiles.

cdef extern from "window/tiled/tiles.hpp" namespace "window":
    cpdef enum class Padding:
        none, constant, edge, reflect, symmetric, wrap

    cdef struct Segment:
        i64 start, count

    cdef cppclass TileDim:
        i64 size, outputs, stride, low, base_dilation, source_stride, result_stride, position_stride, order_stride, tile
        vector[Segment] segments

    cdef cppclass Tiling:
        vector[TileDim] dims
        bool has_pixels, prefetches
        i64 row_pitch
        Padding padding
        string constant
        DType source, working, dtype
        i64 tasks

cdef extern from "core/quantiles.hpp":
    cdef struct Quantile:
        double q
        Interpolation method

cdef extern from "window/tiled/kernels.hpp" namespace "window":
    cdef struct Shifted:
        i64 buffer, shift

    cdef cppclass Step:
        i64 buffer, length
        vector[Shifted] terms

    cdef cppclass Slide:
        int dim
        vector[i64] taps, leaving, entering
        i64 segments

    cdef struct Statistic:
        Reducer reducer
        i64 min_count
        double ddof
        Quantile quantile
        bool has_values, has_positions

    cdef struct Chain:
        i64 offset, length

    cdef cppclass Filter:
        int operand, row_dim
        DType dtype
        vector[int] dims
        vector[Chain] chains
        vector[i64] weights

    cdef cppclass Channels:
        vector[i64] strides, outer
        i64 inner, inner_stride

    Kernel* make_runs(Tiling, const Problem&, vector[Step], i64 taps) except +
    Kernel* make_moving(Tiling, Slide, i64 window, Statistic) except +
    Kernel* make_square_median(Tiling, Slide, Statistic) except +
    Kernel* make_histograms(Tiling, Slide, i64 height, Statistic) except +
    Kernel* make_sorted_windows(Tiling, Slide, Statistic) except +
    Kernel* make_ranked_tiles(Tiling, Slide, Statistic) except +
    Kernel* make_correlation(Tiling, vector[Filter], Channels, bool saturates) except +
    Kernel* make_window_dots(Tiling, Tiling seeds, Filter, Channels) except +


cdef Tiling to_tiling(given) except *:
    cdef Tiling tiling
    cdef TileDim dim
    (dims, tiling.has_pixels, tiling.row_pitch, tiling.prefetches, tiling.padding, tiling.constant, tiling.source,
     tiling.working, tiling.dtype, tiling.tasks) = given
    for each in dims:
        (dim.size, dim.outputs, dim.stride, dim.low, dim.base_dilation, dim.source_stride, dim.result_stride,
         dim.position_stride, dim.order_stride, dim.tile, segments) = each
        dim.segments.clear()
        for start, count in segments:
            dim.segments.push_back(Segment(start, count))
        tiling.dims.push_back(dim)
    return tiling


cdef Slide to_slide(given) except *:
    cdef Slide slide
    slide.dim, slide.taps, slide.leaving, slide.entering, slide.segments = given
    return slide


cdef Statistic to_statistic(given) except *:
    cdef Statistic own
    own.reducer, own.min_count, own.ddof, own.quantile.q, own.quantile.method, own.has_values, own.has_positions = given
    return own


cdef Filter to_filter(given) except *:
    cdef Filter own
    own.operand, own.row_dim, own.dtype, own.dims, chains, own.weights = given
    for offset, length in chains:
        own.chains.push_back(Chain(offset, length))
    return own


cdef Channels to_channels(given) except *:
    cdef Channels channels
    channels.strides, channels.outer, channels.inner, channels.inner_stride = given
    return channels


def runs(tiling, arithmetic, steps, taps):
    cdef vector[Step] planned
    cdef Step step
    for each in steps:
        step.buffer, step.length, terms = each
        step.terms.clear()
        for buffer, shift in terms:
            step.terms.push_back(Shifted(buffer, shift))
        planned.push_back(step)
    return wrap(make_runs(to_tiling(tiling), to_problem((), arithmetic, 1), planned, taps))


def moving(tiling, slide, window, statistic):
    return wrap(make_moving(to_tiling(tiling), to_slide(slide), window, to_statistic(statistic)))


def square_median(tiling, slide, statistic):
    return wrap(make_square_median(to_tiling(tiling), to_slide(slide), to_statistic(statistic)))


def histograms(tiling, slide, height, statistic):
    return wrap(make_histograms(to_tiling(tiling), to_slide(slide), height, to_statistic(statistic)))


def sorted_windows(tiling, slide, statistic):
    return wrap(make_sorted_windows(to_tiling(tiling), to_slide(slide), to_statistic(statistic)))


def ranked_tiles(tiling, slide, statistic):
    return wrap(make_ranked_tiles(to_tiling(tiling), to_slide(slide), to_statistic(statistic)))


def correlation(tiling, filters, channels, bool saturates):
    cdef vector[Filter] planned
    for each in filters:
        planned.push_back(to_filter(each))
    return wrap(make_correlation(to_tiling(tiling), planned, to_channels(channels), saturates))


def window_dots(tiling, seeds, only, channels):
    return wrap(make_window_dots(to_tiling(tiling), to_tiling(seeds), to_filter(only), to_channels(channels)))
