// Copies of small blocks, from any float type and strides into the type and order that a kernel reads.
#pragma once
#include <cstdlib>

#include "core/dtypes.hpp"
#include "core/lanes.hpp"

template <class T, class From>
ALWAYS_INLINE Vec<T> load_as(const From* from) {
    if constexpr (!IS_HALF<From>) {
        return __builtin_convertvector(load<From, LANES<T>>(from), Vec<T>);
    } else if constexpr (std::is_same_v<T, float>) {
        return widen<From>(load<std::uint16_t, LANES<T>>(&from->bits));
    } else {
        Vec<std::uint16_t, LANES<float>> bits{};
        std::memcpy(&bits, from, LANES<T> * sizeof(From));
        const Vec<float> values = widen<From>(bits);
        return load_as<T>(reinterpret_cast<const float*>(&values));
    }
}

// to[i * pitch + j] = from[i * line_stride + j * step]
template <class T, class From>
[[gnu::noinline]] void copy_lines(const From* from, i64 line_stride, i64 step, i64 lines, i64 length, T* to,
                                  i64 pitch) {
    constexpr int L = LANES<T>;
    if (step == 1 && length >= L) {
        for (i64 i = 0; i < lines; i++) {
            for (i64 j = 0; j < length - L; j += L) store(to + j, load_as<T>(from + j));
            store(to + length - L, load_as<T>(from + length - L));
            from += line_stride;
            to += pitch;
        }
    } else if (length >= L) {
        for (i64 i = 0; i < lines; i++)
            for (i64 j = 0; j < length; j++) to[i * pitch + j] = convert<T>(from[i * line_stride + j * step]);
    } else {
        for (i64 j = 0; j < length; j++)
            for (i64 i = 0; i < lines; i++) to[i * pitch + j] = convert<T>(from[i * line_stride + j * step]);
    }
}

// One group from each of several places, `stride` apart.
template <class T, int N = LANES<T>>
ALWAYS_INLINE Vec<T, N> load_groups(const T* from, i64 stride) {
    if constexpr (N == GROUP<T>) return load<T, N>(from);
    else
        return join(load_groups<T, N / 2>(from, stride),
                    load_groups<T, N / 2>(from + N / 2 / GROUP<T> * stride, stride));
}

// Turns N lines, one group long, into a group's worth of vectors.
template <int N, class T>
ALWAYS_INLINE void transpose_groups(const T* from, i64 line_stride, T* to, i64 pitch) {
    using V = Vec<T, N>;
    const auto lines = [&](int first) INLINE_LAMBDA {
        return load_groups<T, N>(from + first * line_stride, GROUP<T> * line_stride);
    };
    const auto store_pair = [&](int first, V a, V b) INLINE_LAMBDA {
        store(to + first * pitch, interleave<0>(a, b));
        store(to + (first + 1) * pitch, interleave<1>(a, b));
    };
    if constexpr (GROUP<T> == 2) {
        store_pair(0, lines(0), lines(1));
    } else {
        const V a = lines(0), b = lines(1), c = lines(2), d = lines(3);
        store_pair(0, interleave<0>(a, c), interleave<0>(b, d));
        store_pair(2, interleave<1>(a, c), interleave<1>(b, d));
    }
}

// to[j * pitch + i] = from[i * line_stride + j]. The last steps overlap the ones before.
template <class T, int L = LANES<T>>
[[gnu::noinline]] void transpose_lines(const T* from, i64 line_stride, i64 lines, i64 length, T* to, i64 pitch) {
    constexpr int G = GROUP<T>;
    if constexpr (L > G)
        if (lines < L) return transpose_lines<T, G>(from, line_stride, lines, length, to, pitch);
    if (lines < L || length < G) return copy_lines(from, 1, line_stride, length, lines, to, pitch);
    for (i64 line = 0; line < lines; line += L) {
        const i64 i = std::min(line, lines - L);
        for (i64 place = 0; place < length; place += G) {
            const i64 j = std::min(place, length - G);
            transpose_groups<L>(from + i * line_stride + j, line_stride, to + j * pitch + i, pitch);
        }
    }
}

// to[i * pitch + j] = from[i * row_stride + j * column_stride], read in the order of memory.
template <class T, class From>
void copy_block(const From* from, i64 row_stride, i64 column_stride, i64 rows, i64 columns, T* to, i64 pitch) {
    if (column_stride == 1 || rows == 1 || std::abs(column_stride) <= std::abs(row_stride))
        return copy_lines(from, row_stride, column_stride, rows, columns, to, pitch);
    if constexpr (std::is_same_v<From, T>)
        if (row_stride == 1) return transpose_lines(from, column_stride, columns, rows, to, pitch);
    constexpr i64 LINES = 16, LENGTH = 128;
    alignas(CACHE_LINE) T converted[LINES * LENGTH];
    for (i64 j = 0; j < columns; j += LINES)
        for (i64 i = 0; i < rows; i += LENGTH) {
            const i64 lines = std::min(LINES, columns - j), length = std::min(LENGTH, rows - i);
            copy_lines(from + i * row_stride + j * column_stride, column_stride, row_stride, lines, length, converted,
                       LENGTH);
            transpose_lines(converted, LENGTH, lines, length, to + i * pitch + j, pitch);
        }
}

template <class T>
[[gnu::noinline]] void copy_block(DType dtype, const void* from, i64 row_stride, i64 column_stride, i64 rows,
                                  i64 columns, T* to, i64 pitch) {
    with_float_type(dtype, [&]<class From>(From) {
        copy_block(static_cast<const From*>(from), row_stride, column_stride, rows, columns, to, pitch);
    });
}
