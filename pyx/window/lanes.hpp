// Moving values between lanes, and loads and stores that only the window kernels need.
#pragma once
#include "core/access.hpp"

#define UNROLLED _Pragma("GCC unroll 16")

namespace window {

// Interleaves the low (HALF = 0) or high halves of a and b.
template <int HALF, class V>
ALWAYS_INLINE V zip(V a, V b) {
    return shuffle(a, b, [](int i) { return i / 2 + HALF * WIDTH<V> / 2 + i % 2 * WIDTH<V>; });
}

// The even (ODD = 0) or odd lanes of a, then of b.
template <int ODD, class V>
ALWAYS_INLINE V unzip(V a, V b) {
    return shuffle(a, b, [](int i) { return 2 * i + ODD; });
}

// Keeps a value in a register. GCC would load it again for each use, and most of those loads straddle cache lines.
template <class V>
ALWAYS_INLINE V loaded_once(V value) {
#if defined(__AVX512F__) || (defined(__AVX__) && VECTOR_BYTES < 64)
    if constexpr (sizeof value == VECTOR_BYTES) asm("" : "+v"(value));
#endif
    return value;
}

// A vector whose lanes outside [lowest, highest) are not read.
template <class T>
[[gnu::noinline]] Vec<T> load_within(const T* from, const T* lowest, const T* highest) {
    if (from >= lowest)
        return from + LANES<T> <= highest ? load(from) : load_first(from, std::max<i64>(highest - from, 0));
    Vec<T> some{};
    for (i64 lane = lowest - from; lane < LANES<T> && from + lane < highest; lane++) some[lane] = from[lane];
    return some;
}

// Stores 32- or 64-bit positions as int64.
template <class V, class Access>
ALWAYS_INLINE void put_positions(i64* to, V positions, Access access) {
    if constexpr (sizeof(Element<V>) == sizeof(i64)) {
        access.put(to, Vec<i64>(positions));
    } else {
        const V signs = positions >> 31;
        const auto low = Vec<i64>(zip<0>(positions, signs)), high = Vec<i64>(zip<1>(positions, signs));
        if constexpr (!std::is_same_v<Access, Partial>) {
            access.put(to, low);
            access.put(to + LANES<i64>, high);
        } else {
            const i64 skipped = access.count > LANES<i64> ? LANES<i64> : 0;
            if (skipped) store(to, low);
            Partial{access.count - skipped}.put(to + skipped, skipped ? high : low);
        }
    }
}

}  // namespace window
