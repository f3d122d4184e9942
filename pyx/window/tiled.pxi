# The kernels that work on padded tiles.

cdef extern from "window/tiled/tiles.hpp" namespace "window":
    cpdef enum class Padding:
        none, constant, edge, reflect, symmetric, wrap

    cdef struct Segment:
        i64 start, entries

    cdef struct TileDim:
        i64 size, outputs, stride, low, base_dilation, source_stride, result_stride, position_stride, order_stride
        i64 tile, strands
        vector[Segment] segments

    cdef struct Tiling:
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

    cdef struct Step:
        i64 buffer, length
        vector[Shifted] terms

    cdef struct Slide:
        int dim
        vector[i64] taps, leaving, entering
        i64 segments

    cdef struct Statistic:
        Reducer reducer
        i64 min_count
        double ddof
        vector[Quantile] quantiles
        i64 layer_stride
        bool has_values, has_positions, is_signed

    cdef struct Relief:
        Reducer reducer
        vector[i64] taps
        string heights, init
        bool is_unsigned, has_values, has_positions

    cdef struct Chain:
        i64 offset, length

    cdef struct Filter:
        int operand, row_dim
        DType dtype
        vector[int] dims
        vector[Chain] chains
        i64 chain_step
        vector[i64] weights

    cdef struct Channels:
        vector[i64] strides, outer
        i64 inner, inner_stride

    cdef struct Summing:
        bool saturates, precise, skips_zeros, stepwise, mends_means

    Kernel* make_raised_extremes(Tiling, Relief) except +
    Kernel* make_runs(Tiling, const Problem&, vector[Step], i64 taps) except +
    Kernel* make_moving(Tiling, Slide, i64 window, vector[Tiling] others, Statistic) except +
    Kernel* make_square_median(Tiling, Slide, Statistic) except +
    Kernel* make_histograms(Tiling, Slide, i64 height, Statistic) except +
    Kernel* make_nested_merges(Tiling, Slide, Statistic) except +
    Kernel* make_sorted_windows(Tiling, Slide, Statistic) except +
    Kernel* make_ranked_tiles(Tiling, Slide, Statistic) except +
    Kernel* make_correlation(Tiling, vector[Filter], Channels, Summing) except +
    Kernel* make_compared_ranks(Tiling, Slide, Statistic) except +
    Kernel* make_rank_tree(Tiling, Slide, Statistic) except +
    Kernel* make_window_dots(Tiling, Tiling seeds, Filter, Channels) except +


def runs(tiling, problem, steps, taps):
    return wrap(make_runs(fields(tiling), fields(problem), fields(steps), taps))


def raised_extremes(tiling, relief):
    return wrap(make_raised_extremes(fields(tiling), fields(relief)))


def moving(tiling, slide, window, others, statistic):
    return wrap(make_moving(fields(tiling), fields(slide), window, fields(others), fields(statistic)))


def square_median(tiling, slide, statistic):
    return wrap(make_square_median(fields(tiling), fields(slide), fields(statistic)))


def histograms(tiling, slide, height, statistic):
    return wrap(make_histograms(fields(tiling), fields(slide), height, fields(statistic)))


def nested_merges(tiling, slide, statistic):
    return wrap(make_nested_merges(fields(tiling), fields(slide), fields(statistic)))


def sorted_windows(tiling, slide, statistic):
    return wrap(make_sorted_windows(fields(tiling), fields(slide), fields(statistic)))


def ranked_tiles(tiling, slide, statistic):
    return wrap(make_ranked_tiles(fields(tiling), fields(slide), fields(statistic)))


def correlation(tiling, filters, channels, summing):
    return wrap(make_correlation(fields(tiling), fields(filters), fields(channels), fields(summing)))


def compared_ranks(tiling, slide, statistic):
    return wrap(make_compared_ranks(fields(tiling), fields(slide), fields(statistic)))


def rank_tree(tiling, slide, statistic):
    return wrap(make_rank_tree(fields(tiling), fields(slide), fields(statistic)))


def window_dots(tiling, seeds, filter, channels):
    return wrap(make_window_dots(fields(tiling), fields(seeds), fields(filter), fields(channels)))
