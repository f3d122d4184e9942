// A matrix product as the planner describes it: result = clamp(x @ weights.T + bias).
#pragma once
#include <vector>

#include "core/dtypes.hpp"

constexpr int PANEL = 16;  // primitives.PANEL

struct RowAxis {
    i64 size, stride, result_stride;  // the last counts rows of the result
};

// An operand's rows, each of k values that are `step` apart. Strides count elements.
struct MatrixLayout {
    DType dtype;
    std::vector<RowAxis> axes;  // innermost first
    i64 step;
};

enum class Method { tiles, swapped_tiles, dots, short_rows };  // in the order of METHODS in the planner

struct Product {
    i64 m, k, n, k_slice;
    MatrixLayout x, weights;  // the rows of packed weights are their panels
    DType dtype;
    bool packed, biased;
    i64 bias_stride;
    double low, high;
    Method method;
};

Kernel* plan_product(const Product& product);
