// Statistics of central moments: those of one array up to any order, and those of a pair.
#pragma once
#include "numbers.cuh"

// The mean is kept as its distance from one of the terms, so that a mean far larger than the deviation costs no digits.
template <int ORDER>
struct alignas(16) MomentState {
    double count, shift, mean;
    double sums[ORDER - 1];  // of the deviations to each power from 2
};

// States merge as Chan, Golub and LeVeque describe for squares, and Pebay for higher powers.
template <int ORDER>
struct Moments {
    using Stored = Any<double>;
    using Value = double;
    using Index = i64;
    using Next = Moments;
    using State = MomentState<ORDER>;
    static constexpr bool sums = false, has_extra = false, reads_extra = false;

    static INLINE State none(const Rule&) { return {}; }
    static INLINE State term(const Rule& rule, double x, i64) {
        if (rule.lift >= SIGNED_BITS) return of_integer(bits_as<u64>(x), rule.lift == SIGNED_BITS);
        return {rule.skips_nan && x != x ? 0.0 : 1.0, x, 0, {x - x}};  // NaN for an infinity
    }
    static INLINE State combine(const Rule&, State a, State b) { return merge(a, b); }

  private:
    // What rounding takes from the shift goes into the mean. A double holds both halves, and both steps are exact.
    static INLINE State of_integer(u64 bits, bool has_sign) {
        const double high = (has_sign ? double(int(bits >> 32)) : double(u32(bits >> 32))) * 0x1p32, low = u32(bits);
        const double shift = high + low;
        return {1, shift, (high - shift) + low};
    }

    static OUTLINE State merge(State a, State b) {
        if (a.count == 0 || b.count == 0) return a.count == 0 ? b : a;
        const double count = a.count + b.count, gap = (b.shift - a.shift) + (b.mean - a.mean);
        const double step = gap * (b.count / count);
        // A gap is NaN only once the squares are infinite or NaN, and then they are the answer already.
        State both{count, a.shift, a.mean + step, {a.sums[0] + b.sums[0] + (gap == gap ? gap * step * a.count : 0)}};
        add_higher_sums(both, a, -step);
        add_higher_sums(both, b, gap - step);
        return both;
    }

    // Those above the squares, with `step` added to each deviation.
    static INLINE void add_higher_sums(State& total, const State& part, double step) {
        double powers[ORDER + 1] = {part.count, 0};
#pragma unroll
        for (int k = 2; k <= ORDER; ++k) powers[k] = part.sums[k - 2];
#pragma unroll
        for (int row = 1; row <= ORDER; ++row) {  // of Pascal's triangle
#pragma unroll
            for (int k = ORDER; k >= row; --k) powers[k] += step * powers[k - 1];
        }
#pragma unroll
        for (int k = 3; k <= ORDER; ++k) total.sums[k - 2] += powers[k];
    }
};

struct alignas(16) PairState {
    double count, shifts[2], means[2];
    double squares[2], products;
};

// The same for a pair of arrays, with the sum of the products of their deviations.
struct Comoments {
    using Stored = Any<double>;
    using Value = double;
    using Index = i64;
    using Next = Comoments;
    using State = PairState;
    using Side = Moments<2>;
    static constexpr bool sums = false, has_extra = false, reads_extra = false;

    static INLINE State none(const Rule&) { return {}; }
    // A border's constant stands in both arrays.
    static INLINE State term(const Rule& rule, double x, i64) {
        return pair(Side::term(rule, x, 0), Side::term(rule, x, 0));
    }
    static INLINE State pair(Side::State x, Side::State y) {
        return {x.count * y.count, {x.shift, y.shift}, {x.mean, y.mean}, {x.sums[0], y.sums[0]}, x.sums[0] + y.sums[0]};
    }
    static INLINE State combine(const Rule&, State a, State b) { return merge(a, b); }

  private:
    static OUTLINE State merge(State a, State b) {
        if (a.count == 0 || b.count == 0) return a.count == 0 ? b : a;
        State both = a;
        both.count += b.count;
        const double share = b.count / both.count;
        double gaps[2];
#pragma unroll
        for (int i = 0; i < 2; ++i) {
            gaps[i] = (b.shifts[i] - a.shifts[i]) + (b.means[i] - a.means[i]);
            both.means[i] += gaps[i] * share;
            both.squares[i] += b.squares[i] + gaps[i] * share * gaps[i] * a.count;
        }
        both.products += b.products + gaps[0] * share * gaps[1] * a.count;
        return both;
    }
};

template <class R>
constexpr bool is_moments = same<R, Comoments>;
template <int ORDER>
constexpr bool is_moments<Moments<ORDER>> = true;

INLINE double statistic_of(int statistic, const MomentState<2>& state, double ddof) {
    if (state.count <= larger(ddof, 0.0)) return not_a_number();
    const double variance = state.sums[0] / (state.count - ddof);
    return statistic == STD ? sqrt(variance) : variance;
}

// A `ddof` of 1 corrects the bias, and one of 0 leaves it.
INLINE double statistic_of(int statistic, const MomentState<4>& state, double ddof) {
    const double count = state.count, squares = state.sums[0];
    if (count <= (statistic == SKEW ? 2 : 3) * ddof || !(squares > 0)) return not_a_number();
    if (statistic == SKEW) return state.sums[1] / squares * sqrt((count - ddof) / squares) * count / (count - 2 * ddof);
    const double excess = (count + ddof) * count * (state.sums[2] / squares) / squares - 3 * (count - ddof);
    return excess * (count - ddof) / ((count - 2 * ddof) * (count - 3 * ddof));
}

INLINE double statistic_of(int statistic, const PairState& state, double ddof) {
    if (state.count <= larger(ddof, 0.0)) return not_a_number();
    if (statistic == COV) return state.products / (state.count - ddof);
    if (!(state.squares[0] > 0 && state.squares[1] > 0)) return not_a_number();
    return clipped(state.products / sqrt(state.squares[0]) / sqrt(state.squares[1]), -1.0, 1.0);
}
