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

enum class Method { tiles, dots, grouped_dots, short_rows, pair_tiles };

enum class WeightOrder {
    packed,
    along_n,  // in long runs of n, which few rows sweep along
    other,
};

// The shapes of the compiled loops, which the planner reads.
constexpr int TILE_ROWS = REGISTERS * 3 / 8, HELD_ROWS = REGISTERS / 4, STREAMED_ROWS = 3;
constexpr int GROUPED_ROWS = VECTOR_BYTES / 16;  // of x, in one vector of grouped dot products
constexpr int GROUPED_VECTORS = 3, GROUPED_COLUMNS = REGISTERS / 4;
constexpr i64 LONGEST_CHAIN = 512, SHORTEST_CHAIN = 8;
constexpr i64 SWEPT_ROWS = 24;  // with more, it pays to gather runs of n
constexpr i64 FEW_ROWS = 6;     // with more, it pays to widen half types once
constexpr i64 FEWEST_ROWS = 3;  // these leave a product bound by memory alone

// Few rows take a wider strip, for enough independent sums, and to stream several panels from memory at once.
constexpr int tile_vectors(i64 rows) { return rows == 1 && VECTOR_BYTES < 64 ? 8 : 2 * rows < TILE_ROWS ? 4 : 2; }

struct Product {
    i64 m, k, n, k_slice;
    MatrixLayout x, weights;  // the rows of packed weights are their panels
    DType dtype;
    bool packed, biased;
    i64 bias_stride;
    double low, high;

    Method method;
    bool swapped;  // the method finds the transpose, with x and the weights in each other's places
    i64 chain;     // the most values of k that are summed in registers
    bool cached;   // the operand that streams past needs no prefetching
    WeightOrder order;
    bool x_streams;  // its rows are long and far away, so they come in a tile at a time

    i64 block_rows, block_columns;
    i64 longest_part;                   // of k
    i64 parts_at_once, parts_per_task;  // if threads share the parts, and otherwise 0
};

// Whether this build, on this CPU, has `Method::pair_tiles`.
bool has_pair_tiles();

Kernel* make_product(const Product& product);
