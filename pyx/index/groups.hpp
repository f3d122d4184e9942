// Reduces groups of rows, each into one row of the results. Bags come grouped, and a scatter is grouped by sorting.
//
// A long group is cut into pieces, which any task may take. Their states are merged afterwards in the wider type, so
// one huge group neither leaves threads idle nor loses accuracy.
#pragma once
#include "index/offsets.hpp"
#include "index/row_folds.hpp"

constexpr i64 PIECE = TILE / 2;     // the most members that are folded in registers
constexpr i64 NOWHERE = INT64_MIN;  // the offset of a member that is dropped

// What is known about consecutive members.
struct Members {
    i64* offsets;    // of their rows in the source, in bytes
    char* weights;   // if there are any, as the problem's `term`
    i64* positions;  // if winners are wanted
};

// Group g has the members from starts[g] up to starts[g + 1].
struct Grouping {
    i64 groups;
    const i64* starts;
    bool skips_empty = false;  // otherwise group g is row g of the results

    virtual Found describe(Range members, Members into) const = 0;  // at most TILE of them
    virtual i64 row_of(i64 group) const { return group; }
};

// Its schedule has `tasks`, `block`, `in_result`, `far` and `streams`.
class GroupKernel : public IndexKernel {
  protected:
    [[gnu::cold]] GroupKernel(const Problem& problem, bool stages)
        : IndexKernel(problem),
          source_(problem_.source, problem_.term),
          weights_(problem_.weights, problem_.term),
          states_(problem_, problem_.term),
          totals_(problem_, problem_.total),
          stages_(stages),
          scales_(problem.weights.given() && problem.reducer != Reducer::sum && problem.reducer != Reducer::mean),
          fold_(row_fold(problem_, stages ? problem.term : problem.source.dtype, problem.weights.given() && !scales_)),
          height_(schedule_.in_result ? PIECE : std::clamp<i64>(4 * TILE / schedule_.block, 1, PIECE)) {}

    // Returns false at a bad index.
    bool reduce(char* const* arrays, const Team& team, const Grouping& grouping) const {
        const i64 members = grouping.starts[grouping.groups], pieces = members > PIECE ? 2 * (members / PIECE + 1) : 0;
        const Buffer<char> piece_states(team, pieces * states_.loops.parts * problem_.width * states_.item);
        const Buffer<i64> piece_counts(team, pieces);
        const Call call{arrays, grouping, piece_states, piece_counts};
        const i64 tile_bytes = states_.loops.parts * Arena::bytes(schedule_.in_result ? 0 : height_ * schedule_.block);
        Flag fault, has_long_groups;
        run_blocks(team, schedule_.tasks, tile_bytes + stages_ * Arena::bytes(PIECE * schedule_.block),
                   [&](i64 task, Range columns, char* scratch) {
                       Worker worker(*this, call, columns, scratch, scratch + tile_bytes);
                       if (!worker.reduce(edge(grouping, task), edge(grouping, task + 1), has_long_groups))
                           fault.raise();
                       if (schedule_.streams) end_streams();
                   });
        if (fault) return false;
        if (has_long_groups)
            run_blocks(team, schedule_.tasks, 2 * totals_.loops.parts * Arena::bytes(schedule_.block),
                       [&](i64 task, Range columns, char* scratch) {
                           for (i64 group = edge(grouping, task).group, end = edge(grouping, task + 1).group;
                                group < end; group++)
                               if (call.members_of(group).count > PIECE) merge_pieces(call, group, columns, scratch);
                       });
        return true;
    }

    const Access source_, weights_;

  private:
    struct Call {
        char* const* arrays;
        const Grouping& grouping;
        char* piece_states;
        i64* piece_counts;

        Range members_of(i64 group) const {
            return {grouping.starts[group], grouping.starts[group + 1] - grouping.starts[group]};
        }

        // Among any PIECE members, one long group at most begins, and one at most has a later piece that begins.
        i64 piece_number(i64 group, i64 member) const {
            return member / PIECE * 2 + (member == grouping.starts[group]);
        }
    };

    struct Edge {
        i64 group, member;
        auto operator<=>(const Edge&) const = default;
    };

    // Where a task starts, if each member and each group is a unit of work: at a group, or at a piece of a long one.
    Edge edge(const Grouping& grouping, i64 task) const {
        const i64* const starts = grouping.starts;
        if (task == 0 || task == schedule_.tasks)
            return task ? Edge{grouping.groups, starts[grouping.groups]} : Edge{0, starts[0]};
        const i64 work = cut(starts[grouping.groups] + grouping.groups, schedule_.tasks, task);
        const i64* const next = std::partition_point(
            starts, starts + grouping.groups, [&](const i64& start) { return start + (&start - starts) <= work; });
        const i64 group = std::max<i64>(next - starts - 1, 0);
        if (group == grouping.groups) return {group, starts[group]};
        const i64 within = std::min(work - starts[group] - group, starts[group + 1] - starts[group] - 1);
        return {group, starts[group] + std::max<i64>(within, 0) / PIECE * PIECE};
    }

