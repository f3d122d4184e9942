#include "index/groups.hpp"

// One task's way through its groups, for one block of columns.
class GroupKernel::Worker {
  public:
    Worker(const GroupKernel& kernel, const Call& call, Range columns, char* tile, char* weights, char* stage)
        : kernel_(kernel),
          problem_(kernel.problem_),
          call_(call),
          columns_(columns),
          heads_(kernel.heads_of(columns)),
          tile_(tile),
          weights_(weights),
          stage_(stage) {}

    bool reduce(i64 task) {
        const Groups::Share share = call_.grouping.share(kernel_.schedule_.tasks, task);
        last_member_ = share.end.member;
        const auto on_piece = [&](i64 piece, Range members) {
            if (columns_.first == 0) call_.long_groups.note(piece, members);
            fold_piece(piece, members);
        };
        call_.grouping.walk(share, kernel_.height_, [&](Range groups) { fold_groups(groups); }, on_piece);
        return !fault_;
    }

  private:
    void fold_piece(i64 piece, Range members) {
        const StateTile states = kernel_.states_of_piece(call_, piece, columns_);
        rows_[0] = 0;
        starts_[0] = 0;
        starts_[1] = members.count;
        GroupBatch batch = batch_of(members.first, 1);
        batch.after.data = states.data;
        batch.part_pitch = states.pitch;
        kernel_.fold_(batch);
        __atomic_store_n(call_.piece_counts + piece, starts_[1], __ATOMIC_RELAXED);  // the same for every block
    }

