// What the two kernels that fold updates into tables share. The lookup's offsets count slots.
#pragma once
#include "core/reducers/state.hpp"
#include "index/carries.hpp"
#include "index/offsets.hpp"
#include "index/table_folds.hpp"

class TableKernel : public IndexKernel {
  protected:
    TableKernel(const Problem& problem, const Schedule& schedule) : IndexKernel(problem, schedule) {
        require(schedule.block <= TILE, "a block of columns must fit in a tile");
    }

    // The states of a tile of the result, and their counts if those matter.
    struct Table {
        Tile tile;
        StateTile states;
        i64* counts;
        TableLoops loops;
        Carries carries{};

        void fold(const Updates& updates) const {
            loops.fold(states, tile.columns.count, updates);
            if (!counts) return;
            const auto place_of = [=](i64 k) INLINE_LAMBDA { return updates.place(k); };
            const i64* const dense = reinterpret_cast<const i64*>(updates.places);
            if (carries)
                tally(updates.count, place_of, counts, [&](i64 k, i64 before) INLINE_LAMBDA {
                    if (u64(before + 1) % Carries::PERIOD == 0 && place_of(k) >= 0) [[unlikely]]
                        carries.carry(reinterpret_cast<float*>(states.data), place_of(k), before + 1);
                });
            else if (updates.is_dense) tally(updates.count, [=](i64 k) { return dense[k]; }, counts, [](i64, i64) {});
            else tally(updates.count, place_of, counts, [](i64, i64) {});
        }
    };

    // Folds at most a piece of rows from where they lie, with `places` for theirs. If a range of those is `owned`,
    // the table has just that range, and other tables take the rest.
    void fold_rows(char* const* arrays, const Table& table, Range rows, i64* places, Found found,
                   Range owned = {}) const {
        alignas(CACHE_LINE) i64 terms[TILE], starts[PIECE + LANES<i64>];
        Updates updates = updates_of(arrays, {rows, table.tile.columns}, places, terms);
        const bool may_have_runs = !schedule_.halves && table.loops.fold_runs;
        const i64 runs = may_have_runs ? find_runs(places, rows.count, starts) : 0;
        if (!runs) {
            updates.is_dense = !owned.count && found == Found::all_valid && updates.term_pitch == term_item_;
            updates.far = schedule_.far;
            if (owned.count) keep_owned(updates, places, owned, starts, table.tile.columns.count * term_item_);
            return table.fold(updates);
        }
        const i64 width = table.tile.columns.count;
        if (width == 1 && updates.term_pitch != term_item_) {
            terms_.copy(arrays, {rows, table.tile.columns}, terms);
            updates.terms = reinterpret_cast<const char*>(terms);
            updates.term_pitch = term_item_;
        }
        table.loops.fold_runs(table.states, width, updates, starts, runs);
        if (table.counts)
            for (i64 r = 0; r < runs; r++) table.counts[places[starts[r]]] += starts[r + 1] - starts[r];
    }

    // Leaves the updates of that range, and lists their rows in `rows`. `places` has room for a whole last vector.
    static void keep_owned(Updates& updates, i64* places, Range owned, i64* rows, i64 row_bytes) {
        i64 kept = 0;
        for (i64 k = 0; k < updates.count; k += LANES<i64>) {
            const Vec<i64> place = load(places + k) - owned.first, row = iota<i64>() + k;
            const unsigned lanes = lane_bits((place >= 0) & (place < owned.count) & (row < updates.count));
            store(places + kept, compress(place, lanes));
            store(rows + kept, compress(row, lanes));
            kept += std::popcount(lanes);
        }
        updates.count = kept;
        updates.rows = rows;
        if (row_bytes < CACHE_LINE / 2) return;  // most lines are then read, and the hardware follows
        for (i64 k = 0; k < kept; k++)
            prefetch_bytes<Cache::second>(updates.terms + rows[k] * updates.term_pitch, row_bytes);
    }

    i64 table_bytes(i64 slots) const {
        if (schedule_.in_result) return 0;
        const i64 updates = ceil_div(problem_.lookup.rows / schedule_.planes, schedule_.chunks);
        return states_.loops.parts * Arena::bytes(slots * schedule_.block, states_.item) +
               has_counts_ * Arena::bytes(slots + 1) +
               schedule_.carries * Carries::bytes(slots, schedule_.block, updates);
    }

