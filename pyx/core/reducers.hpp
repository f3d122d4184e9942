// The arithmetic of every reducer, which windows, scatters, bags and axes all share.
//
// A reducer lifts each term to a state, combines states in any grouping, and finishes the last one into a result. A
// state is one value or several `Parts`. Every function takes single values and vectors alike.
#pragma once
#include <bit>
#include <limits>
#include <stdexcept>

#include "core/exponential.hpp"
#include "core/masks.hpp"
#include "core/names.hpp"

template <class V, int N>
struct Parts {
    V part[N];
};

template <class R, class V = Vec<typename R::Lane>>
using State = std::conditional_t<R::PARTS == 1, V, Parts<V, R::PARTS>>;

template <class V, class T>
ALWAYS_INLINE V all(T value) {
    return V(value - V{});
}

// What a reducer is unless it says otherwise. `Monoid` is the struct that gives it `identity` and `combine`:
// reducers that share one share their compiled loops too.
template <class T, class Self>
struct Reduces {
    using Lane = T;
    using Monoid = Self;
    static constexpr int PARTS = 1;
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

template <class T>
struct Sum : Reduces<T, Sum<T>> {
    template <class V = Vec<T>>
    ALWAYS_INLINE static V identity() {
        return V{};
    }
    ALWAYS_INLINE static auto combine(auto earlier, auto later) { return earlier + later; }
};

template <class T>
struct Mean : Sum<T> {
    static constexpr bool FINISHES = true, NEEDS_COUNT = true;
    ALWAYS_INLINE static auto finish(auto total, auto count) { return quotient(total, count); }
};

template <class T>
struct NanSum : Sum<T> {
    static constexpr bool LIFTS = true, SKIPS_NAN = true;
    ALWAYS_INLINE static auto lift(auto term) { return term == term ? term : decltype(term){}; }
};

// The sum of the terms that are not NaN, and their count.
template <class T>
struct NanMean : Reduces<T, NanMean<T>> {
    static constexpr int PARTS = 2;
    static constexpr bool LIFTS = true, FINISHES = true, SKIPS_NAN = true;

    ALWAYS_INLINE static auto count(auto state) { return state.part[1]; }
    template <class V = Vec<T>>
    ALWAYS_INLINE static Parts<V, 2> identity() {
        return {};
    }
    template <class V>
    ALWAYS_INLINE static Parts<V, 2> lift(V term) {
        return {term == term ? term : V{}, term == term ? all<V>(T(1)) : V{}};
    }
    template <class V>
    ALWAYS_INLINE static Parts<V, 2> combine(Parts<V, 2> a, Parts<V, 2> b) {
        return {a.part[0] + b.part[0], a.part[1] + b.part[1]};
    }
    ALWAYS_INLINE static auto finish(auto state, auto) { return quotient(state.part[0], state.part[1]); }
};

template <class T>
struct Count : Sum<T> {
    static constexpr bool LIFTS = true, SKIPS_NAN = true;
    template <class V>
    ALWAYS_INLINE static V lift(V term) {
        return term == term ? all<V>(T(1)) : V{};
    }
};

// A sum of squared deviations that was found by subtracting from a sum of squares. Rounding may have left it below 0,
// and overflow NaN. It is rightly NaN only if a term was not finite, and then neither is the plain `sum`.
template <class V>
ALWAYS_INLINE V mended(V deviations, V sum) {
    return deviations == deviations ? larger(deviations, V{}) : std::numeric_limits<double>::infinity() + (sum - sum);
}

// The count, the first term, the mean's distance from that term, and the sum of squared deviations. They merge as
// Chan, Golub and LeVeque describe. Measuring from a term keeps the digits that a large mean would take.
template <class T>
struct Moments : Reduces<T, Moments<T>> {
    static constexpr int PARTS = 4;

    template <class V = Vec<T>>
    ALWAYS_INLINE static Parts<V, 4> identity() {
        return {};
    }
    template <class V>
    ALWAYS_INLINE static Parts<V, 4> combine(Parts<V, 4> a, Parts<V, 4> b) {
        const V count = a.part[0] + b.part[0], shift = a.part[0] > 0 ? a.part[1] : b.part[1];
        const V gap = (b.part[1] - shift) + (b.part[2] - a.part[2]);
        const V step = gap * (b.part[0] * reciprocal(larger(count, all<V>(T(1)))));
        return {count, shift, a.part[2] + step, a.part[3] + b.part[3] + step * (gap * a.part[0])};
    }
};

template <class T, bool ROOT, bool SKIPS>
struct Variance : Moments<T> {
    static constexpr bool LIFTS = true, FINISHES = true, NEEDS_DDOF = true, SKIPS_NAN = SKIPS, TAKES_ROOT = ROOT;

