// The fused kernel's loop for windows of any rows. It folds N lines side by side, to hide each combine's latency.
#pragma once
#include "window/direct/rows.hpp"

namespace window {

template <class T>
ALWAYS_INLINE void prefetch_run(const T* start, i64 count) {
    constexpr i64 LINE = CACHE_LINE / sizeof(T);
    for (const T* end = start + count; start < end; start += 2 * LINE) {
        prefetch(start, 0);
        prefetch(start, LINE);
    }
}

// The run has at least N lines. With ROWS, it has so many adjacent taps and moves on by STRIDE, and its lines share
// the rows that they have in common.
template <class Op, bool POSITIONS, KnownColumns COLUMNS, int N, int ROWS = 0, int STRIDE = 0,
          class T = typename Op::Lane>
void fold_lines(const Plane<T>& given_plane, const RowTile<T>& given_tile, const Run& run) {
    const Plane<T> plane = given_plane;  // copies, which no store can be thought to change
    const RowTile<T> tile = given_tile;
    const RowFolder<Op, POSITIONS, COLUMNS> folder{plane, tile};
    using Best = decltype(folder.start());
    const Offset advance{run.advance * plane.input.source, run.advance * plane.input.position};
    const i64 taps = run.taps, period = run.period, fresh_rows = std::min(run.advance, taps);
    const bool staged = plane.staging.exist();
    const auto share = [&](i64 elements) {
        return N > 1 && plane.whole_rows ? ceil_div(N * elements, tile.vectors()) : 0;
    };
    const i64 source_share = share(fresh_rows * plane.input.source);
    const i64 result_share = staged ? 0 : share(period * plane.results.pitch);
    const i64 source_lead = lead<T>(N * advance.source) + (taps - fresh_rows) * plane.input.source;
    for (i64 done = 0; done < run.outputs; done += N) {
        const i64 first = std::min(done, run.outputs - N), input = run.input + first * run.advance;
        const i64 line = run.output + first * period;
        const Results<T> results = staged ? plane.staging : plane.results.lines(line, period);
        const i64 rows = ROWS ? (N - 1) * STRIDE + ROWS : taps;
        const Offset last{input * plane.input.source + (rows - 1) * plane.tap.source,
                          input * plane.input.position + (rows - 1) * plane.tap.position};
        i64 source_ahead = input * plane.input.source + source_lead;
        i64 result_ahead = lead<T>(N * period * plane.results.pitch);
        tile.each_vector([&](i64 x, auto masks) INLINE_LAMBDA {
            if constexpr (N > 1) {
                for (i64 outer = plane.outer_count - 1; outer >= plane.outer_seen; outer--)
                    prefetch_run(plane.ahead(source_ahead) + plane.outer_taps[outer].source, source_share);
                if (results.values) prefetch_run(results.values + result_ahead, result_share);
                if (POSITIONS) prefetch_run(results.positions + result_ahead, result_share);
                source_ahead += source_share;
                result_ahead += result_share;
            }
            Best best[N];
            UNROLLED for (int n = 0; n < N; n++)
                best[n] = folder.start();
            for (i64 outer = plane.outer_count - 1; outer >= 0; outer--) {
                const T* row = plane.source + last.source + plane.outer_taps[outer].source + x * COLUMNS.stride;
                auto position = splat(Bits<T>(last.position + plane.outer_taps[outer].position));
                const auto to_earlier_row = [&]() INLINE_LAMBDA {
                    row -= plane.tap.source;
                    position -= Bits<T>(plane.tap.position);
                };
                if constexpr (ROWS) {
                    Best folded[(N - 1) * STRIDE + ROWS];
                    UNROLLED for (int r = (N - 1) * STRIDE + ROWS - 1; r >= 0; r--) {
                        folded[r] = folder.fold_row(row, position, masks);
                        if (r % STRIDE == 0 && r / STRIDE < N)
                            folder.template merge_rows<ROWS>(best[r / STRIDE], folded + r);
                        to_earlier_row();
                    }
                } else {
                    for (i64 r = 0; r < rows; r++) {
                        UNROLLED for (int n = 0; n < N; n++)
                            folder.merge(best[n], folder.fold_row(row + n * advance.source,
                                                                  position + Bits<T>(n * advance.position), masks));
                        to_earlier_row();
                    }
                }
            }
            tile.with_access(masks, [&](auto access) INLINE_LAMBDA {
                UNROLLED for (int n = 0; n < N; n++)
                    folder.finish(best[n], line + n * period, x, results, n * results.pitch + x, access);
            });
        });
        if (staged) plane.results.lines(line, period).stream_from(plane.staging, {done - first, N}, tile.count);
    }
}

}  // namespace window
