// What the fused kernel tells its inner loops.
#pragma once
#include "core/caches.hpp"
#include "window/direct/linewise.hpp"
#include "window/lanes.hpp"

namespace window {

// A vector of outputs that has taps outside its row. `masks` has, for each column, the lanes inside.
template <class T>
struct Edge {
    i64 start;
    const Vec<Bits<T>>* masks;
};

// A tile of `count` outputs along the contiguous axis. Output x has taps at `start + x * stride + j * column`.
template <class T>
struct RowTile {
    i64 count, start, columns;
    Offset column;
    i64 end;         // how far beyond `start` its vectors load
    Interval plain;  // covered by vectors that need no mask
    const Edge<T>* edges;
    i64 edge_count;
    const Bits<T>* positions;  // of each output's column 0
    const T* divisors;         // each output's count of columns, for a mean

    i64 vectors() const { return ceil_div(plain.size(), LANES<T>) + edge_count; }

    // Calls body(x, masks) for each vector. `masks` is nullptr where none is needed.
    template <class Body>
    ALWAYS_INLINE void each_vector(Body body) const {
        for (i64 x = plain.begin; x < plain.end; x += LANES<T>) body(std::min(x, plain.end - LANES<T>), nullptr);
        for (const Edge<T>* edge = edges; edge < edges + edge_count; edge++) body(edge->start, edge->masks);
    }

    // Calls body(access) with the way to store a vector. Only one with masks can be the whole of a short tile.
    template <class Masks, class Body>
    ALWAYS_INLINE void with_access(Masks, Body body) const {
        if (std::is_null_pointer_v<Masks> || count >= LANES<T>) body(Whole{});
        else body(Partial{count});
    }
};

// A block of lines hops about in its piece of memory, which the CPU cannot foresee. So each vector fetches its share
// of a later block, in order. This is how far ahead, for a block of so many elements.
template <class T>
i64 lead(i64 block) {
    return std::max<i64>(block, LEAD_BYTES / sizeof(T));
}

// Where lines of outputs go, `pitch` apart. Either array may be null.
template <class T>
struct Results {
    T* values;
    i64* positions;
    i64 pitch;

    bool exist() const { return values || positions; }

    Results lines(i64 first, i64 step) const {
        return {values ? values + first * pitch : nullptr, positions ? positions + first * pitch : nullptr,
                step * pitch};
    }

    [[gnu::noinline]] void stream_from(const Results& staging, Interval lines, i64 count) const {
        const i64 together = pitch == count ? lines.size() : 1;
        const auto send = [&](auto* to, const auto* from) {
            for (i64 line = lines.begin; to && line < lines.end; line += together) {
                stream_bytes(reinterpret_cast<char*>(to + line * pitch),
                             reinterpret_cast<const char*>(from + line * count), together * count * sizeof *to);
                // The cache line that the next block will share with the one after it is the only one to be read.
                if (char* next_end = reinterpret_cast<char*>(to + lines.end * pitch + lines.size() * count);
                    !starts_a_line(next_end))
                    prefetch(next_end, 0);
            }
        };
        send(values, staging.values);
        send(positions, staging.positions);
    }
};

// Lines of outputs that have the same taps on all outer axes.
template <class T>
struct Plane {
    const T* source;            // at the tile's start
    const T *lowest, *highest;  // the ends of the whole source
    Results<T> results;
    Results<T> staging;  // if there is one, each block of lines goes there first, and then past the cache
    Offset input, tap;   // on the lines' axis: from one input to the next, and from one tap to the next
    const Offset* outer_taps;
    i64 outer_count, outer_seen;  // the first `outer_seen` taps were read for the plane before
    const T* divisors;            // each line's count of rows, for a mean
    T divisor, init;
    bool whole_rows;   // so that a block of lines is one piece of memory
    i64 extent, skip;  // of the source under one outer tap, and from its end to where that tap is next

    // Where the source is read so far on from the plane's start.
    const T* ahead(i64 elements) const { return source + elements + (elements < extent ? 0 : skip); }
};

// `outputs` consecutive lines, taken `block` at a time. The first one's window starts at row `input` of `inputs`.
struct Walk {
    i64 output, outputs, input, inputs, block;
};

}  // namespace window