    template <class V>
    ALWAYS_INLINE static Parts<V, 4> lift(V term) {
        const V one = all<V>(T(1)), kept = SKIPS ? (term == term ? term : V{}) : term;
        return {SKIPS ? (term == term ? one : V{}) : one, kept, V{}, kept - kept};  // NaN for an infinity
    }
    template <class V>
    ALWAYS_INLINE static V finish(Parts<V, 4> state, V ddof) {
        const V variance = state.part[0] > larger(ddof, V{}) ? state.part[3] * reciprocal(state.part[0] - ddof)
                                                             : all<V>(std::numeric_limits<T>::quiet_NaN());
        return ROOT ? square_root(variance) : variance;
    }
};

template <class T>
struct Prod : Reduces<T, Prod<T>> {
    template <class V = Vec<T>>
    ALWAYS_INLINE static V identity() {
        return all<V>(T(1));
    }
    ALWAYS_INLINE static auto combine(auto earlier, auto later) { return earlier * later; }
};

template <class T, bool MAX, bool SKIPS = false>
struct Extreme : Reduces<T, Extreme<T, MAX, SKIPS>> {
    using Limits = std::numeric_limits<T>;
    static constexpr bool SELECTS = true, SKIPS_NAN = SKIPS, IS_EXTREME = !SKIPS;

    template <class V = Vec<T>>
    ALWAYS_INLINE static V identity() {
        if constexpr (SKIPS_NAN) return all<V>(Limits::quiet_NaN());
        else if constexpr (Limits::has_infinity) return all<V>(MAX ? -Limits::infinity() : Limits::infinity());
        else return all<V>(MAX ? Limits::min() : Limits::max());
    }

    template <class V>
    ALWAYS_INLINE static V combine(V best, V term) {
        const V better = MAX ? larger(term, best) : smaller(term, best);  // `best` if either is NaN
        if constexpr (SKIPS_NAN) return best != best ? term : better;
        else if constexpr (!Limits::has_infinity) return better;
        else if constexpr (std::is_same_v<V, T>) return __builtin_expect(term != term, 0) ? term : better;
        else return V(decltype(term != term)(better) | (term != term));
    }

    // One test for NaN serves both terms.
    ALWAYS_INLINE static Vec<T> combine(Vec<T> best, Vec<T> a, Vec<T> b)
        requires(Limits::has_infinity && !SKIPS_NAN)
    {
        return with_nans_of(MAX ? larger(b, larger(a, best)) : smaller(b, smaller(a, best)), a, b);
    }

    // Ties stay, and so does the first NaN.
    ALWAYS_INLINE static auto beats(auto later, auto earlier) {
        return ((MAX ? earlier >= later : earlier <= later) == 0) & (earlier == earlier);
    }
};

// The last term wins. Its identity stands for no term only on the left, so partial results cannot be merged.
template <class T>
struct Replace : Reduces<T, Replace<T>> {
    static constexpr bool SELECTS = true;

    template <class V = Vec<T>>
    ALWAYS_INLINE static V identity() {
        return V{};
    }
    ALWAYS_INLINE static auto combine(auto, auto later) { return later; }
    ALWAYS_INLINE static auto beats(auto later, auto) { return decltype(later){} == 0; }
};

// The largest term, and the sum of the exponentials of each term's distance below it.
template <class T>
struct LogSumExp : Reduces<T, LogSumExp<T>> {
    static constexpr int PARTS = 2;
    static constexpr bool LIFTS = true, FINISHES = true;

    template <class V = Vec<T>>
    ALWAYS_INLINE static Parts<V, 2> identity() {
        return {Extreme<T, true>::template identity<V>(), V{}};
    }
    template <class V>
    ALWAYS_INLINE static Parts<V, 2> lift(V term) {
        return {term, all<V>(T(1))};
    }
    template <class V>
    ALWAYS_INLINE static Parts<V, 2> combine(Parts<V, 2> a, Parts<V, 2> b) {
        const V high = Extreme<T, true>::combine(a.part[0], b.part[0]);
        const V scale = exp_nonpositive(smaller(a.part[0], b.part[0]) - high);  // 0 for two equal infinities
        const auto first_is_high = a.part[0] >= b.part[0];
        return {high, (first_is_high ? a.part[1] : b.part[1]) + (first_is_high ? b.part[1] : a.part[1]) * scale};
    }
    ALWAYS_INLINE static auto finish(auto state, auto) { return state.part[0] + log_of_normal(state.part[1]); }
};

// A reducer that selects, with the position of the winner: an integer, held in the bits of the second part.
template <class R, class T = typename R::Lane>
struct WithPosition : Reduces<T, WithPosition<R>> {
    using Position = std::conditional_t<sizeof(T) == 4, std::int32_t, i64>;
    static constexpr Position NONE = -2, OF_TARGET = -1;
    static constexpr int PARTS = 2;
    static constexpr bool SELECTS = true, LIFTS = true, FINISHES = true, IS_EXTREME = R::IS_EXTREME;

