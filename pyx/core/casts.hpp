// Converting the lanes of a vector to another type.
#pragma once
#include "core/simd.hpp"

// float16 bits to float32, exactly.
ALWAYS_INLINE Vec<float> from_float16(Vec<std::uint16_t, LANES<float>> half) {
#if defined(__AVX512F__) && VECTOR_BYTES == 64
    return _mm512_maskz_cvtph_ps(0xffff, __m256i(half));
#elif defined(__F16C__) && VECTOR_BYTES == 32
    return _mm256_cvtph_ps(__m128i(half));
#elif defined(__aarch64__)
    return vcvt_f32_f16(float16x4_t(half));
#else
    using Bits = Vec<std::int32_t>;
    const Bits bits = __builtin_convertvector(half, Bits), size = bits & 0x7fff;
    const Bits subnormal = Bits(__builtin_convertvector(size, Vec<float>) * 0x1p-24f);
    const Bits normal = (size << 13) + (size >= 0x7c00 ? splat(224 << 23) : splat(112 << 23));
    return Vec<float>((size < 0x400 ? subnormal : normal) | (bits & 0x8000) << 16);
#endif
}

// float32 to float16 bits, rounding to nearest even.
ALWAYS_INLINE Vec<std::uint16_t, LANES<float>> to_float16(Vec<float> value) {
    using Half = Vec<std::uint16_t, LANES<float>>;
#if defined(__AVX512F__) && VECTOR_BYTES == 64
    return Half(_mm512_maskz_cvtps_ph(0xffff, value, _MM_FROUND_TO_NEAREST_INT));
#elif defined(__F16C__) && VECTOR_BYTES == 32
    return Half(_mm256_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT));
#elif defined(__aarch64__)
    return Half(vcvt_f16_f32(value));
#else
    using Bits = Vec<std::int32_t>;
    const Bits size = Bits(value) & 0x7fffffff;
    const Bits subnormal = Bits(Vec<float>(size) + 0.5f) - Bits(splat(0.5f));  // the addition does the rounding
    const Bits normal = (size - (112 << 23) + 0xfff + (size >> 13 & 1)) >> 13;
    const Bits special = size > 0x7f800000 ? splat(0x7e00) : splat(0x7c00);
    const Bits bits = size >= (143 << 23) ? special : size < (113 << 23) ? subnormal : normal;
    return __builtin_convertvector(bits | (Bits(value) >> 16 & 0x8000), Half);
#endif
}

ALWAYS_INLINE Vec<float> from_bfloat16(Vec<std::uint16_t, LANES<float>> half) {
#if defined(__AVX512F__) && VECTOR_BYTES == 64
    return Vec<float>(Vec<std::uint32_t>(_mm512_maskz_cvtepu16_epi32(0xffff, __m256i(half))) << 16);
#elif defined(__AVX2__) && VECTOR_BYTES == 32
    return Vec<float>(Vec<std::uint32_t>(_mm256_cvtepu16_epi32(__m128i(half))) << 16);
#else
    return Vec<float>(__builtin_convertvector(half, Vec<std::uint32_t>) << 16);
#endif
}

ALWAYS_INLINE Vec<std::uint16_t, LANES<float>> to_bfloat16(Vec<float> value) {
    const auto bits = Vec<std::uint32_t>(value);
    const auto rounded = value != value ? bits | 0x400000 : bits + 0x7fff + (bits >> 16 & 1);
    return __builtin_convertvector(rounded >> 16, Vec<std::uint16_t, LANES<float>>);
}

// Integers of one or two bytes as int32.
template <class V>
ALWAYS_INLINE Vec<std::int32_t, WIDTH<V>> to_int32(V values) {
    using Whole = Vec<std::int32_t, WIDTH<V>>;
#if defined(__AVX2__)
    constexpr bool IS_BYTE = sizeof(Element<V>) == 1, IS_SIGNED = std::is_signed_v<Element<V>>;
    if constexpr (WIDTH<V> == 8) {
        if constexpr (IS_BYTE) {
            const __m128i bytes = _mm_cvtsi64_si128(__builtin_bit_cast(i64, values));
            return Whole(IS_SIGNED ? _mm256_cvtepi8_epi32(bytes) : _mm256_cvtepu8_epi32(bytes));
        } else
            return Whole(IS_SIGNED ? _mm256_cvtepi16_epi32(__m128i(values)) : _mm256_cvtepu16_epi32(__m128i(values)));
    }
#endif
#if defined(__AVX512F__)
    if constexpr (WIDTH<V> == 16 && IS_BYTE)
        return Whole(IS_SIGNED ? _mm512_maskz_cvtepi8_epi32(0xffff, __m128i(values))
                               : _mm512_maskz_cvtepu8_epi32(0xffff, __m128i(values)));
    if constexpr (WIDTH<V> == 16 && !IS_BYTE)
        return Whole(IS_SIGNED ? _mm512_maskz_cvtepi16_epi32(0xffff, __m256i(values))
                               : _mm512_maskz_cvtepu16_epi32(0xffff, __m256i(values)));
#endif
    return __builtin_convertvector(values, Whole);
}

// Each lane as a T. GCC's own conversion to a wider vector takes one half at a time.
template <class T, class V>
ALWAYS_INLINE Vec<T, WIDTH<V>> widen_lanes(V values) {
    using Wide = Vec<T, WIDTH<V>>;
    if constexpr (sizeof(Element<V>) <= 2 && sizeof(T) >= 4 && WIDTH<V> >= 8) return widen_lanes<T>(to_int32(values));
#if defined(__AVX512F__)
    if constexpr (std::is_same_v<V, Vec<std::int32_t, 8>> && std::is_same_v<T, double>)
        return _mm512_maskz_cvtepi32_pd(0xff, __m256i(values));
    if constexpr (std::is_same_v<V, Vec<float, 8>> && std::is_same_v<T, double>)
        return _mm512_maskz_cvtps_pd(0xff, values);
    if constexpr (std::is_same_v<V, Vec<std::int32_t, 8>> && std::is_same_v<T, i64>)
        return Wide(_mm512_maskz_cvtepi32_epi64(0xff, __m256i(values)));
#endif
#if defined(__AVX2__)
    if constexpr (std::is_same_v<V, Vec<float, 4>> && std::is_same_v<T, double>) return _mm256_cvtps_pd(values);
    if constexpr (std::is_same_v<V, Vec<std::int32_t, 4>> && std::is_same_v<T, i64>)
        return Wide(_mm256_cvtepi32_epi64(__m128i(values)));
#endif
    if constexpr (WIDTH<V> == 2) return Wide{T(values[0]), T(values[1])};
    else return __builtin_convertvector(values, Wide);
}
