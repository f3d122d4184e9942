// What a scan computes. Each kind has a State of some consecutive steps, and States combine in any grouping.
//
// A step's inputs, and then its outputs, wait in shared memory as two words. `read` and `write` move them from and to
// the arrays, `term` makes a State of them, and `finish` makes them of the States before and after the step.
#pragma once
#include "lines.cuh"
#include "reducers.cuh"

struct Words {
    u64 first, second;
};

struct Step {
    i64 place;  // in the order of the scan
    i64 row;    // along the axis
    Offsets starts;
};

INLINE i64 sorted_place(const Scan& task, i64 place) { return task.reverse ? task.lines.steps - 1 - place : place; }

INLINE i64 row_at(const Scan& task, i64 place) {
    return task.groups.order ? task.groups.order[sorted_place(task, place)] : sorted_place(task, place);
}

INLINE double real(u64 word) { return bits_as<double>(word); }
INLINE u64 word_of(double value) { return bits_as<u64>(value); }
INLINE u64 word_of(i64 value) { return value; }

// Any reducer that has a state. Positions are places, so a tie goes to the term that the series comes to first.
template <class R>
struct Running {
    using State = typename R::State;
    using Value = typename R::Value;
    static constexpr bool is_fragile = false;

    static INLINE State none(const Scan& task) { return R::none(task.rule); }
    static INLINE State combine(const Scan& task, State a, State b) { return R::combine(task.rule, a, b); }

    static INLINE Words read(const Scan& task, const Step& step) {
        const Terms& terms = task.terms;
        const Offsets at = moved_along(task.lines, step.starts, step.row);
        const u64 first = word_of(lifted<Value>(rule_for(task, terms.dtype), terms.values, terms.dtype, at.at[0]));
        if constexpr (!same<R, Comoments>) return {first, 0};
        return {first,
                word_of(lifted<Value>(rule_for(task, terms.second_dtype), terms.second, terms.second_dtype, at.at[1]))};
    }

    static INLINE State term(const Scan& task, Words words, i64 place) {
        if constexpr (same<R, Comoments>)
            return R::pair(R::Side::term(rule_for(task, task.terms.dtype), real(words.first), 0),
                           R::Side::term(rule_for(task, task.terms.second_dtype), real(words.second), 0));
        else return R::term(task.rule, bits_as<Value>(words.first), place);
    }

    static INLINE Words finish(const Scan& task, State, State state, bool) {
        const Results& results = task.results;
        if constexpr (is_moments<R>) {
            const bool has_enough = state.count >= results.min_count;
            return {word_of(has_enough ? statistic_of(results.statistic, state, results.ddof) : not_a_number()), 0};
        } else if constexpr (!R::has_extra) {
            return {word_of(R::value(task.rule, state)), 0};
        } else {
            Value value = R::value(task.rule, state);
            if constexpr (R::sums) {
                const i64 count = larger<i64>(R::extra(state), 0);
                if (results.average != TOTAL) value /= count;
                if (task.rule.operation < MAX && count < results.min_count) value = not_a_number();
            }
            return {word_of(value), u64(R::extra(state))};
        }
    }

    static INLINE void write(const Scan& task, Words words, const Step&, i64 offset) {
        const Results& results = task.results;
        if (results.values) write_as(results.values, results.dtype, offset, bits_as<Value>(words.first));
        if (!R::has_extra || !results.extra) return;
        const i64 extra = words.second;
        results.extra[offset] = extra >= 0 && task.rule.operation >= MAX ? row_at(task, extra) : extra;
    }

  private:
    static INLINE Rule rule_for(const Scan& task, int dtype) {
        return same<R, Comoments> ? for_side(task.rule, dtype) : task.rule;
    }
};

// y = decay * y + x, or with FACTORS a product of floats. Regrouping these can overflow or cancel where the plain loop
// does not, which makes them fragile.
struct Recurring {
    struct State {
        double gain, sum;  // some steps take y to gain * y + sum
    };
    static constexpr bool is_fragile = true;

