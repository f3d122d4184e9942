// The kernels that work on padded tiles. Taps are offsets within a tile.
#pragma once
#include "core/quantiles.hpp"
#include "window/steps.hpp"
#include "window/tiled/tiles.hpp"

namespace window {

// Any reducer with a state, over any footprint. The last step gives the outputs. `problem` has the arithmetic.
Kernel* make_runs(Tiling tiling, const Problem& problem, std::vector<Step> steps, i64 taps);

// A window that moves along one dim of the tile, losing some taps and gaining others.
struct Slide {
    int dim;
    std::vector<i64> taps, leaving, entering;  // the taps are in the window's own order
    i64 segments;  // if not 0, rows along the dim are cut into so many, and those are transposed into lanes
};

struct Statistic {
    Reducer reducer;
    i64 min_count;
    double ddof;
    std::vector<Quantile> quantiles;
    i64 layer_stride;  // from the results of one of those to the next's
    bool has_values, has_positions;
    bool is_signed;  // for a rank: whether it runs from -1 to 1
};

// A rank from 1 among `count` terms, as one from -1 to 1. That of a lone term is 0.
template <class V>
ALWAYS_INLINE V signed_rank(V rank, V count) {
    return (2 * rank - 1 - count) / larger(count - 1, V{} + 1);
}

// A reducer that counts its terms, over `window` neighbours along the dim.
// `others` cuts the second array of a pair into the same tiles.
Kernel* make_moving(Tiling tiling, Slide slide, i64 window, std::vector<Tiling> others, Statistic statistic);

// Quantiles. The first two take one q. This is for the median of a square of 3, 5 or 7 taps a side, whose rows lie next
// to each other.
Kernel* make_square_median(Tiling tiling, Slide slide, Statistic statistic);
// For a rectangle of bytes, whose rows lie next to each other.
Kernel* make_histograms(Tiling tiling, Slide slide, i64 height, Statistic statistic);
// For floats, and two or more adjacent taps along the dim alone.
Kernel* make_nested_merges(Tiling tiling, Slide slide, Statistic statistic);
// These two take any window.
Kernel* make_sorted_windows(Tiling tiling, Slide slide, Statistic statistic);
Kernel* make_ranked_tiles(Tiling tiling, Slide slide, Statistic statistic);

// A footprint with heights. Its taps are in the order that settles ties.
struct Relief {
    Reducer reducer;
    std::vector<i64> taps;
    std::string heights, init;  // in the working dtype: one for each tap, and one or none
    bool is_unsigned;           // the working dtype, int64, stands for uint64
    bool has_values, has_positions;
};

Kernel* make_raised_extremes(Tiling tiling, Relief relief);

// The rank of each window's last term, for windows along that dim alone.
Kernel* make_compared_ranks(Tiling tiling, Slide slide, Statistic statistic);
Kernel* make_rank_tree(Tiling tiling, Slide slide, Statistic statistic);

// `length` taps, a step apart.
struct Chain {
    i64 offset, length;
};

// What one array of weights does to a tile.
struct Filter {
    int operand, row_dim;
    DType dtype;
    std::vector<int> dims;  // those that it has taps along
    std::vector<Chain> chains;
    i64 chain_step;            // a row, or one vector
    std::vector<i64> weights;  // where each tap's is in the array
};

// How the weights of a depthwise filter differ along the untouched dims.
struct Channels {
    std::vector<i64> strides;  // for each dim but the last, in the numbering of `outer`
    std::vector<i64> outer;    // where each of those channels starts in the array
    i64 inner, inner_stride;   // the channels along the last dim
};

// The options of a `Correlate`. Weights that are `precise` or skip zeros have no channels.
struct Summing {
    bool saturates, precise, skips_zeros, stepwise;
    bool mends_means;  // a precise mean has no digits to spare, so it must be kept within its terms' range
};

Kernel* make_correlation(Tiling tiling, std::vector<Filter> filters, Channels channels, Summing summing);

// `seeds` cuts the other operand into the same tiles of outputs.
Kernel* make_window_dots(Tiling tiling, Tiling seeds, Filter filter, Channels channels);

}  // namespace window
