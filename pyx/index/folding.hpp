// How the inner loops add terms to a state: one at a time, or a whole run of them at once.
#pragma once
#include "core/access.hpp"
#include "core/reducers.hpp"

// The moments of a variance, with a shorter way to add a term than a merge.
template <class T, bool SKIPS>
struct RunningMoments : Variance<T, false, SKIPS> {
    // Welford's update.
    template <class V>
    ALWAYS_INLINE static Parts<V, 4> absorb(Parts<V, 4> state, V term) {
        const auto [count, first, mean, squares] = state.part;
        const V one = all<V>(T(1)), more = SKIPS ? count + (term == term ? one : V{}) : count + one;
        const V kept = SKIPS ? (term == term ? term : first) : term, shift = count > 0 ? first : kept;
        const V gap = SKIPS ? (term == term ? kept - shift - mean : V{}) : kept - shift - mean;
        const V step = gap * reciprocal(SKIPS ? larger(more, one) : more);
        return {more, shift, mean + step, squares + gap * (gap - step)};
    }
};

// Reducers that differ only in how they finish share their loops.
template <class R>
struct FoldingOf {
    using type = std::conditional_t<R::LIFTS, R, typename R::Monoid>;
};
template <class T, bool ROOT, bool SKIPS>
struct FoldingOf<Variance<T, ROOT, SKIPS>> {
    using type = RunningMoments<T, SKIPS>;
};
template <class R>
using Folding = typename FoldingOf<R>::type;

template <class R>
constexpr bool HAS_POSITIONS = R::SELECTS && R::PARTS > 1;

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

// The state of at most a tile of terms, for a reducer that may take them in any order.
template <class R, class Term, class T = typename R::Lane>
ALWAYS_INLINE State<R, T> state_of_run(const Term* terms, i64 length) {
    constexpr int N = LANES<T>;
    const i64 rest = (length - 1) % N + 1;
    auto state = only_where<R>(iota<Bits<T>>() < Bits<T>(rest), R::lift(load_as<T>(Partial{rest}, terms)));
    for (i64 i = rest; i < length; i += N) state = absorb<R>(state, load_as<T>(Whole{}, terms + i), 0);
    state = across_lanes<R>(state);
    return make_state<R>([&](int p) INLINE_LAMBDA { return part_of<R>(state, p)[0]; });
}
