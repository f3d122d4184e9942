#include "window/separable/reduction.hpp"

namespace window {
namespace {

constexpr i64 GROUP_BYTES = 8192;  // of short rows that are doubled as one
constexpr i64 MOST_PITCH = 3;      // of those rows, in lengths: further apart, too much of the work would be wasted

ALWAYS_INLINE void fill(char* to, i64 bytes, const char* vector) {
    for (i64 x = 0; x < bytes; x += VECTOR_BYTES) store(to + x, load(vector));
}

i64 with_slack(i64 bytes) { return round_up(bytes, CACHE_LINE) + CACHE_LINE; }

}  // namespace

Reduction::Reduction(const Dim& dim, const Stage& stage, const Passes& passes, i64 inner, bool is_mean)
    : stage_(stage),
      passes_(passes),
      row_bytes_(inner * passes.value_bytes),
      interleaving_(Interleaving::of(passes.value_bytes)) {
    for (const Stretch& stretch : stage.stretches)
        for (i64 begin = stretch.begin; begin < stretch.end; begin += stretch.tile)
            add_cut(dim, {begin, std::min(begin + stretch.tile, stretch.end)}, stretch.segments, is_mean);
}

void Reduction::add_cut(const Dim& dim, Interval outputs, i64 segments, bool is_mean) {
    const Axis& axis = dim.axis;
    Cut cut{outputs, {}, 1};
    if (is_mean && !dim.counted.untouched()) {
        const Interval full = dim.counted.base_dilation == 1 ? dim.counted.interior() : Interval{0, 0};
        cut.divisor = outputs.begin >= full.begin && outputs.end <= full.end ? dim.counted.window : -1;
    }
    const Interval inputs = outputs.size() == axis.outputs && stage_.piece >= axis.size && segments == 1
                                ? Interval{0, axis.size}
                                : axis.inputs(outputs);
    if (segments > 1) {
        const Interval first{outputs.begin, outputs.begin + outputs.size() / segments};
        cut.pieces.push_back({inputs, &program_for(axis.part(first, axis.inputs(first)), segments)});
    } else {
        i64 begin = inputs.begin;
        do {
            const Interval piece{begin, std::min(begin + stage_.piece, inputs.end)};
            cut.pieces.push_back({piece, &program_for(axis.part(outputs, piece), 1)});
            begin = piece.end;
        } while (begin < inputs.end);
    }
    most_inputs = std::max(most_inputs, cut.pieces[0].inputs.size());
    most_outputs = std::max(most_outputs, outputs.size());
    cuts.push_back(std::move(cut));
}

const Program& Reduction::program_for(const Axis& axis, i64 segments) {
    const auto [place, is_new] = programs_.try_emplace({axis, segments}, Program{axis, segments, {}});
    if (!is_new) return place->second;
    const i64 width = row_bytes_ * stage_.interleave;
    if (stage_.method == Method::fold || stage_.method == Method::scan) {
        SweepList list(stage_.most_streams);
        if (stage_.method == Method::fold) list.fold(axis);
        else list.scan(axis);
        place->second.sweeps = std::move(list.sweeps);
        const i64 blocks = stage_.interleave > 1 ? with_slack(axis.size * width) + with_slack(axis.outputs * width) : 0;
        scratch_bytes = std::max(scratch_bytes, with_slack(width) + blocks);
    } else if (stage_.method == Method::shifts) {
        scratch_bytes = std::max(scratch_bytes, with_slack((axis.outputs + axis.reach()) * width + GROUP_BYTES));
    } else if (stage_.method == Method::lane_doubling) {
        scratch_bytes = with_slack(axis.window * width);
    }
    const auto [before, after] = margins(place->second);
    most_margins = std::max(most_margins, before + after);
    return place->second;
}

void Reduction::run(const Program& program, int dim, int rank, const Box& from, const Box& to, char* scratch,
                    Prefetcher& prefetcher) const {
    // A row is as much of the later dims as is contiguous on both sides. All other dims make up the batch.
    int first_in_row = rank;
    i64 width = passes_.value_bytes;
    const auto continues = [&](int d) {
        return to.extents[d] == 1 || (from.strides[d] == width && to.strides[d] == width);
    };
    for (; first_in_row - 1 > dim && continues(first_in_row - 1); first_in_row--) width *= to.extents[first_in_row - 1];
    if (!width) return;
    Nest batch;
    for (int d = 0; d < first_in_row; d++)
        if (d != dim) batch.add({to.extents[d], from.strides[d], to.strides[d]});

    const Rows rows{from.data, to.data, width, from.strides[dim], to.strides[dim], 1, 0, 0};
    const Axis& axis = program.axis;
    if (stage_.interleave > 1) return run_interleaved(program, batch, rows, scratch, prefetcher);
    if (const Margins margin = margins(program); margin.before || margin.after)
        batch.each([&](i64 source, i64, i64) {
            for (i64 part = 0; part < passes_.parts; part++) {
                char* const row = from.data + source + part * passes_.part_pitch;
                const char* const identity = passes_.identity + part * VECTOR_BYTES;
                fill(row - margin.before * width, margin.before * width, identity);
                fill(row + axis.size * width, margin.after * width, identity);
            }
        });
    if (stage_.method == Method::lane_doubling)
        return batch.each([&](i64 source, i64 result, i64) {
            passes_.double_in_lanes(from.data + source - axis.low * width, to.data + result, axis.outputs, axis.window,
                                    scratch, passes_.part_pitch, prefetcher);
        });
    if (stage_.method == Method::lanes)
        return batch.each([&](i64 source, i64 result, i64) {
            for (i64 o = 0; o < axis.outputs; o++) {
                const Span span = axis.span(o);
                passes_.collapse(to.data + result + o * rows.to_row, from.data + source + span.first * width,
                                 span.count * width, passes_.part_pitch);
            }
        });
    const Loop last = batch.pop();
    batch.each([&](i64 source, i64 result, i64) {
        const Rows block{from.data + source, to.data + result, width,     rows.from_row,
                         rows.to_row,        last.count,       last.from, last.to};
        if (stage_.method == Method::shifts) run_shifts(axis, block, scratch, prefetcher);
        else
            passes_.sweep(block, program.sweeps.data(), program.sweeps.data() + program.sweeps.size(), scratch,
                          passes_.part_pitch, prefetcher);
    });
}

void Reduction::run_interleaved(const Program& program, const Nest& batch, Rows rows, char* scratch,
                                Prefetcher& prefetcher) const {
    const Axis& axis = program.axis;
    const i64 value = passes_.value_bytes, lanes = VECTOR_BYTES / value;
    char* const inputs = scratch + with_slack(rows.width * stage_.interleave);
    char* const outputs = inputs + with_slack(axis.size * rows.width * stage_.interleave);
    const char* sources[MOST_INTERLEAVED_VECTORS * VECTOR_BYTES];
    char* results[MOST_INTERLEAVED_VECTORS * VECTOR_BYTES];
    i64 count = 0;
    const auto flush = [&] {
        for (; count % lanes; count++) {
            sources[count] = sources[count - 1];
            results[count] = results[count - 1];
        }
        const i64 pitch = count * value, width = count * rows.width;
        // Calls move(offset of a part), with the rows pointing into that part.
        const auto each_part = [&](auto* starts, auto move) {
            for (i64 part = 0; part < passes_.parts; part++) {
                for (i64 r = 0; part && r < count; r++) starts[r] += passes_.part_pitch;
                for (i64 r = 0; r < count; r += lanes) move(starts + r, part * passes_.part_pitch + r * value);
            }
        };
        each_part(sources, [&](auto* starts, i64 at) {
            interleaving_.gather(starts, axis.size * rows.width, inputs + at, pitch);
        });
        passes_.sweep({inputs, outputs, width, width, width, 1, 0, 0}, program.sweeps.data(),
                      program.sweeps.data() + program.sweeps.size(), scratch, passes_.part_pitch, prefetcher);
        each_part(results, [&](auto* starts, i64 at) {
            interleaving_.scatter(starts, axis.outputs * rows.width, outputs + at, pitch);
        });
        count = 0;
    };
    const i64 segment_inputs = program.segments > 1 ? axis.outputs / axis.base_dilation * axis.stride : 0;
    batch.each([&](i64 source, i64 result, i64) {
        for (i64 segment = 0; segment < program.segments; segment++) {
            sources[count] = rows.from + source + segment * segment_inputs * rows.width;
            results[count] = rows.to + result + segment * axis.outputs * rows.width;
            count++;
            if (count == stage_.interleave) flush();
        }
    });
    if (count) flush();
}

// Short rows that lie close together take all steps but the last as one long row.
void Reduction::run_shifts(const Axis& axis, Rows rows, char* scratch, Prefetcher& prefetcher) const {
    const i64 length = (axis.outputs + axis.reach()) * rows.width, shift = axis.dilation * rows.width,
              pitch = rows.from_batch;
    const i64 together = pitch >= length && pitch <= MOST_PITCH * length ? GROUP_BYTES / pitch + 1 : 1;
    for (i64 first = 0; first < rows.batch; first += together) {
        const i64 count = std::min(together, rows.batch - first);
        const char* const row = rows.from + first * pitch - axis.low * rows.width;
        for (const Doubling& step : stage_.doublings) {
            i64 shifts[MOST_DOUBLED_TAPS], *next = shifts;
            for (i64 tap : step.of_last) *next++ = distance(row, scratch) + tap * shift;
            for (i64 tap : step.of_row) *next++ = tap * shift;
            const i64 bytes = length - (step.window - 1) * shift;
            const Rows all = step.window == axis.window
                                 ? Rows{row, rows.to + first * rows.to_batch, bytes, 0, 0, count, pitch, rows.to_batch}
                                 : Rows{row, scratch, (count - 1) * pitch + bytes, 0, 0, 1, 0, 0};
            passes_.combine(all, shifts, int(next - shifts), passes_.part_pitch, prefetcher);
        }
    }
}

}  // namespace window
