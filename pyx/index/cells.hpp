// The state of one slot in a table of one column. Its parts lie side by side, so an update touches few cache lines.
#pragma once
#include <bit>

#include "index/folding.hpp"

// The parts of at most a vector of records, each of which has N values.
template <int N, class T>
ALWAYS_INLINE Parts<Vec<T>, N> transposed(const T* records, i64 count) {
    static_assert(std::has_single_bit(unsigned(N)), "each round halves the distance between a part's values");
    Parts<Vec<T>, N> vectors;
    unrolled<N>([&](int v) INLINE_LAMBDA {
        vectors.part[v] = count >= LANES<T> ? load(records + v * LANES<T>)
                                            : load_first(records + v * LANES<T>,
                                                         std::clamp<i64>(count * N - v * LANES<T>, 0, LANES<T>));
    });
    for (int round = 1; round < N; round *= 2) {
        const auto before = vectors;
        unrolled<N / 2>([&](int v) INLINE_LAMBDA {
            vectors.part[v] = shuffle(before.part[2 * v], before.part[2 * v + 1], [](int i) { return 2 * i; });
            vectors.part[v + N / 2] =
                shuffle(before.part[2 * v], before.part[2 * v + 1], [](int i) { return 2 * i + 1; });
        });
    }
    return vectors;
}

// It holds the running form of the state, if the reducer has one. Both forms start as `identity`.
template <class R>
struct Cell {
    using T = typename R::Lane;

    State<R, T> state = R::template identity<T>();

    ALWAYS_INLINE void add(T term) {
        if constexpr (HAS_RUNNING<R>) R::Running::absorb_in_place(state, term);
        else if constexpr (requires { R::absorb_in_place(state, term); }) R::absorb_in_place(state, term);
        else state = absorb<R>(state, term, 0);
    }

    ALWAYS_INLINE void add_run(const auto* terms, i64 length) {
        if constexpr (HAS_RUNNING<R>) R::Running::absorb_run(state, terms, length);
        else if constexpr (R::SELECTS) state = R::combine(state, extreme_of_run<R>(terms, length));
        else state = R::combine(state, state_of_run<R>(terms, length));
    }

    void recentre()
        requires HAS_RUNNING<R>
    {
        state = R::Running::centred(state);
    }

    // Writes each part of the states to an array of its own.
    static void read(const Cell* cells, T* parts, i64 pitch, i64 count) {
        static_assert(sizeof(Cell) == R::PARTS * sizeof(T));
        each_vector<T>(count, [=](i64 i, auto access) INLINE_LAMBDA {
            const State<R> held = in_lanes(cells + i, count - i);
            if constexpr (HAS_RUNNING<R>) store_state<R>(access, parts + i, pitch, R::Running::state(held));
            else store_state<R>(access, parts + i, pitch, held);
        });
    }

  private:
    ALWAYS_INLINE static State<R> in_lanes(const Cell* cells, i64 count) {
        if constexpr (std::has_single_bit(unsigned(R::PARTS))) return transposed<R::PARTS>(cells->state.part, count);
        else {
            T parts[R::PARTS][LANES<T>]{};
            for (i64 lane = 0; lane < std::min<i64>(count, LANES<T>); lane++)
                for (int p = 0; p < R::PARTS; p++) parts[p][lane] = cells[lane].state.part[p];
            return load_state<R>(Whole{}, parts[0], LANES<T>);
        }
    }
};
