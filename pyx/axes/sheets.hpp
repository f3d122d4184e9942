// The two inner loops. Each adds up a sheet: some contiguous lines, evenly spaced.
//
// Both read several distant parts of the sheet at once. The hardware prefetches each stream on its own, which
// draws more from memory than one stream does, with or without prefetch instructions.
#pragma once
#include "core/lanes.hpp"

constexpr int STREAMS = 8;  // lines that are read at once, across lines

template <class T>
struct Sheet {
    const T* data;
    i64 lines, length, stride;
};

// The sums of four lines.
template <class T>
ALWAYS_INLINE Vec<T, 4> sum_four(const T* from, i64 stride, i64 length) {
    constexpr int L = LANES<T>;
    Vec<T> sums[4] = {};
    const auto add = [&](auto read) INLINE_LAMBDA {
        unrolled<4>([&](int i) INLINE_LAMBDA { sums[i] += read(from + i * stride); });
    };
    for (; length >= 2 * L; length -= 2 * L, from += 2 * L)
        add([](const T* at) INLINE_LAMBDA { return load(at) + load(at + L); });
    if (length >= L) add([](const T* at) INLINE_LAMBDA { return load(at); }), length -= L, from += L;
    if (length) add([&](const T* at) INLINE_LAMBDA { return load_first(at, length); });
    return sum_lanes<T>(sums[0], sums[1], sums[2], sums[3]);
}

// sums[i] += the values of line i
template <class T>
[[gnu::noinline]] void add_along_lines(Sheet<T> sheet, T* __restrict sums) {
    const auto [data, lines, length, stride] = sheet;
    const T* line = data;
    if (length == 2) {
        for (i64 i = 0; i < lines; i++, line += stride) sums[i] += line[0] + line[1];
        return;
    }
    if (length == 3) {
        for (i64 i = 0; i < lines; i++, line += stride) sums[i] += line[0] + line[1] + line[2];
        return;
    }
    const i64 apart = lines / 4, quarter = length / 4;
    for (i64 i = 0; i < apart; i++, line += stride) {
        const Vec<T, 4> four = sum_four(line, apart * stride, length);
        unrolled<4>([&](int j) INLINE_LAMBDA { sums[i + j * apart] += four[j]; });
    }
    for (i64 i = 4 * apart; i < lines; i++) {
        T sum = add_halves<1>(sum_four(data + i * stride, quarter, quarter))[0];
        for (i64 j = 4 * quarter; j < length; j++) sum += data[i * stride + j];
        sums[i] += sum;
    }
}

// sums[j] += value j of each line, in one pass along them.
template <class T>
ALWAYS_INLINE void add_columns(Sheet<T> sheet, T* __restrict sums) {
    constexpr int L = LANES<T>;
    const auto [data, lines, length, stride] = sheet;
    i64 j = 0;
    for (; j + 4 * L <= length; j += 4 * L) {
        Vec<T> columns[4] = {};
        const auto add_line = [&](i64 i) INLINE_LAMBDA {
            const T* const line = sheet.data + i * sheet.stride;
            unrolled<4>([&](int v) INLINE_LAMBDA { columns[v] += load(line + j + v * L); });
        };
        // With no loop, each load keeps to one line, which the hardware can then follow.
        if (lines == STREAMS) unrolled<STREAMS>(add_line);
        else
            for (i64 i = 0; i < lines; i++) add_line(i);
        unrolled<4>([&](int v) INLINE_LAMBDA { store(sums + j + v * L, load(sums + j + v * L) + columns[v]); });
    }
    for (; j + L <= length; j += L) {
        Vec<T> column{};
        for (i64 i = 0; i < lines; i++) column += load(data + i * stride + j);
        store(sums + j, load(sums + j) + column);
    }
    if (j == length) return;
    Vec<T> column{};
    for (i64 i = 0; i < lines; i++) column += load_first(data + i * stride + j, length - j);
    for (int lane = 0; j + lane < length; lane++) sums[j + lane] += column[lane];
}

// sums[j] += value j of each line
template <class T>
[[gnu::noinline]] void add_across_lines(Sheet<T> sheet, T* __restrict sums) {
    const auto [data, lines, length, stride] = sheet;
    if (lines <= STREAMS || length < 4 * LANES<T>) return add_columns(sheet, sums);
    const i64 passes = ceil_div(lines, STREAMS);
    for (i64 i = 0; i < passes; i++)
        add_columns<T>({data + i * stride, ceil_div(lines - i, passes), length, passes * stride}, sums);
}
