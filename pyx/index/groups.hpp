// Reduces groups of rows, each into one row of the results. Bags come grouped, and a scatter is grouped by sorting.
//
// The states of a long group's pieces are merged afterwards in the wider type, so it loses no accuracy.
#pragma once
#include "index/grouped.hpp"
#include "index/row_folds.hpp"
#include "index/states.hpp"

// What is known about consecutive members.
struct Members {
    i64* offsets;        // of their rows in the source, in bytes
    i64* rows;           // in the index and the weights, unless they are consecutive
    i64 first_row = -1;  // if they are
};

struct Grouping : Groups {
    explicit Grouping(Groups groups) : Groups(groups) {}

    virtual Found describe(Range members, Members& into) const = 0;  // at most TILE of them
};

// Its schedule has `tasks`, `block`, `in_result`, `far`, `remote`, `streams`, `stages` and `scales`.
class GroupKernel : public IndexKernel {
  protected:
    [[gnu::cold]] GroupKernel(const Problem& problem, const Schedule& schedule);

    // Returns false at a bad index.
    bool reduce(char* const* arrays, const Team& team, const Grouping& grouping) const;

    const Access source_{problem_.source, problem_.term}, weights_{problem_.weights, problem_.term};

  private:
    bool has_heads() const { return problem_.weights.given() && problem_.head_width < problem_.width; }

    // Members that are lifted take a layer for each part of their states, and then one for each array's terms.
    i64 stage_layers() const { return problem_.lifts ? states_.loops.parts + MOST_ARRAYS : schedule_.stages; }

    // Integers that float64 would round stay as they are until they are lifted.
    static DType lifted_as(const View& view) { return size_of(view.dtype) == sizeof(double) ? view.dtype : DType::f64; }

    std::vector<Access> arrays_to_lift() const {
        std::vector<Access> arrays;
        for (const View* view : {&problem_.source, &problem_.second})
            if (problem_.lifts && view->given()) arrays.emplace_back(*view, lifted_as(*view));
        return arrays;
    }

    Weights fused_weights() const {
        if (!problem_.weights.given() || schedule_.scales) return Weights::none;
        return has_heads() ? Weights::by_head : Weights::by_row;
    }

    Range heads_of(Range columns) const {
        if (!has_heads()) return {0, 1};
        const i64 first = columns.first / problem_.head_width;
        return {first, ceil_div(columns.end(), problem_.head_width) - first};
    }

    struct Call {
        char* const* arrays;
        const Grouping& grouping;
        LongGroups& long_groups;
        char* piece_states;
        i64* piece_counts;
    };

    StateTile states_of_piece(const Call& call, i64 piece, Range columns) const {
        const i64 first = piece * states_.loops.parts * problem_.width + columns.first;
        return {call.piece_states + first * states_.item, problem_.width};
    }

    void merge_pieces(const Call& call, i64 group, Range columns, char* scratch) const;

    class Worker;

    static constexpr int MOST_ARRAYS = 2;
    static constexpr i64 LEAST_MERGED = 16 * TILE;  // states for a task, which take as long as waking a thread
    static constexpr i64 MOST_STATES = 4 * TILE;    // of a batch, which then stay in the first-level cache

    const States states_{problem_, problem_.term}, totals_{problem_, problem_.total};
    const FoldGroups fold_ =
        row_fold(problem_, schedule_.stages ? problem_.term : problem_.source.dtype, fused_weights());
    const std::vector<Access> unlifted_ = arrays_to_lift();
    const LiftRun lift_ = problem_.lifts ? lifter(problem_) : nullptr;
    // The most groups in a batch.
    const i64 height_ = schedule_.in_result ? PIECE : std::min(MOST_STATES / schedule_.block, PIECE);
};
