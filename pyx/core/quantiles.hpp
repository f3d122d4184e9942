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

// The same for 64-bit integers, whose low bits a double would lose: in fixed point, with 64 bits of fraction.
template <class T>
class Between {
    using u128 = unsigned __int128;
    static constexpr double ONE = 0x1p64;

  public:
    Between(T low, T high, double weight) : whole_(low) {
        if (weight == 0) return;
        const u64 gap = u64(high) - u64(low), upper = u64(weight * ONE), lower = u64((weight * ONE - upper) * ONE);
        const u128 step = u128(gap) * upper + (u128(gap) * lower >> 64);
        whole_ = T(u64(low) + u64(step >> 64));
        fraction_ = u64(step);
    }

    // With ties to even.
    T nearest() const { return whole_ + (fraction_ > (u64(1) << 63) - (whole_ & 1)); }
    double real() const { return double(whole_) + double(fraction_) / ONE; }

  private:
    T whole_;
    u64 fraction_ = 0;
};

// For single terms of any type that quantiles are found in.
template <class T>
ALWAYS_INLINE double real_between(T low, T high, double weight) {
    if constexpr (std::is_integral_v<T>) return Between<T>(low, high, weight).real();
    else return interpolate<double>(low, high, weight);
}

// The quantiles of terms of type T, for a result of some dtype. Each is held as T if it is to be an integer, and
// otherwise as the bits of a double.
template <class T>
class QuantileResults {
  public:
    explicit QuantileResults(DType dtype)
        : rounds(std::is_integral_v<T> && !is_float(dtype)), limits_(limits_of(dtype)) {}

    ALWAYS_INLINE T between(T low, T high, double weight) const {
        if constexpr (std::is_integral_v<T>)
            if (rounds) return std::clamp(Between<T>(low, high, weight).nearest(), limits_.first, limits_.second);
        return __builtin_bit_cast(T, real_between(low, high, weight));
    }

    const bool rounds;
    const T missing = rounds ? 0 : __builtin_bit_cast(T, std::numeric_limits<double>::quiet_NaN());

  private:
    // The integers that both T and the result's dtype hold.
    static std::pair<T, T> limits_of(DType dtype) {
        using Own = std::numeric_limits<T>;
        return with_type(dtype, []<class To>(To) -> std::pair<T, T> {
            using Theirs = std::numeric_limits<To>;
            if constexpr (std::is_integral_v<T> && std::is_integral_v<To>)
                return {std::in_range<T>(Theirs::min()) ? T(Theirs::min()) : Own::min(),
                        std::in_range<T>(Theirs::max()) ? T(Theirs::max()) : Own::max()};
            else return {Own::lowest(), Own::max()};
        });
    }

    const std::pair<T, T> limits_;
};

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
