// Fetching memory ahead of its use, and writing it past the caches.
#pragma once
#include "core/simd.hpp"

// Which cache a prefetch is for. Fetches to the second level have a longer queue, so fewer of them are dropped.
// What is read just once is kept out of the outer caches.
enum class Cache { once = 0, second = 2, first = 3 };

// An address that need not lie in the same array.
ALWAYS_INLINE const char* displaced(const char* from, i64 bytes) {
    return reinterpret_cast<const char*>(uintptr_t(from) + bytes);
}

// Asks for an element that may not exist.
template <Cache CACHE = Cache::first, class T>
ALWAYS_INLINE void prefetch(const T* array, i64 place) {
    __builtin_prefetch(reinterpret_cast<const void*>(uintptr_t(array) + place * sizeof(T)), 0, int(CACHE));
    asm volatile("");  // or GCC deletes calls to functions that only prefetch
}

// The same for one that will be written. Fetched only for reading, a line that another core has seen must be asked for
// again by the store, and such stores go one at a time. CPUs that lack the instruction pass over it.
template <class T>
ALWAYS_INLINE void prefetch_to_write(T* array, i64 place) {
    const auto address = reinterpret_cast<const char*>(uintptr_t(array) + place * sizeof(T));
#if defined(__x86_64__)
    asm volatile("prefetchw (%0)" : : "r"(address));
#else
    __builtin_prefetch(address, 1);
#endif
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
    constexpr int LINES = 8;
    for (i64 first = 0;; first += LINES * CACHE_LINE) {
#pragma GCC unroll 8
        for (int line = 0; line < LINES; line++) {
            if (first + line * CACHE_LINE >= bytes) return;
            step(first + line * CACHE_LINE);
        }
    }
}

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
