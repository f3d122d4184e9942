// Moving values between lanes, and looping over whole and partial vectors alike.
#pragma once
#include "core/simd.hpp"

#define UNROLLED _Pragma("GCC unroll 16")

namespace window {

// Signed integers as wide as T: a comparison's result.
template <class T>
using Bits = Element<decltype(Vec<T>{} < Vec<T>{})>;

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

// A vector whose lanes outside [lowest, highest) are not read.
template <class T>
[[gnu::noinline]] Vec<T> load_within(const T* from, const T* lowest, const T* highest) {
    if (from >= lowest)
        return from + LANES<T> <= highest ? load(from) : load_first(from, std::max<i64>(highest - from, 0));
    Vec<T> some{};
    for (i64 lane = lowest - from; lane < LANES<T> && from + lane < highest; lane++) some[lane] = from[lane];
    return some;
}

struct Whole {
    template <class T>
    ALWAYS_INLINE Vec<T> get(const T* from) const {
        return load(from);
    }
    template <class V>
    ALWAYS_INLINE void put(Element<V>* to, V value) const {
        store(to, value);
    }
};

struct Partial {
    i64 count;
    template <class T>
    Vec<T> get(const T* from) const {
        return load_first(from, count);
    }
    template <class V>
    void put(Element<V>* to, V value) const {
        if constexpr (VECTOR_BYTES == 64) store_first(to, value, count);  // one instruction
        else put_apart(to, value, count);
    }

  private:
    template <class V>
    [[gnu::noinline]] static void put_apart(Element<V>* to, V value, i64 count) {
        store_first(to, value, count);
    }
};

// Calls body(start, access) for each vector of `count` values.
template <class T, class Body>
ALWAYS_INLINE void each_vector(i64 count, Body body) {
    i64 start = 0;
    for (; start + LANES<T> <= count; start += LANES<T>) body(start, Whole{});
    if (start < count) body(start, Partial{count - start});
}

// Stores 32- or 64-bit positions as int64.
template <class V, class Access>
ALWAYS_INLINE void put_positions(i64* to, V positions, Access access) {
    if constexpr (sizeof(Element<V>) == 8) {
        access.put(to, Vec<i64>(positions));
    } else {
        const V signs = positions >> 31;
        const auto low = Vec<i64>(zip<0>(positions, signs)), high = Vec<i64>(zip<1>(positions, signs));
        if constexpr (!std::is_same_v<Access, Partial>) {
            access.put(to, low), access.put(to + LANES<i64>, high);
        } else {
            const i64 skipped = access.count > LANES<i64> ? LANES<i64> : 0;
            if (skipped) store(to, low);
            Partial{access.count - skipped}.put(to + skipped, skipped ? high : low);
        }
    }
}

}  // namespace window
