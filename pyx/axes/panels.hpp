// The two inner loops. Each makes one pass over a panel: some contiguous lines, evenly spaced.
//
// Both read several distant parts of the panel at once. The hardware prefetches each stream on its own, which
// draws more from memory than one stream does, with or without prefetch instructions.
//
// A pass has a `Monoid` that commutes, and `take(state, term, centre)`, which joins one more term to a state of it.
// `term(k)` is that term in operand k, and `centre(k)` is what an earlier pass found for its result.
#pragma once
#include <array>

#include "axes/plans.hpp"
#include "axes/short_lines.hpp"
#include "core/access.hpp"
#include "core/lanes.hpp"

constexpr int STREAMS = 8;            // lines that are read at once, across lines
constexpr i64 SHORTEST_STREAM = 512;  // bytes of a line that the hardware would prefetch along

// The terms of a second operand lie `CONVERTED` values after those of the first.
template <class Term>
struct Panel {
    const Term* data;
    i64 lines, length, stride;
    bool along;    // whether each line is a result's, and not each column
    i64 step = 1;  // within a line. Only a search is given another.

    i64 results() const { return along ? lines : length; }
};

// Several arrays with a value for each result, `pitch` values apart: the parts of states, or centres.
template <class T>
struct Columns {
    T* data = nullptr;
    i64 pitch = 0;

    T* operator[](int array) const { return data + array * pitch; }
    Columns from(i64 result) const { return {data ? data + result : data, pitch}; }
};

// The pass of a reducer that needs no other.
template <class R>
struct Lifting {
    using Monoid = typename R::Monoid;
    static constexpr int CENTRES = 0;

    ALWAYS_INLINE static auto lift(auto term) { return R::lift(term); }
    ALWAYS_INLINE static auto take(auto state, auto term, auto) { return R::combine(state, lift(term(0))); }
};

// Takes the terms at `at` into a state.
template <class Pass, class S, class Term>
ALWAYS_INLINE S take_terms(S state, auto access, const Term* at, auto centre) {
    using T = typename Pass::Monoid::Lane;
    return Pass::take(state, [&](int k) INLINE_LAMBDA { return load_as<T>(access, at + k * CONVERTED); }, centre);
}

template <class V>
ALWAYS_INLINE auto upper_half(V values) {
    return [&]<int... I>(std::integer_sequence<int, I...>) INLINE_LAMBDA {
        return __builtin_shufflevector(values, values, (I + WIDTH<V> / 2)...);
    }(std::make_integer_sequence<int, WIDTH<V> / 2>{});
}

// Combines the upper half of the lanes with the lower half, until N are left.
template <class R, int N, class S>
ALWAYS_INLINE auto halved(S state) {
    constexpr int HALF = WIDTH<decltype(part_of<R>(state, 0))> / 2;
    if constexpr (HALF < N) return state;
    else {
        const auto lower = make_state<R>([&](int p) INLINE_LAMBDA { return first_lanes<HALF>(part_of<R>(state, p)); });
        const auto upper = make_state<R>([&](int p) INLINE_LAMBDA { return upper_half(part_of<R>(state, p)); });
        return halved<R, N>(R::combine(lower, upper));
    }
}

// Lane i of the result is the combination of the lanes of state i.
template <class R, class S>
ALWAYS_INLINE auto each_across_lanes(const S (&four)[4]) {
    const auto pairs = [](S a, S b) INLINE_LAMBDA {
        return R::combine(
            make_state<R>([&](int p) INLINE_LAMBDA { return interleave<0>(part_of<R>(a, p), part_of<R>(b, p)); }),
            make_state<R>([&](int p) INLINE_LAMBDA { return interleave<1>(part_of<R>(a, p), part_of<R>(b, p)); }));
    };
    if constexpr (GROUP<typename R::Lane> == 2) {
        const auto first = halved<R, 2>(pairs(four[0], four[1])), second = halved<R, 2>(pairs(four[2], four[3]));
        return make_state<R>([&](int p) INLINE_LAMBDA { return join(part_of<R>(first, p), part_of<R>(second, p)); });
    } else return halved<R, 4>(pairs(pairs(four[0], four[2]), pairs(four[1], four[3])));
}

