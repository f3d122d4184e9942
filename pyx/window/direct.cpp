// The direct kernel, for small windows: one pass from the source to the results, with no intermediate.
// The last dim runs along the vectors, the one before it gives the lines, and the others give the planes.
#include "core/range.hpp"
#include "window/direct_lines.hpp"
#include "window/direct_walk.hpp"
#include "window/kernels.hpp"

namespace window {
namespace {

constexpr i64 STRETCH_BYTES = 16384;         // so that a line's rows are still in cache for the next line
constexpr double STREAMED_BYTES = 32 << 20;  // a call that moves more would not leave its results in cache
constexpr int BLOCK = 4;                     // lines folded side by side
constexpr i64 MOST_LINES = 512;
constexpr i64 WALK_BYTES = 16384;  // of source in a block of lines that is walked
constexpr i64 WALKED_ROW = 128;    // longer rows at stride 1 are better taken a few at a time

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
struct Folders {
    using Folder = void (*)(const Plane<T>&, const Stretch<T>&, const Run&);
    Folder block, single, guarded;
    i64 overshoot;       // elements loaded past the last tap
    i64 block_taps = 0;  // the rows that `block` is built for, or 0 for any
    void (*walk)(const Plane<T>&, const Stretch<T>&, const Walk&) = nullptr;  // if any, it takes the place of `block`
};

template <class T>
class Direct : public Splittable {
  public:
    Direct(const Problem& problem, i64 channels, Folders<T> folders)
        : Splittable(problem),
          columns_(this->problem.dims.back()),
          lines_(this->problem.dims.end()[-2]),
          channels_(channels),
          folders_(folders) {
        for (const Dim& dim : problem.dims) {
            const i64 width = &dim == &problem.dims.back() ? channels : 1;
            source_size_ += (dim.axis.size * width - 1) * (width > 1 ? 1 : dim.source_stride);
        }
        for (int d = 0; d < outer_rank(); d++) {
            const Axis& axis = problem.dims[d].axis;
            planes_ *= axis.outputs;
            most_plane_taps_ *= axis.is_bins() ? axis.size / axis.outputs + 2 : std::min(axis.window, axis.size);
            steps_.push_back(axis.step());
        }
        stretches_ = ceil_div(row_outputs() * sizeof(T), STRETCH_BYTES);
        line_step_ = lines_.axis.step();
        whole_rows_ = stretches_ == 1 && lines_.source_stride == columns_.axis.size * channels;
        start_ = problem.read<T>(problem.init.empty() ? problem.empty : problem.init);
        if (is_mean()) start_ = 0;
        if (folders.walk) {
            const i64 line_bytes = std::max<i64>(lines_.axis.stride * lines_.source_stride * sizeof(T), 1);
            block_lines_ = std::clamp<i64>(WALK_BYTES / line_bytes, 2 * BLOCK, MOST_WALKED);
        }
        work_bytes *= double(channels), streams_ = work_bytes >= STREAMED_BYTES;
        most_parts = stretches_ * lines_.axis.outputs * planes_;
        Tally tally;
        Tables(*this, tally);
        scratch_bytes = tally.bytes;
    }

    void run_part(const Arrays& arrays, i64 part, i64 parts, char* scratch) const override {
        Arena arena(scratch);
        const Tables tables(*this, arena);
        const i64 lines = lines_.axis.outputs;
        const i64 bands = std::max(ceil_div(lines, MOST_LINES), ceil_div(parts, planes_ * stretches_));
        const Interval mine = share(stretches_ * bands * planes_, parts, part);
        for (i64 unit = mine.begin; unit < mine.end;) {
            const i64 first_plane = unit % planes_, planes = std::min(planes_ - first_plane, mine.end - unit);
            run_band(arrays, tables, share(row_outputs(), stretches_, unit / planes_ / bands, LANES<T>),
                     share(lines, bands, unit / planes_ % bands), {first_plane, first_plane + planes});
            unit += planes;
        }
        if (streams_) end_streams();
    }

