// Reduces short lines that lie end to end, a vector's worth of them at a time.
#pragma once
#include "core/access.hpp"
#include "core/reducers.hpp"

// The sums and the pools of channels and small planes, which alone repay a loop for each length.
template <class R, class Term, class T = typename R::Lane>
constexpr bool HAS_SHORT_LOOPS = !(std::is_same_v<Term, float> && std::is_same_v<T, double>) &&
                                 (std::is_same_v<R, Sum<T>> || (R::IS_EXTREME && std::is_floating_point_v<T>));

// Of lines of N values, takes value J of each from vector AT, and keeps the other lanes.
template <int L, int N, int J, int AT>
struct TakePlace {
    constexpr int operator()(int lane) const { return (AT * L + lane) % N == J ? L + lane : lane; }
};

// Puts the values that were taken so in the order of their lines.
template <int L, int N, int J>
struct OrderPlace {
    constexpr int operator()(int lane) const { return (lane * N + J) % L; }
};

// The reductions of a vector's worth of lines of N values, which lie end to end in these vectors.
template <class R, int N, class V>
ALWAYS_INLINE V reduce_short(const V (&values)[N]) {
    constexpr int L = WIDTH<V>;
    if constexpr (N == 1) return values[0];
    else if constexpr (N % 2 == 0) {
        V pairs[N / 2];
        unrolled<N / 2>([&](int i) INLINE_LAMBDA {
            pairs[i] = R::combine(shuffle(values[2 * i], values[2 * i + 1], [](int lane) { return 2 * lane; }),
                                  shuffle(values[2 * i], values[2 * i + 1], [](int lane) { return 2 * lane + 1; }));
        });
        return reduce_short<R>(pairs);
    } else {  // value j of each line then lies in a lane of its own, so blends collect them
        V total = R::identity();
        unrolled<N>([&](auto place) INLINE_LAMBDA {
            constexpr int J = place;
            V mixed = values[0];
            unrolled<N - 1>([&](auto later) INLINE_LAMBDA {
                mixed = shuffle(mixed, values[later + 1], TakePlace<L, N, J, later + 1>{});
            });
            total = R::combine(total, shuffle(mixed, mixed, OrderPlace<L, N, J>{}));
        });
        return total;
    }
}

// results[i] takes in the values of line i. Returns how many lines it took: none, unless their length is a usual one.
template <class R, class Term, class T>
ALWAYS_INLINE i64 reduce_short_lines(const Term* data, i64 lines, i64 length, T* results) {
    constexpr int L = LANES<T>, LENGTHS[] = {2, 3, 4, 5, 6, 7, 8, 10, 12, 14, 16};
    i64 done = 0;
    unrolled<std::size(LENGTHS)>([&](auto number) INLINE_LAMBDA {
        constexpr int N = LENGTHS[number];
        for (; length == N && done + L <= lines; done += L) {
            Vec<T> values[N];
            unrolled<N>([&](int i) INLINE_LAMBDA { values[i] = load_as<T>(Whole{}, data + done * N + i * L); });
            store(results + done, R::combine(load(results + done), reduce_short<R>(values)));
        }
    });
    return done;
}
