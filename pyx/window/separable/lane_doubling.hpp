// Windows along one contiguous row, at nearly the same cost for any length, and with no term but their own.
//
// A few vectors side by side act as one wide one. First each of its lanes reduces the taps that lie a whole width
// apart, by van Herk's method. Then, in registers, the spacing is halved until it is 1: a lane takes in the one that is
// half a spacing on, and one more tap where the window's length has a bit for it.
#pragma once
#include "core/reducers.hpp"
#include "window/prefetch.hpp"

namespace window {

template <class R>
class LaneDoubling {
    using T = typename R::Lane;
    using S = State<R>;
    static constexpr int L = LANES<T>, N = std::max(REGISTERS / 8 / R::PARTS, 1), WIDE = N * L;
    static constexpr int PACE = N * VECTOR_BYTES * 8 / 3;  // this one pass fetches both the inputs and the results
    static constexpr int LEVELS = std::countr_zero(unsigned(WIDE));

    struct Wide {
        S vector[N];
    };

  public:
    // to[o] = from[o] .. from[o + window - 1], for each of `outputs`. `scratch` has room for a window of states.
    static void run(const T* from, T* to, i64 outputs, i64 window, i64 pitch, T* scratch, Prefetcher& prefetcher) {
        Prefetcher::Cursor ahead(prefetcher);
        const i64 inputs = outputs + window - 1, taps = std::max<i64>(window / WIDE, 1);
        const auto terms = [=](i64 at) INLINE_LAMBDA {
            if (at + WIDE <= inputs) [[likely]]
                return get(from + at, pitch);
            return each([=](int v) INLINE_LAMBDA {  // lanes past the end reach no output
                const i64 start = std::min(at + v * L, inputs);
                return load_state<R>(Partial{std::min<i64>(inputs - start, L)}, from + start, pitch);
            });
        };
        Wide later[LEVELS]{}, suffix{};
        i64 prefixes = 0;  // that wait in scratch for the rest of this block's steps
        // The row is walked backwards, from the last lane that any output reads.
        for (i64 at = (inputs - 1) / WIDE * WIDE - (taps - 1) * WIDE; at >= 0; at -= WIDE) {
            const bool starts_block = prefixes == 0;
            prefixes = (starts_block ? taps : prefixes) - 1;
            if (starts_block && prefixes) {
                Wide prefix = terms(at + WIDE);
                put(scratch, pitch, prefix);
                for (i64 tap = 2; tap < taps; tap++) {
                    prefix = combine(prefix, terms(at + tap * WIDE));
                    put(scratch + (tap - 1) * WIDE, pitch, prefix);
                }
            }
            Wide own = terms(at);  // GCC keeps a const struct in memory
            if (starts_block) suffix = own;
            else suffix = combine(suffix, own);
            Wide spaced = suffix;
            if (prefixes) spaced = combine(suffix, get(scratch + (prefixes - 1) * WIDE, pitch));
            Wide windows = halved<0>(spaced, own, later, window);
            if (at + WIDE <= outputs) [[likely]]
                put(to + at, pitch, windows);
            else
                unrolled<N>([&](int v) INLINE_LAMBDA {
                    if (const i64 count = std::min<i64>(outputs - at - v * L, L); count > 0)
                        store_state<R>(Partial{count}, to + at + v * L, pitch, windows.vector[v]);
                });
            ahead.refill();
            ahead.advance(PACE);
        }
    }

  private:
    ALWAYS_INLINE static Wide each(auto make) {
        return [&]<int... V>(std::integer_sequence<int, V...>)
                   INLINE_LAMBDA { return Wide{make(V)...}; }(std::make_integer_sequence<int, N>{});
    }

    ALWAYS_INLINE static Wide get(const T* from, i64 pitch) {
        return each([=](int v) INLINE_LAMBDA { return load_state<R>(Whole{}, from + v * L, pitch); });
    }

    ALWAYS_INLINE static void put(T* to, i64 pitch, const Wide& states) {
        unrolled<N>([&](int v) INLINE_LAMBDA { store_state<R>(Whole{}, to + v * L, pitch, states.vector[v]); });
    }

    ALWAYS_INLINE static Wide combine(const Wide& a, const Wide& b) {
        return each([&](int v) INLINE_LAMBDA { return R::combine(a.vector[v], b.vector[v]); });
    }

    // Vector v of the states that lie BY lanes on.
    template <int BY>
    ALWAYS_INLINE static S shifted(const Wide& states, const Wide& later, int v) {
        const auto vector = [&](int i) INLINE_LAMBDA { return i < N ? states.vector[i] : later.vector[i - N]; };
        if constexpr (BY >= L) return vector(v + BY / L);
        else
            return make_state<R>([&](int p) INLINE_LAMBDA {
                return shuffle(part_of<R>(vector(v), p), part_of<R>(vector(v + 1), p), [](int i) { return i + BY; });
            });
    }

    // From the reductions of `window / SPACING` taps that lie SPACING apart. `later` has those of the step before.
    template <int LEVEL>
    ALWAYS_INLINE static Wide halved(Wide spaced, const Wide& own, Wide (&later)[LEVELS], i64 window) {
        constexpr int SPACING = WIDE >> LEVEL, HALF = SPACING / 2;
        if constexpr (LEVEL == LEVELS) return spaced;
        else {
            if (window >= SPACING) {
                Wide next = std::exchange(later[LEVEL], spaced);
                if (window & HALF)
                    spaced = each([&](int v) INLINE_LAMBDA {
                        return combine_both<R>(own.vector[v], shifted<HALF>(spaced, next, v),
                                               shifted<SPACING>(spaced, next, v));
                    });
                else
                    spaced = each([&](int v) INLINE_LAMBDA {
                        return R::combine(spaced.vector[v], shifted<HALF>(spaced, next, v));
                    });
            }
            return halved<LEVEL + 1>(spaced, own, later, window);
        }
    }
};

}  // namespace window
