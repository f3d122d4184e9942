// What every reducer has, and the ways to hold, move and extend its states.
//
// A reducer lifts each term to a state, combines states in any grouping, and finishes the last one into a result. A
// state is one value or several `Parts`. Every function takes single values and vectors alike.
#pragma once
#include <limits>

#include "core/arithmetic.hpp"
#include "core/masks.hpp"

template <class V, int N>
struct Parts {
    V part[N];
};

template <class V, int N>
using OneOrParts = std::conditional_t<N == 1, V, Parts<V, N>>;

template <class R, class V = Vec<typename R::Lane>>
using State = OneOrParts<V, R::PARTS>;

// Memory that must hold the states of any reducer has room for so many parts.
constexpr int MOST_PARTS = 8;

template <class V, class T>
ALWAYS_INLINE V all(T value) {
    return V(value - V{});
}

// 1 where the term is a number, and 0 where it is NaN.
template <class V>
ALWAYS_INLINE V presence(V term) {
    return term == term ? V{} + 1 : V{};
}

// For a `combine` so long that a copy in every loop would cost much time to compile, and save little.
template <class Work>
[[gnu::noinline]] auto out_of_line(Work work) {
    return work();
}

// What a reducer is unless it says otherwise. `Monoid` is the struct that gives it `identity` and `combine`:
// reducers that share one share their compiled loops too.
template <class T, class Self>
struct Reduces {
    using Lane = T;
    using Monoid = Self;
    static constexpr int PARTS = 1;
    static constexpr int ARRAYS = 1;           // that it reduces. With several, a term is `Parts`: a value of each.
    static constexpr bool COMMUTES = true;     // `combine` may be given the later state first
    static constexpr bool SELECTS = false;     // the result is one of the terms, so taking a term twice is harmless
    static constexpr bool IS_EXTREME = false;  // a plain maximum or minimum, which kernels tune for
    static constexpr bool SKIPS_NAN = false;
    static constexpr bool LIFTS = false;        // it has a `lift` of its own
    static constexpr bool FINISHES = false;     // and a `finish`
    static constexpr bool NEEDS_COUNT = false;  // which reads the number of terms
    static constexpr bool NEEDS_DDOF = false;   // or, in its place, the degrees of freedom that are lost

    ALWAYS_INLINE static auto lift(auto term) { return term; }
    ALWAYS_INLINE static auto finish(auto state, auto /* count */) { return state; }
};

// R without its `finish`. Reducers that differ only in that share the loops that take terms.
template <class R>
auto without_finish() {
    if constexpr (requires { typename R::Lifter; }) return typename R::Lifter{};
    else if constexpr (R::LIFTS) return R{};
    else return typename R::Monoid{};
}

template <class R>
using Folding = decltype(without_finish<R>());

template <class R>
constexpr bool HAS_POSITIONS = R::SELECTS && R::PARTS > 1;

// Whether `R::count(state)` gives the number of terms.
template <class R>
constexpr bool KEEPS_COUNT = requires(State<R> state) { R::count(state); };

// Whether it has `R::Running`, a second form of its state that takes one term after another more cheaply:
//
//   about(term)          no terms yet. Unless R skips NaN, `term` must be one of those that will be absorbed.
//   absorb(sums, term)   with one more term
//   centred(sums)        the same terms, with the accuracy restored. It is due every `RUNNING_TERMS` or so.
//   combine(sums, sums)  for two neighbouring runs, but not for a long chain of them
//   state(sums)          as a state of R
//
// Both forms have `R::PARTS` parts, and the first is the count.
template <class R>
constexpr bool HAS_RUNNING = requires { typename R::Running; };

constexpr int RUNNING_TERMS = 256;

template <class Numbers>
struct PartsMaker;

template <int... P>
struct PartsMaker<std::integer_sequence<int, P...>> {
    static_assert(sizeof...(P) <= MOST_PARTS);

    ALWAYS_INLINE auto operator()(auto get) const { return OneOrParts<decltype(get(0)), sizeof...(P)>{get(P)...}; }
};

// make_parts<N>(get) is the one value get(0), or the parts get(0), get(1) and so on.
template <int N>
constexpr PartsMaker<std::make_integer_sequence<int, N>> make_parts;

template <class R>
constexpr auto make_state = make_parts<R::PARTS>;

template <class R, class S>
ALWAYS_INLINE auto part_of(S state, int p) {
    if constexpr (R::PARTS == 1) return state;
    else return state.part[p];
}

// In memory, each part of some states is an array of its own. Those arrays lie `pitch` values apart.
template <class R, class Access>
ALWAYS_INLINE auto load_state(Access access, const typename R::Lane* from, i64 pitch) {
    return make_state<R>([&](int p) INLINE_LAMBDA { return access.get(from + p * pitch); });
}

template <class R, class Access, class S>
ALWAYS_INLINE void store_state(Access access, typename R::Lane* to, i64 pitch, S state) {
    unrolled<R::PARTS>([&](int p) INLINE_LAMBDA { access.put(to + p * pitch, part_of<R>(state, p)); });
}

// Likewise, the values of each of the arrays lie `pitch` apart.
template <class R, class Access>
ALWAYS_INLINE auto load_term(Access access, const typename R::Lane* from, i64 pitch) {
    return make_parts<R::ARRAYS>([&](int array) INLINE_LAMBDA { return access.get(from + array * pitch); });
}

// The state with one more term, whose position it may record.
template <class R, class S, class V>
ALWAYS_INLINE S absorb(S state, V term, i64 position) {
    if constexpr (HAS_POSITIONS<R>) return R::combine(state, R::lift(term, position));
    else if constexpr (std::is_arithmetic_v<V> && (R::LIFTS || R::SKIPS_NAN)) {
        // In a short vector, where a test for NaN takes no branch.
        using Short = Vec<V, 16 / sizeof(V)>;
        const auto wide = make_state<R>([&](int p) INLINE_LAMBDA { return all<Short>(part_of<R>(state, p)); });
        const auto found = absorb<R>(wide, all<Short>(term), position);
        return make_state<R>([&](int p) INLINE_LAMBDA { return part_of<R>(found, p)[0]; });
    } else if constexpr (requires { R::absorb(state, term); }) return R::absorb(state, term);
    else return R::combine(state, R::lift(term));
}

template <class R, class S>
ALWAYS_INLINE S combine_both(S running, S a, S b) {
    if constexpr (requires { R::combine(running, a, b); }) return R::combine(running, a, b);
    else return R::combine(R::combine(running, a), b);
}

template <class R, class S>
ALWAYS_INLINE S choose(auto mask, S where_set, S elsewhere) {
    return make_state<R>([&](int p)
                             INLINE_LAMBDA { return mask ? part_of<R>(where_set, p) : part_of<R>(elsewhere, p); });
}

// `state` in the lanes where `mask` is set, and the identity in the others.
template <class R, class S>
ALWAYS_INLINE S only_where(auto mask, S state) {
    return choose<R>(mask, state, R::identity());
}

// Every lane becomes the combination of all, for a reducer that commutes.
template <class R, int DISTANCE = LANES<typename R::Lane> / 2, class S>
ALWAYS_INLINE S across_lanes(S state) {
    if constexpr (DISTANCE == 0) return state;
    else
        return across_lanes<R, DISTANCE / 2>(R::combine(state, make_state<R>([&](int p) INLINE_LAMBDA {
                                                            return shuffle(part_of<R>(state, p), part_of<R>(state, p),
                                                                           [](int i) { return i ^ DISTANCE; });
                                                        })));
}
