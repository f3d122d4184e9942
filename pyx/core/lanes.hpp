// Moves and sums across the lanes of vectors.
#pragma once
#include "core/simd.hpp"

// Shuffles are cheapest within groups of 16 bytes.
template <class T>
constexpr int GROUP = 16 / sizeof(T);

// Adds the upper half of the lanes to the lower half, until N are left.
template <int N, class V>
ALWAYS_INLINE Vec<Element<V>, N> add_halves(V value) {
    if constexpr (WIDTH<V> == N) return value;
    else
        return [&]<int... I>(std::integer_sequence<int, I...>) INLINE_LAMBDA {
            return add_halves<N>(__builtin_shufflevector(value, value, I...) +
                                 __builtin_shufflevector(value, value, (I + WIDTH<V> / 2)...));
        }(std::make_integer_sequence<int, WIDTH<V> / 2>{});
}

// Interleaves the first or the second halves of each group of a and b.
template <int HALF, class V>
ALWAYS_INLINE V interleave(V a, V b) {
    constexpr int G = GROUP<Element<V>>;
    return shuffle(a, b, [](int i) { return i / G * G + HALF * G / 2 + i % G / 2 + i % 2 * WIDTH<V>; });
}

// Lane i of the result is the sum of the lanes of vector i.
template <class T>
ALWAYS_INLINE Vec<T, 4> sum_lanes(Vec<T> a, Vec<T> b, Vec<T> c, Vec<T> d) {
    const auto pairs = [](Vec<T> p, Vec<T> q) INLINE_LAMBDA { return interleave<0>(p, q) + interleave<1>(p, q); };
    if constexpr (GROUP<T> == 2) return join(add_halves<2>(pairs(a, b)), add_halves<2>(pairs(c, d)));
    else return add_halves<4>(pairs(pairs(a, c), pairs(b, d)));
}
