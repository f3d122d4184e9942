// Statistics of the products of two arrays' deviations. They are laid out and found as `moments.hpp` does for one.
#pragma once
#include "core/reducers/moments.hpp"

// The parts of both forms of state: the count, two shifts, two means or sums, and the sums of products.
template <bool SQUARES>
struct PairParts {
    static constexpr int COUNT = 0, SHIFTS = 1, MEANS = 3, SUMS = 3, PRODUCTS = 5;
    static constexpr int PRODUCT_COUNT = SQUARES ? 3 : 1;

    // Calls body(part, i, j) for the part that sums the products of array i and array j.
    template <class Body>
    ALWAYS_INLINE static void each_product(Body body) {
        body(PRODUCTS, 0, 1);
        if constexpr (SQUARES) {
            body(PRODUCTS + 1, 0, 0);
            body(PRODUCTS + 2, 1, 1);
        }
    }

    template <class V>
    ALWAYS_INLINE static auto has_no_nan(Parts<V, 2> term) {
        return (term.part[0] == term.part[0]) & (term.part[1] == term.part[1]);
    }
};

// With SQUARES it also sums each array's own squared deviations.
template <bool SQUARES>
struct Comoments : Reduces<double, Comoments<SQUARES>> {
    using At = PairParts<SQUARES>;
    static constexpr int PARTS = At::PRODUCTS + At::PRODUCT_COUNT, ARRAYS = 2;
    template <class V>
    using Own = Parts<V, PARTS>;

    ALWAYS_INLINE static auto count(auto state) { return state.part[At::COUNT]; }

    template <class V = Vec<double>>
    ALWAYS_INLINE static Own<V> identity() {
        return {};
    }

    template <class V>
    ALWAYS_INLINE static Own<V> combine(Own<V> a, Own<V> b) {
        return out_of_line([&] {
            Own<V> both;
            both.part[At::COUNT] = count(a) + count(b);
            const V share = count(b) * reciprocal(larger(count(both), all<V>(1.0)));
            V gaps[2];
            unrolled<2>([&](int i) INLINE_LAMBDA {
                const V shift = count(a) > 0 ? a.part[At::SHIFTS + i] : b.part[At::SHIFTS + i];
                const V mean = count(a) > 0 ? a.part[At::MEANS + i] : b.part[At::MEANS + i];
                gaps[i] = (b.part[At::SHIFTS + i] - shift) + (b.part[At::MEANS + i] - mean);
                both.part[At::SHIFTS + i] = shift;
                both.part[At::MEANS + i] = mean + gaps[i] * share;
            });
            At::each_product([&](int p, int i, int j) INLINE_LAMBDA {
                both.part[p] = multiply_add(gaps[i] * share * gaps[j], count(a), a.part[p] + b.part[p]);
            });
            return both;
        });
    }
};

// The running form of `Comoments`.
template <bool SQUARES, bool SKIPS>
struct ProductSums {
    using At = PairParts<SQUARES>;
    template <class V>
    using Own = Parts<V, Comoments<SQUARES>::PARTS>;

    template <class V>
    ALWAYS_INLINE static Own<V> about(Parts<V, 2> term) {
        return SKIPS ? Own<V>{} : Own<V>{V{}, term.part[0], term.part[1]};
    }

    template <class V>
    ALWAYS_INLINE static Own<V> absorb(Own<V> sums, Parts<V, 2> term) {
        const V count = sums.part[At::COUNT];
        const auto is_term = At::has_no_nan(term);
        V gaps[2];
        unrolled<2>([&](int i) INLINE_LAMBDA {
            sums.part[At::SHIFTS + i] = where(count > 0, sums.part[At::SHIFTS + i], term.part[i]);
            gaps[i] = where(is_term, term.part[i] - sums.part[At::SHIFTS + i], V{});
            sums.part[At::SUMS + i] += gaps[i];
        });
        At::each_product([&](int p, int i, int j)
                             INLINE_LAMBDA { sums.part[p] = multiply_add(gaps[i], gaps[j], sums.part[p]); });
        sums.part[At::COUNT] = where(is_term, count + 1, count);
        return sums;
    }

    template <class V>
    ALWAYS_INLINE static Own<V> centred(Own<V> sums) {
        const V count = larger(sums.part[At::COUNT], all<V>(1.0));
        return shifted(sums, make_parts<2>([&](int i) INLINE_LAMBDA {
                           return sums.part[At::SHIFTS + i] + sums.part[At::SUMS + i] / count;
                       }));
    }

    template <class V>
    ALWAYS_INLINE static Own<V> combine(Own<V> a, Own<V> b) {
        Own<V> both = shifted(b, make_parts<2>([&](int i) INLINE_LAMBDA {
                                  return where(a.part[At::COUNT] > 0, a.part[At::SHIFTS + i], b.part[At::SHIFTS + i]);
                              }));
        both.part[At::COUNT] += a.part[At::COUNT];
        unrolled<2 + At::PRODUCT_COUNT>([&](int p) INLINE_LAMBDA { both.part[At::SUMS + p] += a.part[At::SUMS + p]; });
        return both;
    }

