// The steps across a band.
#include <stdexcept>

#include "core/reducers/extremes.hpp"
#include "core/reducers/sums.hpp"
#include "window/bands/finishes.hpp"
#include "window/bands/loops.hpp"

namespace window {
namespace {

template <class T>
struct Weighted {
    using Lane = T;
};

// An extreme of floats reads each term twice, for NaN.
template <class Op, class V>
ALWAYS_INLINE V once(V term) {
    return Op::SELECTS && std::is_floating_point_v<Element<V>> ? loaded_once(term) : term;
}

// Blocks of several lines waste less at the end of a short one than long blocks would.
template <class Op, class Finish>
void combine_shifts(const Across& given) {
    using T = typename Op::Lane;
    using To = typename Finish::Result;
    constexpr int R = ACROSS_LINES;
    Across job = given;  // a copy, which no store can be thought to change
    const Finish finish(job.divisor);
    for (i64 line = 0; line < job.lines; line += R) {
        const char* from[R];
        To* to[R];
        UNROLLED for (int r = 0; r < R; r++) {
            const i64 own = std::min(line + r, job.lines - 1);
            from[r] = job.from + own * job.from_pitch;
            to[r] = reinterpret_cast<To*>(job.to + own * job.to_pitch);
        }
        each_block_of<T, 2>(job.width, [&](i64 x, i64, auto n) INLINE_LAMBDA {
            constexpr int N = n;
            Vec<T> totals[R][N];
            // Calls body(total, terms...) for each vector of the block.
            const auto with_taps = [&](auto body, auto... taps) INLINE_LAMBDA {
                [&](auto... offsets) INLINE_LAMBDA {
                    UNROLLED for (int r = 0; r < R; r++) UNROLLED
                        for (int v = 0; v < N; v++)
                            body(totals[r][v], load(reinterpret_cast<const T*>(from[r] + offsets) + v * LANES<T>)...);
                }(opaque(job.shifts[taps] + x * i64(sizeof(T)))...);
            };
            if constexpr (std::is_same_v<Op, Weighted<T>>) {
                const T* const weights = static_cast<const T*>(job.weights);
                Vec<T> weight = splat(weights[0]);
                with_taps([&](auto& total, auto term) INLINE_LAMBDA { total = term * weight; }, 0);
                for (i64 tap = 1; tap < job.taps; tap++) {
                    weight = splat(weights[tap]);
                    with_taps([&](auto& total, auto term) INLINE_LAMBDA { total = multiply_add(term, weight, total); },
                              tap);
                }
            } else {
                const auto start = [](auto& total, auto term) INLINE_LAMBDA { total = term; };
                const auto take = [](auto& total, auto... terms) INLINE_LAMBDA {
                    if constexpr (sizeof...(terms) == 1) total = Op::combine(total, once<Op>(terms)...);
                    else total = combine_both<Op>(total, once<Op>(terms)...);
                };
                with_taps(start, 0);
                i64 tap = 1;
                for (; tap + 1 < job.taps; tap += 2) with_taps(take, tap, tap + 1);
                if (tap < job.taps) with_taps(take, tap);
            }
            UNROLLED for (int r = 0; r < R; r++)
                put_finished(finish, to[r] + x, totals[r]);
            job.ahead.advance<T, R * N>();
        });
    }
}

template <class T, bool MAX>
AcrossLoop of_extremes(DType to) {
    if constexpr (sizeof(T) == 1)
        if (to == DType::boolean) return combine_shifts<Extreme<T, MAX>, Truth>;
    return combine_shifts<Extreme<T, MAX>, Unchanged<T>>;
}

template <class T, class To>
AcrossLoop loop_for(Fold fold, DType to) {
    constexpr bool IS_SAME = std::is_same_v<T, To>, IS_FLOAT = std::is_floating_point_v<T>;
    constexpr bool IS_SHORT = std::is_same_v<T, std::uint16_t>, IS_WORD = std::is_same_v<T, std::int32_t>;
    switch (fold) {
        case Fold::max:
        case Fold::min:
            if constexpr (IS_SAME && !IS_WORD)
                return fold == Fold::max ? of_extremes<T, true>(to) : of_extremes<T, false>(to);
            break;
        case Fold::sum:
            if constexpr ((IS_SAME && (IS_FLOAT || IS_SHORT || IS_WORD)) || (IS_SHORT && IS_AMONG<To, std::int32_t>))
                return combine_shifts<Sum<T>, Unchanged<To>>;
            break;
        case Fold::mean:
            if constexpr (IS_SHORT && sizeof(To) == 1) return combine_shifts<Sum<T>, MeanOfBytes>;
            if constexpr (IS_WORD && sizeof(To) <= 2)
                return combine_shifts<Sum<T>, MeanOfIntegers<std::make_unsigned_t<To>>>;
            if constexpr ((IS_SAME && IS_FLOAT) || (IS_WORD && IS_AMONG<To, double>))
                return combine_shifts<Sum<T>, Quotient<To>>;
            break;
        case Fold::weighted:
            if constexpr (IS_SAME && IS_FLOAT) return combine_shifts<Weighted<T>, Unchanged<T>>;
            if constexpr (IS_AMONG<T, float> && sizeof(To) <= 2) return combine_shifts<Weighted<T>, Saturated<To>>;
            break;
        case Fold::median: break;
    }
    return nullptr;
}

}  // namespace

AcrossLoop across_loop(Fold fold, DType working, DType to) {
    const AcrossLoop found = with_band_type(working, [&]<class T>(T) {
        return with_band_type(to, [&]<class To>(To) { return loop_for<T, To>(fold, to); });
    });
    if (!found) throw std::invalid_argument("there is no step across a band for that fold and those dtypes");
    return found;
}

}  // namespace window