    StateTile states_of_piece(const Call& call, i64 piece, Range columns) const {
        const i64 first = piece * states_.loops.parts * problem_.width + columns.first;
        return {call.piece_states + first * states_.item, problem_.width};
    }

    void merge_pieces(const Call& call, i64 group, Range columns, char* scratch) const {
        const i64 parts = totals_.loops.parts;
        const StateTile total{scratch, columns.count}, widened = totals_.after(total, parts * columns.count);
        const Tile row{{call.grouping.row_of(group), 1}, columns};
        const Range members = call.members_of(group);
        const Convert widen = converter(problem_.term, problem_.total);
        i64 count = 0;
        totals_.open(call.arrays, row, total);
        for (i64 member = members.first; member < members.end(); member += PIECE) {
            const i64 piece = call.piece_number(group, member);
            const StateTile own = states_of_piece(call, piece, columns);
            for (i64 p = 0; p < parts; p++)
                widen(states_.after(own, p * own.pitch).data, 1, totals_.after(widened, p * columns.count).data, 1,
                      columns.count);
            totals_.loops.merge(total, widened, columns.count);
            count += __atomic_load_n(call.piece_counts + piece, __ATOMIC_RELAXED);
        }
        totals_.close(call.arrays, row, total, &count);
    }

    // One task's way through its groups, for one block of columns.
    class Worker {
      public:
        Worker(const GroupKernel& kernel, const Call& call, Range columns, char* tile, char* stage)
            : kernel_(kernel), problem_(kernel.problem_), call_(call), columns_(columns), tile_(tile), stage_(stage) {}

        bool reduce(Edge at, Edge end, Flag& has_long_groups) {
            const i64* const starts = call_.grouping.starts;
            last_member_ = end.member;
            while (at < end && !fault_) {
                const i64 group_end = starts[at.group + 1];
                if (group_end - starts[at.group] > PIECE) {
                    has_long_groups.raise();
                    const i64 piece_end = std::min(at.member + PIECE, group_end);
                    fold_piece(call_.piece_number(at.group, at.member), {at.member, piece_end - at.member});
                    at = {at.group + (piece_end == group_end), piece_end};
                } else {
                    const i64* const most = starts + std::min(end.group, at.group + kernel_.height_);
                    const i64 last = std::upper_bound(starts + at.group, most + 1, at.member + PIECE) - starts - 1;
                    fold_groups({at.group, last - at.group});
                    at = {last, starts[last]};
                }
            }
            return !fault_;
        }

      private:
        void fold_piece(i64 piece, Range members) {
            const StateTile states = kernel_.states_of_piece(call_, piece, columns_);
            starts_[0] = rows_[0] = 0, starts_[1] = members.count;
            GroupBatch batch = batch_of(members.first, 1);
            batch.after = states.data, batch.part_pitch = states.pitch;
            kernel_.fold_(batch);
            __atomic_store_n(call_.piece_counts + piece, starts_[1], __ATOMIC_RELAXED);  // the same for every block
        }

        void fold_groups(Range groups) {
            const Grouping& grouping = call_.grouping;
            const i64 *const starts = grouping.starts + groups.first, first = starts[0];
            i64 count = 0;
            if (grouping.skips_empty) {
                for (i64 g = 0; g < groups.count; count += starts[g] < starts[g + 1], g++)
                    starts_[count] = starts[g] - first, rows_[count] = grouping.row_of(groups.first + g);
            } else {
                each_vector<i64>(count = groups.count, [&](i64 g, auto access) INLINE_LAMBDA {
                    access.put(starts_ + g, access.get(starts + g) - first),
                        access.put(rows_ + g, iota<i64>() + (groups.first + g));
                });
            }
            starts_[count] = starts[groups.count] - first;
            GroupBatch batch = batch_of(first, count);
            if (kernel_.schedule_.in_result) fold_into_result(batch);
            else fold_through_tile(batch);
        }

        void fold_into_result(GroupBatch& batch) const {
            const View &background = problem_.background, &result = problem_.result;
            const i64 item = kernel_.states_.item;
            batch.after = call_.arrays[result.place] + columns_.first * item, batch.after_pitch = result.pitch();
            if (background.given())
                batch.before = call_.arrays[background.place] + columns_.first * item,
                batch.before_pitch = background.pitch();
            else batch.empty = &background.constant;
            batch.streams = kernel_.schedule_.streams && starts_a_line(batch.after);
            for (i64 g = 0; call_.grouping.skips_empty && g < batch.groups; g++)
                prefetch<Cache::second>(static_cast<char*>(batch.after), rows_[g] * batch.after_pitch * item);
            kernel_.fold_(batch);
        }