  private:
    struct Tables {
        Edge<T>* edges;
        Vec<Bits<T>>* masks;
        Bits<T>* positions;
        T *divisors, *line_divisors;
        Run* runs;
        Offset* outer_taps;
        Results<T> spool{};

        Tables(const Direct& kernel, auto& arena) {
            const i64 vectors = ceil_div(kernel.row_outputs(), kernel.stretches_ * LANES<T>) + 2;
            const i64 lines = std::min(kernel.lines_.axis.outputs, MOST_LINES);
            edges = arena.template take<Edge<T>>(vectors);
            masks = arena.template take<Vec<Bits<T>>>(vectors * kernel.columns_.axis.window);
            positions = arena.template take<Bits<T>>(vectors * LANES<T>);
            divisors = arena.template take<T>(vectors * LANES<T>);
            line_divisors = arena.template take<T>(lines);
            runs = arena.template take<Run>(lines);
            outer_taps = arena.template take<Offset>(kernel.most_plane_taps_);
            if (!kernel.streams_) return;
            if (kernel.problem.has_values)
                spool.values = arena.template take<T>(kernel.block_lines_ * vectors * LANES<T>);
            if (kernel.problem.has_positions)
                spool.positions = arena.template take<i64>(kernel.block_lines_ * vectors * LANES<T>);
        }
    };

    int outer_rank() const { return int(problem.dims.size()) - 2; }
    i64 row_outputs() const { return columns_.axis.outputs * channels_; }
    bool is_mean() const { return problem.reducer == Reducer::mean; }

    // Part number `part` of `total`, in near-equal multiples of `unit`.
    static Interval share(i64 total, i64 parts, i64 part, i64 unit = 1) {
        if (parts == 1) return {0, total};
        const auto start = [&](i64 p) { return std::min(cut(ceil_div(total, unit), parts, p) * unit, total); };
        return {start(part), start(part + 1)};
    }

    Stretch<T> prepare_stretch(const Tables& tables, Interval outputs) const {
        constexpr int L = LANES<T>;
        const Axis& axis = columns_.axis;
        const i64 count = outputs.size(), stride = axis.stride, row = axis.size * channels_;
        const Offset column{axis.dilation * channels_, axis.dilation * columns_.position_stride};
        const i64 start = outputs.begin * stride - axis.low * channels_,
                  reach = (axis.window - 1) * column.source + folders_.overshoot - (stride - 1);
        Stretch<T> stretch{count, start,        axis.window, column,           std::max<i64>(count, L) * stride + reach,
                           {},    tables.edges, 0,           tables.positions, is_mean() ? tables.divisors : nullptr};
        const auto add_edge = [&](i64 x) {
            x = std::max<i64>(std::min(x, count - L), 0);
            Vec<Bits<T>>* masks = tables.masks + stretch.edge_count * axis.window;
            const auto lanes =
                shuffle(iota<Bits<T>>(), iota<Bits<T>>(), [](int lane) { return output_of_lane<T>(lane, 2); });
            const auto order = stride == 2 ? lanes : iota<Bits<T>>();
            const auto lanes_below = [&](i64 limit) {
                return order < Bits<T>(std::clamp<i64>((limit + stride - 1) >> (stride - 1), 0, L));
            };
            for (i64 j = 0, tap = start + x * stride; j < axis.window; j++, tap += column.source)
                masks[j] = lanes_below(row - tap) & ~lanes_below(-tap);
            tables.edges[stretch.edge_count++] = {x, masks};
        };
        i64 x = 0;
        for (; x < count && start + x * stride < 0; x += L) add_edge(x);
        const i64 inside = std::min(count, (row - start - reach) >> (stride - 1));
        if (x < count && inside == count && count >= L && start + (count - L) * stride >= 0) x = std::min(x, count - L);
        stretch.plain = {x, inside < x + L ? x : inside == count ? count : x + (inside - x) / L * L};
        for (x = stretch.plain.end; x < count; x += L) add_edge(x);

        if (problem.has_positions) {
            const i64 pitch = stride * columns_.position_stride, origin = -axis.low * columns_.position_stride;
            if (channels_ == 1)
                for (x = 0; x < count; x += L)
                    store(tables.positions + x,
                          iota<Bits<T>>() * Bits<T>(pitch) + Bits<T>(origin + (outputs.begin + x) * pitch));
            else fill_by_pixel(tables.positions, outputs, [&](i64 pixel) { return Bits<T>(origin + pixel * pitch); });
        }
        if (is_mean()) {
            const Interval full = columns_.counted.interior();
            for (x = 0; x < count; x += L) store(tables.divisors + x, splat(T(columns_.counted.window)));
            const auto counted = [&](i64 pixel) { return T(columns_.counted.span(pixel).count); };
            const i64 left = std::min(full.begin * channels_, outputs.end),
                      right = std::max(full.end * channels_, outputs.begin);
            fill_by_pixel(tables.divisors, {outputs.begin, left}, counted);
            fill_by_pixel(tables.divisors + (right - outputs.begin), {right, outputs.end}, counted);
        }
        return stretch;
    }

