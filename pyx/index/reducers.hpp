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
    static constexpr T IDENTITY = Limits::has_infinity ? (LARGEST ? -Limits::infinity() : Limits::infinity())
                                  : LARGEST            ? Limits::min()
                                                       : Limits::max();

    ALWAYS_INLINE static auto combine(auto earlier, auto later) {
        const auto best =
            LARGEST ? (earlier > later ? earlier : later) : (earlier < later ? earlier : later);  // a later NaN passes
        return earlier != earlier ? earlier : best;
    }

    // Ties stay, and so does the first NaN.
    ALWAYS_INLINE static auto beats(auto later, auto earlier) {
        return ((LARGEST ? earlier >= later : earlier <= later) == 0) & (earlier == earlier);
    }
};

struct Replace {
    static constexpr bool SELECTS = true;
    template <class T>
    static constexpr T IDENTITY = 0;
    ALWAYS_INLINE static auto combine(auto, auto later) { return later; }
    ALWAYS_INLINE static bool beats(auto, auto) { return true; }
};

// cells[c] = combine(cells[c], terms[c]) for N columns.
template <class Op, int N, class Cell, class Term>
ALWAYS_INLINE void fold_block(Cell* cells, const Term* terms) {
    if constexpr (N == 1) {
        *cells = Op::combine(*cells, Cell(*terms));
    } else if constexpr (N == 3 || N > LANES<Cell>) {
        fold_block<Op, 2>(cells, terms);
        fold_block<Op, N - 2>(cells + 2, terms + 2);
    } else if constexpr (std::is_same_v<Cell, Term>) {
        store(cells, Op::combine(load<Cell, N>(cells), load<Cell, N>(terms)));
    } else {  // spelt by lane, which compiles to one conversion where __builtin_convertvector takes two
        const auto widened = [&]<int... I>(std::integer_sequence<int, I...>)
                                 INLINE_LAMBDA { return Vec<Cell, N>{Cell(terms[I])...}; };
        store(cells, Op::combine(load<Cell, N>(cells), widened(std::make_integer_sequence<int, N>{})));
    }
}

// The same for any width below 2 * N, or by default for any at all.
template <class Op, class Cell, class Term, int N = LANES<Cell>>
ALWAYS_INLINE void fold_row(Cell* cells, const Term* terms, i64 width) {
    if constexpr (N == LANES<Cell>) {
        for (; width >= N; width -= N, cells += N, terms += N) fold_block<Op, N>(cells, terms);
        if (width == 0) return;
    } else if (width & N) {
        fold_block<Op, N>(cells, terms);
        cells += N, terms += N;
    }
    if constexpr (N > 1) fold_row<Op, Cell, Term, N / 2>(cells, terms, width);
}

// row[c] = change(row[c]), for a function of vectors.
template <class T, class Change>
ALWAYS_INLINE void transform_row(T* row, i64 width, Change change) {
    i64 c = 0;
    for (; c + LANES<T> <= width; c += LANES<T>) store(row + c, change(load(row + c)));
    if (c < width) store_first(row + c, change(load_first(row + c, width - c)), width - c);
}

template <class T>
void divide_row(T* row, i64 width, i64 count) {
    if constexpr (std::is_floating_point_v<T>) transform_row(row, width, [=](Vec<T> sums) { return sums / T(count); });
}

// Calls visit(Op{}, T{}) with the reducer's arithmetic and the type to do it in: uint64 where signs would mislead it.
template <class Visit>
auto with_reducer(Reducer reducer, DType working, DType dtype, Visit visit) {
    const auto typed = [&](auto op) {
        return working == DType::f32   ? visit(op, float{})
               : working == DType::f64 ? visit(op, double{})
                                       : visit(op, i64{});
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
