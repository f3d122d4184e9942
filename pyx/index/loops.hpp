// Small parts of the index kernels' loops: prefetching, batching, streaming and the cutting of work.
#pragma once
#include "core/simd.hpp"

using u64 = std::uint64_t;

// Calls visit(T{}) with the unsigned type of `item` bytes.
template <class Visit>
ALWAYS_INLINE auto with_size(i64 item, Visit visit) {
    return item == 1   ? visit(std::uint8_t{})
           : item == 2 ? visit(std::uint16_t{})
           : item == 4 ? visit(std::uint32_t{})
                       : visit(u64{});
}

// Which cache a prefetch is for. Fetches to the second level have a longer queue, so fewer of them are dropped.
// What is read just once is kept out of the outer caches.
enum class Cache { once = 0, second = 2, first = 3 };

// Asks for an element that may not exist.
template <Cache CACHE = Cache::first, class T>
ALWAYS_INLINE void prefetch(const T* array, i64 place) {
    __builtin_prefetch(reinterpret_cast<const void*>(uintptr_t(array) + place * sizeof(T)), 0, int(CACHE));
    asm volatile("");  // or GCC deletes calls to functions that only prefetch
}

// Asks for every line of a range that may not exist.
template <Cache CACHE = Cache::first>
ALWAYS_INLINE void prefetch_bytes(const void* start, i64 bytes) {
    const uintptr_t end = uintptr_t(start) + bytes;
    for (uintptr_t line = uintptr_t(start) & -CACHE_LINE; line < end; line += CACHE_LINE)
        prefetch<CACHE>(reinterpret_cast<const char*>(line), 0);
}

// Calls step(at) for each multiple of a cache line below `bytes`. Unrolled, since a load that is seen to stride
// sets the hardware fetching past the end of a short row, which wastes a fifth of the bandwidth.
template <class Step>
ALWAYS_INLINE void each_line(i64 bytes, Step step) {
    for (i64 at = 0;;)
        if (![&]<int... I>(std::integer_sequence<int, I...>) INLINE_LAMBDA {
                return (((void)I, at < bytes && (step(at), at += CACHE_LINE, true)) && ...);
            }(std::make_integer_sequence<int, 8>{}))
            return;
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

inline bool starts_a_line(const void* address) { return uintptr_t(address) % CACHE_LINE == 0; }

// Streams whole lines to an aligned address.
ALWAYS_INLINE void stream_lines(char* to, const char* from, i64 bytes) {
    each_line(bytes, [=](i64 at) INLINE_LAMBDA {
        unrolled<CACHE_LINE / VECTOR_BYTES>(
            [&](int v) INLINE_LAMBDA { stream(to + at + v * VECTOR_BYTES, load(from + at + v * VECTOR_BYTES)); });
    });
}

// Copies bytes, and streams the lines that they cover wholly.
inline void stream_bytes(char* to, const char* from, i64 bytes) {
    const i64 head = std::min<i64>(-uintptr_t(to) % CACHE_LINE, bytes),
              tail = head + (bytes - head) / CACHE_LINE * CACHE_LINE;
    std::memcpy(to, from, head);
    stream_lines(to + head, from + head, tail - head);
    std::memcpy(to + tail, from + tail, bytes - tail);
}

// Where piece `piece` starts when `total` things are cut into `pieces` near-equal runs.
constexpr i64 cut(i64 total, i64 pieces, i64 piece) { return total / pieces * piece + std::min(piece, total % pieces); }

// How many tasks to cut `bytes` of work into, where the cut does not affect rounding. Several for each thread even out
// their speeds, but with one each, the arrays of a small call that is repeated stay in the same cores' caches.
inline i64 task_count(const Team& team, double bytes, i64 most) {
    const i64 workers = team.workers(bytes);
    return std::min(workers == 1 ? 1 : workers * i64(std::clamp(bytes / workers / (2 << 20), 1.0, 12.0)), most);
}
