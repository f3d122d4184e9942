// What lies beyond the ends of an axis.
#pragma once
#include "core/kernel.hpp"

namespace window {

enum class Padding { none, constant, edge, reflect, symmetric, wrap };

// The input that a place along an axis of that size holds, or -1.
inline i64 source_of(i64 place, i64 size, Padding padding) {
    if (u64(place) < u64(size)) return place;
    const auto modulo = [place](i64 period) { return place % period + (place % period < 0) * period; };
    switch (padding) {
        case Padding::none:
        case Padding::constant: break;
        case Padding::edge: return place < 0 ? 0 : size - 1;
        case Padding::wrap: return modulo(size);
        case Padding::reflect:
        case Padding::symmetric: {
            const i64 repeats_edge = padding == Padding::symmetric;
            const i64 period = std::max<i64>(2 * (size - 1 + repeats_edge), 1), phase = modulo(period);
            return std::min(phase, period - repeats_edge - phase);
        }
    }
    return -1;
}

}  // namespace window
