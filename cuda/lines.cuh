// Where a thread's line lies, and its place in a block's tile of lines.
#pragma once
#include "numbers.cuh"

// Of a line's first result, in an array that has so many for each line.
INLINE i64 origin_of(const Lines& lines, i64 line, i64 results) {
    const i64 inner = peel(line, lines.inner);
    return line * results * lines.inner.value + inner;
}

// Where a line's step lies in each array.
INLINE Offsets moved_along(const Lines& lines, Offsets starts, i64 step) {
    for (int array = 0; array < 3; ++array) starts.at[array] += step * lines.strides[array];
    return starts;
}

struct Strip {
    int lane, column;
    int beside;      // its place among the lines that lie side by side
    i64 bundle;      // the block's number among those that lie side by side
    i64 tile, line;  // a thread that is not busy has a line that is safe to read
    bool is_busy;

    INLINE Strip(const Lines& lines, const Strips& strips, i64 block) : tile(block) {
        int rest = threadIdx.x;
        beside = peel(rest, strips.side);
        lane = peel(rest, strips.lanes);
        column = rest * int(strips.side.value) + beside;
        bundle = peel(tile, strips.across);
        line = bundle * strips.width + column;
        is_busy = column < int(strips.width) && line < lines.count;
        line = lesser(line, lines.count - 1);
    }
};

INLINE u64 key_at(const Sorted& sorted, i64 place) {
    return sorted.wide ? static_cast<const u64*>(sorted.keys)[place] : static_cast<const u32*>(sorted.keys)[place];
}

INLINE i64 read_index(const void* from, int dtype, i64 offset) {
    return dtype == INT32 ? static_cast<const int*>(from)[offset] : static_cast<const i64*>(from)[offset];
}

INLINE void write_index(void* to, int dtype, i64 offset, i64 index) {
    if (dtype == INT32) static_cast<int*>(to)[offset] = index;
    else static_cast<i64*>(to)[offset] = index;
}
