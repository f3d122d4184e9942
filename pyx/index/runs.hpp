// Runs of equal values in an index. Taken one at a time, each update of a run would wait for the one before.
#pragma once
#include <bit>

#include "index/problem.hpp"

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
