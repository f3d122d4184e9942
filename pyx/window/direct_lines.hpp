// The direct kernel's inner loops. A vector of neighbouring outputs takes every tap of its windows while
// its values, and their positions, stay in registers. Nothing branches on the data.
#pragma once
#include "window/axis.hpp"
#include "window/reducers.hpp"

namespace window {

// A way to step through taps: in the source, and in positions.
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
    Range plain;  // covered by vectors that need no mask
    const Edge<T>* edges;
    i64 edge_count;
    i64 end;                   // one past the last element that any vector loads
    const Bits<T>* positions;  // of each output's column 0
    const T* divisors;         // each output's count of columns, for a mean
};

// Lines of outputs that share a stretch and their taps on all outer axes.
template <class T>
struct Lines {
    const T* source;
    const T *lowest, *highest;  // the ends of the whole source
    T* values;
    i64* positions;
    i64 count, result_stride;
    const Span* spans;  // of each line
    const T* divisors;  // likewise
    Offset input, tap;  // from one input of the lines' axis to the next, and from one tap to the next
    const Offset* planes;
    i64 plane_count;
    T start, divisor;
};

template <class T>
struct Line {
    const T* source;  // its first tap on the lines' axis
    i64 position, taps, result;
    T divisor;
};

// A vector whose lanes outside [lowest, highest) are not read.
template <class T>
[[gnu::noinline]] Vec<T> load_within(const T* from, const T* lowest, const T* highest) {
    if (from >= lowest) return from + LANES<T> <= highest ? load(from) : load_first(from, std::max<i64>(highest - from, 0));
    Vec<T> some{};
    for (i64 lane = lowest - from; lane < LANES<T> && from + lane < highest; lane++) some[lane] = from[lane];
    return some;
}

// Which output a lane holds. At stride 2, lanes stay within their 16 bytes until the result is stored.
template <class T>
constexpr int output_of_lane(int lane, i64 stride) {
    constexpr int HALF = 8 / sizeof(T);
    return stride == 1 ? lane : lane / (2 * HALF) * HALF + lane % HALF + lane / HALF % 2 * LANES<T> / 2;
}

template <class Op, bool POSITIONS, int STRIDE, int COLUMNS>
struct LineFolder {
    using T = typename Op::Lane;
    using V = Vec<T>;
    using Mask = Vec<Bits<T>>;
    static constexpr int L = LANES<T>, UNROLL = POSITIONS && REGISTERS < 32 ? 2 : 4;
    enum class Loads { plain, masked, guarded };

    static void run(const Lines<T>& given, const Stretch<T>& given_stretch) {
        const Lines<T> lines = given;  // copies, which no store can be thought to change
        const Stretch<T> stretch = given_stretch;
        const i64 last_plane = lines.plane_count ? lines.planes[lines.plane_count - 1].source : 0;
        for (i64 i = 0; i < lines.count; i++) {
            const Span span = lines.spans[i];
            const Line<T> line{lines.source + span.first * lines.input.source + stretch.start, span.first * lines.input.position,
                            span.count, i * lines.result_stride, stretch.divisors ? T(lines.divisor * lines.divisors[i]) : T()};
            // An edge vector may load from the next row, but never from outside the array.
            const bool inside = line.source >= lines.lowest &&
                                line.source + last_plane + (span.count - 1) * lines.tap.source + stretch.end <= lines.highest;
            i64 x = stretch.plain.begin;
            for (; x + UNROLL * L <= stretch.plain.end; x += UNROLL * L) fold<UNROLL, Loads::plain>(lines, stretch, line, x, nullptr);
            for (; x < stretch.plain.end; x += L) fold<1, Loads::plain>(lines, stretch, line, std::min(x, stretch.plain.end - L), nullptr);
            for (const Edge<T>* edge = stretch.edges; edge < stretch.edges + stretch.edge_count; edge++) {
                if (inside) fold<1, Loads::masked>(lines, stretch, line, edge->start, edge->masks);
                else LineFolder<Op, POSITIONS, STRIDE, 0>::guarded(given, given_stretch, line, *edge);
            }
        }
    }

    [[gnu::noinline]] static void guarded(const Lines<T>& lines, const Stretch<T>& stretch, Line<T> line, Edge<T> edge) {
        fold<1, Loads::guarded>(lines, stretch, line, edge.start, edge.masks);
    }

