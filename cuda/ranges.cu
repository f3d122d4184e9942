// Reductions of ranges, whose bounds are data. A thread takes one range, in a time that grows only with the logarithm
// of its length: from a tree of states, or for quantiles and ranks from a wavelet matrix.
#include "lines.cuh"
#include "quantiles.cuh"

// Bounds that are wrong lead to wrong results, but never outside an array.
INLINE i64 row_of_place(const Bounds& bounds, i64 place) {
    if (!bounds.order) return place;
    return clipped<i64>(read_index(bounds.order, bounds.dtype, place * bounds.strides[2]), 0, bounds.count - 1);
}

struct Range {
    i64 start, end;
};

INLINE Range range_of(const Bounds& bounds, i64 output, i64 steps) {
    const auto start = [&](i64 at) { return read_index(bounds.starts, bounds.dtype, at * bounds.strides[0]); };
    const auto end = [&](i64 at) {
        return bounds.ends ? read_index(bounds.ends, bounds.dtype, at * bounds.strides[1]) : at + 1;
    };
    if (!bounds.transposed) return {clipped<i64>(start(output), 0, steps), clipped<i64>(end(output), 0, steps)};
    return {first_that(0, bounds.count, [&](i64 at) { return end(at) > output; }),
            first_that(0, bounds.count, [&](i64 at) { return start(at) > output; })};
}

// Threads are numbered as the results lie. Returns whether this one has any.
INLINE bool find_output(const Lines& lines, const Divisor& outputs, i64& line, i64& output) {
    i64 outer = thread_number();
    const i64 inner = peel(outer, lines.inner);
    output = peel(outer, outputs);
    line = outer * lines.inner.value + inner;
    return line < lines.count;
}

// ---- Reducers that have a state

// The sum of `weight * exp(x - top)`, where the top is the largest x.
struct WeightedPowers {
    struct State {
        double top, sum;
    };
    static INLINE State none(const Rule&) { return {-infinity(), 0}; }
    static INLINE State term(double x, double weight) { return {x, x == -infinity() ? 0 : weight + (x - x)}; }
    static INLINE State combine(const Rule&, State a, State b) {
        const State high = a.top < b.top ? b : a, low = a.top < b.top ? a : b;
        return {high.top, high.sum + (low.top == -infinity() ? 0 : low.sum * exp(low.top - high.top))};
    }
};

template <class R>
INLINE typename R::State term_at(const RangeTree& task, i64 offset, i64 place) {
    const Terms& terms = task.terms;
    if constexpr (same<R, WeightedPowers>)
        return R::term(read_real(terms.values, terms.dtype, offset),
                       read_real(terms.second, terms.second_dtype, offset));
    else return load<R, 1>(terms, task.rule, offset, 0, place).at[0];
}

template <class R>
INLINE void store_range(const RangeTree& task, i64 offset, typename R::State state) {
    const Results& results = task.results;
    if constexpr (same<R, WeightedPowers>) {
        write_any(results.values, results.dtype, offset, state.sum);
    } else {
        store<R, 1>(results, task.rule, offset, {state}, 1);
        if (R::has_extra && results.extra && task.bounds.order && task.rule.operation >= MAX &&
            results.extra[offset] >= 0)
            results.extra[offset] = row_of_place(task.bounds, results.extra[offset]);
    }
}

// A node stands for FAN nodes of the level below. A range takes those at its ends that fill no node, and climbs.
template <class R>
INLINE void reduce_ranges(const RangeTree& task) {
    constexpr int FAN = 4;
    const Lines& lines = task.lines;
    i64 line, output;
    if (!find_output(lines, task.outputs, line, output)) return;
    const i64 origin = visit(lines.walk, line).at[0], tree = origin_of(lines, line, task.node_count);
    const auto node = [&](i64 number) {
        return static_cast<typename R::State*>(task.nodes) + tree + number * lines.inner.value;
    };

    auto [start, end] =
        task.builds ? Range{output * FAN, (output + 1) * FAN} : range_of(task.bounds, output, lines.steps);
    auto state = R::none(task.rule);
#pragma unroll 1
    for (i64 level = task.below, size = lines.steps; start < end;) {
        if (!task.builds && (start | end) % FAN == 0) {
            level = level < 0 ? 0 : level + size;
            size /= FAN;
            start /= FAN;
            end /= FAN;
            continue;
        }
        const bool from_start = task.builds || start % FAN;
        const i64 at = from_start ? start : end - 1;
        start += from_start;
        end -= !from_start;
        const auto more = level < 0 ? term_at<R>(task, origin + row_of_place(task.bounds, at) * lines.strides[0], at)
                                    : *node(level + at);
        state = R::combine(task.rule, state, more);
    }
    if (task.builds) *node(task.own + output) = state;
    else
        store_range<R>(
            task, origin_of(lines, line, task.outputs.value) + row_of_place(task.bounds, output) * lines.inner.value,
            state);
}

