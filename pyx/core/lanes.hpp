// Moves and reductions across the lanes of vectors.
#pragma once
#include <functional>

#include "core/simd.hpp"

// Shuffles are cheapest within groups of 16 bytes.
template <class T>
constexpr int GROUP = 16 / sizeof(T);

// Combines the upper half of the lanes with the lower half, until N are left.
template <int N, class V>
ALWAYS_INLINE Vec<Element<V>, N> combine_halves(V value, auto combine) {
    if constexpr (WIDTH<V> == N) return value;
    else
        return [&]<int... I>(std::integer_sequence<int, I...>) INLINE_LAMBDA {
            return combine_halves<N>(combine(__builtin_shufflevector(value, value, I...),
                                             __builtin_shufflevector(value, value, (I + WIDTH<V> / 2)...)),
                                     combine);
        }(std::make_integer_sequence<int, WIDTH<V> / 2>{});
}

// Interleaves the first or the second halves of each group of a and b.
template <int HALF, class V>
ALWAYS_INLINE V interleave(V a, V b) {
    constexpr int G = GROUP<Element<V>>;
    return shuffle(a, b, [](int i) { return i / G * G + HALF * G / 2 + i % G / 2 + i % 2 * WIDTH<V>; });
}

// Lane i of the result is the combination of the lanes of vector i.
template <class T, class Combine = std::plus<>>
ALWAYS_INLINE Vec<T, 4> reduce_lanes(Vec<T> a, Vec<T> b, Vec<T> c, Vec<T> d, Combine combine = {}) {
    const auto pairs = [=](Vec<T> p, Vec<T> q)
                           INLINE_LAMBDA { return combine(interleave<0>(p, q), interleave<1>(p, q)); };
    if constexpr (GROUP<T> == 2)
        return join(combine_halves<2>(pairs(a, b), combine), combine_halves<2>(pairs(c, d), combine));
    else return combine_halves<4>(pairs(pairs(a, c), pairs(b, d)), combine);
}

// Lane i of the result is lane picks[i] of `values`.
template <class V, class Picks>
ALWAYS_INLINE V permute(V values, Picks picks) {
#if defined(__aarch64__)
    // NEON looks up bytes, so each pick becomes the places of its lane's bytes.
    constexpr std::uint8_t ITEM = sizeof(Element<V>);
    if constexpr (sizeof(V) == 16 && ITEM >= 4) {
        const auto words = uint32x4_t(picks), within_lanes = uint32x4_t(iota<std::uint8_t, 16>() % ITEM);
        const uint32x4_t lanes = (ITEM == 8 ? vtrn1q_u32(words, words) : words) % WIDTH<V>;
        return V(vqtbl1q_u8(uint8x16_t(values), uint8x16_t(lanes * (ITEM * 0x01010101u) + within_lanes)));
    }
#endif
#if defined(__clang__)
    return __builtin_shufflevector(values, picks);
#else
    return __builtin_shuffle(values, picks);
#endif
}