    static INLINE State none(const Scan& task) { return {1, task.form == FACTORS ? 1.0 : 0.0}; }
    static INLINE State combine(const Scan& task, State a, State b) {
        return {a.gain * b.gain, task.form == FACTORS ? b.gain * a.sum : b.gain * a.sum + b.sum};
    }

    static INLINE Words read(const Scan& task, const Step& step) {
        const Terms& terms = task.terms;
        const double x =
            read_as<double>(terms.values, terms.dtype, moved_along(task.lines, step.starts, step.row).at[0]);
        if (!terms.second) return {word_of(x), 0};
        const i64 row = task.form == LEAVING ? row_at(task, larger<i64>(step.place - 1, 0)) : step.row;
        const i64 offset = moved_along(task.lines, step.starts, row).at[1];
        return {word_of(x), word_of(read_as<double>(terms.second, terms.second_dtype, offset))};
    }

    static INLINE State term(const Scan& task, Words words, i64) {
        const double x = real(words.first);
        return {task.form == FACTORS ? x : task.terms.second ? real(words.second) : task.decay, x};
    }

    static INLINE Words finish(const Scan& task, State before, State state, bool is_head) {
        return {word_of(task.form == SLOPES ? before.sum : state.sum), is_head};
    }

    static INLINE void write(const Scan& task, Words words, const Step& step, i64 offset) {
        double value = real(words.first);
        if (task.form == SLOPES) {
            const i64 at = moved_along(task.lines, step.starts, step.row).at[2];
            const double weight = read_as<double>(task.weights.values, task.weights.dtype, at);
            value = words.second ? 0 : value * weight;
        }
        write_as(task.results.values, task.results.dtype, offset, value);
    }
};

// An exponential mean. It moves by its distance from the newer terms, so that of equal terms is exact, and terms are
// halved, so that no distance overflows. A new term weighs 1. Without `adjust`, the mean's weight is set back to
// `task.weight` after each term, so all that matters of an earlier mean is its blend with the next term.
struct Smoothing {
    struct State {
        double count, mean;
        double weight;  // of the mean, after the last step
        double decay;   // of an earlier weight: over all the steps, or without `adjust` up to the first term
        double first;   // term
        double kept;    // the share of the mean just after that term in the last mean
    };
    static constexpr bool is_fragile = false;

    static INLINE State none(const Scan&) { return {0, 0, 0, 1, 0, 1}; }
    static INLINE State combine(const Scan& task, State a, State b) { return merge(task.adjust, a, b); }

    static INLINE Words read(const Scan& task, const Step& step) {
        const i64 offset = moved_along(task.lines, step.starts, step.row).at[0];
        return {word_of(read_as<double>(task.terms.values, task.terms.dtype, offset)), 0};
    }

    static INLINE State term(const Scan& task, Words words, i64) {
        const double half = real(words.first) * 0.5;
        return {half == half ? 1.0 : 0.0, half, task.weight, task.decay, task.adjust ? 0 : half, 1};
    }

    static INLINE Words finish(const Scan& task, State, State state, bool) {
        return {word_of(state.count < task.results.min_count ? not_a_number() : 2 * state.mean), 0};
    }

    static INLINE void write(const Scan& task, Words words, const Step&, i64 offset) {
        write_as(task.results.values, task.results.dtype, offset, real(words.first));
    }

  private:
    static OUTLINE State merge(bool adjust, State a, State b) {
        const double old = a.weight * b.decay, decay = adjust || a.count == 0 ? a.decay * b.decay : a.decay;
        if (a.count == 0) return {b.count, b.mean, b.weight, decay, b.first, b.kept};
        if (b.count == 0) return {a.count, a.mean, old, decay, a.first, a.kept};
        const double weight = old + (adjust ? b.weight : 1), share = old / weight * (adjust ? 1 : b.kept);
        const double gap = a.mean - (adjust ? b.mean : b.first);
        const double mean = fabs(gap) < infinity() ? fma(share, gap, b.mean) : a.mean + b.mean;  // an infinity stays
        return {a.count + b.count, mean, adjust ? weight : b.weight, decay, a.first, adjust ? 1 : a.kept * share};
    }
};
