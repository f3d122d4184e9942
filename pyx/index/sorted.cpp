// Scatter by sorting: the updates are grouped by slot, and each group is reduced. The lookup's offsets count slots.
//
// It is also the transpose of a bag sum, where an update's row of the source is that of its bag.
#include "index/groups.hpp"
#include "index/kernels.hpp"

namespace {

class SortedScatter : public GroupKernel {
  public:
    SortedScatter(const Problem& problem, const Schedule& schedule) : GroupKernel(problem, schedule) {}

    bool run(char* const* arrays, const Team& team) const override {
        const i64 tasks = schedule_.index_tasks;
        const bool ragged = problem_.offsets.given(), ownerless = ragged && problem_.bags == 0;
        const BagStarts bag_starts(problem_, arrays, team);
        if (!bag_starts.sound || (ownerless && !is_sound(arrays, team))) return false;
        const i64 rows = ownerless ? 0 : problem_.lookup.rows;
        const GroupedRows grouped(problem_, schedule_, index_, rows, arrays, team);
        if (!grouped.sound) return false;

        const Buffer<i64> owners(team, ragged ? rows : 0);
        team.run(owners ? tasks : 0, 0, [&](i64 task, char*) {
            const Range bags = piece_of(problem_.bags, tasks, task);
            for (i64 bag = bags.first; bag < bags.end(); bag++)
                fill(owners + bag_starts[bag], bag_starts[bag + 1] - bag_starts[bag], bag);
        });
        if (!schedule_.every_slot && !problem_.in_place) write_background(arrays, team);
        return reduce(arrays, team, Slots(*this, grouped, owners));
    }

  private:
    // The members are the sorted updates.
    struct Slots : Grouping {
        Slots(const SortedScatter& kernel, const GroupedRows& grouped, const i64* owners)
            : Grouping(grouped.groups()), kernel(kernel), grouped(grouped), owners(owners) {}

        Found describe(Range members, Members& into) const override {
            const View& source = kernel.problem_.source;
            const i64 item = kernel.source_.item, pitch = source.pitch() * item, *const rows = into.rows;
            if (!grouped.list(members, into.rows)) return Found::fault;
            const auto locate = [&](auto offset_of) {
                for (i64 k = 0; k < members.count; k++) into.offsets[k] = offset_of(rows[k]);
            };
            if (owners) locate([=, bags = owners](i64 row) { return bags[row] * pitch; });
            else if (source.rows.size() == 1) locate([=](i64 row) { return row * pitch; });
            else locate([&](i64 row) { return source.offset(row) * item; });
            return Found::all_valid;
        }

        const SortedScatter& kernel;
        const GroupedRows& grouped;
        const i64* const owners;
    };

    void write_background(char* const* arrays, const Team& team) const {
        team.run(schedule_.chunks, 0, [&](i64 task, char*) {
            const Tile tile{piece_of(problem_.slots, schedule_.chunks, task), {0, problem_.width}};
            if (problem_.result.given()) result_.copy_from(arrays, tile, background_);
            if (problem_.winners.given()) winners_.copy_from(arrays, tile, no_winner_);
        });
    }

    const Access result_{problem_.result, problem_.result.dtype},
        background_{problem_.background, problem_.result.dtype};
    const Access winners_{problem_.winners, DType::i64}, no_winner_{View{.constant = u64(-1)}, DType::i64};
};

}  // namespace

Kernel* make_sorted_scatter(const Problem& problem, const Schedule& schedule) {
    return new SortedScatter(problem, schedule);
}
