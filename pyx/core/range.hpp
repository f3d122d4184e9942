// Ranges of indices, and cutting them up.
#pragma once
#include "core/kernel.hpp"

struct Range {
    i64 first, count;

    i64 end() const { return first + count; }
    // At most `most` of it, starting at `start`.
    Range from(i64 start, i64 most) const { return {start, std::min(most, end() - start)}; }
};

// The length of the fewest near-equal pieces of `count` that are at most `most`, itself a multiple of `unit`.
inline i64 even_piece(i64 count, i64 most, i64 unit) {
    return round_up(count <= most ? count : ceil_div(count, ceil_div(count, most)), unit);
}

// Where piece `piece` starts when `total` things are cut into `pieces` near-equal runs.
constexpr i64 cut(i64 total, i64 pieces, i64 piece) { return total / pieces * piece + std::min(piece, total % pieces); }

constexpr Range piece_of(i64 total, i64 pieces, i64 piece) {
    return {cut(total, pieces, piece), total / pieces + (piece < total % pieces)};
}
