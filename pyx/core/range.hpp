// Ranges of indices, and cutting them up.
#pragma once
#include <iterator>

#include "core/kernel.hpp"

struct Range {
    i64 first, count;

    i64 end() const { return first + count; }
    // At most `most` of it, starting at `start`.
    Range from(i64 start, i64 most) const { return {start, std::min(most, end() - start)}; }
};

// The consecutive parts of a range, each of at most `most`: `for (const Range part : PartsOf{whole, most})`.
struct PartsOf {
    Range rest;
    i64 most;

    PartsOf begin() const { return *this; }
    std::default_sentinel_t end() const { return {}; }
    bool operator!=(std::default_sentinel_t) const { return rest.count > 0; }
    Range operator*() const { return {rest.first, std::min(most, rest.count)}; }
    void operator++() { rest = {rest.first + most, rest.count - most}; }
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
