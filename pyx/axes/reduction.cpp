// Cuts a reduction into tiles of results and shares of their terms, by shape alone.
//
// Sheets are added into a tile's running sums, which are narrow and fast. Every few sheets those move into wide
// totals, so that float32 does not drift and int32 does not overflow.
#include "axes/reduction.hpp"

#include <numeric>

#include "axes/sheets.hpp"
#include "core/range.hpp"

namespace {

constexpr i64 TILE = 2048;      // running sums, which stay in the first-level cache
constexpr i64 SHEET = 4096;     // values converted at a time
constexpr i64 TASK = 64 << 10;  // values worth handing to a thread
constexpr i64 ENOUGH_TASKS = 64;
constexpr i64 LINE = 512 * LANES<float>;  // values of one line that are summed in registers

struct Offsets {
    i64 source = 0, result = 0;
};

// Where element `place` of some axes lies.
Offsets locate(const std::vector<Axis>& axes, size_t first_axis, i64 place) {
    Offsets offsets;
    for (size_t a = first_axis; place; place /= axes[a++].size) {
        offsets.source += place % axes[a].size * axes[a].stride;
        offsets.result += place % axes[a].size * axes[a].result_stride;
    }
    return offsets;
}

i64 size_from(const std::vector<Axis>& axes, size_t first_axis) {
    return std::accumulate(axes.begin() + first_axis, axes.end(), i64(1),
                           [](i64 size, const Axis& axis) { return size * axis.size; });
}

// Results along the two innermost kept axes.
struct Tile {
    i64 width, height;
    Offsets corner;

    i64 size() const { return width * height; }
};

// How results and terms are cut up. Nothing here depends on the types of the sums.
struct Schedule : Reduction {
    i64 terms, item_bytes;
    i64 fold = 1;  // narrow lines that lie end to end are read this many at a time, as one
    i64 width, height, tiles_across, tiles_down, tiles;
    i64 run;          // terms of the innermost summed axis in one sheet
    i64 most_sheets;  // in a running sum. Converted terms come to at most 2**15, which int32 holds of 16-bit ones
    i64 share, shares;

    Schedule(const Reduction& reduction, bool converts)
        : Reduction(reduction), terms(size_from(summed, 0)), item_bytes(size_of(source)) {
        const i64 worth_a_task = ceil_div(TASK, std::max<i64>(terms, 1));
        if (along_lines) {
            // Short lines under a summed outer axis are read in longer stretches of memory by a wide tile.
            const bool widens = summed.size() > 1 && summed[0].size <= LINE && terms >= 16 * TASK / kept[0].size;
            const i64 wanted = std::max<i64>(round_up(worth_a_task, 4), widens ? 64 : 0);
            width = std::min(even_piece(kept[0].size, std::min(wanted, TILE), 4), kept[0].size);
            run = converts ? SHEET / 4 : width < 4 ? 4 * LINE : LINE;  // a lone line is read as four
            run = std::clamp<i64>(summed[0].size, 1, run);
            most_sheets = 32;
        } else {
            width = std::min(even_piece(kept[0].size, converts ? SHEET / 8 : TILE, 16), kept[0].size);
            choose_fold(converts ? SHEET / 8 : TILE / 2);
            const i64 lines = converts ? std::min<i64>(SHEET / (width * fold), 64) : 128;
            run = fold * lines, most_sheets = 256 / std::clamp<i64>(summed[0].size / fold, 8, lines);
        }
        height = std::clamp<i64>(std::min(TILE / (width * fold), worth_a_task / width), 1, kept[1].size);
        tiles_across = ceil_div(kept[0].size, width), tiles_down = ceil_div(kept[1].size, height);
        tiles = tiles_across * tiles_down * size_from(kept, 2);
        const i64 least_share = std::max(ceil_div(TASK, width * height), 128 * fold);
        shares = std::clamp<i64>(terms / least_share, 1, ceil_div(ENOUGH_TASKS, tiles));
        share = round_up(ceil_div(terms, shares), run);
        shares = terms ? ceil_div(terms, share) : 1;
    }

    // Unfolding takes time too, so only the first few vectors are filled for a short sum.
    void choose_fold(i64 widest) {
        const i64 length = kept[0].size, lines = summed[0].size;
        if (summed[0].stride != length * kept[0].stride) return;
        for (i64 f = 2; f * length <= widest && f * (f * length <= 32 ? 16 : 128) <= lines; f *= 2) fold = f;
    }

