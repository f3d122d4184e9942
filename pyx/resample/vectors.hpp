// The vector arithmetic that resampling needs beyond the core's.
#pragma once
#include "core/access.hpp"

namespace resample {

template <class V>
ALWAYS_INLINE V clamped(V values, Element<V> least, Element<V> most) {
    return smaller(larger(values, splat(least)), splat(most));
}

template <class V>
ALWAYS_INLINE V rounded_down(V values) {
#if defined(__AVX512F__) && VECTOR_BYTES == 64
    if constexpr (sizeof values[0] == 4) return _mm512_maskz_roundscale_ps(0xffff, values, _MM_FROUND_FLOOR);
    else return _mm512_maskz_roundscale_pd(0xff, values, _MM_FROUND_FLOOR);
#elif defined(__AVX__) && VECTOR_BYTES == 32
    if constexpr (sizeof values[0] == 4) return _mm256_floor_ps(values);
    else return _mm256_floor_pd(values);
#elif defined(__aarch64__)
    if constexpr (sizeof values[0] == 4) return vrndmq_f32(values);
    else return vrndmq_f64(values);
#else
    const V whole = splat(1 / std::numeric_limits<Element<V>>::epsilon());  // no larger number has a fraction
    const V shift = values < 0 ? -whole : whole, nearest = values + shift - shift;
    return magnitude(values) < whole ? (nearest > values ? nearest - 1 : nearest) : values;
#endif
}

// sum + weight * value, where a value of weight 0 leaves no trace even if it is not finite.
template <class V>
ALWAYS_INLINE V add_term(V sum, V weight, V value) {
#if defined(__AVX512F__) && VECTOR_BYTES == 64
    if constexpr (sizeof sum[0] == 4)
        return _mm512_mask3_fmadd_ps(weight, value, sum, _mm512_cmpneq_ps_mask(weight, V{}));
    else return _mm512_mask3_fmadd_pd(weight, value, sum, _mm512_cmpneq_pd_mask(weight, V{}));
#else
    return multiply_add(weight, weight != 0 ? value : V{}, sum);
#endif
}

// Whole numbers times a stride, as integers. Only AVX-512 can convert doubles, or multiply 64-bit integers.
template <class T>
ALWAYS_INLINE Vec<Bits<T>> times_stride(Vec<T> places, i64 stride) {
    using Offsets = Vec<Bits<T>>;
    if constexpr (sizeof(T) == 4) return __builtin_convertvector(places, Offsets) * std::int32_t(stride);
    else {
        const Vec<T> shift = splat(0x1.8p52);  // adding it puts a whole number in the low bits
        return Offsets(multiply_add(places, splat(double(stride)), shift)) - Offsets(shift);
    }
}

// The T whose bits are the low ones of these.
template <class T>
ALWAYS_INLINE T from_bits(u64 bits) {
    return __builtin_bit_cast(T, Bits<T>(bits));
}

}  // namespace resample
