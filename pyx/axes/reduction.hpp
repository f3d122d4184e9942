// A reduction over whole axes, as the planner describes it.
#pragma once
#include <vector>

#include "core/dtypes.hpp"

// Strides count elements.
struct Axis {
    i64 size, stride, result_stride;
};

struct Offsets {
    i64 source = 0, result = 0;
};

// Where element `place` of the axes from `first_axis` on lies.
inline Offsets locate(const std::vector<Axis>& axes, size_t first_axis, i64 place) {
    Offsets offsets;
    for (size_t a = first_axis; place; place /= axes[a++].size) {
        offsets.source += place % axes[a].size * axes[a].stride;
        offsets.result += place % axes[a].size * axes[a].result_stride;
    }
    return offsets;
}

inline i64 size_from(const std::vector<Axis>& axes, size_t first_axis) {
    i64 size = 1;
    for (size_t a = first_axis; a < axes.size(); a++) size *= axes[a].size;
    return size;
}

// How results and terms are cut up.
struct Schedule {
    i64 width, height;   // of a tile of results, along the two innermost kept axes
    i64 fold;            // narrow lines that lie end to end are read this many at a time, as one
    i64 run;             // terms of the innermost reduced axis in one panel
    i64 most_panels;     // in a running result. Converted terms come to at most 2**15, which int32 holds of 16-bit ones
    i64 share;           // terms in one task
    i64 tiles_per_task;  // where one share has all the terms
};

struct Reduction : Schedule {
    Reducer reducer;
    DType source, running, dtype;
    std::vector<Axis> kept, reduced;  // innermost first: at least two, and at least one
    i64 offset, result_offset;        // of the element that the strides start from
    i64 divisor;                      // of a mean
    bool along_lines;                 // whether the inner loops run along the innermost reduced axis
    bool converts;                    // whether terms are copied to be contiguous, and of the running type
};

Kernel* make_reduction(const Reduction& reduction);

// A copy of values of `item` bytes to a dense result. There are at least two `axes`, innermost first.
Kernel* make_copy(i64 item, const std::vector<Axis>& axes, i64 tasks);
Kernel* make_transpose(i64 item, const std::vector<Axis>& axes, i64 tasks);
