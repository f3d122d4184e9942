// What a quantile reads of its sorted terms, and how it gets its value from them.
#pragma once
#include <cmath>

#include "core/dtypes.hpp"

// The term of this rank, and the next one with this weight.
struct Reading {
    i64 rank;
    double weight;
};

struct Quantile {
    double q;
    Interpolation method;

    bool interpolates() const { return method == Interpolation::linear || method == Interpolation::midpoint; }

    Reading of(i64 count) const {
        const double exact = double(count - 1) * q, lower = double(i64(exact));
        switch (method) {
            case Interpolation::linear: return {i64(lower), exact - lower};
            case Interpolation::lower: return {i64(lower), 0};
            case Interpolation::higher: return {i64(lower) + (exact > lower), 0};
            case Interpolation::nearest: return {i64(std::nearbyint(exact)), 0};
            case Interpolation::midpoint: break;
        }
        return {i64(lower), exact > lower ? 0.5 : 0};
    }
};

// The value `weight` of the way from `low` to `high`, which is not read for a weight of 0. Takes vectors too.
template <class V>
ALWAYS_INLINE V interpolate(V low, V high, V weight) {
    const V gap = high - low, rest = 1 - weight;
    const V from_nearer = weight < 0.5 ? low + gap * weight : high - gap * rest;
    return weight == 0 ? low : gap - gap == 0 ? from_nearer : low * rest + high * weight;  // for an infinite gap
}

// Order-preserving unsigned keys for numbers that are not NaN. -0.0 and 0.0 have the same.
template <class T>
ALWAYS_INLINE auto sort_key(T value) {
    using Key = std::conditional_t<sizeof(T) == 8, u64, std::uint32_t>;
    constexpr Key SIGN = Key(1) << (8 * sizeof(Key) - 1);
    if constexpr (std::is_unsigned_v<T>) return Key(value);
    else if constexpr (std::is_integral_v<T>) return Key(value) ^ SIGN;
    else {
        const Key bits = __builtin_bit_cast(Key, value + T(0));
        return Key(bits ^ (SIGN | -(bits >> (8 * sizeof(Key) - 1))));
    }
}
