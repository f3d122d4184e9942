// How the separable kernel finds positions. Its passes combine taps out of order, so a tie cannot go to the earlier.
//
// A key is a value's rank and its position in one number, so that the first maximum is simply the largest key.
// A `field` is larger for an earlier position, and 0 for none.
#pragma once
#include "core/reducers.hpp"
#include "window/lanes.hpp"

namespace window {

// For 32-bit ranks: 62 bits that read as a positive, normal double, since doubles have a one-instruction maximum.
struct NarrowKeys : Reduces<double, NarrowKeys> {
    using Word = std::int32_t;
    using Words = Vec<Word>;
    using Unsigned = Vec<std::uint32_t>;
    static constexpr bool SELECTS = true;
    static constexpr int FIELD_BITS = 30, SPARE_BITS = 32 - FIELD_BITS;
    static constexpr Word FIELD = (1 << FIELD_BITS) - 1, BIAS = 1 << 30;  // which makes a key positive

    static Vec<double> identity() { return Vec<double>(splat(i64(1) << 61)); }
    ALWAYS_INLINE static Vec<double> combine(Vec<double> a, Vec<double> b) { return larger(b, a); }

    ALWAYS_INLINE static void pack(Words rank, Words field, double* keys, i64) {
        const Words low = Words(Unsigned(rank) << FIELD_BITS) | field, high = (rank >> SPARE_BITS) + BIAS;
        store(keys, Vec<double>(zip<0>(low, high)));
        store(keys + LANES<double>, Vec<double>(zip<1>(low, high)));
    }

    // The ranks, and words whose low bits are the fields.
    ALWAYS_INLINE static std::pair<Words, Words> unpack(const double* keys, i64) {
        const Words first = Words(load(keys)), second = Words(load(keys + LANES<double>));
        const Words low = unzip<0>(first, second), high = unzip<1>(first, second);
        return {Words(Unsigned(high) << SPARE_BITS | Unsigned(low) >> FIELD_BITS), low};
    }
};

// For 64-bit ranks: the rank and the field are the two parts of a state.
struct WideKeys : Reduces<i64, WideKeys> {
    using Word = i64;
    using Words = Vec<Word>;
    using Key = Parts<Words, 2>;
    static constexpr int PARTS = 2;
    static constexpr bool SELECTS = true;
    static constexpr Word FIELD = INT64_MAX;

    static Key identity() { return {splat(INT64_MIN), Words{}}; }
    ALWAYS_INLINE static Key combine(Key a, Key b) {
        const Words wins = (a.part[0] > b.part[0]) | ((a.part[0] == b.part[0]) & (a.part[1] > b.part[1]));
        return {larger(a.part[0], b.part[0]), wins ? a.part[1] : b.part[1]};
    }

    ALWAYS_INLINE static void pack(Words rank, Words field, i64* keys, i64 part_pitch) {
        store(keys, rank);
        store(keys + part_pitch, field);
    }

    ALWAYS_INLINE static std::pair<Words, Words> unpack(const i64* keys, i64 part_pitch) {
        return {load(keys), load(keys + part_pitch)};
    }
};

}  // namespace window
