// The inner loops of a fold over ranges, for every reducer that has a state.
//
// The terms are cut so that each range has exactly one cut within it or at its end. Its state is then that of a
// suffix of one segment, combined with that of a prefix of the next. So nothing is ever subtracted.
#pragma once
#include "core/lanes.hpp"
#include "core/reducers.hpp"
#include "ranges/stage.hpp"

// States of any lane type, all of which have 8 bytes. Their parts lie `pitch` apart, aligned to a vector.
struct States {
    u64* words;
    i64 pitch;

    States operator+(i64 count) const { return {words + count, pitch}; }

    template <class R>
    auto* lanes() const {
        static_assert(sizeof(typename R::Lane) == sizeof(u64));
        return reinterpret_cast<typename R::Lane*>(words);
    }
};

// Some ranges, among a tile's terms. A whole vector of each can be read.
struct CutRanges {
    const i64 *starts, *ends, *cuts;
    i64 skipped;  // the terms that each has beyond those that the tile holds
    i64 count;
};

// What `finish` needs besides states.
struct Finishing {
    const double* counts;  // if any, of each range's terms that are not NaN
    double least, ddof;
    u64 missing;
};

// `M` is a reducer's monoid.
template <class M>
class Scans {
    using T = typename M::Lane;
    static constexpr int N = LANES<T>;

  public:
    // Each term's state becomes that of its segment up to there; or going back, from there on. `is_cut` says, for
    // each term, whether a segment starts there. The span grows to whole vectors.
    template <bool FORWARD>
    static void scan(States terms, const std::uint8_t* is_cut, Range span, States to) {
        const i64 first = span.first / N * N, end = round_up(span.end(), N);
        State<M> carry = M::identity();
        for (i64 done = 0; done < end - first; done += N) {
            const i64 at = FORWARD ? first + done : end - N - done;
            State<M> state = load_state<M>(Whole{}, terms.lanes<M>() + at, terms.pitch);
            Vec<i64> stops = load_as<i64>(Whole{}, is_cut + at + !FORWARD);
            unrolled<std::countr_zero(unsigned(N))>([&](auto level) INLINE_LAMBDA {
                constexpr int STEP = (FORWARD ? -1 : 1) * (1 << level);
                const auto neighbour = [](int i) { return i + STEP >= 0 && i + STEP < N ? i + STEP : i; };
                const Vec<i64> is_edge = (iota<i64>() + STEP < 0) | (iota<i64>() + STEP >= N);
                state = choose<M>((stops | is_edge) == 0, joined<FORWARD>(moved(state, neighbour), state), state);
                stops |= shuffle(stops, stops, neighbour);
            });
            state = choose<M>(stops == 0, joined<FORWARD>(carry, state), state);
            store_state<M>(Whole{}, to.lanes<M>() + at, to.pitch, state);
            carry = moved(state, [](int) { return FORWARD ? N - 1 : 0; });
        }
    }

    // That of an empty range is unspecified.
    static void join(States suffixes, States prefixes, const CutRanges& given, States to) {
        const CutRanges ranges = given;  // a copy that no store can change
        for (i64 k = 0; k < ranges.count; k += N) {
            const State<M> front = picked(suffixes, ranges.starts + k), back = picked(prefixes + -1, ranges.ends + k);
            const auto has_back = load(ranges.ends + k) > load(ranges.cuts + k);
            store_state<M>(Whole{}, to.lanes<M>() + k, to.pitch, choose<M>(has_back, M::combine(front, back), front));
        }
    }

  private:
    template <bool FORWARD>
    ALWAYS_INLINE static State<M> joined(State<M> behind, State<M> own) {
        return FORWARD ? M::combine(behind, own) : M::combine(own, behind);
    }

    ALWAYS_INLINE static State<M> moved(State<M> state, auto pick) {
        return make_state<M>([&](int p)
                                 INLINE_LAMBDA { return shuffle(part_of<M>(state, p), part_of<M>(state, p), pick); });
    }

