// Reduces groups of rows, each into one row of the results. A group is a range of members, which are numbered in a
// sequence: a bag's stretch of the index, or a slot's stretch of the sorted updates.
#pragma once
#include <cmath>

#include "core/exponential.hpp"
#include "index/row_folds.hpp"
#include "index/slots.hpp"

// The most terms that are added in the working type before moving to a float64 total.
constexpr i64 PIECE = 256;

// The offset of a member that is dropped.
constexpr i64 NOWHERE = INT64_MIN;

// What is known about consecutive members.
template <class T>
struct Members {
    i64* offsets;    // of their rows in the source, in bytes
    T* weights;      // if there are any
    i64* positions;  // if winners are wanted

    Members after(i64 count) const { return {offsets + count, weights + count, positions + count}; }
};

// Whether an array is too large to count on finding it in the last-level cache.
inline bool spans_memory(const View& view) {
    double elements = 0;
    for (const Axis& axis : view.rows) elements += double(axis.extent) * std::abs(axis.stride);
    return elements * size_of(view.dtype) > 8 << 20;
}

// What every thread of one reduction shares. T is the working type.
template <class T>
struct GroupPlan {
    [[gnu::cold]] explicit GroupPlan(const Problem& given)
        : problem(given),
          index(given),
          type(working_type(given)),
          source(given.source, type),
          weights(given.weights, type),
          start(given.background, type),
          result(given.result, type),
          raw_background(given.background, given.result.dtype),
          raw_result(given.result, given.result.dtype),
          winners(given.winners, DType::i64),
          no_winner(View{.constant = u64(-1)}, DType::i64),
          stage(converter(given.source.dtype, type)),
          block(std::min(given.width, TILE)),
          blocks(ceil_div(given.width, block)) {
        const Reducer reducer = problem.reducer == Reducer::replace || problem.reducer == Reducer::logsumexp
                                    ? Reducer::max
                                    : problem.reducer;
        const DType working = problem.result.dtype == DType::u64 ? DType::u64 : type;
        const bool weighted = problem.weights.given(), adds = reducer == Reducer::sum || reducer == Reducer::mean;
        const Extra extra = problem.winners.given() ? Extra::winners : weighted && adds ? Extra::weights : Extra::none;
        scales = weighted && !adds;
        if (!scales && (problem.source.step == 1 || problem.width == 1))
            direct = row_fold<T>(reducer, extra, problem.source.dtype, working);
        staged = row_fold<T>(reducer, extra, type, working);
        add = row_fold<T>(Reducer::sum, Extra::none, type, working);
    }

    const Problem problem;
    const Slots index;
    const DType type;
    const Access source, weights, start, result, raw_background, raw_result, winners, no_winner;
    const Convert stage;
    const i64 block, blocks;  // of columns
    const bool far = spans_memory(problem.source);
    const bool large = double(problem.result.rows[0].extent) * problem.width * result.item >= STREAMED_BYTES;
    bool scales;  // rows are multiplied by their weights as they are staged
    FoldRows<T> direct = nullptr, staged, add;
};

template <class T>
struct Sequence {
    // Describes at most TILE members, and returns whether any of them is dropped.
    virtual bool describe(i64 first, i64 count, Members<T> members) = 0;
    // A hint that the members a tile after these will be described soon.
    virtual void prefetch_beyond(i64, i64) {}
};

// One thread's reducer, for one block of columns.
template <class T>
class GroupReducer {
  public:
    static i64 scratch_bytes(const GroupPlan<T>& plan) {
        return 3 * Arena::bytes(TILE + AHEAD) + 4 * Arena::bytes(PIECE + AHEAD) + 7 * Arena::bytes(plan.block) +
               Arena::bytes(4 * TILE + LANES<T>);
    }

