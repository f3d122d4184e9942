// The inner loop of bags and of sorted scatters: folds groups of rows from anywhere, in registers, each into one row.
#pragma once
#include "core/reducers/lifting.hpp"
#include "index/problem.hpp"

// Consecutive groups, and their members.
struct GroupBatch {
    const char* source;
    const i64* offsets;  // of each member's row, in bytes; AHEAD more can be read
    const void* weights;
    const i64* positions;
    const i64 *starts, *rows;  // each group's first member, then the end of the last; and each group's row of states
    i64 groups, width;
    i64 heads, head_width, head_start;  // a member's weights, each for so many columns; the first is used this far

    // Pitches count values. A group starts from its row of `before`, if there are any.
    struct {
        char* data;
        i64 pitch;
    } before, after;
    i64 part_pitch, member_pitch;  // from part to part of the groups' states, and of members that are states
    const void* empty;             // if any, the value of a group that has neither members nor a start
    bool far;                      // the members may have to come from beyond the core's own cache
    bool remote;                   // or from memory
    bool divides;                  // a float sum is divided by its number of members
    bool narrows;                  // `after` has the members' half type
    bool streams;                  // the rows of `after` are whole cache lines that will not be read soon
};

using FoldGroups = void (*)(const GroupBatch& batch);

enum class Weights { none, by_row, by_head };

// The loop for members of the dtype `source`, which is the problem's `term`, or a half type for a sum or a maximum.
FoldGroups row_fold(const Problem& problem, DType source, Weights weights);

using LiftRun = void (*)(const Strided* sources, double* states, i64 pitch, i64 count);

LiftRun lifter(const Problem& problem);
