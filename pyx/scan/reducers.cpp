// The shared reducers, as the rules of scans.
#include "scan/loops.hpp"

namespace scan {
namespace {

template <class R>
struct Running : Rule<typename R::Monoid> {
    static constexpr bool IS_TUNED = !std::is_unsigned_v<typename R::Lane> && !IS_AMONG<R, Prod<i64>, Count<double>>;

    ALWAYS_INLINE static auto lift(auto inputs) { return R::lift(inputs.part[0]); }
    ALWAYS_INLINE static auto finish(auto state) { return R::finish(state, Vec<typename R::Lane>{}); }
};

// A group's count is no function of the position, so it is kept as that of `NanMean` is.
struct RunningMean : Running<NanMean<double>> {
    ALWAYS_INLINE static S lift(Inputs inputs) { return {inputs.part[0], splat(1.0)}; }
};

template <class R>
struct RunningWinner : Running<R> {
    using Positions = Vec<i64>;
    static constexpr bool FINDS_POSITIONS = true,
                          IS_TUNED = R::IS_EXTREME && std::is_floating_point_v<typename R::Lane>;

    ALWAYS_INLINE static State<R> lift(auto inputs, Positions own) {
        State<R> state = R::lift(inputs.part[0], 0);
        state.part[1] = Vec<typename R::Lane>(Positions(state.part[1]) == 0 ? own : Positions(state.part[1]));
        return state;
    }
    ALWAYS_INLINE static Positions positions(State<R> state) {
        return larger(Positions(state.part[1]), splat<i64>(-1));
    }
};

// Once a series is under way, few vectors hold a new record.
template <class Base, class R>
struct Records : Base {
    static constexpr i64 UNSETTLED_STEPS = 256;

    ALWAYS_INLINE static Shortcut<typename Base::Monoid> shortcut(State<Base> carried, auto inputs) {
        return {carried, carried, R::beats(inputs.part[0], part_of<Base>(carried, 0)) == 0};
    }
};

// A partial product that has overflowed or underflowed is NaN.
struct GuardedProduct : Prod<double> {
    template <class V>
    ALWAYS_INLINE static V combine(V earlier, V later) {
        using Limits = std::numeric_limits<double>;
        const V product = earlier * later;
        const auto is_normal = (magnitude(product) >= Limits::min()) & (magnitude(product) <= Limits::max());
        return is_normal | (earlier == 0) | (later == 0) ? product : splat(Limits::quiet_NaN());
    }
};

struct RunningProduct : Rule<GuardedProduct> {
    static constexpr bool IS_FRAGILE = true;

    ALWAYS_INLINE static V lift(Inputs inputs) { return inputs.part[0]; }
    ALWAYS_INLINE static V finish(V product) { return product; }
    ALWAYS_INLINE static auto advance(auto carried, auto factor) { return carried * factor; }
    ALWAYS_INLINE static auto trusts(V, V total) { return total == total; }

    ALWAYS_INLINE static Shortcut<Monoid> shortcut(V carried, Inputs inputs) {
        const V factors = inputs.part[0], products = prefixes<Prod<double>>(factors);
        return {carried * products, carried * last_lane(products), is_moderate(factors)};
    }
};

struct RunningLogSumExp : Running<LogSumExp<double>> {
    // The logarithm of the sum cancels against the shift, so terms may lie only a little above that.
    static constexpr double HEADROOM = 8;

    // While the shift can stay, the powers are simply added.
    ALWAYS_INLINE static Shortcut<Monoid> shortcut(S carried, Inputs inputs) {
        const auto is_first = carried.part[0] == -std::numeric_limits<double>::infinity();
        const V terms = inputs.part[0], shift = is_first ? first_lane(terms) : carried.part[0];
        const V before = is_first ? V{} : carried.part[1], sums = prefixes<Sum<double>>(exp_nonpositive(terms - shift));
        return {{shift, before + sums}, {shift, before + last_lane(sums)}, terms - shift <= HEADROOM};
    }
};

// Moments take so long to combine that all the statistics of one monoid can share its loops, and be called from them.
// The inputs after the terms are their remainders.
template <class M>
class RunningMoments : public Rule<M, 2 * M::ARRAYS> {
    using V = Vec<double>;
    using S = State<M>;
    using Inputs = Parts<V, 2 * M::ARRAYS>;

  public:
    static constexpr int NEEDED_INPUTS = M::ARRAYS;
    static constexpr bool IS_TUNED = false;

    template <class R>
    RunningMoments(R, double ddof) : lift_(lift_as<R>), finish_(finish_as<R>), ddof_(ddof) {}

