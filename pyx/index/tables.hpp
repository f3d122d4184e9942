// Scatter by private tables: each task folds updates, in order, into a table that it alone has and its cache holds.
// The lookup's offsets count slots.
#pragma once
#include "index/offsets.hpp"
#include "index/table_folds.hpp"

// What the two kernels that fold into tables share.
class TableKernel : public IndexKernel {
  protected:
    explicit TableKernel(const Problem& problem)
        : IndexKernel(problem),
          terms_(problem_.source, problem_.term),
          states_(problem_, problem_.total),
          choose_loops_(table_folds(problem_)),
          term_item_(size_of(problem.term)) {}

    // The states of a tile of the result, and their counts if those matter.
    struct Table {
        Tile tile;
        StateTile states;
        i64* counts;
        TableLoops loops;

        void fold(const Updates& updates) const {
            loops.fold(states, tile.columns.count, updates);
            if (!counts) return;
            const auto count = [&](auto place_of)
                                   INLINE_LAMBDA { tally(updates.count, place_of, counts, [](i64, i64) {}); };
            if (updates.is_dense)
                count([places = reinterpret_cast<const i64*>(updates.places)](i64 k) { return places[k]; });
            else count([=](i64 k) INLINE_LAMBDA { return updates.place(k); });
        }
    };

    // Folds at most half a tile of rows from where they lie, with `places` for theirs.
    void fold_rows(char* const* arrays, const Table& table, Range rows, const i64* places, Found found) const {
        alignas(CACHE_LINE) i64 terms[TILE], starts[TILE / 2 + 1];
        Updates updates = updates_of(arrays, {rows, table.tile.columns}, places, terms);
        updates.is_dense = found == Found::all_valid && updates.term_pitch == term_item_;
        const bool may_have_runs = table.loops.fold_runs && updates.term_pitch == term_item_;
        const i64 runs = may_have_runs ? find_runs(places, rows.count, starts) : 0;
        if (!runs) return table.fold(updates);
        table.loops.fold_runs(table.states, updates, starts, runs);
        for (i64 r = 0; table.counts && r < runs; r++) table.counts[places[starts[r]]] += starts[r + 1] - starts[r];
    }

    i64 table_bytes(i64 slots) const {
        if (schedule_.in_result) return 0;
        return states_.loops.parts * Arena::bytes(slots * schedule_.block, states_.item) +
               problem_.counts * Arena::bytes(slots + 1);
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
        return {tile, {memory, part_bytes / states_.item}, problem_.counts ? counts + 1 : nullptr, loops};
    }

    // Only the table that has a slot's first updates starts from the background, and none that has cells.
    void open(char* const* arrays, const Table& table, bool is_first = true) const {
        if (table.loops.clear_cells) table.loops.clear_cells(table.states.data, table.tile.size());
        else if (!is_first) states_.loops.clear(table.states, table.tile.size());
        else if (!(schedule_.in_result && problem_.in_place)) states_.open(arrays, table.tile, table.states);
        if (table.counts) fill(table.counts - 1, table.tile.rows.count + 1, i64(0));
    }

    void close(char* const* arrays, const Table& table) const {
        if (schedule_.in_result) return;
        const Range all{0, table.tile.rows.count};
        for (i64 first = 0, height = TILE / table.tile.columns.count; first < all.count; first += height) {
            Apart scratch;
            close_slots(arrays, table, all.from(first, height), states_of(table, all.from(first, height), scratch));
        }
    }

    using Apart = u64[Moments<double>::PARTS * TILE];

    // The states of a tile of the table's own slots, with each part in an array of its own.
    StateTile states_of(const Table& table, Range slots, Apart& scratch) const {
        if (!table.loops.clear_cells) return states_.after(table.states, slots.first * table.tile.columns.count);
        const StateTile apart{reinterpret_cast<char*>(scratch), TILE};
        table.loops.read_cells(states_.after(table.states, slots.first * states_.loops.parts).data, apart, slots.count);
        return apart;
    }

    void close_slots(char* const* arrays, const Table& table, Range slots, StateTile states) const {
        states_.close(arrays, {{table.tile.rows.first + slots.first, slots.count}, table.tile.columns}, states,
                      table.counts ? table.counts + slots.first : nullptr);
    }

    // The updates of some rows, with `places` for theirs. `scratch` has room for a tile.
    Updates updates_of(char* const* arrays, Tile rows, const i64* places, void* scratch) const {
        const auto [terms, pitch] = terms_.read_rows(arrays, rows, scratch);
        return {reinterpret_cast<const char*>(places), terms, sizeof(i64), pitch, rows.rows.count, rows.rows.first};
    }

