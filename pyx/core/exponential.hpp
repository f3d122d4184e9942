// The exponential and the logarithm of floats, or of vectors of them, to a couple of roundings.
#pragma once
#include <limits>

#include "core/arithmetic.hpp"

template <class T>
struct FloatFormat {
    static constexpr bool SINGLE = sizeof(T) == 4;
    static constexpr int FRACTION = std::numeric_limits<T>::digits - 1;
    static constexpr T ROUNDER = T(1.5) * T(i64(1) << FRACTION);  // adding it leaves an integer in the lowest bits
    static constexpr T LN2_HIGH = SINGLE ? 0x1.62e4p-1 : 0x1.62e42feep-1;
    static constexpr T LN2_LOW = SINGLE ? 0x1.7f7d1cp-20 : 0x1.a39ef35793c76p-33;
};

// exp(x) for x <= 0. It is 0 for NaN, and where it would be less than about the smallest normal number.
template <class V>
ALWAYS_INLINE V exp_nonpositive(V x) {
    if constexpr (std::is_floating_point_v<V>) return exp_nonpositive(splat<V, 16 / sizeof(V)>(x))[0];
    else {
        using T = Element<V>;
        using Format = FloatFormat<T>;
        using Bits = decltype(x < x);
        constexpr int DEGREE = Format::SINGLE ? 7 : 13;
        const auto all = [](T value) INLINE_LAMBDA { return splat<T, WIDTH<V>>(value); };
        const Bits in_range = x > T(Format::SINGLE ? -86 : -707);
        x = in_range ? x : V{};
        const V shifted = multiply_add(x, all(T(1.4426950408889634)), all(Format::ROUNDER));
        const V twos = shifted - Format::ROUNDER;
        const V rest = multiply_add(twos, all(-Format::LN2_LOW), multiply_add(twos, all(-Format::LN2_HIGH), x));
        double coefficient = 1;
        unrolled<DEGREE>([&](int k) INLINE_LAMBDA { coefficient /= k + 1; });
        V series = all(T(coefficient));
        unrolled<DEGREE>([&](int k) INLINE_LAMBDA {
            coefficient *= DEGREE - k;
            series = multiply_add(series, rest, all(T(coefficient)));
        });
        return V((Bits(series) + (Bits(shifted) << Format::FRACTION)) & in_range);
    }
}

// log(x) for a positive, normal x. For 0 it is finite and negative.
template <class V>
ALWAYS_INLINE V log_of_normal(V x) {
    using T = Element<V>;
    using Format = FloatFormat<T>;
    using Bits = decltype(x < x);
    constexpr int TERMS = Format::SINGLE ? 5 : 11;
    const auto all = [](T value) INLINE_LAMBDA { return splat<T, WIDTH<V>>(value); };
    const Bits exponent = (Bits(x) - Bits(all(T(0.7071067811865476)))) >> Format::FRACTION;
    const V near_one = V(Bits(x) - (exponent << Format::FRACTION));
    const V twos = V(Bits(all(Format::ROUNDER)) + exponent) - Format::ROUNDER;
    const V ratio = (near_one - 1) / (near_one + 1), square = ratio * ratio;  // log is twice the atanh of this ratio
    V series{};
    unrolled<TERMS>([&](int k)
                        INLINE_LAMBDA { series = multiply_add(series, square, all(T(2) / (2 * (TERMS - k) - 1))); });
    return multiply_add(twos, all(Format::LN2_HIGH), multiply_add(twos, all(Format::LN2_LOW), series * ratio));
}
