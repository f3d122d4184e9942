// Which term a reducer selected.
#pragma once
#include <bit>

#include "core/reducers/state.hpp"

// A reducer that selects, with the position of the winner: an integer, held in the bits of the second part.
template <class R, class T = typename R::Lane>
struct Positioned : Reduces<T, Positioned<R>> {
    using Position = std::conditional_t<sizeof(T) == 4, std::int32_t, i64>;
    static constexpr Position NONE = -2, OF_TARGET = -1;
    static constexpr int PARTS = 2;
    static constexpr bool SELECTS = true, LIFTS = true, FINISHES = true, IS_EXTREME = R::IS_EXTREME;
    static constexpr bool COMMUTES = false;  // a tie goes by the order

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

template <class R>
using WithPosition = std::conditional_t<HAS_POSITIONS<R>, R, Positioned<R>>;
