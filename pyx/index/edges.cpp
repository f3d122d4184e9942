// Passes messages along edges. Grouped by target, the edges are bags of their sources' rows.
#include "index/groups.hpp"
#include "index/kernels.hpp"

namespace {

class EdgeReduction : public GroupKernel {
  public:
    EdgeReduction(const Problem& problem, const Schedule& schedule) : GroupKernel(problem, schedule) {}

    bool run(char* const* arrays, const Team& team) const override {
        const GroupedRows grouped(problem_, schedule_, index_, problem_.lookup.rows, arrays, team);
        if (!grouped.sound) return false;
        const bool reads_all = grouped.groups().starts[problem_.slots] == problem_.lookup.rows;
        if ((problem_.guarded || !reads_all) && !sources_.is_sound(arrays, team, schedule_.index_tasks)) return false;
        return reduce(arrays, team, Targets(*this, arrays, grouped));
    }

  private:
    // The members are the edges.
    struct Targets : Grouping {
        Targets(const EdgeReduction& kernel, char* const* arrays, const GroupedRows& grouped)
            : Grouping(grouped.groups()), kernel(kernel), arrays(arrays), grouped(grouped) {}

        Found describe(Range members, Members& into) const override {
            const Problem& problem = kernel.problem_;
            const auto list_sources = [&](Range edges) {
                return kernel.sources_.list(arrays, edges, 0, NOWHERE, into.offsets);
            };
            const bool reads_edges = !problem.sources_are_grouped || problem.weights.given() || problem.has_positions;
            if (reads_edges) {
                into.first_row = grouped.first_of_run(members);
                if (into.first_row < 0 && !grouped.list(members, into.rows)) return Found::fault;
            }
            if (problem.sources_are_grouped) return list_sources(members);
            if (into.first_row >= 0) return list_sources({into.first_row, members.count});
            return kernel.sources_.pick(arrays, into.rows, members.count, NOWHERE, into.offsets);
        }

        const EdgeReduction& kernel;
        char* const* const arrays;
        const GroupedRows& grouped;
    };

    const Offsets sources_{problem_.sources};
};

}  // namespace

Kernel* make_edge_reduction(const Problem& problem, const Schedule& schedule) {
    return new EdgeReduction(problem, schedule);
}
