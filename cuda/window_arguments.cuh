// The arguments of the kernels of windows. What arguments.cuh says holds here too.
#pragma once
#include "arguments.cuh"

// ---- Windows

// Output o has taps `dilation` apart from o * pace + start to `reach` further on, and input i lies at i * base.
struct Axis {
    i64 pace, start, reach;
    i64 end;  // where the last input lies
    KNOWN Divisor base, dilation;
    KNOWN Divisor step;  // from one input that is read to the next
};

// From a place along a padded axis to the input there. If the values repeat, the place is shifted into the period and
// mirrored. Otherwise `low` is taken off.
struct Border {
    Divisor period;
    i64 shift, mirror, low, size;
    KNOWN i64 repeats;
    KNOWN i64 cuts;  // what still lies outside holds no input
};

// What a constant border holds in one pass: the reduction of `copies` of a number.
struct Constant {
    i64 value;
    KNOWN i64 copies;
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
    KNOWN i64 bordered;
    i64 packs, pack_stride, planes, plane_stride, chunk, teams;
    Divisor width, lanes, tiles, parts;
};

// ---- Patches: what a block's box of outputs reads, in shared memory. Axes come innermost first.

// From a place along a padded axis to the operand. Every `base`th place holds an input.
struct Track {
    Border border;
    KNOWN Divisor base;
    i64 stride;
    i64 weight;  // of a step along the input, in a position
};

// Points that a block's threads share out. A thread keeps one of the `width` columns that the first `fixed` axes make,
// and takes every `step`th of the lines that the others make.
struct Lattice {
    KNOWN Divisor sizes[5], width;
    KNOWN i64 fixed, lines, step;
    KNOWN i64 last;               // of the axes that have more than one point
    KNOWN i64 first, pitches[5];  // where the points lie in the patch
};

struct PatchAxis {
    Track track;
    Divisor boxes;
    KNOWN i64 box, advance;  // the outputs and the places from one box to the next
    KNOWN Divisor spread;    // so many neighbouring outputs have the same window
    KNOWN i64 split;         // if not 0, the cells from this one on lie `leap` places further
    i64 leap, outputs, output_stride;
    i64 by_tap, by_output;      // the strides of the companion
    KNOWN i64 companion_pitch;  // from output to output, once it is staged
};

// A pass along one axis within the patch.
struct Sweep {
    Lattice runs;
    KNOWN i64 window, tap_pitch, output_pitch;
    KNOWN i64 jump;  // over a run's core, in cells
    const void* weights;
    KNOWN i64 dtype, weights_at;  // the byte of the patch where they are staged
    i64 by_tap;
};

// One of the nested loops over the taps that sweeps leave.
struct TapLoop {
    KNOWN Divisor taps;
    KNOWN i64 pitch, by_tap;
};

struct Patch {
    KNOWN i64 rank, swept, unrolled;
    KNOWN i64 batch;  // the loads that a thread has in flight
    PatchAxis axes[5];
    Lattice places, outputs;
    Sweep sweeps[3];
    TapLoop loops[3];  // innermost in the window first
};

// A core stands for the taps in the middle of a long window, which the windows of one run share.
struct Tile {
    Terms terms, cores;
    Rule rule;
    Results results;
    Constant constant;
    Patch patch;
    Axis counted[5];  // whose taps a mean divides by
    i64 core_strides[5], last_cores[5];
};

// ---- Stencils: windows that are taken tap by tap

struct Filter {
    Terms terms;
    Terms companion;  // a correlation's weights, the cotangent of its result, or a footprint's heights
    Rule rule;
    Quantile quantile;
    Results results;
    const u8* footprint;      // a bit for each tap
    KNOWN i64 holes[2];       // or, in a small window, for each place that is no tap
    const void* border_term;  // if null, that term's bytes are in `constant`
    i64 constant;
    KNOWN i64 fills, saturates, precise, skips_zeros;
    KNOWN i64 adds_floats;  // heights are added in float32
};

struct Staged {
    Filter filter;
    Patch patch;
    Lattice companions;
    KNOWN i64 companions_at, present_at;  // bytes of the patch. If every tap is a term, the latter is 0.
    KNOWN i64 listed, cells[25];          // for a sorting network, where the listed taps lie in the patch
};

// Tap j of output o lies at o * pace + j * dilation on the padded axis.
struct FarAxis {
    Track track;
    Divisor outputs, window;
    Divisor place;  // of a step along the window, in a tap's number
    i64 pace, dilation;
    i64 by_tap, by_output;  // the strides of the companion
};

// A window is `rows` rows along the `inner` axis. The lanes of an output share out both.
struct Far {
    Filter filter;
    KNOWN i64 rank, inner;
    FarAxis axes[12], along;
    Divisor outputs, lanes_along;
    i64 rows, lanes_across;
};

// Bytes that a plan holds, on their way to scratch memory. Unlike a copy from the host, a graph can capture this.
struct Inscribe {
    i64* result;
    i64 count;
    i64 words[256];
};