// ---- Quantiles and ranks. One stable sort gives every term of every line its rank. Each level of the matrix then
// holds one bit of those, from the highest, and puts the terms that have it after those that do not.

INLINE u64 key_of_term(const Terms& terms, bool wide, i64 offset) {
    return wide ? key_of<u64>(terms.values, terms.dtype, offset) : key_of<u32>(terms.values, terms.dtype, offset);
}

INLINE void line_keys(const LineKeys& task) {
    i64 line = thread_number();
    const i64 row = row_of_place(task.bounds, peel(line, task.steps));
    if (line >= task.lines.count) return;
    const u64 key =
        key_of_term(task.terms, task.wide, visit(task.lines.walk, line).at[0] + row * task.lines.strides[0]);
    if (task.wide) static_cast<u64*>(task.keys)[thread_number()] = key;
    else static_cast<u32*>(task.keys)[thread_number()] = key;
}

// How many of the terms before this place have a level's bit.
INLINE i64 ones_before(const Wavelet& wavelet, int level, i64 place) {
    const i64 word = level * wavelet.words + u64(place) / WARP;
    return read_index(wavelet.counts, wavelet.dtype, word) - __popc(wavelet.bits[word] >> u64(place) % WARP);
}

INLINE i64 zeros_of(const Wavelet& wavelet, int level) {
    return wavelet.size - read_index(wavelet.counts, wavelet.dtype, (level + 1) * wavelet.words - 1);
}

// Puts the ranks in the order of the level below this one. With none yet, it takes them from the sort.
INLINE void move_ranks(const WaveletLevel& task) {
    const Wavelet& wavelet = task.wavelet;
    const i64 place = thread_number();
    if (place >= wavelet.size) return;
    if (!task.ranks) return write_index(task.moved, wavelet.dtype, task.sorted.order[place], place);
    const i64 rank = read_index(task.ranks, wavelet.dtype, place), ones = ones_before(wavelet, task.level, place);
    write_index(task.moved, wavelet.dtype, rank >> task.level & 1 ? zeros_of(wavelet, task.level) + ones : place - ones,
                rank);
}

INLINE void mark_ranks(const WaveletLevel& task) {
    const Wavelet& wavelet = task.wavelet;
    const i64 place = thread_number(), word = place / WARP;
    if (word >= wavelet.words) return;
    const u32 bits = __ballot_sync(
        WHOLE_WARP, place < wavelet.size && read_index(task.ranks, wavelet.dtype, place) >> task.level & 1);
    if (place % WARP) return;
    wavelet.bits[task.level * wavelet.words + word] = bits;
    task.tallies[word] = __popc(bits);
}

// Follows a range down the levels. `takes_ones(level, zeros)` is told how many of its terms lack the level's bit.
template <class Choose>
INLINE void descend(const Wavelet& wavelet, Range range, Choose takes_ones) {
#pragma unroll 1
    for (int level = wavelet.levels - 1; level >= 0; --level) {
        const Range ones{ones_before(wavelet, level, range.start), ones_before(wavelet, level, range.end)};
        const Range zeros{range.start - ones.start, range.end - ones.end};
        const i64 shift = zeros_of(wavelet, level);
        range = takes_ones(level, zeros.end - zeros.start) ? Range{shift + ones.start, shift + ones.end} : zeros;
    }
}

// The rank, among all terms, of the one that has so many of the range below it.
INLINE i64 select_rank(const Wavelet& wavelet, Range range, i64 below) {
    i64 rank = 0;
    descend(wavelet, range, [&](int level, i64 zeros) {
        const bool is_one = below >= zeros;
        below -= is_one ? zeros : 0;
        rank |= i64(is_one) << level;
        return is_one;
    });
    return rank;
}

