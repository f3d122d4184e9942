// The kernels that reduce groups of rows: bags, which come grouped, and scatters, which sort their updates first.
#pragma once
#include "index/direct.hpp"
#include "index/groups.hpp"
#include "index/sorting.hpp"

// The least x in [0, limit] whose cost, which never falls, reaches piece / pieces of the cost of `limit`.
template <class Cost>
i64 cut_by_cost(i64 limit, i64 pieces, i64 piece, Cost cost) {
    if (piece == 0 || piece == pieces) return piece ? limit : 0;
    const i64 wanted = cut(cost(limit), pieces, piece);
    i64 below = 0;
    while (below < limit) {
        const i64 middle = below + (limit - below) / 2;
        if (cost(middle) >= wanted) limit = middle;
        else below = middle + 1;
    }
    return below;
}

template <class T>
class BagReduction : public Kernel {
  public:
    explicit BagReduction(const Problem& problem) : plan_(problem) {}

    bool run(char* const* arrays, const Team& team) const override {
        const Problem& problem = plan_.problem;
        const BagStarts starts(problem, arrays, team);
        if (!starts.sound || (problem.guarded && !plan_.index.is_sound(arrays, team))) return false;
        const double bytes = double(problem.count + problem.bags) * (problem.width * sizeof(T) + 32);
        const i64 pieces =
            std::min(ceil_div(task_count(team, bytes, problem.bags * plan_.blocks), plan_.blocks), problem.bags);
        Flag fault;
        team.run(pieces * plan_.blocks, bytes, Slots::scratch_bytes(TILE) + GroupReducer<T>::scratch_bytes(plan_),
                 [&](i64 task, char* scratch) {
                     const auto edge = [&](i64 piece) {
                         return cut_by_cost(problem.bags, pieces, piece, [&](i64 bag) { return starts[bag] + bag; });
                     };
                     const i64 begin = edge(task % pieces), end = edge(task % pieces + 1);
                     Arena arena(scratch);
                     Lookups lookups(plan_, arrays, arena.take<i64>(2 * TILE), fault);
                     GroupReducer<T> reducer(plan_, arrays, lookups, starts[end], task / pieces * plan_.block, arena);
                     reducer.reduce_each(starts, begin, end);
                 });
        return !fault;
    }

  private:
    // The members are the index's positions.
    struct Lookups : Sequence<T> {
        Lookups(const GroupPlan<T>& plan, char* const* arrays, i64* scratch, Flag& fault)
            : plan(plan), arrays(arrays), scratch(scratch), fault(fault) {}

        bool describe(i64 first, i64 count, Members<T> members) override {
            const i64 pitch = plan.source.view.pitch() * plan.source.item;
            i64* const offsets = members.offsets;
            const i64* const slots = plan.index.read(arrays, {first, count, 0, 1}, scratch);
            const bool drops = !map_within(slots, count, plan.index.limit, offsets,
                                           [=](i64, auto slot) INLINE_LAMBDA { return slot * pitch; });
            if (drops) {
                if (!plan.index.list(arrays, first, first + count, NOWHERE, offsets, scratch)) {
                    fault.raise();
                    std::fill_n(offsets, count, NOWHERE);
                }
                in_batches<LANES<i64>>(count, [=](i64 k, auto n) INLINE_LAMBDA {
                    const auto listed = load<i64, n>(offsets + k);
                    store(offsets + k, listed * pitch | (listed & NOWHERE));  // NOWHERE's low bits are 0, so it stays
                });
            }
            if (plan.weights.view.given()) plan.weights.copy(arrays, {first, count, 0, 1}, members.weights);
            if (plan.winners.view.given())
                for (i64 k = 0; k < count; k++) members.positions[k] = first + k;
            return drops;
        }

        void prefetch_beyond(i64 first, i64 end) override {
            for (i64 k = round_up(std::max(first, end - PIECE), 8); k < end; k += 8)
                prefetch(index.starts[0], (k + TILE) * index.pitches[0]);
        }

        const GroupPlan<T>& plan;
        char* const* const arrays;
        const Slots::Streams index = plan.index.streams(arrays, 0);
        i64* const scratch;
        Flag& fault;
    };

    const GroupPlan<T> plan_;
};

// Also the transpose of a bag sum, where a position's row of the source is that of its bag.
template <class T>
class SortedScatter : public Kernel {
  public:
    explicit SortedScatter(const Problem& problem)
        : plan_(problem),
          rows_(problem.planes / problem.repeats * problem.count),
          slots_(problem.planes / problem.repeats * problem.slots),
          fills_gaps_(!problem.in_place && problem.width * plan_.result.item >= CACHE_LINE &&
                      (problem.result.given() ? problem.result : problem.winners).step == 1) {
        if (DirectScatter::suits(problem)) direct_.emplace(plan_.problem, PIECE);
    }

