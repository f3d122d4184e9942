// The direct kernel, for small windows: one pass from the source to the results, with no intermediate.
// The last dim runs along the vectors, the one before it gives the lines, and the others give the planes.
#include "window/direct_lines.hpp"
#include "window/problem.hpp"

namespace window {
namespace {

constexpr i64 STRETCH_BYTES = 8192;  // so that a line's rows are still in cache for the next line
constexpr i64 MOST_LINES = 512, TASKS_PER_THREAD = 8;

// Hands out consecutive, aligned parts of a scratch block. With no block it only measures.
struct Carver {
    char* block;
    i64 used = 0;

    template <class T>
    T* take(i64 count) {
        const i64 start = std::exchange(used, used + round_up(count * sizeof(T), CACHE_LINE));
        return block ? reinterpret_cast<T*>(block + start) : nullptr;
    }
};

template <class T>
class Direct : public Kernel {
  public:
    using Folder = void (*)(const Lines<T>&, const Stretch<T>&);

    Direct(const Problem& problem, i64 channels, Folder folder)
        : problem_(problem), columns_(problem_.dims.back()), lines_(problem_.dims.end()[-2]), channels_(channels), folder_(folder) {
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
        start_ = problem.read<T>(problem.init.empty() ? problem.empty : problem.init);
        if (is_mean()) start_ = 0;
        Carver measure{nullptr};
        Tables(*this, measure);
        scratch_bytes_ = measure.used, bytes_moved_ = problem.bytes_moved();
    }

    bool run(char* const* data, const Team& team) const override {
        // No cut changes a result's bits, so these may depend on the thread count.
        const Arrays arrays(problem_, data);
        const i64 workers = team.workers(bytes_moved_), wanted = workers == 1 ? 1 : workers * TASKS_PER_THREAD;
        const i64 lines = lines_.axis.outputs;
        const i64 bands = std::min(std::max(ceil_div(lines, MOST_LINES), ceil_div(wanted, planes_ * stretches_)), lines);
        const i64 units = stretches_ * bands * planes_, tasks = std::min(wanted, units);
        team.run(tasks, bytes_moved_, scratch_bytes_, [&](i64 task, char* scratch) {
            Carver carver{scratch};
            const Tables tables(*this, carver);
            const Range mine = share(units, tasks, task);
            for (i64 unit = mine.begin; unit < mine.end;) {
                const i64 first_plane = unit % planes_, planes = std::min(planes_ - first_plane, mine.end - unit);
                run_block(arrays, tables, share(row_outputs(), stretches_, unit / planes_ / bands, LANES<T>),
                          share(lines, bands, unit / planes_ % bands), {first_plane, first_plane + planes});
                unit += planes;
            }
        });
        return true;
    }

  private:
    struct Tables {
        Edge<T>* edges;
        Vec<Bits<T>>* masks;
        Bits<T>* positions;
        T *divisors, *line_divisors;
        Span* spans;
        Offset* planes;

        Tables(const Direct& kernel, Carver& carver) {
            const i64 vectors = ceil_div(kernel.row_outputs(), kernel.stretches_ * LANES<T>) + 2;
            const i64 lines = std::min(kernel.lines_.axis.outputs, MOST_LINES);
            edges = carver.take<Edge<T>>(vectors);
            masks = carver.take<Vec<Bits<T>>>(vectors * kernel.columns_.axis.window);
            positions = carver.take<Bits<T>>(vectors * LANES<T>);
            divisors = carver.take<T>(vectors * LANES<T>);
            line_divisors = carver.take<T>(lines);
            spans = carver.take<Span>(lines);
            planes = carver.take<Offset>(kernel.most_plane_taps_);
        }
    };

    int outer_rank() const { return int(problem_.dims.size()) - 2; }
    i64 row_outputs() const { return columns_.axis.outputs * channels_; }
    bool is_mean() const { return problem_.reducer == Reducer::mean; }

    // Part number `part` of `total`, in near-equal multiples of `unit`.
    static Range share(i64 total, i64 parts, i64 part, i64 unit = 1) {
        if (parts == 1) return {0, total};
        const i64 units = ceil_div(total, unit), each = units / parts, extra = units % parts;
        const auto start = [&](i64 p) { return std::min((p * each + std::min(p, extra)) * unit, total); };
        return {start(part), start(part + 1)};
    }

