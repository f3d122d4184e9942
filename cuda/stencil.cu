// Windows that cannot be taken an axis at a time: footprints, quantiles and ranks.
#include "quantiles.cuh"
#include "stencils.cuh"

// A term with its tap's height, which is the companion of a maximum.
template <class Value, class Window, class Index>
INLINE Value raised(const Filter& filter, Value x, const Window& window, const Tap<Index>& tap) {
    if (!filter.companion.values) return x;
    const Value height = window.template companion<Value>(tap);
    if constexpr (same<Value, i64>)
        return filter.saturates ? saturated(u64(x) + height, filter.results.dtype) : u64(x) + height;
    else return filter.adds_floats ? float(x) + float(height) : x + height;
}

template <class R, class Reader>
INLINE void reduce_taps(const Reader& task) {
    using Value = typename R::Value;
    const Filter& filter = task.filter;
    const Rule& rule = filter.rule;
    const auto read = [&](const void* from, int dtype, i64 offset) { return lifted<Value>(rule, from, dtype, offset); };
    each_window(task, read, [&](i64 output, const auto& window) {
        auto state = R::none(rule);
        Int<R> count = 0;
        window.each([&](Value x, const auto& tap) {
            count += !is_general<R> || !rule.skips_nan || x == x;
            if constexpr (is_general<R>) x = raised(filter, x, window, tap);
            state = R::combine(rule, state, R::term(rule, x, tap.number));
        });
        if (count < filter.results.min_count) return store_missing(filter.results, output);
        store<R, 1>(filter.results, rule, output, {state}, count);
        if (R::has_extra) store_position(filter.results, output, window);
    });
}

// A border's constant stands in both arrays.
INLINE void reduce_pair_taps(const Far& task) {
    const Filter& filter = task.filter;
    const Rule& rule = filter.rule;
    const auto read = [&](const void* from, int dtype, i64 offset) { return side_of(rule, from, dtype, offset); };
    each_window(task, read, [&](i64 output, const auto& window) {
        PairState state = {};
        window.each([&](const MomentState<2>& x, const Tap<i64>& tap) {
            const Spot<i64> spot = window.spot_of(tap.number);
            const auto y = spot.outside ? x : read(filter.terms.second, filter.terms.second_dtype, spot.offset);
            state = Comoments::combine(rule, state, Comoments::pair(x, y));
        });
        store_moments(filter.results, output, state);
    });
}

template <class Key>
struct ReadKey {
    INLINE Key operator()(const void* from, int dtype, i64 offset) const { return key_of<Key>(from, dtype, offset); }
};

template <class Key, class Window, class Threads>
INLINE void select_in(const Filter& filter, i64 output, const Window& window, const Threads& threads) {
    const auto each = [&](auto visit) { window.each([&](Key key, const auto& tap) { visit(key, tap.number); }); };
    using Index = typename Window::Index;
    if (filter.quantile.wanted != OF_QUANTILE)
        return rank_last<Key, Index>(filter.quantile, filter.results, filter.terms.dtype, output, each, threads);
    select<Key, Index>(filter.quantile, filter.results, filter.terms.dtype, output, each, threads);
    if (threads.lane == 0) store_position(filter.results, output, window);
}

template <class Key>
INLINE void select_taps(const Staged& task) {
    each_window(task, ReadKey<Key>{},
                [&](i64 output, const auto& window) { select_in<Key>(task.filter, output, window, Alone{}); });
}

// A team for each window that is too large to stage.
INLINE void select_far_taps(const Far& task) {
    const Team team(task.lanes_along.value * task.lanes_across);
    if (team.number >= task.outputs.value) return;
    select_in<u64>(task.filter, team.number, FarWindow<ReadKey<u64>>{task, {}, team.number, team.lane}, team);
}

// Up to N taps, sorted in registers. What is no term sorts last. Where every tap is a term and a NaN spoils the result
// anyway, a variant knows the rank, and drops the comparisons that it does not need.
template <class Key, int N>
INLINE void sort_taps(const Staged& task) {
    const Filter& filter = task.filter;
    const int source = filter.terms.dtype;
    each_window(task, ReadKey<Key>{}, [&](i64 output, const auto& window) {
        Key keys[N];
        int terms = 0, numbers = 0;
#pragma unroll
        for (int i = 0; i < N; ++i) {
            const Tap<int> tap{i, 0, int(task.cells[i])};
            const bool is_term = i < int(task.listed) && window.has(tap);
            keys[i] = is_term ? window.at(tap) : GREATEST<Key>;
            terms += is_term;
            numbers += is_term && keys[i] <= last_number<Key>(source);
        }
        if (is_missing(filter.quantile, filter.results, numbers, terms)) return store_missing(filter.results, output);
        sort_keys<(N > 16 ? 16 : 8)>(keys);
        const Rank<int> rank(filter.quantile, filter.quantile.skips_nan ? numbers : terms);
        Key low = keys[0], high = keys[1];
#pragma unroll
        for (int i = 1; i < N; ++i) {
            if (i > rank.lower) continue;
            low = keys[i];
            high = keys[i + 1 < N ? i + 1 : i];
        }
        store_quantile(filter.results, source, output, low, high, rank.weight);
    });
}
