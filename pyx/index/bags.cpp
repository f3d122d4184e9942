// The reduction of bags. The lookup's offsets count bytes.
#include "index/groups.hpp"
#include "index/kernels.hpp"

namespace {

// For results that are empty.
class Check : public IndexKernel {
  public:
    Check(const Problem& problem, const Schedule& schedule) : IndexKernel(problem, schedule) {}

    bool run(char* const* arrays, const Team& team) const override {
        return BagStarts(problem_, arrays, team).sound && is_sound(arrays, team);
    }
};

class BagReduction : public GroupKernel {
  public:
    BagReduction(const Problem& problem, const Schedule& schedule) : GroupKernel(problem, schedule) {}

    bool run(char* const* arrays, const Team& team) const override {
        const BagStarts starts(problem_, arrays, team);
        if (!starts.sound || (problem_.guarded && !is_sound(arrays, team))) return false;
        return reduce(arrays, team, Bags(*this, arrays, starts));
    }

  private:
    // The members are the rows of the index.
    struct Bags : Grouping {
        Bags(const BagReduction& kernel, char* const* arrays, const i64* starts)
            : Grouping({kernel.problem_.bags, starts}), kernel(kernel), arrays(arrays) {}

        Found describe(Range members, Members& into) const override {
            into.first_row = members.first;
            return kernel.index_.list(arrays, members, 0, NOWHERE, into.offsets);
        }

        const BagReduction& kernel;
        char* const* const arrays;
    };
};

}  // namespace

Kernel* make_check(const Problem& problem, const Schedule& schedule) { return new Check(problem, schedule); }

Kernel* make_bag_reduction(const Problem& problem, const Schedule& schedule) {
    return new BagReduction(problem, schedule);
}
