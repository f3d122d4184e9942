// A rule is the arithmetic of one scan. It lifts each step's inputs to a state, advances the state that it carries by
// that one, and finishes the new state into a result. Its monoid combines states in any grouping.
#pragma once
#include <functional>

#include "scan/prefix.hpp"

namespace scan {

// What a rule is unless it says otherwise.
template <class M, int COUNT = 1>
struct Rule {
    using Monoid = M;
    using Lane = typename M::Lane;
    using V = Vec<Lane>;
    using S = State<M>;
    using Inputs = Parts<V, COUNT>;
    static constexpr int PARTS = M::PARTS, INPUTS = COUNT;
    static constexpr int NEEDED_INPUTS = COUNT;  // any others may be absent, and are then 0
    static constexpr bool FINDS_POSITIONS = false;
    static constexpr bool IS_TUNED = true;  // whole vectors repay loops of their own

    // Whether regrouping can overflow or underflow where the plain loop does not. The rule then has a `shortcut` for
    // vectors and `trusts` for totals, which say where regrouping is safe; elsewhere the steps are taken in order.
    static constexpr bool IS_FRAGILE = false;

    // Whether it has a `quick_total` of BLOCK_UNIT steps, which is right if its first part is finite.
    static constexpr bool HAS_QUICK_TOTAL = false;

    // A `shortcut` that would often fail in the first steps of a series is not tried on so many.
    static constexpr i64 UNSETTLED_STEPS = 0;

    // The state that a scan carries, before any step and after one more.
    ALWAYS_INLINE static S start() { return M::identity(); }
    ALWAYS_INLINE static auto advance(auto carried, auto lifted) { return M::combine(carried, lifted); }

    // A lifted step as a part of a total.
    ALWAYS_INLINE static S summary(S lifted) { return lifted; }
};

// A cheap way through a vector of consecutive steps. It is right as far as `holds` is set without a break.
template <class M>
struct Shortcut {
    State<M> states, carried;
    Vec<Bits<typename M::Lane>> holds;
};

// A whole vector of factors that are 0, or between 1 / MODERATE and MODERATE in size, has a product that neither
// overflows nor underflows.
constexpr double MODERATE = 0x1p127;

ALWAYS_INLINE auto is_moderate(Vec<double> factors, double largest = MODERATE) {
    const Vec<double> sizes = magnitude(factors);
    return (sizes <= largest) & (Vec<u64>(sizes) - 1 >= std::bit_cast<u64>(1 / MODERATE));  // 0 wraps round
}

template <class R>
[[gnu::noinline]] State<R> one_by_one(State<R> carried, State<R> states) {
    typename R::Lane parts[R::PARTS][LANES<typename R::Lane>];
    unrolled<R::PARTS>([&](int p) INLINE_LAMBDA { store(parts[p], part_of<R>(states, p)); });
    auto state = make_state<R>([&](int p) INLINE_LAMBDA { return part_of<R>(carried, p)[0]; });
    for (int lane = 0; lane < LANES<typename R::Lane>; lane++) {
        state = R::advance(state, make_state<R>([&](int p) INLINE_LAMBDA { return parts[p][lane]; }));
        unrolled<R::PARTS>([&](int p) INLINE_LAMBDA { parts[p][lane] = part_of<R>(state, p); });
    }
    return make_state<R>([&](int p) INLINE_LAMBDA { return load(parts[p]); });
}

template <class R>
ALWAYS_INLINE State<R> lift(const R& rule, auto inputs, auto positions) {
    if constexpr (R::FINDS_POSITIONS) return rule.lift(inputs, positions);
    else return rule.lift(inputs);
}

// The states after each of a vector of consecutive steps. `carried` has the same state in every lane, and moves on to
// the last of them.
template <class R>
ALWAYS_INLINE State<R> run_in_full(State<R>& carried, State<R> lifted) {
    using M = typename R::Monoid;
    if constexpr (R::IS_FRAGILE) {
        const State<R> states = one_by_one<R>(carried, lifted);
        carried = last_state<M>(states);
        return states;
    } else {
        const State<R> spans = prefixes<M>(lifted), states = M::combine(carried, spans);
        // Combining once more keeps a shuffle out of the chain from one vector to the next.
        if constexpr (R::PARTS <= 2) carried = M::combine(carried, last_state<M>(spans));
        else carried = last_state<M>(states);
        return states;
    }
}

// Their results, by the rule's shortcut where that holds.
template <class R>
ALWAYS_INLINE void run_along(const R& rule, State<R>& carried, auto inputs, auto positions, i64 done, auto write) {
    using M = typename R::Monoid;
    if constexpr (requires { rule.shortcut(carried, inputs); }) {
        if (done >= R::UNSETTLED_STEPS) {
            constexpr unsigned EVERY_LANE = (1u << LANES<typename R::Lane>)-1;
            const Shortcut<M> quick = rule.shortcut(carried, inputs);
            const unsigned holds = lane_bits(quick.holds);
            if (holds == EVERY_LANE) [[likely]] {
                carried = each_part<M>(std::identity{}, quick.carried);
                return write(quick.states);
            }
            // A result must not depend on the terms after it, even in its rounding.
            const auto is_before = iota<Bits<typename R::Lane>>() < std::countr_one(holds);
            return write(choose<M>(is_before, quick.states, run_in_full<R>(carried, lift(rule, inputs, positions))));
        }
    }
    write(run_in_full<R>(carried, lift(rule, inputs, positions)));
}

}  // namespace scan
