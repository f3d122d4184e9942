// Testing and choosing lanes by the results of comparisons.
#pragma once
#include <array>

#include "core/simd.hpp"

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
#if defined(__aarch64__)
    if constexpr (sizeof mask == 16)
        return vaddvq_u32(uint32x4_t(mask) & (WIDE ? uint32x4_t{1, 0, 2, 0} : uint32x4_t{1, 2, 4, 8}));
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
                for (int word = 7; word >= 0; word--)
                    if (choice >> (word * WIDTH<V> / 8) & 1) picks[choice] = picks[choice] << 8 | word;
            return picks;
        }();
        return V(_mm256_permutevar8x32_epi32(__m256i(values), _mm256_cvtepu8_epi32(_mm_cvtsi64_si128(PICKS[bits]))));
    }
#endif
#if defined(__aarch64__)
    if constexpr (sizeof(V) == 16) {
        static constexpr auto PICKS = [] {  // for each choice, the source of each byte of the result
            std::array<std::array<std::uint8_t, 16>, 1 << WIDTH<V>> picks{};
            for (unsigned choice = 0; choice < picks.size(); choice++)
                for (int byte = 0, count = 0; byte < 16; byte++)
                    if (choice >> (byte * WIDTH<V> / 16) & 1) picks[choice][count++] = byte;
            return picks;
        }();
        return V(vqtbl1q_u8(uint8x16_t(values), vld1q_u8(PICKS[bits].data())));
    }
#endif
    Element<V> kept[WIDTH<V>]{};
    for (int lane = 0, count = 0; lane < WIDTH<V>; count += bits >> lane++ & 1) kept[count] = values[lane];
    return load<Element<V>, WIDTH<V>>(kept);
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
        const __mmask16 loses = _mm512_mask_cmp_ps_mask(_mm512_cmpord_ps_mask(term, term), term, best, _CMP_NGE_UQ);
        const __mmask16 stays = (loses | ... | _mm512_testn_epi32_mask(__m512i(allowed), __m512i(allowed)));
        best = _mm512_mask_blend_ps(stays, term, best);
        tag = Mask(_mm512_mask_blend_epi32(stays, __m512i(term_tag), __m512i(tag)));
        return;
    }
#endif
    const Mask wins = (((term >= best) | (term != term)) & ... & allowed);
    best = select(wins, term, best);
    tag = select(wins, term_tag, tag);
}
