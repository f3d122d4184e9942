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
          choose_fold_(table_folds(problem_)) {}

    // The states of a tile of the result, and their counts if those matter.
    struct Table {
        Tile tile;
        StateTile states;
        i64* counts;
        FoldUpdates loop;

        void fold(const Updates& updates) const {
            loop(states, tile.columns.count, updates);
            if (counts)
                tally(updates.count, [=](i64 k) INLINE_LAMBDA { return updates.place(k); }, counts, [](i64, i64) {});
        }
    };

    i64 table_bytes(i64 slots) const {
        if (schedule_.in_result) return 0;
        return states_.loops.parts * Arena::bytes(slots * schedule_.block, states_.item) +
               problem_.counts * Arena::bytes(slots + 1);
    }

    Table table_in(char* memory, char* const* arrays, Tile tile) const {
        const FoldUpdates loop = choose_fold_(tile.columns.count);
        if (schedule_.in_result)
            return {tile,
                    {arrays[problem_.result.place] + tile.rows.first * problem_.width * states_.item, 0},
                    nullptr,
                    loop};
        const i64 part_bytes = round_up(tile.size() * states_.item, CACHE_LINE);
        i64* const counts = reinterpret_cast<i64*>(memory + states_.loops.parts * part_bytes);
        // Dropped updates, whose place is -1, are counted just before the first slot.
        return {tile, {memory, part_bytes / states_.item}, problem_.counts ? counts + 1 : nullptr, loop};
    }

    // Only the table that has a slot's first updates starts from the background.
    void open(char* const* arrays, const Table& table, bool is_first = true) const {
        if (!is_first) states_.loops.clear(table.states, table.tile.size());
        else if (!(schedule_.in_result && problem_.in_place)) states_.open(arrays, table.tile, table.states);
        if (table.counts) fill(table.counts - 1, table.tile.rows.count + 1, i64(0));
    }

    void close(char* const* arrays, const Table& table) const {
        if (!schedule_.in_result) states_.close(arrays, table.tile, table.states, table.counts);
    }

    // The updates of some rows, with `places` for theirs. `scratch` has room for a tile.
    Updates updates_of(char* const* arrays, Tile rows, const i64* places, void* scratch) const {
        const auto [terms, pitch] = terms_.read_rows(arrays, rows, scratch);
        return {reinterpret_cast<const char*>(places), terms, sizeof(i64), pitch, rows.rows.count, rows.rows.first};
    }

    i64 rows_at_once(i64 width) const { return terms_.is_plain(width) ? TILE / 2 : std::max<i64>(TILE / 2 / width, 1); }

    const Access terms_;
    const States states_;
    const ChooseFold choose_fold_;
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
        alignas(CACHE_LINE) i64 places[TILE / 2], terms[TILE];
        const Range columns = table.tile.columns;
        for (i64 first = rows.first, height = rows_at_once(columns.count); first < rows.end(); first += height) {
            const Range tile = rows.from(first, height);
            if (index_.list(arrays, tile, -table.tile.rows.first, -1, places) == Found::fault) return false;
            table.fold(updates_of(arrays, {tile, columns}, places, terms));
        }
        return true;
    }

    bool by_chunks(char* const* arrays, const Team& team) const {
        const i64 chunks = schedule_.chunks, width = problem_.width, bytes = table_bytes(slots_);
        const Buffer<char> memory(team, schedule_.planes * chunks * bytes);
        const auto table_of = [&](i64 plane, i64 chunk) {
            return table_in(memory + (plane * chunks + chunk) * bytes, arrays, {{plane * slots_, slots_}, {0, width}});
        };
        Flag fault;
        team.run(schedule_.planes * chunks, 0, [&](i64 task, char*) {
            const Table table = table_of(task / chunks, task % chunks);
            const Range own = piece_of(rows_, chunks, task % chunks);
            open(arrays, table, task % chunks == 0);
            if (!fold(arrays, table, {task / chunks * rows_ + own.first, own.count})) fault.raise();
        });
        if (fault) return false;

        const i64 height = TILE / width, tiles = ceil_div(slots_, height);
        team.run(schedule_.tasks, 0, [&](i64 task, char*) {
            const Range own = piece_of(schedule_.planes * tiles, schedule_.tasks, task);
            for (i64 number = own.first; number < own.end(); number++) {
                const i64 plane = number / tiles;
                const auto [slot, count] = Range{0, slots_}.from(number % tiles * height, height);
                const Table first = table_of(plane, 0);
                const StateTile merged = states_.after(first.states, slot * width);
                for (i64 chunk = 1; chunk < chunks; chunk++) {
                    const Table later = table_of(plane, chunk);
                    states_.loops.merge(merged, states_.after(later.states, slot * width), count * width);
                    for (i64 row = slot; later.counts && row < slot + count; row++)
                        first.counts[row] += later.counts[row];
                }
                states_.close(arrays, {{plane * slots_ + slot, count}, {0, width}}, merged,
                              first.counts ? first.counts + slot : nullptr);
            }
        });
        return true;
    }

    const i64 rows_, slots_;  // of each plane
};
