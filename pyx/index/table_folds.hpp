// The inner loop of the scatters that take updates as they come: each is folded into its row of a table.
#pragma once
#include "index/states.hpp"

// Consecutive updates. Pitches count bytes.
struct Updates {
    const char* places;  // each an int32: the row of the table, or negative for an update that is dropped
    const char* terms;
    i64 place_pitch, term_pitch, count;
    i64 position;               // of the first
    bool is_dense = false;      // the places are int64, none is negative, and the terms have no gaps
    const i64* rows = nullptr;  // if any, the rows of the terms that are taken; otherwise all are
    bool far = false;           // the table outgrows the core's own cache

    ALWAYS_INLINE i64 place(i64 k) const {
        std::int32_t value;
        std::memcpy(&value, places + k * place_pitch, sizeof value);
        return value;
    }
};

struct TableLoops {
    void (*fold)(StateTile table, i64 width, const Updates& updates);
    // If any, it folds runs that have one place, of which a single column must be dense. Run r begins at `starts[r]`.
    void (*fold_runs)(StateTile table, i64 width, const Updates& updates, const i64* starts, i64 runs);
    // If any, the table is an array of `Cell`.
    void (*clear_cells)(char* cells, i64 count);
    void (*read_cells)(const char* cells, StateTile states, i64 count);
};

using ChooseLoops = TableLoops (*)(i64 width);

// For a table whose states have the dtype `held`.
ChooseLoops table_folds(const Problem& problem, DType held);

// Lists where the runs of equal places begin, and then `count`. Returns their number, or 0 if they are mostly short.
inline i64 find_runs(const i64* places, i64 count, i64* starts) {
    constexpr i64 SPAN = 64;     // places, which have a bit each in a word
    constexpr i64 SHORTEST = 6;  // the mean length from which runs are faster than single updates
    i64 runs = 1;
    starts[0] = 0;
    for (i64 first = 1; first < count; first += SPAN) {
        u64 changes = 0;
        each_vector<i64>(std::min(SPAN, count - first), [&](i64 i, auto access) INLINE_LAMBDA {
            changes |= u64(lane_bits(access.get(places + first + i) != access.get(places + first + i - 1))) << i;
        });
        if ((runs + std::popcount(changes)) * SHORTEST > std::min(first + 2 * SPAN, count)) return 0;
        for (; changes; changes &= changes - 1) starts[runs++] = first + std::countr_zero(changes);
    }
    starts[runs] = count;
    return runs;
}
