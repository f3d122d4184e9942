// What the two kernels that fold updates into tables share. The lookup's offsets count slots.
#pragma once
#include "core/reducers/state.hpp"
#include "index/offsets.hpp"
#include "index/runs.hpp"
#include "index/table_folds.hpp"

class TableKernel : public IndexKernel {
  protected:
    TableKernel(const Problem& problem, const Schedule& schedule) : IndexKernel(problem, schedule) {
        require(schedule.block <= TILE, "a block of columns must fit in a tile");
    }

    const TableLoops& loops_of(const Table& table) const { return loops_[table.tile.columns.count < schedule_.block]; }

    // Folds at most a piece of rows from where they lie. `later` more follow them. Those whose slots the table lacks
    // are passed over. `before` is what the rows before these held, since one dropped update is a sign of many.
    Found fold_rows(char* const* arrays, const Table& table, Range rows, i64 later = 0,
                    Found before = Found::all_valid) const {
        alignas(CACHE_LINE) i64 terms[TILE], places[PIECE + LANES<i64>], starts[PIECE + LANES<i64>];
        const TableLoops& loops = loops_of(table);
        const i64 width = table.tile.columns.count;
        const auto list = [&] { return index_.list(arrays, rows, -table.tile.rows.first, NOWHERE, places); };
        Updates updates = updates_of(arrays, {rows, table.tile.columns}, places, terms);
        updates.slots = {0, table.tile.rows.count};
        bool seeks_runs = loops.fold_runs && !schedule_.halves && !table.carries;

        if (const Offsets::Plain plain = reads_index_ ? index_.plain(arrays, rows) : Offsets::Plain{}; plain.values) {
            const Places own{plain.values, 4 << plain.are_long, plain.are_long};
            const Range slots{plain.origin - table.tile.rows.first, problem_.lookup.parts[0].limit};
            seeks_runs = seeks_runs && own.may_have_runs(rows.count);
            const bool has_every_slot = slots.first >= 0 && slots.end() <= table.tile.rows.count;
            if (!seeks_runs && has_every_slot && before == Found::all_valid) {
                updates.places = own;
                updates.slots = slots;
                if (table.far && later >= AHEAD && index_.plain(arrays, {rows.first, rows.count + AHEAD}).values)
                    updates.later = AHEAD;
                const bool took_all = loops.fold(table, updates);
                recentre_some(table, updates);
                return took_all ? Found::all_valid : list();
            }
        }

        const Found found = list();
        if (found == Found::fault) return found;
        seeks_runs = seeks_runs && updates.places.may_have_runs(rows.count);
        if (const i64 runs = seeks_runs ? find_runs(places, rows.count, starts) : 0) {
            if (width == 1 && updates.term_pitch != term_item_) {
                terms_.copy(arrays, {rows, table.tile.columns}, terms);
                updates.terms = reinterpret_cast<const char*>(terms);
                updates.term_pitch = term_item_;
            }
            loops.fold_runs(table, updates, starts, runs);
        } else if (schedule_.owners > 1 || found == Found::drops) fold_owned(table, updates);
        else loops.fold(table, updates);
        recentre_some(table, updates);
        return found;
    }

    // For listed updates, many of which may be dropped or belong to other tables. A branch on each would be slow.
    void fold_owned(const Table& table, Updates updates) const {
        alignas(CACHE_LINE) i64 places[PIECE + LANES<i64>], rows[PIECE + LANES<i64>];
        const i64 row_bytes = table.tile.columns.count * term_item_;
        i64 kept = 0;
        each_vector<i64>(updates.count, [&](i64 k, auto access) INLINE_LAMBDA {
            const Vec<i64> place = access.get(reinterpret_cast<const i64*>(updates.places.data) + k);
            const Vec<i64> row = iota<i64>() + k;
            const unsigned lanes = lane_bits((place >= 0) & (place < updates.slots.count) & (row < updates.count));
            store(places + kept, compress(place, lanes));
            store(rows + kept, compress(row, lanes));
            kept += std::popcount(lanes);
        });
        if (row_bytes >= CACHE_LINE / 2)  // of shorter rows most lines are read, and the hardware follows
            for (i64 k = 0; k < kept; k++)
                prefetch_bytes<Cache::second>(updates.terms + rows[k] * updates.term_pitch, row_bytes);
        updates.places = Places::listed(places);
        updates.count = kept;
        updates.lead = 0;
        updates.rows = rows;
        loops_of(table).fold(table, updates);
    }

