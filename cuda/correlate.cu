// Weighted windows, and the gradient of their weights.
#include "stencils.cuh"

// What a precise correlation needs to know of its weights: whether they add up to 0 or 1, and the largest one's tap.
template <class Index>
struct Balance {
    bool is_whole = false;
    double total = 0;
    Tap<Index> heaviest = {};
};

template <class Value, class Window>
INLINE Balance<typename Window::Index> balance_of(const Filter& filter, const Window& window) {
    Balance<typename Window::Index> balance;
    if (!same<Value, double> || !filter.precise) return balance;
    double total = 0, magnitude = 0, largest = 0;
    window.each([&](auto, const auto& tap) {
        const double weight = window.template companion<Value>(tap);
        total += weight;
        magnitude += fabs(weight);
        if (fabs(weight) > largest) balance.heaviest = tap;
        largest = larger(largest, fabs(weight));
    });
    balance.total = total > 0.5;
    balance.is_whole = largest > 0 && fabs(total - balance.total) <= 0x1p-45 * magnitude;
    return balance;
}

// The sums of N windows that share their weights. Where those are whole, terms that lie close together are summed as
// distances from the one under the largest weight, which keeps the promises of a precise correlation.
template <class Value, int N, class Window, class Index>
INLINE Pack<Value, N> weighted_sums(const Filter& filter, const Window& window, const Balance<Index>& balance) {
    using Values = Pack<Value, N>;
    const auto each = [&](auto visit) {
        window.each([&](const auto& cell, const auto& tap) {
            const Value weight = window.template companion<Value>(tap);
            if (filter.skips_zeros && weight == 0) return;
            const Values terms{cell};
#pragma unroll
            for (int i = 0; i < N; ++i) visit(i, terms.at[i], weight);
        });
    };
    Values sums = {};
    if constexpr (same<Value, double>) {
        if (balance.is_whole) {
            Values centres{window.at(balance.heaviest)};
            bool is_spread[N] = {};
            each([&](int i, double x, double) { is_spread[i] |= !(fabs(x - centres.at[i]) < fabs(centres.at[i])); });
#pragma unroll
            for (int i = 0; i < N; ++i) centres.at[i] = is_spread[i] ? 0 : centres.at[i];
            each([&](int i, double x, double weight) { sums.at[i] = fma(x - centres.at[i], weight, sums.at[i]); });
#pragma unroll
            for (int i = 0; i < N; ++i) sums.at[i] += balance.total * centres.at[i];
            return sums;
        }
    }
    each([&](int i, Value x, Value weight) { sums.at[i] = multiply_add(x, weight, sums.at[i]); });
    return sums;
}

template <class Value>
INLINE void store_sum(const Filter& filter, i64 output, Value sum) {
    const Results& results = filter.results;
    if constexpr (same<Value, i64>) {
        if (filter.saturates) sum = saturated(sum, results.dtype);
    } else if (results.dtype < FLOAT16 && !filter.saturates) {
        return write_any(results.values, results.dtype, output, sum < 0x1p63 && sum > -0x1p63 ? i64(sum) : 0);
    }
    write_as(results.values, results.dtype, output, sum);
}

// A tap that reads nothing holds 0. That spoils a sum only under a weight that is not finite, and so makes it NaN.
template <class Value>
INLINE void correlate_windows(const Staged& task) {
    const Filter& filter = task.filter;
    const Box<int> box(task.patch);
    stage_terms(task, box, ReadAs<Value>{});
    __syncthreads();
    const auto balance = balance_of<Value>(filter, StagedWindow<Value>{task, box});
    each_staged_window<Value>(task, box, [&](i64 output, const StagedWindow<Value>& window) {
        const StagedWindow<Value> filled{task, box, window.first, window.first_companion};
        Value sum = weighted_sums<Value, 1>(filter, filled, balance).at[0];
        if (window.has_gaps && sum != sum) {
            sum = 0;
            nested_taps<1, 1>(task.patch, [&](const Tap<int>& tap) {
                const Value weight = window.template companion<Value>(tap);
                if (window.has(tap) && !(filter.skips_zeros && weight == 0))
                    sum = multiply_add(window.at(tap), weight, sum);
            });
        }
        store_sum(filter, output, sum);
    });
}

template <class Value>
INLINE void correlate_windows(const Far& task) {
    each_window(task, ReadAs<Value>{}, [&](i64 output, const auto& window) {
        const auto sums = weighted_sums<Value, 1>(task.filter, window, balance_of<Value>(task.filter, window));
        store_sum(task.filter, output, sums.at[0]);
    });
}

template <class Value, class Reader>
INLINE void correlate(const Reader& task) {
    correlate_windows<Value>(task);
}

// RUN windows along the axis of a sweep.
template <class Value>
struct SweptWindows {
    using Index = int;
    const Sweep& sweep;
    const Value* first;

    INLINE Pack<Value, RUN> at(const Tap<int>& tap) const {
        Pack<Value, RUN> terms;
#pragma unroll
        for (int i = 0; i < RUN; ++i) terms.at[i] = first[tap.cell + i * int(sweep.output_pitch)];
        return terms;
    }

    template <class>
    INLINE Value companion(const Tap<int>& tap) const {
        return in_patch<Value>(sweep.weights_at)[tap.number];
    }

    // The taps of one turn of the unrolled loop share their loads.
    template <class Visit>
    INLINE void each(Visit visit) const {
#pragma unroll(IS_VARIANT ? 6 : 1)
        for (int number = 0; number < int(sweep.window); ++number) {
            const Tap<int> tap{number, number, number * int(sweep.tap_pitch)};
            visit(at(tap), tap);
        }
    }
};

// A sweep for each 1-D array of weights. Every tap is a term.
template <class Value>
INLINE void separable(const Staged& task) {
    const Patch& patch = task.patch;
    const Box<int> box(patch);
    Value* const cells = in_patch<Value>();
    stage_terms(task, box, ReadAs<Value>{});
    each_of(patch.sweeps, patch.swept, [&](const Sweep& sweep, int) {
#pragma unroll 1
        for (int tap = threadIdx.x; tap < int(sweep.window); tap += THREADS)
            in_patch<Value>(sweep.weights_at)[tap] = read_as<Value>(sweep.weights, sweep.dtype, tap * sweep.by_tap);
    });
    __syncthreads();
    each_of(patch.sweeps, patch.swept, [&](const Sweep& sweep, int) {
        const auto balance = balance_of<Value>(task.filter, SweptWindows<Value>{sweep, cells});
        sweep_in_place(sweep, cells, [&](const Value* first, const Point&) {
            return weighted_sums<Value, RUN>(task.filter, SweptWindows<Value>{sweep, first}, balance);
        });
    });
    box.each_output([&](i64 output, const Point&, int first) { store_sum(task.filter, output, cells[first]); });
}

// A correlation whose outputs are the weights, and whose weights are the cotangent. Neighbouring threads take
// neighbouring outputs, and each lane of an output leaves a sum of its own.
INLINE void window_dots(const Far& task) {
    i64 lane = thread_number();
    const i64 output = peel(lane, task.outputs);
    if (lane >= task.lanes_along.value * task.lanes_across) return;
    const FarWindow<ReadAs<double>> window{task, {}, output, lane};
    double sum = 0;
    window.each([&](double x, const Tap<i64>& tap) { sum = fma(x, window.companion<double>(tap), sum); });
    write_any(task.filter.results.values, task.filter.results.dtype, thread_number(), sum);
}
