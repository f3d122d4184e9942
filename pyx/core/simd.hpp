// Vectors of the width this module is built for, and the only intrinsics in the library.
#pragma once
#include <array>
#include <cstring>
#include <type_traits>
#include <utility>
#if defined(__x86_64__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#include "core/kernel.hpp"

#define ALWAYS_INLINE [[gnu::always_inline]] inline
#define INLINE_LAMBDA __attribute__((always_inline))

#if VECTOR_BYTES == 64 || defined(__aarch64__)
constexpr int REGISTERS = 32;
#else
constexpr int REGISTERS = 16;
#endif

template <class T>
constexpr int LANES = VECTOR_BYTES / sizeof(T);

template <class T, int N>
struct VectorOf {
    typedef T type __attribute__((vector_size(N * sizeof(T))));
};

template <class T, int N = LANES<T>>
using Vec = typename VectorOf<T, N>::type;

template <class V>
using Element = std::remove_cvref_t<decltype(std::declval<V>()[0])>;

template <class V>
constexpr int WIDTH = sizeof(V) / sizeof(Element<V>);

// Calls body(i) for i in [0, N), with i a compile-time constant.
template <int N, class Body>
ALWAYS_INLINE void unrolled(Body body) {
    [&]<int... I>(std::integer_sequence<int, I...>)
        INLINE_LAMBDA { (body(std::integral_constant<int, I>{}), ...); }(std::make_integer_sequence<int, N>{});
}

// Lane i of the result is lane Pick{}(i) of a followed by b.
template <class V, class Pick>
ALWAYS_INLINE V shuffle(V a, V b, Pick) {
    return [&]<int... I>(std::integer_sequence<int, I...>) INLINE_LAMBDA {
        return __builtin_shufflevector(a, b, Pick{}(I)...);
    }(std::make_integer_sequence<int, WIDTH<V>>{});
}

template <class T, int N = LANES<T>>
ALWAYS_INLINE Vec<T, N> splat(T value) {
    return value - Vec<T, N>{};  // subtracting zero keeps -0.0, and compiles to a plain broadcast
}

template <class T, int N = LANES<T>>
ALWAYS_INLINE Vec<T, N> iota() {
    return []<int... I>(std::integer_sequence<int, I...>)
               INLINE_LAMBDA { return Vec<T, N>{T(I)...}; }(std::make_integer_sequence<int, N>{});
}

template <class T, int N = LANES<T>>
ALWAYS_INLINE Vec<T, N> load(const T* from) {
    // Typed as T, unlike a memcpy, so that the compiler knows what a store cannot change.
    typedef T Unaligned __attribute__((vector_size(N * sizeof(T)), aligned(sizeof(T))));
    return *reinterpret_cast<const Unaligned*>(from);
}

template <class V>
ALWAYS_INLINE void store(Element<V>* to, V value) {
    typedef Element<V> Unaligned __attribute__((vector_size(sizeof(V)), aligned(sizeof(Element<V>))));
    *reinterpret_cast<Unaligned*>(to) = value;
}

// A store that bypasses the caches, to an address aligned to the vector. Whole cache lines written so are never
// read first, which leaves the bandwidth to the loads. The thread must call `end_streams` before others read them.
template <class V>
ALWAYS_INLINE void stream(Element<V>* to, V value) {
    fence::check(to, sizeof value);
#if defined(__AVX512F__)
    if constexpr (sizeof value == 64) return _mm512_stream_si512(reinterpret_cast<__m512i*>(to), __m512i(value));
#endif
#if defined(__AVX__)
    if constexpr (sizeof value == 32) return _mm256_stream_si256(reinterpret_cast<__m256i*>(to), __m256i(value));
#endif
#if defined(__SSE2__)
    if constexpr (sizeof value == 16) return _mm_stream_si128(reinterpret_cast<__m128i*>(to), __m128i(value));
#endif
    store(to, value);
}

ALWAYS_INLINE void end_streams() {
#if defined(__SSE2__)
    _mm_sfence();
#endif
}

// The first `count` lanes, and zeros after them. Touches no memory beyond.
template <class T>
ALWAYS_INLINE Vec<T> load_first(const T* from, i64 count) {
    fence::check(from, std::min<i64>(count, LANES<T>) * sizeof(T));
#if defined(__AVX512BW__) && VECTOR_BYTES == 64
    return Vec<T>(_mm512_maskz_loadu_epi8(_bzhi_u64(~0ull, unsigned(count * sizeof(T))), from));
#else
#if defined(__AVX2__) && VECTOR_BYTES == 32
    if constexpr (sizeof(T) >= 4) {
        const auto mask = iota<int>() < int(count * (sizeof(T) / 4));
        return Vec<T>(_mm256_maskload_ps(reinterpret_cast<const float*>(from), __m256i(mask)));
    }
#endif
    Vec<T> value{};
    std::memcpy(&value, from, count * sizeof(T));
    return value;
#endif
}

