// The way through the outputs of the kernels that take one pass. The last dim runs along the vectors, in tiles.
// The one before it gives the lines, in bands. The others give the planes.
#pragma once
#include "core/range.hpp"
#include "window/kernels.hpp"

namespace window {

constexpr i64 LEAD_BYTES = 2048;  // the least distance at which a prefetch comes in time

// A step from tap to tap: in the source, and in positions.
struct Offset {
    i64 source, position;
};

// One plane of outputs, and the taps that all of them have on the outer dims.
struct OuterTaps {
    const Offset* taps;  // in row-major order, from `source` on
    i64 count, seen;     // the first `seen` were read for the plane before
    i64 source, result, position;
    double divisor;
};

class Linewise : public Splittable {
  protected:
    static constexpr i64 MOST_LINES = 512;

    Linewise(const Problem& given, Walking walking)
        : Splittable(given),
          columns_(problem.dims.back()),
          lines_(problem.dims.end()[-2]),
          channels_(walking.channels),
          row_tiles_(walking.row_tiles),
          streams_(walking.streams) {
        source_size_ = columns_.axis.size * channels_ + (lines_.axis.size - 1) * lines_.source_stride;
        for (int d = 0; d < outer_rank(); d++) {
            const Axis& axis = problem.dims[d].axis;
            source_size_ += (axis.size - 1) * problem.dims[d].source_stride;
            planes_ *= axis.outputs;
            most_outer_taps_ *= axis.is_bins() ? axis.size / axis.outputs + 2 : std::min(axis.window, axis.size);
            steps_.push_back(axis.step());
        }
        most_parts = row_tiles_ * lines_.axis.outputs * planes_;
    }

    i64 row_outputs() const { return columns_.axis.outputs * channels_; }

    // Calls body(tile, band, planes) for one part of the work. Tiles start at multiples of `unit`.
    template <class Body>
    void each_band(i64 part, i64 parts, i64 unit, Body body) const {
        const i64 lines = lines_.axis.outputs;
        const i64 bands = std::max(ceil_div(lines, MOST_LINES), ceil_div(parts, planes_ * row_tiles_));
        const Interval mine = share(row_tiles_ * bands * planes_, parts, part);
        for (i64 next = mine.begin; next < mine.end;) {
            // Bands of one plane follow each other, since they share rows. A lone band takes many planes at once.
            const i64 first_plane = next / bands % planes_;
            const i64 planes = bands > 1 ? 1 : std::min(planes_ - first_plane, mine.end - next);
            if (const Interval tile = share(row_outputs(), row_tiles_, next / planes_ / bands, unit); tile.size())
                body(tile, share(lines, bands, next % bands), Interval{first_plane, first_plane + planes});
            next += planes;
        }
    }

    // Calls body(OuterTaps) for each. `taps` has room for `most_outer_taps_`.
    template <class Body>
    void each_plane(Interval planes, Offset* taps, Body body) const {
        i64 place[MOST_DIMS];
        i64 rest = planes.begin;
        for (int d = outer_rank() - 1; d >= 0; d--) {
            place[d] = rest % problem.dims[d].axis.outputs;
            rest /= problem.dims[d].axis.outputs;
        }
        for (i64 plane = planes.begin; plane < planes.end; plane++) {
            body(outer_taps(place, taps));
            int d = outer_rank() - 1;
            for (; d >= 0 && place[d] + 1 == problem.dims[d].axis.outputs; d--) place[d] = 0;
            if (d >= 0) place[d]++;
        }
    }

    const Dim &columns_, &lines_;
    const i64 channels_, row_tiles_;
    const bool streams_;
    i64 source_size_, most_outer_taps_ = 1;

  private:
    int outer_rank() const { return int(problem.dims.size()) - 2; }

    // Part number `part` of `total`, in near-equal multiples of `unit`.
    static Interval share(i64 total, i64 parts, i64 part, i64 unit = 1) {
        if (parts == 1) return {0, total};
        const auto start = [&](i64 p) { return std::min(cut(ceil_div(total, unit), parts, p) * unit, total); };
        return {start(part), start(part + 1)};
    }

    OuterTaps outer_taps(const i64* place, Offset* taps) const {
        OuterTaps outer{.taps = taps, .count = 1, .divisor = 1};
        taps[0] = {0, 0};
        for (int d = outer_rank() - 1; d >= 0; d--) {
            const Dim& dim = problem.dims[d];
            const Span span = dim.axis.span(place[d]);
            for (i64 tap = span.count - 1; tap >= 0; tap--)
                for (i64 i = 0; i < outer.count; i++)
                    taps[tap * outer.count + i] = {
                        taps[i].source + tap * steps_[d] * dim.source_stride,
                        taps[i].position + (span.first + tap * steps_[d]) * dim.position_stride};
            if (d == outer_rank() - 1 && place[d] && !dim.axis.is_bins() && dim.axis.base_dilation == 1)
                outer.seen = std::max<i64>(span.count - ceil_div(dim.axis.stride, dim.axis.dilation), 0);
            outer.count *= span.count;
            outer.source += span.first * dim.source_stride;
            outer.result += place[d] * dim.result_stride;
            outer.position += place[d] * dim.position_stride;
            if (problem.reducer == Reducer::mean) outer.divisor *= dim.counted.span(place[d]).count;
        }
        return outer;
    }

    std::vector<i64> steps_;
    i64 planes_ = 1;
};

}  // namespace window
