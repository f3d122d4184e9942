// Batcher's bitonic networks, on arrays of vectors. Each lane is sorted apart from the others.
#pragma once
#include "window/lanes.hpp"

namespace window::bitonic {

constexpr int HELD = 8;  // vectors that are ordered in registers, between their loads and their stores

template <class V>
ALWAYS_INLINE void order(V& low, V& high) {
    const V least = smaller(low, high);
    high = larger(low, high);
    low = least;
}

// Sorts N values that rise and then fall, or a rotation of such.
template <int N, class V>
ALWAYS_INLINE void settle(V* values) {
    if constexpr (N > 1) {
        UNROLLED for (int i = 0; i < N / 2; i++)
            order(values[i], values[i + N / 2]);
        settle<N / 2>(values);
        settle<N / 2>(values + N / 2);
    }
}

template <int N, class V>
ALWAYS_INLINE void sort(V* values) {
    if constexpr (N > 1) {
        sort<N / 2>(values);
        sort<N / 2>(values + N / 2);
        UNROLLED for (int i = 0; i < N / 2; i++)
            order(values[i], values[N - 1 - i]);
        settle<N / 2>(values);
        settle<N / 2>(values + N / 2);
    }
}

// Lets `change` work on a copy, in registers, of N values that lie `step` apart.
template <int N, class V>
ALWAYS_INLINE void in_registers(const V* from, V* to, i64 step, auto change) {
    V held[N];
    UNROLLED for (int i = 0; i < N; i++)
        held[i] = from[i * step];
    change(held);
    UNROLLED for (int i = 0; i < N; i++)
        to[i * step] = held[i];
}

// `settle` for each run of `length` among `count` values in memory. The length is a power of two.
template <class V>
[[gnu::noinline]] void settle_runs(V* values, i64 count, i64 length) {
    const auto pass = [&]<int N>() INLINE_LAMBDA {
        const i64 step = length / N;
        for (V* run = values; run < values + count; run += length)
            for (V* first = run; first < run + step; first++)
                in_registers<N>(first, first, step, [](V* held) INLINE_LAMBDA { settle<N>(held); });
        length = step;
    };
    while (length >= HELD) pass.template operator()<HELD>();
    if (length == 4) pass.template operator()<4>();
    if (length == 2) pass.template operator()<2>();
}

// Sorts each run of HELD values. `to` may be `from`, here and below.
template <class V>
[[gnu::noinline]] void sort_runs(const V* from, V* to, i64 count) {
    for (i64 run = 0; run < count; run += HELD)
        in_registers<HELD>(from + run, to + run, 1, [](V* held) INLINE_LAMBDA { sort<HELD>(held); });
}

// Makes sorted runs of `length`, each of two that are half as long.
template <class V>
[[gnu::noinline]] void merge_runs(const V* from, V* to, i64 count, i64 length) {
    for (i64 run = 0; run < count; run += length)
        for (i64 low = run, high = run + length - 1; low < high; low += HELD / 2, high -= HELD / 2) {
            UNROLLED for (int i = 0; i < HELD / 2; i++) {
                const V a = from[low + i], b = from[high - i];
                to[low + i] = smaller(a, b);
                to[high - i] = larger(a, b);
            }
        }
    settle_runs(to, count, length / 2);
}

}  // namespace window::bitonic