    ALWAYS_INLINE S lift(const Inputs& inputs) const { return lift_(inputs); }
    ALWAYS_INLINE V finish(const S& state) const { return finish_(state, ddof_); }

  private:
    template <class R>
    static S lift_as(const Inputs& inputs) {
        S state = R::lift(make_parts<M::ARRAYS>([&](int array) INLINE_LAMBDA { return inputs.part[array]; }));
        for (int array = 0; array < M::ARRAYS; array++)
            state.part[R::REMAINDERS + array] = inputs.part[M::ARRAYS + array];
        return state;
    }
    template <class R>
    static V finish_as(const S& state, double ddof) {
        return R::finish(state, splat(ddof));
    }

    S (*lift_)(const Inputs&);
    V (*finish_)(const S&, double);
    double ddof_;
};

// The number of terms so far, and the latest result.
struct Tally : Reduces<double, Tally> {
    static constexpr int PARTS = 2;
    static constexpr bool COMMUTES = false;

    template <class V = Vec<double>>
    ALWAYS_INLINE static Parts<V, 2> identity() {
        return {};
    }
    template <class V>
    ALWAYS_INLINE static Parts<V, 2> combine(Parts<V, 2> earlier, Parts<V, 2> later) {
        return {earlier.part[0] + later.part[0], later.part[1]};
    }
};

// Makes a finished result NaN while its series has too few terms. The inputs are the result, and then the arrays in
// which a NaN is no term.
struct TooFew : Rule<Tally, 3> {
    static constexpr int NEEDED_INPUTS = 1;
    double min_count;

    ALWAYS_INLINE static S lift(Inputs inputs) {
        return {presence(inputs.part[1]) * presence(inputs.part[2]), inputs.part[0]};
    }
    ALWAYS_INLINE V finish(S state) const { return state.part[0] >= min_count ? state.part[1] : splat(NOT_A_NUMBER); }
};

template <class R>
Loops* loops_of(R rule) {
    return new LoopsOf<R, typename R::Lane>(rule);
}

// Floats are selected in their own width, and otherwise reduced in float64. Only float32 sums are common enough to
// be widened on their way into the loops.
template <class R>
Loops* loops_for(R reducer, DType stored, bool finds_positions, double ddof) {
    using T = typename R::Lane;
    if constexpr (std::is_same_v<R, Replace<T>>) return nullptr;
    else if constexpr (sizeof(T) == 4) {
        if constexpr (R::IS_EXTREME) return loops_of(Records<Running<R>, R>{});
        else if constexpr (R::SELECTS && R::PARTS == 1) return loops_of(Running<R>{});
        else return nullptr;
    } else if constexpr (std::is_unsigned_v<T> && !R::IS_EXTREME) return nullptr;
    else if constexpr (HAS_POSITIONS<R>) return loops_of(RunningWinner<R>{});
    else if constexpr (R::IS_EXTREME)
        return finds_positions ? loops_of(Records<RunningWinner<WithPosition<R>>, R>{})
                               : loops_of(Records<Running<R>, R>{});
    else if constexpr (R::SELECTS)
        return finds_positions ? loops_of(RunningWinner<WithPosition<R>>{}) : loops_of(Running<R>{});
    else if constexpr (R::NEEDS_DDOF) return loops_of(RunningMoments<typename R::Monoid>(reducer, ddof));
    else if constexpr (std::is_same_v<R, Mean<double>>) return loops_of(RunningMean{});
    else if constexpr (R::NEEDS_COUNT) return nullptr;
    else if constexpr (std::is_same_v<R, Prod<double>>) return loops_of(RunningProduct{});
    else if constexpr (std::is_same_v<R, LogSumExp<double>>) return loops_of(RunningLogSumExp{});
    else if constexpr (std::is_same_v<R, Sum<double>> || std::is_same_v<R, NanSum<double>>)
        return on_floats(Running<R>{}, stored);
    else return loops_of(Running<R>{});
}

}  // namespace

Loops* reducer_loops(Reducer reducer, DType working, DType stored, bool finds_positions, double ddof) {
    const auto make = [=](auto each) -> Loops* { return loops_for(each, stored, finds_positions, ddof); };
    if (working == DType::f32) return with_reducer<float>(reducer, make);
    if (working == DType::f64) return with_reducer<double>(reducer, make);
    if (working == DType::u64) return with_reducer<u64>(reducer, make);
    return with_reducer<i64>(reducer, make);
}

Loops* min_count_loops(double min_count) { return loops_of(TooFew{{}, min_count}); }

}  // namespace scan
