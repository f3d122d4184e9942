// The arithmetic of each reducer, for scalars and vectors alike.
#pragma once
#include <limits>

#include "index/problem.hpp"

struct Sum {
    static constexpr bool SELECTS = false;
    template <class T>
    static constexpr T IDENTITY = -T(0);  // for floats, adding +0.0 would lose a sign
    ALWAYS_INLINE static auto combine(auto earlier, auto later) { return earlier + later; }
};

struct Product {
    static constexpr bool SELECTS = false;
    template <class T>
    static constexpr T IDENTITY = 1;
    ALWAYS_INLINE static auto combine(auto earlier, auto later) { return earlier * later; }
};

template <bool LARGEST>
struct Extreme {
    static constexpr bool SELECTS = true;
    template <class T, class Limits = std::numeric_limits<T>>
    static constexpr T IDENTITY = Limits::has_infinity ? (LARGEST ? -Limits::infinity() : Limits::infinity()) : LARGEST ? Limits::min() : Limits::max();

    ALWAYS_INLINE static auto combine(auto earlier, auto later) {
        const auto best = LARGEST ? (earlier > later ? earlier : later) : (earlier < later ? earlier : later);  // a later NaN passes
        return earlier != earlier ? earlier : best;
    }

    // Ties stay, and so does the first NaN.
    ALWAYS_INLINE static auto beats(auto later, auto earlier) { return ((LARGEST ? earlier >= later : earlier <= later) == 0) & (earlier == earlier); }
};

struct Replace {
    static constexpr bool SELECTS = true;
    template <class T>
    static constexpr T IDENTITY = 0;
    ALWAYS_INLINE static auto combine(auto, auto later) { return later; }
    ALWAYS_INLINE static bool beats(auto, auto) { return true; }
};

// Calls visit(Op{}, T{}) with the reducer's arithmetic and the type to do it in: uint64 where signs would mislead it.
template <class Visit>
auto with_reducer(Reducer reducer, DType working, DType dtype, Visit visit) {
    const auto typed = [&](auto op) {
        return working == DType::f32 ? visit(op, float{}) : working == DType::f64 ? visit(op, double{}) : visit(op, i64{});
    };
    const auto ordered = [&](auto op) { return dtype == DType::u64 ? visit(op, u64{}) : typed(op); };
    switch (reducer) {
        case Reducer::prod: return typed(Product{});
        case Reducer::max: return ordered(Extreme<true>{});
        case Reducer::min: return ordered(Extreme<false>{});
        case Reducer::replace: return typed(Replace{});
        default: return typed(Sum{});
    }
}
