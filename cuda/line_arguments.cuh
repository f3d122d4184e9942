// The arguments of the kernels that run along one axis. What arguments.cuh says holds here too.
#pragma once
#include "arguments.cuh"

enum Form { ENTERING, LEAVING, SLOPES, FACTORS };

// The lines along one axis of up to three arrays. Results are dense, as (outer, that axis, inner).
struct Lines {
    i64 count, steps;
    i64 strides[3];  // of a step
    Divisor inner;
    Walk walk;  // where the lines start
};

// A block takes a tile of `width` lines, each with `lanes` threads that take `run` steps. Threads are numbered as the
// elements lie in memory: `side` lines, then the lanes, then further lines.
struct Strips {
    KNOWN Divisor side, lanes, run;
    KNOWN i64 width;
    Divisor across;  // the blocks that lie side by side
    i64 tiles;       // along a line
};

// Keys in ascending order, with the number that each had before. They have 64 bits if they are `wide`, or else 32.
struct Sorted {
    const void* keys;
    const i64* order;
    KNOWN i64 wide;
    i64 size;
};

// ---- Scans

struct Scan {
    Terms terms;  // the second array may be a recurrence's decays
    Terms weights;
    Rule rule;
    Results results;
    Sorted groups;
    Strips strips;
    u64* posted;    // the states that tiles leave for later ones: an array of `posts` for each word
    int* flags;     // for each post of a block, whether it is there yet
    int* tickets;   // how many blocks have started
    int* suspects;  // for each line, whether it must be done again in order
    i64 posts;
    i64 nodes;  // of the tree over a line's tiles, which come first among its posts
    KNOWN i64 reverse, form, adjust;
    KNOWN i64 dropped;  // the bit of a key that puts its step in no series
    i64 empty;          // a number, for such a step
    double decay, weight;
    Lines lines;  // the terms, the second array, the weights
};

// ---- Ranges

struct Bounds {
    const void* starts;
    const void* ends;
    const void* order;
    KNOWN i64 dtype, transposed;
    i64 count;
    i64 strides[3];
};

// Each line has a tree of `node_count` states, level after level. A launch builds one level, or reduces the ranges.
struct RangeTree {
    Terms terms;
    Rule rule;
    Results results;
    Bounds bounds;
    void* nodes;
    KNOWN i64 builds;
    i64 node_count;
    i64 below, own;  // where the level that is read starts, or -1 for the terms, and the one that is built
    Divisor outputs;
    Lines lines;
};

// The terms' keys, line after line.
struct LineKeys {
    Terms terms;
    Bounds bounds;
    void* keys;
    KNOWN i64 wide;
    Divisor steps;
    Lines lines;
};

// A wavelet matrix. Each level has one bit of every term's rank, and the running count of those that are set.
struct Wavelet {
    unsigned* bits;
    void* counts;
    KNOWN i64 dtype;  // of counts and ranks
    i64 size, words, levels;
};

struct WaveletLevel {
    Wavelet wavelet;
    Sorted sorted;
    const void* ranks;
    void* moved;
    u8* tallies;  // of each word's bits
    i64 level;
};

struct RangeRanks {
    Terms terms;
    Quantile quantile;
    Results results;
    Bounds bounds;
    Sorted sorted;
    Wavelet wavelet;
    Divisor outputs;
    Lines lines;
};

struct GroupStarts {
    Sorted sorted;
    void* order;
    void* firsts;
    u8* is_sorted;
    KNOWN i64 dtype;
};

struct Trail {
    const i64* times;  // or the bits of doubles
    const void* firsts;
    void* starts;
    u64* fault;
    KNOWN i64 dtype, floating, strict, has_nat;
    i64 count, time_stride, first_stride;
    i64 reach;  // a number
};