        void fold_through_tile(GroupBatch& batch) {
            const States& states = kernel_.states_;
            const StateTile tile{tile_, batch.groups * batch.width};
            // Calls visit(rows of the results, their states, the first of their groups) for each run of rows.
            const auto each_run = [&](auto visit) {
                const i64 run = call_.grouping.skips_empty ? 1 : batch.groups;
                for (i64 g = 0; g < batch.groups; g += run)
                    visit(Tile{{rows_[g], run}, columns_}, states.after(tile, g * batch.width), g);
            };
            i64 numbers[PIECE], counts[PIECE];
            for (i64 g = 0; g < batch.groups; g++) numbers[g] = g, counts[g] = starts_[g + 1] - starts_[g];
            batch.rows = numbers, batch.after = tile.data, batch.part_pitch = tile.pitch;
            batch.before_pitch = batch.after_pitch = batch.width;
            if (problem_.starts_from_background) {
                each_run([&](Tile rows, StateTile own, i64) { states.open(call_.arrays, rows, own); });
                batch.before = tile.data;
            }
            kernel_.fold_(batch);
            each_run([&](Tile rows, StateTile own, i64 g) { states.close(call_.arrays, rows, own, counts + g); });
        }

        // The groups in `starts_`, whose members count from `first`. Dropped ones are taken out.
        GroupBatch batch_of(i64 first, i64 groups) {
            const Range listed = Range{0, last_member_}.from(first, starts_[groups] + AHEAD);
            const Found found =
                call_.grouping.describe(listed, {offsets_, reinterpret_cast<char*>(weights_), positions_});
            fill(offsets_ + listed.count, AHEAD, i64(0));
            fault_ |= found == Found::fault;
            if (found != Found::all_valid) remove_dropped(groups);
            const View& source = problem_.source;
            const char* rows =
                displaced(source.data(call_.arrays), columns_.first * source.step * kernel_.source_.item);
            if (kernel_.stages_) copy_to_stage(std::exchange(rows, stage_), starts_[groups]);
            return {.source = rows,
                    .offsets = offsets_,
                    .weights = weights_,
                    .positions = positions_,
                    .starts = starts_,
                    .rows = rows_,
                    .groups = groups,
                    .width = columns_.count,
                    .far = kernel_.schedule_.far && !kernel_.stages_};
        }

        void remove_dropped(i64 groups) {
            with_size(kernel_.states_.item, [&]<class Weight>(Weight) {
                Weight* const weights = reinterpret_cast<Weight*>(weights_);
                for (i64 g = 0, k = 0, kept = 0; g < groups; starts_[++g] = kept)
                    for (; k < starts_[g + 1]; kept += offsets_[k++] != NOWHERE) {
                        offsets_[kept] = offsets_[k];
                        if (problem_.weights.given()) weights[kept] = weights[k];
                        if (problem_.has_positions) positions_[kept] = positions_[k];
                    }
            });
        }

        // For members that the loops cannot read where they lie.
        void copy_to_stage(const char* source, i64 count) {
            const i64 width = columns_.count, step = problem_.source.step, row_bytes = width * kernel_.states_.item;
            const Convert convert = converter(problem_.source.dtype, problem_.term);
            for (i64 k = 0; k < count; k++) {
                prefetch_bytes(displaced(source, offsets_[k + AHEAD / 2]),
                               step == 1 ? width * kernel_.source_.item : 1);
                convert(source + std::exchange(offsets_[k], k * row_bytes), step, stage_ + k * row_bytes, 1, width);
            }
            if (!kernel_.scales_) return;
            if (problem_.term == DType::f32) scale<float>(count);
            else if (problem_.term == DType::f64) scale<double>(count);
            else scale<i64>(count);
        }

        // Multiplies each staged row by its weight.
        template <class T>
        void scale(i64 count) {
            T* row = reinterpret_cast<T*>(stage_);
            for (i64 k = 0, width = columns_.count; k < count; k++, row += width) {
                const T weight = reinterpret_cast<const T*>(weights_)[k];
                each_vector<T>(width, [=](i64 c, auto access)
                                          INLINE_LAMBDA { access.put(row + c, access.get(row + c) * weight); });
                if (std::is_floating_point_v<T> || size_of(problem_.result.dtype) == 8) continue;
                i64 wrapped[TILE];  // a product of narrow integers wraps before it is compared
                converter(problem_.term, problem_.result.dtype)(row, 1, wrapped, 1, width);
                converter(problem_.result.dtype, problem_.term)(wrapped, 1, row, 1, width);
            }
        }

        const GroupKernel& kernel_;
        const Problem& problem_;
        const Call& call_;
        const Range columns_;
        char *const tile_, *const stage_;
        i64 last_member_;
        bool fault_ = false;
        alignas(CACHE_LINE) i64 offsets_[PIECE + 2 * AHEAD],
            positions_[PIECE + AHEAD], rows_[PIECE], starts_[PIECE + 1];
        alignas(CACHE_LINE) char weights_[(PIECE + AHEAD) * sizeof(double)];
    };

    const States states_, totals_;
    const bool stages_, scales_;  // rows are copied before they are folded; and then multiplied by their weights
    const FoldGroups fold_;
    const i64 height_;  // the most groups in a batch
};
