// y[i] = decay[i] * y[i - 1] + x[i], as a scan of the maps from one y to the next.
#include "scan/loops.hpp"

namespace scan {
namespace {

// Some steps take y to `gain * y + sum`. Whatever comes next multiplies that by `pending` too.
enum Part { GAIN, SUM, PENDING, WEIGHTED };

template <int COUNT>
struct Affine : Reduces<double, Affine<COUNT>> {
    static constexpr int PARTS = COUNT;
    static constexpr bool COMMUTES = false;

    template <class V = Vec<double>>
    ALWAYS_INLINE static Parts<V, PARTS> identity() {
        return padded<PARTS>(all<V>(1.0), V{}, all<V>(1.0));
    }
    template <class V>
    ALWAYS_INLINE static Parts<V, PARTS> combine(Parts<V, PARTS> a, Parts<V, PARTS> b) {
        const V factor = a.part[PENDING] * b.part[GAIN];
        return padded<PARTS>(a.part[GAIN] * factor, multiply_add(factor, a.part[SUM], b.part[SUM]), b.part[PENDING]);
    }
};

constexpr int parts_for(Decay kind) { return kind == Decay::slopes ? WEIGHTED + 1 : PENDING + 1; }
constexpr int inputs_for(Decay kind) { return 1 + (kind != Decay::constant) + (kind == Decay::slopes); }

template <Decay KIND>
class Recurrence : public Rule<Affine<parts_for(KIND)>, inputs_for(KIND)> {
    using V = Vec<double>;
    using M = typename Recurrence::Monoid;
    using S = State<M>;

  public:
    static constexpr bool IS_FRAGILE = true;

    explicit Recurrence(double decay)
        : decay_(splat(decay)),
          powers_(decay),
          largest_term_(is_moderate(decay_, 1) ? splat(HUGE_TERM) : splat(-1.0)) {}

    // With nothing pending, the first decay is never read.
    ALWAYS_INLINE static S start() { return padded<M::PARTS>(V{}); }

    ALWAYS_INLINE S lift(auto inputs) const {
        const V one = splat(1.0);
        if constexpr (KIND == Decay::constant) return {decay_, inputs.part[0], one};
        else if constexpr (KIND == Decay::entering) return {inputs.part[1], inputs.part[0], one};
        else if constexpr (KIND == Decay::leaving) return {one, inputs.part[0], inputs.part[1]};
        else return {inputs.part[1], inputs.part[0], one, inputs.part[2]};
    }

    ALWAYS_INLINE static V finish(S state) { return state.part[KIND == Decay::slopes ? WEIGHTED : SUM]; }

    // The plain loop. It is not fused, since a decay above 1 would magnify the difference.
    template <class T, int PARTS>
    ALWAYS_INLINE static Parts<T, PARTS> advance(Parts<T, PARTS> carried, Parts<T, PARTS> step) {
        const T pending = carried.part[PENDING], previous = carried.part[SUM];
        const T factor = KIND == Decay::leaving ? pending * step.part[GAIN] : pending != 0 ? step.part[GAIN] : T{};
        Parts<T, PARTS> next = padded<PARTS>(T{}, factor * previous + step.part[SUM], step.part[PENDING]);
        if constexpr (KIND == Decay::slopes) next.part[WEIGHTED] = pending != 0 ? previous * step.part[WEIGHTED] : T{};
        return next;
    }

    ALWAYS_INLINE Shortcut<M> shortcut(S carried, auto inputs) const {
        const S steps = lift(inputs);
        const V previous = carried.part[SUM];
        V gains = KIND == Decay::leaving ? delayed<1>(carried.part[PENDING], steps.part[PENDING]) : steps.part[GAIN];
        V sums = steps.part[SUM];
        const auto holds = KIND == Decay::constant ? magnitude(sums) <= largest_term_
                                                   : is_moderate(gains, 1) & (magnitude(sums) <= HUGE_TERM);
        if constexpr (KIND == Decay::constant) {
            gains = powers_.by_lane;
            sums = powers_.decayed_sums(sums);
        } else {
            const auto spans = prefixes<Affine<3>>({gains, sums, splat(1.0)});
            gains = spans.part[GAIN];
            sums = spans.part[SUM];
        }
        const V whole = KIND == Decay::constant ? powers_.whole() : last_lane(gains);
        S states = padded<M::PARTS>(V{}, multiply_add(gains, previous, sums), steps.part[PENDING]);
        if constexpr (KIND == Decay::slopes) {
            const auto has_previous = delayed<1>(carried.part[PENDING], steps.part[PENDING]) != 0;
            states.part[WEIGHTED] = has_previous ? delayed<1>(previous, states.part[SUM]) * steps.part[WEIGHTED] : V{};
        }
        return {states,
                padded<M::PARTS>(V{}, multiply_add(whole, previous, last_lane(sums)), last_lane(steps.part[PENDING])),
                holds};
    }

    // A step that is not safe to regroup spoils the sum of its total.
    ALWAYS_INLINE static S summary(S step) {
        const V decay = step.part[KIND == Decay::leaving ? PENDING : GAIN];
        const auto is_tame = (magnitude(decay) <= 1) & (magnitude(step.part[SUM]) <= HUGE_TERM);
        step.part[SUM] = is_tame ? step.part[SUM] : splat(NOT_A_NUMBER);
        return step;
    }

    // A gain that has underflowed would lose what is left of a large sum, unless the new terms dwarf that.
    ALWAYS_INLINE static auto trusts(S carried, S total) {
        constexpr double TINY = std::numeric_limits<double>::min(), EPSILON = std::numeric_limits<double>::epsilon();
        const V gain = magnitude(total.part[GAIN]), lost = magnitude(carried.part[SUM]) * TINY;
        const auto keeps =
            (gain >= TINY) | (lost <= larger(magnitude(total.part[SUM]) * EPSILON, splat(TINY))) | (lost != lost);
        return keeps & (total.part[SUM] == total.part[SUM]) & (magnitude(carried.part[PENDING]) <= 1);
    }

  private:
    static constexpr double HUGE_TERM = 0x1p500;  // sums of smaller terms cannot overflow in any grouping

    V decay_;
    Powers powers_;
    V largest_term_;  // for which the shortcut holds, given a constant decay
};

}  // namespace

Loops* recurrence_loops(Decay kind, DType stored, double decay) {
    switch (kind) {
        case Decay::constant: return on_floats(Recurrence<Decay::constant>(decay), stored);
        case Decay::entering: return on_floats(Recurrence<Decay::entering>(decay), stored);
        case Decay::leaving: return on_floats(Recurrence<Decay::leaving>(decay), stored);
        case Decay::slopes: break;
    }
    return on_floats(Recurrence<Decay::slopes>(decay), stored);
}

}  // namespace scan