    Stretch<T> prepare_stretch(const Tables& tables, Range outputs) const {
        constexpr int L = LANES<T>;
        const Axis& axis = columns_.axis;
        const i64 count = outputs.size(), stride = axis.stride, row = axis.size * channels_;
        const Offset column{axis.dilation * channels_, axis.dilation * columns_.position_stride};
        const i64 start = outputs.begin * stride - axis.low * channels_, reach = (axis.window - 1) * column.source;
        Stretch<T> stretch{count, start, axis.window, column, {}, tables.edges, 0, std::max<i64>(count, L) * stride + reach,
                           tables.positions, is_mean() ? tables.divisors : nullptr};
        const auto add_edge = [&](i64 x) {
            x = std::max<i64>(std::min(x, count - L), 0);
            Vec<Bits<T>>* masks = tables.masks + stretch.edge_count * axis.window;
            const auto lanes = shuffle(iota<Bits<T>>(), iota<Bits<T>>(), [](int lane) { return output_of_lane<T>(lane, 2); });
            const auto order = stride == 2 ? lanes : iota<Bits<T>>();
            const auto lanes_below = [&](i64 limit) { return order < Bits<T>(std::clamp<i64>((limit + stride - 1) >> (stride - 1), 0, L)); };
            for (i64 j = 0, tap = start + x * stride; j < axis.window; j++, tap += column.source)
                masks[j] = lanes_below(row - tap) & ~lanes_below(-tap);
            tables.edges[stretch.edge_count++] = {x, masks};
        };
        i64 x = 0;
        for (; x < count && start + x * stride < 0; x += L) add_edge(x);
        const i64 inside = std::min(count, (row - start - reach) >> (stride - 1));
        stretch.plain = {x, inside < x + L ? x : inside == count ? count : x + (inside - x) / L * L};
        for (x = stretch.plain.end; x < count; x += L) add_edge(x);

        if (problem_.has_positions) {
            const i64 pitch = stride * columns_.position_stride, origin = -axis.low * columns_.position_stride;
            if (channels_ == 1)
                for (x = 0; x < count; x += L)
                    store(tables.positions + x, iota<Bits<T>>() * Bits<T>(pitch) + Bits<T>(origin + (outputs.begin + x) * pitch));
            else
                fill_by_pixel(tables.positions, outputs, [&](i64 pixel) { return Bits<T>(origin + pixel * pitch); });
        }
        if (is_mean()) {
            const Range full = columns_.counted.interior();
            for (x = 0; x < count; x += L) store(tables.divisors + x, splat(T(columns_.counted.window)));
            const auto counted = [&](i64 pixel) { return T(columns_.counted.span(pixel).count); };
            const i64 left = std::min(full.begin * channels_, outputs.end), right = std::max(full.end * channels_, outputs.begin);
            fill_by_pixel(tables.divisors, {outputs.begin, left}, counted);
            fill_by_pixel(tables.divisors + (right - outputs.begin), {right, outputs.end}, counted);
        }
        return stretch;
    }

    template <class Value, class Of>
    void fill_by_pixel(Value* to, Range outputs, Of of) const {
        for (i64 x = outputs.begin, pixel = x / channels_; x < outputs.end; pixel++) {
            const Value value = of(pixel);
            for (const i64 end = std::min((pixel + 1) * channels_, outputs.end); x < end; x++) *to++ = value;
        }
    }

