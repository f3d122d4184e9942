// The state of one slot in a table of one column. Its parts lie side by side, so an update touches one cache line.
#pragma once
#include "core/lanes.hpp"
#include "index/folding.hpp"

// The parts of at most a vector of records, each of which has N values.
template <int N, class T>
ALWAYS_INLINE Parts<Vec<T>, N> transposed(const T* records, i64 count) {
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

template <class R>
struct Cell {
    using T = typename R::Lane;

    State<R, T> state = R::template identity<T>();

    ALWAYS_INLINE void add(T term) {
        if constexpr (std::is_same_v<R, NanMean<T>>) {  // both parts in one step
            const Vec<T, 16 / sizeof(T)> terms = splat<T, 16 / sizeof(T)>(term);
            const auto pair = terms == terms ? shuffle(terms, all<decltype(+terms)>(T(1)),
                                                       [](int i) { return i % 2 * int(16 / sizeof(T)); })
                                             : 0;
            store(state.part, load<T, 2>(state.part) + first_lanes<2>(pair));
        } else state = absorb<R>(state, term, 0);
    }

    ALWAYS_INLINE void add_run(const auto* terms, i64 length) {
        state = R::combine(state, state_of_run<R>(terms, length));
    }

    // Writes each part of the states to an array of its own.
    static void read(const Cell* cells, T* parts, i64 pitch, i64 count) {
        const T* const values = reinterpret_cast<const T*>(cells);
        each_vector<T>(count, [=](i64 i, auto access) INLINE_LAMBDA {
            store_state<R>(access, parts + i, pitch, transposed<R::PARTS>(values + i * R::PARTS, count - i));
        });
    }
};

// A variance sums the powers of its terms' distances from a shift, which takes no division. The shift is the first
// term, and that may be an outlier, so it must be moved to the mean now and then.
template <bool SKIPS>
struct Cell<RunningMoments<double, SKIPS>> {
    double count = 0, shift = std::numeric_limits<double>::quiet_NaN(), sum = 0, squares = 0;

    ALWAYS_INLINE void add(double value) {
        using V = Vec<double, 4>;
        const V term = splat<double, 4>(value), held = splat<double, 4>(shift), first = held == held ? held : term;
        const V gap = term - first, units{1, 0, 1, 1},
                own = __builtin_shufflevector(load<double, 4>(&count), first, 0, 5, 2, 3);
        const V more = multiply_add(__builtin_shufflevector(units, gap, 0, 1, 6, 7),
                                    __builtin_shufflevector(units, gap, 0, 1, 2, 7), own);
        store(&count, SKIPS ? (term == term ? more : own) : more);
    }

    ALWAYS_INLINE void add_run(const double* terms, i64 length) {
        using V = Vec<double>;
        for (i64 i = 0; i < length && shift != shift; i++) shift = terms[i];
        V counts{}, sums{}, powers{};
        for (i64 i = 0; i < length; i += LANES<double>) {
            const V term = load_first(terms + i, std::min<i64>(length - i, LANES<double>));
            auto is_term = iota<i64>() < length - i;
            if (SKIPS) is_term &= term == term;
            const V gap = is_term ? term - shift : V{};
            counts += is_term ? splat(1.0) : V{}, sums += gap, powers = multiply_add(gap, gap, powers);
        }
        store(&count, load<double, 4>(&count) + reduce_lanes<double>(counts, V{}, sums, powers));
    }

    void recentre() {
        if (count == 0 || !std::isfinite(squares)) return;
        const double moved = shift + sum / count, step = moved - shift, rest = sum - count * step;
        squares -= step * (sum + rest), sum = rest, shift = moved;
    }

    // As `Moments`.
    static void read(const Cell* cells, double* parts, i64 pitch, i64 length) {
        using V = Vec<double>;
        each_vector<double>(length, [=](i64 i, auto access) INLINE_LAMBDA {
            const auto [counts, shifts, sums, powers] = transposed<4>(&cells[i].count, length - i).part;
            const V means = sums * reciprocal(larger(counts, splat(1.0)));
            const Parts<V, 4> moments{counts, counts > 0 ? shifts : V{}, means, mended(powers - means * sums, sums)};
            store_state<Moments<double>>(access, parts + i, pitch, moments);
        });
    }
};
