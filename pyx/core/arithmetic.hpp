// Arithmetic on vectors that operators would do slowly, or not at all.
#pragma once
#include "core/simd.hpp"

// a * b + c, fused where the instruction set can.
template <class V>
ALWAYS_INLINE V multiply_add(V a, V b, V c) {
#if defined(__AVX512F__)
    if constexpr (std::is_same_v<V, Vec<float, 16>>) return _mm512_fmadd_ps(a, b, c);
    if constexpr (std::is_same_v<V, Vec<double, 8>>) return _mm512_fmadd_pd(a, b, c);
#endif
#if defined(__FMA__)
    if constexpr (std::is_same_v<V, Vec<float, 8>>) return _mm256_fmadd_ps(a, b, c);
    if constexpr (std::is_same_v<V, Vec<double, 4>>) return _mm256_fmadd_pd(a, b, c);
#endif
#if defined(__aarch64__)
    if constexpr (std::is_same_v<V, Vec<float, 4>>) return vfmaq_f32(c, a, b);
    if constexpr (std::is_same_v<V, Vec<double, 2>>) return vfmaq_f64(c, a, b);
#endif
    return a * b + c;
}

// sum += a * b, for a loop whose running sums fill the registers. Given `multiply_add`, the compiler there moves
// sums between registers and loads each factor several times.
template <class V>
ALWAYS_INLINE void add_product(V& sum, V a, V b) {
#if defined(__AVX512F__) || (defined(__FMA__) && VECTOR_BYTES < 64)
    V held = sum;
    if constexpr (sizeof(Element<V>) == 4) asm("vfmadd231ps %2, %1, %0" : "+v"(held) : "v"(a), "v"(b));
    else asm("vfmadd231pd %2, %1, %0" : "+v"(held) : "v"(a), "v"(b));
    sum = held;
#else
    sum = multiply_add(a, b, sum);
#endif
}

// 1 / value within a few units of the last place, for a value that is far from 0 and from infinity.
template <class V>
ALWAYS_INLINE V reciprocal(V value) {
#if defined(__AVX512F__)
    if constexpr (std::is_same_v<V, Vec<double, 8>>) {
        V inverse = _mm512_maskz_rcp14_pd(0xff, value);
        for (int step = 0; step < 2; step++)
            inverse = multiply_add(multiply_add(-value, inverse, splat<double, 8>(1)), inverse, inverse);
        return inverse;
    }
#endif
    return 1 / value;
}

template <class V>
ALWAYS_INLINE V square_root(V value) {
    if constexpr (std::is_arithmetic_v<V>) return __builtin_sqrt(value);
    else {
#if defined(__AVX512F__)
        if constexpr (std::is_same_v<V, Vec<double, 8>>) return _mm512_maskz_sqrt_pd(0xff, value);
#endif
#if defined(__AVX__)
        if constexpr (std::is_same_v<V, Vec<double, 4>>) return _mm256_sqrt_pd(value);
#endif
        for (int lane = 0; lane < WIDTH<V>; lane++) value[lane] = __builtin_sqrt(value[lane]);
        return value;
    }
}

// 1 / sqrt(value) within a few units of the last place, for a value that is positive and finite.
template <class V>
ALWAYS_INLINE V reciprocal_root(V value) {
#if defined(__AVX512F__)
    if constexpr (std::is_same_v<V, Vec<double, 8>>) {
        V inverse = _mm512_maskz_rsqrt14_pd(0xff, value);
        for (int step = 0; step < 2; step++)
            inverse =
                multiply_add(multiply_add(-value * inverse, inverse, splat<double, 8>(1)), inverse * 0.5, inverse);
        return inverse;
    }
#endif
    return 1 / square_root(value);
}

// total / count, for counts that are whole numbers. Refining a reciprocal rounds just as dividing does, and is several
// times as fast on vectors of a whole cache line. A loop with one count finds its reciprocal once.
template <class V>
ALWAYS_INLINE V quotient(V total, V count) {
#if defined(__AVX512F__)
    if constexpr (std::is_same_v<V, Vec<double, 8>>) {
        const V inverse = reciprocal(count), first = total * inverse;
        const V refined = _mm512_fnmadd_pd(_mm512_fmsub_pd(count, first, total), inverse, first);
        constexpr int NAN_INFINITE_OR_DENORMAL = 0xb9;
        if (!_mm512_fpclass_pd_mask(refined, NAN_INFINITE_OR_DENORMAL)) [[likely]]
            return refined;
    }
#endif
    return total / count;
}

// a > b ? a : b in one instruction, so b if either is NaN.
template <class V>
ALWAYS_INLINE V larger(V a, V b) {
#if defined(__AVX512F__)
    if constexpr (std::is_same_v<V, Vec<float, 16>>) return _mm512_maskz_max_ps(0xffff, a, b);
    if constexpr (std::is_same_v<V, Vec<double, 8>>) return _mm512_maskz_max_pd(0xff, a, b);
#endif
#if defined(__AVX__)
    if constexpr (std::is_same_v<V, Vec<float, 8>>) return _mm256_max_ps(a, b);
    if constexpr (std::is_same_v<V, Vec<double, 4>>) return _mm256_max_pd(a, b);
#endif
#if defined(__SSE2__)
    if constexpr (std::is_same_v<V, Vec<float, 4>>) return _mm_max_ps(a, b);
    if constexpr (std::is_same_v<V, Vec<double, 2>>) return _mm_max_pd(a, b);
#endif
    return a > b ? a : b;
}

// a < b ? a : b, likewise.
template <class V>
ALWAYS_INLINE V smaller(V a, V b) {
#if defined(__AVX512F__)
    if constexpr (std::is_same_v<V, Vec<float, 16>>) return _mm512_maskz_min_ps(0xffff, a, b);
    if constexpr (std::is_same_v<V, Vec<double, 8>>) return _mm512_maskz_min_pd(0xff, a, b);
#endif
#if defined(__AVX__)
    if constexpr (std::is_same_v<V, Vec<float, 8>>) return _mm256_min_ps(a, b);
    if constexpr (std::is_same_v<V, Vec<double, 4>>) return _mm256_min_pd(a, b);
#endif
#if defined(__SSE2__)
    if constexpr (std::is_same_v<V, Vec<float, 4>>) return _mm_min_ps(a, b);
    if constexpr (std::is_same_v<V, Vec<double, 2>>) return _mm_min_pd(a, b);
#endif
    return a < b ? a : b;
}

// The absolute values of a vector of floats.
template <class V>
ALWAYS_INLINE V magnitude(V values) {
    using Words = decltype(values < values);
    return V(Words(values) & ~Words(splat<Element<V>, WIDTH<V>>(-0.0)));
}