// The states of four lines, which are `apart` results from each other.
template <class Pass, class Term, class T>
ALWAYS_INLINE auto reduce_four(const Term* from, i64 stride, i64 length, Columns<T> centres, i64 apart) {
    using R = typename Pass::Monoid;
    constexpr int L = LANES<T>;
    State<R> running[4] = {R::identity(), R::identity(), R::identity(), R::identity()};
    const auto taken = [&](int line, State<R> state, auto access, i64 place) INLINE_LAMBDA {
        return take_terms<Pass>(state, access, from + line * stride + place,
                                [&](int k) INLINE_LAMBDA { return splat(centres[k][line * apart]); });
    };
    i64 place = 0;
    if constexpr (Pass::CENTRES == 0)  // two terms meet first, which halves the chain of steps
        for (; place + 2 * L <= length; place += 2 * L)
            unrolled<4>([&](int i) INLINE_LAMBDA {
                const State<R> first = Pass::lift(load_as<T>(Whole{}, from + i * stride + place));
                const State<R> second = Pass::lift(load_as<T>(Whole{}, from + i * stride + place + L));
                if constexpr (R::IS_EXTREME) running[i] = combine_both<R>(running[i], first, second);
                else running[i] = R::combine(running[i], R::combine(first, second));
            });
    for (; place + L <= length; place += L)
        unrolled<4>([&](int i) INLINE_LAMBDA { running[i] = taken(i, running[i], Whole{}, place); });
    if (place < length)
        unrolled<4>([&](int i) INLINE_LAMBDA {
            const State<R> more = taken(i, running[i], Partial{length - place}, place);
            running[i] = make_state<R>([&](int p) INLINE_LAMBDA {
                return iota<Bits<T>>() < Bits<T>(length - place) ? part_of<R>(more, p) : part_of<R>(running[i], p);
            });
        });
    return each_across_lanes<R>(running);
}

// Each result takes in the values of its line. The lines are a multiple of four.
template <class Pass, class Term, class T>
[[gnu::noinline]] void reduce_fours(Panel<Term> panel, Columns<T> results, Columns<T> centres) {
    using R = typename Pass::Monoid;
    const i64 apart = panel.lines / 4;
    for (i64 i = 0; i < apart; i++) {
        const auto four = reduce_four<Pass>(panel.data + i * panel.stride, apart * panel.stride, panel.length,
                                            centres.from(i), apart);
        unrolled<4>([&](int j) INLINE_LAMBDA {
            T* const own = results.data + i + j * apart;
            const auto state = make_state<R>([&](int p) INLINE_LAMBDA { return part_of<R>(four, p)[j]; });
            store_state<R>(Exactly<1>{}, own, results.pitch,
                           R::combine(load_state<R>(Exactly<1>{}, own, results.pitch), state));
        });
    }
}

// Each result takes in the values of its line, one by one.
template <class Pass, class Term, class T>
ALWAYS_INLINE void reduce_singly(Panel<Term> panel, Columns<T> results, Columns<T> centres) {
    using R = typename Pass::Monoid;
    for (i64 i = 0; i < panel.lines; i++) {
        auto state = load_state<R>(Exactly<1>{}, results.data + i, results.pitch);
        for (i64 j = 0; j < panel.length; j++)
            state = take_terms<Pass>(state, Exactly<1>{}, panel.data + i * panel.stride + j,
                                     [&](int k) INLINE_LAMBDA { return centres[k][i]; });
        store_state<R>(Exactly<1>{}, results.data + i, results.pitch, state);
    }
}

// One result takes in the values of a line, whose quarters are read as four lines.
template <class Pass, class Term, class T>
ALWAYS_INLINE void reduce_line(const Term* line, i64 length, Columns<T> result, Columns<T> centres) {
    using R = typename Pass::Monoid;
    T states[R::PARTS * 4], repeated[std::max(Pass::CENTRES, 1) * 4];
    const auto state = [&](int i) INLINE_LAMBDA { return load_state<R>(Exactly<1>{}, states + i, 4); };
    store_state<R>(Exactly<4>{}, states, 4, R::template identity<Vec<T, 4>>());
    for (int k = 0; k < Pass::CENTRES; k++) std::fill_n(repeated + 4 * k, 4, *centres[k]);
    const i64 quarter = length / 4;
    reduce_fours<Pass, Term, T>({line, 4, quarter, quarter}, {states, 4}, {repeated, 4});
    reduce_singly<Pass, Term, T>({line + 4 * quarter, 1, length % 4}, {states, 4}, centres);
    const auto whole = R::combine(R::combine(state(0), state(2)), R::combine(state(1), state(3)));
    store_state<R>(Exactly<1>{}, result.data, result.pitch,
                   R::combine(load_state<R>(Exactly<1>{}, result.data, result.pitch), whole));
}

template <class Pass, class Term, class T>
[[gnu::noinline]] void reduce_along_lines(Panel<Term> panel, Columns<T> results, Columns<T> centres) {
    if constexpr (HAS_SHORT_LOOPS<typename Pass::Monoid, Term> &&
                  std::is_same_v<Pass, Lifting<typename Pass::Monoid>>) {
        const i64 done = panel.stride == panel.length ? reduce_short_lines<typename Pass::Monoid>(
                                                            panel.data, panel.lines, panel.length, results.data)
                                                      : 0;
        panel = {panel.data + done * panel.stride, panel.lines - done, panel.length, panel.stride};
        results = results.from(done);
    }
    if (panel.length < 4) return reduce_singly<Pass>(panel, results, centres);
    const i64 in_fours = panel.lines / 4 * 4;
    if (in_fours) reduce_fours<Pass, Term, T>({panel.data, in_fours, panel.length, panel.stride}, results, centres);
    for (i64 i = in_fours; i < panel.lines; i++)
        reduce_line<Pass>(panel.data + i * panel.stride, panel.length, results.from(i), centres.from(i));
}

