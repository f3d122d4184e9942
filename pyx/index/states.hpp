// The states of a reducer for some slots: how they start, merge, and become results.
#pragma once
#include "index/tiles.hpp"

// A dense tile of states. Their parts lie `pitch` values apart.
struct StateTile {
    char* data;
    i64 pitch;
};

struct StateLoops {
    i64 parts;
    void (*clear)(StateTile states, i64 count);
    void (*lift)(StateTile states, i64 count);  // of the terms that the first part holds
    void (*merge)(StateTile states, StateTile later, i64 count);
    void (*finish)(StateTile states, i64 rows, i64 width, const i64* counts, const Problem&);  // into the first part
};

// Turns the numbers of rows into positions within the index, and any negative number into -1.
void rows_to_positions(const Problem& problem, i64* rows, i64 count);

// Opens and closes states of one type.
class States {
  public:
    States(const Problem& problem, DType type);

    StateTile after(StateTile states, i64 count) const { return {states.data + count * item, states.pitch}; }

    void open(char* const* arrays, Tile tile, StateTile states) const {
        if (!problem_.starts_from_background) return loops.clear(states, tile.size());
        background_.copy(arrays, tile, states.data);
        loops.lift(states, tile.size());
    }

    // Writes the results, and spoils the states. Each row's count of updates is needed if `problem.counts`.
    void close(char* const* arrays, Tile tile, StateTile states, const i64* counts) const {
        const i64 width = tile.columns.count, height = TILE / width;
        for (i64 done = 0; done < tile.rows.count; done += height)
            close_tile(arrays, {tile.rows.from(tile.rows.first + done, height), tile.columns},
                       after(states, done * width), problem_.counts ? counts + done : nullptr);
    }

    const StateLoops& loops;
    const i64 item;

  private:
    void close_tile(char* const* arrays, Tile tile, StateTile states, const i64* counts) const;

    void write_winners(char* const* arrays, Tile tile, const char* rows) const;

    const Problem& problem_;
    const Access background_, result_, winners_;
    const Convert round_;
};
