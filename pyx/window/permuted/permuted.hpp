// The permuting kernel, for windows whose taps do not lie lane by lane beside their outputs: those with strides or
// holes, and bins.
#pragma once
#include "window/kernels.hpp"

namespace window {

// SSE2 has no instruction that permutes lanes by a vector of their numbers.
#if defined(__x86_64__) && VECTOR_BYTES == 16
constexpr bool HAS_PERMUTES = false;
#else
constexpr bool HAS_PERMUTES = true;
#endif

constexpr size_t MOST_PERMUTED_DIMS = 8;

// A row of outputs is cut into cycles, and each cycle into groups that fit a vector.
struct Grouping {
    i64 channels;                    // the last dim's elements are pixels of this many values
    i64 cycle;                       // in pixels
    i64 group;                       // in values
    i64 first_regular, end_regular;  // these cycles differ only in where they start
    std::vector<i64> tile;           // the outputs on each dim but the last, and then the cycles
    bool prefetches;                 // each tile fetches the next
};

Splittable* make_permuted(const Problem& problem, const Grouping& grouping);

}  // namespace window
