// Short separable weights, with both passes in registers.
//
// The pass down leaves a vector of each line at a time. A tap across is then one permutation of two neighbouring
// vectors, so nothing is stored between the passes, and reading the source overlaps with writing the result. Only
// AVX-512 permutes two vectors as fast as it loads one.
#include "window/bands/finishes.hpp"
#include "window/bands/loops.hpp"

namespace window {

#if defined(__AVX512BW__) && VECTOR_BYTES == 64
namespace {

using V = Vec<float>;
using Picks = Vec<std::int32_t>;
constexpr int L = LANES<float>, R = 4;

ALWAYS_INLINE V picked(V a, V b, Picks picks) { return _mm512_permutex2var_ps(a, __m512i(picks), b); }

template <class To>
ALWAYS_INLINE void put_first(char* line, i64 x, V sums, i64 count) {
    To* const to = reinterpret_cast<To*>(line) + x;
    const __mmask16 mask = _bzhi_u32(~0u, unsigned(count));
    fence::check(to, count * sizeof(To));
    if constexpr (std::is_same_v<To, float>) {
        _mm512_mask_storeu_ps(to, mask, sums);
    } else {
        const __m512i rounded = __m512i(Saturated<To>(Divisor{})(sums));
        if constexpr (sizeof(To) == 1) _mm_mask_storeu_epi8(to, mask, _mm512_maskz_cvtepi32_epi8(0xffff, rounded));
        else _mm256_mask_storeu_epi16(to, mask, _mm512_maskz_cvtepi32_epi16(0xffff, rounded));
    }
}

template <class From, int TAPS>
void weigh_squares(const Squares& given) {
    constexpr int RADIUS = TAPS / 2;
    Squares job = given;  // a copy, which no store can be thought to change
    V down[TAPS], across[TAPS];
    Picks shifts[TAPS];
    UNROLLED for (int tap = 0; tap < TAPS; tap++) {
        down[tap] = splat(job.down[tap]);
        across[tap] = splat(job.across[tap]);
        shifts[tap] = iota<std::int32_t>() + std::int32_t((tap - RADIUS) * job.pixel + (tap < RADIUS) * L);
    }
    for (i64 line = 0; line < job.lines; line += R, job.rows += R) {
        char* to[R];
        UNROLLED for (int r = 0; r < R; r++)
            to[r] = job.to + std::min(line + r, job.lines - 1) * job.to_pitch;
        V before[R] = {}, own[R] = {}, after[R];
        for (i64 x = -L; x < job.width; x += L) {
            const i64 offset = opaque(std::min(x + L, job.width - L) * i64(sizeof(From)));
            UNROLLED for (int row = 0; row < R + TAPS - 1; row++) {
                const V terms =
                    loaded_once(widened<float>(load<From, L>(reinterpret_cast<const From*>(job.rows[row] + offset))));
                UNROLLED for (int r = 0; r < R; r++) {
                    if (r == row) after[r] = terms * down[0];
                    else if (r < row && row - r < TAPS) after[r] = multiply_add(terms, down[row - r], after[r]);
                }
            }
            if (x + 2 * L > job.width) [[unlikely]] {
                const Picks picks = load(job.margins + (x + L <= job.width ? 1 : 2) * L);
                UNROLLED for (int r = 0; r < R; r++)
                    after[r] = picked(after[r], V{}, picks);
            }
            if (x < 0) [[unlikely]] {
                UNROLLED for (int r = 0; r < R; r++)
                    own[r] = picked(after[r], V{}, load(job.margins));
            } else {
                V sums[R];
                UNROLLED for (int tap = 0; tap < TAPS; tap++) UNROLLED
                    for (int r = 0; r < R; r++) {
                        const V terms = tap < RADIUS   ? picked(before[r], own[r], shifts[tap])
                                        : tap > RADIUS ? picked(own[r], after[r], shifts[tap])
                                                       : own[r];
                        sums[r] = tap ? multiply_add(terms, across[tap], sums[r]) : terms * across[0];
                    }
                // Spare windows go first, to the last line, where its own sums then replace them.
                const i64 count = std::min<i64>(job.width - x, L);
                if (std::is_same_v<From, float> || job.keeps_dtype) UNROLLED
                    for (int r = R - 1; r >= 0; r--) put_first<From>(to[r], x, sums[r], count);
                else UNROLLED
                    for (int r = R - 1; r >= 0; r--) put_first<float>(to[r], x, sums[r], count);
                job.source_ahead.advance<float, R>();
                job.result_ahead.advance<float, R>();
            }
            UNROLLED for (int r = 0; r < R; r++) {
                before[r] = own[r];
                own[r] = after[r];
            }
        }
    }
}

}  // namespace

SquaresLoop squares_loop(DType from, i64 taps) {
    return with_band_type(from, [&]<class From>(From) -> SquaresLoop {
        if constexpr (sizeof(From) < sizeof(float) || std::is_same_v<From, float>) {
            if (taps == 3) return weigh_squares<From, 3>;
            if (taps == 5) return weigh_squares<From, 5>;
            if (taps == 7) return weigh_squares<From, 7>;
        }
        return nullptr;
    });
}
#else
SquaresLoop squares_loop(DType, i64) { return nullptr; }
#endif

bool weighs_in_registers(DType from, i64 taps) { return squares_loop(from, taps); }

}  // namespace window
