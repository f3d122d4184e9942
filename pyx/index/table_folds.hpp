// The inner loop of the scatters that take updates as they come: each is folded into its row of a table in cache.
#pragma once
#include "index/states.hpp"

// Consecutive updates. Pitches count bytes.
struct Updates {
    const char* places;  // each an int32: the row of the table, or negative for an update that is dropped
    const char* terms;
    i64 place_pitch, term_pitch, count;
    i64 position;  // of the first

    ALWAYS_INLINE i64 place(i64 k) const {
        std::int32_t value;
        std::memcpy(&value, places + k * place_pitch, sizeof value);
        return value;
    }
};

using FoldUpdates = void (*)(StateTile table, i64 width, const Updates& updates);

// Terms of type Term are widened to R's own type.
template <class R, class Term>
class TableFold {
    using T = typename R::Lane;

  public:
    static FoldUpdates for_width(i64 width) {
        if constexpr (std::is_same_v<R, Sum<T>> && std::is_floating_point_v<T>)
            if (width >= 2 && width <= 4) return width == 2 ? fold<2> : width == 3 ? fold<3> : fold<4>;
        return width == 1 ? fold<1> : fold<0>;
    }

  private:
    ALWAYS_INLINE static void add(auto access, T* row, i64 pitch, auto state) {
        store_state<R>(access, row, pitch, R::combine(load_state<R>(access, row, pitch), state));
    }

    // Rows take whole vectors and then halves of them, since a masked store is slow to be read back.
    template <int N = LANES<T>>
    ALWAYS_INLINE static void add_row(T* row, i64 pitch, const char* terms, i64 width, i64 position) {
        const auto add_columns = [&](auto access, i64 count) INLINE_LAMBDA {
            add(access, row, pitch, lift_at<R>(load_as<T>(access, reinterpret_cast<const Term*>(terms)), position));
            row += count, terms += count * sizeof(Term);
        };
        if constexpr (N == LANES<T>) {
            for (; width >= N; width -= N) prefetch(terms, 2048), add_columns(Whole{}, N);
            if (width == 0) return;
            if constexpr (R::PARTS > 1) add_columns(Partial{width}, 0);
        } else if (width & N) add_columns(Exactly<N>{}, N);
        if constexpr (N > 1 && R::PARTS == 1) add_row<N / 2>(row, pitch, terms, width, position);
    }

    // WIDTH is 0 for any.
    template <int WIDTH>
    static void fold(StateTile table, i64 any_width, const Updates& given) {
        constexpr int BATCH = WIDTH == 0 || R::LIFTS ? 1 : WIDTH == 1 ? 8 : 4;
        const Updates updates = given;  // a copy that no store can change
        const i64 width = WIDTH ? WIDTH : any_width;
        T* const rows = reinterpret_cast<T*>(table.data);
        const char* terms = updates.terms;
        const auto next_term = [&](i64 k) INLINE_LAMBDA {
            const Term* const term = reinterpret_cast<const Term*>(std::exchange(terms, terms + updates.term_pitch));
            return lift_at<R>(load_as<T>(Exactly<1>{}, term), updates.position + k);
        };
        const auto add_update = [&](i64 k, i64 place) INLINE_LAMBDA {
            if constexpr (WIDTH == 1) add(Exactly<1>{}, rows + place, table.pitch, next_term(k));
            else
                add_row(rows + place * width, table.pitch, std::exchange(terms, terms + updates.term_pitch), width,
                        updates.position + k);
        };
        in_batches<BATCH>(updates.count, [&](i64 k, auto n) INLINE_LAMBDA {
            i64 places[n], signs = 0;
            unrolled<n>([&](int i) INLINE_LAMBDA { signs |= places[i] = updates.place(k + i); });
            prefetch(terms, 2048);
            if (signs < 0) [[unlikely]] {
                for (i64 i = k; i < k + n; i++)
                    if (updates.place(i) >= 0) add_update(i, updates.place(i));
                    else terms += updates.term_pitch;
                return;
            }
            // A run of one slot, as in a sorted index, stays in a register. Through memory each step waits for the
            // last.
            if constexpr (WIDTH == 1 && n > 1)
                if (places[0] == places[n - 1]) [[unlikely]] {
                    i64 others = 0;
                    unrolled<n>([&](int i) INLINE_LAMBDA { others |= places[i] ^ places[0]; });
                    if (!others) {
                        auto run = next_term(k);
                        unrolled<n - 1>([&](int i) INLINE_LAMBDA { run = R::combine(run, next_term(k + i + 1)); });
                        return add(Exactly<1>{}, rows + places[0], table.pitch, run);
                    }
                }
            unrolled<n>([&](int i) INLINE_LAMBDA { add_update(k + i, places[i]); });
        });
    }
};

using ChooseFold = FoldUpdates (*)(i64 width);

inline ChooseFold table_folds(const Problem& problem) {
    return with_struct(problem, problem.total, [&]<class R>(R) -> ChooseFold {
        using T = typename R::Lane;
        if constexpr (std::is_same_v<T, double> && !R::SELECTS)
            if (problem.term == DType::f32) return TableFold<Folding<R>, float>::for_width;
        return problem.term == problem.total ? TableFold<Folding<R>, T>::for_width : nullptr;
    });
}