    i64 rows_at_once(i64 width) const {
        return terms_.is_plain(width) ? TILE / 2
                                      : std::clamp<i64>(sizeof(i64) * TILE / term_item_ / width, 1, TILE / 2);
    }

    const Access terms_;
    const States states_;
    const ChooseLoops choose_loops_;
    const i64 term_item_;
};

// The rows and the slots are cut into `planes`, each of whose updates go to its own slots. With one chunk, `tasks`
// share the planes, and take `planes_at_once`. Otherwise each of a plane's `chunks` has a table, and `tasks` merge
// them.
class PrivateTables : public TableKernel {
  public:
    explicit PrivateTables(const Problem& problem)
        : TableKernel(problem),
          rows_(problem.lookup.rows / schedule_.planes),
          slots_(problem.slots / schedule_.planes) {}

    bool run(char* const* arrays, const Team& team) const override {
        if (schedule_.chunks > 1) return by_chunks(arrays, team);
        if (problem_.guarded && !is_sound(arrays, team)) return false;
        Flag fault;
        const i64 at_once = schedule_.planes_at_once;
        run_blocks(team, schedule_.tasks, table_bytes(at_once * slots_), [&](i64 task, Range columns, char* memory) {
            const Range own = piece_of(schedule_.planes, schedule_.tasks, task);
            for (i64 first = own.first; first < own.end(); first += at_once) {
                const i64 planes = own.from(first, at_once).count;
                const Table table = table_in(memory, arrays, {{first * slots_, planes * slots_}, columns});
                open(arrays, table);
                if (!fold(arrays, table, {first * rows_, planes * rows_})) return fault.raise();
                close(arrays, table);
            }
        });
        return !fault;
    }

  private:
    bool fold(char* const* arrays, const Table& table, Range rows) const {
        alignas(CACHE_LINE) i64 places[TILE / 2];
        const Range columns = table.tile.columns;
        for (i64 first = rows.first, height = rows_at_once(columns.count); first < rows.end(); first += height) {
            const Range tile = rows.from(first, height);
            const Found found = index_.list(arrays, tile, -table.tile.rows.first, -1, places);
            if (found == Found::fault) return false;
            fold_rows(arrays, table, tile, places, found);
        }
        return true;
    }

    static void add_counts(i64* counts, const i64* more, i64 count) {
        each_vector<i64>(count, [=](i64 i, auto access) INLINE_LAMBDA {
            access.put(counts + i, access.get(counts + i) + access.get(more + i));
        });
    }

    // A panel is one block of one plane's columns.
    bool by_chunks(char* const* arrays, const Team& team) const {
        const i64 chunks = schedule_.chunks, block = schedule_.block, blocks = ceil_div(problem_.width, block);
        const i64 panels = schedule_.planes * blocks, bytes = table_bytes(slots_);
        const Buffer<char> memory(team, panels * chunks * bytes);
        const auto table_of = [&](i64 panel, i64 chunk) {
            const Tile tile{{panel / blocks * slots_, slots_},
                            Range{0, problem_.width}.from(panel % blocks * block, block)};
            return table_in(memory + (panel * chunks + chunk) * bytes, arrays, tile);
        };
        Flag fault;
        team.run(panels * chunks, 0, [&](i64 task, char*) {
            const Table table = table_of(task / chunks, task % chunks);
            const Range own = piece_of(rows_, chunks, task % chunks);
            open(arrays, table, task % chunks == 0);
            if (!fold(arrays, table, {task / chunks / blocks * rows_ + own.first, own.count})) fault.raise();
        });
        if (fault) return false;

        const i64 height = TILE / block, tiles = ceil_div(slots_, height);
        team.run(schedule_.tasks, 0, [&](i64 task, char*) {
            const Range own = piece_of(panels * tiles, schedule_.tasks, task);
            for (i64 number = own.first; number < own.end(); number++) {
                const i64 panel = number / tiles;
                const Range slots = Range{0, slots_}.from(number % tiles * height, height);
                const Table first = table_of(panel, 0);
                Apart scratch[2];
                const StateTile merged = states_of(first, slots, scratch[0]);
                for (i64 chunk = 1; chunk < chunks; chunk++) {
                    const Table later = table_of(panel, chunk);
                    states_.loops.merge(merged, states_of(later, slots, scratch[1]),
                                        slots.count * first.tile.columns.count);
                    if (later.counts) add_counts(first.counts + slots.first, later.counts + slots.first, slots.count);
                }
                close_slots(arrays, first, slots, merged);
            }
        });
        return true;
    }

    const i64 rows_, slots_;  // of each plane
};
