// What the last step across a band makes of its vectors. A finish gives `Result`s, or wider integers whose low bits
// are those.
#pragma once
#include "window/bands/bands.hpp"
#include "window/bands/widths.hpp"

namespace window {

// Adding it to a small float leaves no fraction, and the nearest integer in the low bits.
constexpr float ROUNDER = 0x1.8p23f;

template <class To>
struct Unchanged {
    using Result = To;
    explicit Unchanged(Divisor) {}
    ALWAYS_INLINE auto operator()(auto values) const { return values; }
};

// Any byte but 0 is true, so the extremes of bool are those of its bytes.
struct Truth : Unchanged<std::uint8_t> {
    using Unchanged::Unchanged;
    ALWAYS_INLINE auto operator()(Vec<Result> bytes) const { return smaller(bytes, splat<Result>(1)); }
};

template <class To>
struct Saturated : Unchanged<To> {
    using Unchanged<To>::Unchanged;
    ALWAYS_INLINE Vec<std::int32_t> operator()(Vec<float> sums) const {
        using Limits = std::numeric_limits<To>;
        if constexpr (Limits::is_signed) sums = sums == sums ? sums : Vec<float>{};  // otherwise `larger` does this
        sums = smaller(larger(sums, splat<float>(Limits::min())), splat<float>(Limits::max()));
        return Vec<std::int32_t>(sums + ROUNDER);
    }
};

template <class To>
struct Quotient {
    using Result = To;
    const Vec<To> count;

    explicit Quotient(Divisor divisor) : count(splat(To(divisor.terms))) {}
    ALWAYS_INLINE Vec<To> operator()(Vec<To> sums) const { return quotient(sums, count); }
};

// The mean of bytes, rounded exactly, with ties to even.
struct MeanOfBytes {
    using Result = std::uint8_t;
    using Word = std::uint16_t;
    const Vec<Word> count, multiplier;
    const int shift;
    const bool may_tie;

    explicit MeanOfBytes(Divisor divisor)
        : count(splat(Word(divisor.terms))),
          multiplier(splat(Word(divisor.multiplier))),
          shift(int(divisor.shift)),
          may_tie(divisor.terms % 2 == 0) {}

    ALWAYS_INLINE Vec<Word> operator()(Vec<Word> sums) const {
        const Vec<Word> raised = sums + count / 2, mean = high_halves(raised, multiplier) >> shift;
        return may_tie ? mean & ~(Vec<Word>(mean * count == raised) & 1) : mean;
    }

    // Each compiler makes one instruction of its own spelling of this.
    ALWAYS_INLINE static Vec<Word> high_halves(Vec<Word> a, Vec<Word> b) {
#if defined(__clang__)
        using Wide = Vec<std::uint32_t, LANES<Word>>;
        const Wide products = __builtin_convertvector(a, Wide) * __builtin_convertvector(b, Wide);
        return __builtin_convertvector(products >> 16, Vec<Word>);
#else
        Vec<Word> products;
        for (int lane = 0; lane < LANES<Word>; lane++) products[lane] = unsigned(a[lane]) * b[lane] >> 16;
        return products;
#endif
    }
};

// The same, from 32-bit sums.
template <class To>
struct MeanOfIntegers {
    using Result = To;
    using Words = Vec<std::int32_t>;
    const Words count;
    const Vec<float> inverse;
    // A mean of an odd count is 1 / (2 * count) or more from a tie. Two roundings move it by 2**-23 of itself at most.
    const bool estimate_is_exact;

    explicit MeanOfIntegers(Divisor divisor)
        : count(splat(std::int32_t(divisor.terms))),
          inverse(splat(1 / float(divisor.terms))),
          estimate_is_exact(divisor.terms % 2 && divisor.terms << 8 * sizeof(To) < 1 << 22) {}

    ALWAYS_INLINE Words operator()(Words sums) const {
        const Vec<float> estimate = __builtin_convertvector(sums, Vec<float>) * inverse;
        if (estimate_is_exact) return Words(estimate + ROUNDER);
        const Words lower = Words(estimate - 0.5f + ROUNDER) - Words(splat(ROUNDER));  // the mean is this or the next
        return lower - (2 * (sums - lower * count) + (lower & 1) > count);
    }
};

// Finishes and stores one vector or two.
template <class Finish, class V, int N>
ALWAYS_INLINE void put_finished(const Finish& finish, typename Finish::Result* to, const V (&values)[N]) {
    using To = typename Finish::Result;
    if constexpr (sizeof(To) < sizeof(Element<V>)) {
        const auto both = low_bits<To>(finish(values[0]), finish(values[N - 1]));
        if constexpr (N == 2) store(to, both);
        else store(to, half_of<0>(both));
    } else {
        UNROLLED for (int v = 0; v < N; v++, to += WIDTH<V>)
            if constexpr (sizeof(To) == sizeof(Element<V>)) {
                store(to, finish(values[v]));
            } else {
                store(to, finish(widened<To>(half_of<0>(values[v]))));
                store(to + LANES<To>, finish(widened<To>(half_of<1>(values[v]))));
            }
    }
}

}  // namespace window
