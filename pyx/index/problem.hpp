// The one problem that gathers, scatters and bags all are, once the planner has folded their axes.
//
// Every array is a matrix of `width` columns. Each row of what is looked up has an index, which names a row of the
// table: its slot. An axis along which the index changes is part of the rows, so `width` is often 1.
#pragma once
#include <stdexcept>
#include <vector>

#include "core/indices.hpp"
#include "core/quantiles.hpp"

constexpr i64 TILE = 1024;       // the most values in a tile: few enough that several share the first-level cache
constexpr i64 PIECE = TILE / 2;  // the most rows that are taken together
constexpr i64 AHEAD = 32;        // how many rows ahead of its use a row is asked for
constexpr i64 PAGE = 4096;       // bytes, which the hardware's prefetching does not cross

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

// One array of the index. A value in [0, limit) adds `slots.offset(value)` to its row's offset in the table.
struct IndexPart {
    View values;
    i64 limit;
    View slots;
};

// The offset of row r is `origins.offset(r)` plus what each part adds. The planner chooses its unit.
struct Lookup {
    i64 rows = 0;
    std::vector<IndexPart> parts;
    View origins;
    Mode mode = Mode::refuse;
    // The one part's array has the `limit + 1` int64 bounds of the slots, and its view's offsets are the rows'
    // positions.
    bool ranged = false;
};

// How the work is cut. Each kernel says which of these it reads.
struct Schedule {
    i64 tasks;        // for each block of columns
    i64 index_tasks;  // for a pass over the index alone
    i64 block;        // columns
    i64 planes, planes_at_once, chunks, owners;
    int bucket_bits, page_bits;
    bool in_result;   // states are kept in the result itself
    bool every_slot;  // slots that have no update are visited too
    bool far;         // rows may have to come from beyond the core's own cache
    bool remote;      // or from memory
    bool streams;     // results are written past the caches
    bool halves;      // each half of the updates is folded one by one, and then the two are merged
    bool carries;     // tables of sums stay in float32, with `Carries`
    bool stages;      // rows are copied before they are read
    bool scales;      // and then multiplied by their weights
    bool revisits;    // groups only find totals, and results come from a second pass in the rows' own order
};

struct Problem {
    Lookup lookup;
    i64 slots, width;
    View source, result, winners;
    View second;      // the terms of a reducer's second array
    View background;  // what a slot with no update gets
    View weights, offsets;
    i64 bags;
    View order,
        starts;  // of an index that comes grouped: its rows by slot, and where each slot's begin. Ranges need no order.
    Lookup sources;            // for edges, whose targets are the lookup: the rows of `source` that they read, in bytes
    bool sources_are_grouped;  // they are listed in the targets' `order`, and not in the edges' own
    i64 head_width;            // the columns that share a weight, or make one dot product

    Reducer reducer;
    double ddof;
    DType term, total;            // the types that terms are read as, and that many of them are combined in
    bool lifts;                   // members become states before they are folded, as pairs and large integers must
    bool has_positions;           // states hold the winner's row
    i64 plane_rows, lanes;        // which becomes the position `row % plane_rows / lanes`
    bool starts_from_background;  // it is a slot's first term, or as good as none
    bool counts;                  // each slot's number of updates matters
    bool guarded;                 // nothing may be written if an index is bad
    bool in_place;
};

// For a limit that a kernel's buffers assume, and that the planner must keep.
inline void require(bool holds, const char* limit) {
    if (!holds) throw std::invalid_argument(limit);
}
