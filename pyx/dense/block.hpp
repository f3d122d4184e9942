// What the methods have in common: the operands, and the block of the result that one is asked for.
#pragma once
#include "core/range.hpp"
#include "dense/copying.hpp"
#include "dense/lookahead.hpp"
#include "dense/product.hpp"

// Calls visit(run, offset, result row) for each evenly spaced run of `rows`; `run.first` counts from their start.
template <class Visit>
void for_each_run(const std::vector<RowAxis>& axes, Range rows, Visit visit) {
    for (i64 done = 0; done < rows.count;) {
        i64 rest = rows.first + done, offset = 0, result_row = 0;
        const i64 count = std::min(rows.count - done, axes[0].size - rest % axes[0].size);
        for (const RowAxis& axis : axes) {
            offset += rest % axis.size * axis.stride;
            result_row += rest % axis.size * axis.result_stride;
            rest /= axis.size;
        }
        visit(Range{done, count}, offset, result_row);
        done += count;
    }
}

struct Matrix {
    const char* data;
    DType dtype;
    i64 item_bytes, stride, step;
    const std::vector<RowAxis>& axes;

    Matrix(const char* data, const MatrixLayout& layout)
        : data(data), dtype(layout.dtype), item_bytes(size_of(dtype)), stride(layout.axes[0].stride), step(layout.step),
          axes(layout.axes) {}

    bool is_flat() const { return axes.size() == 1; }
    const char* at(i64 row, i64 place) const { return data + (row * stride + place * step) * item_bytes; }

    template <class T>
    void copy(Range rows, Range depth, T* to, i64 pitch) const {
        for_each_run(axes, rows, [&](Range run, i64 offset, i64) {
            copy_block(dtype, at(0, depth.first) + offset * item_bytes, stride, step, run.count, depth.count,
                       to + run.first * pitch, pitch);
        });
    }

    Lookahead lookahead(Range rows, Range depth, i64 turns) const {
        if (!is_flat() || rows.count <= 0 || depth.count <= 0 || (step != 1 && stride != 1)) return {};
        const char* first = at(rows.first, depth.first);
        if (step == 1) return {first, rows.count, depth.count * item_bytes, stride * item_bytes, turns};
        return {first, depth.count, rows.count * item_bytes, step * item_bytes, turns};
    }
};

template <class T>
struct Clamp {
    T low, high;

    template <class Value>
    ALWAYS_INLINE Value operator()(Value value) const {  // NaN fails both tests
        const Value lowest = low - Value{}, highest = high - Value{};
        value = lowest > value ? lowest : value;
        return highest < value ? highest : value;
    }
};

// sums[i * pitch + j] = clamp(bias[j] + the product of row i and column j over `depth`), counting from the block's corner.
template <class T>
struct Block {
    Range rows, columns, depth;
    const T* bias;          // or null
    const Clamp<T>* clamp;  // or null
    T* sums;
    i64 pitch;
};

// What a method tells the scheduler about the blocks that suit it.
struct BlockLimits {
    i64 most_rows, most_columns;
    i64 row_unit, column_unit;
    double row_cost, column_cost;  // of bringing one into a block, in results
    i64 chain;                     // the stretch of k that is summed in registers
};
