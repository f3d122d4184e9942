// Ways to load and store, so that one loop body serves whole vectors, the partial one at the end, and single values.
#pragma once
#include "core/arithmetic.hpp"
#include "core/dtypes.hpp"
#include "core/masks.hpp"

// Signed integers as wide as T: a comparison's result.
template <class T>
using Bits = Element<decltype(Vec<T>{} < T{1})>;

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

// Exactly N values: a vector of them, or for N = 1 the value itself.
template <int N>
struct Exactly {
    template <class T>
    ALWAYS_INLINE auto get(const T* from) const {
        if constexpr (N > 1) return load<T, N>(from);
        else return *from;
    }
    template <class T>
    ALWAYS_INLINE void put(T* to, auto value) const {
        if constexpr (N == 1) *to = value;
        else store(to, value);
    }
};

// Calls body(start, access) for each vector of `count` values.
template <class T, class Body>
ALWAYS_INLINE void each_vector(i64 count, Body body) {
    i64 start = 0;
    for (; start + LANES<T> <= count; start += LANES<T>) body(start, Whole{});
    if (start < count) body(start, Partial{count - start});
}

// What `access` would get of values of type T, from values of a type that is no wider. `from` need not be aligned.
template <class T, class Access, class From>
ALWAYS_INLINE auto load_as(Access access, const From* from) {
    using Values = decltype(access.get(static_cast<const T*>(nullptr)));
    using Stored = std::conditional_t<IS_HALF<From>, std::uint16_t, From>;
    constexpr int N = sizeof(Values) / sizeof(T);
    if constexpr (N == 1) {
        From value;
        std::memcpy(&value, from, sizeof value);
        return convert<T>(value);
    } else {
        const Stored* const stored = reinterpret_cast<const Stored*>(from);
        Vec<Stored, N> values;
        if constexpr (std::is_same_v<Access, Partial>) values = first_lanes<N>(load_first(stored, access.count));
        else values = load<Stored, N>(stored);
        if constexpr (IS_HALF<From>) return widen<From>(values);
        else return widen_lanes<T>(values);
    }
}

template <class T>
ALWAYS_INLINE void fill(T* to, i64 count, T value) {
    constexpr int N = LANES<T>;
    const Vec<T> values = splat(value);
    if (count < N) return VECTOR_BYTES == 64 ? store_first(to, values, count) : void(std::fill_n(to, count, value));
#pragma GCC unroll 4
    for (i64 i = 0; i < count - N; i += N) store(to + i, values);
    store(to + count - N, values);
}
