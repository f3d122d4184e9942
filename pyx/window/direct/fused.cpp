// The fused kernel, for small windows: one pass from the source to the results, with no intermediate.
#include "window/direct/forms.hpp"
#include "window/direct/tile.hpp"
#include "window/permuted/permuted.hpp"

namespace window {
namespace {

// Stands in for an Arena, to find how much scratch it needs.
struct Tally {
    i64 bytes = 0;

    template <class T>
    T* take(i64 count) {
        bytes += Arena::bytes(count, sizeof(T));
        return nullptr;
    }
};

template <class T>
class Fused : public Linewise {
  public:
    [[gnu::cold]] Fused(const Problem& problem, Walking walking, Folders<T> folders)
        : Linewise(problem, walking), folders_(folders) {
        line_step_ = lines_.axis.step();
        whole_rows_ = row_tiles_ == 1 && lines_.source_stride == columns_.axis.size * channels_;
        if (problem.dims.size() > 2) {
            const Dim& outer = problem.dims.end()[-3];
            if (!outer.axis.is_bins() && outer.axis.base_dilation == 1 && outer.axis.outputs > 1)
                skip_ = outer.axis.stride * outer.source_stride - lines_.axis.size * lines_.source_stride;
        }
        start_ = problem.read<T>(problem.init.empty() ? problem.empty : problem.init);
        if (is_mean()) start_ = 0;
        if (folders.walk) block_lines_ = std::min(walking.block_lines, MOST_WALKED);
        Tally tally;
        Tables(*this, tally);
        scratch_bytes = tally.bytes;
    }

    void run_part(const Arrays& arrays, i64 part, i64 parts, char* scratch) const override {
        Arena arena(scratch);
        const Tables tables(*this, arena);
        each_band(part, parts, LANES<T>, [&](auto... where) { run_band(arrays, tables, where...); });
        if (streams_) end_streams();
    }

  private:
    struct Tables {
        RowTileTables<T> tile;
        T* line_divisors;
        Run* runs;
        Offset* outer_taps;
        Results<T> staging{};

        Tables(const Fused& kernel, auto& arena) : tile(kernel.most_vectors(), kernel.columns_.axis.window, arena) {
            const i64 staged = kernel.block_lines_ * kernel.most_vectors() * LANES<T>;
            const i64 lines = std::min(kernel.lines_.axis.outputs, MOST_LINES);
            line_divisors = arena.template take<T>(lines);
            runs = arena.template take<Run>(lines);
            outer_taps = arena.template take<Offset>(kernel.most_outer_taps_);
            if (!kernel.streams_) return;
            if (kernel.problem.has_values) staging.values = arena.template take<T>(staged);
            if (kernel.problem.has_positions) staging.positions = arena.template take<i64>(staged);
        }
    };

    static constexpr i64 OVERLAPPING_VECTORS = 2;  // one at either end of a tile
    i64 most_vectors() const { return ceil_div(row_outputs(), row_tiles_ * LANES<T>) + OVERLAPPING_VECTORS; }
    bool is_mean() const { return problem.reducer == Reducer::mean; }

    void run_band(const Arrays& arrays, const Tables& tables, Interval outputs, Interval band, Interval planes) const {
        const RowTile<T> tile = RowTileMaker<T>{problem, channels_, tables.tile, outputs}.make(folders_.overshoot);
        Run* runs_end = tables.runs;
        lines_.axis.each_run(band, [&](const Run& run) { *runs_end++ = run; });
        for (i64 i = 0; i < band.size() && is_mean(); i++)
            tables.line_divisors[i] = T(lines_.counted.span(band.begin + i).count);

        const T* source = reinterpret_cast<const T*>(arrays.source);
        Plane<T> plane{.lowest = source - arrays.slack,
                       .highest = source + source_size_ + arrays.slack,
                       .results = {.pitch = lines_.result_stride},
                       .staging = {tables.staging.values, tables.staging.positions, tile.count},
                       .input = {lines_.source_stride, lines_.position_stride},
                       .tap = {lines_.source_stride * line_step_, lines_.position_stride * line_step_},
                       .outer_taps = tables.outer_taps,
                       .divisors = tables.line_divisors,
                       .init = start_,
                       .whole_rows = whole_rows_,
                       .extent = lines_.axis.size * lines_.source_stride,
                       .skip = skip_};
        each_plane(planes, tables.outer_taps, [&](const OuterTaps& outer) {
            plane.source = source + outer.source + tile.start;
            plane.outer_count = outer.count;
            plane.outer_seen = outer.seen;
            plane.divisor = T(outer.divisor);
            const i64 result = outer.result + band.begin * lines_.result_stride + outputs.begin;
            if (arrays.values) plane.results.values = reinterpret_cast<T*>(arrays.values) + result;
            if (arrays.positions) plane.results.positions = arrays.positions + result;
            if (folders_.walk && plane.outer_count) walk_band(plane, tile, band);
            else
                for (const Run* run = tables.runs; run < runs_end; run++) fold_run(plane, tile, *run);
        });
    }