    Table table_in(char* memory, char* const* arrays, Tile tile) const {
        const TableLoops loops = choose_loops_(tile.columns.count);
        if (schedule_.in_result)
            return {tile,
                    {arrays[problem_.result.place] + tile.rows.first * problem_.width * states_.item, 0},
                    nullptr,
                    loops};
        const i64 part_bytes = round_up(tile.size() * states_.item, CACHE_LINE);
        i64* const counts = reinterpret_cast<i64*>(memory + states_.loops.parts * part_bytes);
        // Dropped updates, whose place is -1, are counted just before the first slot.
        Table table{tile, {memory, part_bytes / states_.item}, has_counts_ ? counts + 1 : nullptr, loops};
        if (schedule_.carries)
            table.carries = {reinterpret_cast<char*>(counts) + Arena::bytes(tile.rows.count + 1), tile.rows.count,
                             tile.columns.count};
        return table;
    }

    // Only the table that has a slot's first updates starts from the background, and none that has cells.
    void open(char* const* arrays, const Table& table, bool is_first = true) const {
        if (table.loops.clear_cells) table.loops.clear_cells(table.states.data, table.tile.size());
        else if (!is_first) states_.loops.clear(table.states, table.tile.size());
        else if (!(schedule_.in_result && problem_.in_place)) states_.open(arrays, table.tile, table.states);
        if (table.counts) fill(table.counts - 1, table.tile.rows.count + 1, i64(0));
        if (table.carries) table.carries.clear();
    }

    void close(char* const* arrays, const Table& table, const Table* later = nullptr) const {
        if (schedule_.in_result) return;
        for (const Range slots : PartsOf{{0, table.tile.rows.count}, TILE / table.tile.columns.count})
            close_slots(arrays, table, slots, later != nullptr, [=](i64) { return *later; });
    }

    using Apart = u64[MOST_PARTS * TILE];

    // The states of a tile of the table's own slots, with each part in an array of its own.
    StateTile states_of(const Table& table, Range slots, Apart& scratch) const {
        const StateTile apart{reinterpret_cast<char*>(scratch), TILE};
        if (table.carries)
            table.carries.read(reinterpret_cast<float*>(table.states.data), table.counts, slots,
                               reinterpret_cast<double*>(apart.data));
        else if (table.loops.clear_cells)
            table.loops.read_cells(states_.after(table.states, slots.first * states_.loops.parts).data, apart,
                                   slots.count);
        else return states_.after(table.states, slots.first * table.tile.columns.count);
        return apart;
    }

    // First merges in the same slots of so many other tables, which took later updates.
    void close_slots(char* const* arrays, const Table& table, Range slots, i64 others, auto other) const {
        Apart scratch[2];
        const StateTile merged = states_of(table, slots, scratch[0]);
        i64* const counts = problem_.counts ? table.counts + slots.first : nullptr;
        for (i64 number = 0; number < others; number++) {
            const Table later = other(number);
            totals_.loops.merge(merged, states_of(later, slots, scratch[1]), slots.count * table.tile.columns.count);
            each_vector<i64>(counts ? slots.count : 0, [&](i64 i, auto access) INLINE_LAMBDA {
                access.put(counts + i, access.get(counts + i) + access.get(later.counts + slots.first + i));
            });
        }
        totals_.close(arrays, {{table.tile.rows.first + slots.first, slots.count}, table.tile.columns}, merged, counts);
    }

    // The updates of some rows, with `places` for theirs. `scratch` has room for a tile.
    Updates updates_of(char* const* arrays, Tile rows, const i64* places, void* scratch) const {
        const auto [terms, pitch] = terms_.read_rows(arrays, rows, scratch);
        return {reinterpret_cast<const char*>(places), terms, sizeof(i64), pitch, rows.rows.count, rows.rows.first};
    }

    i64 rows_at_once(i64 width) const {
        return terms_.is_plain(width) ? PIECE : std::clamp<i64>(sizeof(i64) * TILE / term_item_ / width, 1, PIECE);
    }

    const Access terms_{problem_.source, problem_.term};
    const DType held_ = schedule_.carries ? problem_.term : problem_.total;
    const States states_{problem_, held_}, totals_{problem_, problem_.total};  // as tables hold them, and as they merge
    const ChooseLoops choose_loops_ = table_folds(problem_, held_);
    const bool has_counts_ = problem_.counts || schedule_.carries;
    const i64 term_item_ = size_of(problem_.term);
};
