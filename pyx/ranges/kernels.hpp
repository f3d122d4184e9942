// The kernels that find ranges and reduce them.
#pragma once
#include "ranges/problem.hpp"

// The arrays are the labels, the order, the first place of each place's group, and whether the labels were sorted.
struct Ordering {
    Flat labels;
    i64 length;
    DType place;
    i64 tasks;
    int digit_bits;  // at most
};

// The last two arrays are the starts, and the first place whose time is missing or falls. The times are dense.
struct Trail {
    Flat times, firsts;
    i64 length;
    DType place;
    u64 whole_reach;  // for rows and for integer times
    double reach;
    bool is_strict, has_nat;
    i64 tasks;
};

Kernel* make_group_order(const Ordering& plan);
Kernel* make_trailing(const Trail& plan);
Kernel* make_range_folds(const Problem& problem);
Kernel* make_ranked_ranges(const Problem& problem);
