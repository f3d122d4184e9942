// Exponentially weighted means, which pass over NaN.
//
// A mean is updated by its distance from the newer terms, so that of equal terms is exact. Terms are halved, so that
// no distance overflows, and infinite ones are added up apart.
#include "scan/loops.hpp"

namespace scan {
namespace {

// Of some steps: their mean, the sum of their infinite terms, the weight that the mean has after the last step, and
// the share of an earlier weight that outlasts them. A new term weighs 1. With no terms, the weight is NaN.
enum Part { MEAN, INFINITIES, WEIGHT, DECAY, FIRST, KEPT };

template <class V>
ALWAYS_INLINE V or_zero(V weight) {
    if constexpr (std::is_arithmetic_v<V>) return or_zero(splat<V, 2>(weight))[0];  // which takes no branch
    else return larger(weight, V{});
}

// The weights of the terms add up.
struct Adjusted : Reduces<double, Adjusted> {
    static constexpr int PARTS = 4;
    static constexpr bool COMMUTES = false;

    template <class V = Vec<double>>
    ALWAYS_INLINE static Parts<V, PARTS> identity() {
        return {V{}, V{}, all<V>(NOT_A_NUMBER), all<V>(1.0)};
    }
    template <class V>
    ALWAYS_INLINE static Parts<V, PARTS> combine(Parts<V, PARTS> a, Parts<V, PARTS> b) {
        const V old = a.part[WEIGHT] * b.part[DECAY], weight = or_zero(old) + b.part[WEIGHT];
        const V mean = multiply_add(or_zero(old / weight), a.part[MEAN] - b.part[MEAN], b.part[MEAN]);
        const auto has_terms = b.part[WEIGHT] == b.part[WEIGHT];
        return {has_terms ? mean : a.part[MEAN], a.part[INFINITIES] + b.part[INFINITIES], has_terms ? weight : old,
                a.part[DECAY] * b.part[DECAY]};
    }
};

// After each term the mean's weight is set back to 1 / alpha, so the share of a term depends only on the gap before
// it. DECAY here ends at the FIRST term. KEPT is the share that the mean just after that term has in the last one.
struct Unadjusted : Reduces<double, Unadjusted> {
    static constexpr int PARTS = 6;
    static constexpr bool COMMUTES = false;

    template <class V = Vec<double>>
    ALWAYS_INLINE static Parts<V, PARTS> identity() {
        return {V{}, V{}, all<V>(NOT_A_NUMBER), all<V>(1.0), V{}, all<V>(1.0)};
    }
    template <class V>
    ALWAYS_INLINE static Parts<V, PARTS> combine(Parts<V, PARTS> a, Parts<V, PARTS> b) {
        const auto a_has_terms = a.part[WEIGHT] == a.part[WEIGHT], b_has_terms = b.part[WEIGHT] == b.part[WEIGHT];
        const V old = a.part[WEIGHT] * b.part[DECAY], share = b.part[KEPT] * or_zero(old / (old + 1));
        const V mean = multiply_add(share, a.part[MEAN] - b.part[FIRST], b.part[MEAN]);
        return {b_has_terms ? mean : a.part[MEAN],
                a.part[INFINITIES] + b.part[INFINITIES],
                b_has_terms ? b.part[WEIGHT] : old,
                a_has_terms ? a.part[DECAY] : a.part[DECAY] * b.part[DECAY],
                a_has_terms ? a.part[FIRST] : b.part[FIRST],
                a_has_terms ? (b_has_terms ? a.part[KEPT] * share : a.part[KEPT]) : b.part[KEPT]};
    }
};

template <class M>
class ExponentialMean : public Rule<M> {
    using V = Vec<double>;
    using S = State<M>;
    static constexpr bool ADJUSTS = std::is_same_v<M, Adjusted>;

  public:
    static constexpr bool HAS_QUICK_TOTAL = true;

    explicit ExponentialMean(double alpha)
        : decay_(splat(1 - alpha)),
          weight_(splat(ADJUSTS ? 1 : 1 / std::max(alpha, std::numeric_limits<double>::min()))),
          powers_(1 - alpha),
          new_weights_(powers_.decayed_sums(splat(1.0))),
          unit_weight_(powers_.decayed_total([](i64) { return splat(1.0); }, UNIT_VECTORS)),
          first_share_(splat(std::pow(1 - alpha, BLOCK_UNIT - 1))) {}

