// The product.
#pragma once
#include "core/reducers/state.hpp"

template <class T>
struct Prod : Reduces<T, Prod<T>> {
    template <class V = Vec<T>>
    ALWAYS_INLINE static V identity() {
        return all<V>(T(1));
    }
    ALWAYS_INLINE static auto combine(auto earlier, auto later) { return earlier * later; }
};