    // No member from `end` on is looked at.
    [[gnu::noinline]] GroupReducer(const GroupPlan<T>& plan, char* const* arrays, Sequence<T>& sequence, i64 end,
                                   i64 column, Arena arena)
        : plan_(plan),
          problem_(plan.problem),
          arrays_(arrays),
          sequence_(sequence),
          end_(end),
          column_(column),
          width_(std::min(plan.block, problem_.width - column)),
          base_(problem_.source.data(arrays) + column * problem_.source.step * plan.source.item),
          window_{arena.take<i64>(TILE + AHEAD), arena.take<T>(TILE), arena.take<i64>(TILE)},
          kept_{arena.take<i64>(PIECE + AHEAD), arena.take<T>(PIECE), arena.take<i64>(PIECE)},
          stage_offsets_(arena.take<i64>(PIECE + AHEAD)),
          start_(arena.take<T>(width_)),
          folded_(arena.take<T>(width_)),
          partial_(arena.take<T>(width_)),
          totals_(arena.take<double>(width_)),
          ordinals_(arena.take<Ordinal<T>>(width_)),
          winners_(arena.take<i64>(width_)),
          stage_(arena.take<T>(4 * TILE + LANES<T>)),
          simple_(plan.direct && !problem_.winners.given() && problem_.reducer != Reducer::logsumexp) {
        if (plan.result.is_plain(width_) && !problem_.winners.given()) {
            result_ = reinterpret_cast<T*>(const_cast<char*>(plan.result.at(arrays, 0, column))),
            result_pitch_ = problem_.result.pitch();
            constant_background_ = !problem_.background.given() && result_pitch_ == width_;
            std::memcpy(&background_, &problem_.background.constant, sizeof(T));
            if (problem_.seeded && plan.start.is_plain(width_))
                seeds_ = reinterpret_cast<const T*>(plan.start.at(arrays, 0, column));
            plain_ = simple_ && problem_.reducer != Reducer::replace && (seeds_ || !problem_.seeded);
            streams_ = plan.large && constant_background_ && !averages_ && width_ * sizeof(T) % CACHE_LINE == 0 &&
                       starts_a_line(result_);
        }
        if (!simple_)
            for (i64 k = 0; k < PIECE + AHEAD; k++) stage_offsets_[k] = k * width_ * sizeof(T);
    }

    // Reduces the members from `begin` to `end` into `row`.
    ALWAYS_INLINE void reduce(i64 begin, i64 end, i64 row) {
        i64 count = end - begin;
        if (plain_ && u64(count - 1) < u64(PIECE)) {
            const Members<T> members = piece(begin, count);
            if (count == 0) return write_empty(row, 1);
            T* const folded = result_ + row * result_pitch_;
            direct_({base_, members.offsets, members.weights, count, width_,
                     seeds_ ? seeds_ + row * seed_pitch_ : nullptr, folded, nullptr, plan_.far, streams_});
            if (averages_) divide_row(folded, width_, count + (seeds_ != nullptr));
        } else reduce_any(begin, end, row);
    }

    // Reduces consecutive groups, each into the row of its own number. Short rows go many groups to a call.
    template <class Starts>
    void reduce_each(const Starts& starts, i64 group, i64 last) {
        constexpr i64 MOST = 32;
        const bool bundles = plain_ && !seeds_ && width_ <= 8 * LANES<T>;
        while (group < last) {
            const i64 first = starts[group];
            i64 counts[MOST], groups = 0, end = first;
            for (; bundles && groups < MOST && group + groups < last; end += counts[groups++]) {
                counts[groups] = starts[group + groups + 1] - end;
                if (counts[groups] == 0 || end + counts[groups] - first > PIECE / 2) break;
            }
            if (groups > 1 && (first < window_first_ || end > window_end_)) describe_from(first);
            if (groups <= 1 || drops_) {
                for (const i64 stop = group + std::max<i64>(groups, 1); group < stop; group++) {
                    sequence_.prefetch_beyond(starts[group], starts[group + 1]);
                    reduce(starts[group], starts[group + 1], group);
                }
                continue;
            }
            const Members<T> members = window_.after(first - window_first_);
            T* const folded = result_ + group * result_pitch_;
            sequence_.prefetch_beyond(first, end);
            direct_({base_, members.offsets, members.weights, counts[0], width_, nullptr, folded, nullptr, plan_.far,
                     streams_, counts + 1, groups - 1, result_pitch_});
            for (i64 k = 0; averages_ && k < groups; k++) divide_row(folded + k * result_pitch_, width_, counts[k]);
            group += groups;
        }
    }

    // Gives rows what a group with no members gets.
    ALWAYS_INLINE void write_empty(i64 row, i64 rows) {
        if (!constant_background_) return copy_background({row, rows, column_, width_});
        T* const first = result_ + row * width_;
        if (!streams_) return fill(first, rows * width_, background_);
        const Vec<T> values = splat(background_);
        for (T *line = first, *const end = first + rows * width_; line < end; line += CACHE_LINE / sizeof(T))
            unrolled<CACHE_LINE / VECTOR_BYTES>([&](int v) INLINE_LAMBDA { stream(line + v * LANES<T>, values); });
    }

    ~GroupReducer() {
        if (streams_) end_streams();
    }

    ALWAYS_INLINE void prefetch_result(i64 row) const {
        if (result_) prefetch_bytes(result_ + row * result_pitch_, width_ * sizeof(T));
        else if (problem_.result.given()) prefetch(plan_.result.at(arrays_, row, column_), 0);
    }

