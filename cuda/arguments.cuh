// Each kernel's one argument. backends/cuda/arguments.py reads this file to pack them, so it holds only enums and
// structs of 8-byte fields. Offsets and strides count elements. A pointer that is not needed is null.
#pragma once

using i64 = long long;
using u64 = unsigned long long;

enum DType { BOOL, INT8, UINT8, INT16, UINT16, INT32, UINT32, INT64, UINT64, FLOAT16, BFLOAT16, FLOAT32, FLOAT64 };
enum Operation { SUM, PROD, LOGSUMEXP, MAX, REPLACE };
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
    i64 skips_nan, logical;
    i64 empty;  // a number: the bits of a double, or an integer
};

// `extra` holds the positions or counts that an earlier pass left beside its values.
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
};

// ---- Windows

// Output o has taps `dilation` apart from o * pace + start to `reach` further on, and input i lies at i * base.
struct Axis {
    i64 pace, start, reach;
    i64 end;  // where the last input lies
    Divisor base, dilation;
    Divisor step;  // from one input that is read to the next
};

struct Window {
    Axis axis;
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
    i64 packs, pack_stride, planes, plane_stride, chunk, teams;
    Divisor width, lanes, tiles, parts;
};

// A window of stride 1, less the `skipped` taps in its middle that the cores stand for.
struct Line {
    i64 size, outputs, window, low, skipped, stride, weight;
    Axis counted;
};

// The array is (planes, rows, columns). A strip is RUN rows of `width` input columns, which give `kept` outputs.
struct Tile {
    Terms terms, cores;
    Rule rule;
    Results results;
    Line rows, columns;
    Divisor channels;  // columns to a step along the windowed axis
    Divisor step;      // columns from tap to tap
    i64 shear;         // if not 0, the rows are pieces of one long row, each this much further along it
    i64 planes, plane_stride, kept, strips;
    Divisor width, across, down;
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
struct Entries {
    Indices indices, offsets;
    void* slots;
    void* sources;
    i64 count, scale, first_slot, bags, offset_stride;
    Divisor per_bag;
    Walk walk;  // the indices, the table, the updates
};

// For each entry of some bags: the dot product of a row of the table with its bag's own row.
struct BagDots {
    const void* table;
    const void* rows;
    const i64* slots;
    const i64* bags;
    void* result;
    i64 table_dtype, rows_dtype, dtype, count, width, table_stride, table_step, rows_stride, rows_step;
};

// One pass of a radix sort. `counts` has a row of digit counts for each block, and `totals` for each 32 blocks.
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
    i64 size, chunk, row_stride, slot_stride, first_slot, include_self;
    Divisor packs;
    Divisor plane;  // an entry's position is its number modulo this
    Walk walk;      // the packs of a row: the terms, the results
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
    i64 dtype, count, size, lanes;
    double low, high;
};
