// The arguments of the kernels of resampling and distances. What arguments.cuh says holds here too.
#pragma once
#include "line_arguments.cuh"

enum Extension { PAD_CONSTANT, PAD_EDGE, PAD_REFLECT, PAD_SYMMETRIC, PAD_WRAP };
enum Beyond { BEYOND_EXTEND, BEYOND_DROP, BEYOND_CYCLE, BEYOND_FOLD };
enum Placing { POINTS_LISTED, POINTS_BY_MATRIX, POINTS_STRETCHED };

struct Spline {
    KNOWN i64 order, extension, beyond;
    KNOWN i64 ripples;      // the table holds coefficients, which settle on the border's value only gradually
    KNOWN i64 rounds_away;  // ties of an integer result
    i64 constant, missing;  // the bits of doubles
};

struct SampledAxis {
    i64 size, stride;
    i64 row, in_points;  // its row of the points, and where that starts
    KNOWN i64 derivative;
    Divisor period;
    double lead, scale, divisor, inverse, shift;  // of a stretch
};

struct GridAxis {
    Divisor size;
    i64 stride;     // in the values
    i64 in_points;  // the stride of listed points, or where a matrix has this axis's column
    KNOWN Divisor box;
    Divisor boxes;
};

// A table, some points, and a value for each point and batch. Batches are planes of channels.
// A block takes a box of points for a `group` of channels, which `lanes` neighbouring threads share out.
struct Sampling {
    void* table;
    const void* points;
    void* values;
    KNOWN i64 table_dtype, points_dtype, values_dtype;
    KNOWN i64 placing, rank, grid_rank;
    Spline spline;
    SampledAxis axes[3];  // innermost in the table first
    GridAxis grid[3];     // innermost first
    i64 last_column;      // of a matrix
    KNOWN Divisor group, lanes;
    KNOWN i64 elements;  // of a box, times the lanes
    KNOWN i64 unit;      // that a patch is aligned to along its innermost axis, or 0 to stage none
    Divisor channels, groups;
    i64 channel_strides[2];
    Walk planes;  // the table, the values
};

// Sums in fixed point. `tops` has the largest exponent among each sum's terms, and a word has `bits` below that.
struct FixedSums {
    int* tops;
    u64* high;
    u64* low;
    i64 bits;
};

// With no `high` words, it finds the tops. With no tops, it adds integers as they are.
struct Deposit {
    FixedSums sums;
    Sampling sampling;
};

struct Settle {
    FixedSums sums;
    void* result;
    KNOWN i64 dtype;
    i64 count;
};

// The lanes of a point share out all its batches.
struct SampleSlopes {
    void* result;
    KNOWN i64 dtype;
    i64 count, batches;
    Sampling sampling;
};

// A warp sums its share of one row of slopes, each times one coordinate of its point: a part of an entry of a matrix.
struct MatrixSlopes {
    const double* slopes;
    double* parts;
    i64 count, share, warps;
    Divisor rows, columns;
    KNOWN i64 rank;
    Divisor sizes[3];  // of the grid, innermost first
};

struct Prefilter {
    const void* source;
    void* result;
    KNOWN i64 source_dtype, dtype, extension, reach;
    Divisor period;
    double constant;
    double before, after;  // what multiplies both ends of a line
    Strips strips;
    Lines lines;
};

// ---- Distances

// Squares are left as doubles for the next axis, and the last one gives their roots times the `unit`.
struct Squares {
    void* values;
    KNOWN i64 dtype, takes_root;
    double spacing, unit;
};

// The arrays are dense, as (outer, steps, inner). `since` and `until` count the steps to a zero, or past the end.
struct Gaps {
    const void* since;
    const void* until;
    KNOWN i64 dtype;
    Squares result;
    i64 count;
    Divisor steps, inner;
};

// For every `pace`th step, the one whose parabola is lowest there. `coarser` has those of an earlier launch.
struct Envelope {
    const double* squares;
    const void* coarser;
    void* winners;
    KNOWN i64 dtype;
    Squares result;
    i64 count, steps, pace;
    Divisor outputs, inner;
};
