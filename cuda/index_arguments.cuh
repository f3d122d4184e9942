// The arguments of the kernels of indices. What arguments.cuh says holds here too.
#pragma once
#include "arguments.cuh"

struct Indices {
    const void* values;
    KNOWN i64 dtype, mode;
    i64 limit;
};

struct Check {
    Indices indices;
    i64 count, least;
    KNOWN i64 ascending;  // they are a bag's offsets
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
    KNOWN i64 source_dtype, dtype;
    i64 count;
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
    KNOWN i64 dtype;
    i64 index_stride, row_stride, step;
};

// For each entry and head, `lanes` threads take the dot product of a row of one table with a row of another.
struct RowDots {
    Rows left, right;
    void* result;
    KNOWN i64 dtype;
    i64 count, width;
    KNOWN Divisor lanes;
    Divisor heads;
    Walk walk;  // the heads: the left table, the right one
};

// One pass of a radix sort, by the digit of `bits` bits at `shift`. Each key takes a word of cargo along, which by
// default is its number. `counts` has a row of digit counts for each block, and `totals` for each 32 blocks.
// A single block needs neither.
struct Sort {
    const void* keys;
    const void* cargo;
    void* sorted_keys;
    void* sorted_cargo;
    void* counts;
    u64* totals;
    KNOWN i64 bits;
    i64 count, shift, per_block, blocks, cargo_stride;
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

// The keys of sorted entries' terms, column after column. A block takes `depth` entries of `width` columns.
struct ColumnKeys {
    Terms terms;
    const i64* order;
    const i64* rows;
    void* keys;
    KNOWN Divisor width, depth;
    i64 size, row_stride, columns;
    Divisor across;
    Walk walk;  // the columns: the terms
};

// The terms are those of ColumnKeys. A team of `lanes` threads takes one column of one slot.
struct SegmentQuantiles {
    const void* terms;
    Quantile quantile;
    Results results;
    const i64* keys;
    const i64* order;
    KNOWN i64 source, lanes;
    i64 size, slots, slot_stride;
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
    KNOWN i64 stage, source, dtype;
    i64 count, scale;
    Walk walk;  // the indices, the slots
};
