// The ways to combine two vectors. Each is associative and commutative, and has a true identity.
#pragma once
#include <limits>

#include "core/exponential.hpp"
#include "window/lanes.hpp"

namespace window {

template <class T, bool REPEATS_HARMLESS = false, int PARTS = 1>
struct Combiner {
    using Lane = T;
    using V = Vec<T>;
    static constexpr bool IDEMPOTENT = REPEATS_HARMLESS;
    static constexpr int LANES_PER_VALUE = PARTS;
};

template <class T>
struct Sum : Combiner<T> {
    static Vec<T> identity() { return Vec<T>{}; }
    ALWAYS_INLINE static Vec<T> combine(Vec<T> total, Vec<T> term) { return total + term; }
};

template <class T>
struct Product : Combiner<T> {
    static Vec<T> identity() { return splat(T(1)); }
    ALWAYS_INLINE static Vec<T> combine(Vec<T> total, Vec<T> term) { return total * term; }
};

template <class T, bool MAX, bool SKIPS_NAN = false>
struct Extreme : Combiner<T, true> {
    using Limits = std::numeric_limits<T>;
    using Mask = Vec<Bits<T>>;

    static Vec<T> identity() {
        if constexpr (SKIPS_NAN) return splat(Limits::quiet_NaN());
        else if constexpr (Limits::has_infinity) return splat(MAX ? -Limits::infinity() : Limits::infinity());
        else return splat(MAX ? Limits::min() : Limits::max());
    }

    ALWAYS_INLINE static Vec<T> combine(Vec<T> best, Vec<T> term) {
        const Vec<T> better = MAX ? larger(term, best) : smaller(term, best);  // `best` if either is NaN
        if constexpr (SKIPS_NAN) return best != best ? term : better;
        else if constexpr (Limits::has_infinity) return Vec<T>(Mask(better) | (term != term));
        else return better;
    }

    // One test for NaN serves both terms.
    ALWAYS_INLINE static Vec<T> combine(Vec<T> best, Vec<T> a, Vec<T> b)
        requires(Limits::has_infinity && !SKIPS_NAN)
    {
        return with_nans_of(MAX ? larger(b, larger(a, best)) : smaller(b, smaller(a, best)), a, b);
    }
};

template <class Op>
ALWAYS_INLINE typename Op::V combine_both(typename Op::V running, typename Op::V a, typename Op::V b) {
    if constexpr (requires { Op::combine(running, a, b); }) return Op::combine(running, a, b);
    else return Op::combine(Op::combine(running, a), b);
}

struct LogSumExp : Combiner<double> {
    static V identity() { return splat(-std::numeric_limits<double>::infinity()); }

    [[gnu::noinline]] static V combine(V a, V b) {
        const V high = Extreme<double, true>::combine(a, b), gap = smaller(a, b) - high;
        return high + log_one_plus(gap > -707.0 ? exp_nonpositive(gap) : V{});  // two equal infinities have a NaN gap
    }

  private:
    // For x in [0, 1], as 2 atanh(x / (2 + x)).
    ALWAYS_INLINE static V log_one_plus(V x) {
        const V ratio = x / (2.0 + x), square = ratio * ratio;
        V series{};
        unrolled<17>([&](auto i) INLINE_LAMBDA { series = multiply_add(series, square, splat(2.0 / (33 - 2 * i))); });
        return series * ratio;
    }
};

// A key is a value's rank and its position in one number, so that the first maximum is simply the largest key.
// `pack` gives its low and high words. A `field` is larger for an earlier position, and 0 for none.

// For 32-bit ranks: 62 bits that read as a positive, normal double, since doubles have a one-instruction maximum.
struct NarrowKeys : Combiner<double, true> {
    using Word = std::int32_t;
    using Words = Vec<Word>;
    using Unsigned = Vec<std::uint32_t>;
    static constexpr Word FIELD = (1 << 30) - 1;

    static V identity() { return V(splat(i64(1) << 61)); }
    ALWAYS_INLINE static V combine(V a, V b) { return larger(b, a); }
    ALWAYS_INLINE static std::pair<Words, Words> pack(Words rank, Words field) {
        return {Words(Unsigned(rank) << 30) | field, (rank >> 2) + (1 << 30)};
    }
    ALWAYS_INLINE static Words rank(Words low, Words high) { return Words(Unsigned(high) << 2 | Unsigned(low) >> 30); }
};

struct WideKeys : Combiner<i64, true, 2> {
    using Word = i64;
    static constexpr Word FIELD = INT64_MAX;

    static V identity() { return zip<0>(V{}, splat(INT64_MIN)); }
    ALWAYS_INLINE static V combine(V a, V b) {
        const V greater = a > b, equal = a == b;
        const V by_high = greater | (equal & shuffle(greater, greater, [](int i) { return i & ~1; }));
        return shuffle(by_high, by_high, [](int i) { return i | 1; }) < 0 ? a : b;
    }
    ALWAYS_INLINE static std::pair<V, V> pack(V rank, V field) { return {field, rank}; }
    ALWAYS_INLINE static V rank(V, V high) { return high; }
};

}  // namespace window
