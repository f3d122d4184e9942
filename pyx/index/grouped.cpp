#include "index/grouped.hpp"

GroupedRows::GroupedRows(const Problem& problem, const Schedule& schedule, const Offsets& index, i64 rows,
                         char* const* arrays, const Team& team)
    : problem_(problem), arrays_(arrays), tasks_(schedule.index_tasks) {
    groups_.skips_empty = !schedule.every_slot;
    if (problem.order.given() && rows) take_groups(rows, team);
    else if (problem.lookup.ranged && rows) take_ranges(rows, team);
    else sort(index, rows, team);
}

bool GroupedRows::list(Range members, i64* rows) const {
    if (sorted_) {
        sorted_->copy_rows(members, rows);
        return true;
    }
    const View& order = problem_.order;
    const i64 length = problem_.plane_rows, all_kept = groups_.starts[groups_.count];
    Vec<i64> signs{};
    for (Range run{members.first, 0}; run.end() < members.end(); rows += run.count) {
        // The planes share one order. Their kept rows come first, a plane at a time, and then their dropped ones.
        const bool is_kept = run.end() < all_kept;
        const i64 number = run.end() - (is_kept ? 0 : all_kept), per_plane = is_kept ? kept_ : length - kept_;
        const i64 first = (is_kept ? 0 : kept_) + number % per_plane, origin = number / per_plane * length;
        run = members.from(run.end(), per_plane - number % per_plane);
        if (!order.given()) {
            count_up(rows, {origin + skipped_ + first, run.count});
            continue;
        }
        const i64 spacing = order.pitch() * size_of(order.dtype);
        const char* const own = order.data(arrays_) + first * spacing;
        if (order.pitch() == 1) prefetch_bytes(displaced(own, run.count * spacing), run.count * spacing);
        convert_(own, order.pitch(), rows, 1, run.count);
        each_vector<i64>(run.count, [&](i64 k, auto access) INLINE_LAMBDA {
            const Vec<i64> row = access.get(rows + k);
            signs |= row | (length - 1 - row);
            access.put(rows + k, row + origin);
        });
    }
    return !any_lane(signs & INT64_MIN);
}

i64 GroupedRows::first_of_run(Range members) const {
    const View& order = problem_.order;
    if (sorted_ || order.dtype != DType::i32 || order.pitch() != 1 || members.end() > kept_) return -1;
    const std::int32_t* const rows = reinterpret_cast<const std::int32_t*>(order.data(arrays_)) + members.first;
    const std::int32_t first = rows[0], count = members.count;
    if (first < 0 || first > problem_.plane_rows - count || rows[count - 1] - first != count - 1) return -1;
    Vec<std::int32_t> jumps{};
    each_vector<std::int32_t>(count, [&](i64 k, auto access) INLINE_LAMBDA {
        const auto places = iota<std::int32_t>() + std::int32_t(k);
        prefetch(rows, k + TILE);
        jumps |= (access.get(rows + k) - places != first) & (places < count);
    });
    return any_lane(jumps) ? -1 : first;
}

bool GroupedRows::seems_scattered() const {
    const i64 kept = groups_.starts[groups_.count];
    const Range sample = Range{0, kept}.from(kept / 2, AHEAD);
    i64 rows[AHEAD];
    return sample.count && list(sample, rows) && !are_consecutive(rows, sample.count);
}

void GroupedRows::sort(const Offsets& index, i64 rows, const Team& team) {
    const SortedUpdates& sorted = sorted_.emplace(index, rows, problem_.slots, tasks_, arrays_, team);
    sound = sorted.sound;
    if (!sound) return;
    const bool by_run = groups_.skips_empty;
    const i64 count = by_run ? sorted.count() : problem_.slots;
    i64* const starts = starts_.emplace(team, count + 1);
    starts[count] = sorted.count();
    team.run(tasks_, 0, [&](i64 task, char*) {
        if (by_run) sorted.find_runs(piece_of(count, tasks_, task), starts);
        else sorted.find_slots(piece_of(count, tasks_, task), starts);
    });
    groups_ = {count, starts, by_run, by_run ? &sorted : nullptr};
}

void GroupedRows::take_groups(i64 rows, const Team& team) {
    const i64 planes = rows / problem_.plane_rows, slots = problem_.slots / planes;
    const BagStarts& given = given_.emplace(problem_.starts, slots + 1, problem_.plane_rows, arrays_, team);
    sound = given.sound;
    if (!sound) return;
    convert_ = converter(problem_.order.dtype, DType::i64);
    groups_ = {problem_.slots, given, groups_.skips_empty};
    kept_ = given[slots];
    if (planes == 1) return;
    i64* const starts = starts_.emplace(team, problem_.slots + 1);
    for (i64 plane = 0; plane < planes; plane++)
        for (i64 slot = 0; slot <= slots; slot++) starts[plane * slots + slot] = plane * kept_ + given[slot];
    groups_.starts = starts;
}

void GroupedRows::take_ranges(i64 rows, const Team& team) {
    const i64 length = problem_.plane_rows, planes = rows / length, slots = problem_.slots / planes;
    const i64* const bounds = reinterpret_cast<const i64*>(problem_.starts.data(arrays_));
    const i64 first = std::clamp<i64>(i64{bounds[0]}, 0, length), end = std::clamp(i64{bounds[slots]}, first, length);
    i64* const starts = starts_.emplace(team, problem_.slots + 1);
    for (i64 plane = 0; plane < planes; plane++)
        each_vector<i64>(slots + 1, [&](i64 slot, auto access) INLINE_LAMBDA {
            const Vec<i64> bound = smaller(larger(access.get(bounds + slot), splat(first)), splat(end));
            access.put(starts + plane * slots + slot, bound + (plane * (end - first) - first));
        });
    sound = ascends(starts, problem_.slots + 1);
    groups_ = {problem_.slots, starts, groups_.skips_empty};
    skipped_ = first;
    kept_ = end - first;
}