    Tile tile(i64 number) const {
        const i64 column = number % tiles_across * width, row = number / tiles_across % tiles_down * height;
        Offsets corner = locate(kept, 2, number / tiles_across / tiles_down);
        corner.source += offset + column * kept[0].stride + row * kept[1].stride;
        corner.result += result_offset + column * kept[0].result_stride + row * kept[1].result_stride;
        return {std::min(width, kept[0].size - column), std::min(height, kept[1].size - row), corner};
    }
};

// Calls body(i) for each i below `count`, in blocks that the compiler vectorises.
template <class Body>
ALWAYS_INLINE void for_each_vectorised(i64 count, Body body) {
    i64 i = 0;
    for (; i + 16 <= count; i += 16)
#ifndef __clang__
#pragma GCC ivdep
#endif
        for (int j = 0; j < 16; j++) body(i + j);
    for (; i < count; i++) body(i);
}

template <class Sum, class Total>
class ReductionKernel final : public Kernel, Schedule {
  public:
    explicit ReductionKernel(const Reduction& reduction)
        : Schedule(reduction, !is_readable(reduction)), readable_(is_readable(reduction)) {}

    bool run(char* const* arrays, const Team& team) const override {
        const i64 tile_size = width * height, capacity = round_up(tile_size * fold, 16);
        const i64 scratch_bytes = Arena::bytes(capacity, sizeof(Total)) + Arena::bytes(capacity, sizeof(Sum)) +
                                  !readable_ * SHEET * sizeof(Sum);
        const double bytes = 0.5 * size_from(kept, 0) * (terms + 2.0) * sizeof(Sum);
        const Buffer<Total> shared(team, shares > 1 ? tiles * shares * tile_size : 0);
        const i64 batch = ceil_div(tiles, 4 * ENOUGH_TASKS);
        team.run(ceil_div(tiles, batch) * shares, bytes, scratch_bytes, [&](i64 task, char* scratch) {
            Arena arena(scratch);
            Total* const totals = arena.take<Total>(capacity);
            Sum* const sums = arena.take<Sum>(capacity);
            const Range own = Range{0, tiles}.from(task / shares * batch, batch);
            for (i64 number = own.first; number < own.end(); number++) {
                const Tile tile = this->tile(number);
                const Range own_terms = Range{0, terms}.from(task % shares * share, share);
                const bool in_totals = add_terms(arrays[0], tile, own_terms, sums, totals, arena.rest<Sum>());
                if (shares > 1) std::copy_n(totals, tile.size(), shared + task * tile_size);
                else if (in_totals) finish(tile, totals, arrays[1]);
                else if constexpr (SUMS_CAN_FINISH) finish(tile, sums, arrays[1]);
            }
        });
        for (i64 number = 0; shares > 1 && number < tiles; number++) {
            const Tile tile = this->tile(number);
            Total* const totals = shared + number * shares * tile_size;
            for (i64 s = 1; s < shares; s++) add_into(totals, totals + s * tile_size, tile.size());
            finish(tile, totals, arrays[1]);
        }
        return true;
    }

  private:
    static constexpr bool SUMS_CAN_FINISH = !std::is_same_v<Sum, std::int32_t>;

    static bool is_readable(const Reduction& r) {
        const bool same_bits = stores<Sum>(r.source) || (std::is_same_v<Sum, i64> && r.source == DType::u64);
        return same_bits && (r.along_lines ? r.summed : r.kept)[0].stride == 1;
    }

    template <class Value>
    [[gnu::noinline]] static void add_into(Total* __restrict totals, const Value* __restrict values, i64 count) {
        for_each_vectorised(count, [&](i64 i) INLINE_LAMBDA { totals[i] += Total(values[i]); });
    }

