// The reduction of ranges, as the planner describes it.
//
// Each array is some lines along the axis. A place is a term's number in its line, once any order has been applied, and
// a row is where that term lies.
#pragma once
#include <vector>

#include "core/quantiles.hpp"
#include "ranges/places.hpp"

struct Lines {
    Flat along;
    std::vector<i64> strides;  // for each of the problem's `sizes`
    i64 origin;                // of the first line, for a result that shares its array with others
    bool is_staged;            // it is copied to or from dense lines, a few at a time
};

// A tile of ranges is at least `least` long. It grows with the ranges' lengths, so that few terms are read for two
// tiles, but only up to `most`. Whole blocks of terms that all its ranges have are left out if they make `least_gap`.
struct Tiling {
    i64 least, most, growth, block, least_gap;
};

struct Problem {
    i64 length, ranges;      // the terms of a line, and its ranges
    std::vector<i64> sizes;  // of the other axes, innermost first
    Flat starts, ends, order;
    bool is_transposed;          // the given ranges are those of the `length` terms, over the results
    std::vector<Lines> terms;    // for each array that is reduced, and any weights
    std::vector<Lines> results;  // the values, for each quantile; then any positions
    bool has_values, has_positions, is_weighted;

    Reducer reducer;
    DType lane;  // float64, int64 or uint64
    i64 min_count;
    bool counts_apart;  // the terms that are not NaN must be counted, and the reducer does not do that
    u64 missing;        // the bits of the result, as a `lane`, for too few terms
    double ddof;
    std::vector<Quantile> quantiles;

    Tiling tiling;
    i64 lines_at_once, tasks;
};
