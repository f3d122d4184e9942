// The reduction of bags. The lookup's offsets count bytes.
#pragma once
#include <numeric>

#include "index/groups.hpp"

// Where each bag starts in the index, and then the index's length. A copy, so what was checked is what is used.
class BagStarts {
  public:
    BagStarts(const Problem& problem, char* const* arrays, const Team& team) : starts_(team, problem.bags + 1) {
        const View& offsets = problem.offsets;
        const i64 bags = problem.bags, tasks = std::min(problem.schedule.index_tasks, bags / TILE + 1);
        const Convert convert = converter(offsets.dtype, DType::i64);
        i64* const starts = starts_;
        starts[bags] = bags ? problem.lookup.rows : 0;
        Flag unsorted;
        team.run(tasks, 0, [&](i64 task, char*) {
            const auto [first, count] = piece_of(bags, tasks, task);
            if (!count) return;
            if (offsets.given())
                convert(offsets.data(arrays) + first * offsets.pitch() * size_of(offsets.dtype), offsets.pitch(),
                        starts + first, 1, count);
            else
                for (i64 bag = first, length = starts[bags] / bags; bag < first + count; bag++)
                    starts[bag] = bag * length;
            if (!ascends(starts + first, count)) unsorted.raise();
        });
        sound = !unsorted && starts[0] == 0;
        for (i64 task = 1; bags && task <= tasks; task++) sound &= ascends(starts + cut(bags, tasks, task) - 1, 2);
    }

    operator const i64*() const { return starts_; }

    bool sound;

  private:
    const Buffer<i64> starts_;
};

// For results that are empty.
class Check : public IndexKernel {
  public:
    explicit Check(const Problem& problem) : IndexKernel(problem) {}

    bool run(char* const* arrays, const Team& team) const override {
        return BagStarts(problem_, arrays, team).sound && is_sound(arrays, team);
    }
};

class BagReduction : public GroupKernel {
  public:
    BagReduction(const Problem& problem, bool stages) : GroupKernel(problem, stages) {}

    bool run(char* const* arrays, const Team& team) const override {
        const BagStarts starts(problem_, arrays, team);
        if (!starts.sound || (problem_.guarded && !is_sound(arrays, team))) return false;
        Bags bags(*this, arrays);
        bags.groups = problem_.bags, bags.starts = starts;
        return reduce(arrays, team, bags);
    }

  private:
    // The members are the rows of the index.
    struct Bags : Grouping {
        Bags(const BagReduction& kernel, char* const* arrays) : kernel(kernel), arrays(arrays) {}

        Found describe(Range members, Members into) const override {
            if (!members.count) return Found::all_valid;
            if (kernel.problem_.weights.given()) kernel.weights_.copy(arrays, {members, {0, 1}}, into.weights);
            if (kernel.problem_.has_positions) std::iota(into.positions, into.positions + members.count, members.first);
            return kernel.index_.list(arrays, members, 0, NOWHERE, into.offsets);
        }

        const BagReduction& kernel;
        char* const* const arrays;
    };
};