// How many keys of the range are less than this one.
INLINE i64 count_below(const RangeRanks& task, Range range, u64 key) {
    const Sorted& sorted = task.sorted;
    if (key_at(sorted, sorted.size - 1) < key) return range.end - range.start;
    const i64 rank = first_that(0, sorted.size, [&](i64 place) { return key_at(sorted, place) >= key; });
    i64 count = 0;
    descend(task.wavelet, range, [&](int level, i64 zeros) {
        count += rank >> level & 1 ? zeros : 0;
        return rank >> level & 1;
    });
    return count;
}

INLINE void rank_ranges(const RangeRanks& task) {
    const Lines& lines = task.lines;
    const Results& results = task.results;
    const Sorted& sorted = task.sorted;
    i64 line, output;
    if (!find_output(lines, task.outputs, line, output)) return;
    const i64 offset =
        origin_of(lines, line, task.outputs.value) + row_of_place(task.bounds, output) * lines.inner.value;
    const auto [start, end] = range_of(task.bounds, output, lines.steps);
    if (start >= end) return store_missing(results, offset);

    const Range range{line * lines.steps + start, line * lines.steps + end};
    const int source = task.terms.dtype;
    const u64 greatest = sorted.wide ? GREATEST<u64> : GREATEST<u32>;
    const i64 numbers = source < FLOAT16 ? end - start : count_below(task, range, greatest);
    if (is_missing(task.quantile, results, numbers, end - start)) return store_missing(results, offset);

    if (task.quantile.wanted != OF_QUANTILE) {
        const i64 last = visit(lines.walk, line).at[0] + row_of_place(task.bounds, end - 1) * lines.strides[0];
        const u64 key = key_of_term(task.terms, sorted.wide, last);
        if (key == greatest && source >= FLOAT16) return store_missing(results, offset);
        const i64 up_to = key == greatest ? numbers : count_below(task, range, key + 1);
        return store_rank(task.quantile, results, offset, count_below(task, range, key), up_to, numbers);
    }
    const Rank<i64> rank(task.quantile, numbers);
    const i64 lower = select_rank(task.wavelet, range, rank.lower);
    const u64 low = key_at(sorted, lower);
    const u64 high = rank.weight > 0 ? key_at(sorted, select_rank(task.wavelet, range, rank.lower + 1)) : low;
    if (sorted.wide) store_quantile<u64>(results, source, offset, low, high, rank.weight);
    else store_quantile<u32>(results, source, offset, low, high, rank.weight);
    if (results.extra) results.extra[offset] = row_of_place(task.bounds, sorted.order[lower] - line * lines.steps);
}

// ---- Finding ranges

INLINE void group_starts(const GroupStarts& task) {
    const Sorted& sorted = task.sorted;
    const i64 place = thread_number();
    if (place >= sorted.size) return;
    const u64 key = key_at(sorted, place);
    write_index(task.order, task.dtype, place, sorted.order[place]);
    write_index(task.firsts, task.dtype, place,
                first_that(0, place, [&](i64 at) { return key_at(sorted, at) == key; }));
    if (sorted.order[place] != place) *task.is_sorted = false;
}

INLINE void trail(const Trail& task) {
    const i64 place = thread_number();
    if (place >= task.count) return;
    const auto time_at = [&](i64 at) { return task.times ? task.times[at * task.time_stride] : at; };
    const i64 first =
        task.firsts ? clipped<i64>(read_index(task.firsts, task.dtype, place * task.first_stride), 0, place) : 0;
    const i64 time = time_at(place), previous = place > first ? time_at(place - 1) : time;
    const bool is_real = task.floating && task.times;
    const double now = is_real ? bits_as<double>(time) : time, earliest = now - bits_as<double>(task.reach);
    if (is_real ? now != now || now < bits_as<double>(previous)
                : time < previous || (task.has_nat && time == i64(TOP_BIT<u64>)))
        atomicMin(task.fault, u64(place));
    const auto counts = [&](i64 at) {
        if (!task.floating) return u64(time) - u64(time_at(at)) <= u64(task.reach);
        const double then = is_real ? bits_as<double>(time_at(at)) : at;
        return then == now || !(task.strict ? then <= earliest : then < earliest);
    };
    write_index(task.starts, task.dtype, place, first_that(first, place, counts));
}
