// The work of this family's kernels, as the planner describes it.
#pragma once
#include "axes/axes.hpp"
#include "core/quantiles.hpp"

// The shapes of the compiled loops, which the planner reads.
constexpr i64 MOST_RESULTS = 2048;  // in a tile, whose running states stay in the first-level cache
constexpr i64 CONVERTED = 4096;     // values at a time
constexpr i64 MOST_SEARCHED =
    127;  // lines of a panel in which a winner is sought across them, since a byte counts them
constexpr bool WIDENS_INTEGERS = VECTOR_BYTES > 16;  // whether sums read uint8 and int32 where they lie

// Which terms go to which result.
struct Walk {
    std::vector<Axis> kept, reduced;  // innermost first: at least two, and at least one
    Offsets start;                    // of the first result, and of its terms
    Offsets first_term;               // from there, with its position for `result`
};

// How results and terms are cut up.
struct Schedule {
    i64 width, height;   // of a tile of results, along the two innermost kept axes
    i64 fold;            // narrow lines that lie end to end are read this many at a time, as one
    i64 joined;          // short lines of one result that are converted end to end, and read as one
    i64 run;             // terms of the innermost reduced axis in one panel
    i64 most_values;     // in a panel whose lines are each a result's
    i64 most_panels;     // in a running state. Converted terms come to at most 2**15, which int32 holds of 16-bit ones
    i64 share;           // terms in one task
    i64 tiles_per_task;  // where one share has all the terms
};

// A term takes these types in turn, on its way from the operand to the result.
struct Types {
    DType source;
    DType term;     // as the inner loops read it
    DType running;  // narrow and fast
    DType total;    // wide enough for any number of terms
    DType result;
};

struct Finishing {
    i64 terms;  // that a mean divides by
    double ddof;
    i64 min_count;      // for a reducer whose state has a count
    bool gives_slopes;  // two results in the place of the values: the factors and the centres of slopes.cpp
};

// The function of each term that is reduced.
enum class Lift { none, square, is_nan };

struct Reduction {
    Reducer reducer;
    Lift lift;
    Types types;
    Walk walk;
    Schedule schedule;
    Finishing finishing;
    bool along_lines;  // whether the inner loops run along the innermost reduced axis
    bool gathers;      // whether a panel is first copied together, with a lane for each result of the tile
    bool converts;     // whether terms are copied, to be contiguous and of their type
    bool subtracts;    // whether they are integers, which are converted as their distances from each result's first
    bool has_values, has_positions;
    int operands;
};

Kernel* make_reduction(const Reduction& reduction);

// The gradient of a reduction. Operands: the terms, and a cotangent that is dense in their order.
struct Slopes {
    Reduction reduction;
    bool measures;           // whether it takes that reduction to find the factors, which are otherwise 1
    std::vector<Axis> axes;  // innermost first: at least two, the first contiguous, with the cotangent as the second
    i64 results, tasks;
};

Kernel* make_slopes(const Slopes& slopes);

// The results of each quantile are an array of their own, and the terms are walked in row-major order if their
// positions are wanted. If it gives slopes, the results are a cotangent. Each is added to the terms that its quantile
// reads, in a gradient that has the second strides.
struct Ranking {
    std::vector<Quantile> quantiles;
    i64 quantile_stride;  // in the result
    bool skips_nan;
    DType source, term, result;
    Walk walk;
    bool along_lines;  // whether terms are read a result at a time, and not a row of neighbouring results
    bool sorts;        // a vector's worth of results at once, by a network
    i64 group;         // results whose terms are copied together: a vector's worth at most
    i64 tasks;
    bool has_values, has_positions, gives_slopes;
};

Kernel* make_ranking(const Ranking& ranking);

// The windows that end at each term of some series.
struct Trails {
    Reducer reducer;
    DType source, result;
    i64 window, min_count;
    Axis along;
    std::vector<Axis> others;  // innermost first: at least one
    bool in_lanes;             // whether the first of those is contiguous, and is taken a vector at a time
    i64 stretch;               // of a series in one piece of work: a multiple of the window
    i64 tasks;
};

Kernel* make_ages(const Trails& trails);
Kernel* make_long_sums(const Trails& trails);

// A copy of values of `item` bytes to a dense result. There are at least two `axes`, innermost first.
struct Copying {
    i64 item;
    std::vector<Axis> axes;
    i64 tasks;
};

Kernel* make_copy(const Copying& copying);
Kernel* make_transpose(const Copying& copying);
