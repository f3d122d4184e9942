// All that a reduction does which depends on its reducer and its types. The rest is compiled once.
#pragma once
#include "axes/panels.hpp"

// The states of some results. Each part of them is an array, and those lie `pitch` bytes apart.
struct States {
    char* data;
    i64 pitch;

    char* part(int p) const { return data + p * pitch; }
    States after(i64 bytes) const { return {data + bytes, pitch}; }
    template <class T>
    Columns<T> as(int first_part = 0) const {
        return {reinterpret_cast<T*>(part(first_part)), pitch / i64(sizeof(T))};
    }
};

// A panel of terms, and the states that take it in.
struct Intake {
    Panel<void> terms;
    i64 position, position_step;  // of each result's first term here, and from there to its next
    States running;
    States spare;  // for what one pass leaves to the next

    template <class Term>
    Panel<Term> panel() const {
        return {static_cast<const Term*>(terms.data), terms.lines, terms.length, terms.stride, terms.along, terms.step};
    }
};

template <class R, class T = typename R::Lane>
[[gnu::noinline]] void clear_states(States states, i64 count) {
    unrolled<R::PARTS>([&](int p) INLINE_LAMBDA { fill(states.as<T>()[p], count, part_of<R>(R::identity(), p)[0]); });
}

// Each of `count` states takes in `later(i, access)`.
template <class R, class T = typename R::Lane>
ALWAYS_INLINE void merge_each(States states, i64 count, auto later) {
    const Columns<T> own = states.as<T>();
    each_vector<T>(count, [&](i64 i, auto access) INLINE_LAMBDA {
        const State<R> earlier = load_state<R>(access, own.data + i, own.pitch);
        store_state<R>(access, own.data + i, own.pitch, R::combine(earlier, later(i, access)));
    });
}

template <class R, class T = typename R::Lane>
[[gnu::noinline]] void merge_states(States states, States others, i64 count) {
    merge_each<R>(states, count, [later = others.as<T>()](i64 i, auto access) INLINE_LAMBDA {
        return load_state<R>(access, later.data + i, later.pitch);
    });
}

// exp(term - top), for a `top` that is no lower. Equal infinities count alike.
template <class V>
ALWAYS_INLINE V power_below(V term, V top) {
    return exp_nonpositive(smaller(term - top, V{}));
}

// A logsumexp whose sum counts equal infinities, which share the gradient.
template <class T>
struct Softmax : LogSumExp<T> {
    using Monoid = Softmax;

    ALWAYS_INLINE static State<LogSumExp<T>> combine(State<LogSumExp<T>> a, State<LogSumExp<T>> b) {
        const auto [top, sum] = LogSumExp<T>::combine(a, b).part;
        return {top, a.part[0] == b.part[0] ? a.part[1] + b.part[1] : sum};
    }
};

// The reducer whose states this family keeps for R.
template <class R, class T = typename R::Lane>
using Kept = std::conditional_t<std::is_same_v<R, LogSumExp<T>>, Softmax<T>, R>;

template <class R>
constexpr bool TAKES_ROOT = std::is_same_v<typename R::template Skipping<false>, Moment<Deviation, false>>;

// The factor and the centre of a result's slopes, for the reducers that slopes.cpp has them for.
template <class R, class T = typename R::Lane, class V = Vec<T>>
ALWAYS_INLINE Parts<V, 2> slopes_of(State<R> state, V result, V ddof) {
    if constexpr (std::is_same_v<typename R::Monoid, Moments<2>>) {
        const V count = R::count(state), freedom = count - ddof;
        const V factor = 1 / (freedom * (TAKES_ROOT<R> ? result : result * 0 + 0.5));
        return {(count > larger(ddof, V{})) & (result != 0) ? factor : V{}, state.part[R::SHIFT] + state.part[R::MEAN]};
    } else if constexpr (std::is_same_v<R, Softmax<T>>) {
        const auto [top, sum] = state.part;
        return {top == Extreme<T, true>::identity() ? V{} : top == top ? 1 / sum : top, top};
    } else if constexpr (std::is_same_v<R, NanMean<T>>) return {1 / larger(R::count(state), splat(T(1))), V{}};
    else return {};
}

