// Statistics of the central moments of one array, up to any order. They are always found in float64.
#pragma once
#include "core/lanes.hpp"
#include "core/reducers/state.hpp"

constexpr double NOT_A_NUMBER = std::numeric_limits<double>::quiet_NaN();

// Given in part k the sum of some numbers to the power k, the same sums once `step` is added to each number.
template <class V, int N>
ALWAYS_INLINE Parts<V, N> translated(Parts<V, N> sums, V step) {
    unrolled<N - 1>([&](auto row) INLINE_LAMBDA {  // of Pascal's triangle
        unrolled<N - 1 - row>([&](int from_top) INLINE_LAMBDA {
            const int k = N - 1 - from_top;
            sums.part[k] = multiply_add(step, sums.part[k - 1], sums.part[k]);
        });
    });
    return sums;
}

// The same sums with one more number. The count, in part 0, is left to the caller.
template <class V, int N>
ALWAYS_INLINE Parts<V, N> with_powers_of(Parts<V, N> sums, V number) {
    V power = number;
    sums.part[1] += number;
    unrolled<N - 2>([&](int above_square) INLINE_LAMBDA {
        sums.part[2 + above_square] = multiply_add(power, number, sums.part[2 + above_square]);
        power *= number;
    });
    return sums;
}

// A sum of squared deviations that was found by subtracting from a sum of squares. Rounding may have left it below 0,
// and overflow NaN. It is rightly NaN only if a term was not finite, and then neither is the plain `sum`.
template <class V>
ALWAYS_INLINE V mended(V deviations, V sum) {
    return deviations == deviations ? larger(deviations, V{}) : std::numeric_limits<double>::infinity() + (sum - sum);
}

// A state is the count, a shift, the mean's distance from the shift, and the sums of the deviations to each power from
// 2 up to ORDER. The shift is one of the terms, which keeps the digits that a large mean would take. States merge as
// Chan, Golub and LeVeque describe for squares, and Pébay for higher powers.
template <int ORDER>
struct Moments : Reduces<double, Moments<ORDER>> {
    static constexpr int PARTS = ORDER + 2;
    static constexpr int COUNT = 0, SHIFT = 1, MEAN = 2, SQUARES = 3;
    template <class V>
    using Own = Parts<V, PARTS>;
    template <class V>
    using Powers = Parts<V, ORDER + 1>;

    ALWAYS_INLINE static auto count(auto state) { return state.part[COUNT]; }

    template <class V = Vec<double>>
    ALWAYS_INLINE static Own<V> identity() {
        return {};
    }

    template <class V>
    ALWAYS_INLINE static Own<V> combine(Own<V> a, Own<V> b) {
        if constexpr (ORDER == 2) return merged(a, b);
        else return out_of_line([&] { return merged(a, b); });
    }

    // The sums of the deviations to each power from 0.
    template <class V>
    ALWAYS_INLINE static Powers<V> central(Own<V> state) {
        return make_parts<ORDER + 1>([&](int k)
                                         INLINE_LAMBDA { return k == 1 ? V{} : state.part[k == 0 ? COUNT : k + 1]; });
    }

    // Takes the sums of the powers above 2 from `higher`.
    template <class V>
    ALWAYS_INLINE static Own<V> assembled(V count, V shift, V mean, V squares, Powers<V> higher) {
        const V lower[] = {count, shift, mean, squares};
        return make_parts<PARTS>([&](int p) INLINE_LAMBDA { return p <= SQUARES ? lower[p] : higher.part[p - 1]; });
    }

  private:
    template <class V>
    ALWAYS_INLINE static Own<V> merged(Own<V> a, Own<V> b) {
        const auto has_terms = count(a) > 0;
        const V shift = has_terms ? a.part[SHIFT] : b.part[SHIFT], mean = has_terms ? a.part[MEAN] : b.part[MEAN];
        const V total = count(a) + count(b), gap = (b.part[SHIFT] - shift) + (b.part[MEAN] - mean);
        const V step = gap * (count(b) * reciprocal(larger(total, all<V>(1.0))));
        const V squares = multiply_add(step * gap, count(a), a.part[SQUARES] + b.part[SQUARES]);
        const Powers<V> of_a = translated(central(a), -step), of_b = translated(central(b), gap - step);
        return assembled(total, shift, mean + step, squares,
                         make_parts<ORDER + 1>([&](int k) INLINE_LAMBDA { return of_a.part[k] + of_b.part[k]; }));
    }
};

