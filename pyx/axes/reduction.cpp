// Reduces tiles of results, and shares of their terms.
//
// Panels are taken into a tile's running results, which are narrow and fast. Every few panels those move into wide
// totals, so that float32 does not drift and int32 does not overflow.
#include "axes/reduction.hpp"

#include "axes/panels.hpp"
#include "core/range.hpp"

namespace {

constexpr i64 CONVERTED = 4096;  // values at a time

// Results along the two innermost kept axes.
struct Tile {
    i64 width, height;
    Offsets corner;

    i64 size() const { return width * height; }
};

// R is the reducer's monoid in the running type. Terms of a half type are widened as they are loaded.
template <class R, class Total, class Term = typename R::Lane>
class ReductionKernel final : public Kernel, Reduction {
    using Running = typename R::Lane;

  public:
    explicit ReductionKernel(const Reduction& reduction)
        : Reduction(reduction),
          terms_(size_from(reduced, 0)),
          item_(size_of(source)),
          tiles_across_(ceil_div(kept[0].size, width)),
          tiles_down_(ceil_div(kept[1].size, height)),
          tiles_(tiles_across_ * tiles_down_ * size_from(kept, 2)),
          shares_(std::max<i64>(ceil_div(terms_, share), 1)) {}

    bool run(char* const* arrays, const Team& team) const override {
        const i64 tile_size = width * height, capacity = tile_size * fold, batch = shares_ > 1 ? 1 : tiles_per_task;
        const i64 scratch_bytes = Arena::bytes(capacity, sizeof(Total)) + Arena::bytes(capacity, sizeof(Running)) +
                                  converts * CONVERTED * sizeof(Running);
        const Buffer<Total> shared(team, shares_ > 1 ? tiles_ * shares_ * tile_size : 0);
        team.run(ceil_div(tiles_, batch) * shares_, scratch_bytes, [&](i64 task, char* scratch) {
            Arena arena(scratch);
            Total* const totals = arena.take<Total>(capacity);
            Running* const running = arena.take<Running>(capacity);
            const Range own = Range{0, tiles_}.from(task / shares_ * batch, batch);
            for (i64 number = own.first; number < own.end(); number++) {
                const Tile tile = this->tile(number);
                const Range terms = Range{0, terms_}.from(task % shares_ * share, share);
                const bool in_totals = take_terms(arrays[0], tile, terms, running, totals, arena.rest<Running>());
                if (shares_ > 1) std::copy_n(totals, tile.size(), shared + task * tile_size);
                else if (in_totals) finish(tile, totals, arrays[1]);
                else if constexpr (RUNNING_CAN_FINISH) finish(tile, running, arrays[1]);
            }
        });
        for (i64 number = 0; shares_ > 1 && number < tiles_; number++) {
            const Tile tile = this->tile(number);
            Total* const totals = shared + number * shares_ * tile_size;
            for (i64 s = 1; s < shares_; s++) merge(totals, totals + s * tile_size, tile.size());
            finish(tile, totals, arrays[1]);
        }
        return true;
    }

  private:
    static constexpr bool RUNNING_CAN_FINISH = !std::is_same_v<Running, std::int32_t>;

    Tile tile(i64 number) const {
        const i64 column = number % tiles_across_ * width, row = number / tiles_across_ % tiles_down_ * height;
        Offsets corner = locate(kept, 2, number / tiles_across_ / tiles_down_);
        corner.source += offset + column * kept[0].stride + row * kept[1].stride;
        corner.result += result_offset + column * kept[0].result_stride + row * kept[1].result_stride;
        return {std::min(width, kept[0].size - column), std::min(height, kept[1].size - row), corner};
    }

    template <class Value>
    [[gnu::noinline]] static void merge(Total* totals, const Value* values, i64 count) {
        each_vector<Total>(count, [&](i64 i, auto access) INLINE_LAMBDA {
            access.put(totals + i, R::combine(access.get(totals + i), load_as<Total>(access, values + i)));
        });
    }

    // Returns whether the answer is in `totals`. That of a few terms is left in `running`.
    bool take_terms(const char* x, const Tile& tile, Range own, Running* running, Total* totals,
                    Running* converted) const {
        const Running identity = R::template identity<Running>();
        const i64 count = tile.size() * fold;
        i64 panels = 0;
        bool in_totals = false;
        const auto move_to_totals = [&] {
            if (!std::exchange(in_totals, true)) fill(totals, count, Total(identity));
            merge(totals, running, count);
        };
        fill(running, count, identity);
        for (i64 term = own.first; term < own.end();) {
            const Axis& inner = reduced[0];
            const Range line{term % inner.size, std::min(own.end() - term, inner.size - term % inner.size)};
            const char* start = x + (tile.corner.source + locate(reduced, 1, term / inner.size).source) * item_;
            for (i64 place = line.first; place < line.end(); place += Schedule::run, panels++) {
                if (panels == most_panels) move_to_totals(), fill(running, count, identity), panels = 0;
                // Rows of a tile that lie end to end are taken as one.
                const bool joins = along_lines && kept[1].stride == tile.width * kept[0].stride;
                for (i64 row = 0; row < (joins ? 1 : tile.height); row++)
                    take_run(start + (row * kept[1].stride + place * inner.stride) * item_,
                             joins ? tile.size() : tile.width, line.from(place, Schedule::run).count,
                             running + row * tile.width * fold, converted);
            }
            term += line.count;
        }
        if (!in_totals && RUNNING_CAN_FINISH && fold == 1 && shares_ == 1) return false;
        move_to_totals();
        if (fold > 1) unfold(tile, totals);
        return true;
    }