    // The states at a vector of places that never decrease. They mostly lie within two vectors.
    ALWAYS_INLINE static State<M> picked(States states, const i64* places) {
        const T* const lanes = states.lanes<M>();
        if constexpr (VECTOR_BYTES == CACHE_LINE)
            if (places[N - 1] - places[0] < 2 * N) [[likely]] {
                const Vec<i64> picks = load(places) - places[0];
                return make_state<M>([&](int p) INLINE_LAMBDA {
                    const T* const near = lanes + p * states.pitch + places[0];
                    return picks < N ? permute(load(near), picks) : permute(load(near + N), picks);
                });
            }
        return make_state<M>([&](int p) INLINE_LAMBDA {
            Vec<T> values{};
            unrolled<N>([&](int lane) INLINE_LAMBDA { values[lane] = lanes[p * states.pitch + places[lane]]; });
            return values;
        });
    }
};

struct FoldLoops {
    i64 parts;
    void (*lift)(const Strided* sources, States states, i64 count);
    decltype(&Scans<Sum<i64>>::scan<true>) prefixes, suffixes;
    decltype(&Scans<Sum<i64>>::join) join;
    void (*finish)(States states, const CutRanges& ranges, const Finishing& finishing);  // into the first part

    template <class R>
    static const FoldLoops* of(R) {
        using Own = Scans<typename R::Monoid>;
        static constexpr FoldLoops loops{
            R::PARTS,  lift_as<Folding<R>>, Own::template scan<true>, Own::template scan<false>,
            Own::join, finish_as<R>};
        return &loops;
    }

  private:
    template <class R>
    static void lift_as(const Strided* sources, States states, i64 count) {
        lift_run<R>(sources, states.lanes<R>(), states.pitch, count);
    }

    template <class R, class T = typename R::Lane>
    static void finish_as(States states, const CutRanges& given, const Finishing& options) {
        const CutRanges ranges = given;
        const auto [counted, least, ddof, missing] = options;
        for (i64 k = 0; k < ranges.count; k += LANES<T>) {
            T* const own = states.lanes<R>() + k;
            const State<R> state = load_state<R>(Whole{}, own, states.pitch);
            const Vec<i64> length = load(ranges.ends + k) - load(ranges.starts + k);
            Vec<double> count =
                counted ? load(counted + k) : __builtin_convertvector(length + ranges.skipped, Vec<double>);
            if constexpr (KEEPS_COUNT<R>) count = R::count(state);
            Vec<T> result;
            if constexpr (R::NEEDS_DDOF) result = R::finish(state, splat(ddof));
            else result = R::finish(state, count);
            const auto has_enough = (length > 0) & (count >= least);
            store(own, has_enough ? result : splat(std::bit_cast<T>(missing)));
            if constexpr (HAS_POSITIONS<R>) {
                const Vec<i64> position = larger(Vec<i64>(state.part[1]), splat<i64>(-1));
                store(own + states.pitch, Vec<T>(has_enough ? position : splat<i64>(-1)));
            }
        }
    }
};

// A logsumexp whose second part starts as a weight, and is the result.
struct WeightedPowers : LogSumExp<double> {
    static constexpr int ARRAYS = 2;

    ALWAYS_INLINE static auto lift(auto term) { return term; }
    ALWAYS_INLINE static auto finish(auto state, auto) {
        return state.part[0] == state.part[0] ? state.part[1] : state.part[0];
    }
};

inline const FoldLoops& fold_loops(const Problem& problem) {
    if (problem.is_weighted) return *FoldLoops::of(WeightedPowers{});
    const auto in = [&]<class T>(T) {
        return with_reducer<T>(problem.reducer, [&]<class R>(R) -> const FoldLoops* {
            // Means are found in float64, and uint64 is only compared.
            if constexpr (std::is_same_v<R, Replace<T>> || (std::is_integral_v<T> && R::NEEDS_COUNT)) return nullptr;
            else if constexpr (std::is_unsigned_v<T> && !R::IS_EXTREME) return nullptr;
            else if constexpr (R::SELECTS)
                return problem.has_positions ? FoldLoops::of(WithPosition<R>{}) : FoldLoops::of(R{});
            else return FoldLoops::of(R{});
        });
    };
    return *(problem.lane == DType::f64 ? in(double{}) : problem.lane == DType::u64 ? in(u64{}) : in(i64{}));
}
