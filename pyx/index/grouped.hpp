// The rows of an index in groups, one for each bag or slot, and how tasks share groups of any lengths evenly.
#pragma once
#include <optional>
#include <span>

#include "index/sorting.hpp"

// How many of the numbers from 0 pass a test that none passes after one has failed. No step is a branch to mispredict.
ALWAYS_INLINE i64 count_passing(i64 count, auto passes) {
    if (!count) return 0;
    i64 low = 0;
    for (; count > 1; count -= count / 2) low += count / 2 & -i64(passes(low + count / 2));
    return low + passes(low);
}

// Group g has the members from starts[g] up to starts[g + 1]. One of more than PIECE is long. It is cut into pieces,
// which any task may take, so that it does not leave threads idle.
struct Groups {
    i64 count;
    const i64* starts;
    bool skips_empty = false;               // no result is written for a group with no members
    const SortedUpdates* by_run = nullptr;  // if any, it has each group's slot; otherwise group g is slot g

    struct Place {
        i64 group, member;
        auto operator<=>(const Place&) const = default;
    };

    struct Share {
        Place first, end;
    };

    i64 row_of(i64 group) const { return by_run ? by_run->slot(group) : group; }
    Range members_of(i64 group) const { return {starts[group], starts[group + 1] - starts[group]}; }
    i64 group_of(i64 member) const {
        return count_passing(count, [&](i64 group) { return starts[group + 1] <= member; });
    }

    // Among any PIECE members, one long group at most begins, and one at most has a later piece that begins.
    i64 piece_number(i64 group, i64 member) const { return member / PIECE * 2 + (member == starts[group]); }
    i64 most_pieces() const { return starts[count] > PIECE ? 2 * (starts[count] / PIECE + 1) : 0; }

    Share share(i64 tasks, i64 task) const { return {start_of(tasks, task), start_of(tasks, task + 1)}; }

    // Calls on_groups(groups) for at most `height` groups of at most PIECE members in all, and on_piece(number,
    // members) for each piece of a long group.
    void walk(Share share, i64 height, auto on_groups, auto on_piece) const {
        for (auto [at, end] = share; at < end;) {
            const i64 group_end = starts[at.group + 1];
            if (group_end - starts[at.group] > PIECE) {
                const i64 piece_end = std::min(at.member + PIECE, group_end);
                on_piece(piece_number(at.group, at.member), Range{at.member, piece_end - at.member});
                at = {at.group + (piece_end == group_end), piece_end};
            } else {
                const i64 most = std::min(end.group - at.group, height), *const ends = starts + at.group + 1;
                const i64 limit = at.member + PIECE;
                const i64 last = at.group + count_passing(most, [=](i64 g) { return ends[g] <= limit; });
                on_groups(Range{at.group, last - at.group});
                at = {last, starts[last]};
            }
        }
    }

    // Calls visit(group) for those whose last piece is in the share.
    void each_long_group(Share share, auto visit) const {
        for (i64 group = share.first.group; group < share.end.group; group++)
            if (members_of(group).count > PIECE) visit(group);
    }

    // Calls visit(number, members) for each piece of a long group.
    void each_piece(i64 group, auto visit) const {
        for (const Range piece : PartsOf{members_of(group), PIECE}) visit(piece_number(group, piece.first), piece);
    }

  private:
    // Where a task starts, if each member and each group is a unit of work: at a group, or at a piece of a long one.
    Place start_of(i64 tasks, i64 task) const {
        if (task == 0 || task == tasks) return task ? Place{count, starts[count]} : Place{0, starts[0]};
        const i64 work = cut(starts[count] + count, tasks, task);
        const i64 group = std::max<i64>(count_passing(count, [&](i64 g) { return starts[g] + g <= work; }) - 1, 0);
        if (group == count) return {group, starts[group]};
        const i64 within = std::min(work - starts[group] - group, starts[group + 1] - starts[group] - 1);
        return {group, starts[group] + std::max<i64>(within, 0) / PIECE * PIECE};
    }
};

