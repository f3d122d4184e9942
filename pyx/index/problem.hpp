// The one problem that gathers, scatters and bags all are, once the planner has folded their axes.
//
// There are `planes` independent tables of `slots` rows, and `count` positions for each, every one of which names
// a slot. An array's rows are numbered through the planes: plane * slots + slot, or plane * count + position.
#pragma once
#include <vector>

#include "core/dtypes.hpp"
#include "index/loops.hpp"

// In the order of the planner's _MODES and _REDUCERS.
enum class Mode { raise, wrap, clip, drop, skip };
enum class Reducer { sum, prod, mean, logsumexp, max, min, replace };

struct Axis {
    i64 extent, stride;
};

// An array as a matrix. Strides count elements.
struct View {
    int place = -1;  // among the kernel's arrays; with none, every element is `constant`
    DType dtype = DType::i64;
    std::vector<Axis> rows{{1, 0}};  // the axes that a row's number runs through, innermost first
    i64 step = 0;                    // from one column to the next
    u64 constant = 0;

    bool given() const { return place >= 0; }

    const char* data(char* const* arrays) const {
        return given() ? arrays[place] : reinterpret_cast<const char*>(&constant);
    }

    i64 offset(i64 row) const {
        i64 sum = 0;
        const Axis* axis = rows.data();
        for (; axis != &rows.back(); axis++) {
            sum += row % axis->extent * axis->stride;
            row /= axis->extent;
        }
        return sum + row * axis->stride;
    }

    // How many of the `count` rows from `first` lie evenly, `pitch()` apart.
    i64 run(i64 first, i64 count) const {
        return rows.size() == 1 ? count : std::min(count, rows[0].extent - first % rows[0].extent);
    }

    i64 pitch() const { return rows[0].stride; }
};

struct Problem {
    i64 planes, count, slots, width;
    i64 repeats;  // the planes are this many runs, outermost, that all have the same index

    std::vector<View> parts;  // of the index: a slot is their row-major combination within `limits`
    std::vector<i64> limits;
    Mode mode;
    bool lanes;  // each column has an index of its own

    View source, result, winners;
    View background;  // what a slot with no update gets
    View weights, offsets;
    i64 bags;

    Reducer reducer;
    bool seeded;   // the background is a slot's first term
    bool neutral;  // it may be taken as the first term, seeded or not
    bool guarded;  // nothing may be written if an index is bad
    bool in_place;
};