// The running form of `Moments`, which takes a term without dividing: the count, a shift, and the sums of the terms'
// distances from the shift to each power from 1. The shift starts as a term. That may be an outlier, which would cost
// a long run too many digits, so `centred` moves it to the mean.
template <int ORDER, bool SKIPS>
struct PowerSums {
    using Merged = Moments<ORDER>;
    static constexpr int COUNT = 0, SHIFT = 1, SUM = 2;
    template <class V>
    using Own = Parts<V, ORDER + 2>;
    template <class V>
    using Powers = Parts<V, ORDER + 1>;

    template <class V>
    ALWAYS_INLINE static Own<V> about(V term) {
        return packed(SKIPS ? V{} : term, Powers<V>{});
    }

    template <class V>
    ALWAYS_INLINE static Own<V> absorb(Own<V> sums, V term) {
        const V shift = where(sums.part[COUNT] > 0, sums.part[SHIFT], term);
        Powers<V> more = with_powers_of(powers(sums), where(term == term, term - shift, V{}));
        more.part[0] = where(term == term, more.part[0] + 1, more.part[0]);
        return packed(shift, more);
    }

    template <class V>
    ALWAYS_INLINE static Own<V> centred(Own<V> sums) {
        const V mean = sums.part[SHIFT] + sums.part[SUM] / larger(sums.part[COUNT], all<V>(1.0));
        const V shift = mean - mean == 0 ? mean : sums.part[SHIFT];
        return packed(shift, powers_about(sums, shift));
    }

    template <class V>
    ALWAYS_INLINE static Own<V> combine(Own<V> a, Own<V> b) {
        const V shift = where(a.part[COUNT] > 0, a.part[SHIFT], b.part[SHIFT]);
        const Powers<V> of_a = powers(a), of_b = powers_about(b, shift);
        return packed(shift, make_parts<ORDER + 1>([&](int k) INLINE_LAMBDA { return of_a.part[k] + of_b.part[k]; }));
    }

    template <class V>
    ALWAYS_INLINE static Own<V> state(Own<V> sums) {
        const V count = sums.part[COUNT], sum = sums.part[SUM], mean = sum * reciprocal(larger(count, all<V>(1.0)));
        return Merged::assembled(count, count > 0 ? sums.part[SHIFT] : V{}, mean,
                                 mended(sums.part[SUM + 1] - mean * sum, sum), translated(powers(sums), -mean));
    }

    // The sums of the deviations to each power k from 2, times the count to the power k - 1. That takes no division.
    template <class V>
    ALWAYS_INLINE static Powers<V> scaled(Own<V> sums) {
        Powers<V> found = powers(sums);
        const V count = sums.part[COUNT], sum = sums.part[SUM];
        found = times_counts(found);
        found.part[0] = all<V>(1.0);
        const V squares = multiply_add(-sum, sum, found.part[2]);
        found = translated(found, -sum);
        found.part[0] = count;
        found.part[2] = mended(squares, sum);
        return found;
    }

    template <class V>
    ALWAYS_INLINE static Powers<V> times_counts(Powers<V> sums) {
        V factor = sums.part[0];
        unrolled<ORDER - 1>([&](int above_square) INLINE_LAMBDA {
            sums.part[2 + above_square] *= factor;
            factor *= sums.part[0];
        });
        return sums;
    }

