// The unpooling kernel's inner loop: one row of outputs.
#pragma once
#include "core/caches.hpp"
#include "window/direct/linewise.hpp"
#include "window/lanes.hpp"

namespace window {

// A count that is known at compile time.
template <int COUNT>
constexpr std::integral_constant<int, COUNT> KNOWN{};

template <class Count, class Body>
ALWAYS_INLINE void repeat(Count count, Body body) {
    if constexpr (std::is_class_v<Count>) unrolled<Count::value>(body);
    else
        for (i64 i = 0; i < count; i++) body(i);
}

// With one phase, the row is of untouched channels. With two, it has two outputs for each input: output
// `2 * i + phase` sums some of the inputs `i + shift`. There are SHIFTS of those, or any number for 0.
template <class T, bool WINNERS, int PHASES, int SHIFTS, bool GUARDED>
struct UnpoolRow {
    using V = Vec<T>;
    using Mask = Vec<Bits<T>>;
    using Unsigned = std::make_unsigned_t<Bits<T>>;
    static constexpr int L = LANES<T>, LEAD = LEAD_BYTES / sizeof(T);

    const T* source;
    const i64* winners;
    i64 source_size, inputs;
    Interval outputs;
    i64 step;            // in positions, from one output to the next
    Interval even, odd;  // each phase's shifts
    T divisor;
    bool streams;

    // each_row(take) calls take(place) for the source rows in the line's window. `newest` is the last of those.
    ALWAYS_INLINE void sum(T* results, i64 position, i64 newest, auto each_row) const {
        Mask own = iota<Bits<T>>() * Bits<T>(PHASES * step) + Bits<T>(position + outputs.begin * step);
        for (i64 i = outputs.begin / PHASES; i * PHASES < outputs.end; i += L, own += Bits<T>(PHASES * L * step)) {
            prefetch(source, newest + i + LEAD);
            if constexpr (WINNERS) {
                prefetch(winners, newest + i + LEAD);
                prefetch(winners, newest + i + LEAD + L / 2);
            }
            V sums[PHASES]{};
            const auto take_column = [&](i64 number) INLINE_LAMBDA {
                const i64 shift = PHASES == 1 ? 0 : even.begin + number;
                const Mask inside = iota<Unsigned>() + Unsigned(i + shift) < Unsigned(inputs);
                each_row([&](i64 row) INLINE_LAMBDA {
                    V terms = vector(source, row + i + shift);
                    if (PHASES == 2) terms = select(inside, terms, V{});
                    UNROLLED for (int p = 0; p < PHASES; p++) {
                        if constexpr (WINNERS)
                            sums[p] += select(named(row + i + shift) == own + Bits<T>(p * step), terms, V{});
                        else if (PHASES == 1 || (p ? shift >= odd.begin : shift < even.end)) sums[p] += terms;
                    }
                });
            };
            if constexpr (SHIFTS) repeat(KNOWN<SHIFTS>, take_column);
            else repeat(odd.end - even.begin, take_column);
            if (!WINNERS && divisor != 1) UNROLLED
                for (V& total : sums) total /= divisor;
            if constexpr (PHASES == 1) {
                put(results, i, sums[0]);
            } else {
                put(results, 2 * i, zip<0>(sums[0], sums[1]));
                put(results, 2 * i + L, zip<1>(sums[0], sums[1]));
            }
        }
    }

    template <class U>
    ALWAYS_INLINE Vec<U> vector(const U* array, i64 place) const {
        if constexpr (GUARDED) return load_within(array + place, array, array + source_size);
        else return load(array + place);
    }

    // Winners, narrowed to the width of a lane.
    ALWAYS_INLINE Mask named(i64 place) const {
        if constexpr (sizeof(T) == sizeof(i64)) return Mask(vector(winners, place));
        else return unzip<0>(Mask(vector(winners, place)), Mask(vector(winners, place + L / 2)));
    }

    ALWAYS_INLINE void put(T* results, i64 x, V values) const {
        if (x + L <= outputs.end) [[likely]] {
            if (streams) return stream(results + x, values);
            prefetch(results, x + LEAD);
            store(results + x, values);
        } else if (x < outputs.end) {
            Partial{outputs.end - x}.put(results + x, values);
        }
    }
};

}  // namespace window
