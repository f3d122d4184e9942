// A scan, as the planner describes it. The planner's records have the same fields.
#pragma once
#include <memory>
#include <vector>

#include "core/converter.hpp"
#include "core/range.hpp"

namespace scan {

// The arrays of a scan are always listed in this order: its inputs, its values, and its positions.
constexpr int MOST_INPUTS = 4, VALUES = MOST_INPUTS, POSITIONS = VALUES + 1, ARRAYS = POSITIONS + 1;

// Strides count elements.
struct Array {
    int place;  // among the kernel's arrays, or -1 if there is none
    DType dtype;
    i64 step, line;          // the strides along a series, and from one series to the next
    std::vector<i64> outer;  // along the other axes
    bool is_staged;          // whether it goes through a buffer, to be contiguous and of the loops' type
    bool is_remainder;       // whether it stands for what float64 rounds off its 64-bit integers
};

// Where the series lie, and how the loops go through them.
struct Walk {
    std::vector<Array> arrays;
    i64 steps, lines;
    std::vector<i64> outer;  // innermost first
    bool reverse;
    bool along;  // whether a vector holds consecutive steps of one series, or one step of several
    i64 width;   // series in a tile
    i64 piece;   // steps of a tile that are staged at a time
    i64 depth;   // steps for which the states of neighbouring series stay in registers
};

struct Schedule {
    i64 block;             // steps in a task. A longer series is cut, at a multiple of BLOCK_UNIT
    i64 tiles_per_task;    // where one block has all the steps
    i64 blocks_per_round;  // for each thread, whose cache holds them between the two passes
};

struct Grouping {
    Array labels;
    i64 rows_per_task;
    i64 shortest_run;  // of sorted labels, on average, that is worth scanning as a series of its own
    i64 widest_span;   // of labels that index a table as they are
    i64 table_bytes;   // that a tile's width is cut down to
};

constexpr i64 BLOCK_UNIT = 1024;

// Some steps of some series, as rows of contiguous values. Along lines a row is a series, and across them a step.
struct Panel {
    char* start[ARRAYS];
    i64 pitch[ARRAYS];  // in elements
    i64 rows, columns, depth;
    i64 position;  // of the step that comes first in memory
    i64 ahead;     // the steps from these to the inputs that are worth fetching meanwhile
    bool reverse;
    bool is_fresh;                // whether the series start here, so that their states hold nothing yet
    const std::uint32_t* groups;  // for each step, which state it belongs to; or null
};

// A scan writes results. A total only sums up its steps, for `follow`.
enum class Pass { scan, total };

// The compiled arithmetic of one scan. A state is a few vectors, which hold one series in every lane if it is walked
// along, and otherwise a series in each.
struct Loops {
    DType stored;  // the type of the inputs and the values in a panel
    i64 lanes, state_bytes;

    virtual ~Loops() = default;
    virtual void along(Pass pass, const Panel& panel, char* states) const = 0;
    virtual void across(Pass pass, const Panel& panel, char* states) const = 0;

    // Along one line whose steps belong to several groups. Their states are single values.
    virtual void among_groups(const Panel& panel, char* table) const = 0;

    // The states before any step: vectors, or else single values.
    virtual void clear(char* states, i64 count, bool are_vectors) const = 0;

    // The states after the steps that `totals` sums up. Where a total is not exact enough, they are `scanned`; if that
    // is needed and null, it returns false.
    virtual bool follow(const char* before, const char* totals, const char* scanned, char* after, i64 count) const = 0;
};

// Where a recurrence finds its decay: it is one number, or that of the step itself, or that of the step before.
// For `slopes` it is the step's own, and a result is the previous sum times a third input.
enum class Decay { constant, entering, leaving, slopes };

// The caller owns the loops. They take values as float32 if `stored` is that and they can, and else as they compute.
Loops* reducer_loops(Reducer reducer, DType working, DType stored, bool finds_positions, double ddof);
Loops* recurrence_loops(Decay kind, DType stored, double decay);
Loops* exponential_loops(DType stored, double alpha, bool adjust);
Loops* min_count_loops(double min_count);

// These take the loops over.
Kernel* make_scan(Loops* loops, const Walk& walk, const Schedule& schedule);
Kernel* make_grouped_scan(Loops* loops, const Walk& walk, const Grouping& grouping);

}  // namespace scan
