// What the methods have in common: the operands, and the block of the result that one is asked for.
#pragma once
#include <cmath>

#include "core/access.hpp"
#include "core/range.hpp"
#include "dense/copying.hpp"
#include "dense/lookahead.hpp"
#include "dense/product.hpp"

// A pitch for rows of `count` values that is an odd number of cache lines, and so spreads them over the cache's sets.
template <class T>
constexpr i64 odd_lines(i64 count) {
    constexpr i64 LINE = CACHE_LINE / sizeof(T);
    return round_up(count, LINE) | LINE;
}

// The fewest tiles that cover some rows. They are of near-equal height, since a last one of a row or two is slow.
struct Split {
    i64 first, count, least, taller;

    Split(Range rows, i64 most)
        : first(rows.first), count(ceil_div(rows.count, most)), least(rows.count / count), taller(rows.count % count) {}

    Range operator[](i64 tile) const {
        return {first + tile * least + std::min(tile, taller), least + (tile < taller)};
    }
};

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

// Contiguous rows, `pitch` apart.
template <class T>
struct Rows {
    const T* data;
    i64 pitch;
};

struct Matrix {
    const char* data;
    DType dtype;
    i64 item_bytes, stride, step;
    const std::vector<RowAxis>& axes;

    Matrix(const char* data, const MatrixLayout& layout)
        : data(data),
          dtype(layout.dtype),
          item_bytes(size_of(dtype)),
          stride(layout.axes[0].stride),
          step(layout.step),
          axes(layout.axes) {}

    bool is_flat() const { return axes.size() == 1; }
    const char* at(i64 row, i64 place) const { return data + (row * stride + place * step) * item_bytes; }

    template <class T>
    bool lies_as() const {
        return stores<T>(dtype) && step == 1 && is_flat();
    }

    // The rows where they lie, if that is allowed and a kernel can read them there, or else a copy at `to`.
    template <class T>
    Rows<T> provide(Range rows, Range depth, bool may_stay, T* to, i64 pitch) const {
        if (may_stay && lies_as<T>()) return {reinterpret_cast<const T*>(at(rows.first, depth.first)), stride};
        for_each_run(axes, rows, [&](Range run, i64 offset, i64) {
            copy_block(dtype, at(0, depth.first) + offset * item_bytes, stride, step, run.count, depth.count,
                       to + run.first * pitch, pitch);
        });
        return {to, pitch};
    }

    Region region(Range rows, Range depth) const {
        if (!is_flat() || rows.count <= 0 || depth.count <= 0 || (step != 1 && stride != 1)) return {};
        const char* first = at(rows.first, depth.first);
        if (step == 1) return {first, rows.count, depth.count * item_bytes, stride * item_bytes};
        return {first, depth.count, rows.count * item_bytes, step * item_bytes};
    }
};

template <class T>
struct Clamp {
    T low = -INFINITY, high = INFINITY;

    template <class Value>
    ALWAYS_INLINE Value operator()(Value value) const {  // NaN fails both tests
        const Value lowest = low - Value{}, highest = high - Value{};
        value = lowest > value ? lowest : value;
        return highest < value ? highest : value;
    }
};

// Replaces each value by `change` of it, which takes both vectors and single values.
template <class T, class Change>
void update(T* values, i64 count, Change change) {
    i64 i = 0;
    for (; i + LANES<T> <= count; i += LANES<T>) store(values + i, change(load(values + i)));
    for (; i < count; i++) values[i] = change(values[i]);
}

// sums[i * pitch + j] = clamp(bias[j] + the product of row i and column j over `depth`), counting from the block's
// corner.
template <class T>
struct Block {
    Range rows, columns, depth;
    const T* bias;          // or null
    const Clamp<T>* clamp;  // or null
    T* sums;
    i64 pitch;
};

// A method of finding blocks.
template <class T>
struct Multiplier {
    virtual ~Multiplier() = default;
    virtual i64 scratch_bytes(i64 rows, i64 columns) const = 0;
    virtual void run(const Matrix& x, const Matrix& weights, const Block<T>& block, Arena arena) const = 0;
};
