// What a precise correlation does about weights that cancel. A difference of two close terms is exact, whereas their
// products with the weights each round at the size of the terms.
#pragma once
#include <span>
#include <vector>

#include "core/access.hpp"

namespace window {

// The outputs of one pass over one plane, and the first tap of each. Strides count values.
template <class T>
struct Rectangle {
    const T* from;
    T* to;
    i64 rows, columns, from_row, to_row;
};

class Differences {
    using V = Vec<double>;
    static constexpr int L = LANES<double>, VECTORS = 4;
    static constexpr double INFINITE = std::numeric_limits<double>::infinity();
    // As shares of the weights' magnitudes: how far rounding may have moved their sum from 0 or 1, and within how much
    // of a flat window's result a sum is worked out again. The second exceeds the error of any plain sum that can
    // leave the range of its terms.
    static constexpr double ROUNDING = 0x1p-45, NEARLY_FLAT = 0x1p-26;

    struct Pair {
        i64 plus, minus;
        double weight;
    };

  public:
    Differences() = default;

    // `mends_means` may be false if the results are later rounded to fewer digits.
    Differences(std::span<const i64> taps, const double* weights, bool mends_means) {
        const size_t count = taps.size();
        const auto are_opposite = [](double a, double b) { return a == -b; };
        const double* const end = weights + count;
        const auto [total, magnitude] = totals_of({weights, count});
        if (!(magnitude > 0 && magnitude < INFINITE)) return;
        is_antisymmetric_ = std::equal(weights, end, std::reverse_iterator(end), are_opposite);
        if (is_antisymmetric_) {
            for (size_t tap = 0; 2 * tap < count; tap++)
                pairs_.push_back({taps[tap], taps[count - 1 - tap], weights[tap]});
            return;
        }
        total_ = mends_means && total > 0.5 ? 1 : 0;
        if (std::abs(total - total_) > ROUNDING * magnitude) return;
        const auto is_lighter = [](double a, double b) { return std::abs(a) < std::abs(b); };
        centre_ = taps[std::max_element(weights, end, is_lighter) - weights];
        nearness_ = NEARLY_FLAT * magnitude;
        for (size_t tap = 0; tap < count; tap++) pairs_.push_back({taps[tap], centre_, weights[tap]});
    }

    // As a first derivative's weights are. `subtract_first` then does the whole pass.
    bool is_antisymmetric() const { return is_antisymmetric_; }

    void subtract_first(const Rectangle<double>& plane) const {
        each_block(plane, [&]<int N>(const double* from, double* to, auto access) INLINE_LAMBDA {
            V sums[N] = {};
            add_pairs(from, sums);
            unrolled<N>([&](int v) INLINE_LAMBDA { access.put(to + v * L, sums[v]); });
        });
    }

    // After the plain sums, for weights that add up to 0 or 1. A sum that is nearly a flat window's, or that
    // overflowed, is taken again as distances from the term under the largest weight. Elsewhere that term could dwarf
    // the result.
    void mend(const Rectangle<double>& plane) const {
        if (pairs_.empty()) return;
        each_block(plane, [&]<int N>(const double* from, double* to, auto access) INLINE_LAMBDA {
            const auto is_doubtful = [&](int v) INLINE_LAMBDA {
                const V centre = load(from + centre_ + v * L);
                const V distance = magnitudes(access.get(to + v * L) - centre * total_);
                return (distance > 0) & ((distance <= magnitudes(centre) * nearness_) | (distance == INFINITE));
            };
            decltype(is_doubtful(0)) doubts{};
            unrolled<N>([&](int v) INLINE_LAMBDA { doubts |= is_doubtful(v); });
            if (!any_lane(doubts)) return;
            V sums[N] = {};
            add_pairs(from, sums);
            unrolled<N>([&](int v) INLINE_LAMBDA {
                const V again = load(from + centre_ + v * L) * total_ + sums[v];
                const auto is_better = is_doubtful(v) & (magnitudes(again) < INFINITE);
                access.put(to + v * L, is_better ? again : access.get(to + v * L));
            });
        });
    }

  private:
    ALWAYS_INLINE static V magnitudes(V values) { return V(Vec<i64>(values) & INT64_MAX); }

    // The sum of the weights, with Kahan's compensation, and that of their magnitudes.
    static std::pair<double, double> totals_of(std::span<const double> weights) {
        double total = 0, excess = 0, magnitude = 0;
        for (const double weight : weights) {
            const double term = weight - excess, sum = total + term;
            excess = (sum - total) - term;
            total = sum;
            magnitude += std::abs(weight);
        }
        return {total, magnitude};
    }

    template <int N>
    ALWAYS_INLINE void add_pairs(const double* from, V (&sums)[N]) const {
        for (const Pair& pair : pairs_)
            unrolled<N>([&](int v) INLINE_LAMBDA {
                const V difference = load(from + pair.plus + v * L) - load(from + pair.minus + v * L);
                sums[v] = multiply_add(difference, splat(pair.weight), sums[v]);
            });
    }

    // Calls body<N>(from, to, access) for blocks of N vectors.
    template <class Body>
    ALWAYS_INLINE static void each_block(Rectangle<double> plane, Body body) {
        const i64 in_blocks = plane.columns / (VECTORS * L) * (VECTORS * L);
        for (i64 row = 0; row < plane.rows; row++) {
            const double* const from = plane.from + row * plane.from_row;
            double* const to = plane.to + row * plane.to_row;
            for (i64 at = 0; at < in_blocks; at += VECTORS * L)
                body.template operator()<VECTORS>(from + at, to + at, Whole{});
            each_vector<double>(plane.columns - in_blocks, [&](i64 rest, auto access) INLINE_LAMBDA {
                body.template operator()<1>(from + in_blocks + rest, to + in_blocks + rest, access);
            });
        }
    }

    std::vector<Pair> pairs_;
    bool is_antisymmetric_ = false;
    i64 centre_ = 0;
    double total_ = 0, nearness_ = 0;
};

}  // namespace window
