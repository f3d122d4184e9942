// Reducers that select a term. An extreme's position is sought once its value is known, while the panel is in cache.
#include <bit>

#include "axes/accumulators.hpp"

namespace {

constexpr i64 NOWHERE = -1;

// A term and its position. Terms are read in the order of memory, so it takes the positions to tell which is earlier.
template <class R, class T = typename R::Lane>
struct Winner : WithPosition<R> {
    using Ordered = WithPosition<R>;
    using Monoid = Winner;

    ALWAYS_INLINE static State<Ordered> combine(State<Ordered> a, State<Ordered> b) {
        const auto in_order = Vec<i64>(a.part[1]) <= Vec<i64>(b.part[1]);
        const auto pick = [=](State<Ordered> usual, State<Ordered> other) INLINE_LAMBDA {
            return make_state<Ordered>([&](int p) INLINE_LAMBDA { return in_order ? usual.part[p] : other.part[p]; });
        };
        return Ordered::combine(pick(a, b), pick(b, a));
    }
};

void finish_winners(States states, i64 count, const Finishing&) {
    i64* const positions = states.as<i64>()[1];
    each_vector<i64>(count, [=](i64 i, auto access) INLINE_LAMBDA {
        access.put(positions + i, larger(access.get(positions + i), splat(NOWHERE)));
    });
}

template <class Own>
Accumulator of_winners(void (*take)(const Intake&), int spare_parts) {
    return {take, {Own::PARTS, true, clear_states<Own>, merge_states<Own>, finish_winners}, spare_parts};
}

// The first lane that is set in a comparison's result, which has one.
template <class Mask>
ALWAYS_INLINE int first_lane(Mask mask) {
    constexpr int BITS = 8 * sizeof(Element<Mask>);
    if constexpr (BITS >= 32) return std::countr_zero(lane_bits(mask));
    else {
        const auto words = Vec<std::uint32_t>(mask);
        const int word = first_lane(words != 0);
        return (32 * word + std::countr_zero(words[word])) / BITS;
    }
}

// Where an extreme of NaN is not passed over, it is the first NaN.
template <bool SKIPS>
ALWAYS_INLINE auto is_extreme(auto term, auto best) {
    if constexpr (SKIPS) return term == best;
    else return (term == best) | (term != term);
}

// The place of the first term of a line that is its extreme, or `length` and more if there is none.
template <class T, bool MAX, bool SKIPS>
ALWAYS_INLINE i64 find_in_line(Extreme<T, MAX, SKIPS>, const T* line, i64 length, T best) {
    constexpr int VECTORS = 4;  // that one test passes over
    i64 place = 0;
    for (; best == best && place + VECTORS * LANES<T> < length; place += VECTORS * LANES<T>) {
        Vec<T> own = Extreme<T, MAX>::identity();
        unrolled<VECTORS>([&](int v) INLINE_LAMBDA {
            const Vec<T> terms = load(line + place + v * LANES<T>);
            own = MAX ? larger(terms, own) : smaller(terms, own);
        });
        if (any_lane(own == best)) break;
    }
    for (; place + LANES<T> < length; place += LANES<T>) {
        const auto found = is_extreme<SKIPS>(load(line + place), splat(best));
        if (any_lane(found)) return place + first_lane(found);
    }
    const auto found = is_extreme<SKIPS>(load_first(line + place, length - place), splat(best));
    return any_lane(found) ? place + first_lane(found) : length;
}

// The same for each column.
template <bool SKIPS, class T>
[[gnu::noinline]] void find_in_columns(Panel<T> panel, const T* bests, Bits<T>* places) {
    each_strip<T, 4>(panel.length, [&]<size_t N>(std::array<i64, N> columns, auto access) INLINE_LAMBDA {
        Vec<Bits<T>> found[N], line = splat(Bits<T>(panel.lines));
        unrolled<N>([&](int v) INLINE_LAMBDA { found[v] = line; });
        for (i64 i = panel.lines - 1; i >= 0; i--) {
            line -= 1;
            unrolled<N>([&](int v) INLINE_LAMBDA {
                const Vec<T> terms = access.get(panel.data + i * panel.stride + columns[v]);
                found[v] = is_extreme<SKIPS>(terms, access.get(bests + columns[v])) ? line : found[v];
            });
        }
        unrolled<N>([&](int v) INLINE_LAMBDA { access.put(places + columns[v], found[v]); });
    });
}

// `Wide` is the same reducer as R, on lanes that are as wide as a position.
template <class R, class Wide, class T = typename R::Lane, class W = typename Wide::Lane>
void take_extremes(const Intake& intake) {
    using Own = Winner<Wide>;
    const Panel<T> panel = intake.panel<T>();
    const i64 results = panel.results();
    W* const values = intake.spare.as<W>()[0];
    i64* const positions = intake.spare.as<i64>()[1];
    T* const bests = intake.spare.as<T>()[2];
    fill(bests, results, R::template identity<T>());
    reduce_panel<Lifting<R>>(panel, Columns<T>{bests});
    convert_run(bests, 1, values, 1, results);
    if (panel.along) {
        const W* const leaders = intake.running.as<W>()[0];
        const i64* const leading = intake.running.as<i64>()[1];
        for (i64 i = 0; i < results; i++) {
            const bool loses = leading[i] >= 0 && leading[i] < intake.position && !Wide::beats(values[i], leaders[i]);
            const i64 place =
                loses ? panel.length : find_in_line(R{}, panel.data + i * panel.stride, panel.length, bests[i]);
            positions[i] = place < panel.length ? intake.position + place * intake.position_step : Own::NONE;
        }
    } else {
        Bits<T>* const places = intake.spare.as<Bits<T>>()[3];
        find_in_columns<R::SKIPS_NAN>(panel, bests, places);
        each_vector<i64>(results, [&](i64 i, auto access) INLINE_LAMBDA {
            const Vec<i64> place = load_as<i64>(access, places + i);
            access.put(positions + i,
                       place < panel.lines ? intake.position + place * intake.position_step : splat(Own::NONE));
        });
    }
    merge_states<Own>(intake.running, intake.spare, results);
}

// The first or the last term, which is mostly found at once.
template <class R, class T = typename R::Lane>
void take_ends(const Intake& intake) {
    using Own = Winner<R>;
    const auto panel = intake.panel<T>();
    const i64 results = panel.results(), terms = panel.along ? panel.length : panel.lines;
    const i64 result_step = panel.along ? panel.stride : 1, term_step = panel.along ? 1 : panel.stride;
    const auto tied = [](i64 position) { return Own::lift(Vec<T>{}, position); };
    const bool seeks_last = Vec<i64>(Own::combine(tied(0), tied(1)).part[1])[0] == 1;
    for (i64 i = 0; i < results; i++) {
        const auto term = [&](i64 place) { return panel.data[i * result_step + place * term_step]; };
        const auto from_end = [&](i64 steps) { return seeks_last ? terms - 1 - steps : steps; };
        i64 steps = 0;
        while (R::SKIPS_NAN && steps < terms && term(from_end(steps)) != term(from_end(steps))) steps++;
        const bool is_found = steps < terms;
        intake.spare.as<T>()[0][i] = term(from_end(is_found ? steps : 0));
        intake.spare.as<i64>()[1][i] = is_found ? intake.position + from_end(steps) * intake.position_step : Own::NONE;
    }
    merge_states<Own>(intake.running, intake.spare, results);
}

template <class T>
using Widest =
    std::conditional_t<std::is_floating_point_v<T>, double, std::conditional_t<std::is_same_v<T, u64>, u64, i64>>;

template <class T, bool MAX, bool SKIPS>
Extreme<Widest<T>, MAX, SKIPS> widest(Extreme<T, MAX, SKIPS>);

template <class T>
Accumulator in_lanes_of(const Reduction& reduction) {
    return with_reducer<T>(reduction.reducer, [&]<class R>(R) -> Accumulator {
        if constexpr (R::SELECTS && R::COMMUTES) {
            using Wide = decltype(widest(R{}));
            if (reduction.has_positions) return of_winners<Winner<Wide>>(take_extremes<R, Wide>, 4);
            return {taking_at_once<R>(reduction.types.term), Tier::of<R>()};
        } else if constexpr (R::SELECTS && !std::is_same_v<R, Replace<T>> && std::is_same_v<T, Widest<T>>)
            return of_winners<Winner<R>>(take_ends<R>, 2);
        else return {};
    });
}

}  // namespace

Accumulator selecting(const Reduction& reduction) {
    const Types& types = reduction.types;
    return with_type(reduction.has_positions ? types.term : types.running, [&]<class T>(T) -> Accumulator {
        if constexpr (std::is_arithmetic_v<T>) return in_lanes_of<T>(reduction);
        else if constexpr (std::is_same_v<T, Bool>) return in_lanes_of<std::uint8_t>(reduction);
        else throw std::invalid_argument("axis reductions compare no terms in that dtype");
    });
}