    template <class V>
    ALWAYS_INLINE static Own<V> state(Own<V> sums) {
        const V count = sums.part[At::COUNT], inverse = reciprocal(larger(count, all<V>(1.0)));
        Own<V> found = scaled(sums);
        unrolled<2>([&](int i)
                        INLINE_LAMBDA { found.part[At::SHIFTS + i] = count > 0 ? sums.part[At::SHIFTS + i] : V{}; });
        unrolled<2 + At::PRODUCT_COUNT>([&](int p) INLINE_LAMBDA { found.part[At::SUMS + p] *= inverse; });
        return found;
    }

    // With the sums of the products of the deviations, times the count. They are NaN if a term was not finite.
    template <class V>
    ALWAYS_INLINE static Own<V> scaled(Own<V> sums) {
        const V first = sums.part[At::SUMS], second = sums.part[At::SUMS + 1];
        At::each_product([&](int p, int i, int j) INLINE_LAMBDA {
            sums.part[p] =
                multiply_add(-sums.part[At::SUMS + i], sums.part[At::SUMS + j], sums.part[At::COUNT] * sums.part[p]);
        });
        if (!SQUARES) sums.part[At::PRODUCTS] = multiply_add(first + second, V{}, sums.part[At::PRODUCTS]);
        return sums;
    }

  private:
    template <class V>
    ALWAYS_INLINE static V where(auto is_there, V usual, V otherwise) {
        return SKIPS ? (is_there ? usual : otherwise) : usual;
    }

    template <class V>
    ALWAYS_INLINE static Own<V> shifted(Own<V> sums, Parts<V, 2> shifts) {
        Own<V> moved = sums;
        V steps[2];
        unrolled<2>([&](int i) INLINE_LAMBDA {
            steps[i] = where(sums.part[At::COUNT] > 0, sums.part[At::SHIFTS + i] - shifts.part[i], V{});
            moved.part[At::SHIFTS + i] = shifts.part[i];
            moved.part[At::SUMS + i] = multiply_add(sums.part[At::COUNT], steps[i], sums.part[At::SUMS + i]);
        });
        At::each_product([&](int p, int i, int j) INLINE_LAMBDA {
            moved.part[p] = multiply_add(steps[i], moved.part[At::SUMS + j],
                                         multiply_add(steps[j], sums.part[At::SUMS + i], sums.part[p]));
        });
        return moved;
    }
};

// The reducer of a `Statistic`, whose `of` takes a state as `ProductSums::scaled` leaves it.
template <class Statistic, bool SKIPS>
struct Comoment : Comoments<Statistic::SQUARES> {
    using At = PairParts<Statistic::SQUARES>;
    using Running = ProductSums<Statistic::SQUARES, SKIPS>;
    template <bool OTHER>
    using Skipping = Comoment<Statistic, OTHER>;
    static constexpr bool LIFTS = true, FINISHES = true, NEEDS_DDOF = true, SKIPS_NAN = SKIPS;
    static constexpr int REMAINDERS = At::MEANS;

    template <class V>
    ALWAYS_INLINE static Parts<V, Comoment::PARTS> lift(Parts<V, 2> term) {
        const auto kept = [&](V value) INLINE_LAMBDA { return SKIPS ? (At::has_no_nan(term) ? value : V{}) : value; };
        const V first = kept(term.part[0]), second = kept(term.part[1]);
        return {
            kept(all<V>(1.0)), first, second, V{}, V{}, (first - first) + (second - second)};  // NaN for an infinity
    }

    ALWAYS_INLINE static auto finish(auto state, auto ddof) {
        At::each_product([&](int p, int, int) INLINE_LAMBDA { state.part[p] *= state.part[At::COUNT]; });
        return Statistic::of(state, ddof);
    }

    ALWAYS_INLINE static auto radicand(auto sums, auto ddof) { return Statistic::of(Running::scaled(sums), ddof); }
    ALWAYS_INLINE static auto root(auto value) { return value; }
};

struct Covariance {
    static constexpr bool SQUARES = false;
    using At = PairParts<SQUARES>;

    ALWAYS_INLINE static auto of(auto sums, auto ddof) {
        return sums.part[At::PRODUCTS] * per_freedom(sums.part[At::COUNT], ddof);
    }
};

// Pearson's correlation. `ddof` cancels out, but for the number of terms that it asks for.
struct Pearson {
    static constexpr bool SQUARES = true;
    using At = PairParts<SQUARES>;

    template <class V>
    ALWAYS_INLINE static V of(auto sums, V ddof) {
        const V first = sums.part[At::PRODUCTS + 1], second = sums.part[At::PRODUCTS + 2];
        const V found = sums.part[At::PRODUCTS] * reciprocal_root(first) * reciprocal_root(second);
        const V bounded = larger(all<V>(-1.0), smaller(all<V>(1.0), found));  // this order keeps a NaN
        return (smaller(first, second) > 0) & (sums.part[At::COUNT] > ddof) ? bounded : all<V>(NOT_A_NUMBER);
    }
};
