// What the ways of summing a correlation share.
#pragma once
#include <span>
#include <vector>

#include "core/access.hpp"

namespace window {

// The outputs of one pass over one plane, and the first tap of each. Strides count values.
template <class T>
struct Rectangle {
    const T* from;
    T* to;
    float* narrow_to;  // if not null, float64 sums are rounded and go here instead
    i64 rows, columns, from_row, to_row;

    template <class Access>
    ALWAYS_INLINE void put(Access access, i64 offset, Vec<T> sums) const {
        if constexpr (std::is_same_v<T, double>)
            if (narrow_to) return access.put(narrow_to + offset, __builtin_convertvector(sums, Vec<float, LANES<T>>));
        access.put(to + offset, sums);
    }
};

struct Tap {
    i64 offset;
    double weight;
};

// Calls body<N>(first taps, offset of the outputs, access) for blocks of N vectors.
template <class Body>
ALWAYS_INLINE void each_block(Rectangle<double> plane, Body body) {
    constexpr int L = LANES<double>, VECTORS = 4;
    const i64 in_blocks = plane.columns / (VECTORS * L) * (VECTORS * L);
    for (i64 row = 0; row < plane.rows; row++) {
        const double* const from = plane.from + row * plane.from_row;
        const i64 to = row * plane.to_row;
        for (i64 at = 0; at < in_blocks; at += VECTORS * L)
            body.template operator()<VECTORS>(from + at, to + at, Whole{});
        each_vector<double>(plane.columns - in_blocks, [&](i64 rest, auto access) INLINE_LAMBDA {
            body.template operator()<1>(from + in_blocks + rest, to + in_blocks + rest, access);
        });
    }
}

}  // namespace window