    template <Loads LOADS>
    ALWAYS_INLINE static V taps_at(const Lines<T>& lines, const T* from) {
        const auto vector = [&](const T* at) INLINE_LAMBDA {
            if constexpr (LOADS == Loads::guarded) return load_within(at, lines.lowest, lines.highest);
            else return load(at);
        };
        if constexpr (STRIDE == 1) return vector(from);
        else return shuffle(vector(from), vector(from + L), [](int lane) { return 2 * output_of_lane<T>(lane, 2); });
    }

    template <class Vector>
    ALWAYS_INLINE static Vector in_order(Vector mixed) {
        if constexpr (STRIDE == 1) return mixed;
        constexpr int HALF = LANES<double> / 2;
        const auto chunks = Vec<double>(mixed);
        return Vector(shuffle(chunks, chunks, [](int i) { return i % HALF * 2 + i / HALF; }));
    }

    // From the last tap to the first, so that the first of equal values, -inf included, is the one that stays.
    template <int N, Loads LOADS>
    ALWAYS_INLINE static void fold(const Lines<T>& lines, const Stretch<T>& stretch, const Line<T>& line, i64 x, const Mask* masks) {
        V best[N];
        Mask where[N];
        UNROLLED for (int v = 0; v < N; v++) best[v] = splat(lines.start), where[v] = splat(NOWHERE);
        const i64 columns = COLUMNS ? COLUMNS : stretch.columns;
        const Mask column_step = splat(Bits<T>(stretch.column.position)), row_step = splat(Bits<T>(lines.tap.position));
        const i64 last_position = line.position + (line.taps - 1) * lines.tap.position + (columns - 1) * stretch.column.position;
        const T* const last_row = line.source + (line.taps - 1) * lines.tap.source + x * STRIDE;
        for (i64 plane = lines.plane_count; plane--;) {
            const T* row = last_row + lines.planes[plane].source;
            Mask row_position = splat(Bits<T>(last_position + lines.planes[plane].position));
            for (i64 left = line.taps; left--; row -= lines.tap.source, row_position -= row_step) {
                Mask position = row_position;
                const auto take = [&](i64 j) INLINE_LAMBDA {
                    UNROLLED for (int v = 0; v < N; v++) {
                        const V term = taps_at<LOADS>(lines, row + j * stretch.column.source + v * L * STRIDE);
                        if constexpr (POSITIONS) {
                            Mask wins = Op::precedes(term, best[v]);
                            if constexpr (LOADS != Loads::plain) wins &= masks[j];
                            best[v] = select(wins, term, best[v]), where[v] = select(wins, position, where[v]);
                        } else if constexpr (LOADS == Loads::plain) {
                            best[v] = Op::combine(best[v], term);
                        } else {
                            best[v] = Op::combine(best[v], Op::IDEMPOTENT ? select(masks[j], term, Op::identity()) : V(Mask(term) & masks[j]));
                        }
                    }
                    position -= column_step;
                };
                if constexpr (COLUMNS) {
                    UNROLLED for (int j = COLUMNS - 1; j >= 0; j--) take(j);
                } else {
                    for (i64 j = columns; j--;) take(j);
                }
            }
        }
        UNROLLED for (int v = 0; v < N; v++) {
            if (LOADS == Loads::plain || stretch.count >= L) finish(lines, stretch, line, x + v * L, best[v], where[v], Whole{});
            else finish(lines, stretch, line, x, best[v], where[v], Partial{stretch.count});
        }
    }

    static constexpr Bits<T> NOWHERE = POSITIONS ? std::numeric_limits<Bits<T>>::min() / 2 : 0;

    template <class Access>
    ALWAYS_INLINE static void finish(const Lines<T>& lines, const Stretch<T>& stretch, const Line<T>& line, i64 x, V best, Mask where,
                                     Access access) {
        best = in_order(best);
        if constexpr (!Op::IDEMPOTENT)
            if (stretch.divisors) best /= load(stretch.divisors + x) * line.divisor;
        if (!POSITIONS || lines.values) access.put(lines.values + line.result + x, best);
        if constexpr (POSITIONS)
            put_positions(lines.positions + line.result + x, larger(in_order(where) + load(stretch.positions + x), splat(Bits<T>(-1))), access);
    }
};

}  // namespace window
