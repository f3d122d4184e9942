// The two inner loops. Each adds up a sheet: a few contiguous lines, evenly spaced.
#pragma once
#include "core/lanes.hpp"

static const i64 AH = 1024, PF = 1, FL = 8, TUNE_LONG = 512;

template <class T>
struct Sheet {
    const T* data;
    i64 lines, length, stride;
};

ALWAYS_INLINE void prefetch_beyond(const void* place, i64 bytes) {
    __builtin_prefetch(reinterpret_cast<const void*>(std::uintptr_t(place) + bytes));
}

// Four running sums of `length` values each, which start `stride` apart.
template <class T>
ALWAYS_INLINE Vec<T, 4> sum_four(const T* from, i64 stride, i64 length, i64 ahead) {
    constexpr int L = LANES<T>, LINE = CACHE_LINE / sizeof(T);
    Vec<T> sums[4] = {};
    i64 j = 0;
    for (; j + LINE <= length; j += LINE)
        unrolled<4>([&](int i) INLINE_LAMBDA {
            prefetch_beyond(from + i * stride + j, ahead);
            Vec<T> line = load(from + i * stride + j);
            unrolled<LINE / L - 1>([&](int v) INLINE_LAMBDA { line += load(from + i * stride + j + (v + 1) * L); });
            sums[i] += line;
        });
    for (; j + L <= length; j += L) unrolled<4>([&](int i) INLINE_LAMBDA { sums[i] += load(from + i * stride + j); });
    if (j < length) unrolled<4>([&](int i) INLINE_LAMBDA { sums[i] += load_first(from + i * stride + j, length - j); });
    return sum_lanes<T>(sums[0], sums[1], sums[2], sums[3]);
}

template <class T>
ALWAYS_INLINE T sum_line(const T* from, i64 length) {
    constexpr int L = LANES<T>;
    Vec<T> sums[4] = {};
    i64 j = 0;
    for (; j + 4 * L <= length; j += 4 * L)
        unrolled<4>([&](int v) INLINE_LAMBDA {
            if (v * VECTOR_BYTES % CACHE_LINE == 0) prefetch_beyond(from + j + v * L, 2 * AH);
            sums[v] += load(from + j + v * L);
        });
    for (; j + L <= length; j += L) sums[0] += load(from + j);
    if (j < length) sums[1] += load_first(from + j, length - j);
    return add_halves<1>((sums[0] + sums[1]) + (sums[2] + sums[3]))[0];
}

// sums[i] += the values of line i
template <class T>
[[gnu::noinline]] void add_along_lines(Sheet<T> sheet, T* __restrict sums) {
    const auto [data, lines, length, stride] = sheet;
    const auto add_each = [&](auto sum) INLINE_LAMBDA {
        for (i64 i = 0; i < lines; i++) sums[i] += sum(data + i * stride);
    };
    if (length == 2) return add_each([](const T* line) { return line[0] + line[1]; });
    if (length == 3) return add_each([](const T* line) { return line[0] + line[1] + line[2]; });
    i64 i = 0;
    if (length * i64(sizeof(T)) < TUNE_LONG)
        for (; i + 4 <= lines; i += 4) store(sums + i, load<T, 4>(sums + i) + sum_four(data + i * stride, stride, length, 4 * AH));
    for (; i < lines; i++) sums[i] += sum_line(data + i * stride, length);
}

// sums[j] += value j of each line
template <class T>
[[gnu::noinline]] void add_across_lines(Sheet<T> sheet, T* __restrict sums) {
    constexpr int L = LANES<T>;
    const auto [data, lines, length, stride] = sheet;
    const i64 next_sheet = PF * lines * stride * sizeof(T);
    i64 j = 0;
    for (; j + 4 * L <= length; j += 4 * L) {
        Vec<T> columns[4] = {};
        const T* from = data + j;
        for (i64 left = lines; left--; from += stride)
            unrolled<4>([&](int v) INLINE_LAMBDA {
                if (v * VECTOR_BYTES % CACHE_LINE == 0) prefetch_beyond(from + v * L, next_sheet);
                columns[v] += load(from + v * L);
            });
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
