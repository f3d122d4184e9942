// What the inner loops share: finding their reducer, and adding a whole run of terms to a state.
#pragma once
#include "core/access.hpp"
#include "core/reducers.hpp"
#include "index/problem.hpp"

// Calls visit(R{}) with the struct of the problem's reducer, for arithmetic in `type`.
template <class Visit>
auto with_struct(const Problem& problem, DType type, Visit visit) {
    using Result = decltype(visit(Sum<float>{}));
    const auto in = [&]<class T>(T) {
        return with_reducer<T>(problem.reducer, [&]<class R>(R) -> Result {
            constexpr bool REPLACES = std::is_same_v<R, Replace<T>>;
            // Narrow types only ever move bits, uint64 only compares, and float32 cannot count far enough.
            if constexpr (sizeof(T) < 4 ? !REPLACES : std::is_same_v<T, u64> && !(R::IS_EXTREME || REPLACES)) return {};
            else if constexpr (std::is_same_v<R, Count<float>>) return {};
            else if constexpr (!R::COMMUTES && !REPLACES)
                return problem.has_positions ? visit(WithPosition<R>{}) : Result{};
            else if constexpr (R::SELECTS && sizeof(T) >= 4)
                return problem.has_positions ? visit(WithPosition<R>{}) : visit(R{});
            else return problem.has_positions ? Result{} : visit(R{});
        });
    };
    switch (type) {
        case DType::u8: return in(std::uint8_t{});
        case DType::u16: return in(std::uint16_t{});
        case DType::i64: return in(i64{});
        case DType::u64: return in(u64{});
        case DType::f32: return in(float{});
        case DType::f64: return in(double{});
        default: throw std::invalid_argument("the index kernels do no arithmetic in that dtype");
    }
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

// The same for an extreme. Of 0.0 and -0.0 it is the earlier, as when the terms are taken in order.
template <class R, class T>
ALWAYS_INLINE T extreme_of_run(const T* terms, i64 length) {
    const T best = state_of_run<R>(terms, length);
    return std::is_floating_point_v<T> && best == 0 ? *std::find(terms, terms + length - 1, best) : best;
}

// The place of the first of some terms that is `best`, or is NaN.
template <class T>
ALWAYS_INLINE i64 place_of(T best, const T* terms, i64 length) {
    const auto matches = [=](Vec<T> some) INLINE_LAMBDA { return lane_bits((some == best) | (some != some)); };
    i64 k = 0;
    while (k + LANES<T> < length && !matches(load(terms + k))) k += LANES<T>;
    k += std::countr_zero(matches(load_first(terms + k, std::min<i64>(length - k, LANES<T>))));
    return std::min(k, length - 1);  // in case another thread has changed the terms
}

// Adds a run of rows, which lie `pitch` apart, to a row of extremes with their positions. No step waits for a position:
// one column's winner is sought afterwards, if it may beat the state, and those of several trail their values.
template <class R, class T>
ALWAYS_INLINE void absorb_run(Positioned<R, T>, T* states, i64 part_pitch, const T* terms, i64 pitch, i64 width,
                              Range rows) {
    using Own = Positioned<R, T>;
    const auto merge = [=](auto access, i64 column, auto later) INLINE_LAMBDA {
        const auto earlier = load_state<Own>(access, states + column, part_pitch);
        store_state<Own>(access, states + column, part_pitch, Own::combine(earlier, later));
    };
    if (width == 1) {
        const T best = extreme_of_run<R>(terms, rows.count);
        if (!R::beats(*states, best))
            merge(Exactly<1>{}, 0, Own::lift(best, rows.first + place_of(best, terms, rows.count)));
        return;
    }
    each_vector<T>(width, [&](i64 column, auto access) INLINE_LAMBDA {
        using Positions = Vec<typename Own::Position>;
        Vec<T> best = access.get(terms + column);
        Positions row = splat(typename Own::Position(rows.first)), winners = row;
        for (i64 k = 1; k < rows.count; k++) {
            const Vec<T> term = access.get(terms + k * pitch + column);
            row += 1;
            winners = R::beats(term, best) ? row : winners;
            best = R::combine(best, term);
        }
        merge(access, column, Parts<Vec<T>, 2>{best, std::bit_cast<Vec<T>>(winners)});
    });
}
