// The exponential of a vector of floats.
#pragma once
#include <limits>

#include "core/simd.hpp"

// exp(x) for x <= 0, to a couple of roundings. Below the smallest normal number it gives about that number.
template <class V>
ALWAYS_INLINE V exp_nonpositive(V x) {
    using T = Element<V>;
    using Bits = decltype(x < x);
    constexpr bool SINGLE = sizeof(T) == 4;
    constexpr int FRACTION = std::numeric_limits<T>::digits - 1, DEGREE = SINGLE ? 7 : 13;
    constexpr T LOWEST = SINGLE ? -86 : -707, ROUNDER = T(1.5) * T(i64(1) << FRACTION);
    constexpr T LN2_HIGH = SINGLE ? 0x1.62e4p-1 : 0x1.62e42feep-1,
                LN2_LOW = SINGLE ? 0x1.7f7d1cp-20 : 0x1.a39ef35793c76p-33;
    const auto all = [](T value) INLINE_LAMBDA { return splat<T, WIDTH<V>>(value); };
    x = x < LOWEST ? all(LOWEST) : x;
    const V shifted = multiply_add(x, all(T(1.4426950408889634)), all(ROUNDER)), twos = shifted - ROUNDER;
    const V rest = multiply_add(twos, all(-LN2_LOW), multiply_add(twos, all(-LN2_HIGH), x));
    double coefficient = 1;
    unrolled<DEGREE>([&](int k) INLINE_LAMBDA { coefficient /= k + 1; });
    V series = all(T(coefficient));
    unrolled<DEGREE>([&](int k)
                         INLINE_LAMBDA { series = multiply_add(series, rest, all(T(coefficient *= DEGREE - k))); });
    return V(Bits(series) + (Bits(shifted) << FRACTION));
}