    template <class Value, class Of>
    void fill_by_pixel(Value* to, Interval outputs, Of of) const {
        for (i64 x = outputs.begin, pixel = x / channels_; x < outputs.end; pixel++) {
            const Value value = of(pixel);
            for (const i64 end = std::min((pixel + 1) * channels_, outputs.end); x < end; x++) *to++ = value;
        }
    }

    void run_band(const Arrays& arrays, const Tables& tables, Interval outputs, Interval band, Interval planes) const {
        const Stretch<T> stretch = prepare_stretch(tables, outputs);
        Run* runs_end = tables.runs;
        lines_.axis.each_run(band, [&](const Run& run) { *runs_end++ = run; });
        for (i64 i = 0; i < band.size() && is_mean(); i++)
            tables.line_divisors[i] = T(lines_.counted.span(band.begin + i).count);

        const T* source = reinterpret_cast<const T*>(arrays.source);
        const Offset input{lines_.source_stride, lines_.position_stride},
            tap{input.source * line_step_, input.position * line_step_};
        Plane<T> plane{source,
                       source - arrays.slack,
                       source + source_size_ + arrays.slack,
                       {},
                       tables.spool,
                       input,
                       tap,
                       tables.outer_taps,
                       0,
                       0,
                       tables.line_divisors,
                       1,
                       start_,
                       whole_rows_};
        plane.results.pitch = lines_.result_stride;
        i64 place[MOST_DIMS];
        for (i64 d = outer_rank(), rest = planes.begin; d--; rest /= problem.dims[d].axis.outputs)
            place[d] = rest % problem.dims[d].axis.outputs;
        for (i64 left = planes.size(); left--;) {
            plane.source = source + stretch.start;
            const i64 result =
                enter_plane(plane, tables.outer_taps, place) + band.begin * lines_.result_stride + outputs.begin;
            if (arrays.values) plane.results.values = reinterpret_cast<T*>(arrays.values) + result;
            if (arrays.positions) plane.results.positions = arrays.positions + result;
            if (folders_.walk && plane.outer_count) walk_band(plane, stretch, band);
            else
                for (const Run* run = tables.runs; run < runs_end; run++) fold_run(plane, stretch, *run);
            for (int d = outer_rank(); d-- && ++place[d] == problem.dims[d].axis.outputs;) place[d] = 0;
        }
    }

    // Whether the edge vectors of a run's first line would load from outside the array.
    static bool needs_guard(const Plane<T>& plane, const Stretch<T>& stretch, const Run& run) {
        if (!stretch.edge_count || !plane.outer_count) return false;
        const T* first = plane.source + run.input * plane.input.source;
        const i64 reach =
            plane.outer_taps[plane.outer_count - 1].source + (run.taps - 1) * plane.tap.source + stretch.end;
        return first < plane.lowest || first + reach > plane.highest;
    }

