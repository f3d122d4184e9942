// Windows that cannot be taken an axis at a time: footprints, weights and quantiles.
#include "quantiles.cuh"
#include "stencils.cuh"

// A term with its tap's height, which a maximum's companion holds as 64 bits. float32 heights add in float32.
template <class Value>
INLINE Value raised(const Stencil& task, Value x, i64 tap) {
    if (!task.companion.values) return x;
    const Value height = static_cast<const Value*>(task.companion.values)[tap];
    if constexpr (same<Value, i64>)
        return task.saturates ? saturated(u64(x) + height, task.results.dtype) : u64(x) + height;
    else return task.companion.dtype == FLOAT32 ? float(x) + float(height) : x + height;
}

template <class R, class Reader>
INLINE void reduce_taps(const Stencil& task) {
    using Value = typename R::Value;
    const Rule& rule = task.rule;
    const auto read = [&](const void* from, int dtype, i64 offset) { return lifted<Value>(rule, from, dtype, offset); };
    Reader::template windows<Value>(task, read, [&](i64 output, const auto& window) {
        auto state = R::none(rule);
        Int<R> count = 0;
        window.each([&](Value x, auto tap, auto) {
            if constexpr (is_general<R>) state = R::combine(rule, state, R::term(rule, raised(task, x, tap), tap));
            else state = R::combine(rule, state, R::term(rule, x, tap));
            count += !is_general<R> || !rule.skips_nan || x == x;
        });
        if (count < task.results.min_count) return store_missing(task.results, output);
        store<R, 1>(task.results, rule, output, {state}, count);
        if (R::has_extra) store_position(task, output);
    });
}

// A sum that keeps the promises of a precise correlation. Where the weights add up to 0 or 1, terms that lie close
// together are summed as distances from the one under the largest weight.
template <class Window>
INLINE double precise_sum(const Stencil& task, const Window& window) {
    const auto each = [&](auto visit) {
        window.each([&](double x, auto, auto offset) {
            const double weight = static_cast<const double*>(task.companion.values)[offset];
            if (weight != 0 || !task.skips_zeros) visit(x, weight);
        });
    };
    double sum = 0, total = 0, magnitude = 0, heaviest = 0, centre = 0, low = infinity(), high = -infinity();
    each([&](double x, double weight) {
        sum = multiply_add(x, weight, sum);
        total += weight;
        magnitude += fabs(weight);
        if (fabs(weight) > heaviest) centre = x;
        heaviest = larger(heaviest, fabs(weight));
        low = lesser(low, x);
        high = larger(high, x);
    });
    const double whole = total > 0.5;
    if (!task.precise || !(fabs(total - whole) <= 0x1p-45 * magnitude && high - low < fabs(centre))) return sum;
    double distances = 0;
    each([&](double x, double weight) { distances = multiply_add(x - centre, weight, distances); });
    return whole * centre + distances;
}

// The weights are Values already, unless those are integers.
template <class Value, class Reader>
INLINE void correlate(const Stencil& task) {
    const Results& results = task.results;
    const auto read = [](const void* from, int dtype, i64 offset) { return read_as<Value>(from, dtype, offset); };
    Reader::template windows<Value>(task, read, [&](i64 output, const auto& window) {
        Value sum = 0;
        bool is_plain = true;
        if constexpr (same<Value, double>) {
            is_plain = !task.precise && !task.skips_zeros;
            if (!is_plain) sum = precise_sum(task, window);
        }
        if (is_plain)
            window.each([&](Value x, auto, auto offset) {
                const Terms& weights = task.companion;
                if constexpr (same<Value, i64>) sum = multiply_add(x, read(weights.values, weights.dtype, offset), sum);
                else sum = multiply_add(x, static_cast<const Value*>(weights.values)[offset], sum);
            });
        if constexpr (same<Value, i64>) {
            if (task.saturates) sum = saturated(sum, results.dtype);
        } else if (results.dtype < FLOAT16 && !task.saturates) {
            return write_any(results.values, results.dtype, output, sum < 0x1p63 && sum > -0x1p63 ? i64(sum) : 0);
        }
        write_as(results.values, results.dtype, output, sum);
    });
}

// A thread sums one weight's products over its share of the outputs. Neighbouring threads take neighbouring weights.
INLINE void window_dots(const Stencil& task) {
    const auto read = [](const void* from, int dtype, i64 offset) { return read_as<double>(from, dtype, offset); };
    i64 part = thread_number();
    const i64 tap = peel(part, task.taps), first = part * task.share;
    if (first >= task.outputs) return;
    const double constant = border_cell(task, read);
    double sum = 0;
#pragma unroll 1
    for (i64 output = first; output < lesser(first + task.share, task.outputs); ++output) {
        const Spot<i64> spot = spot_of(task, output, tap);
        if (spot.outside && !task.fills) continue;
        const double x = spot.outside ? constant : read(task.terms.values, task.terms.dtype, spot.offset);
        sum = multiply_add(x, read(task.companion.values, task.companion.dtype, spot.companion), sum);
    }
    write_any(task.results.values, task.results.dtype, thread_number(), sum);
}

template <class Key>
struct ReadKey {
    INLINE Key operator()(const void* from, int dtype, i64 offset) const { return key_of<Key>(from, dtype, offset); }
};

template <class Key, class Index, class Window, class Threads>
INLINE void select_in(const Stencil& task, i64 output, const Window& window, const Threads& threads) {
    const auto each = [&](auto visit) { window.each([&](Key key, Index tap, Index) { visit(key, tap); }); };
    select<Key, Index>(task.quantile, task.results, task.terms.dtype, output, each, threads);
    if (threads.lane == 0) store_position(task, output);
}

template <class Key>
INLINE void select_taps(const Stencil& task) {
    Staged::windows<Key>(task, ReadKey<Key>{},
                         [&](i64 output, const auto& window) { select_in<Key, int>(task, output, window, Alone{}); });
}

// A team for each window that is too large to stage.
INLINE void select_far_taps(const Stencil& task) {
    const Team team(task.share);
    if (team.number >= task.outputs) return;
    select_in<u64, i64>(task, team.number, FarWindow<ReadKey<u64>>{task, {}, team.number, team.lane, team.lanes}, team);
}

// Up to N taps, sorted in registers. What is no term sorts last.
template <class Key, int N>
INLINE void sort_taps(const Stencil& task) {
    const int source = task.terms.dtype;
    Staged::windows<Key>(task, ReadKey<Key>{}, [&](i64 output, const auto& window) {
        Key keys[N];
        int terms = 0, numbers = 0;
#pragma unroll
        for (int i = 0; i < N; ++i) {
            const bool is_term = i < int(task.listed) && window.has(task.cells[i]);
            keys[i] = is_term ? window.cells[int(task.cells[i])] : GREATEST<Key>;
            terms += is_term, numbers += is_term && keys[i] <= last_number<Key>(source);
        }
        if (is_missing(task.quantile, task.results, numbers, terms)) return store_missing(task.results, output);
        sort_keys<(N > 16 ? 16 : 8)>(keys);
        const Rank<int> rank(task.quantile, numbers);
        Key low = keys[0], high = keys[1];
#pragma unroll
        for (int i = 1; i < N; ++i)
            if (i <= rank.lower) low = keys[i], high = keys[i + 1 < N ? i + 1 : i];
        store_quantile(task.results, source, output, low, high, rank.weight);
    });
}