  private:
    [[gnu::noinline]] void copy_background(Tile tile) const {
        if (problem_.result.given()) plan_.raw_result.copy_from(arrays_, tile, plan_.raw_background);
        if (problem_.winners.given()) plan_.winners.copy_from(arrays_, tile, plan_.no_winner);
    }

    [[gnu::noinline]] void reduce_any(i64 begin, i64 end, i64 row) {
        const Tile tile{row, 1, column_, width_};
        const bool replaces = problem_.reducer == Reducer::replace;
        if (replaces) begin = end - 1;
        const T* const start =
            problem_.seeded && !replaces ? static_cast<const T*>(plan_.start.read(arrays_, tile, start_)) : nullptr;
        T* const in_result = problem_.result.given() ? static_cast<T*>(plan_.result.address(arrays_, tile)) : nullptr;
        T* const folded = in_result ? in_result : folded_;
        i64 count = end - begin;
        if (simple_ && u64(count - 1) < u64(PIECE)) {
            const Members<T> members = piece(begin, count);
            if (count) plan_.direct({base_, members.offsets, members.weights, count, width_, start, folded, nullptr});
        } else count = reduce_in_pieces(begin, end, start, folded);
        if (count == 0) return copy_background(tile);
        if (problem_.reducer == Reducer::mean) divide_row(folded, width_, count + problem_.seeded);
        if (!in_result && problem_.result.given()) plan_.result.write(arrays_, tile, folded);
        if (problem_.winners.given()) plan_.winners.write(arrays_, tile, winners_);
    }

    // The `count` members from `first`, less those that are dropped, which `count` loses too.
    ALWAYS_INLINE Members<T> piece(i64 first, i64& count) {
        if (first < window_first_ || first + count > window_end_) describe_from(first);
        const Members<T> members = window_.after(first - window_first_);
        return drops_ ? without_drops(members, count) : members;
    }

    [[gnu::noinline]] void describe_from(i64 first) {
        const i64 count = std::min(TILE, end_ - first);
        drops_ = sequence_.describe(first, count, window_);
        std::fill_n(window_.offsets + count, AHEAD, 0);
        window_first_ = first, window_end_ = first + count == end_ ? end_ : first + count - AHEAD;
    }

    [[gnu::noinline]] Members<T> without_drops(Members<T> members, i64& count) {
        i64 kept = 0;
        for (i64 k = 0; k < count; k++) {
            kept_.offsets[kept] = members.offsets[k];
            if (problem_.weights.given()) kept_.weights[kept] = members.weights[k];
            if (problem_.winners.given()) kept_.positions[kept] = members.positions[k];
            kept += members.offsets[k] != NOWHERE;
        }
        for (i64 k = 0; k < AHEAD; k++)
            kept_.offsets[kept + k] = members.offsets[count + k] == NOWHERE ? 0 : members.offsets[count + k];
        count = kept;
        return kept_;
    }

    // Calls visit(members, count) for each piece that has any, and returns how many there were in all.
    template <class Visit>
    i64 for_pieces(i64 begin, i64 end, Visit visit) {
        i64 total = 0;
        for (i64 first = begin; first < end; first += PIECE) {
            i64 count = std::min(PIECE, end - first);
            const Members<T> members = piece(first, count);
            if (count) visit(members, count);
            total += count;
        }
        return total;
    }

    [[gnu::noinline]] i64 reduce_in_pieces(i64 begin, i64 end, const T* start, T* folded) {
        if (problem_.winners.given()) std::fill_n(winners_, width_, -1);
        if constexpr (std::is_floating_point_v<T>) {
            if (problem_.reducer == Reducer::logsumexp) return log_sum_exp(begin, end, start, folded);
        }
        if (std::is_same_v<T, float> && end - begin > PIECE &&
            (problem_.reducer == Reducer::sum || problem_.reducer == Reducer::mean)) {
            for (i64 c = 0; c < width_; c++) totals_[c] = start ? start[c] : 0;
            const i64 count = for_pieces(begin, end, [&](Members<T> members, i64 n) {
                fold(members, n, nullptr, partial_);
                add_partial();
            });
            std::copy_n(totals_, width_, folded);
            return count;
        }
        return for_pieces(begin, end,
                          [&](Members<T> members, i64 n) { fold(members, n, std::exchange(start, folded), folded); });
    }

    void add_partial() {
        for (i64 c = 0; c < width_; c++) totals_[c] += partial_[c];
    }

