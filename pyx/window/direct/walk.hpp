// The fused kernel's loop for windows of a few adjacent rows. A vector of outputs walks down the lines, and keeps
// in registers the folded rows that the next line shares.
#pragma once
#include <array>

#include "window/direct/rows.hpp"

namespace window {

constexpr i64 MOST_WALKED = 64;  // lines of a block, whose states wait on the stack between outer taps

// Every window must have a row that is not padding, and the plane an outer tap.
template <class Op, bool POSITIONS, KnownColumns COLUMNS, int ROWS, int STRIDE>
class Walker {
    using Folder = RowFolder<Op, POSITIONS, COLUMNS>;
    using T = typename Op::Lane;
    using Best = typename Folder::Best;

    // One vector's way down a block of lines, for one outer tap.
    struct Strip {
        i64 x, first, lines, top, inputs;
        Results<T> results;
        i64 source_ahead, source_step, result_ahead, result_step;  // what to prefetch
        Best* carried;                                             // from one outer tap to the next
    };

    struct Carry {};

  public:
    static void fold(const Plane<T>& plane, const RowTile<T>& tile, const Walk& walk) {
        const bool staged = plane.staging.exist();
        const auto share = [&](i64 elements) { return plane.whole_rows ? ceil_div(elements, tile.vectors()) : 0; };
        Best carried[MOST_WALKED];
        Strip strip{.inputs = walk.inputs,
                    .source_step = share(STRIDE * plane.input.source),
                    .result_step = staged ? 0 : share(plane.results.pitch),
                    .carried = carried};
        for (i64 done = 0; done < walk.outputs; done += walk.block) {
            strip.first = walk.output + done;
            strip.lines = std::min(walk.block, walk.outputs - done);
            strip.top = walk.input + done * STRIDE;
            strip.results = staged ? plane.staging : plane.results.lines(strip.first, 1);
            strip.source_ahead =
                (strip.top + ROWS - STRIDE) * plane.input.source + lead<T>(strip.lines * STRIDE * plane.input.source);
            strip.result_ahead = staged ? 0 : lead<T>(strip.lines * plane.results.pitch);
            tile.each_vector([&](i64 x, auto masks) INLINE_LAMBDA {
                strip.x = x;
                for (i64 outer = plane.outer_count - 1; outer > 0; outer--)
                    walk_down(plane, tile, strip, outer, masks, Carry{});
                tile.with_access(masks, [&](auto access) { walk_down(plane, tile, strip, 0, masks, access); });
                strip.source_ahead += strip.lines * strip.source_step;
                strip.result_ahead += strip.lines * strip.result_step;
            });
            if (staged) plane.results.lines(strip.first, 1).stream_from(plane.staging, {0, strip.lines}, tile.count);
        }
    }

  private:
    // A function of its own has the registers to itself. No store can be thought to change the copies.
    template <class Masks, class Access>
    [[gnu::noinline]] static void walk_down(const Plane<T>& given_plane, const RowTile<T>& given_tile,
                                            const Strip& given_strip, i64 outer, Masks given_masks, Access access) {
        const Plane<T> plane = given_plane;
        const RowTile<T> tile = given_tile;
        const Strip strip = given_strip;
        const Folder folder{plane, tile};
        const auto masks = copy_of(given_masks);
        const Offset tap = plane.outer_taps[outer];
        const bool resumes = outer + 1 < plane.outer_count;
        const T* const source = plane.source + tap.source + strip.x * COLUMNS.stride;
        const auto fold_row = [&](i64 row) INLINE_LAMBDA {
            return folder.fold_row(source + row * plane.input.source,
                                   splat(Bits<T>(tap.position + row * plane.input.position)), masks);
        };
        const auto fold_any_row = [&](i64 row) INLINE_LAMBDA {
            if (std::uint64_t(row) < std::uint64_t(strip.inputs)) [[likely]]
                return fold_row(row);
            // Taking a row twice changes no extreme.
            return Op::SELECTS ? fold_row(row < 0 ? 0 : strip.inputs - 1) : Best{};
        };
        const T* source_ahead = plane.ahead(strip.source_ahead) + tap.source;
        const i64 source_step = outer < plane.outer_seen ? 0 : strip.source_step;
        Best rows[ROWS];
        UNROLLED for (int r = STRIDE; r < ROWS; r++)
            rows[r] = fold_any_row(strip.top + r - STRIDE);
        for (i64 line = 0; line < strip.lines; line++, source_ahead += source_step) {
            fetch<STRIDE * COLUMNS.stride>(source_ahead);
            UNROLLED for (int r = 0; r < ROWS; r++)
                rows[r] = r + STRIDE < ROWS ? rows[r + STRIDE] : fold_any_row(strip.top + line * STRIDE + r);
            Best best = POSITIONS ? rows[ROWS - 1] : folder.start();  // with positions, any row beats the start
            if (resumes) [[unlikely]] {
                best = strip.carried[line];
                if (POSITIONS) folder.merge(best, rows[ROWS - 1]);
            }
            folder.template merge_rows<ROWS - POSITIONS>(best, rows);
            if constexpr (std::is_same_v<Access, Carry>) {
                strip.carried[line] = best;
            } else {
                const i64 ahead = strip.result_ahead + line * strip.result_step;
                if (!POSITIONS || strip.results.values) fetch<1>(strip.results.values + ahead);
                if constexpr (POSITIONS) fetch<sizeof(i64) / sizeof(T)>(strip.results.positions + ahead);
                folder.finish(best, strip.first + line, strip.x, strip.results, line * strip.results.pitch + strip.x,
                              access);
            }
        }
    }

    ALWAYS_INLINE static std::nullptr_t copy_of(std::nullptr_t) { return nullptr; }
    ALWAYS_INLINE static auto copy_of(const typename Folder::Mask* masks) {
        std::array<typename Folder::Mask, COLUMNS.count> copy;
        UNROLLED for (int j = 0; j < COLUMNS.count; j++)
            copy[j] = masks[j];
        return copy;
    }

    template <int VECTORS>
    ALWAYS_INLINE static void fetch(const void* start) {
        UNROLLED for (int at = 0; at < VECTORS * VECTOR_BYTES; at += CACHE_LINE)
            prefetch(static_cast<const char*>(start), at);
    }
};

}  // namespace window