    // Folds those of so many lines that need a guard, which lie at either end. Returns the others.
    Interval fold_guarded(const Plane<T>& plane, const Stretch<T>& stretch, i64 lines, auto line) const {
        Interval rest{0, lines};
        while (rest.size() && needs_guard(plane, stretch, line(rest.end - 1)))
            folders_.guarded(plane, stretch, line(--rest.end));
        while (rest.size() && needs_guard(plane, stretch, line(rest.begin)))
            folders_.guarded(plane, stretch, line(rest.begin++));
        return rest;
    }

    void fold_run(const Plane<T>& plane, const Stretch<T>& stretch, const Run& run) const {
        const auto part = [&](i64 first, i64 count = 1) {
            return Run{run.output + first * run.period, run.period,  count,
                       run.input + first * run.advance, run.advance, run.taps};
        };
        const Interval rest = fold_guarded(plane, stretch, run.outputs, part);
        const bool as_built =
            !folders_.block_taps || (run.taps == folders_.block_taps && run.advance == lines_.axis.stride);
        (rest.size() >= BLOCK && as_built ? folders_.block : folders_.single)(plane, stretch,
                                                                              part(rest.begin, rest.size()));
    }

    void walk_band(const Plane<T>& plane, const Stretch<T>& stretch, Interval band) const {
        const Axis& axis = lines_.axis;
        const Interval rest = fold_guarded(plane, stretch, band.size(), [&](i64 line) {
            const Span span = axis.span(band.begin + line);
            return Run{line, 1, 1, span.first, 0, span.count};
        });
        const i64 top = (band.begin + rest.begin) * axis.stride - axis.low;
        folders_.walk(plane, stretch,
                      {rest.begin, rest.size(), top, axis.size, even_piece(rest.size(), block_lines_, 1)});
    }

    // Lists the taps of one plane of outputs in row-major order. Returns the plane's offset in the results.
    i64 enter_plane(Plane<T>& plane, Offset* taps, const i64* place) const {
        i64 result = 0, count = 1;
        plane.divisor = 1;
        taps[0] = {0, 0};
        for (int d = outer_rank(); d--;) {
            const Dim& dim = problem.dims[d];
            const Span span = dim.axis.span(place[d]);
            for (i64 tap = span.count; tap--;)
                for (i64 i = 0; i < count; i++)
                    taps[tap * count + i] = {taps[i].source + tap * steps_[d] * dim.source_stride,
                                             taps[i].position + (span.first + tap * steps_[d]) * dim.position_stride};
            if (d == outer_rank() - 1 && !dim.axis.is_bins() && dim.axis.base_dilation == 1)
                plane.outer_seen =
                    place[d] ? std::max<i64>(span.count - ceil_div(dim.axis.stride, dim.axis.dilation), 0) : 0;
            count *= span.count;
            plane.source += span.first * dim.source_stride;
            result += place[d] * dim.result_stride;
            if (is_mean()) plane.divisor *= T(dim.counted.span(place[d]).count);
        }
        plane.outer_count = count;
        return result;
    }

