// A window reduction as the planner hands it over: axes in memory order, with the untouched ones merged.
#pragma once
#include <string>
#include <vector>

#include "core/converter.hpp"
#include "core/reducers.hpp"
#include "window/axis.hpp"

namespace window {

constexpr int MOST_DIMS = 68;  // NumPy's 64, the halves of a complex number, and some added by the planner

// Strides count elements.
struct Dim {
    Axis axis, counted;
    i64 source_stride, result_stride, position_stride;
};

struct Problem {
    std::vector<Dim> dims;
    Reducer reducer;
    bool has_values, has_positions;
    bool has_winners;  // positions, laid out as the source: a term counts only for the output at its position
    DType source, dtype;
    DType working;      // what the arithmetic is done in
    std::string init;   // one value of `dtype`, or nothing
    std::string empty;  // the result for a window with no term, likewise
    double ddof;
    i64 min_count;    // only for a statistic of moments, which counts its own terms
    bool has_second;  // the reducer takes two arrays, which have the same strides and size of item
    DType second;
    i64 tasks;  // as many as the work deserves, which may be more than it can be cut into

    template <class T>
    T read(const std::string& bytes) const {
        T value;
        read_as(dtype, bytes.data(), 1, &value, 1);
        return value;
    }
};

// The arrays of one call.
struct Arrays {
    const i64* winners = nullptr;
    const char* source;
    i64 second = 0;  // the bytes from there to the second array
    char* values = nullptr;
    i64* positions = nullptr;
    i64 slack = 0;  // elements that may be read, to no effect, on either side of the source

    Arrays(const Problem& problem, char* const* arrays) {
        if (problem.has_winners) winners = reinterpret_cast<const i64*>(*arrays++);
        source = *arrays++;
        if (problem.has_second) second = std::uintptr_t(*arrays++) - std::uintptr_t(source);
        if (problem.has_values) values = *arrays++;
        if (problem.has_positions) positions = reinterpret_cast<i64*>(*arrays);
    }
};

// How the one-pass kernels go through their outputs.
struct Walking {
    i64 channels;     // the last dim's elements are pixels of this many values
    i64 row_tiles;    // into which each row of outputs is cut
    i64 block_lines;  // that a vector walks down before the next vector starts
    bool streams;     // the results are written past the caches
};

// How the separable kernel reduces one dim.
enum class Method { none, fold, scan, shifts, lane_doubling, lanes };

constexpr int MOST_DOUBLED_TAPS = 10, MOST_INTERLEAVED_VECTORS = 4;

// Outputs that are cut into tiles of one length.
struct Stretch {
    i64 begin, end, tile;
    i64 segments;  // if above 1, each row of a tile is cut into this many, to make up the rows that are interleaved
};

// A step towards a window of neighbouring taps. It combines shifted copies of the step before, and of the row itself.
struct Doubling {
    i64 window;
    std::vector<i64> of_last, of_row;  // the shifts, in taps
};

struct Stage {
    Method method;
    std::vector<Stretch> stretches;
    i64 piece;                        // inputs at a time: a tile that needs more combines several partial results
    i64 interleave;                   // if above 1, this many rows are transposed into vector lanes
    i64 most_streams;                 // rows that one sweep may read
    std::vector<Doubling> doublings;  // for `shifts`
};

}  // namespace window