// Calls visit(columns, access) for groups of vectors that cover `length` values: `columns` has the first of each. They
// are worked on side by side, since one alone would wait on itself. The vectors of the last group may overlap.
template <class T, int VECTORS>
ALWAYS_INLINE void each_strip(i64 length, auto visit) {
    constexpr int L = LANES<T>;
    if (length < L) return visit(std::array<i64, 1>{0}, Partial{length});
    const auto strip = [&]<int N>(i64 first, i64 last) INLINE_LAMBDA {
        std::array<i64, N> columns;
        unrolled<N>([&](int v) INLINE_LAMBDA { columns[v] = v + 1 < N ? std::min(first + v * L, last) : last; });
        visit(columns, Whole{});
    };
    i64 first = 0;
    while (length - first > 2 * L) {
        // What is left over must fill a vector, or it would overlap values that are already done.
        const i64 left = length - first;
        const i64 taken = left <= VECTORS * L ? left : std::min<i64>(VECTORS * L, left - L);
        strip.template operator()<VECTORS>(first, first + taken - L);
        first += taken;
    }
    if (first < length) strip.template operator()<2>(first, length - L);
}

// The sweep below for `STREAMS` lines, as far as it leaves a whole vector; returns how far. With no loop over the
// lines, each load keeps to one of them, at a fixed offset, and the hardware can follow it.
template <class Pass, class Term, class T>
ALWAYS_INLINE i64 reduce_streams(Panel<Term> panel, Columns<T> results) {
    using R = typename Pass::Monoid;
    constexpr int L = LANES<T>;
    i64 first = 0;
    for (; first + 5 * L <= panel.length; first += 4 * L) {
        State<R> states[4] = {R::identity(), R::identity(), R::identity(), R::identity()};
        unrolled<STREAMS>([&](int line) INLINE_LAMBDA {
            const Term* const terms = panel.data + line * panel.stride + first;
            unrolled<4>([&](int v)
                            INLINE_LAMBDA { states[v] = take_terms<Pass>(states[v], Whole{}, terms + v * L, 0); });
        });
        unrolled<4>([&](int v) INLINE_LAMBDA {
            T* const own = results.data + first + v * L;
            const State<R> earlier = load_state<R>(Whole{}, own, results.pitch);
            store_state<R>(Whole{}, own, results.pitch, R::combine(earlier, states[v]));
        });
    }
    return first;
}

// Result j takes in value j of each line, in one sweep along them.
template <class Pass, class Term, class T>
[[gnu::noinline]] void reduce_columns(Panel<Term> panel, Columns<T> results, Columns<T> centres) {
    using R = typename Pass::Monoid;
    constexpr int VECTORS = 4 * (R::PARTS + Pass::CENTRES) < REGISTERS * 3 / 4 ? 4 : 2;
    if constexpr (VECTORS == 4 && Pass::CENTRES == 0)
        if (panel.lines == STREAMS) {
            const i64 done = reduce_streams<Pass>(panel, results);
            panel = {panel.data + done, panel.lines, panel.length - done, panel.stride};
            results = results.from(done);
        }
    each_strip<T, VECTORS>(panel.length, [&]<size_t N>(std::array<i64, N> columns, auto access) INLINE_LAMBDA {
        State<R> states[N];
        unrolled<N>([&](int v) INLINE_LAMBDA { states[v] = R::identity(); });
        for (i64 line = 0; line < panel.lines; line++)
            unrolled<N>([&](int v) INLINE_LAMBDA {
                states[v] = take_terms<Pass>(states[v], access, panel.data + line * panel.stride + columns[v],
                                             [&](int k) INLINE_LAMBDA { return access.get(centres[k] + columns[v]); });
            });
        unrolled<N>([&](int v) INLINE_LAMBDA {
            states[v] = R::combine(load_state<R>(access, results.data + columns[v], results.pitch), states[v]);
        });
        unrolled<N>([&](int v)
                        INLINE_LAMBDA { store_state<R>(access, results.data + columns[v], results.pitch, states[v]); });
    });
}

// Each result takes in its terms of the panel.
template <class Pass, class Term, class T>
void reduce_panel(Panel<Term> panel, Columns<T> results, Columns<T> centres = {}) {
    if (panel.along) return reduce_along_lines<Pass>(panel, results, centres);
    const i64 sweeps = panel.length * i64(sizeof(Term)) < SHORTEST_STREAM ? 1 : ceil_div(panel.lines, STREAMS);
    for (i64 i = 0; i < sweeps; i++)
        reduce_columns<Pass, Term>(
            {panel.data + i * panel.stride, ceil_div(panel.lines - i, sweeps), panel.length, sweeps * panel.stride},
            results, centres);
}