template <class V>
ALWAYS_INLINE void store_first(Element<V>* to, V value, i64 count) {
    fence::check(to, std::min<i64>(count, WIDTH<V>) * sizeof *to);
#if defined(__AVX512BW__) && VECTOR_BYTES == 64
    if constexpr (sizeof(V) == 64)
        return _mm512_mask_storeu_epi8(to, _bzhi_u64(~0ull, unsigned(count * sizeof(Element<V>))), __m512i(value));
#endif
    // AVX2's masked store is microcoded on AMD, so go by halves.
    constexpr int HALF = WIDTH<V> / 2;
    if (count >= WIDTH<V>) return store(to, value);
    if constexpr (HALF == 1) {
        if (count) *to = value[0];
    } else {
        Vec<Element<V>, HALF> halves[2];
        std::memcpy(halves, &value, sizeof value);
        if (count < HALF) return store_first(to, halves[0], count);
        store(to, halves[0]);
        store_first(to + HALF, halves[1], count - HALF);
    }
}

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

// total / count, for counts that are whole numbers. Refining a reciprocal rounds just as dividing does, and is several
// times as fast on vectors of a whole cache line.
template <class V>
ALWAYS_INLINE V quotient(V total, V count) {
#if defined(__AVX512F__)
    if constexpr (std::is_same_v<V, Vec<double, 8>>) {
        const V inverse = reciprocal(count), first = total * inverse;
        const V refined = multiply_add(multiply_add(-count, first, total), inverse, first);
        constexpr int NOT_NORMAL = 0xbf, ZERO = 0x06;
        const auto is_zero = _mm512_fpclass_pd_mask(total, ZERO) & _mm512_cmpneq_pd_mask(count, V{});
        if (!(_mm512_fpclass_pd_mask(refined, NOT_NORMAL) & ~is_zero)) [[likely]]
            return _mm512_mask_blend_pd(is_zero, refined, total);
    }
#endif
    return total / count;
}

// Whether any lane of a comparison's result is set.
template <class Mask>
ALWAYS_INLINE bool any_lane(Mask mask) {
#if defined(__AVX512F__)
    if constexpr (sizeof mask == 64) return _mm512_test_epi64_mask(__m512i(mask), __m512i(mask));
#endif
#if defined(__AVX2__)
    if constexpr (sizeof mask == 32) return _mm256_movemask_epi8(__m256i(mask));
#endif
#if defined(__SSE2__)
    if constexpr (sizeof mask == 16) return _mm_movemask_epi8(__m128i(mask));
#endif
#if defined(__aarch64__)
    if constexpr (sizeof mask == 16) return vmaxvq_u32(uint32x4_t(mask));
#endif
    bool found = false;
    for (int lane = 0; lane < WIDTH<Mask>; lane++) found |= mask[lane] != 0;
    return found;
}

// Bit i is whether lane i of a comparison's result is set. Its lanes have 4 or 8 bytes.
template <class Mask>
ALWAYS_INLINE unsigned lane_bits(Mask mask) {
    [[maybe_unused]] constexpr bool WIDE = sizeof mask[0] == 8;
#if defined(__AVX512DQ__)
    if constexpr (sizeof mask == 64)
        return WIDE ? _mm512_movepi64_mask(__m512i(mask)) : _mm512_movepi32_mask(__m512i(mask));
#endif
#if defined(__AVX__)
    if constexpr (sizeof mask == 32) return WIDE ? _mm256_movemask_pd(__m256d(mask)) : _mm256_movemask_ps(__m256(mask));
#endif
#if defined(__SSE2__)
    if constexpr (sizeof mask == 16) return WIDE ? _mm_movemask_pd(__m128d(mask)) : _mm_movemask_ps(__m128(mask));
#endif
    unsigned bits = 0;
    for (int lane = 0; lane < WIDTH<Mask>; lane++) bits |= unsigned(mask[lane] != 0) << lane;
    return bits;
}

