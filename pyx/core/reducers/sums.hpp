// Sums, means and counts.
#pragma once
#include "core/reducers/state.hpp"

template <class T>
struct Sum : Reduces<T, Sum<T>> {
    template <class V = Vec<T>>
    ALWAYS_INLINE static V identity() {
        return V{};
    }
    ALWAYS_INLINE static auto combine(auto earlier, auto later) { return earlier + later; }
};

template <class T>
struct Mean : Sum<T> {
    static constexpr bool FINISHES = true, NEEDS_COUNT = true;
    ALWAYS_INLINE static auto finish(auto total, auto count) { return quotient(total, count); }
};

template <class T>
struct NanSum : Sum<T> {
    static constexpr bool LIFTS = true, SKIPS_NAN = true;
    ALWAYS_INLINE static auto lift(auto term) { return term == term ? term : decltype(term){}; }
};

// The sum of the terms that are not NaN, and their count.
template <class T>
struct NanMean : Reduces<T, NanMean<T>> {
    static constexpr int PARTS = 2;
    static constexpr bool LIFTS = true, FINISHES = true, SKIPS_NAN = true;

    ALWAYS_INLINE static auto count(auto state) { return state.part[1]; }
    template <class V = Vec<T>>
    ALWAYS_INLINE static Parts<V, 2> identity() {
        return {};
    }
    template <class V>
    ALWAYS_INLINE static Parts<V, 2> lift(V term) {
        return {term == term ? term : V{}, presence(term)};
    }
    template <class V>
    ALWAYS_INLINE static Parts<V, 2> combine(Parts<V, 2> a, Parts<V, 2> b) {
        return {a.part[0] + b.part[0], a.part[1] + b.part[1]};
    }
    ALWAYS_INLINE static auto finish(auto state, auto) { return quotient(state.part[0], state.part[1]); }

    // Adds to both parts of a state in memory in one step.
    ALWAYS_INLINE static void absorb_in_place(Parts<T, 2>& state, T term) {
        using Short = Vec<T, 16 / sizeof(T)>;
        const Short terms = all<Short>(term);
        const Short lifted = shuffle(terms, all<Short>(T(1)), [](int i) { return i % 2 * WIDTH<Short>; });
        store(state.part, load<T, 2>(state.part) + first_lanes<2>(terms == terms ? lifted : Short{}));
    }
};

template <class T>
struct Count : Sum<T> {
    static constexpr bool LIFTS = true, SKIPS_NAN = true;
    ALWAYS_INLINE static auto lift(auto term) { return presence(term); }
};
