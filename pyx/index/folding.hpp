// How the inner loops add a whole run of terms to a state.
#pragma once
#include "core/access.hpp"
#include "core/reducers.hpp"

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
