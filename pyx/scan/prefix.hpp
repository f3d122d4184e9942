// Scans and totals of the lanes of vectors, for any monoid.
#pragma once
#include "core/access.hpp"
#include "core/lanes.hpp"
#include "core/reducers.hpp"

namespace scan {

// Each lane takes the value that lies DISTANCE lanes before it, in `before` followed by `values`.
template <int DISTANCE, class V>
ALWAYS_INLINE V delayed(V before, V values) {
#if defined(__AVX512F__)
    if constexpr (sizeof(V) == 64) {  // GCC would take a permutation that needs an index and a copy
        constexpr int WORDS = 16 - DISTANCE * sizeof(Element<V>) / 4;
        return V(_mm512_maskz_alignr_epi32(0xffff, __m512i(values), __m512i(before), WORDS));
    }
#endif
    return shuffle(before, values, [](int lane) { return WIDTH<V> - DISTANCE + lane; });
}

template <class V>
ALWAYS_INLINE V first_lane(V values) {
    return shuffle(values, values, [](int) { return 0; });
}

template <class V>
ALWAYS_INLINE V last_lane(V values) {
    return shuffle(values, values, [](int) { return WIDTH<V> - 1; });
}

// The first `count` lanes, in the opposite order.
template <class V>
ALWAYS_INLINE V flipped(V values, i64 count) {
    using Pick = Bits<Element<V>>;
    if (count == WIDTH<V>) return shuffle(values, values, [](int lane) { return WIDTH<V> - 1 - lane; });
    return permute(values, (Pick(count - 1) - iota<Pick>()) & (WIDTH<V> - 1));
}

// The state whose parts are change(part of a, part of b, ...).
template <class M, class Change, class... S>
ALWAYS_INLINE auto each_part(Change change, S... states) {
    return make_state<M>([&](int p) INLINE_LAMBDA { return change(part_of<M>(states, p)...); });
}

// A state of these parts, and zeros after them. GCC would keep one in memory if some parts were left to default.
template <int PARTS, class V, class... Others>
ALWAYS_INLINE Parts<V, PARTS> padded(V first, Others... others) {
    if constexpr (1 + sizeof...(others) == PARTS) return {first, others...};
    else return padded<PARTS>(first, others..., V{});
}

template <class M>
ALWAYS_INLINE State<M> last_state(State<M> states) {
    return each_part<M>([](auto part) INLINE_LAMBDA { return last_lane(part); }, states);
}

// Each lane becomes the combination of itself and those before it.
template <class M, int DISTANCE = 1>
ALWAYS_INLINE State<M> prefixes(State<M> states) {
    if constexpr (DISTANCE == LANES<typename M::Lane>) return states;
    else {
        const auto delay = [](auto none, auto part) INLINE_LAMBDA { return delayed<DISTANCE>(none, part); };
        return prefixes<M, 2 * DISTANCE>(M::combine(each_part<M>(delay, M::identity(), states), states));
    }
}

// Two vectors of consecutive states as one, with each pair of neighbours combined.
template <class M>
ALWAYS_INLINE State<M> paired(State<M> first, State<M> second) {
    const auto evens = [](auto a, auto b) INLINE_LAMBDA { return shuffle(a, b, [](int i) { return 2 * i; }); };
    const auto odds = [](auto a, auto b) INLINE_LAMBDA { return shuffle(a, b, [](int i) { return 2 * i + 1; }); };
    return M::combine(each_part<M>(evens, first, second), each_part<M>(odds, first, second));
}

// The same, or if terms commute any two as one, which takes no shuffle.
template <class M>
ALWAYS_INLINE State<M> merged(State<M> first, State<M> second) {
    return M::COMMUTES ? M::combine(first, second) : paired<M>(first, second);
}

// The COUNT vectors of consecutive states that get(i) gives, from i = `first`, as one. COUNT is a power of two.
template <class M, int COUNT>
ALWAYS_INLINE State<M> folded(auto get, i64 first) {
    if constexpr (COUNT == 1) return get(first);
    else return merged<M>(folded<M, COUNT / 2>(get, first), folded<M, COUNT / 2>(get, first + COUNT / 2));
}

// The total of `count` such vectors, in every lane. It overwrites them.
template <class M>
[[gnu::noinline]] State<M> total_of(State<M>* states, int count) {
    for (; count > 1; count /= 2)
        for (int pair = 0; pair < count / 2; pair++) states[pair] = merged<M>(states[2 * pair], states[2 * pair + 1]);
    State<M> total = states[0];
    for (int width = LANES<typename M::Lane>; width > 1; width /= 2) total = paired<M>(total, total);
    return total;
}

// The powers of a constant decay, with which a vector's decayed sums take one multiply-add for each doubling.
class Powers {
  public:
    using V = Vec<double>;

    explicit Powers(double decay) {
        double power = decay;
        for (int lane = 0; lane < LANES<double>; lane++) {
            by_lane[lane] = power;
            if (std::has_single_bit(lane + 1u)) doublings_[std::countr_zero(lane + 1u)] = splat(power);
            power *= decay;
        }
    }

    V by_lane;  // what each lane keeps of the sum before the vector

    V whole() const { return doublings_[DOUBLINGS]; }

    ALWAYS_INLINE V decayed_sums(V terms) const {
        unrolled<DOUBLINGS>([&](auto k) INLINE_LAMBDA {
            terms = multiply_add(doublings_[k], delayed<1 << decltype(k)::value>(V{}, terms), terms);
        });
        return terms;
    }

    // The last decayed sum of the vectors get(0), get(1) and so on, in every lane. `count` is even.
    ALWAYS_INLINE V decayed_total(auto get, i64 count) const {
        V sums{};
        for (i64 i = 0; i < count; i += 2)
            sums = multiply_add(sums, whole() * whole(), multiply_add(get(i), whole(), get(i + 1)));
        return last_lane(decayed_sums(sums));
    }

  private:
    static constexpr int DOUBLINGS = std::countr_zero(unsigned(LANES<double>));
    V doublings_[DOUBLINGS + 1];
};

}  // namespace scan