    void run_block(const Arrays& arrays, const Tables& tables, Range outputs, Range band, Range planes) const {
        const Stretch<T> stretch = prepare_stretch(tables, outputs);
        for (i64 i = 0; i < band.size(); i++) {
            tables.spans[i] = lines_.axis.span(band.begin + i);
            if (is_mean()) tables.line_divisors[i] = T(lines_.counted.span(band.begin + i).count);
        }
        const T* source = reinterpret_cast<const T*>(arrays.source);
        const Offset input{lines_.source_stride, lines_.position_stride};
        const i64 step = lines_.axis.step();
        Lines<T> lines{source, source, source + source_size_, nullptr, nullptr, band.size(), lines_.result_stride, tables.spans,
                       tables.line_divisors, input, {input.source * step, input.position * step}, tables.planes, 0, start_, 1};
        i64 place[MOST_DIMS];
        for (i64 d = outer_rank(), rest = planes.begin; d--; rest /= problem_.dims[d].axis.outputs) place[d] = rest % problem_.dims[d].axis.outputs;
        for (i64 plane = planes.begin; plane < planes.end; plane++) {
            const i64 result = enter_plane(lines, tables.planes, place) + band.begin * lines_.result_stride + outputs.begin;
            if (arrays.values) lines.values = reinterpret_cast<T*>(arrays.values) + result;
            if (arrays.positions) lines.positions = arrays.positions + result;
            folder_(lines, stretch);
            for (int d = outer_rank(); d-- && ++place[d] == problem_.dims[d].axis.outputs;) place[d] = 0;
        }
    }

    // Lists the taps of one plane of outputs in row-major order. Returns the plane's offset in the results.
    i64 enter_plane(Lines<T>& lines, Offset* taps, const i64* place) const {
        i64 result = 0, count = 1;
        lines.source = lines.lowest, lines.divisor = 1;
        taps[0] = {0, 0};
        for (int d = outer_rank(); d--;) {
            const Dim& dim = problem_.dims[d];
            const Span span = dim.axis.span(place[d]);
            for (i64 tap = span.count; tap--;)
                for (i64 i = 0; i < count; i++)
                    taps[tap * count + i] = {taps[i].source + tap * steps_[d] * dim.source_stride,
                                             taps[i].position + (span.first + tap * steps_[d]) * dim.position_stride};
            count *= span.count;
            lines.source += span.first * dim.source_stride;
            result += place[d] * dim.result_stride;
            if (is_mean()) lines.divisor *= T(dim.counted.span(place[d]).count);
        }
        lines.plane_count = count;
        return result;
    }

    const Problem problem_;
    const Dim &columns_, &lines_;
    const i64 channels_;
    const Folder folder_;
    std::vector<i64> steps_;
    i64 source_size_ = 1, planes_ = 1, most_plane_taps_ = 1, stretches_, scratch_bytes_;
    double bytes_moved_;
    T start_;
};

// Loops over two or three columns are unrolled for float32 only, which keeps the build short.
template <class Op, bool POSITIONS = false>
Kernel* make(const Problem& problem, i64 channels) {
    using T = typename Op::Lane;
    const Axis& axis = problem.dims.back().axis;
    auto folder = axis.stride == 1 ? LineFolder<Op, POSITIONS, 1, 0>::run : LineFolder<Op, POSITIONS, 2, 0>::run;
    if (axis.stride == 1 && axis.window == 1) folder = LineFolder<Op, POSITIONS, 1, 1>::run;
    if constexpr (std::is_same_v<T, float> && !std::is_same_v<Op, Extreme<T, false>>) {
        if (axis.stride == 1 && axis.window == 3) folder = LineFolder<Op, POSITIONS, 1, 3>::run;
        if (axis.stride == 2 && axis.window == 2) folder = LineFolder<Op, POSITIONS, 2, 2>::run;
        if (axis.stride == 2 && axis.window == 3) folder = LineFolder<Op, POSITIONS, 2, 3>::run;
    }
    return new Direct<T>(problem, channels, folder);
}

template <class T>
Kernel* make_for(const Problem& problem, i64 channels) {
    if constexpr (std::is_floating_point_v<T>) {
        if (problem.reducer <= Reducer::mean) return make<Sum<T>>(problem, channels);
        if (problem.has_positions) return make<Extreme<T, true>, true>(problem, channels);
    }
    return (problem.reducer == Reducer::max ? make<Extreme<T, true>> : make<Extreme<T, false>>)(problem, channels);
}

}  // namespace

Kernel* make_direct(const Problem& problem, i64 channels) {
    switch (problem.working) {
        case DType::u8: return make_for<std::uint8_t>(problem, channels);
        case DType::i16: return make_for<std::int16_t>(problem, channels);
        case DType::f32: return make_for<float>(problem, channels);
        default: return make_for<double>(problem, channels);
    }
}

}  // namespace window
