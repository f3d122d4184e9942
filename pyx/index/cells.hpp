// The inner loops of a scatter that takes its updates as they come, into 8-byte accumulators: the cells.
// Being float64, those keep a float32 sum accurate however many terms it has.
#pragma once
#include <bit>

#include "index/reducers.hpp"
#include "index/slots.hpp"

// The slots that have cells at the moment. Slot s has row (s + shift) & mask of them.
struct Window {
    void* cells;
    i64* marks;  // if any: a cell's count of terms, or for a reducer that selects, one more than the winner's position
    i64 width, mask, shift;
    i64 low;
    u64 span;
    bool seeded;  // a cell's first value is a term
    bool far;     // the cells outgrow the second-level cache

    // Asked about each slot outside [low, low + span). Returns true once the slot is inside.
    virtual bool admit(i64 slot) = 0;
};

// Consecutive updates of one plane.
struct Updates {
    const i64* slots;
    const void* terms;
    i64 rows, position;
};

struct CellLoops {
    void (*fold)(Window& window, const Updates& updates);
    // Folds in the cells of a later stretch of updates.
    void (*merge)(void* cells, i64* marks, const void* later, const i64* later_marks, i64 count, bool seeded);
    u64 identity;
};

using ChooseLoops = CellLoops (*)(i64 width, bool lanes, bool marked);

ChooseLoops cell_loops(const Problem& problem);
