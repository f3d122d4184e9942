// A sum or a mean over axes, as the planner describes it.
#pragma once
#include <vector>

#include "core/dtypes.hpp"

// Strides count elements.
struct Axis {
    i64 size, stride, result_stride;
};

struct Reduction {
    DType source, dtype;
    std::vector<Axis> kept, summed;  // innermost first: at least two, and at least one
    i64 offset, result_offset;       // of the element that the strides start from
    bool along_lines;                // whether the innermost axis of all is summed
    bool mean;
};

Kernel* plan_reduction(const Reduction& reduction);
