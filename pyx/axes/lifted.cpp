// Reductions of a function of each term: the sum of the squares, and whether any term or every term is NaN.
#include "axes/accumulators.hpp"

namespace {

template <class T>
struct Squares : Sum<T> {
    ALWAYS_INLINE static auto lift(auto term) { return term * term; }
};

// One term settles a result, which then reads no more: a NaN if ANY will do, and otherwise a number.
template <class T, bool ANY>
struct NanSearch {
    using R = std::conditional_t<ANY, Sum<T>, Prod<T>>;
    static constexpr T OPEN = !ANY, SETTLED = ANY;
    static constexpr int L = LANES<T>, VECTORS = 4;

    ALWAYS_INLINE static auto settles(auto terms) { return ANY ? terms != terms : terms == terms; }

    ALWAYS_INLINE static bool is_in(const T* line, i64 length, i64 step) {
        if (settles(*line)) return true;
        if (step != 1) {
#pragma GCC unroll 4
            for (i64 place = 1; place < length; place++)
                if (settles(line[place * step])) return true;
            return false;
        }
        const i64 head = std::min<i64>(length, L);
        if (lane_bits(settles(load_first(line, head))) & ((1u << head) - 1)) return true;
        for (i64 place = L; place < length; place += VECTORS * L) {
            Vec<Bits<T>> found{};
            unrolled<VECTORS>(
                [&](int v) INLINE_LAMBDA { found |= settles(load(line + std::min(place + v * L, length - L))); });
            if (any_lane(found)) return true;
        }
        return false;
    }

    static void take(const Intake& intake) {
        const Panel<T> panel = intake.panel<T>();
        T* const states = intake.running.as<T>().data;
        if (panel.along || panel.step != 1) {
            const i64 terms = panel.along ? panel.length : panel.lines;
            const i64 apart = panel.along ? panel.stride : panel.step, step = panel.along ? panel.step : panel.stride;
            for (i64 i = 0; i < panel.results(); i++)
                if (states[i] != OPEN || is_in(panel.data + i * apart, terms, step)) states[i] = SETTLED;
            return;
        }
        each_vector<T>(panel.length, [&](i64 j, auto access) INLINE_LAMBDA {
            const Vec<T> own = iota<Bits<T>>() < Bits<T>(panel.length - j) ? access.get(states + j) : splat(SETTLED);
            unsigned open = lane_bits(own == OPEN);
            for (i64 i = 0; i < panel.lines && open; i++)
                open &= ~lane_bits(settles(access.get(panel.data + i * panel.stride + j)));
            access.put(states + j, (splat(Bits<T>(open)) >> iota<Bits<T>>() & 1) != 0 ? splat(OPEN) : splat(SETTLED));
        });
    }

    static bool are_settled(States states, i64 count) {
        const T* const own = states.as<T>().data;
        return std::find(own, own + count, OPEN) == own + count;
    }

    static Accumulator accumulator() { return {take, Tier::of<R>(), 0, are_settled}; }
};

template <class T>
Accumulator in_lanes_of(const Reduction& reduction) {
    if constexpr (std::is_floating_point_v<T>)
        if (reduction.lift == Lift::is_nan)
            return reduction.reducer == Reducer::max ? NanSearch<T, true>::accumulator()
                                                     : NanSearch<T, false>::accumulator();
    return {take_at_once<Lifting<Squares<T>>, T>, Tier::of<Sum<T>>()};
}

}  // namespace

Accumulator lifting(const Reduction& reduction) {
    return with_running_type(reduction, [&]<class T>(T) { return in_lanes_of<T>(reduction); });
}
