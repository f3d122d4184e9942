// The two inner loops. Each reduces a panel: some contiguous lines, evenly spaced.
//
// Both read several distant parts of the panel at once. The hardware prefetches each stream on its own, which
// draws more from memory than one stream does, with or without prefetch instructions.
#pragma once
#include "core/access.hpp"
#include "core/lanes.hpp"
#include "core/reducers.hpp"

constexpr int STREAMS = 8;  // lines that are read at once, across lines

template <class Term>
struct Panel {
    const Term* data;
    i64 lines, length, stride;
};

// The reductions of four lines.
template <class R, class Term, class T = typename R::Lane>
ALWAYS_INLINE Vec<T, 4> reduce_four(const Term* from, i64 stride, i64 length) {
    constexpr int L = LANES<T>;
    Vec<T> running[4] = {R::identity(), R::identity(), R::identity(), R::identity()};
    const auto take = [&](auto read) INLINE_LAMBDA {
        unrolled<4>([&](int i) INLINE_LAMBDA { running[i] = R::combine(running[i], read(from + i * stride)); });
    };
    for (; length >= 2 * L; length -= 2 * L, from += 2 * L)
        take([](const Term* at)
                 INLINE_LAMBDA { return R::combine(load_as<T>(Whole{}, at), load_as<T>(Whole{}, at + L)); });
    if (length >= L) take([](const Term* at) INLINE_LAMBDA { return load_as<T>(Whole{}, at); }), length -= L, from += L;
    if (length)
        take([&](const Term* at) INLINE_LAMBDA {
            const Vec<T> terms = load_as<T>(Partial{length}, at);
            return R::SELECTS ? only_where<R>(iota<Bits<T>>() < Bits<T>(length), terms) : terms;
        });
    return reduce_lanes<T>(running[0], running[1], running[2], running[3],
                           [](auto a, auto b) INLINE_LAMBDA { return R::combine(a, b); });
}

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

// Takes whole vectors of such lines from the start of the panel, if its length is among these.
template <class R, int... LENGTHS, class Term, class T>
ALWAYS_INLINE void reduce_short_lines(Panel<Term>& panel, T*& results) {
    constexpr int L = LANES<T>;
    const auto take = [&]<int N>() INLINE_LAMBDA {
        for (; panel.length == N && panel.lines >= L; panel.lines -= L, panel.data += N * L, results += L) {
            Vec<T> values[N];
            unrolled<N>([&](int i) INLINE_LAMBDA { values[i] = load_as<T>(Whole{}, panel.data + i * L); });
            store(results, R::combine(load(results), reduce_short<R>(values)));
        }
    };
    if (panel.stride == panel.length && panel.length <= 16) (take.template operator()<LENGTHS>(), ...);
}

// results[i] takes in the values of line i.
template <class R, class Term, class T>
[[gnu::noinline]] void reduce_along_lines(Panel<Term> panel, T* results) {
    reduce_short_lines<R, 2, 3, 4, 5, 6, 7, 8, 10, 12, 14, 16>(panel, results);
    const auto [data, lines, length, stride] = panel;
    const Term* line = data;
    if (length == 2) {
        for (i64 i = 0; i < lines; i++, line += stride)
            results[i] = R::combine(results[i], R::combine(convert<T>(line[0]), convert<T>(line[1])));
        return;
    }
    if (length == 3) {
        for (i64 i = 0; i < lines; i++, line += stride)
            results[i] = R::combine(
                results[i], R::combine(R::combine(convert<T>(line[0]), convert<T>(line[1])), convert<T>(line[2])));
        return;
    }
    const i64 apart = lines / 4, quarter = length / 4;
    for (i64 i = 0; i < apart; i++, line += stride) {
        const Vec<T, 4> four = reduce_four<R>(line, apart * stride, length);
        unrolled<4>([&](int j) INLINE_LAMBDA { results[i + j * apart] = R::combine(results[i + j * apart], four[j]); });
    }
    for (i64 i = 4 * apart; i < lines; i++) {
        const Vec<T, 4> four = reduce_four<R>(data + i * stride, quarter, quarter);
        T result = R::combine(R::combine(four[0], four[2]), R::combine(four[1], four[3]));
        for (i64 j = 4 * quarter; j < length; j++) result = R::combine(result, convert<T>(data[i * stride + j]));
        results[i] = R::combine(results[i], result);
    }
}

// results[j] takes in value j of each line, in one pass along them.
template <class R, class Term, class T>
ALWAYS_INLINE void reduce_columns(Panel<Term> panel, T* __restrict results) {
    constexpr int L = LANES<T>;
    i64 j = 0;
    for (; j + 4 * L <= panel.length; j += 4 * L) {
        Vec<T> columns[4] = {R::identity(), R::identity(), R::identity(), R::identity()};
        const auto take_line = [&](i64 i) INLINE_LAMBDA {
            const Term* const line = panel.data + i * panel.stride;
            unrolled<4>([&](int v) INLINE_LAMBDA {
                columns[v] = R::combine(columns[v], load_as<T>(Whole{}, line + j + v * L));
            });
        };
        // With no loop, each load keeps to one line, which the hardware can then follow.
        if (panel.lines == STREAMS) unrolled<STREAMS>(take_line);
        else
            for (i64 i = 0; i < panel.lines; i++) take_line(i);
        unrolled<4>([&](int v) INLINE_LAMBDA {
            store(results + j + v * L, R::combine(load(results + j + v * L), columns[v]));
        });
    }
    each_vector<T>(panel.length - j, [&](i64 at, auto access) INLINE_LAMBDA {
        Vec<T> column = R::identity();
        for (i64 i = 0; i < panel.lines; i++)
            column = R::combine(column, load_as<T>(access, panel.data + i * panel.stride + j + at));
        access.put(results + j + at, R::combine(access.get(results + j + at), column));
    });
}

// results[j] takes in value j of each line.
template <class R, class Term, class T>
[[gnu::noinline]] void reduce_across_lines(Panel<Term> panel, T* __restrict results) {
    const auto [data, lines, length, stride] = panel;
    if (lines <= STREAMS || length < 4 * LANES<T>) return reduce_columns<R>(panel, results);
    const i64 passes = ceil_div(lines, STREAMS);
    for (i64 i = 0; i < passes; i++)
        reduce_columns<R, Term>({data + i * stride, ceil_div(lines - i, passes), length, passes * stride}, results);
}