    ALWAYS_INLINE S lift(auto inputs) const {
        const V term = inputs.part[0], half = magnitude(term) < INFINITE ? term * 0.5 : V{};
        S step =
            padded<M::PARTS>(half, magnitude(term) == INFINITE ? term : V{}, term == term ? weight_ : term, decay_);
        if constexpr (!ADJUSTS) {
            step.part[FIRST] = half;
            step.part[KEPT] = splat(1.0);
        }
        return step;
    }

    // The other parts serve only totals.
    template <class T, int PARTS>
    ALWAYS_INLINE static Parts<T, PARTS> advance(Parts<T, PARTS> carried, Parts<T, PARTS> step) {
        if constexpr (!ADJUSTS) {
            step.part[FIRST] = step.part[MEAN];
            step.part[KEPT] = all<T>(1.0);
        }
        const Parts<T, PARTS> next = M::combine(carried, step);
        return padded<PARTS>(next.part[MEAN], next.part[INFINITIES], next.part[WEIGHT]);
    }

    ALWAYS_INLINE static V finish(S state) {
        return multiply_add(state.part[MEAN], splat(2.0),
                            multiply_add(state.part[WEIGHT], V{}, state.part[INFINITIES]));
    }

    // With no gaps, the distances of the means from their newest terms are decayed sums of the terms' differences.
    ALWAYS_INLINE Shortcut<M> shortcut(S carried, auto inputs) const {
        const V terms = inputs.part[0] * 0.5, first = first_lane(terms), changes = delayed<1>(first, terms) - terms;
        const V weight = or_zero(carried.part[WEIGHT]), gap = carried.part[MEAN] - first;
        auto holds = magnitude(changes) <= HUGE_CHANGE;
        V own, shares, weights = weight_, next_weight = weight_;
        if constexpr (ADJUSTS) {
            const V old = weight * powers_.by_lane;
            weights = old + new_weights_;
            next_weight = multiply_add(weight, powers_.whole(), last_lane(new_weights_));
            const V inverses = 1 / weights;
            own = multiply_add(powers_.decayed_sums(multiply_add(weights, changes, -changes)), inverses, terms);
            shares = old * inverses;
        } else {
            holds &= (carried.part[WEIGHT] < weight_) == 0;  // or a gap came just before
            own = terms + powers_.decayed_sums(decay_ * changes);
            shares = weight > 0 ? powers_.by_lane : V{};
        }
        return {padded<M::PARTS>(multiply_add(shares, gap, own), carried.part[INFINITIES], weights),
                padded<M::PARTS>(multiply_add(last_lane(shares), gap, last_lane(own)), carried.part[INFINITIES],
                                 next_weight),
                holds};
    }

    // The total of BLOCK_UNIT steps, from their distances to the last. Its mean is not finite if there is a gap.
    ALWAYS_INLINE S quick_total(auto read) const {
        const V first = first_lane(read(0).part[0]) * 0.5, last = last_lane(read(UNIT_VECTORS - 1).part[0]) * 0.5;
        const auto distances = [&](i64 i) INLINE_LAMBDA { return read(i).part[0] * 0.5 - last; };
        const V sum = powers_.decayed_total(distances, UNIT_VECTORS), outlasting = first_share_ * decay_;
        if constexpr (ADJUSTS) return {last + sum / unit_weight_, V{}, unit_weight_, outlasting};
        else return {last + (sum / weight_ + outlasting * (first - last)), V{}, weight_, decay_, first, first_share_};
    }

  private:
    static constexpr i64 UNIT_VECTORS = BLOCK_UNIT / LANES<double>;
    static constexpr double INFINITE = std::numeric_limits<double>::infinity();
    static constexpr double HUGE_CHANGE = 0x1p900;  // a smaller one can be multiplied by any count
    V decay_, weight_;
    Powers powers_;
    V new_weights_, unit_weight_, first_share_;
};

}  // namespace

Loops* exponential_loops(DType stored, double alpha, bool adjust) {
    if (adjust) return on_floats(ExponentialMean<Adjusted>(alpha), stored);
    return on_floats(ExponentialMean<Unadjusted>(alpha), stored);
}

}  // namespace scan
