// The arguments of the kernels of windows. What arguments.cuh says holds here too.
#pragma once
#include "arguments.cuh"

// ---- Windows

// Output o has taps `dilation` apart from o * pace + start to `reach` further on, and input i lies at i * base.
struct Axis {
    i64 pace, start, reach;
    i64 end;  // where the last input lies
    Divisor base, dilation;
    Divisor step;  // from one input that is read to the next
};

// From a place along a padded axis to the input there: shift it into the period, mirror it, and take off `low`.
struct Border {
    Divisor period;
    i64 shift, mirror, low, size;
    i64 cuts;  // what still lies outside holds no input
};

// What a constant border holds in one pass: the reduction of `copies` of a number.
struct Constant {
    i64 value, copies;
};

struct Window {
    Axis axis;
    Border border;
    Axis counted;  // whose taps a mean divides by
    Divisor outputs;
    i64 stride;
    i64 weight;  // of a step along the input, in a position
};

// The array is (planes, up to three windowed axes, packs), and each thread takes `repeat` planes.
struct Direct {
    Terms terms;
    Rule rule;
    Results results;
    KNOWN i64 rank;
    Window windows[3];  // innermost first
    Divisor packs;
    i64 pack_stride, planes, plane_stride, repeat;
    Divisor plane_packs;
};

// The array is (planes, one axis, packs). A team of `width * lanes` threads reduces `chunk` taps for `width` packs.
struct Fold {
    Terms terms;
    Rule rule;
    Results results;
    Window window;
    Constant constant;
    i64 packs, pack_stride, planes, plane_stride, chunk, teams;
    Divisor width, lanes, tiles, parts;
};

// A window of stride 1, less the `skipped` taps in its middle that the cores stand for.
struct Line {
    i64 size, outputs, window, low, skipped, stride, weight;
    Axis counted;
    Border border;
};

// The array is (planes, one axis, channels), and each thread takes RUN windows.
struct Slide {
    Terms terms, cores;
    Rule rule;
    Results results;
    Line line;
    Constant constant;
    i64 planes, plane_stride, channel_stride;
    Divisor channels, runs;
};

// The array is (planes, rows, columns). A strip is RUN rows of `width` input columns, which give `kept` outputs.
struct Tile {
    Terms terms, cores;
    Rule rule;
    Results results;
    Line rows, columns;
    Constant constant;
    Divisor channels;  // columns to a step along the windowed axis
    Divisor step;      // columns from tap to tap
    i64 shear;         // if not 0, the rows are pieces of one long row, each this much further along it
    i64 planes, plane_stride, kept, strips;
    Divisor width, across, down;
};

// ---- Stencils: windows that are taken tap by tap

// Tap j of output o lies at o * pace + j * dilation on the padded axis, and every `base`th place holds an input.
struct StencilAxis {
    Border border;
    Divisor outputs, window, base;
    Divisor place;              // of a step along the window, in a tap's number
    Divisor box, boxes, patch;  // a block's outputs, the number of blocks, and the places that a block reads
    i64 pace, dilation, stride, weight;
    i64 by_tap, by_output;  // the strides of the companion
};

// One of the nested loops over a window in a patch.
struct Sweep {
    i64 taps, pitch, by_tap;
};

struct Stencil {
    Terms terms;
    Terms companion;  // a correlation's weights, the cotangent of its result, or a footprint's heights
    Rule rule;
    Quantile quantile;
    Results results;
    const u8* footprint;      // a bit for each tap
    const void* border_term;  // if null, that term's bytes are in `constant`
    i64 constant, fills, saturates, precise, skips_zeros;
    i64 gapless;  // every tap is a term
    i64 outputs, box, patch, rank;
    i64 share;  // the threads of an output, or the outputs of a thread
    Divisor taps;
    StencilAxis axes[12];  // innermost in memory first
    Sweep sweeps[3];       // innermost in the window first
    i64 listed;
    i64 cells[25];  // for a sorting network, where the listed taps lie in the patch
};

// Bytes that a plan holds, on their way to scratch memory. Unlike a copy from the host, a graph can capture this.
struct Inscribe {
    i64* result;
    i64 count;
    i64 words[256];
};
