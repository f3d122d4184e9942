// Maxima and minima.
#pragma once
#include "core/reducers/state.hpp"

template <class T, bool MAX, bool SKIPS = false>
struct Extreme : Reduces<T, Extreme<T, MAX, SKIPS>> {
    using Limits = std::numeric_limits<T>;
    static constexpr bool SELECTS = true, SKIPS_NAN = SKIPS, IS_EXTREME = !SKIPS;

    template <class V = Vec<T>>
    ALWAYS_INLINE static V identity() {
        if constexpr (SKIPS_NAN) return all<V>(Limits::quiet_NaN());
        else if constexpr (Limits::has_infinity) return all<V>(MAX ? -Limits::infinity() : Limits::infinity());
        else return all<V>(MAX ? Limits::min() : Limits::max());
    }

    template <class V>
    ALWAYS_INLINE static V combine(V best, V term) {
        const V better = MAX ? larger(term, best) : smaller(term, best);  // `best` if either is NaN
        if constexpr (SKIPS_NAN) return best != best ? term : better;
        else if constexpr (!Limits::has_infinity) return better;
        else if constexpr (std::is_same_v<V, T>) return __builtin_expect(term != term, 0) ? term : better;
        else return V(decltype(term != term)(better) | (term != term));
    }

    // One test for NaN serves both terms.
    ALWAYS_INLINE static Vec<T> combine(Vec<T> best, Vec<T> a, Vec<T> b)
        requires(Limits::has_infinity && !SKIPS_NAN)
    {
        return with_nans_of(MAX ? larger(b, larger(a, best)) : smaller(b, smaller(a, best)), a, b);
    }

    // Ties stay, and so does the first NaN.
    ALWAYS_INLINE static auto beats(auto later, auto earlier) {
        return ((MAX ? earlier >= later : earlier <= later) == 0) & (earlier == earlier);
    }
};
