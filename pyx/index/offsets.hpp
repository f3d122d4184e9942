// Turns an index of any dtype, layout, mode and number of parts into checked offsets, a tile at a time.
//
// Another thread could change the caller's index. So each value is loaded once, and that copy is checked and used.
#pragma once
#include "index/tiles.hpp"

constexpr i64 NOWHERE = INT64_MIN;  // the offset in bytes of a row that is dropped

// What a tile of the index held.
enum class Found { all_valid, drops, fault };

class Offsets {
  public:
    [[gnu::cold]] explicit Offsets(const Lookup& lookup);

    // Writes the offsets of at most TILE rows, each plus `shift`, and `nowhere` for a row that is dropped.
    Found list(char* const* arrays, Range rows, i64 shift, i64 nowhere, i64* offsets) const;

    // The same for rows that are listed, of a flat index that has one part and no origins.
    Found pick(char* const* arrays, const i64* rows, i64 count, i64 nowhere, i64* offsets) const;

    // Some values of the index where they lie, unchecked. They are dense, and their rows share one origin.
    struct Plain {
        const char* values = nullptr;
        bool are_long;  // int64, or else int32
        i64 origin;
    };

    // Its `values` are null unless the index is one such array, whose values in range need only scaling.
    Plain plain(char* const* arrays, Range rows) const {
        const View &values = lookup_.parts[0].values, &origins = lookup_.origins;
        if (!may_be_plain_ ||
            std::min(values.run(rows.first, rows.count), origins.run(rows.first, rows.count)) < rows.count)
            return {};
        return {parts_[0].at(arrays, rows.first, 0), parts_[0].item == sizeof(i64), origins.offset(rows.first)};
    }

    // Looks at the whole index.
    bool is_sound(char* const* arrays, const Team& team, i64 tasks) const;

  private:
    // The origins of a tile are a pattern plus one number, as far as the first axis that the pattern lacks.
    void find_pattern(const std::vector<Axis>& axes);

    // Calls visit(run, pattern, origin) for runs of rows whose origins are `origin + pattern[i]`, or `origin` if null.
    template <class Visit>
    ALWAYS_INLINE void each_origin(Range rows, Visit visit) const {
        if (pattern_.empty()) return visit(rows, nullptr, 0);
        for (Range run{rows.first, 0}; run.end() < rows.end();) {
            run = rows.from(run.end(), span_ - run.end() % span_);
            const i64 phase = run.first % period_;
            visit(run, pattern_.data() + phase, lookup_.origins.offset(run.first - phase));
        }
    }

    bool add_part(char* const* arrays, size_t part, Range rows, const i64* addends, i64 base, i64* to) const;

    // The range that each row lies in: -1 before the first, and their number after the last. It may write a vector
    // more.
    void list_owners(char* const* arrays, Range rows, i64* owners) const;

    Found list_by_mode(char* const* arrays, Range rows, i64 shift, i64 nowhere, i64* offsets) const;

    // Each value ends in range, DROPPED or BAD.
    void apply_mode(const IndexPart& part, i64* values, i64 count) const;

    const Lookup& lookup_;
    std::vector<Access> parts_;
    bool is_linear_ = true;  // each part's slots have one stride
    bool may_be_plain_;
    std::vector<i64> pattern_;
    i64 period_ = 1, span_;
};

// What every index kernel starts from.
class IndexKernel : public Kernel {
  protected:
    IndexKernel(const Problem& problem, const Schedule& schedule)
        : problem_(problem), schedule_(schedule), index_(problem_.lookup) {}

    bool is_sound(char* const* arrays, const Team& team) const {
        return index_.is_sound(arrays, team, schedule_.index_tasks);
    }

    // Calls work(task, columns, scratch) for each of `tasks` on each block of columns.
    template <class Work>
    void run_blocks(const Team& team, i64 tasks, i64 scratch_bytes, Work work) const {
        const i64 block = schedule_.block, blocks = ceil_div(problem_.width, block);
        team.run(tasks * blocks, scratch_bytes, [&](i64 task, char* scratch) {
            if (blocks == 1) work(task, Range{0, block}, scratch);
            else work(task % tasks, Range{0, problem_.width}.from(task / tasks * block, block), scratch);
        });
    }

    const Problem problem_;
    const Schedule schedule_;
    const Offsets index_;
};