    template <class V = Vec<T>>
    ALWAYS_INLINE static Parts<V, 2> identity() {
        return lift(R::template identity<V>(), NONE);
    }
    template <class V>
    ALWAYS_INLINE static Parts<V, 2> lift(V term, i64 position = OF_TARGET) {
        auto positions = all<Positions<V>>(Position(position));
        if constexpr (R::SKIPS_NAN) positions = term == term ? positions : all<Positions<V>>(NONE);
        return {term, std::bit_cast<V>(positions)};
    }
    template <class V>
    ALWAYS_INLINE static Parts<V, 2> combine(Parts<V, 2> earlier, Parts<V, 2> later) {
        const auto wins = (R::beats(later.part[0], earlier.part[0]) | is_empty(earlier)) & (is_empty(later) == 0);
        return {blend(wins, later.part[0], earlier.part[0]), blend(wins, later.part[1], earlier.part[1])};
    }
    ALWAYS_INLINE static auto finish(auto state, auto) { return state.part[0]; }

  private:
    template <class V>
    using Positions = std::conditional_t<std::is_same_v<V, T>, Position, Vec<Position, sizeof(V) / sizeof(T)>>;

    template <class V>
    ALWAYS_INLINE static auto is_empty(Parts<V, 2> state) {
        return std::bit_cast<Positions<V>>(state.part[1]) == NONE;
    }

    // By masks for a single value too, since a branch on who wins is unpredictable.
    template <class V>
    ALWAYS_INLINE static V blend(auto wins, V winner, V loser) {
        if constexpr (!std::is_same_v<V, T>) return wins ? winner : loser;
        else {
            const Position mask = -Position(wins);
            return std::bit_cast<V>((std::bit_cast<Position>(winner) & mask) |
                                    (std::bit_cast<Position>(loser) & ~mask));
        }
    }
};

// Calls visit(R{}) with the struct of a reducer, for arithmetic in T. `Visit` gives a null result for a reducer that
// it has no loops for, which is then an error: no reducer ever runs as another.
template <class T, class Visit>
auto with_reducer(Reducer reducer, Visit visit) {
    const auto on_floats = [&]<class R>(R) {
        if constexpr (std::is_floating_point_v<T>) return visit(R{});
        else return decltype(visit(Sum<T>{})){};
    };
    const auto on_doubles = [&]<class R>(R) {
        if constexpr (std::is_same_v<T, double>) return visit(R{});
        else return decltype(visit(Sum<T>{})){};
    };
    const auto found = [&]() -> decltype(visit(Sum<T>{})) {
        switch (reducer) {
            case Reducer::sum: return visit(Sum<T>{});
            case Reducer::mean: return visit(Mean<T>{});
            case Reducer::prod: return visit(Prod<T>{});
            case Reducer::max: return visit(Extreme<T, true>{});
            case Reducer::min: return visit(Extreme<T, false>{});
            case Reducer::replace: return visit(Replace<T>{});
            case Reducer::logsumexp: return on_floats(LogSumExp<T>{});
            case Reducer::nansum: return on_floats(NanSum<T>{});
            case Reducer::nanmean: return on_floats(NanMean<T>{});
            case Reducer::nanmax: return on_floats(Extreme<T, true, true>{});
            case Reducer::nanmin: return on_floats(Extreme<T, false, true>{});
            case Reducer::count: return on_floats(Count<T>{});
            case Reducer::var: return on_doubles(Variance<T, false, false>{});
            case Reducer::std: return on_doubles(Variance<T, true, false>{});
            case Reducer::nanvar: return on_doubles(Variance<T, false, true>{});
            case Reducer::nanstd: return on_doubles(Variance<T, true, true>{});
            case Reducer::quantile:
            case Reducer::nanquantile: break;  // no state of a fixed size holds one
        }
        return {};
    }();
    if (!found) throw std::invalid_argument("this kernel has no loops for that reducer and dtype");
    return found;
}

// The state whose part number p is get(p).
template <class R, class Get>
ALWAYS_INLINE auto make_state(Get get) {
    if constexpr (R::PARTS == 1) return get(0);
    else
        return [&]<int... P>(std::integer_sequence<int, P...>) INLINE_LAMBDA {
            return Parts<decltype(get(0)), R::PARTS>{get(P)...};
        }(std::make_integer_sequence<int, R::PARTS>{});
}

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

template <class R, class S>
ALWAYS_INLINE S combine_both(S running, S a, S b) {
    if constexpr (requires { R::combine(running, a, b); }) return R::combine(running, a, b);
    else return R::combine(R::combine(running, a), b);
}

// `state` in the lanes where `mask` is set, and the identity in the others.
template <class R, class S>
ALWAYS_INLINE S only_where(auto mask, S state) {
    return make_state<R>([&](int p)
                             INLINE_LAMBDA { return mask ? part_of<R>(state, p) : part_of<R>(R::identity(), p); });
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