// The long groups that the tasks of a walk have met, in any order.
class LongGroups {
  public:
    LongGroups(const Groups& groups, const Team& team) : groups_(groups), found_(team, groups.most_pieces() / 2) {}

    // To be called once for each piece.
    void note(i64 piece, Range members) {
        const bool is_first = piece % 2;
        if (is_first) found_[count_.fetch_add(1, std::memory_order_relaxed)] = groups_.group_of(members.first);
    }

    std::span<const i64> all() const { return {static_cast<const i64*>(found_), size_t(count_)}; }

  private:
    const Groups& groups_;
    const Buffer<i64> found_;
    std::atomic<i64> count_ = 0;
};

// Where each bag starts in the index, and then the index's length. A copy, so what was checked is what is used.
class BagStarts {
  public:
    BagStarts(const Problem& problem, char* const* arrays, const Team& team)
        : BagStarts(problem.offsets, problem.bags, problem.lookup.rows, arrays, team) {}

    // With no `offsets`, the bags are equally long.
    BagStarts(const View& offsets, i64 bags, i64 rows, char* const* arrays, const Team& team)
        : starts_(team, bags + 1) {
        // Each thread copies about those that it will read, so they never pass from one core's cache to another's.
        const i64 tasks = std::min<i64>(team.threads, bags / LEAST_TASK + 1);
        const Convert convert = converter(offsets.dtype, DType::i64);
        i64* const starts = starts_;
        const i64 length = bags ? rows / bags : 0;
        starts[bags] = bags ? rows : 0;
        Flag unsorted;
        team.run(tasks, 0, [&](i64 task, char*) {
            const auto [first, count] = piece_of(bags, tasks, task);
            if (!count) return;
            if (offsets.given())
                convert(offsets.data(arrays) + first * offsets.pitch() * size_of(offsets.dtype), offsets.pitch(),
                        starts + first, 1, count);
            else
                for (i64 bag = first; bag < first + count; bag++) starts[bag] = bag * length;
            if (!ascends(starts + first, count)) unsorted.raise();
        });
        sound = !unsorted && starts[0] == 0;
        for (i64 task = 1; bags && task <= tasks; task++) sound &= ascends(starts + cut(bags, tasks, task) - 1, 2);
    }

    operator const i64*() const { return starts_; }

    bool sound;

  private:
    static constexpr i64 LEAST_TASK = TILE;  // bags, which take as long to pass between cores as a launch does

    const Buffer<i64> starts_;
};

// The rows of an index by slot, and then by position. They are sorted here, unless the index comes grouped. The members
// after the last group's are the rows that are dropped. The lookup's offsets count slots.
//
// With `every_slot` there is a group for each slot. Otherwise the cost of a sort does not depend on the number of
// slots: there is a group for each row, which is empty unless that row is its slot's first.
class GroupedRows {
  public:
    GroupedRows(const Problem& problem, const Schedule& schedule, const Offsets& index, i64 rows, char* const* arrays,
                const Team& team);

    const Groups& groups() const { return groups_; }

    // Writes the rows of some members. Returns false if a grouped index names a row that does not exist.
    bool list(Range members, i64* rows) const;

    // The first member's row if their rows are consecutive, as in a grouped index that was sorted already. Or else -1.
    i64 first_of_run(Range members) const;

    // Whether a sample of the members has rows that are not consecutive.
    bool seems_scattered() const;

    bool sound;

  private:
    void sort(const Offsets& index, i64 rows, const Team& team);

    void take_groups(i64 rows, const Team& team);

    // The rows that no range has cannot be listed.
    void take_ranges(i64 rows, const Team& team);

    const Problem& problem_;
    char* const* const arrays_;
    const i64 tasks_;
    std::optional<SortedUpdates> sorted_;
    std::optional<BagStarts> given_;
    std::optional<Buffer<i64>> starts_;
    Groups groups_;
    Convert convert_;
    i64 kept_;     // the rows of one plane that are not dropped
    i64 skipped_;  // and those before its first range
};