    const Dim &columns_, &lines_;
    const i64 channels_;
    const Folders<T> folders_;
    std::vector<i64> steps_;
    i64 source_size_ = 1, planes_ = 1, most_plane_taps_ = 1, block_lines_ = BLOCK, stretches_, line_step_;
    bool whole_rows_, streams_;
    T start_;
};

template <class Op, bool POSITIONS, int STRIDE, int COLUMNS = 0>
constexpr Folders<typename Op::Lane> ANY_ROWS{
    fold_lines<Op, POSITIONS, Columns{STRIDE, COLUMNS}, BLOCK>,
    fold_lines<Op, POSITIONS, Columns{STRIDE, COLUMNS}, 1>,
    fold_lines<Op, POSITIONS, Columns{STRIDE, 0, true}, 1>,
    STRIDE == 2,
};

template <class Op, bool POSITIONS, int STRIDE, int COLUMNS, int ROWS, int LINE_STRIDE>
Folders<typename Op::Lane> walking() {
    Folders<typename Op::Lane> folders = ANY_ROWS<Op, POSITIONS, STRIDE>;
    folders.walk = Walker<Op, POSITIONS, Columns{STRIDE, COLUMNS}, ROWS, LINE_STRIDE>::fold;
    folders.overshoot = 0;  // the other loops see only planes with no taps, and lines that are guarded
    return folders;
}

template <class Op, bool POSITIONS, int COLUMNS, int ROWS, int LINE_STRIDE>
constexpr Folders<typename Op::Lane> SHARING_ROWS{
    fold_lines<Op, POSITIONS, Columns{1, COLUMNS}, BLOCK, ROWS, LINE_STRIDE>,
    fold_lines<Op, POSITIONS, Columns{1, COLUMNS}, 1>,
    fold_lines<Op, POSITIONS, Columns{1, 0, true}, 1>,
    0,
    ROWS,
};

template <class Op, bool POSITIONS>
Folders<typename Op::Lane> choose_folders(const Dim& line_dim, const Axis& columns) {
    const Axis& lines = line_dim.axis;
    const auto is = [](const Axis& axis, i64 window, i64 stride) {
        return axis.window == window && axis.stride == stride && axis.dilation == 1 && axis.base_dilation == 1;
    };
    // The commonest windows are walked for float32 only, which keeps the build short.
    if constexpr (std::is_same_v<typename Op::Lane, float> && !std::is_same_v<Op, Extreme<float, false>>) {
        if (lines.span(0).count && lines.span(lines.outputs - 1).count) {
            if (is(columns, 3, 1) && is(lines, 3, 1) && line_dim.source_stride <= WALKED_ROW)
                return walking<Op, POSITIONS, 1, 3, 3, 1>();
            if (is(columns, 3, 2) && is(lines, 3, 2)) return walking<Op, POSITIONS, 2, 3, 3, 2>();
            if (is(columns, 2, 2) && is(lines, 2, 2)) return walking<Op, POSITIONS, 2, 2, 2, 2>();
        }
        if (is(columns, 3, 1) && is(lines, 3, 1)) return SHARING_ROWS<Op, POSITIONS, 3, 3, 1>;
        if (is(columns, 1, 1) && is(lines, 3, 2)) return SHARING_ROWS<Op, POSITIONS, 1, 3, 2>;
    }
    if (is(columns, 1, 1)) return ANY_ROWS<Op, POSITIONS, 1, 1>;
    return columns.stride == 1 ? ANY_ROWS<Op, POSITIONS, 1> : ANY_ROWS<Op, POSITIONS, 2>;
}

template <class Op, bool POSITIONS = false>
Splittable* make(const Problem& problem, i64 channels) {
    return new Direct(problem, channels,
                      choose_folders<Op, POSITIONS>(problem.dims.end()[-2], problem.dims.back().axis));
}

template <class T>
Splittable* make_for(const Problem& problem, i64 channels) {
    if constexpr (std::is_floating_point_v<T>) {
        if (problem.reducer <= Reducer::mean) return make<Sum<T>>(problem, channels);
        if (problem.has_positions) return make<Extreme<T, true>, true>(problem, channels);
    }
    return (problem.reducer == Reducer::max ? make<Extreme<T, true>> : make<Extreme<T, false>>)(problem, channels);
}

}  // namespace

Splittable* make_direct(const Problem& problem, i64 channels) {
    switch (problem.working) {
        case DType::u8: return make_for<std::uint8_t>(problem, channels);
        case DType::i16: return make_for<std::int16_t>(problem, channels);
        case DType::f32: return make_for<float>(problem, channels);
        default: return make_for<double>(problem, channels);
    }
}

}  // namespace window