    // Returns whether the answer is in `totals`. A short sum is left in `sums`.
    bool add_terms(const char* x, const Tile& tile, Range own, Sum* sums, Total* totals, Sum* converted) const {
        const i64 count = tile.size() * fold;
        i64 sheets = 0;
        bool in_totals = false;
        const auto move_to_totals = [&] {
            if (!std::exchange(in_totals, true)) std::fill_n(totals, count, Total{});
            add_into(totals, sums, count);
        };
        std::fill_n(sums, count, Sum{});
        for (i64 term = own.first; term < own.end();) {
            const Axis& inner = summed[0];
            const Range line{term % inner.size, std::min(own.end() - term, inner.size - term % inner.size)};
            const char* start = x + (tile.corner.source + locate(summed, 1, term / inner.size).source) * item_bytes;
            for (i64 place = line.first; place < line.end(); place += Schedule::run, sheets++) {
                if (sheets == most_sheets) move_to_totals(), std::fill_n(sums, count, Sum{}), sheets = 0;
                for (i64 row = 0; row < tile.height; row++)
                    add_run(start + (row * kept[1].stride + place * inner.stride) * item_bytes, tile.width,
                            line.from(place, Schedule::run).count, sums + row * tile.width * fold, converted);
            }
            term += line.count;
        }
        if (!in_totals && SUMS_CAN_FINISH && fold == 1 && shares == 1) return false;
        move_to_totals();
        if (fold > 1) unfold(tile, totals);
        return true;
    }

    ALWAYS_INLINE void add_run(const char* from, i64 results, i64 count, Sum* sums, Sum* converted) const {
        const i64 term_stride = summed[0].stride, result_stride = kept[0].stride;
        if (along_lines) {
            const i64 most = readable_ ? results : SHEET / count;
            for (i64 i = 0; i < results; i += most)
                add_along_lines(read(from + i * result_stride * item_bytes, std::min(most, results - i), count,
                                     result_stride, term_stride, converted),
                                sums + i);
        } else if (fold == 1) {
            add_across_lines(read(from, count, results, term_stride, result_stride, converted), sums);
        } else {
            const i64 rest = count % fold;
            add_across_lines(read(from, count / fold, results * fold, term_stride * fold, result_stride, converted),
                             sums);
            if (rest)
                add_across_lines(read(from + (count - rest) * term_stride * item_bytes, 1, results * rest, 0,
                                      result_stride, converted),
                                 sums);
        }
    }

    ALWAYS_INLINE Sheet<Sum> read(const char* from, i64 lines, i64 length, i64 stride, i64 step, Sum* converted) const {
        if (readable_) return {reinterpret_cast<const Sum*>(from), lines, length, stride};
        if (stride == length * step) read_as(source, from, step, converted, lines * length);
        else
            for (i64 i = 0; i < lines; i++)
                read_as(source, from + i * stride * item_bytes, step, converted + i * length, length);
        return {converted, lines, length, length};
    }

    // Leaves one total for each result, at the start. `fold` is a power of two.
    void unfold(const Tile& tile, Total* totals) const {
        for (i64 row = 0; row < tile.height; row++) {
            Total* const folded = totals + row * tile.width * fold;
            for (i64 half = tile.width * fold / 2; half >= tile.width; half /= 2) add_into(folded, folded + half, half);
            if (row) std::copy_n(folded, tile.width, totals + row * tile.width);
        }
    }

    template <class Value>
    [[gnu::noinline]] void finish(const Tile& tile, Value* values, char* result) const {
        if constexpr (std::is_floating_point_v<Value>)
            if (const Value count = Value(terms); mean)
                for_each_vectorised(tile.size(), [&](i64 i) INLINE_LAMBDA { values[i] /= count; });
        const i64 step = kept[0].result_stride, stride = kept[1].result_stride, bytes = size_of(dtype);
        char* const corner = result + tile.corner.result * bytes;
        if (stride == tile.width * step) return write_as(dtype, values, corner, step, tile.size());
        for (i64 row = 0; row < tile.height; row++)
            write_as(dtype, values + row * tile.width, corner + row * stride * bytes, step, tile.width);
    }

    const bool readable_;
};

}  // namespace

Kernel* plan_reduction(const Reduction& reduction) {
    const bool narrow_integers = !is_float(reduction.source) && size_of(reduction.source) <= 2;
    if (!is_float(reduction.dtype)) {
        if (narrow_integers) return new ReductionKernel<std::int32_t, i64>(reduction);
        return new ReductionKernel<i64, i64>(reduction);
    }
    if (narrow_integers) return new ReductionKernel<std::int32_t, double>(reduction);
    if (is_float(reduction.source) && std::max(reduction.source, reduction.dtype) < DType::f64)
        return new ReductionKernel<float, double>(reduction);
    return new ReductionKernel<double, double>(reduction);
}
