// Scans by group. Nothing is sorted or moved: each group has a state in a table, and the steps are taken in order.
// Where the labels are sorted already, each run of them is a series of its own.
#include "scan/labels.hpp"
#include "scan/walker.hpp"

namespace scan {
namespace {

class GroupedScan : public Kernel {
  public:
    GroupedScan(Loops* loops, const Walk& walk, const Grouping& grouping)
        : walker_(loops, walk), grouping_(grouping), shares_(ceil_div(walk.steps, grouping.rows_per_task)) {}

    bool run(char* const* arrays, const Team& team) const override {
        const Array& given = grouping_.labels;
        const Labels labels(arrays[given.place], given.dtype, given.step, walker_.steps);
        const Survey found = survey(labels, team);
        const bool is_sorted = !found.rises || !found.falls;
        const u64 span = u64(found.highest) - u64(found.lowest);
        if (is_sorted && (found.rises + found.falls) * grouping_.shortest_run < walker_.steps) {
            run_by_run(arrays, labels, team);
        } else if (span < u64(grouping_.widest_span)) {
            by_table(arrays, labels, found.lowest, span + 1, team);
        } else {
            const Buffer<std::uint32_t> codes(team, walker_.steps);
            const i64 groups = labels.renumber(codes, team);
            by_table(arrays, Labels(codes, DType::u32, 1, walker_.steps), 0, groups, team);
        }
        return true;
    }

  private:
    Range rows_of(i64 share) const {
        return Range{0, walker_.steps}.from(share * grouping_.rows_per_task, grouping_.rows_per_task);
    }

    Survey survey(const Labels& labels, const Team& team) const {
        const Buffer<Survey> parts(team, shares_);
        team.run(shares_, 0, [&](i64 share, char*) { parts[share] = labels.survey(rows_of(share)); });
        for (i64 share = 1; share < shares_; share++) parts[0].include(parts[share]);
        return parts[0];
    }

    void run_by_run(char* const* arrays, const Labels& labels, const Team& team) const {
        const i64 state_bytes = walker_.states(walker_.width) * walker_.loops->state_bytes;
        const i64 scratch_bytes = Arena::bytes(state_bytes, 1) + walker_.staging_bytes();
        team.run(walker_.tiles(walker_.width) * shares_, scratch_bytes, [&](i64 task, char* scratch) {
            Arena arena(scratch);
            char* const states = arena.take<char>(state_bytes);
            const Tile tile = walker_.tile(task / shares_, walker_.width);
            labels.each_run(rows_of(task % shares_), [&](Range run) {
                walker_.visit(Pass::scan, arrays, tile, run, true, states, arena.rest<char>());
            });
        });
    }

    void by_table(char* const* arrays, const Labels& labels, i64 lowest, i64 groups, const Team& team) const {
        const Loops& loops = *walker_.loops;
        const i64 column_bytes = groups * loops.state_bytes / (walker_.along ? loops.lanes : 1);
        const i64 fitting = std::max<i64>(grouping_.table_bytes / column_bytes, 1) * loops.lanes;
        const i64 width = std::min(walker_.width, fitting), table_bytes = walker_.states(width) * column_bytes;
        team.run(walker_.tiles(width), Arena::bytes(table_bytes, 1) + walker_.staging_bytes(),
                 [&](i64 task, char* scratch) {
                     Arena arena(scratch);
                     char* const table = arena.take<char>(table_bytes);
                     const Tile tile = walker_.tile(task, width);
                     loops.clear(table, groups * walker_.states(tile.lines.count), !walker_.along);
                     std::uint32_t offsets[Labels::BATCH];
                     for (i64 done = 0; done < walker_.steps; done += Labels::BATCH) {
                         const Range steps = walker_.next_steps({0, walker_.steps}, done, Labels::BATCH);
                         labels.offsets(steps, lowest, groups, offsets);
                         walker_.visit(Pass::scan, arrays, tile, steps, false, table, arena.rest<char>(), offsets);
                     }
                 });
    }

    const Walker walker_;
    const Grouping grouping_;
    const i64 shares_;
};

}  // namespace

Kernel* make_grouped_scan(Loops* loops, const Walk& walk, const Grouping& grouping) {
    return new GroupedScan(loops, walk, grouping);
}

}  // namespace scan