// Leaves the results in the first part; or the factors of their slopes there, and the centres in the second.
template <class R, class T = typename R::Lane>
void finish_states(States states, i64 count, const Finishing& finishing) {
    const Columns<T> own = states.as<T>();
    if constexpr (R::FINISHES && std::is_floating_point_v<T>)
        each_vector<T>(count, [=](i64 i, auto access) INLINE_LAMBDA {
            const State<R> state = load_state<R>(access, own.data + i, own.pitch);
            const Vec<T> argument = splat(T(R::NEEDS_DDOF ? finishing.ddof : finishing.terms));
            Vec<T> results = R::finish(state, argument);
            if constexpr (KEEPS_COUNT<R>)
                results = R::count(state) >= T(finishing.min_count) ? results : splat(T(NOT_A_NUMBER));
            if (R::PARTS == 1 || !finishing.gives_slopes) return access.put(own.data + i, results);
            const auto [factor, centre] = slopes_of<R>(state, results, argument).part;
            access.put(own[0] + i, factor);
            access.put(own[1] + i, centre);
        });
}

// The arithmetic on a reducer's states in one type.
struct Tier {
    int parts = 0;
    bool has_positions = false;  // which are then the second part
    void (*clear)(States, i64 count);
    void (*merge)(States, States others, i64 count);
    void (*finish)(States, i64 count, const Finishing&);

    template <class R>
    static Tier of() {
        using Monoid = typename Kept<R>::Monoid;
        return {R::PARTS, false, clear_states<Monoid>, merge_states<Monoid>, finish_states<Kept<R>>};
    }
    explicit operator bool() const { return parts; }
};

struct Accumulator {
    void (*take)(const Intake&) = nullptr;
    Tier running;
    int spare_parts = 0;
    bool (*are_settled)(States, i64 count) = nullptr;  // whether no further term could change them

    explicit operator bool() const { return take; }
};

// Takes a panel in by one pass.
template <class Pass, class Term>
void take_at_once(const Intake& intake) {
    reduce_panel<Pass>(intake.panel<Term>(), intake.running.as<typename Pass::Monoid::Lane>());
}

// That of R. Those that are tuned widen half types as they load them, and the means that gradients ask for float32.
// So do the sums of the commonest integers, where that takes one instruction.
template <class R, class T = typename R::Lane>
auto taking_at_once(DType term) {
    if constexpr (std::is_same_v<R, Sum<float>> || std::is_same_v<R, Extreme<float, true>>) {
        if (term == DType::f16) return take_at_once<Lifting<R>, Float16>;
        if (term == DType::bf16) return take_at_once<Lifting<R>, BFloat16>;
    }
    if constexpr (std::is_same_v<R, Sum<double>> || std::is_same_v<R, NanMean<double>>)
        if (term == DType::f32) return take_at_once<Lifting<R>, float>;
    if constexpr (WIDENS_INTEGERS && std::is_same_v<R, Sum<std::int32_t>>)
        if (term == DType::u8) return take_at_once<Lifting<R>, std::uint8_t>;
    if constexpr (WIDENS_INTEGERS && std::is_same_v<R, Sum<i64>>)
        if (term == DType::i32) return take_at_once<Lifting<R>, std::int32_t>;
    return take_at_once<Lifting<R>, T>;
}

template <class R>
constexpr bool IS_CENTRED = HAS_RUNNING<R> || std::is_same_v<R, LogSumExp<typename R::Lane>>;

// Calls visit(T{}) with the type of a running sum.
Accumulator with_running_type(const Reduction& reduction, auto visit) {
    switch (reduction.types.running) {
        case DType::i32: return visit(std::int32_t{});
        case DType::i64: return visit(i64{});
        case DType::f32: return visit(float{});
        case DType::f64: return visit(double{});
        default: throw std::invalid_argument("axis reductions do no arithmetic in that dtype");
    }
}

// For a function of each term.
Accumulator lifting(const Reduction& reduction);

// For reducers that select a term, with or without its position.
Accumulator selecting(const Reduction& reduction);

// For reducers that measure each term from a centre, which takes a pass to find: moments and logsumexp.
Accumulator centring(const Reduction& reduction);

// For the rest, which add or multiply.
Accumulator totalling(const Reduction& reduction);

// For totals that are wider than the running states.
Tier wide_tier(const Reduction& reduction);
