// The direct kernel's inner loops. Vectors of neighbouring outputs take every tap of their windows while
// their values, and their positions, stay in registers. Nothing branches on the data.
#pragma once
#include "core/caches.hpp"
#include "window/axis.hpp"
#include "window/reducers.hpp"

namespace window {

// A step from tap to tap: in the source, and in positions.
struct Offset {
    i64 source, position;
};

// A vector of outputs that has taps outside its row. `masks` has, for each column, the lanes inside.
template <class T>
struct Edge {
    i64 start;
    const Vec<Bits<T>>* masks;
};

// A stretch of `count` outputs along the contiguous axis. Output x has taps at `start + x * stride + j * column`.
template <class T>
struct Stretch {
    i64 count, start, columns;
    Offset column;
    i64 end;         // how far beyond `start` its vectors load
    Interval plain;  // covered by vectors that need no mask
    const Edge<T>* edges;
    i64 edge_count;
    const Bits<T>* positions;  // of each output's column 0
    const T* divisors;         // each output's count of columns, for a mean
};

// Where lines of outputs go, `pitch` apart. Either array may be null.
template <class T>
struct Results {
    T* values;
    i64* positions;
    i64 pitch;

    Results lines(i64 first, i64 step) const {
        return {values ? values + first * pitch : nullptr, positions ? positions + first * pitch : nullptr,
                step * pitch};
    }

    [[gnu::noinline]] void stream_from(const Results& spool, Interval lines, i64 count) const {
        const i64 together = pitch == count ? lines.size() : 1;
        const auto send = [&](auto* to, const auto* from) {
            for (i64 line = lines.begin; to && line < lines.end; line += together) {
                stream_bytes(reinterpret_cast<char*>(to + line * pitch),
                             reinterpret_cast<const char*>(from + line * count), together * count * sizeof *to);
                // The cache line that the next block will share with the one after it is the only one to be read.
                if (char* next_end = reinterpret_cast<char*>(to + lines.end * pitch + lines.size() * count);
                    !starts_a_line(next_end))
                    prefetch(next_end, 0);
            }
        };
        send(values, spool.values), send(positions, spool.positions);
    }
};

// Lines of outputs that have the same taps on all outer axes.
template <class T>
struct Plane {
    const T* source;            // at the stretch's start
    const T *lowest, *highest;  // the ends of the whole source
    Results<T> results;
    Results<T> spool;   // if there is one, each block of lines goes there first, and then past the cache
    Offset input, tap;  // on the lines' axis: from one input to the next, and from one tap to the next
    const Offset* outer_taps;
    i64 outer_count, outer_seen;  // the first `outer_seen` taps were read for the plane before
    const T* divisors;            // each line's count of rows, for a mean
    T divisor, init;
    bool whole_rows;  // so that a block of lines is one piece of memory
};

// Which output a lane holds. At stride 2, lanes stay within their 16 bytes until the result is stored.
template <class T>
constexpr int output_of_lane(int lane, i64 stride) {
    constexpr int HALF = 8 / sizeof(T);
    return stride == 1 ? lane : lane / (2 * HALF) * HALF + lane % HALF + lane / HALF % 2 * LANES<T> / 2;
}

// A vector whose lanes outside [lowest, highest) are not read.
template <class T>
[[gnu::noinline]] Vec<T> load_within(const T* from, const T* lowest, const T* highest) {
    if (from >= lowest)
        return from + LANES<T> <= highest ? load(from) : load_first(from, std::max<i64>(highest - from, 0));
    Vec<T> some{};
    for (i64 lane = lowest - from; lane < LANES<T> && from + lane < highest; lane++) some[lane] = from[lane];
    return some;
}

template <class T>
ALWAYS_INLINE void prefetch_run(const T* start, i64 count) {
    for (const T* end = start + count; start < end; start += 2 * CACHE_LINE / sizeof(T))
        prefetch(start, 0), prefetch(start, CACHE_LINE / sizeof(T));
}

// What a loop knows at compile time. A count of 0 is left to run time.
struct Form {
    int stride, columns;            // at stride 2, known columns are adjacent
    int lines;                      // folded side by side
    int rows = 0, line_stride = 0;  // known rows are adjacent, and lines share those that they have in common
    bool guarded = false;           // an edge vector may load from the next row, but never from outside the array
};

// Taps go from last to first, so that the first of equal values, -inf included, is the one that stays.
// Every form combines them in the same order, so they all give the same bits.
template <class Op, bool POSITIONS, Form FORM>
class LineFolder {
    using T = typename Op::Lane;
    using V = Vec<T>;
    using Mask = Vec<Bits<T>>;
    static constexpr int L = LANES<T>, N = FORM.lines, LEAST_LEAD = 2048 / sizeof(T);
    static constexpr Bits<T> NOWHERE = std::numeric_limits<Bits<T>>::min() / 2;

