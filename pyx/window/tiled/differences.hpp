// What a precise correlation does about weights that cancel. A difference of two close terms is exact, whereas their
// products with the weights each round at the size of the terms.
#pragma once
#include "window/prefetch.hpp"
#include "window/tiled/rectangles.hpp"

namespace window {

class Differences {
    using V = Vec<double>;
    static constexpr int L = LANES<double>;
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
    Differences(std::vector<Tap> taps, bool mends_means) {
        const auto [total, magnitude] = totals_of(taps);
        if (!(magnitude > 0 && magnitude < INFINITE)) return;
        std::sort(taps.begin(), taps.end(), [](Tap a, Tap b) { return a.offset < b.offset; });
        const auto are_opposite = [](Tap a, Tap b) { return a.weight == -b.weight; };
        is_antisymmetric_ = std::equal(taps.begin(), taps.end(), taps.rbegin(), are_opposite);
        if (is_antisymmetric_) {
            for (size_t tap = 0; 2 * tap < taps.size(); tap++)
                pairs_.push_back({taps[tap].offset, taps.rbegin()[tap].offset, taps[tap].weight});
            return;
        }
        total_ = mends_means && total > 0.5 ? 1 : 0;
        if (std::abs(total - total_) > ROUNDING * magnitude) return;
        const auto is_lighter = [](Tap a, Tap b) { return std::abs(a.weight) < std::abs(b.weight); };
        centre_ = std::max_element(taps.begin(), taps.end(), is_lighter)->offset;
        nearness_ = NEARLY_FLAT * magnitude;
        for (const Tap tap : taps) pairs_.push_back({tap.offset, centre_, tap.weight});
    }

    // As a first derivative's weights are. `subtract_first` then does the whole pass.
    bool is_antisymmetric() const { return is_antisymmetric_; }
    // Whether `mend` has work to do, for which it needs the sums unrounded.
    bool mends() const { return !is_antisymmetric_ && !pairs_.empty(); }

    void subtract_first(Rectangle<double> plane, Prefetcher& prefetcher, i64 pace) const {
        Prefetcher::Cursor ahead(prefetcher);
        each_block(plane, [&]<int N>(const double* from, i64 at, auto access) INLINE_LAMBDA {
            V sums[N] = {};
            add_pairs(from, sums);
            ahead.fetch(int(pace * N * VECTOR_BYTES));
            unrolled<N>([&](int v) INLINE_LAMBDA { plane.put(access, at + v * L, sums[v]); });
        });
    }

    // After the plain sums, for weights that add up to 0 or 1. A sum that is nearly a flat window's, or that
    // overflowed, is taken again as distances from the term under the largest weight. Elsewhere that term could dwarf
    // the result.
    void mend(const Rectangle<double>& plane) const {
        each_block(plane, [&]<int N>(const double* from, i64 at, auto access) INLINE_LAMBDA {
            double* const to = plane.to + at;
            const auto is_doubtful = [&](int v) INLINE_LAMBDA {
                const V centre = load(from + centre_ + v * L);
                const V distance = ::magnitude(access.get(to + v * L) - centre * total_);
                return (distance != 0) & ((distance <= ::magnitude(centre) * nearness_) | ~(distance < INFINITE));
            };
            decltype(is_doubtful(0)) doubts{};
            unrolled<N>([&](int v) INLINE_LAMBDA { doubts |= is_doubtful(v); });
            if (!any_lane(doubts)) return;
            V sums[N] = {};
            add_pairs(from, sums);
            unrolled<N>([&](int v) INLINE_LAMBDA {
                const V again = load(from + centre_ + v * L) * total_ + sums[v];
                const auto is_better = is_doubtful(v) & (::magnitude(again) < INFINITE);
                access.put(to + v * L, is_better ? again : access.get(to + v * L));
            });
        });
    }

  private:
    // The sum of the weights, with Kahan's compensation, and that of their magnitudes.
    static std::pair<double, double> totals_of(std::span<const Tap> taps) {
        double total = 0, excess = 0, magnitude = 0;
        for (const auto [_, weight] : taps) {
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

    std::vector<Pair> pairs_;
    bool is_antisymmetric_ = false;
    i64 centre_ = 0;
    double total_ = 0, nearness_ = 0;
};

}  // namespace window
