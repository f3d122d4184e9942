// A correlation whose every rounding is laid down, as `Correlate.stepwise` has it.
#pragma once
#include "core/converter.hpp"
#include "window/tiled/rectangles.hpp"
#include "window/tiled/tiles.hpp"

namespace window {

class Steps {
    using V = Vec<double>;
    static constexpr int L = LANES<double>;

    struct Step {
        i64 tap, mirrored;
        double weight;
    };

  public:
    Steps() = default;

    // The taps come in the weights' order. Unless `is_line`, they are added in that order too.
    Steps(const std::vector<Tap>& taps, bool is_line) : is_line_(is_line) {
        const size_t count = taps.size();
        const auto are_mirrored = [&](double sign) {
            const auto match = [&](Tap a, Tap b) { return std::abs(a.weight - sign * b.weight) <= 0x1p-52; };
            return std::equal(taps.begin(), taps.begin() + count / 2, taps.rbegin(), match);
        };
        if (is_line && count % 2) mirror_ = are_mirrored(1) ? 1 : are_mirrored(-1) ? -1 : 0;
        const size_t steps = mirror_ ? count / 2 : count - is_line;
        if (is_line) first_ = taps[steps];
        for (size_t i = 0; i < steps; i++)
            steps_.push_back({taps[i].offset, taps[count - 1 - i].offset, taps[i].weight});
    }

    void sum(const Rectangle<double>& plane, Prefetcher& prefetcher, i64 pace) const {
        if (mirror_ > 0) sum<1>(plane, prefetcher, pace);
        else if (mirror_ < 0) sum<-1>(plane, prefetcher, pace);
        else sum<0>(plane, prefetcher, pace);
    }

  private:
    template <int MIRROR>
    void sum(const Rectangle<double> plane, Prefetcher& prefetcher, i64 pace) const {
        Prefetcher::Cursor ahead(prefetcher);
        const std::span<const Step> steps = steps_;
        each_block(plane, [&]<int N>(const double* from, i64 to, auto access) INLINE_LAMBDA {
            ahead.fetch(int(pace * N * sizeof(V)));
            V sums[N] = {};
            if (is_line_)
                unrolled<N>([&](int v) INLINE_LAMBDA { sums[v] = load(from + first_.offset + v * L) * first_.weight; });
            for (const Step& step : steps)
                unrolled<N>([&](int v) INLINE_LAMBDA {
                    V term = load(from + step.tap + v * L);
                    if constexpr (MIRROR > 0) term += load(from + step.mirrored + v * L);
                    if constexpr (MIRROR < 0) term -= load(from + step.mirrored + v * L);
                    sums[v] += term * step.weight;
                });
            unrolled<N>([&](int v) INLINE_LAMBDA { plane.put(access, to + v * L, sums[v]); });
        });
    }

    std::vector<Step> steps_;
    Tap first_{};
    int mirror_ = 0;
    bool is_line_ = false;
};

// Leaves each output as it would be if it were stored in another dtype and read back.
inline void round_outputs(const Rectangle<double>& plane, Convert store, Convert read) {
    constexpr i64 RUN = 512;
    alignas(VECTOR_BYTES) double stored[RUN];
    for (i64 row = 0; row < plane.rows; row++)
        for (i64 column = 0; column < plane.columns; column += RUN) {
            double* const values = plane.to + row * plane.to_row + column;
            const i64 count = std::min(RUN, plane.columns - column);
            store(values, 1, stored, 1, count);
            read(stored, 1, values, 1, count);
        }
}

}  // namespace window
