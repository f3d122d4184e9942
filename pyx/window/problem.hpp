// A window reduction as the planner hands it over: axes in memory order, with the untouched ones merged.
#pragma once
#include <string>
#include <vector>

#include "core/dtypes.hpp"
#include "window/axis.hpp"

namespace window {

constexpr int MOST_DIMS = 68;  // NumPy's 64, the halves of a complex number, and some added by the planner

// Strides count elements.
struct Dim {
    Axis axis, counted;
    i64 source_stride, result_stride, position_stride;
};

// In the order of REDUCERS in the planner.
enum class Reducer { sum, mean, prod, logsumexp, max, min };

struct Problem {
    std::vector<Dim> dims;
    Reducer reducer;
    bool skips_nan, has_values, has_positions;
    bool has_winners;  // positions, laid out as the source: a term counts only for the output at its position
    DType source, dtype;
    DType working;      // what the arithmetic is done in
    std::string init;   // one value of `dtype`, or nothing
    std::string empty;  // the result for a window with no term, likewise

    template <class T>
    T read(const std::string& bytes) const {
        return with_type(dtype, [&](auto value) {
            bytes.copy(reinterpret_cast<char*>(&value), sizeof value);
            return convert<T>(value);
        });
    }

    double bytes_moved() const {
        double inputs = 1, outputs = 1;
        for (const Dim& dim : dims) inputs *= dim.axis.size, outputs *= dim.axis.outputs;
        return inputs * (size_of(source) + has_winners * sizeof(i64)) +
               outputs * (has_values * size_of(dtype) + has_positions * sizeof(i64));
    }
};

// The arrays of one call.
struct Arrays {
    const i64* winners = nullptr;
    const char* source;
    char* values = nullptr;
    i64* positions = nullptr;
    i64 slack = 0;  // elements that may be read, to no effect, on either side of the source

    Arrays(const Problem& problem, char* const* arrays) {
        if (problem.has_winners) winners = reinterpret_cast<const i64*>(*arrays++);
        source = *arrays++;
        if (problem.has_values) values = *arrays++;
        if (problem.has_positions) positions = reinterpret_cast<i64*>(*arrays);
    }
};

// How the separable kernel reduces one dim. In the order of METHODS in the planner.
enum class Method { none, fold, scan, shifts, lanes };

struct Stage {
    Method method;
    i64 tile;        // outputs per tile
    i64 piece;       // inputs at a time: a tile that needs more combines several partial results
    i64 interleave;  // if above 1, this many rows are transposed into vector lanes
    i64 segments;    // if above 1, each row is cut into this many, to make up those rows
};

}  // namespace window