    ALWAYS_INLINE void take_run(const char* from, i64 results, i64 count, Running* running, Running* converted) const {
        const i64 term_stride = reduced[0].stride, result_stride = kept[0].stride;
        if (along_lines) {
            const i64 most = converts ? CONVERTED / count : results;
            for (i64 i = 0; i < results; i += most)
                reduce_along_lines<R>(read(from + i * result_stride * item_, std::min(most, results - i), count,
                                           result_stride, term_stride, converted),
                                      running + i);
        } else if (fold == 1) {
            reduce_across_lines<R>(read(from, count, results, term_stride, result_stride, converted), running);
        } else {
            const i64 rest = count % fold;
            reduce_across_lines<R>(
                read(from, count / fold, results * fold, term_stride * fold, result_stride, converted), running);
            if (rest)
                reduce_across_lines<R>(
                    read(from + (count - rest) * term_stride * item_, 1, results * rest, 0, result_stride, converted),
                    running);
        }
    }

    ALWAYS_INLINE Panel<Term> read(const char* from, i64 lines, i64 length, i64 stride, i64 step,
                                   Running* converted) const {
        if (IS_HALF<Term> || !converts) return {reinterpret_cast<const Term*>(from), lines, length, stride};
        if (stride == length * step) read_as(source, from, step, converted, lines * length);
        else
            for (i64 i = 0; i < lines; i++)
                read_as(source, from + i * stride * item_, step, converted + i * length, length);
        return {reinterpret_cast<const Term*>(converted), lines, length, length};
    }

    // Leaves one total for each result, at the start. `fold` is a power of two.
    void unfold(const Tile& tile, Total* totals) const {
        for (i64 row = 0; row < tile.height; row++) {
            Total* const folded = totals + row * tile.width * fold;
            for (i64 half = tile.width * fold / 2; half >= tile.width; half /= 2) merge(folded, folded + half, half);
            if (row) std::copy_n(folded, tile.width, totals + row * tile.width);
        }
    }

    template <class Value>
    [[gnu::noinline]] void finish(const Tile& tile, Value* values, char* result) const {
        with_reducer<Value>(reducer, [&]<class Named>(Named) {
            if constexpr (Named::FINISHES && Named::PARTS == 1 && std::is_floating_point_v<Value>)
                each_vector<Value>(tile.size(), [=, count = splat(Value(divisor))](i64 i, auto access) INLINE_LAMBDA {
                    access.put(values + i, Named::finish(access.get(values + i), count));
                });
            return true;
        });
        const i64 step = kept[0].result_stride, stride = kept[1].result_stride, bytes = size_of(dtype);
        char* const corner = result + tile.corner.result * bytes;
        if (stride == tile.width * step) return write_as(dtype, values, corner, step, tile.size());
        if (stride == 1 && tile.height > tile.width && tile.height >= 16) {  // the result runs down the tile
            Value column[CONVERTED / 2];
            for (i64 i = 0; i < tile.width; i++) {
                for (i64 row = 0; row < tile.height; row++) column[row] = values[row * tile.width + i];
                write_as(dtype, column, corner + i * step * bytes, 1, tile.height);
            }
            return;
        }
        for (i64 row = 0; row < tile.height; row++)
            write_as(dtype, values + row * tile.width, corner + row * stride * bytes, step, tile.width);
    }

    const i64 terms_, item_, tiles_across_, tiles_down_, tiles_, shares_;
};

template <class Running, class Total>
Kernel* make_for(const Reduction& reduction) {
    return with_reducer<Running>(reduction.reducer, [&]<class R>(R) -> Kernel* {
        using Monoid = typename R::Monoid;
        constexpr bool ADDS = std::is_same_v<Monoid, Sum<Running>> && !R::LIFTS;
        using Wide = std::conditional_t<ADDS, Total, Running>;
        if constexpr (std::is_same_v<Running, float> && (ADDS || std::is_same_v<R, Extreme<float, true>>)) {
            if (!reduction.converts && reduction.source == DType::f16)
                return new ReductionKernel<Monoid, Wide, Float16>(reduction);
            if (!reduction.converts && reduction.source == DType::bf16)
                return new ReductionKernel<Monoid, Wide, BFloat16>(reduction);
        }
        if constexpr (ADDS || (R::IS_EXTREME && std::is_floating_point_v<Running>))
            return new ReductionKernel<Monoid, Wide>(reduction);
        else return nullptr;
    });
}

}  // namespace

Kernel* make_reduction(const Reduction& reduction) {
    switch (reduction.running) {
        case DType::i32:
            return is_float(reduction.dtype) ? make_for<std::int32_t, double>(reduction)
                                             : make_for<std::int32_t, i64>(reduction);
        case DType::i64: return make_for<i64, i64>(reduction);
        case DType::f32: return make_for<float, double>(reduction);
        case DType::f64: return make_for<double, double>(reduction);
        default: throw std::invalid_argument("axis reductions do no arithmetic in that dtype");
    }
}
