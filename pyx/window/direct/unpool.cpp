// The unpooling kernel, for the gradients of pools: each output sums the few inputs that lie, between holes, in its
// window. For a maximum's gradient, an input counts only for the output that its winner names.
#include "window/direct/linewise.hpp"
#include "window/direct/unpool_row.hpp"

namespace window {
namespace {

// Output `base_dilation * i + phase` sums the inputs `i + shift`.
Interval shifts_of(const Axis& axis, i64 phase) {
    const i64 opening = phase - axis.low;
    return {ceil_div(opening, axis.base_dilation), floor_div(opening + axis.window - 1, axis.base_dilation) + 1};
}

template <class T, bool WINNERS, int PHASES, int SHIFTS>
class Unpool : public Linewise {
    static constexpr int L = LANES<T>;

    // Lines that have the same outer taps.
    struct Band {
        const Arrays& arrays;
        OuterTaps outer;
        Interval outputs;
        i64 first_line;
        const Span* spans;
    };

  public:
    Unpool(const Problem& given, Walking walking) : Linewise(given, walking), line_step_(lines_.axis.step()) {
        for (int phase = 0; phase < PHASES; phase++) shifts_[phase] = shifts_of(columns_.axis, phase);
        if (problem.reducer == Reducer::mean) divisor_ = double(lines_.counted.window * columns_.counted.window);
        scratch_bytes = Arena::bytes(MOST_LINES, sizeof(Span)) + Arena::bytes(most_outer_taps_, sizeof(Offset));
    }

    void run_part(const Arrays& arrays, i64 part, i64 parts, char* scratch) const override {
        Arena arena(scratch);
        Span* const spans = arena.take<Span>(MOST_LINES);
        Offset* const taps = arena.take<Offset>(most_outer_taps_);
        each_band(part, parts, PHASES * L, [&](Interval outputs, Interval lines, Interval planes) {
            for (i64 i = 0; i < lines.size(); i++) spans[i] = lines_.axis.span(lines.begin + i);
            each_plane(planes, taps, [&](const OuterTaps& outer) {
                const Band band{arrays, outer, outputs, lines.begin, spans};
                if (is_safe(band, 0, lines_.axis.size - 1)) return sum_lines<false>(band, {0, lines.size()});
                for (i64 i = 0; i < lines.size(); i++) {
                    const auto [first, count] = spans[i];
                    if (is_safe(band, first, first + (count - 1) * line_step_)) sum_lines<false>(band, {i, i + 1});
                    else sum_lines<true>(band, {i, i + 1});
                }
            });
        });
        if (streams_) end_streams();
    }

  private:
    // Whether vectors from the first of these rows to the last stay inside the array.
    bool is_safe(const Band& band, i64 first_row, i64 last_row) const {
        if (!band.outer.count) return true;
        const i64 first = band.outer.source + first_row * lines_.source_stride + band.outputs.begin / PHASES;
        const i64 last =
            band.outer.source + last_row * lines_.source_stride + band.outer.taps[band.outer.count - 1].source;
        const i64 columns = round_up(band.outputs.end, PHASES * L) / PHASES + shifts_[PHASES - 1].end - 1;
        return first + shifts_[0].begin >= 0 && last + columns <= source_size_;
    }

    template <bool GUARDED>
    [[gnu::noinline]] void sum_lines(const Band& band, Interval lines) const {
        const OuterTaps outer = band.outer;
        const Dim dim = lines_;
        const i64 row_step = line_step_ * dim.source_stride;
        T* results = reinterpret_cast<T*>(band.arrays.values) + outer.result +
                     (band.first_line + lines.begin) * dim.result_stride;
        const UnpoolRow<T, WINNERS, PHASES, SHIFTS, GUARDED> row{
            .source = reinterpret_cast<const T*>(band.arrays.source),
            .winners = band.arrays.winners,
            .source_size = source_size_,
            .inputs = columns_.axis.size,
            .outputs = band.outputs,
            .step = columns_.position_stride,
            .even = shifts_[0],
            .odd = shifts_[PHASES - 1],
            .divisor = T(divisor_ * outer.divisor),
            .streams = streams_ && starts_a_line(results) && starts_a_line(results + dim.result_stride)};
        for (i64 line = lines.begin; line < lines.end; line++, results += dim.result_stride) {
            const Span span = band.spans[line];
            const i64 position = outer.position + (band.first_line + line) * dim.position_stride;
            const i64 first = outer.source + span.first * dim.source_stride;
            const auto sum = [&](auto planes, auto rows) INLINE_LAMBDA {
                const auto place = [&](i64 plane, i64 r) INLINE_LAMBDA {
                    return first + (plane > 0 ? outer.taps[plane].source : 0) + r * row_step;
                };
                row.sum(results, position, place(planes - 1, rows - 1), [&](auto take) INLINE_LAMBDA {
                    repeat(planes, [&](i64 plane) INLINE_LAMBDA {
                        repeat(rows, [&](i64 r) INLINE_LAMBDA { take(place(plane, r)); });
                    });
                });
            };
            const auto has = [&](i64 planes, i64 rows) {
                return !GUARDED && outer.count == planes && span.count == rows;
            };
            if (has(1, 1)) sum(KNOWN<1>, KNOWN<1>);
            else if (has(1, 2)) sum(KNOWN<1>, KNOWN<2>);
            else if (PHASES == 1 && has(2, 1)) sum(KNOWN<2>, KNOWN<1>);
            else if (PHASES == 1 && has(2, 2)) sum(KNOWN<2>, KNOWN<2>);
            else sum(outer.count, span.count);
        }
    }

    const i64 line_step_;
    Interval shifts_[PHASES];
    double divisor_ = 1;
};

template <class T, bool WINNERS>
Splittable* make_for(const Problem& problem, Walking walking) {
    const Axis& columns = problem.dims.back().axis;
    const i64 shifts = shifts_of(columns, columns.base_dilation - 1).end - shifts_of(columns, 0).begin;
    if (columns.untouched()) return new Unpool<T, WINNERS, 1, 1>(problem, walking);
    if constexpr (std::is_same_v<T, float>) {
        if (shifts == 1) return new Unpool<T, WINNERS, 2, 1>(problem, walking);
        if (shifts == 2) return new Unpool<T, WINNERS, 2, 2>(problem, walking);
    }
    return new Unpool<T, WINNERS, 2, 0>(problem, walking);
}

}  // namespace

Splittable* make_unpool(const Problem& problem, Walking walking) {
    if (problem.working == DType::f32)
        return problem.has_winners ? make_for<float, true>(problem, walking) : make_for<float, false>(problem, walking);
    return problem.has_winners ? make_for<double, true>(problem, walking) : make_for<double, false>(problem, walking);
}

}  // namespace window