    [[gnu::noinline]] void fold(Members<T> members, i64 count, const T* start, T* folded) {
        const auto with = [&](FoldRows<T> loop, const void* base, const i64* offsets, Members<T> part, i64 n) {
            loop({static_cast<const char*>(base), offsets, part.weights, n, width_, std::exchange(start, folded),
                  folded, ordinals_, plan_.far && base == base_});
            if (problem_.winners.given())
                for (i64 c = 0; c < width_; c++) {
                    const i64* const choices[2] = {part.positions + ordinals_[c], winners_ + c};
                    winners_[c] = *choices[ordinals_[c] < 0];
                }
        };
        if (plan_.direct) return with(plan_.direct, base_, members.offsets, members, count);
        for_stages(members, count,
                   [&](Members<T> part, i64 n) { with(plan_.staged, stage_, stage_offsets_, part, n); });
    }

    // Copies rows to the stage, as many as fit at a time, and calls visit(their members, their count).
    template <class Visit>
    void for_stages(Members<T> members, i64 count, Visit visit) {
        const i64 height = 4 * TILE / width_, step = problem_.source.step;
        for (i64 done = 0; done < count; done += height) {
            const Members<T> part = members.after(done);
            const i64 rows = std::min(height, count - done);
            for (i64 k = 0; k < rows; k++) {
                T* const row = stage_ + k * width_;
                prefetch_bytes(base_ + part.offsets[k + AHEAD / 2], step == 1 ? width_ * plan_.source.item : 1);
                plan_.stage(base_ + part.offsets[k], step, row, 1, width_);
                if (plan_.scales) scale(row, part.weights[k]);
            }
            visit(part, rows);
        }
    }

    void scale(T* row, T weight) {
        transform_row(row, width_, [=](Vec<T> values) { return values * weight; });
        if (std::is_integral_v<T> && plan_.result.item < 8) {  // a product wraps before it is compared
            converter(plan_.type, problem_.result.dtype)(row, 1, partial_, 1, width_);
            converter(problem_.result.dtype, plan_.type)(partial_, 1, row, 1, width_);
        }
    }

    // Two passes: for the largest term, and for the sum of exponentials below it.
    i64 log_sum_exp(i64 begin, i64 end, const T* start, T* folded) {
        if (start && start != start_)
            start = std::copy_n(start, width_, start_) - width_;  // in place, `folded` overwrites it
        const T* so_far = start;
        const i64 count = for_pieces(
            begin, end, [&](Members<T> members, i64 n) { fold(members, n, std::exchange(so_far, folded), folded); });
        if (count == 1 && !start) return count;
        for (i64 c = 0; c < width_; c++) totals_[c] = start ? std::exp(start[c] - folded[c]) : 0;
        for_pieces(begin, end, [&](Members<T> members, i64 n) {
            for_stages(members, n, [&](Members<T>, i64 rows) {
                for (T* row = stage_; row < stage_ + rows * width_; row += width_) {
                    i64 c = 0;
                    for (; c + LANES<T> <= width_; c += LANES<T>) store(row + c, load(row + c) - load(folded + c));
                    for (; c < width_; c++) row[c] -= folded[c];
                }
                store(stage_ + rows * width_, Vec<T>{});
                for (i64 i = 0; i < rows * width_; i += LANES<T>) store(stage_ + i, exp_nonpositive(load(stage_ + i)));
                plan_.add({reinterpret_cast<const char*>(stage_), stage_offsets_, nullptr, rows, width_, nullptr,
                           partial_, nullptr});
                add_partial();
            });
        });
        for (i64 c = 0; c < width_; c++)
            if (std::isfinite(folded[c])) folded[c] += std::log(T(totals_[c]));
        return count;
    }

    const GroupPlan<T>& plan_;
    const Problem& problem_;
    char* const* const arrays_;
    Sequence<T>& sequence_;
    const i64 end_, column_, width_;
    const char* const base_;
    const Members<T> window_, kept_;
    i64* const stage_offsets_;
    T *const start_, *const folded_, *const partial_;
    double* const totals_;
    Ordinal<T>* const ordinals_;
    i64* const winners_;
    T* const stage_;
    const bool simple_;

    // What the common case needs, close at hand: rows that can be read and written where they lie.
    const FoldRows<T> direct_ = plan_.direct;
    const bool averages_ = problem_.reducer == Reducer::mean;
    const i64 seed_pitch_ = problem_.background.pitch();
    const T* seeds_ = nullptr;
    T *result_ = nullptr, background_;
    i64 result_pitch_ = 0;
    bool plain_ = false, constant_background_ = false, streams_ = false;

    i64 window_first_ = 0, window_end_ = 0;
    bool drops_ = false;
};

// A kernel of the class template `Made`, for the problem's working type.
template <template <class> class Made>
Kernel* new_for_working_type(const Problem& problem) {
    switch (working_type(problem)) {
        case DType::f32: return new Made<float>(problem);
        case DType::f64: return new Made<double>(problem);
        default: return new Made<i64>(problem);
    }
}
