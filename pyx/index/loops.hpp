// Small parts of the index kernels' loops: batching, filling and the cutting of work.
#pragma once
#include "core/caches.hpp"
#include "core/range.hpp"

using u64 = std::uint64_t;

// Zen 5, with AVX-512, keeps many misses of the first-level cache in flight, so a row is best fetched straight to it.
// Zen 3 does better in two steps, by way of the second level.
constexpr bool FETCHES_IN_ONE_STEP = VECTOR_BYTES == 64;

// Calls visit(T{}) with the unsigned type of `item` bytes.
template <class Visit>
ALWAYS_INLINE auto with_size(i64 item, Visit visit) {
    return item == 1   ? visit(std::uint8_t{})
           : item == 2 ? visit(std::uint16_t{})
           : item == 4 ? visit(std::uint32_t{})
                       : visit(u64{});
}

// Calls step(k, size) to cover [0, count): with a size of N, a compile-time constant, and then of 1.
// Loops whose stores go where an earlier load says do all of a batch's loads first. A CPU that may not let loads
// pass stores of unknown address, as is usual in the cloud, otherwise takes them one at a time.
template <int N, class Step>
ALWAYS_INLINE void in_batches(i64 count, Step step) {
    i64 k = 0;
    for (; k + N <= count; k += N) step(k, std::integral_constant<int, N>{});
    for (; k < count; k++) step(k, std::integral_constant<int, 1>{});
}

struct Nothing {
    void operator()(auto...) const {}
};

// Counts things into bins: calls visit(k, counts[bin_of(k)]++) for each k below `count`.
// Calls coming(k) before each whole batch.
template <int BATCH = 8, class Count, class BinOf, class Visit, class Coming = Nothing>
ALWAYS_INLINE void tally(i64 count, BinOf bin_of, Count* counts, Visit visit, Coming coming = {}) {
    in_batches<BATCH>(count, [=](i64 k, auto n) INLINE_LAMBDA {
        i64 batch[n];
        if (n > 1) coming(k);
        unrolled<n>([&](int i) INLINE_LAMBDA { batch[i] = bin_of(k + i); });
        unrolled<n>([&](int i) INLINE_LAMBDA { batch[i] = counts[batch[i]]++; });
        unrolled<n>([&](int i) INLINE_LAMBDA { visit(k + i, batch[i]); });
    });
}

template <class T>
ALWAYS_INLINE void fill(T* to, i64 count, T value) {
    constexpr int N = LANES<T>;
    if (count < N) return void(std::fill_n(to, count, value));
    const Vec<T> values = splat(value);
#pragma GCC unroll 4
    for (i64 i = 0; i < count - N; i += N) store(to + i, values);
    store(to + count - N, values);
}

// An array this large would not stay in cache anyway, so it is written with `stream`.
constexpr double STREAMED_BYTES = 16 << 20;

// How many tasks to cut `bytes` of work into, where the cut does not affect rounding. Several for each thread even out
// their speeds, but with one each, the arrays of a small call that is repeated stay in the same cores' caches.
inline i64 task_count(const Team& team, double bytes, i64 most) {
    const i64 workers = team.workers(bytes);
    return std::min(workers == 1 ? 1 : workers * i64(std::clamp(bytes / workers / (2 << 20), 1.0, 12.0)), most);
}
