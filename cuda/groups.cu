// What segments and edges need besides a reduction: quantiles, the steps of a softmax, and dot products of rows.
#include "indices.cuh"
#include "quantiles.cuh"

// The first entry whose key is at least `key`. Dropped entries, which are last, count as the greatest.
INLINE i64 first_entry(const SegmentQuantiles& task, i64 key) {
    return first_that(0, task.size, [&](i64 entry) { return u64(task.keys[entry]) >= u64(key); });
}

// A selection reads its terms many times, so they are first laid side by side. Rows are read, and columns written.
template <class Key>
INLINE void column_keys(const ColumnKeys& task) {
    constexpr int CELLS = 4 * THREADS;
    __shared__ Key cells[CELLS + WARP];
    const int pitch = task.depth.value + 1;  // odd, so that a row's cells lie in different banks
    i64 first_number = blockIdx.x;
    const i64 first_column = peel(first_number, task.across) * task.width.value;
    first_number *= task.depth.value;
#pragma unroll
    for (int done = 0; done < CELLS; done += THREADS) {
        int row = done + threadIdx.x;
        const int column = peel(row, task.width);
        const i64 entry = task.order[lesser(first_number + row, task.size - 1)];
        const i64 along = visit(task.walk, lesser(first_column + column, task.columns - 1)).at[0];
        const i64 offset = (task.rows ? task.rows[entry] : entry) * task.row_stride + along;
        cells[column * pitch + row] = key_of<Key>(task.terms.values, task.terms.dtype, offset);
    }
    __syncthreads();
#pragma unroll
    for (int done = 0; done < CELLS; done += THREADS) {
        int column = done + threadIdx.x;
        const int row = peel(column, task.depth);
        if (first_column + column < task.columns && first_number + row < task.size)
            static_cast<Key*>(task.keys)[(first_column + column) * task.size + first_number + row] =
                cells[column * pitch + row];
    }
}

template <class Key>
INLINE void segment_quantiles(const SegmentQuantiles& task) {
    const Team team(task.lanes);
    i64 slot = team.number;
    const i64 column = peel(slot, task.columns);
    if (slot >= task.slots) return;
    const i64 begin = first_entry(task, slot), end = first_entry(task, slot + 1);
    if (begin >= end) return;
    const Key* const terms = static_cast<const Key*>(task.terms) + column * task.size;
    const auto each = [&](auto visit) {
#pragma unroll 1
        for (i64 number = begin + team.lane; number < end; number += team.lanes) visit(terms[number], number);
    };
    const i64 offset = slot * task.slot_stride + visit(task.walk, column).at[1];
    select<Key, i64>(task.quantile, task.results, task.source, offset, each, team);
    i64* const positions = task.results.extra;
    if (team.lane == 0 && positions && positions[offset] >= 0)
        positions[offset] = modulo(task.order[positions[offset]], task.plane);
}

template <class Value>
INLINE Value softmax_step(const Softmax& task, i64 number, i64 slot) {
    const Value x = read_as<Value>(task.terms, task.source, number), lowest = -infinity();
    const Value g = task.cotangent ? read_as<Value>(task.cotangent, task.source, number) : 0;
    if (task.stage == PRODUCTS) return x == 0 ? 0 : x * g;
    const Value top = task.tops && slot != DROPPED<i64> ? static_cast<const Value*>(task.tops)[slot] : 0;
    if (slot == DROPPED<i64> || top == lowest) return task.stage == LOG_SOFTMAX ? lowest : 0;
    if (task.stage == EXPONENTIALS) return exp(x - top);
    const Value total = static_cast<const Value*>(task.totals)[slot];
    if (task.stage == SOFTMAX) return exp(x - top) / total;
    if (task.stage == LOG_SOFTMAX) return x - top - log(total);
    if (task.stage == GRADIENT) return x == 0 ? 0 : x * (g - total);
    return g - exp(x) * total;
}

template <class Value>
INLINE void softmax(const Softmax& task) {
    const Share share(task.indices, task.walk, task.count);
#pragma unroll
    for (int i = 0; i < Share::SIZE; ++i) {
        if (Share::number(i) >= task.count) return;
        const i64 index = resolve(task.indices, share.values[i]);
        const i64 slot = index == DROPPED<i64> ? index : index * task.scale + share.offsets[i].at[1];
        write_as(task.result, task.dtype, Share::number(i), softmax_step<Value>(task, Share::number(i), slot));
    }
}

INLINE i64 row_of(const Rows& rows, i64 entry) {
    return resolve(rows.indices, read_integer(rows.indices.values, rows.indices.dtype, entry * rows.index_stride));
}

// Neighbouring lanes load neighbouring values.
template <class Stored>
INLINE void row_dots(const RowDots& task) {
    const Rows &left = task.left, &right = task.right;
    i64 number = thread_number();
    const int lane = peel(number, task.lanes), lanes = task.lanes.value;
    Wide<Stored> total = 0;
    if (number < task.count) {
        i64 entry = number;
        const Offsets head = visit(task.walk, peel(entry, task.heads));
        const i64 a = row_of(left, entry), b = row_of(right, entry);
        const auto at = [](const Rows& rows, i64 row, i64 head, i64 column) {
            return read<Stored, 1>(rows.values, rows.dtype, row * rows.row_stride + head + column * rows.step).at[0];
        };
        const i64 width = a == DROPPED<i64> || b == DROPPED<i64> ? 0 : task.width;
#pragma unroll 4
        for (i64 column = lane; column < width; column += lanes)
            total = multiply_add(at(left, a, head.at[0], column), at(right, b, head.at[1], column), total);
    }
    total = over_lanes(total, lanes, [](auto a, auto b) { return multiply_add(b, Wide<Stored>(1), a); });
    if (lane == 0 && number < task.count) write_as(task.result, task.dtype, number, total);
}