    struct Best {
        V value;
        Mask where;
    };

  public:
    // The run has at least N lines.
    static void fold(const Plane<T>& given_plane, const Stretch<T>& given_stretch, const Run& run) {
        const Plane<T> plane = given_plane;  // copies, which no store can be thought to change
        const Stretch<T> stretch = given_stretch;
        const Offset advance{run.advance * plane.input.source, run.advance * plane.input.position};
        const i64 taps = run.taps, period = run.period;
        const Results<T> spool{plane.spool.values, plane.spool.positions, stretch.count};
        const bool spooled = spool.values || spool.positions;
        // A block hops about in its piece of memory, which the CPU cannot foresee. So each vector fetches its share
        // of a later block, in order.
        const i64 vectors = ceil_div(stretch.plain.size(), L) + stretch.edge_count;
        const auto share = [&](i64 elements) {
            return N > 1 && plane.whole_rows ? ceil_div(N * elements, vectors) : 0;
        };
        const i64 source_share = share(std::min(run.advance, taps) * plane.input.source),
                  result_share = spooled ? 0 : share(period * plane.results.pitch);
        const i64 source_lead =
            std::max<i64>(N * advance.source, LEAST_LEAD) + (taps - std::min(run.advance, taps)) * plane.input.source;
        const i64 result_lead = std::max<i64>(N * period * plane.results.pitch, LEAST_LEAD / 2);
        for (i64 done = 0; done < run.outputs; done += N) {
            const i64 first = std::min(done, run.outputs - N), input = run.input + first * run.advance;
            const i64 line = run.output + first * period;
            const Results<T> results = plane.results.lines(line, period);
            const Block block{plane,
                              stretch,
                              advance,
                              {input * plane.input.source, input * plane.input.position},
                              spooled ? spool : results,
                              taps,
                              line,
                              period};
            const T* source_ahead = plane.source + block.origin.source + source_lead;
            i64 result_ahead = result_lead;
            const auto prefetch_share = [&]() INLINE_LAMBDA {
                if constexpr (N > 1) {
                    for (i64 outer = plane.outer_count; outer-- > plane.outer_seen;)
                        prefetch_run(source_ahead + plane.outer_taps[outer].source, source_share);
                    if (results.values) prefetch_run(results.values + result_ahead, result_share);
                    if (POSITIONS) prefetch_run(results.positions + result_ahead, result_share);
                    source_ahead += source_share, result_ahead += result_share;
                }
            };
            for (i64 x = stretch.plain.begin; x < stretch.plain.end; x += L)
                prefetch_share(), block.template fold<false>(std::min(x, stretch.plain.end - L), nullptr);
            for (const Edge<T>* edge = stretch.edges; edge < stretch.edges + stretch.edge_count; edge++)
                prefetch_share(), block.template fold<true>(edge->start, edge->masks);
            if (spooled) results.stream_from(spool, {done - first, N}, stretch.count);
        }
    }

  private:
    struct Block {
        const Plane<T>& plane;
        const Stretch<T>& stretch;
        Offset advance, origin;
        Results<T> results;
        i64 taps, line, period;

        template <bool MASKED>
        ALWAYS_INLINE void fold(i64 x, const Mask* masks) const {
            Best best[N];
            UNROLLED for (int n = 0; n < N; n++) best[n] = {splat(plane.init), splat(NOWHERE)};
            const i64 rows = FORM.rows ? (N - 1) * FORM.line_stride + FORM.rows : taps;
            const T* const last = plane.source + origin.source + (rows - 1) * plane.tap.source + x * FORM.stride;
            for (i64 outer = plane.outer_count; outer--;) {
                const T* from = last + plane.outer_taps[outer].source;
                Mask position = splat(Bits<T>(origin.position + (rows - 1) * plane.tap.position + plane.outer_taps[outer].position));
                const auto to_earlier_row = [&]() INLINE_LAMBDA { from -= plane.tap.source, position -= Bits<T>(plane.tap.position); };
                if constexpr (FORM.rows) {
                    Best later{};
                    UNROLLED for (int r = (N - 1) * FORM.line_stride + FORM.rows - 1; r >= 0; r--, to_earlier_row()) {
                        const Best row = fold_row<MASKED>(from, position, masks);
                        UNROLLED for (int n = 0; n < N; n++) {
                            const int tap = r - n * FORM.line_stride;
                            if (!POSITIONS && tap == 0) best[n].value = combine_both<Op>(best[n].value, later.value, row.value);
                            else if (tap >= (POSITIONS ? 0 : 2) && tap < FORM.rows) merge(best[n], row);
                        }
                        later = row;
                    }
                } else {
                    for (i64 r = rows; r--; to_earlier_row()) {
                        UNROLLED for (int n = 0; n < N; n++)
                            merge(best[n], fold_row<MASKED>(from + n * advance.source, position + Bits<T>(n * advance.position), masks));
                    }
                }
            }
            if (!MASKED || stretch.count >= L) finish(x, best, Whole{});
            else finish(x, best, Partial{stretch.count});
        }