// The lanes that `bits` names, moved to the front. The others are unspecified.
template <class V>
ALWAYS_INLINE V compress(V values, unsigned bits) {
#if defined(__AVX512F__)
    if constexpr (sizeof(V) == 64)
        return V(sizeof values[0] == 8 ? _mm512_mask_compress_epi64(__m512i(values), bits, __m512i(values))
                                       : _mm512_mask_compress_epi32(__m512i(values), bits, __m512i(values)));
#endif
#if defined(__AVX2__)
    if constexpr (sizeof(V) == 32) {
        static constexpr auto PICKS = [] {  // for each choice, a byte for each word of the result
            std::array<u64, 1 << WIDTH<V>> picks{};
            for (unsigned choice = 0; choice < picks.size(); choice++)
                for (int word = 8; word--;)
                    if (choice >> (word * WIDTH<V> / 8) & 1) picks[choice] = picks[choice] << 8 | word;
            return picks;
        }();
        return V(_mm256_permutevar8x32_epi32(__m256i(values), _mm256_cvtepu8_epi32(_mm_cvtsi64_si128(PICKS[bits]))));
    }
#endif
    Element<V> kept[WIDTH<V>]{};
    for (int lane = 0, count = 0; lane < WIDTH<V>; count += bits >> lane++ & 1) kept[count] = values[lane];
    return load<Element<V>, WIDTH<V>>(kept);
}

// float16 bits to float32, exactly.
ALWAYS_INLINE Vec<float> from_float16(Vec<std::uint16_t, LANES<float>> half) {
#if defined(__AVX512F__) && VECTOR_BYTES == 64
    return _mm512_maskz_cvtph_ps(0xffff, __m256i(half));
#elif defined(__F16C__) && VECTOR_BYTES == 32
    return _mm256_cvtph_ps(__m128i(half));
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

// `value`, but a NaN of all ones in the lanes where a or b is NaN.
template <class V>
ALWAYS_INLINE V with_nans_of(V value, V a, V b) {
    using Mask = decltype(a != b);
#if defined(__AVX512F__)
    const V nan = V(~Mask{});
    if constexpr (std::is_same_v<V, Vec<float, 16>>)
        return _mm512_mask_mov_ps(value, _mm512_cmpunord_ps_mask(a, b), nan);
    if constexpr (std::is_same_v<V, Vec<double, 8>>)
        return _mm512_mask_mov_pd(value, _mm512_cmpunord_pd_mask(a, b), nan);
#endif
#if defined(__AVX__)
    if constexpr (std::is_same_v<V, Vec<float, 8>>) return _mm256_or_ps(value, _mm256_cmp_ps(a, b, _CMP_UNORD_Q));
    if constexpr (std::is_same_v<V, Vec<double, 4>>) return _mm256_or_pd(value, _mm256_cmp_pd(a, b, _CMP_UNORD_Q));
#endif
    return V(Mask(value) | (a != a) | (b != b));
}

// a in the lanes where `mask` is all ones, b where it is zero.
template <class Mask, class V>
ALWAYS_INLINE V select(Mask mask, V a, V b) {
#if defined(__AVX2__)
    if constexpr (sizeof(V) == 32 && sizeof(Element<V>) >= 4)
        return V(_mm256_blendv_ps(__m256(b), __m256(a), __m256(mask)));
#endif
    if constexpr (sizeof(V) == 16) return V((mask & Mask(a)) | (~mask & Mask(b)));
    else return mask ? a : b;
}

// In the lanes where `term` is NaN or at least `best`, it takes that one's place, and its tag the place of `tag`.
// A mask of the lanes that may change is optional.
template <class V, class Mask>
ALWAYS_INLINE void keep_largest(V& best, Mask& tag, V term, Mask term_tag, auto... allowed) {
#if defined(__AVX512F__)
    if constexpr (std::is_same_v<V, Vec<float, 16>>) {  // the compiler takes three steps to the mask, not two
        auto stays = _mm512_mask_cmp_ps_mask(_mm512_cmpord_ps_mask(term, term), term, best, _CMP_NGE_UQ);
        ((stays |= _mm512_testn_epi32_mask(__m512i(allowed), __m512i(allowed))), ...);
        best = _mm512_mask_blend_ps(stays, term, best);
        tag = Mask(_mm512_mask_blend_epi32(stays, __m512i(term_tag), __m512i(tag)));
        return;
    }
#endif
    const Mask wins = (((term >= best) | (term != term)) & ... & allowed);
    best = select(wins, term, best), tag = select(wins, term_tag, tag);
}

// The lanes of a, then those of b.
template <class V>
ALWAYS_INLINE Vec<Element<V>, 2 * WIDTH<V>> join(V a, V b) {
#if defined(__AVX__)
    if constexpr (std::is_same_v<V, Vec<double, 2>>) return Vec<double, 4>(_mm256_set_m128d(b, a));
    else
#endif
        return [&]<int... I>(std::integer_sequence<int, I...>) INLINE_LAMBDA {
            return __builtin_shufflevector(a, b, I...);
        }(std::make_integer_sequence<int, 2 * WIDTH<V>>{});
}

template <int N, class V>
ALWAYS_INLINE Vec<Element<V>, N> first_lanes(V values) {
    return [&]<int... I>(std::integer_sequence<int, I...>) INLINE_LAMBDA {
        return __builtin_shufflevector(values, values, I...);
    }(std::make_integer_sequence<int, N>{});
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
