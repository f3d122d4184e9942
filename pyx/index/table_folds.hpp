// The inner loop of the scatters that take updates as they come: each is folded into its row of a table.
#pragma once
#include "index/carries.hpp"
#include "index/states.hpp"

constexpr i64 LEAD = PAGE / 2;  // bytes, by which a stream is asked for ahead of its use

// The states of a tile of the result, and how many updates each row has had, if that matters.
struct Table {
    Tile tile;
    StateTile states;
    i64* counts = nullptr;
    Carries carries{};
    bool far = false;  // it outgrows the core's own cache
};

// An int32 or an int64 for each update. They may be the caller's own index, so each is loaded once for its use.
struct Places {
    const char* data;
    i64 pitch;  // in bytes
    bool are_long;

    static Places listed(const i64* places) { return {reinterpret_cast<const char*>(places), sizeof(i64), true}; }

    template <class Place>
    ALWAYS_INLINE i64 at(i64 k) const {
        Place place;
        std::memcpy(&place, data + k * pitch, sizeof place);
        asm("" : "+r"(place));  // so it cannot be loaded again
        return place;
    }

    ALWAYS_INLINE i64 operator[](i64 k) const { return are_long ? at<i64>(k) : at<std::int32_t>(k); }

    // A glance at the first few of so many, which spares most tiles a search for runs.
    bool may_have_runs(i64 count) const {
        constexpr i64 PAIRS = 8, LEAST_EQUAL = 5;
        if (count <= PAIRS) return true;
        i64 equal = 0;
        unrolled<PAIRS>([&](int k) INLINE_LAMBDA { equal += (*this)[k] == (*this)[k + 1]; });
        return equal >= LEAST_EQUAL;
    }
};

// Consecutive updates. Place p is row `slots.first + p` of the table. An update with any other place is passed over.
struct Updates {
    Places places;
    Range slots;
    const char* terms;
    i64 term_pitch, count;      // the pitch is in bytes
    i64 position;               // of the first
    i64 later = 0;              // places after these that can be read
    i64 lead = 0;               // LEAD, if more places and terms follow these
    const i64* rows = nullptr;  // if any, the rows of the terms that are taken; otherwise all are

    ALWAYS_INLINE bool has(i64 place) const { return u64(place) < u64(slots.count); }
};

struct TableLoops {
    // Returns whether it passed over none.
    bool (*fold)(const Table& table, const Updates& updates);
    // If any, it folds runs that have one place, of which a single column must be dense. Run r begins at `starts[r]`.
    void (*fold_runs)(const Table& table, const Updates& updates, const i64* starts, i64 runs);
    // If any, the table is an array of `Cell`.
    void (*clear_cells)(char* cells, i64 count);
    // If any, the table does not hold plain states, and this writes those of some of its rows.
    void (*read)(const Table& table, Range rows, StateTile states);
    // If any, it restores the accuracy of a row of running sums.
    void (*recentre)(const Table& table, i64 row);
};

using ChooseLoops = TableLoops (*)(i64 width);

// For a table whose states have the dtype `held`.
ChooseLoops table_folds(const Problem& problem, DType held);
