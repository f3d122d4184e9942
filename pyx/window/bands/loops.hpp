// The inner loops of the kernel on bands. Widths count values, and are a vector at least. Pitches count bytes.
#pragma once
#include "window/bands/bands.hpp"
#include "window/lanes.hpp"

namespace window {

// Memory that a later pass will need, and that this one fetches at the pace of its own outputs.
struct Ahead {
    const char* next = nullptr;
    i64 item = 0;  // bytes to fetch for each output

    Ahead after(i64 outputs) const { return {next + outputs * item, item}; }

    template <class T, int VECTORS>
    ALWAYS_INLINE void advance() {
        constexpr int TO_READ = 0, INTO_SECOND_LEVEL = 2;
        if (!item) return;
        UNROLLED for (int i = 0; i < VECTORS * LANES<T>; i += CACHE_LINE / sizeof(T))
            __builtin_prefetch(next + i * item, TO_READ, INTO_SECOND_LEVEL);
        next += VECTORS * LANES<T> * item;
    }
};

constexpr int MOST_SHARED = 8;  // windows

// Line i of `to` combines rows i to i + taps - 1, of which there are three or more. Windows that share their rows are
// all made, even beyond `lines`.
struct Down {
    const char* const* rows;
    i64 first;  // value of each row
    char* to;
    i64 to_pitch, lines, width, taps;
    const void* weights;
    char* carry;  // for running sums, a line in whole vectors: what the next window has in common with the last
    bool resumes;
    Ahead ahead;
};

constexpr int ACROSS_LINES = 4;  // that a step takes at once

// Each output combines the values that lie `shifts` bytes from its own place in `from`.
struct Across {
    const char* from;
    char* to;
    i64 from_pitch, to_pitch, lines, width;
    const i64* shifts;
    i64 taps;
    const void* weights;
    Divisor divisor;
    Ahead ahead;
};

// Both passes at once, over whole lines, with odd weights that are centred on their outputs.
struct Squares {
    const char* const* rows;
    char* to;
    i64 to_pitch, lines, width, pixel;
    const float *down, *across;
    const std::int32_t* margins;  // see `margin_lanes`
    bool keeps_dtype;             // or else the result is float32
    Ahead source_ahead, result_ahead;
};

using DownLoop = void (*)(const Down&);
using AcrossLoop = void (*)(const Across&);
using SquaresLoop = void (*)(const Squares&);

DownLoop down_loop(Fold fold, Sharing sharing, DType from, DType working);
AcrossLoop across_loop(Fold fold, DType working, DType to);
// For a square of 9, 25 or 49 taps, in row-major order, whose rows are the lines.
AcrossLoop square_median_loop(DType working, i64 taps);
// Null where there is none.
SquaresLoop squares_loop(DType from, i64 taps);

// Hides how a value was made. GCC would add the parts of an offset to each line's start, with a register for each sum.
ALWAYS_INLINE auto opaque(auto value) {
    asm volatile("" : "+r"(value));
    return value;
}

// Calls body(start, place, N) for blocks of N vectors, and then of one. The last block overlaps the one before, so it
// starts before its `place` among whole vectors.
template <class T, int N, class Body>
ALWAYS_INLINE void each_block_of(i64 width, Body body) {
    constexpr int L = LANES<T>;
    i64 x = 0;
    for (const i64 end = width >= N * L ? width - (N - 1) * L : 0; x < end; x += N * L)
        body(std::min(x, width - N * L), x, std::integral_constant<int, N>{});
    for (; x < width; x += L) body(std::min(x, width - L), x, std::integral_constant<int, 1>{});
}

}  // namespace window