    void fold_groups(Range groups) {
        const Grouping& grouping = call_.grouping;
        const i64 *const starts = grouping.starts + groups.first, first = starts[0];
        i64 count = grouping.skips_empty ? 0 : groups.count;
        if (grouping.skips_empty) {
            for (i64 g = 0; g < groups.count; g++) {  // the next one overwrites one that is empty
                starts_[count] = starts[g] - first;
                rows_[count] = grouping.row_of(groups.first + g);
                count += starts[g] < starts[g + 1];
            }
        } else {
            each_vector<i64>(count, [&](i64 g, auto access) INLINE_LAMBDA {
                access.put(starts_ + g, access.get(starts + g) - first);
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
        const i64 item = size_of(result.dtype);
        u64 empty = 0;
        batch.divides = problem_.reducer == Reducer::mean;
        batch.narrows = item < kernel_.states_.item;
        batch.after = {call_.arrays[result.place] + columns_.first * item, result.pitch()};
        if (background.given()) {
            batch.before = {call_.arrays[background.place] + columns_.first * item, background.pitch()};
        } else {
            converter(background.dtype, problem_.term)(&background.constant, 1, &empty, 1, 1);
            const bool adds = batch.divides || problem_.reducer == Reducer::sum;
            if (empty || !adds) batch.empty = &empty;  // a sum of nothing is 0 anyway
        }
        batch.streams = kernel_.schedule_.streams && starts_a_line(batch.after.data);
        if (call_.grouping.skips_empty)
            for (i64 g = 0; g < batch.groups; g++)
                prefetch<Cache::second>(batch.after.data, rows_[g] * batch.after.pitch * item);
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
        count_up(numbers, {0, batch.groups});
        for (i64 g = 0; g < batch.groups; g++) counts[g] = starts_[g + 1] - starts_[g];
        batch.rows = numbers;
        batch.after = {tile.data, batch.width};
        batch.part_pitch = tile.pitch;
        if (problem_.starts_from_background) {
            each_run([&](Tile rows, StateTile own, i64) { states.open(call_.arrays, rows, own); });
            batch.before = batch.after;
        }
        kernel_.fold_(batch);
        each_run([&](Tile rows, StateTile own, i64 g) { states.close(call_.arrays, rows, own, counts + g); });
    }

    // The groups in `starts_`, whose members count from `first`. Dropped ones are taken out.
    GroupBatch batch_of(i64 first, i64 groups) {
        const Range listed = Range{0, last_member_}.from(first, starts_[groups] + AHEAD);
        Members members{offsets_, positions_};
        const Found found = listed.count ? call_.grouping.describe(listed, members) : Found::all_valid;
        fill(offsets_ + listed.count, AHEAD, i64(0));
        fault_ |= found == Found::fault;
        if (found == Found::fault) fill(offsets_, listed.count, NOWHERE);
        const bool is_weighted = problem_.weights.given() && found != Found::fault && starts_[groups];
        const void* const weights = is_weighted ? weights_of(members, starts_[groups], found) : nullptr;
        if (problem_.has_positions && members.first_row >= 0) count_up(positions_, {members.first_row, listed.count});
        if (found != Found::all_valid) remove_dropped(groups);
        const char* const rows = kernel_.source_.at(call_.arrays, 0, columns_.first);
        const Schedule& schedule = kernel_.schedule_;
        if (problem_.lifts) lift_to_stage(starts_[groups]);
        else if (schedule.stages) copy_to_stage(rows, starts_[groups]);
        return {.source = schedule.stages ? stage_ : rows,
                .offsets = offsets_,
                .weights = weights,
                .positions = positions_,
                .starts = starts_,
                .rows = rows_,
                .groups = groups,
                .width = columns_.count,
                .heads = heads_.count,
                .head_width = problem_.head_width,
                .head_start = head_start(),
                .member_pitch = PIECE * columns_.count,
                .far = schedule.far && !schedule.stages,
                .remote = schedule.remote && !schedule.stages};
    }

    // They are read where they lie, unless they must be changed or read beyond.
    const void* weights_of(const Members& members, i64 count, Found found) const {
        const Access& weights = kernel_.weights_;
        const Tile tile{{members.first_row, count}, heads_};
        if (members.first_row < 0)
            weights.copy_listed(call_.arrays, members.rows, count, heads_, weights_, heads_.count);
        else if (found == Found::drops || kernel_.schedule_.scales || kernel_.has_heads())
            weights.copy(call_.arrays, tile, weights_);
        else return weights.read(call_.arrays, tile, weights_);
        return weights_;
    }

    i64 head_start() const { return columns_.first - heads_.first * problem_.head_width; }

    void remove_dropped(i64 groups) {
        with_size(kernel_.states_.item, [&]<class Weight>(Weight) {
            Weight* const weights = reinterpret_cast<Weight*>(weights_);
            const i64 heads = problem_.weights.given() ? heads_.count : 0;
            for (i64 g = 0, k = 0, kept = 0; g < groups; g++) {
                for (; k < starts_[g + 1]; k++) {  // the next one overwrites one that is dropped
                    offsets_[kept] = offsets_[k];
                    for (i64 h = 0; h < heads; h++) weights[kept * heads + h] = weights[k * heads + h];
                    if (problem_.has_positions) positions_[kept] = positions_[k];
                    kept += offsets_[k] != NOWHERE;
                }
                starts_[g + 1] = kept;
            }
        });
    }

    // For members that the loops cannot read where they lie.
    void copy_to_stage(const char* source, i64 count) {
        const i64 width = columns_.count, step = problem_.source.step, row_bytes = width * kernel_.states_.item;
        const Convert convert = converter(problem_.source.dtype, problem_.term);
        for (i64 k = 0; k < count; k++) {
            prefetch_bytes(displaced(source, offsets_[k + AHEAD / 2]), step == 1 ? width * kernel_.source_.item : 1);
            convert(source + offsets_[k], step, stage_ + k * row_bytes, 1, width);
            offsets_[k] = k * row_bytes;
        }
        if (!kernel_.schedule_.scales) return;
        if (problem_.term == DType::f32) scale<float>(count);
        else if (problem_.term == DType::f64) scale<double>(count);
        else scale<i64>(count);
    }

    void lift_to_stage(i64 count) {
        const i64 width = columns_.count, pitch = PIECE * width;
        double* const states = reinterpret_cast<double*>(stage_);
        Strided sources[MOST_ARRAYS];
        for (size_t array = 0; array < kernel_.unlifted_.size(); array++) {
            const Access& terms = kernel_.unlifted_[array];
            double* const copy = states + (kernel_.states_.loops.parts + array) * pitch;
            terms.copy_listed(call_.arrays, positions_, count, columns_, copy, width);
            sources[array] = {lifted_as(terms.view), reinterpret_cast<const char*>(copy), 1};
        }
        kernel_.lift_(sources, states, pitch, count * width);
        for (i64 k = 0; k < count; k++) offsets_[k] = k * width * sizeof(double);
    }

    // Multiplies each staged row by its weights.
    template <class T>
    void scale(i64 count) {
        const i64 width = columns_.count;
        for (i64 k = 0; k < count; k++) {
            T* const row = reinterpret_cast<T*>(stage_) + k * width;
            for (i64 head = 0; head < heads_.count; head++) {
                const T weight = reinterpret_cast<const T*>(weights_)[k * heads_.count + head];
                const i64 start = head * problem_.head_width - head_start();
                T *const first = row + std::max<i64>(start, 0), *const end =
                                                                    row + std::min(start + problem_.head_width, width);
                each_vector<T>(end - first, [=](i64 c, auto access) INLINE_LAMBDA {
                    access.put(first + c, access.get(first + c) * weight);
                });
            }
            if (std::is_floating_point_v<T> || size_of(problem_.result.dtype) == 8) continue;
            i64 wrapped[TILE];  // a product of narrow integers wraps before it is compared
            converter(problem_.term, problem_.result.dtype)(row, 1, wrapped, 1, width);
            converter(problem_.result.dtype, problem_.term)(wrapped, 1, row, 1, width);
        }
    }

    const GroupKernel& kernel_;
    const Problem& problem_;
    const Call& call_;
    const Range columns_, heads_;
    char *const tile_, *const weights_, *const stage_;
    i64 last_member_;
    bool fault_ = false;
    alignas(CACHE_LINE) i64 offsets_[PIECE + 2 * AHEAD], positions_[PIECE + AHEAD], rows_[PIECE], starts_[PIECE + 1];
};

GroupKernel::GroupKernel(const Problem& problem, const Schedule& schedule) : IndexKernel(problem, schedule) {
    require(schedule.block <= TILE, "a block of columns must fit in a tile");
}

bool GroupKernel::reduce(char* const* arrays, const Team& team, const Grouping& grouping) const {
    const i64 pieces = grouping.most_pieces();
    const Buffer<char> piece_states(team, pieces * states_.loops.parts * problem_.width * states_.item);
    const Buffer<i64> piece_counts(team, pieces);
    LongGroups long_groups(grouping, team);
    const Call call{arrays, grouping, long_groups, piece_states, piece_counts};
    const i64 tile_bytes = states_.loops.parts * Arena::bytes(schedule_.in_result ? 0 : height_ * schedule_.block);
    const i64 most_heads = has_heads() ? (schedule_.block - 1) / problem_.head_width + 2 : problem_.weights.given();
    const i64 weight_bytes = Arena::bytes((PIECE + AHEAD) * most_heads + LANES<float>, states_.item);
    const i64 stage_bytes = stage_layers() * Arena::bytes(PIECE * schedule_.block);
    Flag fault;
    run_blocks(team, schedule_.tasks, tile_bytes + weight_bytes + stage_bytes,
               [&](i64 task, Range columns, char* tile) {
                   Worker worker(*this, call, columns, tile, tile + tile_bytes, tile + tile_bytes + weight_bytes);
                   if (!worker.reduce(task)) fault.raise();
                   if (schedule_.streams) end_streams();
               });
    if (fault) return false;
    const std::span<const i64> merged = long_groups.all();
    const i64 count = merged.size(), tasks = std::min(count, pieces * schedule_.block / LEAST_MERGED + 1);
    const i64 merge_bytes = 2 * totals_.loops.parts * Arena::bytes(schedule_.block);
    run_blocks(team, tasks, merge_bytes, [&](i64 task, Range columns, char* scratch) {
        const Range own = piece_of(count, tasks, task);
        for (const i64 group : merged.subspan(own.first, own.count)) merge_pieces(call, group, columns, scratch);
    });
    return true;
}

void GroupKernel::merge_pieces(const Call& call, i64 group, Range columns, char* scratch) const {
    const i64 parts = totals_.loops.parts;
    const StateTile total{scratch, columns.count}, widened = totals_.after(total, parts * columns.count);
    const Tile row{{call.grouping.row_of(group), 1}, columns};
    const Convert widen = converter(problem_.term, problem_.total);
    i64 count = 0;
    totals_.open(call.arrays, row, total);
    call.grouping.each_piece(group, [&](i64 piece, Range) {
        const StateTile own = states_of_piece(call, piece, columns);
        for (i64 p = 0; p < parts; p++)
            widen(states_.after(own, p * own.pitch).data, 1, totals_.after(widened, p * columns.count).data, 1,
                  columns.count);
        totals_.loops.merge(total, widened, columns.count);
        count += __atomic_load_n(call.piece_counts + piece, __ATOMIC_RELAXED);
    });
    totals_.close(call.arrays, row, total, &count);
}