    // For sums in memory, which may be all zeros. It updates every part in one step.
    ALWAYS_INLINE static void absorb_in_place(Own<double>& sums, double value) {
        using V = Vec<double, 4>;
        const V term = all<V>(value), shift = all<V>(sums.part[COUNT]) > 0 ? all<V>(sums.part[SHIFT]) : term;
        const V gap = term - shift, units{1, 0, 1, 1};
        const V own = __builtin_shufflevector(load<double, 4>(sums.part), shift, 0, 5, 2, 3);
        const V more = multiply_add(__builtin_shufflevector(units, gap, 0, 1, 6, 7),
                                    __builtin_shufflevector(units, gap, 0, 1, 2, 7), own);
        store(sums.part, where(term == term, more, own));
        const V kept = where(term == term, gap, V{});
        double power = kept[0] * kept[0];
        unrolled<ORDER - 2>([&](int above_cube) INLINE_LAMBDA {
            power *= kept[0];
            sums.part[SUM + 2 + above_cube] += power;
        });
    }

    // The same for a run of at most a thousand terms or so.
    ALWAYS_INLINE static void absorb_run(Own<double>& sums, const double* terms, i64 length) {
        using V = Vec<double>;
        double shift = sums.part[COUNT] > 0 ? sums.part[SHIFT] : NOT_A_NUMBER;
        for (i64 i = 0; i < length && shift != shift; i++) shift = terms[i];
        Powers<V> lanes{};
        for (i64 i = 0; i < length; i += LANES<double>) {
            const V term = load_first(terms + i, std::min<i64>(length - i, LANES<double>));
            auto is_term = iota<i64>() < length - i;
            if (SKIPS) is_term &= term == term;
            lanes = with_powers_of(lanes, is_term ? term - shift : V{});
            lanes.part[0] += is_term ? splat(1.0) : V{};
        }
        const auto lowest = reduce_lanes<double>(lanes.part[0], V{}, lanes.part[1], lanes.part[2]);
        const auto own = load<double, 4>(sums.part);
        store(sums.part, __builtin_shufflevector(own + lowest, splat<double, 4>(shift), 0, 5, 2, 3));
        unrolled<ORDER - 2>([&](int above_cube) INLINE_LAMBDA {
            const auto halves = combine_halves<2>(lanes.part[3 + above_cube], std::plus<>{});
            sums.part[SUM + 2 + above_cube] += halves[0] + halves[1];
        });
    }

  private:
    // Only sums that skip NaN can lack a term or a shift.
    template <class V>
    ALWAYS_INLINE static V where(auto is_there, V usual, V otherwise) {
        return SKIPS ? (is_there ? usual : otherwise) : usual;
    }

    template <class V>
    ALWAYS_INLINE static Powers<V> powers(Own<V> sums) {
        return make_parts<ORDER + 1>([&](int k) INLINE_LAMBDA { return sums.part[k == 0 ? COUNT : k + 1]; });
    }

    template <class V>
    ALWAYS_INLINE static Powers<V> powers_about(Own<V> sums, V shift) {
        return translated(powers(sums), where(sums.part[COUNT] > 0, sums.part[SHIFT] - shift, V{}));
    }

    template <class V>
    ALWAYS_INLINE static Own<V> packed(V shift, Powers<V> powers) {
        return make_parts<ORDER + 2>([&](int p)
                                         INLINE_LAMBDA { return p == SHIFT ? shift : powers.part[p - (p > 0)]; });
    }
};

// The states of `Moments`, and how terms become them.
template <int ORDER, bool SKIPS>
struct MomentsOfTerms : Moments<ORDER> {
    using Base = Moments<ORDER>;
    using Lifter = MomentsOfTerms;
    using Running = PowerSums<ORDER, SKIPS>;
    static constexpr bool LIFTS = true, SKIPS_NAN = SKIPS;
    static constexpr int REMAINDERS = Base::MEAN;

    template <class V>
    ALWAYS_INLINE static Parts<V, ORDER + 2> lift(V term) {
        const V kept = SKIPS ? (term == term ? term : V{}) : term;
        return {SKIPS ? presence(term) : all<V>(1.0), kept, V{}, kept - kept};  // NaN for an infinity
    }

