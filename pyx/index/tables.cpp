// Scatter by private tables: each task folds updates, in order, into a table that it alone has.
#include "index/kernels.hpp"
#include "index/table_kernel.hpp"

namespace {

// The rows and the slots are cut into `planes`, each of whose updates go to its own slots. With one chunk, `tasks`
// share the planes, and take `planes_at_once`. Otherwise each of a plane's `chunks` has a table, and `tasks` merge
// them. Any table may be shared out by slots among `owners`, each of which reads the chunk's whole index. That changes
// no result.
class PrivateTables : public TableKernel {
  public:
    PrivateTables(const Problem& problem, const Schedule& schedule) : TableKernel(problem, schedule) {}

    bool run(char* const* arrays, const Team& team) const override {
        const bool has_chunks = schedule_.chunks * schedule_.owners > 1;
        if (problem_.guarded && (schedule_.in_result || !has_chunks) && !is_sound(arrays, team)) return false;
        if (has_chunks) return by_chunks(arrays, team);
        Flag fault;
        const i64 at_once = schedule_.planes_at_once;
        const i64 bytes =
            schedule_.in_result && !schedule_.carries ? 0 : table_bytes(at_once * slots_, at_once * rows_);
        run_blocks(team, schedule_.tasks, bytes, [&](i64 task, Range columns, char* memory) {
            for (const auto [first, planes] : PartsOf{piece_of(schedule_.planes, schedule_.tasks, task), at_once}) {
                const Table table = table_in(memory, arrays, {{first * slots_, planes * slots_}, columns});
                open(arrays, table);
                if (!fold(arrays, table, {first * rows_, planes * rows_})) return fault.raise();
                close(arrays, table);
            }
        });
        return !fault;
    }

  private:
    // A tile stays within a long plane, whose index can then be read where it lies.
    bool fold(char* const* arrays, const Table& table, Range rows) const {
        constexpr i64 LONG_PLANE = PIECE / 2;
        const i64 height = rows_at_once(table.tile.columns.count);
        Found found = Found::all_valid;
        for (const Range plane : PartsOf{rows, rows_ >= LONG_PLANE ? rows_ : rows.count})
            for (const Range tile : PartsOf{plane, height}) {
                found = fold_rows(arrays, table, tile, plane.end() - tile.end(), found);
                if (found == Found::fault) return false;
            }
        return true;
    }

    // A panel is one owner's share of one block of one plane's columns.
    bool by_chunks(char* const* arrays, const Team& team) const {
        const i64 chunks = schedule_.chunks, owners = schedule_.owners, block = schedule_.block;
        const i64 blocks = ceil_div(problem_.width, block), panels = schedule_.planes * blocks * owners;
        const i64 most_slots = ceil_div(slots_, owners), bytes = table_bytes(most_slots, ceil_div(rows_, chunks));
        const Buffer<char> memory(team, panels * chunks * bytes);
        const auto plane_of = [&](i64 panel) { return panel / owners / blocks; };
        const auto owned_by = [&](i64 panel) { return piece_of(slots_, owners, panel % owners); };
        const auto table_of = [&](i64 panel, i64 chunk) {
            const Tile tile{{plane_of(panel) * slots_ + owned_by(panel).first, owned_by(panel).count},
                            Range{0, problem_.width}.from(panel / owners % blocks * block, block)};
            return table_in(memory + (panel * chunks + chunk) * bytes, arrays, tile, chunk == 0);
        };
        Flag fault;
        team.run(panels * chunks, 0, [&](i64 task, char*) {
            const i64 panel = task / chunks, chunk = task % chunks;
            const Table table = table_of(panel, chunk);
            const Range own = piece_of(rows_, chunks, chunk), rows{plane_of(panel) * rows_ + own.first, own.count};
            open(arrays, table, chunk == 0);
            if (!fold(arrays, table, rows)) fault.raise();
        });
        if (fault) return false;

        const i64 height = TILE / block, tiles = ceil_div(most_slots, height);
        team.run(schedule_.tasks, 0, [&](i64 task, char*) {
            const Range own = piece_of(panels * tiles, schedule_.tasks, task);
            for (i64 number = own.first; number < own.end(); number++) {
                const i64 panel = number / tiles;
                const Table first = table_of(panel, 0);
                const Range slots = Range{0, first.tile.rows.count}.from(number % tiles * height, height);
                if (slots.count > 0)
                    close_slots(arrays, first, slots, chunks - 1,
                                [&](i64 later) { return table_of(panel, later + 1); });
            }
        });
        return true;
    }

    const i64 rows_ = problem_.lookup.rows / schedule_.planes,
              slots_ = problem_.slots / schedule_.planes;  // of a plane
};

}  // namespace

Kernel* make_private_tables(const Problem& problem, const Schedule& schedule) {
    return new PrivateTables(problem, schedule);
}