    // Whether the edge vectors of a run's first line would load from outside the array.
    static bool needs_guard(const Plane<T>& plane, const RowTile<T>& tile, const Run& run) {
        if (!tile.edge_count || !plane.outer_count) return false;
        const T* first = plane.source + run.input * plane.input.source;
        const i64 reach = plane.outer_taps[plane.outer_count - 1].source + (run.taps - 1) * plane.tap.source + tile.end;
        return first < plane.lowest || first + reach > plane.highest;
    }

    // Folds those of so many lines that need a guard, which lie at either end. Returns the others.
    Interval fold_guarded(const Plane<T>& plane, const RowTile<T>& tile, i64 lines, auto line) const {
        Interval rest{0, lines};
        for (; rest.size() && needs_guard(plane, tile, line(rest.end - 1)); rest.end--)
            folders_.guarded(plane, tile, line(rest.end - 1));
        for (; rest.size() && needs_guard(plane, tile, line(rest.begin)); rest.begin++)
            folders_.guarded(plane, tile, line(rest.begin));
        return rest;
    }

    void fold_run(const Plane<T>& plane, const RowTile<T>& tile, const Run& run) const {
        const auto part = [&](i64 first, i64 count = 1) {
            return Run{run.output + first * run.period, run.period,  count,
                       run.input + first * run.advance, run.advance, run.taps};
        };
        const Interval rest = fold_guarded(plane, tile, run.outputs, part);
        const bool as_built =
            !folders_.block_taps || (run.taps == folders_.block_taps && run.advance == lines_.axis.stride);
        const auto fold = rest.size() >= BLOCK && as_built ? folders_.block : folders_.single;
        fold(plane, tile, part(rest.begin, rest.size()));
    }

    void walk_band(const Plane<T>& plane, const RowTile<T>& tile, Interval band) const {
        const Axis& axis = lines_.axis;
        const Interval rest = fold_guarded(plane, tile, band.size(), [&](i64 line) {
            const Span span = axis.span(band.begin + line);
            return Run{line, 1, 1, span.first, 0, span.count};
        });
        const i64 top = (band.begin + rest.begin) * axis.stride - axis.low;
        folders_.walk(plane, tile, {rest.begin, rest.size(), top, axis.size, even_piece(rest.size(), block_lines_, 1)});
    }

    const Folders<T> folders_;
    i64 block_lines_ = BLOCK, skip_ = 0, line_step_;
    bool whole_rows_;
    T start_;
};

template <class T>
Splittable* make_for(const Problem& problem, Walking walking) {
    return with_reducer<T>(problem.reducer, [&]<class R>(R) -> Splittable* {
        using Monoid = typename R::Monoid;
        constexpr bool IS_MAX = std::is_same_v<R, Extreme<T, true>>, IS_MIN = std::is_same_v<R, Extreme<T, false>>;
        constexpr bool IS_FLOAT = std::is_floating_point_v<T>, ADDS = std::is_same_v<Monoid, Sum<T>> && !R::LIFTS;
        if constexpr (IS_MAX && IS_FLOAT)
            if (problem.has_positions) return new Fused(problem, walking, Forms<R, true>::choose(problem));
        if constexpr (HAS_PERMUTES && (IS_MAX || IS_MIN || (ADDS && IS_FLOAT)))
            if (!problem.has_positions) return new Fused(problem, walking, Forms<Monoid, false>::choose(problem));
        return nullptr;
    });
}

}  // namespace

Splittable* make_fused(const Problem& problem, Walking walking) {
    switch (problem.working) {
        case DType::u8: return make_for<std::uint8_t>(problem, walking);
        case DType::f32: return make_for<float>(problem, walking);
        case DType::f64: return make_for<double>(problem, walking);
        default: throw std::invalid_argument("the fused kernel has no loops for that dtype");
    }
}

}  // namespace window