    bool run(char* const* arrays, const Team& team) const override {
        const Problem& problem = plan_.problem;
        if (const std::optional<bool> sound = direct_ ? direct_->run(arrays, team) : std::nullopt) return *sound;
        const bool ragged = problem.offsets.given(), ownerless = ragged && problem.bags == 0;
        const BagStarts starts(problem, arrays, team);
        if (!starts.sound || (ownerless && !plan_.index.is_sound(arrays, team))) return false;
        const SortedUpdates sorted(plan_.index, ownerless ? 0 : rows_, slots_, arrays, team);
        if (!sorted.sound) return false;

        const Buffer<i64> owners(team, ragged ? rows_ : 0);
        for (i64 bag = 0; ragged && bag < problem.bags; bag++)
            std::fill(owners + starts[bag], owners + starts[bag + 1], bag);
        const Buffer<T> weight_copy(team, problem.weights.given() ? rows_ : 0);
        const T* const weights =
            weight_copy ? static_cast<const T*>(plan_.weights.read(arrays, {0, rows_, 0, 1}, weight_copy)) : nullptr;

        const i64 row_cost = plan_.block * sizeof(T), update_cost = row_cost + 128,
                  slot_cost = problem.in_place ? 0 : row_cost;
        const i64 sheets = problem.repeats * plan_.blocks;
        const double bytes = sheets * (double(sorted.count()) * update_cost + double(slots_) * slot_cost);
        const i64 tasks = task_count(team, bytes, sheets * slots_), pieces = ceil_div(tasks, sheets),
                  bundles = std::min(tasks, sheets);
        team.run(pieces * bundles, bytes, GroupReducer<T>::scratch_bytes(plan_), [&](i64 task, char* scratch) {
            const auto edge = [&](i64 piece) {
                return cut_by_cost(slots_, pieces, piece,
                                   [&](i64 slot) { return sorted.first_of(slot) * update_cost + slot * slot_cost; });
            };
            const i64 low = edge(task % pieces), high = edge(task % pieces + 1);
            for (i64 sheet = cut(sheets, bundles, task / pieces); sheet < cut(sheets, bundles, task / pieces + 1);
                 sheet++) {
                Updates updates(plan_, sorted, owners, weights, sheet / plan_.blocks * rows_);
                reduce_slots(arrays, updates, sheet / plan_.blocks * slots_, low, high,
                             sheet % plan_.blocks * plan_.block, scratch);
            }
        });
        return true;
    }

  private:
    // The members are the sorted updates.
    struct Updates : Sequence<T> {
        Updates(const GroupPlan<T>& plan, const SortedUpdates& sorted, const i64* owners, const T* weights, i64 origin)
            : plan(plan), sorted(sorted), owners(owners), weights(weights), origin(origin) {}

        bool describe(i64 first, i64 count, Members<T> members) override {
            const View& source = plan.source.view;
            const i64 item = plan.source.item, pitch = source.pitch() * item;
            i64* const rows = members.offsets;
            sorted.copy_rows(first, count, rows);
            if (weights)
                for (i64 k = 0; k < count; k++) members.weights[k] = weights[rows[k]];
            const auto locate = [=](auto offset_of) {
                for (i64 k = 0; k < count; k++) rows[k] = offset_of(rows[k]);
            };
            if (owners) locate([=, bags = owners](i64 row) { return bags[row] * pitch; });
            else if (source.rows.size() == 1) locate([=, start = origin](i64 row) { return (start + row) * pitch; });
            else if (source.rows.size() > 2) locate([&](i64 row) { return source.offset(origin + row) * item; });
            else {  // as for bags of one length. Dividing by multiplying is exact below 2**50
                const Axis inner = source.rows[0], outer = source.rows[1];
                locate([=, start = origin, inverse = 1.0 / inner.extent](i64 row) {
                    const i64 laps = i64((start + row + 0.5) * inverse);
                    return (start + row - laps * inner.extent) * pitch + laps * outer.stride * item;
                });
            }
            if (plan.winners.view.given())
                for (i64 k = 0; k < count; k++) members.positions[k] = sorted.row(first + k) % plan.problem.count;
            return false;
        }

        const GroupPlan<T>& plan;
        const SortedUpdates& sorted;
        const i64* const owners;
        const T* const weights;
        const i64 origin;
    };

    // Writes one block of columns of the slots from `low` to `high`, whose rows in the results count from `origin`.
    void reduce_slots(char* const* arrays, Updates& updates, i64 origin, i64 low, i64 high, i64 column,
                      char* scratch) const {
        const SortedUpdates& sorted = updates.sorted;
        const i64 end = sorted.first_of(high);
        GroupReducer<T> reducer(plan_, arrays, updates, end, column, Arena(scratch));
        const auto write_empty = [&](i64 from, i64 to) INLINE_LAMBDA {
            if (from < to) reducer.write_empty(origin + from, to - from);
        };
        if (!fills_gaps_ && !plan_.problem.in_place) write_empty(low, high);
        for (i64 first = sorted.first_of(low), next; first < end; first = next) {
            const i64 slot = sorted.slot(first);
            for (next = first + 1; next < end && sorted.slot(next) == slot;) next++;
            if (!fills_gaps_ && first + AHEAD < end) reducer.prefetch_result(origin + sorted.slot(first + AHEAD));
            if (fills_gaps_) write_empty(std::exchange(low, slot + 1), slot);
            reducer.reduce(first, next, origin + slot);
        }
        if (fills_gaps_) write_empty(low, high);
    }

    const GroupPlan<T> plan_;
    const i64 rows_, slots_;  // of all the planes that have an index of their own
    const bool fills_gaps_;   // the slots with no update are written on the way, rather than all slots beforehand
    std::optional<DirectScatter> direct_;
};

inline Kernel* new_bag_reduction(const Problem& problem) { return new_for_working_type<BagReduction>(problem); }
inline Kernel* new_sorted_scatter(const Problem& problem) { return new_for_working_type<SortedScatter>(problem); }
