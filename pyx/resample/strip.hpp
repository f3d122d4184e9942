// Resizes a strip of several rows along their length, by permuting vectors.
#pragma once
#include "core/lanes.hpp"
#include "resample/band.hpp"
#include "resample/vectors.hpp"

namespace resample {

constexpr int ROWS = 4;  // so many share each load of the weights

template <class T>
class Strip {
    using V = Vec<T>;
    using Picks = Vec<Bits<T>>;
    static constexpr int N = LANES<T>;

  public:
    static constexpr i64 WINDOW = 2 * N;  // values that are loaded at once, even from a row that has fewer

    Range inputs, outputs;  // in values, of which each place has `channels`

    // For a row that is not resized.
    explicit Strip(Range values) : inputs(values), outputs(values) {}

    // For some `places`, of a band that starts at place `origin`.
    Strip(const Band& band, i64 origin, Range places, const Resizing& plan)
        : outputs{places.first * plan.channels, places.count * plan.channels}, moves_(only_moves(plan)) {
        const i64 channels = plan.channels;
        i64 least = INT64_MAX, most = -1;
        for (i64 place = places.first; place < places.end(); place++)
            for (const Band::Tap& tap : band.taps(place - origin)) {
                least = std::min(least, tap.place);
                most = std::max(most, tap.place);
            }
        inputs = most < 0 ? Range{0, 0} : Range{least * channels, (most + 1 - least) * channels};

        const T pad = from_bits<T>(plan.spline.pad), missing = from_bits<T>(plan.spline.missing);
        i64 place = places.first - origin, channel = 0;
        for (i64 at = 0; at < outputs.count; at += N) {
            V start{};
            const size_t first = steps_.size();
            for (int lane = 0; lane < std::min<i64>(N, outputs.count - at); lane++) {
                const double share = band.outside[place];
                start[lane] = band.lost[place] ? missing : !share ? 0 : share == 1 ? pad : T(share) * pad;
                size_t step = first;
                for (const Band::Tap& tap : band.taps(place)) {
                    if (step == steps_.size()) steps_.emplace_back();
                    steps_[step].weights[lane] = T(tap.weight);
                    steps_[step].picks[lane] = tap.place * channels + channel - inputs.first;
                    step++;
                }
                channel = channel + 1 == channels ? 0 : channel + 1;
                place += channel == 0;
            }
            for (size_t step = first; step < steps_.size(); step++) windows_.push_back(narrow(steps_[step]));
            starts_.push_back(start);
            ends_.push_back(steps_.size());
        }
    }

    void run(const std::array<const T*, ROWS>& rows, const std::array<T*, ROWS>& results) const {
        if (moves_) run<true>(rows, results);
        else run<false>(rows, results);
    }

  private:
    // One tap for each lane of a vector of outputs.
    struct Step {
        V weights;
        Picks picks;
    };

    static constexpr i64 SCATTERED = -1;

    // If the picks lie within two vectors, it makes them count from the first of those, and returns where that is.
    i64 narrow(Step& step) const {
        Bits<T> least = std::numeric_limits<Bits<T>>::max(), most = 0;
        for (int lane = 0; lane < N; lane++)
            if (step.weights[lane]) {
                least = std::min(least, step.picks[lane]);
                most = std::max(most, step.picks[lane]);
            }
        const i64 aligned = least / N * N, last = std::max<i64>(inputs.count - WINDOW, 0);
        const Bits<T> window = std::min<i64>(most - aligned < WINDOW ? aligned : least, last);
        // SSE2 cannot permute by a vector of picks.
        if (VECTOR_BYTES == 16 || least > most || most - window >= WINDOW) return SCATTERED;
        step.picks = (step.picks - window) & Bits<T>(WINDOW - 1);
        return window;
    }

    ALWAYS_INLINE static V from_window(const T* window, Picks picks) {
        const V low = load(window), high = load(window + N);
#if defined(__clang__)
        return picks < N ? permute(low, picks & (N - 1)) : permute(high, picks & (N - 1));
#else
        return __builtin_shuffle(low, high, picks);
#endif
    }

    ALWAYS_INLINE static V from_anywhere(const T* row, const Picks& picks) {
        return [&]<int... I>(std::integer_sequence<int, I...>)
                   INLINE_LAMBDA { return V{row[picks[I]]...}; }(std::make_integer_sequence<int, N>{});
    }

    template <bool MOVES>
    [[gnu::noinline]] void run(const std::array<const T*, ROWS> rows, const std::array<T*, ROWS> results) const {
        const Step* const steps = steps_.data();
        const i64 *const windows = windows_.data(), *const ends = ends_.data();
        const V* const starts = starts_.data();
        i64 step = 0;
        each_vector<T>(outputs.count, [&](size_t at, auto access) INLINE_LAMBDA {
            V sums[ROWS];
            unrolled<ROWS>([&](int row) INLINE_LAMBDA { sums[row] = starts[at / N]; });
            for (; step < ends[at / N]; step++) {
                const V weights = steps[step].weights;
                const auto add = [&](auto pick) INLINE_LAMBDA {
                    unrolled<ROWS>([&](int row) INLINE_LAMBDA {
                        if constexpr (MOVES) sums[row] = weights != 0 ? pick(rows[row]) : sums[row];
                        else sums[row] = add_term(sums[row], weights, pick(rows[row]));
                    });
                };
                const i64 window = windows[step];
                const Picks& picks = steps[step].picks;
                if (window == SCATTERED) add([&](const T* row) INLINE_LAMBDA { return from_anywhere(row, picks); });
                else add([&](const T* row) INLINE_LAMBDA { return from_window(row + window, picks); });
            }
            unrolled<ROWS>([&](int row) INLINE_LAMBDA { access.put(results[row] + at, sums[row]); });
        });
    }

    bool moves_ = false;
    std::vector<Step> steps_;
    std::vector<i64> windows_;  // for each step
    std::vector<V> starts_;     // for each vector of outputs: what the constant gives
    std::vector<i64> ends_;     // and where its steps end
};

}  // namespace resample