    // Welford's update, which is shorter than a merge.
    template <class V>
    ALWAYS_INLINE static Parts<V, ORDER + 2> absorb(Parts<V, ORDER + 2> state, V term) {
        const V count = Base::count(state), first = state.part[Base::SHIFT], mean = state.part[Base::MEAN];
        const V one = all<V>(1.0), more = count + (SKIPS ? presence(term) : one);
        const V kept = SKIPS ? (term == term ? term : first) : term, shift = count > 0 ? first : kept;
        const V gap = SKIPS ? (term == term ? kept - shift - mean : V{}) : kept - shift - mean;
        const V step = gap * reciprocal(SKIPS ? larger(more, one) : more);
        return Base::assembled(more, shift, mean + step, state.part[Base::SQUARES] + gap * (gap - step),
                               with_powers_of(translated(Base::central(state), -step), gap - step));
    }
};

// The reducer of a `Statistic`, whose `of` takes the count in part 0 and the sums that `PowerSums::scaled` describes.
template <class Statistic, bool SKIPS>
struct Moment : MomentsOfTerms<Statistic::ORDER, SKIPS> {
    using Running = PowerSums<Statistic::ORDER, SKIPS>;
    template <bool OTHER>
    using Skipping = Moment<Statistic, OTHER>;
    static constexpr bool FINISHES = true, NEEDS_DDOF = true;

    ALWAYS_INLINE static auto finish(auto state, auto ddof) {
        return root(Statistic::of(Running::times_counts(Moment::central(state)), ddof));
    }

    // The result of running sums is `root(radicand(sums, ddof))`. A loop may take the two in different steps.
    ALWAYS_INLINE static auto radicand(auto sums, auto ddof) { return Statistic::of(Running::scaled(sums), ddof); }
    ALWAYS_INLINE static auto root(auto value) { return Statistic::TAKES_ROOT ? square_root(value) : value; }
};

// What turns a sum of products of deviations, times the count, into a variance or a covariance.
template <class V>
ALWAYS_INLINE V per_freedom(V count, V ddof) {
    return count > larger(ddof, V{}) ? reciprocal(count * (count - ddof)) : all<V>(NOT_A_NUMBER);
}

struct Variance {
    static constexpr int ORDER = 2;
    static constexpr bool TAKES_ROOT = false;

    ALWAYS_INLINE static auto of(auto sums, auto ddof) { return sums.part[2] * per_freedom(sums.part[0], ddof); }
};

struct Deviation : Variance {
    static constexpr bool TAKES_ROOT = true;
};

// For this and the next, a `ddof` of 1 corrects the bias and one of 0 leaves it.
struct Skewness {
    static constexpr int ORDER = 3;
    static constexpr double LEAST_SQUARES = 0x1p-660;  // below which the cubes underflow
    static constexpr bool TAKES_ROOT = false;

    template <class V>
    ALWAYS_INLINE static V of(Parts<V, ORDER + 1> sums, V ddof) {
        const V count = sums.part[0], pairs = count * (count - ddof), freedom = count - 2 * ddof;
        const V correction = freedom > 0 ? pairs * reciprocal_root(pairs * freedom * freedom) : all<V>(NOT_A_NUMBER);
        const V unit = reciprocal_root(sums.part[2]);
        return sums.part[2] > LEAST_SQUARES ? (sums.part[3] * unit) * (unit * unit) * correction : all<V>(NOT_A_NUMBER);
    }
};

// In excess of the normal distribution's.
struct Kurtosis {
    static constexpr int ORDER = 4;
    static constexpr double LEAST_SQUARES = 0x1p-500;  // below which the fourth powers underflow
    static constexpr bool TAKES_ROOT = false;

    template <class V>
    ALWAYS_INLINE static V of(Parts<V, ORDER + 1> sums, V ddof) {
        const V count = sums.part[0], freedom = count - 3 * ddof, unit = reciprocal(sums.part[2]);
        const V scale = freedom > 0 ? (count - ddof) * reciprocal((count - 2 * ddof) * freedom) : all<V>(NOT_A_NUMBER);
        const V excess = (count + ddof) * (sums.part[4] * unit) * unit - 3 * (count - ddof);
        return sums.part[2] > LEAST_SQUARES ? excess * scale : all<V>(NOT_A_NUMBER);
    }
};