        ALWAYS_INLINE V vector(const T* from) const {
            if constexpr (FORM.guarded) return load_within(from, plane.lowest, plane.highest);
            else return load(from);
        }

        ALWAYS_INLINE V column(const T* row, i64 j) const {
            if constexpr (FORM.stride == 1) return vector(row + j * stretch.column.source);
            if (FORM.columns && j)  // as the odd lanes of a load that the column before it may share
                return shuffle(vector(row + j - 1), vector(row + j - 1 + L), [](int lane) { return 2 * output_of_lane<T>(lane, 2) + 1; });
            row += j * stretch.column.source;
            return shuffle(vector(row), vector(row + L), [](int lane) { return 2 * output_of_lane<T>(lane, 2); });
        }

        template <bool MASKED>
        ALWAYS_INLINE Best fold_row(const T* row, Mask position, const Mask* masks) const {
            const auto term = [&](i64 j) INLINE_LAMBDA {
                if constexpr (!MASKED) return column(row, j);
                else if constexpr (Op::IDEMPOTENT) return select(masks[j], column(row, j), Op::identity());
                else return V(Mask(column(row, j)) & masks[j]);
            };
            const auto place = [&](i64 j) INLINE_LAMBDA { return splat(Bits<T>(j * stretch.column.position)); };
            i64 j = (FORM.columns ? FORM.columns : stretch.columns) - 1;
            Best best{term(j), MASKED ? select(masks[j], place(j), splat(NOWHERE)) : place(j)};
            if constexpr (POSITIONS) {
                const auto take = [&](i64 j) INLINE_LAMBDA { merge(best, {column(row, j), place(j)}, MASKED ? masks[j] : ~Mask{}); };
                if constexpr (FORM.columns == 3) take(1), take(0);
                else while (j--) take(j);
            } else {
                for (; j > 1; j -= 2) best.value = combine_both<Op>(best.value, term(j - 1), term(j - 2));
                if (j) best.value = Op::combine(best.value, term(0));
            }
            return {best.value, best.where + position};
        }

        ALWAYS_INLINE static void merge(Best& best, Best earlier, Mask allowed = ~Mask{}) {
            if constexpr (POSITIONS) {
                const Mask wins = Op::precedes(earlier.value, best.value) & allowed;
                best = {select(wins, earlier.value, best.value), select(wins, earlier.where, best.where)};
            } else {
                best.value = Op::combine(best.value, earlier.value);
            }
        }

        template <class Vector>
        ALWAYS_INLINE static Vector in_order(Vector mixed) {
            if constexpr (FORM.stride == 1) return mixed;
            constexpr int HALF = LANES<double> / 2;
            const auto chunks = Vec<double>(mixed);
            return Vector(shuffle(chunks, chunks, [](int i) { return i % HALF * 2 + i / HALF; }));
        }

        template <class Access>
        ALWAYS_INLINE void finish(i64 x, const Best (&best)[N], Access access) const {
            UNROLLED for (int n = 0; n < N; n++) {
                const i64 result = n * results.pitch + x;
                V value = in_order(best[n].value);
                if constexpr (!Op::IDEMPOTENT)
                    if (stretch.divisors) value /= load(stretch.divisors + x) * (plane.divisor * plane.divisors[line + n * period]);
                if (!POSITIONS || results.values) access.put(results.values + result, value);
                if constexpr (POSITIONS) {
                    const Mask where = larger(in_order(best[n].where) + load(stretch.positions + x), ~Mask{});
                    put_positions(results.positions + result, where, access);
                }
            }
        }
    };
};

}  // namespace window