    // Of each batch, two updates at scattered places have their rows recentred. So a row takes a few hundred terms
    // between one time and the next, however many rows there are, and the loops have no test for it.
    void recentre_some(const Table& table, const Updates& updates) const {
        const auto recentre = loops_of(table).recentre;
        for (u64 pick = 1; recentre && pick <= 2 && updates.count; pick++) {
            const u64 scattered = (2 * u64(updates.position) + pick) * 0x9e3779b97f4a7c15;
            const i64 place = updates.places[(scattered >> 32) * updates.count >> 32];
            if (updates.has(place)) recentre(table, updates.slots.first + place);
        }
    }

    // For a table that takes at most so many updates.
    i64 table_bytes(i64 slots, i64 updates) const {
        return states_.loops.parts * Arena::bytes(slots * schedule_.block, states_.item) +
               has_counts_ * Arena::bytes(slots) + schedule_.carries * Carries::bytes(slots, schedule_.block, updates);
    }

    // Only the table that has a slot's first updates can be the result itself.
    Table table_in(char* memory, char* const* arrays, Tile tile, bool is_first = true) const {
        const i64 part_bytes = round_up(tile.size() * states_.item, CACHE_LINE);
        Table table{.tile = tile, .states = {memory, part_bytes / states_.item}, .far = schedule_.far};
        if (schedule_.in_result && is_first)
            table.states.data = arrays[problem_.result.place] + tile.rows.first * problem_.width * states_.item;
        if (has_counts_) table.counts = reinterpret_cast<i64*>(memory + states_.loops.parts * part_bytes);
        if (schedule_.carries)
            table.carries = {reinterpret_cast<char*>(table.counts) + Arena::bytes(tile.rows.count), tile.rows.count,
                             tile.columns.count};
        return table;
    }

    // Likewise only that one starts from the background, and none that has cells.
    void open(char* const* arrays, const Table& table, bool is_first = true) const {
        if (const auto clear_cells = loops_of(table).clear_cells) clear_cells(table.states.data, table.tile.size());
        else if (!is_first) states_.loops.clear(table.states, table.tile.size());
        else if (!(schedule_.in_result && problem_.in_place)) states_.open(arrays, table.tile, table.states);
        if (table.counts) fill(table.counts, table.tile.rows.count, i64(0));
        if (table.carries) table.carries.clear();
    }

    void close(char* const* arrays, const Table& table, const Table* later = nullptr) const {
        if (schedule_.in_result && !later && !table.carries) return;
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
        else if (const auto read = loops_of(table).read) read(table, slots, apart);
        else return states_.after(table.states, slots.first * table.tile.columns.count);
        return apart;
    }

    // First merges in the same slots of so many other tables, which took later updates.
    void close_slots(char* const* arrays, const Table& table, Range slots, i64 others, auto other) const {
        const auto own_states = [&](const Table& any) {
            return states_.after(any.states, slots.first * any.tile.columns.count);
        };
        const auto is_whole = [&](const Table& any) { return !any.carries || Carries::has_none(any.counts, slots); };
        // One addition in float32 rounds just as it would through float64.
        if (schedule_.in_result && is_whole(table) &&
            (!table.carries || !others || (others == 1 && is_whole(other(0))))) {
            for (i64 number = 0; number < others; number++)
                states_.loops.merge(own_states(table), own_states(other(number)),
                                    slots.count * table.tile.columns.count);
            return;
        }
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
        return {.places = Places::listed(places),
                .terms = terms,
                .term_pitch = pitch,
                .count = rows.rows.count,
                .position = rows.rows.first,
                .lead = LEAD};
    }

    i64 rows_at_once(i64 width) const {
        return terms_.is_plain(width) ? PIECE : std::clamp<i64>(sizeof(i64) * TILE / term_item_ / width, 1, PIECE);
    }

    const Access terms_{problem_.source, problem_.term};
    const DType held_ = schedule_.carries ? problem_.term : problem_.total;
    const States states_{problem_, held_}, totals_{problem_, problem_.total};  // as tables hold them, and as they merge
    const ChooseLoops choose_loops_ = table_folds(problem_, held_);
    // For a whole block of columns, and for a last one that is narrower.
    const TableLoops loops_[2] = {choose_loops_(schedule_.block), choose_loops_(problem_.width % schedule_.block)};
    // Whether the loops can take the index where it lies. They pass over a value that is out of range, and mend none.
    const bool reads_index_ = problem_.lookup.parts[0].slots.pitch() == 1 && problem_.lookup.mode != Mode::wrap &&
                              problem_.lookup.mode != Mode::clip;
    const bool has_counts_ = problem_.counts || schedule_.carries;
    const i64 term_item_ = size_of(problem_.term);
};
