// Each kernel's one argument. backends/cuda/arguments.py reads this file to pack them, so it holds only enums and
// structs of 8-byte fields. Offsets and strides count elements. A pointer that is not needed is null.
#pragma once

using i64 = long long;
using u64 = unsigned long long;
using u8 = unsigned char;

enum DType { BOOL, INT8, UINT8, INT16, UINT16, INT32, UINT32, INT64, UINT64, FLOAT16, BFLOAT16, FLOAT32, FLOAT64 };
enum Operation { SUM, PROD, LOGSUMEXP, MAX, REPLACE };
enum Lift { ITSELF, NONZERO, NOT_NAN };
enum Method { LINEAR, MIDPOINT, LOWER, HIGHER, NEAREST };
enum Stage { EXPONENTIALS, PRODUCTS, SOFTMAX, LOG_SOFTMAX, GRADIENT, LOG_GRADIENT };
enum Mode { DROP, WRAP, CLIP, LOCATED };
enum Average { TOTAL, BY_COUNT, BY_TERMS };

// Division as a multiplication and a shift.
struct Divisor {
    i64 value, magic, shift;
};

struct Extent {
    Divisor size;
    i64 strides[3];
};

// Numbers the elements of a shape, innermost extent first, and gives each one's offset in three arrays.
struct Walk {
    i64 rank;
    Extent extents[32];
};

// ---- Reductions

struct Rule {
    i64 operation;
    i64 flip;  // bits to invert in each term and result, which turns a minimum into a maximum
    i64 skips_nan, lift;
    i64 empty;  // a number: the bits of a double, or an integer
};

// `extra` holds the positions or counts that an earlier pass left beside its values.
// With no dtype, which is -1, the values are a reducer's whole states.
struct Terms {
    const void* values;
    const i64* extra;
    i64 dtype;
};

struct Results {
    void* values;
    i64* extra;
    i64 dtype, average, has_init;
    i64 init;  // a number
    i64 min_count, takes_root;
    double ddof;
};

struct Quantile {
    double q;
    i64 method, skips_nan;
};

// Makes the results that have too few terms missing.
struct Censor {
    Results results;
    const i64* counts;
    i64 count;
};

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
    i64 rank;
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
    Terms companion;  // a correlation's weights, or the cotangent of its result
    Rule rule;
    Quantile quantile;
    Results results;
    const u8* footprint;      // a bit for each tap
    const void* border_term;  // if null, that term's bytes are in `constant`
    i64 constant, fills, saturates;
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

// ---- Lookups

struct Indices {
    const void* values;
    i64 dtype, mode, limit;
};

struct Check {
    Indices indices;
    i64 count, least;
    i64 ascending;  // they are a bag's offsets
    int* fault;
    Walk walk;  // the indices
};

// Adds one coordinate, `index / divisor % size`, times its stride to the offsets found so far.
struct Locate {
    Indices indices;
    i64 count, first, stride;
    Divisor divisor, size;
    i64* offsets;
    Walk walk;  // the indices
};

struct Gather {
    Indices indices;
    const void* table;
    void* result;
    i64 count, scale;
    i64 fill;   // eight bytes of it
    Walk walk;  // the indices, the table
};

struct Convert {
    const void* source;
    void* result;
    i64 source_dtype, dtype, count;
    Walk walk;  // the source, the result
};

// For each index: its slot in the table, and where its update is or which bag it belongs to.
// Given the `order` that sorts them, the slots come out sorted, and `sorted_order` gets a copy of it.
struct Entries {
    Indices indices, offsets, order;
    void* slots;
    void* sorted_order;
    void* sources;
    u64* totals;  // of the sort that follows, which this clears
    i64 count, scale, first_slot, bags, offset_stride, order_stride, total_count;
    Divisor per_bag;
    Walk walk;  // the indices, the table, the updates
};

// The rows of a table that an index names.
struct Rows {
    Indices indices;
    const void* values;
    i64 dtype, index_stride, row_stride, step;
};

// For each entry and head, `lanes` threads take the dot product of a row of one table with a row of another.
struct RowDots {
    Rows left, right;
    void* result;
    i64 dtype, count, width;
    Divisor lanes, heads;
    Walk walk;  // the heads: the left table, the right one
};

// One pass of a radix sort. `counts` has a row of digit counts for each block, and `totals` for each 32 blocks.
// A single block needs neither.
struct Sort {
    const void* keys;
    const void* order;
    void* sorted_keys;
    void* sorted_order;
    void* counts;
    u64* totals;
    i64 count, shift, per_block, blocks;
};

// Entry i sends row `rows[order[i]]` of the terms to slot `keys[i]`, and stands for `counts[i]` terms.
struct Segments {
    Terms terms, weights;
    Rule rule;
    Results results, partials;
    const void* keys;
    const void* order;
    const void* rows;
    const void* counts;
    void* partial_keys;
    void* partial_counts;
    i64 size, chunk, row_stride, weight_stride, slot_stride, first_slot, include_self;
    Divisor packs;
    Divisor plane;  // an entry's position is its number modulo this
    Walk walk;      // the packs of a row: the terms, the results, the weights
};

// The entries are as for Segments. A team of `lanes` threads takes one column of one slot.
struct SegmentQuantiles {
    Terms terms;
    Quantile quantile;
    Results results;
    const i64* keys;
    const i64* order;
    const i64* rows;
    i64 size, slots, lanes, row_stride, slot_stride;
    Divisor columns, plane;
    Walk walk;  // the columns: the terms, the results
};

// One elementwise step of a softmax, on dense terms. `tops` and `totals` hold a maximum and a sum for each slot.
struct Softmax {
    Indices indices;
    const void* terms;
    const void* cotangent;
    const void* tops;
    const void* totals;
    void* result;
    i64 stage, source, dtype, count, scale;
    Walk walk;  // the indices, the slots
};

// ---- Products

// k is cut into slices, those into parts, and those into pieces. Each part has a result of its own.
struct Product {
    const void* x;
    const void* weights;
    const void* bias;
    void* result;
    i64 weights_dtype, bias_dtype, dtype, m, n, k;
    i64 x_row, x_k, weights_panel, weights_n, weights_k, bias_stride;
    i64 slice, part, piece, parts;
    Divisor slice_parts, down, across;
    double low, high;
};

struct Total {
    const void* parts;
    void* result;
    const void* bias;
    i64 dtype, count, size, lanes, bias_stride;
    Divisor columns;
    double low, high;
};
