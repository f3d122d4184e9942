// The plans that backends/cpu/resample/ makes. Strides count elements, unless a comment says otherwise.
#pragma once
#include "core/names.hpp"
#include "resample/walk.hpp"

namespace resample {

// These two are `Border.mode` and `Spline.beyond` of the primitives.
enum class Extension { constant, edge, reflect, symmetric, wrap };
enum class Beyond { extend, drop, cycle, fold };

constexpr int MOST_AXES = 3;
constexpr int MOST_POINTS = 1024;             // in a block
constexpr int MOST_PACKED = 4;                // channels that share a vector with those of other points
constexpr double POLE = -0.2679491924311227;  // sqrt(3) - 2: the ratio by which a cubic spline's ripples die away

struct Spline {
    i64 taps;  // along an axis: 1, 2 or 4
    Extension extension;
    Beyond beyond;
    bool has_tails;    // the table holds coefficients, which go on rippling beyond a constant or an edge
    bool rounds_away;  // for an integer result
    u64 pad, missing;  // the bits of the working type. With one tap, that may only be carrying an integer's.
};

// The weights of the taps, or their derivatives.
struct Basis {
    std::vector<double> polynomials;  // of the fraction: one for each tap, with the highest power first
    double total;
};

struct SampledAxis {
    i64 size, stride;  // in bytes
    i64 coordinate;    // its row of the points or the matrix
    Basis basis, slope;
};

struct Points {
    DType dtype;
    bool is_matrix, in_double;
    Walk grid;  // for a matrix: the grid's own axes, and the matrix's columns
    i64 coordinate_stride, column_stride;
};

// The array that has a value for each point, plane and channel.
struct Values {
    DType dtype;
    Walk points, planes;
    i64 channel_stride;
};

// A table is some planes, each of which has `channels` contiguous values at every place of the sampled axes.
struct Sampling {
    DType working, table_dtype;
    Spline spline;
    std::vector<SampledAxis> axes;  // outermost in memory first
    Walk planes;                    // in bytes
    i64 channels, chunk;            // so many channels are done at once
    i64 end;                        // in bytes: where the table's memory ends
    bool has_runs;                  // the taps along the last axis are adjacent in memory
    bool weighs_corners;            // false if there is just one, which is only copied
    bool moves;  // and it can be copied straight to a result whose points and channels are contiguous
    Points points;
    Values values;
    i64 block;                // points that are located together: whole vectors
    i64 spans, plane_groups;  // a task takes one of each
};

// Output i of an axis lies at (i + lead) * scale / divisor + shift.
struct Stretch {
    i64 size, outputs;
    double lead, scale, divisor, shift;
};

struct ResizedAxis {
    Stretch stretch;
    i64 source_stride, result_stride;
};

// A row of the result is a blend of rows of the source, which is then resized along its length.
struct Resizing {
    DType working, source, dtype;
    Spline spline;
    Basis basis;
    bool transposed;
    Walk source_planes, result_planes;
    std::vector<ResizedAxis> outer;
    ResizedAxis row;  // the strides are those of the channels, which fill the gaps between its places
    bool resizes_row;
    i64 channels;
    i64 slab;   // the values of a sheet of the source, if sheets are blended whole before their rows are; or else 0
    i64 strip;  // the places of a row that are done together
    bool keeps_tables;
    i64 tasks;
};

// How the lines along an axis lie in one array.
struct LineSide {
    DType dtype;
    Walk lines;
    i64 step;
    bool by_rows;  // neighbouring lines are nearer to each other than a line's own values are
};

struct Lines {
    DType working;
    LineSide source, result;
    i64 length;
    i64 width;  // lines in a panel: whole vectors, or one
    i64 tasks;
};

// backends/cpu/resample/prefilter.py derives these.
struct Prefilter {
    Lines lines;
    double end_scale_before, end_term, end_scale_after, near_end, far_end;
    i64 horizon;
};

struct DistancePass {
    Lines lines;
    double spacing;
    bool is_first, is_last;
    double unit;  // of the spacing
};

Kernel* make_sample(const Sampling& plan);
Kernel* make_slopes(const Sampling& plan, DType dtype);
Kernel* make_deposit(const Sampling& plan, DType dtype, i64 size);
Kernel* make_resize(const Resizing& plan);
Kernel* make_prefilter(const Prefilter& plan);
Kernel* make_distance_pass(const DistancePass& plan);

template <template <class> class Generic, class... Arguments>
Kernel* make_for(DType working, const Arguments&... arguments) {
    if (working == DType::f32) return new Generic<float>(arguments...);
    return new Generic<double>(arguments...);
}

}  // namespace resample
