// Reducers that select a term by its place in the order.
#pragma once
#include "core/reducers/positions.hpp"

// The last term wins. Its identity stands for no term only on the left, so partial results cannot be merged.
template <class T>
struct Replace : Reduces<T, Replace<T>> {
    static constexpr bool SELECTS = true, COMMUTES = false;

    template <class V = Vec<T>>
    ALWAYS_INLINE static V identity() {
        return V{};
    }
    ALWAYS_INLINE static auto combine(auto, auto later) { return later; }
    ALWAYS_INLINE static auto beats(auto later, auto) { return decltype(later){} == 0; }
};

// The first or the last term that is not NaN.
template <class T, bool LAST>
struct NanEnd : Reduces<T, NanEnd<T, LAST>> {
    static constexpr bool SELECTS = true, COMMUTES = false, SKIPS_NAN = true, PICKS_LAST = LAST;

    template <class V = Vec<T>>
    ALWAYS_INLINE static V identity() {
        return all<V>(std::numeric_limits<T>::quiet_NaN());  // which is 0 for integers
    }
    template <class V>
    ALWAYS_INLINE static V combine(V earlier, V later) {
        if constexpr (LAST) return later == later ? later : earlier;
        else return earlier == earlier ? earlier : later;
    }
    ALWAYS_INLINE static auto beats(auto later, auto) { return decltype(later){} == T(!LAST); }
};

template <class T, bool LAST>
struct AnyEnd : NanEnd<T, LAST> {
    static constexpr bool SKIPS_NAN = false;
};

// The first or the last term. No value is left to stand for no term, so its position says whether there is one.
template <class T, bool LAST>
struct End : Positioned<AnyEnd<T, LAST>> {
    static constexpr bool PICKS_LAST = LAST;
};
