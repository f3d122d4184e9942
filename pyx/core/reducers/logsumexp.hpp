// The logarithm of a sum of exponentials.
#pragma once
#include "core/exponential.hpp"
#include "core/reducers/extremes.hpp"

// The largest term, and the sum of the exponentials of each term's distance below it.
template <class T>
struct LogSumExp : Reduces<T, LogSumExp<T>> {
    static constexpr int PARTS = 2;
    static constexpr bool LIFTS = true, FINISHES = true;

    template <class V = Vec<T>>
    ALWAYS_INLINE static Parts<V, 2> identity() {
        return {Extreme<T, true>::template identity<V>(), V{}};
    }
    template <class V>
    ALWAYS_INLINE static Parts<V, 2> lift(V term) {
        return {term, all<V>(T(1))};
    }
    template <class V>
    ALWAYS_INLINE static Parts<V, 2> combine(Parts<V, 2> a, Parts<V, 2> b) {
        const V high = Extreme<T, true>::combine(a.part[0], b.part[0]);
        const V scale = exp_nonpositive(smaller(a.part[0], b.part[0]) - high);  // 0 for two equal infinities
        const auto first_is_high = a.part[0] >= b.part[0];
        return {high, (first_is_high ? a.part[1] : b.part[1]) + (first_is_high ? b.part[1] : a.part[1]) * scale};
    }
    ALWAYS_INLINE static auto finish(auto state, auto) { return state.part[0] + log_of_normal(state.part[1]); }
};
